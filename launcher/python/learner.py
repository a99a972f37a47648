"""Notes what a worker imports before its first step, for --preload auto. It must work from Python 3.6 on."""

import _thread
import atexit
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"
TIME_TO_BE_READ = 1.0

load: "Callable[[str], Any]" = globals()["load"]  # From sitecustomize.py.


def own_file(name: str) -> "str | None":
    """_ddplaunch_source.py draws the same line."""
    path = getattr(getattr(sys.modules.get(name), "__spec__", None), "origin", None) or ""
    is_library = path.startswith(STANDARD_LIBRARY) or "/site-packages/" in path or "/dist-packages/" in path
    return path if path.endswith((".py", ".so")) and not is_library else None


def is_importing(name: str) -> bool:
    return bool(getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False))


class Learner:
    """A finder that finds nothing. What a library imports as it is loaded comes with that library, and is skipped."""

    def __init__(self) -> None:
        self.folder, self.pid, self.thread = "", os.getpid(), _thread.get_ident()
        self.environment = dict(os.environ)
        self.imports: dict[str, dict[str, str | None]] = {}  # Each with the variables that had changed by then.
        self.asked_for: list[str] = []  # By the user's own code.
        self.nested: list[str] = []
        self.began = time.time()
        self.last = ""
        self.is_over = False

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if self.is_over or _thread.get_ident() != self.thread:
            return
        if is_importing(self.last) and not own_file(self.last):
            self.nested.append(name)
            return
        self.last = name
        frame: Any = sys._getframe(1)
        while frame.f_back and "importlib" in frame.f_code.co_filename:
            frame = frame.f_back
        if own_file(frame.f_globals.get("__name__")) or frame.f_globals.get("__name__") == "__main__":
            self.asked_for.append(name)
        changed = {variable for variable, _ in os.environ.items() ^ self.environment.items()}
        self.imports.setdefault(name, {variable: os.environ.get(variable) for variable in changed})

    def invalidate_caches(self) -> None:
        return

    def report(self) -> "str | None":
        """_ddplaunch_auto.py reads the file."""
        if self.is_over or os.getpid() != self.pid:
            return None
        self.is_over = True
        checksum = __import__("binascii").crc32
        files = {name: own_file(name) for name in [*self.imports, *self.nested]}
        # A library may write a module as it is loaded.
        own = {
            name: file
            for name, file in files.items()
            if file and (name in self.imports or os.path.getmtime(file) < self.began)
        }
        imports = {
            name: {variable: checksum(ascii(value).encode()) for variable, value in changed.items()}
            for name, changed in self.imports.items()
            if sys.modules.get(name)
            and name.partition(".")[0] not in own
            and name not in own
            and not is_importing(name)
        }
        asked_for = [name for name in self.asked_for if name in imports]
        report_unused = getattr(sys.modules.get("_ddplaunch_hook"), "report_unused", None)
        if report_unused:
            report_unused()
        path = f"{self.folder}/imports-{self.pid}"
        with open(path, "w") as file:
            file.write(
                ascii({"imports": imports, "files": list(own.values()), "shadowed": list(own), "asked_for": asked_for})
            )
        os.rename(path, path + ".report")
        load("notes").tell(("preload", "learned"))
        return path + ".report"

    def finish(self, is_exit: bool = False) -> None:
        try:
            path, deadline = self.report(), time.monotonic() + TIME_TO_BE_READ
            # The warm process ends with the job.
            while is_exit and path and os.path.exists(path) and time.monotonic() < deadline:
                time.sleep(0.002)
        except Exception:
            return


learner = Learner()


def install(folder: str) -> None:
    learner.folder = folder
    sys.meta_path.insert(0, learner)
    atexit.register(learner.finish, True)
