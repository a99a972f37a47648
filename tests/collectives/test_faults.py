"""Dead, frozen and disagreeing peers. The worker checks each error's type and ranks itself."""

import re
import signal
import time
from pathlib import Path

import pytest
from collectives.ranks import BACKENDS, WORKER, on_nodes, variables_for

from support.jobs import ROOT, process_status, until


@pytest.mark.parametrize(
    ("how", "victim", "operation"),
    [
        ("kill", 2, "all_reduce"),
        ("kill", 1, "broadcast"),
        ("kill", 3, "send_recv"),
        ("kill", 1, "split"),
        ("exit", 1, "all_reduce"),
        ("return", 2, "all_reduce"),
        ("return", 0, "send_recv"),
    ],
)
@pytest.mark.parametrize("backend", BACKENDS)
def test_every_survivor_names_the_lost_rank(ranks, backend, how, victim, operation):
    for job in ranks.scenario(backend, 4, "lose-peer", how, victim, operation, victims=[victim]):
        assert f"lost peer rank {victim} (" in job.out


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_loss_of_the_stores_host_is_named_too(ranks, backend):
    (job,) = ranks.scenario(backend, 2, "lose-peer", "kill", 0, "all_reduce", victims=[0])
    assert "lost peer rank 0 (" in job.out


@pytest.mark.parametrize("victim", ["sender", "receiver"])
def test_a_death_in_the_middle_of_a_message_is_seen_on_gloo(ranks, victim):
    ranks.scenario("gloo", 2, "die-mid-message", victim, victims=[0])


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_survivor_names_the_frozen_rank(ranks, backend):
    for job in ranks.scenario(backend, 4, "lose-peer", "stop", 2, "all_reduce", victims=[2]):
        assert "timed out after 4 s waiting for rank 2 (" in job.out
        assert backend != "shared_memory" or "rank 2 is stopped" in job.out


@pytest.mark.parametrize("more", [{"DOUBLE_NCCL_SEES_DEAD_PEERS": "1"}, {"DDP_HOST_BACKEND": "gloo"}])
def test_nccl_names_the_dead_rank_whoever_notices_and_aborts(ranks, more):
    for job in ranks.scenario("nccl", 3, "lose-peer", "kill", 1, "all_reduce", victims=[1], DOUBLE_TRACE="1", **more):
        assert "communicator aborted" in job.err


@pytest.mark.parametrize(("operation", "call"), [("0", "init"), ("2", "all_reduce")])
def test_an_asynchronous_nccl_error_ends_every_rank(ranks, operation, call):
    variables = {**variables_for("nccl"), "DOUBLE_TRACE": "1"}
    failing = {"DOUBLE_NCCL_FAILS_AT": operation}
    jobs = ranks.run(3, [WORKER, "loop", "device"], variables, lambda rank: failing if rank == 1 else {}, status=1)
    assert re.search(rf"{call} at \S+ on rank 1: NCCL (operation|start-up) failed: unhandled system error", jobs[1].err)
    # A rank that is still connecting has no communicator to abort.
    assert all("communicator aborted" in job.err for job in (jobs[1:2] if call == "init" else jobs))
    for job in jobs[::2]:
        assert re.search(r"lost peer rank 1 .*it gave up: NCCL (operation|start-up) failed", job.err)


def test_the_watchdog_frees_a_program_that_waits_on_its_stream(ranks):
    (job,) = ranks.scenario("nccl", 2, "block-in-cuda", victims=[1])
    assert "lost peer rank 1 (" in job.out


def test_the_deadline_holds_while_a_program_in_cuda_free_blocks_all_other_cuda_calls(ranks):
    (job,) = ranks.scenario("nccl", 2, "block-in-cuda", "free", victims=[1])
    assert "timed out after 4 s waiting for rank 1 (" in job.out


def test_a_rank_that_exits_after_its_part_is_no_loss(ranks):
    ranks.scenario("nccl", 3, "leave-early")


def test_a_broken_group_leaves_the_last_checkpoint_alone(ranks):
    ranks.scenario("nccl", 2, "save-after-loss", "model.ckpt", victims=[1])


def test_a_dropped_group_finishes_its_operations(ranks):
    ranks.scenario("nccl", 2, "drop-group")


