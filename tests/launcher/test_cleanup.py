"""No process of a job outlives it or its attempt."""

import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from support.jobs import DDPLAUNCH, SANITIZED, TEST_BIN, alive, children, until

# Leaves a daemon that has its own session, has lost its parent and ignores SIGTERM.
DAEMON = """
    mkfifo "$TMPDIR/ready$$"
    (setsid sh -c 'trap "" TERM; echo $$ > "$0"; exec sleep 1000' "$TMPDIR/ready$$" >/dev/null 2>&1 &)
    echo "pids $$ $(cat "$TMPDIR/ready$$")"
"""


def pids(job, workers):
    return [int(pid) for pair in job.expect(r"pids (\d+) (\d+)", workers) for pid in pair]


@pytest.fixture(params=["plain", "old kernel", "unprivileged"])
def start(request, shell):
    """Starts the launcher as it is, on a kernel without pidfd_open and close_range, and without root."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o777)
        command = [TEST_BIN / "as_old_kernel", DDPLAUNCH] if request.param == "old kernel" else [DDPLAUNCH]
        if request.param == "unprivileged" and os.geteuid() == 0:
            command = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", shutil.copy(DDPLAUNCH, folder)]
        yield lambda *arguments, **options: shell.spawn(*command, *arguments, env={"TMPDIR": folder}, **options)
        shell.close()  # A launcher that still ran would make its folders again.


@pytest.mark.parametrize("status", [0, 3])
def test_nothing_outlives_the_job(start, status):
    job = start("--shutdown-timeout=0.2", "sh", "-c", f"{DAEMON} exit {status}").finish(status)
    assert not any(map(alive, pids(job, 1)))


def test_nothing_outlives_its_attempt(start):
    check = "[ $DDP_ATTEMPT = 0 ] && exit 1; exec sleep 1000"
    job = start("--max-restarts=1", "--shutdown-timeout=0.2", "sh", "-c", DAEMON + check)
    assert list(map(alive, pids(job, 2))) == [False, False, True, True]


@pytest.mark.parametrize("victim", ["launcher", "process group", "keeper"])
def test_nothing_outlives_a_sigkill(start, victim):
    job = start("--nproc-per-node=2", "sh", "-c", DAEMON + "exec sleep 1000", start_new_session=True)
    everyone = pids(job, 2) + children(job.pid)
    os.kill({"launcher": job.pid, "process group": -job.pid, "keeper": everyone[-1]}[victim], signal.SIGKILL)
    job.finish(1 if victim == "keeper" else -signal.SIGKILL)
    until(lambda: not any(map(alive, everyone)), "every process to die")
    assert ("keeper process" in job.err) == (victim == "keeper")


@pytest.mark.parametrize(("flags", "kept"), [([], 0), (["--tee=1"], 1)])
def test_after_a_sigkill_only_logs_that_were_asked_for_are_left(shell, flags, kept):
    job = shell.start(*flags, "sh", "-c", "echo up; exec sleep 1000")
    job.expect("up")
    (keeper,) = children(job.pid)
    job.signal(signal.SIGKILL)
    job.finish(-signal.SIGKILL)
    until(lambda: not alive(keeper), "the keeper to remove the folders")
    assert len(list(shell.folder.iterdir())) == kept


def test_workers_get_only_their_three_streams(start):
    with open(os.devnull) as extra:
        job = start("--nproc-per-node=2", "sh", "-c", "ls /proc/$$/fd; true", pass_fds=[extra.fileno()]).finish()
    assert job.lines == ["0", "0", "1", "1", "2", "2"]


def test_killing_the_launcher_by_name_would_spare_the_keeper(shell):
    job = shell.start("sh", "-c", "echo up; exec sleep 1000")
    job.expect("up")
    (keeper,) = children(job.pid)
    assert Path(f"/proc/{keeper}/cmdline").read_bytes().rstrip(b"\0") == b"ddp-keeper"
    assert Path(f"/proc/{keeper}/comm").read_text() == "ddp-keeper\n"


def test_a_fork_storm_is_killed(shell):
    storm = 'trap "" TERM; echo session $$; for i in $(seq 300); do sleep 1000 & done & exit 1'
    job = shell.run("--shutdown-timeout=0", "bash", "-c", storm, status=1)
    (session,) = job.expect(r"session (\d+)")
    with pytest.raises(ProcessLookupError):
        os.killpg(int(session), 0)


@pytest.mark.parametrize("proc", [["--mount-proc"], []], ids=["own /proc", "outer /proc"])
def test_as_pid_1_it_cleans_up_between_attempts_and_obeys_sigterm(shell, root, proc):
    worker = """
        if [ $DDP_ATTEMPT = 1 ]; then kill -0 $(cat daemon) 2>/dev/null || echo "it is gone"; exec sleep 1000; fi
        setsid sleep 1000 & echo $! > daemon; exit 1"""
    # LeakSanitizer needs a /proc of its own namespace.
    env = {"ASAN_OPTIONS": "detect_leaks=0"} if SANITIZED else {}
    job = shell.spawn(
        "unshare", "--pid", "--kill-child", *proc, DDPLAUNCH, "--max-restarts=1", "sh", "-c", worker, env=env
    )
    job.expect("it is gone")
    os.kill(children(job.pid)[0], signal.SIGTERM)
    job.finish(143)


def test_a_process_that_will_not_die_is_named_and_not_awaited(shell, root):
    freezer = Path("/sys/fs/cgroup/freezer")  # Unlike version 2's, this one holds SIGKILL back.
    if not freezer.is_dir():
        pytest.skip("needs the cgroup v1 freezer")
    job = shell.start("--shutdown-timeout=0.1", "--max-restarts=3", "sh", "-c", "sleep 1000 & echo pids $$ $!; wait")
    worker, stuck = pids(job, 1)
    group = Path(tempfile.mkdtemp(dir=freezer))
    try:
        (group / "cgroup.procs").write_text(str(stuck))
        (group / "freezer.state").write_text("FROZEN")
        until(lambda: (group / "freezer.state").read_text() == "FROZEN\n", "the freeze")
        os.kill(worker, signal.SIGKILL)
        assert job.process.wait(120) == 137
        job.expect(rf"after SIGKILL: \w+ \(pid {stuck}")
        job.expect("Not restarted: a process of the last attempt would not die")
    finally:
        (group / "freezer.state").write_text("THAWED")
        until(lambda: not (group / "cgroup.procs").read_text(), "the thawed process to die")
        group.rmdir()


UPLOAD = "setsid sh -c 'touch begun; until [ -e go ]; do sleep 0.05; done; touch uploaded' &\n"
UPLOAD += "until [ -e begun ]; do sleep 0.01; done\n"


@pytest.mark.parametrize("status", [0, 3])
def test_a_detached_child_that_is_ended_is_named(shell, status):
    job = shell.run("sh", "-c", f"{UPLOAD} exit {status}", status=status)
    job.expect(
        r"warning: ending what the workers left running.*`sh -c touch begun; .*` \(pid \d+\).*--wait-for-children"
    )


def test_a_ranks_ordinary_helpers_are_not_named(shell, script):
    assert "left running" not in shell.run("sh", "-c", "sleep 1000 & exit 1", status=1).err
    script("import multiprocessing\nlock = multiprocessing.get_context('spawn').Lock()\nprint('done')")
    assert "left running" not in shell.run("worker.py").err


def test_children_can_be_given_time_which_is_no_hang(shell):
    job = shell.start("--wait-for-children=1h", "--hang-timeout=2", "--shutdown-timeout=0", "sh", "-c", UPLOAD)
    job.expect(r"waiting up to 3600 s for sh \(pid")
    (shell.folder / "go").touch()
    assert "warning" not in job.finish().err and (shell.folder / "uploaded").exists()


def test_a_stop_cuts_the_wait_for_children_short(shell):
    job = shell.start("--wait-for-children=1h", "--shutdown-timeout=2", "sh", "-c", UPLOAD)
    job.expect("waiting up to")
    job.signal(signal.SIGTERM)
    job.finish(None).expect("left running.*give a longer --wait-for-children")
