"""What the build knows of the product, and what its page on installing shows."""

import re
from functools import partial
from pathlib import Path

import pytest

from support.docs import command
from support.jobs import BUILD

documented = partial(command, "install.md")


def build_setting(name):
    return re.search(rf"^{name}:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)[1]


def provided(setting):
    if not build_setting(setting):
        pytest.skip("needs scripts/test --full")
    return Path(build_setting(setting))


def flags_in_help(shell, *command):
    """Every long flag of ddplaunch, or of one of its commands."""
    return re.findall(r"^  (?:-\w, )?(--[\w-]+)", shell.run(*command, "--help").out, re.MULTILINE)


COMMANDS = ([], ["status"], ["restart"], ["doctor"], ["serve"], ["shim"])  # The first is the launcher itself.
VERSION = build_setting("CMAKE_PROJECT_VERSION")
