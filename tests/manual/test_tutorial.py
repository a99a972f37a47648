"""Follows the tutorial: its commands, on its script, print what it shows."""

import re
import signal
import subprocess

import pytest

from support.docs import examples, snippets

TRANSCRIPTS = {block.partition("\n")[0].removeprefix("$ ddplaunch "): block for block in examples("tutorial.md")}
*SHORT_JOBS, LONG_JOB, STATUS, HISTORY = TRANSCRIPTS
# What differs from run to run or from machine to machine: pids, times, losses, paths, the reason for using the CPU, and
# whether a rank notices its peer's crash before it is stopped.
VARIES = r"(?<=pid )\d+|\d+\.\d+|\d\d:\d\d:\d\d|(?<=up )\w+|/home/me|/tmp/\S+|(?<=CPU )\(.*\)|was stopped"


def assert_shown(command, output):
    """The lines are printed in the order shown. PyTorch's own warnings may come between them."""
    printed = iter(" ".join(line.split()) for line in output.splitlines())
    for line in TRANSCRIPTS[command].splitlines()[1:]:
        pattern = ".+".join(map(re.escape, re.split(VARIES, " ".join(line.split()))))
        assert line == "..." or any(re.fullmatch(pattern, each) for each in printed), f"{line!r} in:\n{output}"


@pytest.fixture
def type_in(lab, torch_env, script):
    script(snippets("tutorial.md", "python")[0], "train.py")
    (node,) = lab.add_hosts("node01")
    return lambda command: node.start(*command.split(), env=torch_env, stderr=subprocess.STDOUT)


@pytest.mark.parametrize("command", SHORT_JOBS)
def test_run_crash_and_hang(type_in, command):
    status = 1 if "job failed" in TRANSCRIPTS[command] else 0
    assert_shown(command, type_in(command).finish(status).out)


def test_look_in(type_in):
    job = type_in(LONG_JOB)
    job.expect("^step 20 .*\n")
    assert_shown(LONG_JOB, job.out)
    assert_shown(STATUS, type_in(STATUS).finish().out)
    job.signal(signal.SIGINT)
    job.finish(128 + signal.SIGINT)
    assert_shown(HISTORY, type_in(HISTORY).finish().out)
