"""The forms of mp.spawn that ../test_spawn.py leaves out."""

import pytest

from support.ecosystem import WORKERS, assert_resumed_as_one_group

SPAWNS = WORKERS / "spawns_its_own.py"
OWN_ADDRESS = "tcp://127.0.0.1:23456"
RANK_0_LISTENS = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": 1}


def test_two_nodes_that_count_their_ranks_from_the_launchers(on_two_nodes):
    assert_resumed_as_one_group(
        *on_two_nodes("--max-restarts=1", SPAWNS, "inherited"), world_size=4, has_step_clock=False
    )


@pytest.mark.parametrize("meeting", ["assigned", OWN_ADDRESS])
def test_an_own_address_works_when_rank_0_listens(node, meeting):
    assert_resumed_as_one_group(node.run("--max-restarts=1", SPAWNS, meeting, env=RANK_0_LISTENS), has_step_clock=False)


def test_tcp_works_as_it_is_from_pytorch_2_14_and_is_told_what_to_set_before(node, torch_python):
    version = node.spawn(torch_python, "-c", "import torch; print(torch.__version__ >= (2, 14))").finish()
    job = node.start("--max-restarts=1", SPAWNS, OWN_ADDRESS)
    if version.lines == ["True"]:
        assert_resumed_as_one_group(job, has_step_clock=False)
    else:
        job.expect(r"23456, where nothing listens\.\n.*\n    Try: .*set TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1")


def test_two_workers_that_wait_at_the_start_are_told_to_be_one(node):
    job = node.start("--nproc-per-node=2", SPAWNS, "assigned")
    job.expect(r"ause: each of the node's 2 workers starts processes of its own.*\n.*\n    Try: use --nproc-per-node 1")


def test_two_nodes_that_both_count_from_0_are_told_how_to_count(on_two_nodes):
    for job in on_two_nodes(SPAWNS, "assigned"):
        job.expect(r"Try: .*RANK \* nprocs \+ index")
        # With that, each node would train alone.
        assert "TORCH_DISABLE_SHARE_RDZV_TCP_STORE" not in job.err


def spawning(body, nprocs):
    return f"""
        import os, time, torch, torch.distributed as dist, torch.multiprocessing as mp
        def train(index):
            {body}
        if __name__ == "__main__":
            mp.spawn(train, nprocs={nprocs})
    """


def test_fewer_processes_than_the_world_size(node, script):
    script(spawning("dist.init_process_group('gloo', rank=index, world_size=3)", nprocs=2))
    node.start("worker.py").expect(r"ause: not all of the 3 processes that the script expects have come")


def test_a_later_hang_under_two_workers_names_the_spawning_too(node, script):
    body = "dist.init_process_group('gloo'); time.sleep(1000) if dist.get_rank() else dist.barrier()"
    script(spawning(body, nprocs=1))
    job = node.start("--nproc-per-node=2", "--hang-warning=5", "worker.py")
    job.expect(r"Likely cause: the job waits for rank 1\.\n.*\n.*\n  Likely cause: each of the node's 2 workers starts")


def test_a_process_that_fails_for_a_reason_of_its_own_is_not_told_about_spawning(node, script):
    script(spawning("raise ValueError('a bad batch')", nprocs=1))
    report = node.run("--nproc-per-node=2", "worker.py", status=1).err.partition("ddplaunch: job failed")[2]
    assert "ValueError: a bad batch" in report and "ause:" not in report


def test_nodes_that_lose_each_other_are_asked_how_they_count(on_two_nodes, script):
    script(spawning("dist.init_process_group('gloo'); dist.get_rank() or dist.recv(torch.ones(1), 1)", nprocs=1))
    for job in on_two_nodes("worker.py"):
        job.finish(1).expect(r"Try: .*RANK \* nprocs \+ index")
