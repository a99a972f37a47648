"""Faulty jobs, each with what must be said of it, and healthy jobs that look like them, of which nothing may be."""

import os
import re
import signal
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from support.jobs import ROOT

TRAIN = Path(__file__).with_name("train.py")
TIMEOUT = "--hang-timeout=4"
RANK_1_HUNG = r"job failed: rank 1 \(.*\) hung"
FETCH = r"faults.py:\d+ in fetch_from_bucket"


@dataclass
class Case:
    """`status` is None for a job that only gets a warning, and goes on hanging."""

    status: int | None
    says: list[str] = field(default_factory=list)
    flags: str = TIMEOUT
    workers: int = 2
    program: str | None = None  # In place of train.py.


NESTED = """
import os, subprocess, sys
place = ["--master-addr", os.environ["MASTER_ADDR"], "--master-port", os.environ["MASTER_PORT"]]
line = ["--nnodes=3", "--node-rank", str(int(os.environ["RANK"]) + 1), *place, "--no-python", "true"]
sys.exit(subprocess.call([sys.executable, "-m", "torch.distributed.run", *line]))
"""
SWEEP = """
import os, time, torch, torch.distributed as dist
for trial in range(4):
    dist.init_process_group("gloo")
    dist.all_reduce(torch.ones(4))
    dist.barrier()
    dist.destroy_process_group()
    time.sleep(0.3 * (int(os.environ["RANK"]) == trial % 2))
"""

FAULTY = {
    "logging_thread": Case(124, [RANK_1_HUNG, FETCH]),
    "redrawn_bar": Case(124, [RANK_1_HUNG, FETCH]),
    "retry_loop": Case(
        None,
        ["rank 0 has waited in backward for 4 s", "waits for rank 1", 'last "WARNING:root:no shard'],
        "--hang-warning=4",
    ),
    "retry_loop, under --step-timeout": Case(124, ["No step for 3 s", RANK_1_HUNG], "--step-timeout=3"),
    "stuck_loader": Case(124, [RANK_1_HUNG, f"in the DataLoader, waiting for its worker at {FETCH}"]),
    "stuck_pool": Case(124, [RANK_1_HUNG, f"waiting for its child at {FETCH}"]),
    "stuck_command": Case(124, [RANK_1_HUNG, "waiting for `sleep 1000`"]),
    "generated_code": Case(124, [RANK_1_HUNG, r"\) +faults.py:\d+ in generated_code"]),
    "stale_baton": Case(124, ["ranks 0-1 wait for the lock file build.lock", "remove it"]),
    "held_flock": Case(124, [r"waits for the lock file /\S+/cache.lock"]),
    "question": Case(124, [r"rank 0 \(.*\) waits for input from stdin", "Create an account"]),
    "blocked_finally": Case(124, [RANK_1_HUNG, r"has raised ValueError: a bad batch, at faults.py:\d+ in blocked_fin"]),
    "dead_thread": Case(124, [RANK_1_HUNG, "had an error that did not end it", "KeyError: 'boxes'"]),
    "full_shm_in_feeder": Case(124, [RANK_1_HUNG, "Cause: /dev/shm ran out of space"]),
    "debugger_by_name_only": Case(124, [RANK_1_HUNG, "model.py:2 in interaction"]),
    "nested_launcher": Case(None, ["each worker starts a launcher of its own"], "--hang-warning=6", program=NESTED),
    "late_for_a_timeout": Case(
        1, [r"job failed: rank 0 \(.*\) never arrived", r"rank 0 .* was at faults.py", "a longer timeout"], ""
    ),
    "deep_error": Case(1, [r"(?s)job failed: rank 1.*train.py.*in deep_error.*\.\.\..*AssertionError: was expect"], ""),
    "tracker_summary": Case(1, [r"(?s)job failed: rank 1.*in tracker_summary.*ValueError: a bad batch\n  Others"], ""),
    "chosen_exit": Case(3, [r"(?s)job failed: rank 1.*the loss has diverged.*at faults.py:\d+ in chosen_exit"], ""),
    "segfault": Case(139, [r"native code crashed, called from faults.py:\d+ in segfault"], ""),
    "segfault_in_exit_handler": Case(139, ["crashed after the script's end"], ""),
    "segfault_in_destructor": Case(139, ["crashed after the script's end"], ""),
    "other_failure_after_restart": Case(
        1, ["(?s)job failed after 1 restart.*a torn checkpoint.*The first failure.*a bad batch"], "--max-restarts=1"
    ),
    "logged_error": Case(1, [r"(?s)job failed: rank 1 \(.*\) exited with status 0 after an error.*KeyError"], ""),
    "logged_error_everywhere": Case(0, ["ranks 0-1 ended on a traceback, in spite of status 0", "KeyError"], ""),
    "nan_loss": Case(0, [r"note: loss is NaN\.\n.*at step 3"], ""),
    "stopped_by_a_supervisor": Case(143, [rf"the signal came from `.*` \(pid {os.getpid()}\), outside the job"], ""),
    "full_disk": Case(1, [r"Cause: a file system is full\.\n.*/disk has 0 B free of 1 MiB"], ""),
    "over_quota": Case(1, ["Cause: your quota"], ""),
    "larger_tensor": Case(
        134, [r"Cause: rank 1 gave a collective a tensor of another size.*\n.*\[800\] on rank 1"], "", 3
    ),
    "smaller_tensor": Case(134, ["Cause: rank 1 gave a collective a tensor of another size"], "", 3),
    "other_model": Case(1, ["Cause: rank 1 has built another model than rank 0"], ""),
}

