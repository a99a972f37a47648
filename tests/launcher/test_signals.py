import os
import signal

import pytest

from support.jobs import DDPLAUNCH, is_stopped, process_status, until

# On a stop signal it saves, which needs its data loader and the store.
SAVER = """
    import os, signal, socket, subprocess, sys, time
    loader = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    def save(number, frame):
        print("got", signal.Signals(number).name)
        if number in (signal.SIGUSR1, signal.SIGUSR2):
            return
        time.sleep(0.3)  # A signal to the loader, or a second one to us, would show by now.
        loader.stdin.write(b"x")
        store = socket.create_connection(("127.0.0.1", int(os.environ["MASTER_PORT"])))
        store.sendall(b"\\0\\xce\\xf7\\x85\\x3c\\x0dping")
        print("saved with", loader.stdout.read(1).decode(), store.recv(4).decode())
        sys.exit(0)
    for name in "TERM INT HUP QUIT USR1 USR2".split():
        if signal.getsignal(signal.Signals["SIG" + name]) != signal.SIG_IGN:
            signal.signal(signal.Signals["SIG" + name], save)
    print("ready", os.getpid())
    while True:
        time.sleep(0.05)
"""


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT"])
def test_a_stop_signal_lets_the_ranks_save(shell, script, name):
    job = shell.start("--nproc-per-node=2", "--max-restarts=3", script(SAVER))
    job.expect("ready", 2)
    job.signal(signal.Signals[name])
    job.finish(128 + signal.Signals[name])
    assert [line for line in job.lines if "ready" not in line] == [f"got {name}"] * 2 + ["saved with x ping"] * 2
    job.expect(rf"stopped by {name}: ranks 0-1 were stopped; the signal came from .*\(pid {os.getpid()}\).*\n\Z")


@pytest.mark.parametrize(
    "wrapper",
    [
        "$PYTHON_EXEC -u worker.py; echo after",
        "bash -c '$PYTHON_EXEC -u worker.py; true'; true",
        "trap 'echo trapped' TERM INT USR1; $PYTHON_EXEC -u worker.py; true",
        "trap 'kill -TERM $!' TERM INT; trap 'kill -USR1 $!' USR1; $PYTHON_EXEC -u worker.py & wait;wait;wait",
    ],
    ids=["plain", "nested", "trap", "forwarding trap"],
)
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_signals_reach_the_program_behind_a_shell_wrapper_once(shell, script, wrapper, number):
    script(SAVER)
    job = shell.start("bash", "-c", wrapper)
    job.expect("ready")
    job.signal(signal.SIGUSR1)
    job.expect("got SIGUSR1")
    job.signal(number)
    job.finish(128 + number)
    assert len(job.expect("got SIG")) == 2
    assert "saved with x ping" in job.out


def test_user_signals_are_forwarded_and_the_job_goes_on(shell, script):
    job = shell.start("--nproc-per-node=2", script(SAVER))
    job.expect("ready", 2)
    for count, number in enumerate([signal.SIGUSR1, signal.SIGUSR2, signal.SIGUSR1], 1):
        job.signal(number)
        job.expect("got SIGUSR", 2 * count)
    job.signal(signal.SIGTERM)
    assert len(job.finish(143).expect("saved")) == 2


def test_signals_to_handle_makes_a_user_signal_stop_the_job(shell):
    job = shell.start("--signals-to-handle=SIGTERM,SIGUSR1", "sh", "-c", "echo ready; exec sleep 1000")
    job.expect("ready")
    job.signal(signal.SIGUSR1)
    job.finish(128 + signal.SIGUSR1)


DEAF = ["sh", "-c", 'trap "" INT TERM; echo ready $$; exec sleep 1000']


def test_a_second_ctrl_c_kills_at_once(shell):
    job = shell.start("--shutdown-timeout=1000", *DEAF)
    job.expect("ready")
    job.signal(signal.SIGINT)
    job.expect("press Ctrl-C again")
    job.signal(signal.SIGINT)
    job.finish(130)


