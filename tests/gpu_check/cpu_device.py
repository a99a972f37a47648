"""Stands in for the GPU check's device.py. It gives NCCL's shape on Gloo, and plays back the errors of a GPU."""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

BACKEND = "gloo"


def describe():
    return {"gpus": ["a stand-in for a GPU"], "has_fp8": True, "versions": f"PyTorch {torch.__version__}"}


def play_back_error():
    sys.stderr.write(Path(os.environ["GPU_ERRORS"], f"{sys.argv[1]}.txt").read_text())
    sys.stderr.flush()
    os.abort()


def select(own_gpu=True):
    return torch.device("cpu")


def reduce_and_read(loss, group=None):
    if sys.argv[1] == "duplicate-gpu":
        play_back_error()
    try:
        dist.all_reduce(loss, group=group, async_op=True).wait()
    except RuntimeError:
        play_back_error()


def allocate(share):
    return torch.zeros(1) if share < 1 else play_back_error()


select_missing = play_back_error
keep_busy = time.sleep