HEALTHY = {
    "long_native_call": Case(0),
    "computing_children": Case(0),
    "evaluation_that_prints": Case(0),
    "download_on_threads": Case(0),
    "command_that_prints": Case(0),
    "slow_silent_steps": Case(0, flags=f"{TIMEOUT} --step-timeout=6 --hang-warning=4"),
    "handled_error": Case(0),
    "noise_at_exit": Case(0),
    "infinite_gradient": Case(0),
    "exit_that_is_caught": Case(0),
    "start_up_under_step_timeout": Case(0, flags="--step-timeout=1", program="import time; print(time.sleep(3))"),
    "sweep_with_new_groups": Case(0, flags="", program=SWEEP),
}


WITH_DDP = {"logging_thread", "retry_loop", "retry_loop, under --step-timeout", "handled_error"}


@pytest.fixture
def start(torch_shell, script):
    (torch_shell.folder / "disk").mkdir()
    torch_shell.configure(f"mount -t tmpfs -o size=1m disk {torch_shell.folder}/disk")
    torch_shell.configure("mount -t tmpfs -o size=1m shm /dev/shm")
    torch_shell.prefix += ["env", f"--chdir={torch_shell.folder}"]

    def start(name, case):
        program = script(case.program) if case.program else TRAIN
        flags = [f"--nproc-per-node={case.workers}", *case.flags.split()]
        flags += [] if "--hang" in case.flags else ["--preload=torch"]  # A short limit would not wait for it.
        arguments = [name.partition(",")[0], *(["ddp"] if name in WITH_DDP else [])]
        return torch_shell.start(*flags, program, *arguments, stdin=subprocess.PIPE)

    return start


@pytest.mark.parametrize("name", FAULTY)
def test_a_faulty_job_is_explained(start, name):
    case = FAULTY[name]
    job = start(name, case)
    if case.status == 128 + signal.SIGTERM:
        job.expect("ready to be stopped")
        job.signal(signal.SIGTERM)
    if case.status is not None:
        job.finish(case.status)
    for pattern in case.says:
        job.expect(pattern)
    assert "a long computation" not in job.err and "<ddplaunch" not in job.err.partition("job failed")[2]


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_job_is_neither_ended_nor_blamed(start, name):
    job = start(name, HEALTHY[name]).finish()
    assert not re.search("ause: |note: |No progress|No step|waited in", job.err), job


def test_the_manual_gives_this_score():
    text = " ".join((ROOT / "docs/internals/testing.md").read_text().split())
    assert f"all {len(FAULTY)} faulty jobs" in text and f"none of the {len(HEALTHY)} healthy jobs" in text
