"""Milliseconds to the first optimizer step of a training script. As in measures.py, each takes a launcher's line."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from measures import PATIENCE, PROGRAMS, Command, Figures, latest_stamps, output_of, running, with_own_store

ORDINARY, TRAINER = "ordinary_training.py", "trainer_job.py"


def from_a_crash(launcher: Command, script: str, mode: str, nodes: int = 1) -> Figures:
    flags = [f"--nnodes={nodes}", f"--nproc-per-node={2 // nodes}", "--max-restarts=1"]
    flags += ["--rdzv-endpoint=127.0.0.1:29400"]
    flags += ["--rdzv-backend=c10d"] if "torch.distributed.run" in launcher else []
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        line = [*with_own_store(launcher), *flags, str(PROGRAMS / script), folder, mode]
        jobs = [stack.enter_context(running(line)) for _ in range(nodes)]
        times = latest_stamps("".join(job.communicate(timeout=PATIENCE)[0] for job in jobs))
    return (1000 * (times["restarted"] - times["crashed"]),)


def first_launch(launcher: Command) -> Figures:
    """Of a script that ddplaunch has never seen."""
    with tempfile.TemporaryDirectory() as folder:
        line = [*launcher, "--standalone", "--nproc-per-node=4", str(PROGRAMS / ORDINARY), folder, "once"]
        launched = time.monotonic()
        return (1000 * (latest_stamps(output_of(["env", f"XDG_CACHE_HOME={folder}", *line]))["started"] - launched),)


def await_stamps(job: "subprocess.Popen[str]", event: str) -> float:
    assert job.stdout
    lines = (line for line in job.stdout if line.startswith(event))
    return latest_stamps(next(lines) + next(lines))[event]


def after_an_edit(launcher: Command, restart: Command = ()) -> Figures:
    """From the `restart` command, or else from Ctrl-C, which is followed by the same launch."""
    with tempfile.TemporaryDirectory() as folder:
        for name in (ORDINARY, "stamps.py"):
            shutil.copy(PROGRAMS / name, folder)
        script = Path(folder, ORDINARY)
        line = [*launcher, "--standalone", "--nproc-per-node=2", str(script), folder, "wait"]
        with running(line, may_fail=not restart) as job:
            await_stamps(job, "waiting")
            script.write_text(script.read_text().replace("batch_size=4", "batch_size=5"))
            asked = time.monotonic()
            if restart:
                output_of([*restart, str(job.pid)])
                return (1000 * (await_stamps(job, "restarted") - asked),)
            os.kill(job.pid, signal.SIGINT)
        return (1000 * (latest_stamps(output_of(line))["restarted"] - asked),)