@pytest.mark.parametrize("meanwhile", [[], ["split"]])
def test_a_pause_of_the_stores_host_does_no_lasting_harm(ranks, meanwhile):
    jobs = ranks.start(4, [WORKER, "pause-store", "host", *meanwhile], variables_for("gloo"))
    until(lambda: process_status(jobs[0].pid, "State") == "T", "the pause")
    time.sleep(7)  # The fault itself: longer than the store's short timeouts.
    jobs[0].signal(signal.SIGCONT)
    for job in jobs[:3]:
        job.finish()


def test_the_stream_that_differs_between_threads_is_refused(ranks):
    (job,) = ranks.scenario("nccl", 1, "per-thread-stream")
    assert "cudaStreamPerThread" in job.out


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_exception_stops_an_unfinished_operation(ranks, backend):
    first, _ = ranks.scenario(backend, 2, "unwind")
    assert "an exception ended the scope of an unfinished operation" in first.out


DISAGREEMENTS = {
    "operation": ("all_reduce(100 x float32", "broadcast(100 x float32"),
    "length": ("all_reduce(100 x float32", "all_reduce(99 x float32"),
    "empty": ("all_reduce(100 x float32", "all_reduce(0 x float32"),
    "type": ("all_reduce(100 x float32", "all_reduce(100 x int32"),
    "reduction": (", sum)", ", max)"),
    "root": (", root 0)", ", root 1)"),
    "split": ("all_reduce(100 x float32", "split()"),
    "message": ("send(100 x float32", "recv(99 x float32"),
}


def assert_shows_both_calls(text, what):
    source = (ROOT / "tests/collectives/worker/faults.cpp").read_text().splitlines()
    sides = re.findall(r"^  rank \d: ((\w+)\(.*\)) at faults\.cpp:(\d+)$", text, re.MULTILINE)
    assert len(sides) == 2, text
    for (call, name, line), expected in zip(sides, DISAGREEMENTS[what]):
        assert expected in call
        assert f"world.{name}(" in source[int(line) - 1]


@pytest.mark.parametrize("what", DISAGREEMENTS)
@pytest.mark.parametrize("backend", BACKENDS)
def test_ranks_that_disagree_see_both_calls(ranks, backend, what):
    switch = {"DDP_CHECK_CALLS": "1"} if backend == "nccl" else {}
    for job in ranks.scenario(backend, 3, "disagree", what, **switch):
        assert_shows_both_calls(job.out, what)


@pytest.mark.parametrize("where", ["host", "device"])
def test_a_failure_on_one_back_end_reaches_ranks_that_wait_on_the_other(ranks, where):
    jobs = ranks.scenario("nccl", 3, "fail-elsewhere", where)
    assert len({job.out.partition(": ")[2] for job in jobs}) == 1, jobs


@pytest.mark.parametrize("what", DISAGREEMENTS)
def test_a_disagreement_across_nodes_needs_no_timeout(ranks, what):
    for job in ranks.across_nodes("aab", "disagree", "host", what):
        assert_shows_both_calls(job.out, what)


@pytest.mark.parametrize("what", ["gather", "all-gather", "all-to-all"])
@pytest.mark.parametrize("layout", ["aaa", "aab"])
def test_counts_that_differ_are_named(ranks, layout, what):
    said = (
        "counts with the hash" if what == "all-gather" else r"rank 2 sends \d elements?, and rank \d expects 2 from it"
    )
    for job in ranks.across_nodes(layout, "miscount", "host", what):
        assert re.search(said, job.out)


@pytest.mark.parametrize("layout", ["aaaa", "abab"])
def test_a_timeout_names_the_group_and_follows_the_wait_through_another(ranks, layout):
    first = ranks.start(4, [WORKER, "hang-in-subgroup", "host"], per_rank=on_nodes(layout))[0].finish(1)
    assert re.search(r"on rank 0 in group 2 \(split at faults.cpp:\d+\): .* for rank 1 \(world rank 2, ", first.err)
    assert re.search(
        r"\n  world rank 2 was in all_reduce\(.* in group 1 \(.*\), waiting for world rank 3 \(", first.err
    )


def test_shared_memory_has_no_file_that_sigkill_could_leave(ranks):
    jobs = ranks.start(3, [WORKER, "loop", "host"])
    for job in jobs:
        job.expect("running")
        maps = Path(f"/proc/{job.pid}/maps").read_text().splitlines()
        shared = {line.split(maxsplit=5)[5] for line in maps if line.split()[1] == "rw-s"}
        assert shared == {"/memfd:ddp (deleted)", "/memfd:ddp-calls-1 (deleted)"}
    jobs[1].signal(signal.SIGKILL)
    assert "lost peer rank 1 (" in jobs[2].finish(1).err
