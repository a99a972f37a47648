"""CUDA graphs, a program's own communicators, and the threads from which NCCL is called. All on the test doubles."""

import pytest
from collectives.ranks import WORKER, variables_for


@pytest.mark.parametrize("size", [1, 3])
def test_operations_and_buckets_run_in_a_graph(ranks, size):
    for job in ranks.scenario("nccl", size, "graphs"):
        assert "in host memory, so this runs now and is no part of the CUDA graph" in job.err


def test_a_watched_graph_names_a_lost_rank(ranks):
    for job in ranks.scenario("nccl", 3, "graphs", "lose-peer", victims=[1], DOUBLE_TRACE=1):
        assert "communicator aborted" in job.err and "has not released" not in job.err


def test_a_program_can_have_the_only_communicators(ranks):
    for job in ranks.scenario("nccl", 3, "own-communicator", DDP_DEVICE_BACKEND="none", DOUBLE_TRACE=1):
        assert "ranks 0-2 asked for none" in job.out
        assert job.err.count("communicator destroyed") == 2


def test_a_communicator_that_cannot_work_is_refused_with_the_reason(ranks):
    variables = variables_for("nccl") | {"CUDA_VISIBLE_DEVICES": "0"}
    for job in ranks.run(2, [WORKER, "own-communicator", "device"], variables, status=1):
        assert "make_nccl_comm at cuda_programs.cpp:" in job.err and "ranks 0-1 share the GPU" in job.err


def test_a_call_that_was_made_before_needs_no_other_thread(ranks):
    for job in ranks.scenario("nccl", 2, "repeat", DOUBLE_NCCL_COUNTS_CALLS=1):
        assert "99 of 100 calls on the main thread" in job.err


@pytest.mark.parametrize(("how", "said"), [("kill", "lost peer rank 1 ("), ("stop", "waiting for rank 1 (")])
def test_a_call_that_waits_to_connect_keeps_its_deadline(ranks, how, said):
    (job,) = ranks.scenario("nccl", 2, "fail-before-first-call", how, victims=[1])
    assert said in job.out


def test_a_known_call_that_blocks_all_the_same_keeps_its_deadline(ranks):
    variables = variables_for("nccl") | {"DOUBLE_NCCL_STALLS_AT": 50}
    for job in ranks.run(2, [WORKER, "repeat", "device", "with-short-timeout"], variables, status=1):
        assert "timed out after 4 s" in job.err
