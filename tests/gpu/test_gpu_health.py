"""What the launcher says of GPUs while a job runs and when it fails, with a fake NVML library."""

import json
import re

import pytest

from support.gpus import with_gpus
from support.jobs import free_port

TWO = with_gpus("H100,H100")
GIB = 1 << 30


def on_rank_1(action):
    return ["sh", "-c", f'[ "$RANK" = 1 ] || exec sleep 1000; {action}']


def raising(message):
    return on_rank_1(f"echo '{message}' >&2; exit 1")


# The messages are as PyTorch and NCCL word them.
ORDINAL = "torch.AcceleratorError: CUDA error: invalid device ordinal"
DUPLICATE = "Duplicate GPU detected : rank 1 and rank 0 both on CUDA device 1000"


@pytest.mark.parametrize(
    ("flags", "message", "expected"),
    [
        ("--gpu-bind=single", ORDINAL, "sees only its own.*LOCAL_RANK=1 and CUDA_VISIBLE_DEVICES=1.*--gpu-bind all"),
        ("--gpu-bind=all", ORDINAL, "a GPU that it does not see.*CUDA_VISIBLE_DEVICES=0,1.*not by RANK"),
        ("--gpu-bind=all", DUPLICATE, "two ranks use the same GPU.*set_device"),
        ("--nproc-per-node=3", DUPLICATE, "two ranks use the same GPU.*sees 2 GPUs.*--nproc-per-node gpu"),
        ("--gpu-bind=all", "torch.OutOfMemoryError: CUDA out of memory. Tried to", "memory ran out.*batch size"),
        ("--gpu-bind=all", "CUDA error: uncorrectable ECC error encountered", "memory is faulty"),
    ],
)
def test_cuda_errors_are_explained_by_the_binding_in_use(shell, flags, message, expected):
    job = shell.run(flags, *raising(message), env=TWO, status=1)
    assert re.search(f"ause: .*{expected}", job.err, re.S), job


def test_a_stranger_on_the_gpu_is_named_when_memory_runs_out(shell):
    (shell.folder / "gpu1.holders").write_text(f"999999 {60 * GIB}")
    job = shell.run(*raising("CUDA out of memory"), env=TWO, status=1)
    job.expect("pid 999999, which is not of this job, holds 60 GiB on GPU 1")


def test_ecc_errors_count_only_if_they_are_new_and_on_the_ranks_gpu(shell):
    (shell.folder / "gpu1.ecc").write_text("3")
    assert "ause:" not in shell.run(*on_rank_1("echo 9 > gpu0.ecc; exit 1"), env=TWO, status=1).err
    shell.run(*on_rank_1("echo 5 > gpu1.ecc; exit 1"), env=TWO, status=1).expect("ECC errors rose from 3 to 5")


@pytest.mark.parametrize(("code", "cause"), [(31, "a bug in a CUDA kernel"), (74, "a fault of GPU 1")])
def test_an_xid_is_told_at_once_and_in_the_report(shell, code, cause):
    job = shell.start(*on_rank_1(f"echo 1 {code} >> xids; until [ -e go ]; do sleep 0.02; done; exit 1"), env=TWO)
    job.expect(f"warning: the driver reports Xid {code} .* on GPU 1")
    (shell.folder / "go").touch()
    job.finish(1).expect(f"Likely cause: {cause}.*\n    Evidence: the driver reported Xid {code}")


def test_memory_on_another_ranks_gpu_gets_a_warning(shell):
    holds = f"sleep 1000 & echo $! {GIB // 2} >> gpu0.holders; wait"
    job = shell.start("--gpu-bind=all", "sh", "-c", holds, env=TWO)
    job.expect(r"note: rank 1 uses a GPU other than .*\n  Evidence: NVML lists 512 MiB held on GPU 0")


def test_a_restart_waits_for_the_memory_to_be_freed(shell):
    program = f'[ "$DDP_ATTEMPT" = 1 ] && exec cat gpu0.used; echo {8 * GIB} > gpu0.used; exit 1'
    job = shell.start("--max-restarts=1", "sh", "-c", program, env=with_gpus("H100"))
    job.expect("waiting up to 20 s for the driver to free 8 GiB on GPU 0")
    (shell.folder / "gpu0.used").write_text("0")
    assert job.finish().out == "0"


def test_that_wait_is_bounded_and_holds_up_no_final_report(shell):
    program = f"echo $(( (DDP_ATTEMPT + 1) * {GIB} )) > gpu0.used; exit 3"
    job = shell.run("--max-restarts=1", "sh", "-c", program, env=with_gpus("H100"), status=3)
    assert job.err.count("waiting up to") == job.err.count("going on, though the driver has not freed 1 GiB") == 1


@pytest.mark.parametrize("then", ["exit 1", "echo 1 79 >> xids; exec sleep 1000"])
def test_a_lost_gpu_ends_a_job_of_one_node(shell, then):
    job = shell.run("--max-restarts=5", *on_rank_1(f"touch gpu1.lost; {then}"), env=TWO, status=1)
    job.expect(r"job failed: rank 1 ")
    job.expect("Not restarted: GPU 1 is lost")


@pytest.mark.parametrize("sick_rank", [0, 1])
def test_a_node_whose_gpu_is_lost_makes_way_for_a_spare_at_no_cost(shell, sick_rank):
    line = ["--nnodes=2", f"--rdzv-endpoint=127.0.0.1:{free_port()}", "sh", "-c"]
    program = """[ "$DDP_ATTEMPT" = 0 ] || exec echo done; echo up
        [ -n "$SICK" ] || exec sleep 1000; until [ -e go ]; do sleep 0.02; done; touch gpu0.lost; exit 1"""
    nodes = [
        shell.start(
            f"--rdzv-conf=is_host={rank == 0}",
            *line,
            program,
            env=with_gpus("H100", SICK=1) if rank == sick_rank else {},
        )
        for rank in range(2)
    ]
    nodes[1].expect("^up")
    spare = shell.start("--rdzv-conf=is_host=0", *line, program)
    spare.expect("standing by")
    (shell.folder / "go").touch()
    sick, well = nodes[sick_rank], nodes[1 - sick_rank]
    assert spare.finish().out == "done\n"
    well.finish().expect("left, since GPU 0 is lost.*costs no restart")
    assert "done" not in sick.finish(sick_rank).out  # The coordinator stays, and shares the job's result.


def test_status_shows_each_ranks_gpu(shell):
    (shell.folder / "gpu1.busy").write_text("97")
    (shell.folder / "gpu1.used").write_text(str(61 * GIB))
    job = shell.start("sh", "-c", "echo up; exec sleep 1000", env=TWO)
    job.expect("^up", 2)
    assert re.search(r"^1 +\d+ +\w+ +1 +97% +61G ", shell.run("status", job.pid).out, re.M)
    assert json.loads(shell.run("status", job.pid, "--json").out)["nodes"][0]["ranks"][1]["gpu_memory"] == 61 * GIB
