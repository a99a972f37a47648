"""A build under ThreadSanitizer with neither CUDA nor NCCL."""

import os
import platform
import subprocess

import pytest
from collectives.ranks import fields, on_nodes

from support.jobs import BUILD, ROOT

# ThreadSanitizer's memory layout cannot cope with the address randomisation of recent kernels.
FIXED_ADDRESSES = ["setarch", platform.machine(), "--addr-no-randomize"]


def cmake(*arguments):
    result = subprocess.run(["cmake", *map(str, arguments)], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def bare():
    folder = BUILD / "bare-tsan"
    absent = "-DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON"
    said = cmake("-S", ROOT, "-B", folder, "--preset=debug", "-DDDP_SANITIZERS=thread", absent)
    assert all(f"building without {name}" in said for name in ("CUDA", "NCCL"))
    cores = len(os.sched_getaffinity(0))
    cmake("--build", folder, "--parallel", cores, "--target", "collectives-worker", "train", "ddp-bench")
    return folder


def test_shared_memory_has_no_data_race(ranks, bare):
    job = ranks.alone([*FIXED_ADDRESSES, bare / "test-bin/collectives-worker", "threads", "host", 3, 1, 45])
    assert "ThreadSanitizer" not in job.err
    assert job.out.count("the ranks made different calls") == 3


def test_the_threads_of_a_rank_across_nodes_have_no_data_race(ranks, bare):
    command = [*FIXED_ADDRESSES, bare / "test-bin/collectives-worker", "conformance", "host", 1, 20]
    assert all("ThreadSanitizer" not in job.err for job in ranks.run(3, command, per_rank=on_nodes("aab")))


def test_the_bare_build_joins_and_trains(ranks, bare):
    said = fields(ranks.run(2, [*FIXED_ADDRESSES, bare / "test-bin/collectives-worker", "hello", "host"])[0].out)
    assert (said["sum"], said["nccl"]) == ("1", "none")
    out = ranks.run(2, [*FIXED_ADDRESSES, bare / "bin/train", "--epochs", 1])[0].out
    assert out.startswith("training on the CPU with 2 ranks (shared_memory), as ddp was built without CUDA")
    assert "test accuracy" in out


def test_a_missing_back_end_says_what_to_install(ranks, bare):
    bench = [*FIXED_ADDRESSES, bare / "bin/ddp-bench"]
    assert "install the CUDA Toolkit and NCCL" in ranks.alone([*bench, "--memory", "device"], status=1).err
