"""`ddplaunch shim` around commands that never start PyTorch. test_shim_torchrun.py has those that do."""

import fcntl
import os
import pty
import signal
import sys
import termios

import pytest

from support.jobs import DDPLAUNCH, alive, children, until

NO_CALL = "the shim saw no call of torchrun"
PYTHON_PROGRAM = "#!/usr/bin/env python3\nimport os, sys; print('rank', os.environ['RANK'], *sys.argv[1:])"
SHELL_PROGRAM = '#!/bin/sh\necho rank "$RANK" "$@"'
# A signal that is sent twice would show, since this takes each at once. SIGUSR2 is sent last, and so comes last.
LISTENS = """
    import os, signal
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.Signals)
    print("ready", os.getpid(), flush=True)
    while (number := signal.sigwait(set(signal.Signals) - {signal.SIGWINCH})) != signal.SIGUSR2:
        print(signal.Signals(number).name, flush=True)
"""


@pytest.fixture(autouse=True)
def cold_workers(shell):
    """This Python lacks the modules that `scripts/ecosystem --preload` names."""
    shell.environment.pop("PET_PRELOAD", None)


def leftovers(shell):
    return list(shell.folder.glob("ddplaunch_*"))


def test_the_command_gets_its_words_streams_and_secret_and_gives_its_status(shell, script):
    words = ["a b", "$(touch x)", "'", "", "--help", "--"]
    code = "import os, sys; print(sys.argv[1:], input(), os.environ['DDP_SECRET']); sys.exit(7)"
    with script("typed", "input").open() as typed:
        job = shell.run(
            "shim", "--", sys.executable, "-c", code, *words, env={"DDP_SECRET": "s"}, stdin=typed, status=7
        )
    assert job.out == f"{words} typed s\n"
    assert NO_CALL in job.err
    assert not leftovers(shell)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ([], 2, "no command to run"),
        (["--"], 2, "no command to run"),
        (["--hang_timeout", "5", "--", "true"], 2, "`PET_HANG_TIMEOUT=DURATION ddplaunch shim -- COMMAND`"),
        (["--multi_gpu", "true"], 2, "the command's own flags go after its name"),
        (["--", "no-such-tool"], 127, "'no-such-tool' is not on PATH"),
        (["--", "/etc/passwd"], 126, "'/etc/passwd' is not executable"),
        (["--", "./orphan"], 127, "cannot run ./orphan: No such file"),
    ],
)
def test_bad_usage(shell, script, words, status, message):
    script("#!/no/such/interpreter\n", "orphan")
    assert message in shell.run("shim", *words, status=status).err
    assert not leftovers(shell)


@pytest.mark.parametrize(
    ("name", "text", "env"),
    [
        ("bin/shim", SHELL_PROGRAM, {}),
        ("bin/shim", SHELL_PROGRAM, {"PET_NO_PYTHON": 1}),
        ("shim", SHELL_PROGRAM, {"PATH": ":/bin"}),
        ("shim", PYTHON_PROGRAM, {}),
        ("shim/__main__.py", PYTHON_PROGRAM, {}),
        ("shim", PYTHON_PROGRAM.partition("\n")[2], {"PET_RUN_PATH": 1}),
        ("shim.py", PYTHON_PROGRAM, {"PET_MODULE": 1}),
    ],
)
def test_a_program_called_shim_still_runs(shell, script, name, text, env):
    script(text, name)
    env = {"PATH": f"{shell.folder}/bin:/bin"} | env
    assert shell.run("shim", "echo", "hi", env=env).out == "rank 0 echo hi\n"
    assert shell.run("--shim", "echo", "hi", env=env).out == "hi\n"


@pytest.mark.parametrize(
    ("name", "text", "env"),
    [
        ("shim", SHELL_PROGRAM, {}),
        ("shim/notes", "", {}),
        ("bin/shim", "not executable", {}),
        ("shim", PYTHON_PROGRAM, {"PET_NO_PYTHON": 1}),
    ],
)
def test_a_file_that_never_ran_as_shim_does_not_hide_the_command(shell, script, name, text, env):
    script(text, name)
    env = {"PATH": f"{shell.folder}/bin:/bin"} | env
    shell.run("--", "shim", env=env, status=127)
    assert shell.run("shim", "echo", "hi", env=env).out == "hi\n"


def test_python_sees_its_own_path_and_sitecustomize_even_under_two_shims(shell, script):
    script("", "own/sitecustomize.py")
    look = [sys.executable, "-c", "import sys; print(sys.path, sys.modules['sitecustomize'].__file__)"]
    env = {"PYTHONPATH": shell.folder / "own"}
    assert shell.run("shim", DDPLAUNCH, "shim", *look, env=env).out == shell.spawn(*look, env=env).finish().out


def test_torchrun_is_not_on_path_where_there_was_none(shell, script):
    script("#!/bin/sh\ncommand -v torchrun || echo none", "tool")
    assert shell.run("shim", "./tool", env={"PATH": shell.folder}).out == "none\n"


def test_a_wrapper_called_torchrun_is_run_and_may_call_the_next(shell, script):
    script('#!/bin/sh\nPATH=${PATH#*:} exec torchrun wrapped "$@"', "first/torchrun")
    script(f"#!{sys.executable}\nimport sys; print(*sys.argv[1:])", "second/torchrun")
    job = shell.run("shim", "torchrun", "x", env={"PATH": f"{shell.folder}/first:{shell.folder}/second"})
    assert job.out == "wrapped x\n"


def test_a_cleaner_is_reported(shell):
    assert "was emptied while sh ran" in shell.run("shim", "sh", "-c", 'rm "$TMPDIR"/ddplaunch_*/*').err


def test_it_dies_of_the_signal_that_killed_the_command(shell):
    shell.run("shim", "sh", "-c", "kill -INT $$", status=-signal.SIGINT)
    assert not leftovers(shell)


def test_each_signal_reaches_the_command_once_whoever_it_was_sent_to(shell, script):
    keyboard, terminal = pty.openpty()
    job = shell.start(
        *("shim", sys.executable, script(LISTENS)),
        stdin=terminal,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    job.expect("ready")
    until(lambda: len(children(job.pid)) == 2, "the forwarder")
    os.write(keyboard, b"\x03")
    job.expect("SIGINT")
    os.killpg(job.pid, signal.SIGUSR1)
    job.expect("SIGUSR1")
    job.signal(signal.SIGTERM)
    job.expect("SIGTERM")
    job.signal(signal.SIGINT)
    job.expect("SIGINT", 2)
    job.signal(signal.SIGUSR2)
    assert job.finish().out.split()[2:] == ["SIGINT", "SIGUSR1", "SIGTERM", "SIGINT"]
    os.close(keyboard)
    os.close(terminal)


def test_sigkill_takes_the_command_and_the_files_too(shell, script):
    job = shell.start("shim", sys.executable, script(LISTENS))
    (pid,) = job.expect(r"ready (\d+)\n")
    until(lambda: len(children(job.pid)) == 2, "the forwarder")
    assert leftovers(shell)
    job.signal(signal.SIGKILL)
    job.finish(-signal.SIGKILL)
    until(lambda: not alive(pid), "the command's end")
    assert not leftovers(shell)
