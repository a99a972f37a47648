"""Prints what `ddplaunch doctor` wants to know of this Python and its PyTorch, as lines of a key and a value."""

import importlib.util
import sys


def main() -> None:
    print("python:", sys.version.split()[0], flush=True)
    print("encoding:", sys.getfilesystemencoding(), flush=True)
    if importlib.util.find_spec("torch") is None:
        return
    import torch
    import torch.distributed as dist

    print("torch:", torch.__version__)
    print("cuda:", torch.version.cuda or "")
    print("sees_gpus:", "yes" if torch.cuda.is_available() else "")
    print("distributed:", "yes" if dist.is_available() else "")
    if dist.is_available() and dist.is_nccl_available():
        with open("/proc/self/maps") as maps:
            paths = [line.split()[-1] for line in maps if "/libnccl" in line]
        print("nccl:", ".".join(map(str, torch.cuda.nccl.version())))
        print("nccl_path:", paths[0] if paths else "")


main()
