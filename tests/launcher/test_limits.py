"""A full disk, huge logs, and a system that has no thread to give."""

import json
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from support.jobs import DDPLAUNCH, SANITIZED


def test_logs_stay_whole_lines_and_go_on_after_a_full_disk(lab):
    host = lab.add_host("full", networks=())
    host.configure("mkdir small; mount -t tmpfs -o size=256k small small")
    # Each of the two logs outgrows its last page while the disk is full.
    worker = """[ $DDP_ATTEMPT = 0 ] || exit 0
        cd $TMPDIR  # By its full path, which has the mount.
        echo '{"step": 0, "loss": 1}' > $DDP_REPORT_FILE
        until grep -qs loss small/*/metrics.jsonl; do sleep 0.01; done
        cat /dev/zero > small/fill 2>/dev/null
        seq 100 | sed 's/.*/{"step": &, "loss": 1}/' > $DDP_REPORT_FILE
        trap "echo got" USR1; echo full; until [ -e go ]; do sleep 0.01; done
        rm small/fill; echo '{"step": 101, "loss": 1}' > $DDP_REPORT_FILE; exit 1"""
    job = host.start("--log-dir=small", "--max-restarts=1", "sh", "-c", worker)
    job.expect("^full")
    job.expect("metrics.jsonl: No space left")
    for count in range(1, 41):
        job.signal(signal.SIGUSR1)
        job.expect("^got", count)
    (host.folder / "go").touch()
    job.finish()
    (run,) = Path(f"/proc/{host.pid}/root{host.folder}/small").iterdir()
    events, rows = (
        [*map(json.loads, (run / f"{name}.jsonl").read_text().splitlines())] for name in ("events", "metrics")
    )
    names = [event["event"] for event in events]
    assert names.count("signal_received") < 40
    assert (names.count("worker_exited"), names[-1], rows[-1]["step"]) == (2, "job_ended", 101)


@pytest.mark.parametrize("form", ["--stacks", "--json"])
def test_status_reads_a_huge_log_in_bounded_memory(shell, form):
    def line(event, **fields):
        return json.dumps({"version": 1, "time": 0, "event": event, **fields}) + "\n"

    # ASan reserves terabytes, so there the size would prove nothing.
    limit, events, megabytes = ("unlimited", 200, 10) if SANITIZED else (80_000, 20_000, 100)
    (shell.folder / "run/attempt_0").mkdir(parents=True)
    with (shell.folder / "run/events.jsonl").open("w") as log:
        log.write(line("attempt_started", attempt=0) + line("worker_started", rank=[0] * 50) * events)
        log.truncate(2 * megabytes << 20)  # One line of zeros, which takes no room.
        log.seek(0, os.SEEK_END)
        log.write("\n" + line("job_ended", text="the end"))
    with (shell.folder / "run/attempt_0/stacks.txt").open("w") as stacks:
        stacks.truncate(megabytes << 20)
    job = shell.spawn("sh", "-c", f'ulimit -v {limit}; "$0" status ./run {form} | tr -s "?"', DDPLAUNCH).finish()
    if form == "--json":
        assert len(json.loads(job.out)["events"]) == events + 2
    else:
        assert job.out.endswith("the end\nSkipped 1 damaged line.\n\nattempt_0/stacks.txt:\n?")


@pytest.fixture
def as_stranger(shell, root):
    """A command that runs ddplaunch as a user who has no other process, since `ulimit -u` does not bind root."""
    user = 1_000_000 + os.getpid()
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o777)
        shell.environment["TMPDIR"] = folder
        yield ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups", shutil.copy(DDPLAUNCH, folder)]


@pytest.mark.parametrize("most", [1, 3, 5])
def test_too_few_threads_are_a_clear_error(shell, as_stranger, most):
    env = {"ASAN_OPTIONS": "detect_leaks=0"}  # LeakSanitizer needs a thread too.
    job = shell.spawn("prlimit", f"--nproc={most}", *as_stranger, "true", env=env).finish(1)
    assert job.err.startswith("ddplaunch: error: cannot start a thread") and "`ulimit -u`" in job.err


def test_a_huge_stack_limit_does_no_harm(shell):
    space = "unlimited" if SANITIZED else 1_000_000
    job = shell.spawn("sh", "-c", f'ulimit -s 2000000; ulimit -v {space}; exec "$0" echo ran', DDPLAUNCH).finish()
    assert job.out == "ran\n" and "job succeeded" in job.err


def test_a_job_goes_on_when_no_more_threads_can_be_started(shell, as_stranger):
    worker = """echo up; until [ -e $TMPDIR/go ]; do sleep 0.01; done
        echo '{"message": "recorded"}' > $TORCHELASTIC_ERROR_FILE; exit 1"""
    env = {"ASAN_OPTIONS": "detect_leaks=0"}
    job = shell.spawn(*as_stranger, "--max-restarts=1", "sh", "-c", worker, env=env)
    job.expect("^up")
    shell.spawn(*as_stranger[:-1], "prlimit", f"--pid={job.pid}", "--nproc=1").finish()  # The keeper keeps its own.
    Path(shell.environment["TMPDIR"], "go").touch()
    job.finish(1).expect("after 1 restart.*\n  From its error file:\n    recorded")
