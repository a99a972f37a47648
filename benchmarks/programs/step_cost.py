"""Prints how many microseconds of DDP steps with the step clock do the work of 10 ms without it.

Steps with and without it take turns in one process, since two runs differ by far more than it costs. With the argument
`never`, no step has it, which shows the method's error.
"""

import random
import statistics
import sys
import time
from typing import Any

import torch
import torch.distributed as dist
from torch.optim.optimizer import _global_optimizer_post_hooks as step_hooks

PAIRS = 400
STEP_SECONDS = 0.01

wrapped: list[tuple[Any, str]] = [
    (torch._C._distributed_c10d.Work, "wait"),
    (dist, "_broadcast_coalesced"),
    (torch.autograd, "backward"),
    (torch.utils.data.dataloader._BaseDataLoaderIter, "__next__"),
]
dist.init_process_group("gloo")
wrappers, hooks = [getattr(owner, name) for owner, name in wrapped], dict(step_hooks)
assert hooks, "run this under ddplaunch"
layers = torch.nn.Sequential(torch.nn.Linear(128, 128), torch.nn.ReLU(), torch.nn.Linear(128, 1))
model = torch.nn.parallel.DistributedDataParallel(layers)
optimizer = torch.optim.AdamW(model.parameters())


def time_step(batches: Any, has_clock: bool) -> float:
    for (owner, name), wrapper in zip(wrapped, wrappers):
        setattr(owner, name, wrapper if has_clock else wrapper.__wrapped__)
    step_hooks.clear()
    step_hooks.update(hooks if has_clock else {})
    start = time.perf_counter()
    optimizer.zero_grad()
    model(next(batches)).square().mean().backward()
    optimizer.step()
    return time.perf_counter() - start


def batches_of(rows: int) -> Any:
    return iter(torch.utils.data.DataLoader([torch.randn(rows, 128)] * 2 * PAIRS, batch_size=None))


rows = 4096
for _ in range(3):
    trial = batches_of(rows)
    fitting = torch.tensor(rows * STEP_SECONDS / statistics.median(time_step(trial, False) for _ in range(15)))
    dist.broadcast(fitting, 0)
    rows = int(fitting)

random.seed(0)
batches, ratios = batches_of(rows), []
for _ in range(PAIRS):
    seconds = {side: time_step(batches, side and sys.argv[1] != "never") for side in random.sample([False, True], 2)}
    ratios.append(seconds[True] / seconds[False])
if dist.get_rank() == 0:
    print(1e6 * STEP_SECONDS * statistics.median(ratios))
dist.barrier()
dist.destroy_process_group()
