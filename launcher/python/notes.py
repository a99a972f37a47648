"""Tells the launcher how the program ends, which its stderr may not show. It must work from Python 3.6 on."""

import _thread
import atexit
import builtins
import faulthandler
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

MOST_FRAMES = 12
MOST_ERROR_LINES = 200
LONGEST_FIELD = 240  # A whole note must fit one write to a pipe.


def tell(*notes: "tuple[object, ...]") -> None:
    """launcher/diagnosis/hook_note.cpp reads these. A note that cannot be sent at once is dropped."""
    try:
        pipe = os.open(os.environ["DDP_REPORT_FILE"], os.O_RDWR | os.O_NONBLOCK)
        try:
            for note in notes:
                fields = (str(field).replace("\t", " ").replace("\n", " ") for field in ("hook", os.getpid(), *note))
                os.write(pipe, "\t".join(fields).encode("utf-8", "replace")[:4000] + b"\n")
        finally:
            os.close(pipe)
    except (KeyError, OSError):
        return


def tell_of_exit(code: object, frame: "Any") -> None:
    places = []  # type: list[object]
    while frame and len(places) < 3 * MOST_FRAMES:
        places += [frame.f_code.co_filename[-LONGEST_FIELD:], frame.f_lineno, frame.f_code.co_name]
        frame = frame.f_back
    tell(("exit", code & 255 if isinstance(code, int) else int(code is not None), *places))


def tell_of_end(load: "Callable[[str], Any]") -> None:
    error = getattr(sys, "last_value", None)
    notes = []  # type: list[tuple[object, ...]]
    try:
        # Any eval(), such as in an import, makes Python forget to end by SIGINT after a KeyboardInterrupt.
        if error is not None and not isinstance(error, KeyboardInterrupt):
            text = "".join(__import__("traceback").format_exception(type(error), error, error.__traceback__))
            notes += [("error", line[: 2 * LONGEST_FIELD]) for line in text.splitlines()[-MOST_ERROR_LINES:]]
            if "gloo" in str(error):  # A peer may have died of a tensor's size, and this rank's is evidence.
                notes += [tuple(line[:-1].split("\t")) for line in load("inspector").current_collectives()]
    except Exception:
        pass
    tell(*notes, ("ended",))


def install(load: "Callable[[str], Any]") -> None:
    main_thread, real_exit, quitter = _thread.get_ident(), sys.exit, type(getattr(builtins, "exit", None))

    def exit(code: "Any" = None) -> "NoReturn":
        if _thread.get_ident() == main_thread:
            tell_of_exit(code, sys._getframe(1))
        real_exit(code)

    def call_quitter(self: object, code: object = None) -> None:
        tell_of_exit(code, sys._getframe(1))
        real_quit(self, code)

    exit.__module__, exit.__qualname__, exit.__doc__ = "sys", "exit", real_exit.__doc__
    vars(sys)["exit"] = exit
    if quitter.__name__ == "Quitter":  # exit() and quit()
        real_quit = quitter.__call__
        quitter.__call__ = call_quitter  # type: ignore[method-assign]
    atexit.register(tell_of_end, load)
    if not faulthandler.is_enabled():
        faulthandler.enable(2, all_threads=False)
