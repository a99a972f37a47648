"""A tmux server of the test's own, which shows what a user would see."""

import contextlib
import os
import re
import shutil

import pytest

from support.jobs import DDPLAUNCH, children, until

# For a worker: take(step) returns when the test allows that step.
FOUR_STEPS = """import os, time
def take(step):
    while not os.path.exists(f"step{step}"):
        time.sleep(0.02)
"""


class Tmux:
    def __init__(self, shell, *command, env):
        if not shutil.which("tmux"):
            pytest.skip("needs tmux: run scripts/test")
        self.shell = shell
        (shell.folder / "tmux.conf").write_text("set -g status off\nset -g remain-on-exit on\n")
        self.ask("-f", "tmux.conf", "new-session", "-d", "-x", 80, "-y", 24, *command, env=env | {"LC_ALL": "C.UTF-8"})

    def ask(self, *words, **options):
        return self.shell.spawn("tmux", "-u", "-S", "tmux.socket", *words, **options).finish().out

    def lines_once(self, pattern):
        """The screen and what has scrolled off it, once they match."""
        screen = until(
            lambda: re.search(f"(?s).*{pattern}.*", self.ask("capture-pane", "-p", "-J", "-S", "-")), pattern
        )
        return [line.rstrip() for line in screen[0].splitlines() if line.strip()]

    def close(self):
        self.ask("kill-server")


def assert_one_bar_through_a_resize(shell, python, rank):
    """worker.py draws a bar of four steps on that rank."""
    command = [DDPLAUNCH, "--nproc-per-node=2", "worker.py"]
    with contextlib.closing(Tmux(shell, *command, env={"PYTHON_EXEC": python})) as tmux:

        def width_of_the_one_bar(percent):
            lines = tmux.lines_once(rf" {percent}%[^\n]*\d\d[^\n]*\n")
            (bar,) = (line for line in lines if re.search(r"\b(25|50|75|100)%", line))
            assert bar.startswith(f"[{rank}] ") and all(re.match(r"\[\d\]|ddplaunch: ", line) for line in lines), lines
            return len(bar)

        for step in (0, 1):
            (shell.folder / f"step{step}").touch()
        assert 70 < width_of_the_one_bar(50) <= 80
        tmux.ask("resize-window", "-x", 120)
        launcher = tmux.ask("display-message", "-p", "#{pane_pid}").strip()
        until(lambda: _workers_columns(launcher) == {116}, "the new width")
        (shell.folder / "step2").touch()
        until(lambda: width_of_the_one_bar(75) > 110, "the bar to grow")


def _workers_columns(launcher):
    (keeper,) = children(launcher)
    columns = set()
    for worker in children(keeper):
        with contextlib.suppress(OSError), open(os.open(f"/proc/{worker}/fd/2", os.O_RDONLY | os.O_NOCTTY)) as stream:
            columns.add(os.get_terminal_size(stream.fileno()).columns)
    return columns
