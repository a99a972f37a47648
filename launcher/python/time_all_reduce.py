"""One rank of `ddplaunch doctor --collectives` on PyTorch's own Gloo or NCCL. Rank 0 prints a row as ddp-bench does."""

import os
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist

BYTES = 16 << 20
ITERATIONS = 5


def time_all_reduce(backend: str) -> None:
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    timeout = timedelta(seconds=float(os.environ["DDP_TIMEOUT"]))
    device = torch.device("cpu")
    if backend == "nccl":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), timeout=timeout)
    dist.init_process_group(
        backend, store=dist.PrefixStore(f"doctor/{backend}", store), rank=rank, world_size=size, timeout=timeout
    )
    data = torch.ones(BYTES // 4, device=device)
    dist.all_reduce(data)
    if not data.eq(size).all().item():
        raise ValueError("the sum is wrong")
    start = time.perf_counter()
    for _ in range(ITERATIONS):
        dist.all_reduce(data, dist.ReduceOp.MAX)
    data[0].item()
    seconds = (time.perf_counter() - start) / ITERATIONS
    if rank == 0:
        bandwidth = BYTES / seconds / 1e9
        print("all_reduce", BYTES, seconds * 1e6, bandwidth, bandwidth * 2 * (size - 1) / size)
    dist.barrier()
    dist.destroy_process_group()


try:
    time_all_reduce(sys.argv[1])
except Exception as error:  # NCCL's errors give their cause on a later line, and the doctor shows only one.
    sys.exit(" ".join(str(error).partition("Exception raised from")[0].split()))
