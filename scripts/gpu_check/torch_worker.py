"""The PyTorch workers of the checks. The one argument names the scenario."""

# ruff: noqa: E402
import sys

PRELOADED = "torch" in sys.modules

import hashlib
import itertools
import os
import signal
import time
from datetime import timedelta
from typing import Any

import device
import torch
import torch.distributed as dist


def say(line: str) -> None:
    os.write(1, f"{line}\n".encode())  # In one piece, since torchrun lets the ranks' writes mix.


def train(place: Any, steps: int, epochs: int = 1) -> str:
    """Returns a digest of the weights."""
    torch.manual_seed(0)
    layers = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1)).to(place)
    model = torch.nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.AdamW(model.parameters())
    torch.manual_seed(1 + dist.get_rank())
    rows: Any = torch.randn(32 * steps, 64)
    # The second epoch forks its loader's worker from a process whose step clock holds CUDA events.
    workers = {"num_workers": 1, "multiprocessing_context": "fork"} if epochs > 1 else {}
    loader = torch.utils.data.DataLoader(rows, 32, **workers)
    for _ in range(epochs):
        for batch in (each.to(place) for each in loader):
            optimizer.zero_grad()
            (model(batch) - batch.sum(1, keepdim=True)).square().mean().backward()
            optimizer.step()
    return hashlib.sha256(repr([weights.tolist() for weights in model.parameters()]).encode()).hexdigest()[:16]


def restart(place: Any) -> None:
    held = device.allocate(0.7)
    train(place, 1)
    if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
        say(f"killed {time.time()} holding {held.numel()}")
        os.kill(os.getpid(), signal.SIGKILL)
    say(f"stepped {time.time()} {'warm' if PRELOADED else 'cold'}")


def augment() -> None:
    time.sleep(0.05)


def lag(place: Any, scenario: str) -> None:
    """Rank 1 is slow until the job is stopped. The CPU may run ahead by several steps."""
    layers = torch.nn.Linear(64, 1).to(place)
    if scenario == "slow-fsdp":
        from torch.distributed.fsdp import fully_shard

        model = fully_shard(layers, mesh=dist.device_mesh.init_device_mesh(place.type, (dist.get_world_size(),)))
    else:
        model = torch.nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.SGD(model.parameters(), 0.001)
    for step in itertools.count():
        if dist.get_rank() == 1 and scenario == "slow-cpu":
            augment()
        device.keep_busy(0.06 if dist.get_rank() == 1 and scenario != "slow-cpu" else 0.01)
        loss = model(torch.ones(32, 64, device=place)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 4 == 0:
            loss.item()


def save_model() -> None:
    time.sleep(3600)


def wait_in_vain(place: Any, scenario: str) -> None:
    loss = torch.ones(1, device=place)
    device.reduce_and_read(loss)
    group = None
    if scenario in ("watchdog", "early-exit"):
        group = dist.new_group(timeout=timedelta(seconds=10))
        device.reduce_and_read(loss, group)
    if dist.get_rank() == 1:
        if scenario == "early-exit":
            os._exit(0)
        save_model()
    if scenario == "hang-barrier":
        dist.barrier()
    device.reduce_and_read(loss, group)
    time.sleep(3600)  # The watchdog's abort ends the call a moment before it ends the process.


def main(scenario: str) -> None:
    place = device.select(own_gpu=scenario != "duplicate-gpu")
    if scenario == "out-of-memory":
        device.allocate(2)
    if scenario == "bad-ordinal":
        device.select_missing()
    dist.init_process_group(device.BACKEND)
    if scenario == "train":
        say(f"weights {train(place, 10, epochs=2)} on {place.type}")
    elif scenario == "restart":
        restart(place)
    elif scenario.startswith("slow-"):
        lag(place, scenario)
    elif scenario == "duplicate-gpu":
        device.reduce_and_read(torch.ones(1, device=place))
    else:
        wait_in_vain(place, scenario)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
