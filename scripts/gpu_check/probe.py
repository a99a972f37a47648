"""Prints what PyTorch sees, and the paths of the named libraries as PyTorch has loaded them."""

import contextlib
import ctypes
import json
import sys
from pathlib import Path

import device
import torch._dynamo  # noqa: F401 - DDP imports it, and no timed check should be the one to compile it.


def path_of(library: str) -> str:
    with contextlib.suppress(OSError):
        ctypes.CDLL(library)  # The loader takes the copy that it already has.
    mapped = [line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()]
    return next((path for path in mapped if Path(path).name.startswith(library)), "")


if __name__ == "__main__":
    facts = device.describe() | {"backend": device.BACKEND}
    print("facts", json.dumps(facts | {"libraries": {name: path_of(name) for name in sys.argv[1:]}}))
