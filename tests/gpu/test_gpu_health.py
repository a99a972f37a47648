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
DUPLICATE_SINCE_2_30 = "Multiple Ranks are using the same GPU/Partition. Set NCCL_MULTI_RANK_GPU_ENABLE=1 to enable"


@pytest.mark.parametrize(
    ("flags", "message", "expected"),
    [
        ("--gpu-bind=single", ORDINAL, "sees only its own.*LOCAL_RANK=1 and CUDA_VISIBLE_DEVICES=1.*--gpu-bind all"),
        ("--gpu-bind=all", ORDINAL, "a GPU that it does not see.*CUDA_VISIBLE_DEVICES=0,1.*not by RANK"),
        ("--gpu-bind=all", DUPLICATE, "two ranks use the same GPU.*set_device"),
        ("--gpu-bind=all", DUPLICATE_SINCE_2_30, "two ranks use the same GPU.*set_device"),
        ("--nproc-per-node=3", DUPLICATE, "two ranks use the same GPU.*sees 2 GPUs.*--nproc-per-node gpu"),
        ("--gpu-bind=all", "torch.OutOfMemoryError: CUDA out of memory. Tried to", "memory ran out.*batch size"),
        ("--gpu-bind=all", "CUDA error: uncorrectable ECC error encountered", "memory is faulty"),
    ],
)
def test_cuda_errors_are_explained_by_the_binding_in_use(shell, flags, message, expected):
    job = shell.run(flags, *raising(message), env=TWO, status=1)
    assert re.search(f"ause: .*{expected}", job.err, re.S), job


@pytest.mark.parametrize(("size", "remedy"), [(60, "end that process"), (1, "lower the batch size")])
def test_a_stranger_on_the_gpu_is_named_when_memory_runs_out_and_blamed_if_large(shell, size, remedy):
    (shell.folder / "gpu1.holders").write_text(f"999999 {size * GIB}")
    job = shell.run(*raising("CUDA out of memory"), env=TWO, status=1)
    job.expect(f"pid 999999, which is not of this job, holds {size} GiB on GPU 1.\n    Try: {remedy}")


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


def test_a_mig_neighbours_xid_and_memory_are_not_ours(shell):
    (shell.folder / "gpu0.holders").write_text(f"999999 {30 * GIB} 1")
    events = "printf '0 94 1\\n0 31 2\\n' >> xids; until [ -e go ]; do sleep 0.02; done"
    job = shell.start("sh", "-c", f"{events}; echo CUDA out of memory >&2; exit 1", env=with_gpus("A100/2", "MIG-0-1"))
    job.expect("the driver reports Xid 31")
    (shell.folder / "go").touch()
    assert "Xid 94" not in job.finish(1).err and "999999" not in job.err


def test_a_restart_waits_for_the_jobs_memory_to_be_freed_but_a_final_report_does_not(shell):
    program = f"cat gpu0.holders; echo $$ {8 * GIB} > gpu0.holders; exit 3"
    job = shell.start("--max-restarts=1", "sh", "-c", program, env=with_gpus("H100"))
    job.expect("waiting up to 20 s for the driver to free 8 GiB on GPU 0")
    (shell.folder / "gpu0.holders").write_text("")
    assert job.finish(3).out == "" and job.err.count("waiting up to") == 1


@pytest.mark.parametrize(
    "stranger", [f"echo {300 << 20} > gpu0.used", f"echo {40 * GIB} > gpu0.used; echo 1 {40 * GIB} > gpu0.holders"]
)
def test_a_restart_does_not_wait_for_a_strangers_memory(shell, stranger):
    job = shell.run("--max-restarts=1", "sh", "-c", f"{stranger}; exit 3", env=with_gpus("H100"), status=3)
    assert "restart 1 of 1" in job.err and "waiting" not in job.err


@pytest.mark.parametrize(
    ("fault", "evidence"),
    [
        ("touch gpu1.lost; exit 1", 'NVML says "GPU is lost"'),
        ("echo 999 > gpu1.lost; exit 1", 'NVML says "Unknown Error", while other GPUs answer'),
        ("echo 999 > gpu1.lost; exec sleep 1000", 'NVML says "Unknown Error"'),
        ("echo 1 79 >> xids; exec sleep 1000", "the driver reported Xid 79"),
    ],
)
def test_a_lost_gpu_ends_a_job_of_one_node(shell, fault, evidence):
    job = shell.run("--max-restarts=5", *on_rank_1(fault), env=TWO, status=1)
    job.expect(r"job failed: rank 1 ")
    job.expect("Try: take the node out of service")
    job.expect(rf"Not restarted: GPU 1 is lost \({evidence}")


def test_an_unknown_error_from_every_gpu_proves_no_loss(shell):
    for gpu in (0, 1):
        (shell.folder / f"gpu{gpu}.lost").write_text("999")
    job = shell.run("--max-restarts=1", *on_rank_1("exit 1"), env=TWO, status=1)
    assert "restart 1 of 1" in job.err and "lost" not in job.err


def test_an_unknown_error_that_passes_proves_no_loss(shell):
    job = shell.run("--max-restarts=1", *on_rank_1("touch gpu1.glitch; exit 1"), env=TWO, status=1)
    assert "restart 1 of 1" in job.err and "lost" not in job.err and not (shell.folder / "gpu1.glitch").exists()


def test_a_restart_waits_for_memory_that_a_container_sees_under_the_hosts_pids(shell):
    program = f"echo {8 * GIB} > gpu0.used; echo 999999 {8 * GIB} > gpu0.holders; exit 3"
    job = shell.run("--max-restarts=1", "sh", "-c", program, env=with_gpus("H100"), status=3)
    assert "for the driver to free 8 GiB on GPU 0" in job.err
    assert job.err.count("going on, though the driver has not freed 8 GiB") == 1


def test_a_stranger_on_the_display_card_does_not_change_the_advice(shell):
    (shell.folder / "gpu0.holders").write_text(f"999999 {GIB}")
    job = shell.run(
        "--no-python", "sh", "-c", "echo CUDA out of memory >&2; exit 1", env=with_gpus("P620,H100"), status=1
    )
    job.expect("Try: lower the batch size")


def test_among_unlike_gpus_a_loss_counts_only_for_one_that_the_job_uses(shell):
    program = f"echo $$ {GIB} > gpu1.holders; exec sleep 1000"
    job = shell.start("--no-python", "sh", "-c", program, env=with_gpus("P620,H100"))
    (shell.folder / "xids").write_text("0 79\n")
    job.expect("the driver reports Xid 79 .* on GPU 0")
    (shell.folder / "xids").write_text("0 79\n1 79\n")
    job.finish(1).expect("Cause: GPU 1 is lost")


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
