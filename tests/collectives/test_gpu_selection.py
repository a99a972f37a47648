"""Which GPU a worker takes, and the errors that come before NCCL's own. CUDA and NCCL are the test doubles."""

import re
from pathlib import Path

import pytest
from collectives.ranks import DOUBLES, WORKER, fields, variables_for

HELLO = [WORKER, "hello", "device"]

BINDINGS = {
    "single": lambda rank: {"CUDA_VISIBLE_DEVICES": str(rank + 2), "DDP_DEVICE": "0"},
    "all": lambda rank: {"CUDA_VISIBLE_DEVICES": "2,3,4", "DDP_DEVICE": str(rank)},
    "none, or torchrun": lambda rank: {"CUDA_VISIBLE_DEVICES": "2,3,4,5"},
    "virtual local rank": lambda rank: {"CUDA_VISIBLE_DEVICES": str(rank + 2), "LOCAL_RANK": "0"},
    "bound by the scheduler": lambda rank: {"CUDA_VISIBLE_DEVICES": str(rank + 2)},
}


@pytest.mark.parametrize("binding", BINDINGS)
def test_the_only_context_is_on_the_workers_own_gpu(ranks, binding):
    variables = {**variables_for("nccl"), "DOUBLE_TRACE": "1"}
    for rank, job in enumerate(ranks.run(3, [WORKER, "call-from-thread", "device"], variables, BINDINGS[binding])):
        assert job.err.splitlines() == [f"double: context on GPU {rank + 2}", "double: communicator destroyed"]


def test_two_ranks_on_one_gpu_are_named_and_host_memory_still_works(ranks):
    variables = {**variables_for("nccl"), "CUDA_VISIBLE_DEVICES": "0,1"}
    for job in ranks.run(3, HELLO, variables, status=1):
        assert "ranks 0, 2 share the GPU at 0000:01:00.0" in job.err
        assert "invalid usage" not in job.err
    assert {fields(job.out)["device"] for job in ranks.run(3, [WORKER, "hello", "host"], variables)} == {"none"}


def test_distinct_host_ids_let_ranks_share_a_gpu(ranks):
    variables = {**variables_for("nccl"), "CUDA_VISIBLE_DEVICES": "0"}
    jobs = ranks.run(3, HELLO, variables, lambda rank: {"NCCL_HOSTID": f"host{rank}"})
    assert {fields(job.out)["sum"] for job in jobs} == {"3"}


def test_nccl_2_30_lets_ranks_share_a_gpu_on_request(ranks):
    old = variables_for("nccl") | {"CUDA_VISIBLE_DEVICES": "0", "DOUBLE_NCCL_VERSION": "22809"}
    new = old | {"DOUBLE_NCCL_VERSION": "23001"}
    asked = {"NCCL_MULTI_RANK_GPU_ENABLE": 1}
    assert {fields(job.out)["sum"] for job in ranks.run(2, HELLO, new | asked)} == {"1"}
    assert "set NCCL_MULTI_RANK_GPU_ENABLE=1" in ranks.run(2, HELLO, new, status=1)[0].err
    assert ranks.run(2, HELLO, old | asked, status=1)[0].err.endswith("(--nproc-per-node gpu)\n")


def test_one_rank_averages_8_bit_floats(ranks):
    ranks.scenario("nccl", 1, "average-fp8")


def test_different_nccl_versions_are_named(ranks):
    versions = ["22809", "22005", "22809"]
    for job in ranks.run(
        3, HELLO, variables_for("nccl"), lambda rank: {"DOUBLE_NCCL_VERSION": versions[rank]}, status=1
    ):
        assert re.search(r"2\.20\.5 on rank 1 \(/.*libnccl.*\), 2\.28\.9 on ranks 0, 2", job.err)


def test_a_binding_to_a_missing_gpu_is_an_error(ranks):
    variables = {**variables_for("nccl"), "CUDA_VISIBLE_DEVICES": "0", "DDP_DEVICE": "1"}
    assert "cannot use GPU 1 (DDP_DEVICE) of the 1 visible" in ranks.alone(HELLO, variables, status=1).err


def test_the_nccl_in_use_can_be_asked_for(ranks):
    double = fields(ranks.alone(HELLO, {**variables_for("nccl"), "DOUBLE_NCCL_VERSION": "21903"}).out)
    assert (double["nccl"], Path(double["path"]).parent) == ("2.19.3", DOUBLES.resolve())
    real = fields(ranks.alone([WORKER, "hello", "host"]).out)
    assert real["nccl"].startswith("2.")
    assert Path(real["path"]).name.startswith("libnccl.so")
    assert Path(real["path"]).parent != DOUBLES.resolve()


def test_the_real_libraries_load_without_a_gpu_even_when_the_launcher_bound_one(ranks):
    variables_for("nccl")
    said = fields(ranks.alone([WORKER, "hello", "host"], {"DDP_DEVICE": "0"}).out)
    assert (said["device"], said["gpu"]) == ("none", "-1")


def test_misuse_of_device_memory_leaves_the_group_usable(ranks):
    for job in ranks.scenario("nccl", 2, "misuse-device"):
        mixed, to_self, hello = job.out.splitlines()
        assert "one buffer is in host memory and the other in device memory" in mixed
        assert "needs one send_recv" in to_self
        assert fields(hello)["sum"] == "1"
