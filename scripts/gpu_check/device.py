"""All that the PyTorch workers do that needs a GPU. Nothing here falls back to the CPU."""

import os
from typing import Any

import torch
import torch.distributed as dist

BACKEND = "nccl"


def describe() -> dict[str, object]:
    torch.cuda.init()
    gpus = range(torch.cuda.device_count())
    nccl = ".".join(map(str, torch.cuda.nccl.version()))
    return {
        "gpus": [torch.cuda.get_device_name(gpu) for gpu in gpus],
        "has_fp8": all(torch.cuda.get_device_capability(gpu) >= (9, 0) for gpu in gpus),
        "versions": f"PyTorch {torch.__version__}, CUDA {torch.version.cuda}, NCCL {nccl}",
    }


def select(own_gpu: bool = True) -> Any:
    """Ranks that must share a GPU pose as hosts of their own, which NCCL then lets them do."""
    gpus = torch.cuda.device_count()
    if own_gpu and gpus < int(os.environ["WORLD_SIZE"]):
        os.environ["NCCL_HOSTID"] = f"gpu-check-{os.environ['RANK']}"
    chosen = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus if own_gpu else 0)
    torch.cuda.set_device(chosen)
    return chosen


def reduce_and_read(loss: Any, group: Any = None) -> None:
    dist.all_reduce(loss, group=group)
    loss.item()


def keep_busy(seconds: float) -> None:
    """Roughly. It returns at once, and it is the GPU that takes the time."""
    torch.cuda._sleep(int(seconds * 1.5e9))


def allocate(share: float) -> Any:
    """That share of the GPU's memory."""
    return torch.zeros(int(torch.cuda.mem_get_info()[1] * share), dtype=torch.uint8, device="cuda")


def select_missing() -> None:
    torch.cuda.set_device(torch.cuda.device_count())
