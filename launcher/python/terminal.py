"""Lets the ranks of a node share the terminal on their stdin. sitecustomize.py runs it only where they do.

It imports nothing that a file of the user's could shadow, and must work from Python 3.6 on.
"""

import builtins
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

tell = print  # type: Any


def begin_turn() -> None:
    """Waits for a lock on the terminal itself, which the kernel gives back if this process dies."""
    try:
        if os.isatty(0):
            os.lockf(0, os.F_LOCK, 0)
            tell(("terminal", "began"))
    except OSError as error:
        if error.errno is None:  # A signal handler has raised it, as for a prompt with a time limit.
            raise


def end_turn() -> None:
    try:
        if os.isatty(0):
            os.lockf(0, os.F_ULOCK, 0)
            tell(("terminal", "ended"))
    except OSError:
        return


def keep_turn_until_resumed(debugger: "Any") -> None:
    """pdb calls `postloop` when it lets the program run again."""
    if "postloop" in vars(debugger):
        return

    def postloop() -> None:
        end_turn()
        type(debugger).postloop(debugger)

    debugger.postloop = postloop


def taking_turns(real_input: "Callable[..., str]") -> "Callable[..., str]":
    def input(*prompt: object) -> str:
        caller = sys._getframe(1)
        in_debugger = caller.f_code.co_name == "cmdloop" and caller.f_globals.get("__name__") == "cmd"
        if in_debugger:
            keep_turn_until_resumed(caller.f_locals["self"])
        begin_turn()
        try:
            answer = real_input(*prompt)
            tell(("terminal", "answered"))  # The launcher does not see the terminal's echo of Enter.
            return answer
        finally:
            if not in_debugger:
                end_turn()

    input.__module__, input.__qualname__, input.__doc__ = "builtins", "input", real_input.__doc__
    return input


def without_prefix(real_size: "Callable[[int], os.terminal_size]") -> "Callable[[int], os.terminal_size]":
    """rich asks stdin for the width, but only the output streams leave room for the rank's prefix."""

    def get_terminal_size(descriptor: int = 1) -> os.terminal_size:
        outputs = [each for each in (1, 2) if descriptor == 0 and os.isatty(0) and os.isatty(each)]
        return real_size(outputs[0] if outputs else descriptor)

    get_terminal_size.__module__, get_terminal_size.__qualname__ = "os", "get_terminal_size"
    return get_terminal_size


def install(tell_launcher: "Any") -> None:
    global tell
    tell = tell_launcher
    vars(builtins)["input"] = taking_turns(builtins.input)
    vars(os)["get_terminal_size"] = without_prefix(os.get_terminal_size)
