"""Hangs as they look on NCCL, where a collective returns at once and the rank blocks later, in a native call from its
own code such as `loss.item()`. An asynchronous call on Gloo and its `wait()` give that shape without a GPU."""

import pytest

from support.pytorch import NEWEST, OTHERS, under

TRAIN = """
    import os, signal, sys, threading, time, torch, torch.distributed as dist
    def save_model():
        time.sleep(1000)
    class Stuck(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.clone())
        backward = staticmethod(lambda context, gradient: time.sleep(1000))
    class Slow(torch.utils.data.Dataset):
        __len__ = lambda self: 1
        __getitem__ = lambda self, index: time.sleep(1000)
    def leave():
        if os.fork() == 0:  # Its sockets stay open, since NCCL does not notice a peer's exit either.
            time.sleep(1000)
        os._exit(0)
    def fail():
        threading.Thread(target=save_model).start()
        raise ValueError("a bad batch")
    dist.init_process_group("gloo")
    loss, other = torch.ones(3), dist.new_group()
    dist.all_reduce(loss)
    if dist.get_rank() == 1:
        exec(sys.argv[1])
    dist.all_reduce(loss, async_op=True).wait()
"""
WAITS = r"worker.py:22 in <module>, waiting in all_reduce #2"

# What rank 1 does, and the cause.
SCENARIOS = {
    "elsewhere": ("save_model()", r"the job waits for rank 1\.\n.*it is in no collective"),
    "backward": ("Stuck.apply(loss.requires_grad_()).sum().backward()", "the job waits for rank 1"),
    "loader": ("next(iter(torch.utils.data.DataLoader(Slow(), num_workers=1)))", "the job waits for rank 1"),
    "loader, with a call started early": (
        "dist.all_reduce(torch.ones(1), group=other, async_op=True); next(iter(torch.utils.data.DataLoader(Slow())))",
        "the job waits for rank 1",
    ),
    "other call": ("dist.new_group([0, 1])", r"different collective calls\.\n.*rank 1 waits in new_group"),
    "stopped": ("os.kill(os.getpid(), signal.SIGSTOP)", r"rank 1 \(.*\) was stopped by a signal"),
    "raised": ("fail()", r"rank 1 \(.*\) raised an exception"),
}


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_rank_that_is_behind_is_blamed(torch_shell, script, scenario):
    action, cause = SCENARIOS[scenario]
    job = torch_shell.run("--hang-timeout=6", "--nproc-per-node=2", script(TRAIN), action, status=124)
    job.expect(r"job failed: rank 1 \(.*\) hung")
    job.expect(WAITS)
    job.expect(f"ause: .*{cause}")


def test_an_early_exit_is_reported_long_before_the_warning_and_across_nodes(torch_shell, two_nodes, script):
    # With a second worker on its node, rank 1's child is not cleaned up.
    first, _ = two_nodes("--hang-warning=1000", "--nproc-per-node=2", script(TRAIN), "leave()", on=torch_shell)
    first.expect(rf"ranks 0, 2-3 have waited for others for about 10 s\.\n.*exited with status 0\n.*{WAITS}")
    first.expect(r"ause: rank 1 \(.*\) exited with status 0 too early")


def test_a_healthy_job_that_is_always_seen_waiting_is_left_alone(torch_shell, script):
    script("""
        import time, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        for step in range(16):
            time.sleep(0.5 * dist.get_rank())
            dist.all_reduce(torch.ones(1), async_op=True).wait()
        dist.barrier()
        dist.destroy_process_group()
    """)
    job = torch_shell.run("--hang-warning=4", "--hang-timeout=6", "--nproc-per-node=2", "worker.py")
    assert "all_reduce" not in job.err


LAST_RANK_IS_LATE = """
    import datetime, time, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    dist.barrier()
    group = dist.new_group(timeout=datetime.timedelta(seconds=5))
    if dist.get_rank() == dist.get_world_size() - 1:
        time.sleep(1000)
    dist.all_reduce(torch.ones(1), group=group)
"""


@under(NEWEST, *OTHERS)
def test_gloos_own_timeout_names_the_rank_that_never_arrived(torch_shell, script, python):
    job = torch_shell.run("--nproc-per-node=2", script(LAST_RANK_IS_LATE), env={"PYTHON_EXEC": python}, status=1)
    job.expect(r"ause: rank 1 never arrived at a collective\.\n.*after 5 s.*worker.py:6 in <module>")


def test_ranks_that_time_out_on_two_nodes_share_one_explanation(torch_shell, two_nodes, script):
    for job in two_nodes("--nproc-per-node=2", script(LAST_RANK_IS_LATE), on=torch_shell):
        job.finish(1).expect(r"ause: rank 3 never arrived at a collective")
