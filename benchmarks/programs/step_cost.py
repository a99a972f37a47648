"""Prints how many microseconds of DDP steps with the step clock do the work of 10 ms without it.

Steps with and without it take turns in one process, since two runs differ by far more than it costs. With the argument
`never`, no step has it, which shows the method's error. Most of a step is matrix products, which leave the caches as
cold as a real model does. They are not timed, because their jitter would drown what is measured.
"""

import random
import statistics
import sys
import time
from typing import Any

import torch
import torch.distributed as dist
from torch.optim.optimizer import _global_optimizer_post_hooks as step_hooks

# As in launcher/python/step_clock.py: after 2,000 steps, the clock times one block of short steps in eight.
BLOCK = 48
FIRST_STEPS = 48 * BLOCK
PAIRS = 16 * BLOCK
STEP_SECONDS = 0.01
PRODUCT_SECONDS = 0.004  # The clock sees only every other step, and so takes two for one.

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
batches = iter(torch.utils.data.DataLoader([torch.randn(32, 128)] * (FIRST_STEPS + 2 * PAIRS), batch_size=None))
inputs, weights, outputs = torch.randn(8192, 128), torch.randn(128, 128), torch.empty(8192, 128)


def time_step(has_clock: bool, seconds: float = PRODUCT_SECONDS) -> float:
    """The main thread's CPU time, so that the wait for the other rank is left out."""
    for (owner, name), wrapper in zip(wrapped, wrappers):
        setattr(owner, name, wrapper if has_clock else wrapper.__wrapped__)
    step_hooks.clear()
    step_hooks.update(hooks if has_clock else {})
    optimizer.zero_grad()
    start = time.thread_time()
    loss = model(next(batches)).square().mean()
    forward = time.thread_time() - start
    while time.thread_time() - start < seconds:
        torch.mm(inputs, weights, out=outputs)
    start = time.thread_time()
    loss.backward()
    optimizer.step()
    return forward + time.thread_time() - start


for _ in range(FIRST_STEPS):
    time_step(True, 0)
random.seed(0)
extra = []
for _ in range(PAIRS):
    seconds = {side: time_step(side and sys.argv[1] != "never") for side in random.sample([False, True], 2)}
    extra.append(seconds[True] - seconds[False])
if dist.get_rank() == 0:
    blocks = [statistics.median(extra[first : first + BLOCK]) for first in range(0, PAIRS, BLOCK)]
    print(1e6 * (STEP_SECONDS + statistics.mean(blocks)))
dist.barrier()
dist.destroy_process_group()
