"""C++ workers under our launcher."""

import os
import signal

import pytest
from collectives.ranks import TRAIN, WORKER, variables_for


def test_train_resumes_after_a_worker_is_killed(shell):
    with_pid = ["bash", "-c", 'echo "pid of rank $RANK: $BASHPID"; exec "$@"', "bash"]
    train = [TRAIN, "--epochs", 1_000_000, "--checkpoint-dir", "saved"]
    job = shell.start("--nproc-per-node", 4, "--max-restarts", 1, "--no-python", *with_pid, *train)
    job.expect("epoch 2 ")
    os.kill(int(job.expect(r"pid of rank 3: (\d+)")[0]), signal.SIGKILL)
    saved = int(job.expect(r"resumed after epoch (\d+)")[0])
    assert saved >= 2
    job.expect(f"epoch {saved + 1}  loss")
    job.signal(signal.SIGTERM)
    job.finish(None)


@pytest.mark.parametrize("mode", ["auto", "single", "all", "none"])
def test_each_binding_mode_gives_each_worker_one_context_on_its_own_gpu(shell, mode):
    variables = variables_for("nccl") | {"CUDA_VISIBLE_DEVICES": "2,3,4", "DOUBLE_TRACE": 1}
    job = shell.run("--nproc-per-node", 3, "--gpu-bind", mode, WORKER, "hello", "device", env=variables)
    assert sorted(job.expect(r"context on GPU (\d+)")) == ["2", "3", "4"]
    assert job.out.count("sum=3 ") == 3


def test_a_rank_that_calls_exit_after_its_part_is_no_loss(shell):
    shell.run("--nproc-per-node", 3, WORKER, "leave-early", "device", "by-exit", env=variables_for("nccl"))


def test_the_report_blames_the_rank_that_hung_and_not_the_one_that_timed_out(shell):
    job = shell.run("--nproc-per-node=4", WORKER, "hang-in-subgroup", "host", status=1)
    job.expect(r"rank 3 \(\S+, pid \d+\) never arrived at a collective")
    job.expect(r"rank 3 never arrived at all_reduce of group 2 \(split at faults.cpp:\d+\)")
    job.expect("raise DDP_TIMEOUT")


def test_a_hang_report_names_the_groups(shell):
    job = shell.start("--nproc-per-node=2", "--hang-warning=2", WORKER, "hang-in-subgroup", "host", "crossed")
    for rank in range(2):
        job.expect(rf"rank {rank} .*, waiting in all_reduce #1 of group {rank + 1} \(split at faults.cpp:\d+\)")
