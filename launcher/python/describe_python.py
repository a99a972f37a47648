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
    try:
        torch.cuda.init()
    except Exception as error:
        print("cuda_error:", " ".join(str(error).split())[:200])
    if not dist.is_available():
        return
    print("distributed: yes")
    usable = {"gloo": dist.is_gloo_available(), "nccl": dist.is_nccl_available() and torch.cuda.is_available()}
    print("backends:", *(name for name in usable if usable[name]))
    if dist.is_nccl_available():
        with open("/proc/self/maps") as maps:
            paths = [line.split()[-1] for line in maps if "/libnccl" in line]
        print("nccl:", ".".join(map(str, torch.cuda.nccl.version())))
        print("nccl_path:", paths[0] if paths else "")


main()
