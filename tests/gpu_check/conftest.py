import shutil
import subprocess
from pathlib import Path

import pytest
from collectives.ranks import DOUBLES

from support.jobs import BUILD, PATIENCE, ROOT, TEST_BIN

NVIDIA_SMI = "#!/bin/sh\necho '0, H100, 570.1, 0, 81920'"


class BorrowedMachine:
    """Has the packed folder, PyTorch and the doubles, and nothing of the build or of the libraries that it used."""

    def __init__(self, host, python):
        self.host = host
        self.python = python
        self.pack = host.folder / "pack"
        self.results = host.folder / "gpu-check-results"

    def use_the_cpu(self):
        shutil.copy(Path(__file__).with_name("cpu_device.py"), self.pack / "device.py")

    def start(self, *options, **variables):
        limits = [f"--check-seconds={PATIENCE}", f"--total-seconds={10 * PATIENCE}"]
        return self.host.spawn(self.python, "pack", "--quick", *limits, *options, env=variables)


@pytest.fixture
def borrowed(torch_shell, torch_python, script):
    host = torch_shell
    install = ["cmake", "--install", BUILD, "--component", "gpu-check", "--strip", "--prefix", host.folder / "pack"]
    subprocess.run(install, check=True, capture_output=True)
    for folder in (DOUBLES, TEST_BIN / "fake-nvml", TEST_BIN / "fake-cuda"):
        shutil.copytree(folder, host.folder / "driver", dirs_exist_ok=True)
    script(NVIDIA_SMI, "driver/nvidia-smi")
    host.configure(f"""
        ldd {BUILD}/bin/train | grep -oE '/\\S*lib(nccl|cudart)\\S*' | xargs -n1 mount --bind /dev/null
        mount -t tmpfs tmpfs {BUILD}""")
    host.environment |= {
        "PATH": f"{host.folder}/driver:{host.environment['PATH']}",
        "LD_LIBRARY_PATH": host.folder / "driver",
        "CUDA_VISIBLE_DEVICES": "0",
        "FAKE_NVML_GPUS": "H100",
        "PYTHONPYCACHEPREFIX": "",  # This PyTorch has its bytecode.
        "GPU_ERRORS": ROOT / "tests/gpu/errors",
    }
    return BorrowedMachine(host, torch_python)