def test_the_shutdown_timeout_also_comes_from_torchruns_variable(shell):
    job = shell.start(*DEAF, env={"TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "0.1"})
    job.expect("ready")
    job.signal(signal.SIGTERM)
    job.finish(143).expect("SIGTERM: stopping the job\nddplaunch: stopped by SIGTERM: rank 0 had to be killed;")


def test_a_signal_ends_the_pause_of_a_crash_loop(shell):
    job = shell.start("--max-restarts=1000", "false")
    job.expect("restart 4 of 1000 in 1 s")
    job.signal(signal.SIGINT)
    job.finish(130)


def test_a_stopped_worker_is_continued_so_that_it_can_save(shell, script):
    job = shell.start("--shutdown-timeout=1000", script(SAVER))
    pid = int(job.expect(r"ready (\d+)")[0])
    os.kill(pid, signal.SIGSTOP)
    until(lambda: is_stopped(pid), "the worker to stop")
    job.signal(signal.SIGTERM)
    assert "saved" in job.finish(143).out


def test_nohup_is_respected_and_passed_on(shell):
    job = shell.spawn("nohup", DDPLAUNCH, "sh", "-c", "echo ready $$; exec sleep 1000")
    (pid,) = job.expect(r"ready (\d+)")
    assert int(process_status(pid, "SigIgn"), 16) == 1 << signal.SIGHUP - 1
    assert int(process_status(pid, "SigBlk"), 16) == 0
    job.signal(signal.SIGHUP)
    job.signal(signal.SIGTERM)
    job.finish(143)


def test_an_inherited_ignore_of_sigchld_loses_no_status(shell):
    shell.spawn("env", "--ignore-signal=CHLD", DDPLAUNCH, "sh", "-c", "exit 6").finish(6)


def test_ctrl_z_suspends_the_workers_too(shell):
    job = shell.start("sh", "-c", "echo ready $$; exec sleep 1000", preexec_fn=os.setpgrp)
    (pid,) = job.expect(r"ready (\d+)")
    job.signal(signal.SIGTSTP)
    until(lambda: is_stopped(pid) and is_stopped(job.pid), "both to stop")
    job.signal(signal.SIGCONT)
    until(lambda: process_status(pid, "State") == "S", "the worker to go on")


def test_ctrl_c_during_the_stop_after_a_failure_does_not_hide_the_failure(shell):
    worker = """trap "" INT TERM; [ $RANK = 0 ] && touch deaf && exec sleep 1000
        until [ -e deaf ]; do sleep 0.01; done; echo the cause >&2; exit 3"""
    job = shell.start("--nproc-per-node=2", "--shutdown-timeout=1000", "sh", "-c", worker)
    job.expect(r"rank 1 failed; waiting for sleep \(pid")
    job.signal(signal.SIGINT)
    job.expect("press Ctrl-C again")
    job.signal(signal.SIGINT)
    job.finish(130).expect(r"job failed: rank 1 .*\n.*\n    the cause\n  Not restarted: stopped by SIGINT")


def test_ctrl_c_reaches_the_program_behind_a_wrapper_that_ignores_it(shell, script):
    script(SAVER)
    script("import os; os.system('exec $PYTHON_EXEC -u worker.py')", "wrapper.py")
    job = shell.start("--shutdown-timeout=1000", "wrapper.py")
    job.expect("ready")
    job.signal(signal.SIGINT)
    assert "saved with x ping" in job.finish(130).out


def test_a_tee_lives_while_the_program_before_it_saves(shell, script):
    script(SAVER)
    job = shell.start("bash", "-c", "$PYTHON_EXEC -u worker.py | tee log")
    job.expect("ready")
    job.signal(signal.SIGTERM)
    assert "saved with x ping" in job.finish(143).out


def test_a_rank_that_crashes_while_saving_is_not_called_stopped(shell):
    job = shell.start("sh", "-c", "sleep 1000 & trap 'exit 9' TERM; echo ready; wait")
    job.expect("ready")
    job.signal(signal.SIGTERM)
    job.finish(143).expect("stopped by SIGTERM: rank 0 failed;")
