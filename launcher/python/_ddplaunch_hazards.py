"""Imports a module, and finds what it has done that a forked worker could not live with."""

import ctypes
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

CUDA_ERROR_NOT_INITIALIZED = 3
TIME_TO_END = 0.5  # For a thread that was told to.


class Hazard(Exception):
    """Why workers must start cold."""


def cuda_is_initialised() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != CUDA_ERROR_NOT_INITIALIZED)


def other_threads() -> "list[str]":
    python_threads = sys.modules["threading"].enumerate() if "threading" in sys.modules else []
    python_names = {thread.native_id: thread.name for thread in python_threads}
    main_thread, names = os.readlink("/proc/self"), []
    for thread in set(os.listdir("/proc/self/task")) - {main_thread}:
        try:
            with open(f"/proc/self/task/{thread}/comm", errors="replace") as name:
                names.append(python_names.get(int(thread), name.read().strip()))
        except OSError:  # It has just ended.
            continue
    return names


def lasting_threads() -> "list[str]":
    """Leaves out pools such as OpenBLAS's, which end at a fork and start again when they are needed."""
    if not other_threads():
        return []
    # Python's own fork would warn of the very threads that are in question.
    libc = ctypes.PyDLL(None)
    leave = libc._exit
    child = libc.fork()
    if child == 0:
        leave(0)
    if child > 0:
        libc.waitpid(child, None, 0)
    deadline = time.monotonic() + TIME_TO_END
    while other_threads() and time.monotonic() < deadline:
        time.sleep(0.005)
    return other_threads()


def has_running_child() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            continue
    except ChildProcessError:
        return False
    return True


def check_process(culprit: str) -> None:
    if cuda_is_initialised():
        raise Hazard(f"{culprit} initialised CUDA, which a forked process cannot use")
    threads = lasting_threads()
    if threads:
        raise Hazard(f"{culprit} started a thread ({', '.join(sorted(set(threads)))}), which a fork would lose")
    if has_running_child():
        raise Hazard(f"{culprit} started a process, which all workers would share")


def asker(frame: "FrameType | None") -> "str | None":
    """The module that asks for one variable by name. Copying the whole environment is no such question."""
    while frame and frame.f_globals.get("__name__") in ("os", "collections.abc", "_collections_abc"):
        if frame.f_code.co_name in ("copy", "__iter__"):
            return None
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")) if frame else None


def import_safely(name: str, withheld: "list[str]") -> "dict[str, str | None]":
    """Takes "module" or "module:name", and gives the variables that it has read or written, as it found them.

    `withheld` are the variables that have no value yet, or not the one that each worker will see.
    """
    name, _, attribute = name.partition(":")
    reads = []
    values: dict[str, str | None] = {}
    environ = type(os.environ)
    original, original_set = environ.__getitem__, environ.__setitem__

    def note(variables: "os._Environ[str]", name: str) -> None:
        value = vars(variables)["_data"].get(os.fsencode(name))
        values.setdefault(name, None if value is None else os.fsdecode(value))

    def watched_set(self: "os._Environ[str]", key: str, value: str) -> None:
        note(self, os.fsdecode(key))
        original_set(self, key, value)

    def watched(self: "os._Environ[str]", key: str) -> str:
        variable = os.fsdecode(key) if isinstance(key, bytes) else key
        module = asker(sys._getframe(1))
        if module and variable in withheld:
            reads.append((module, variable))
        if module:
            note(self, os.fsdecode(key))
        return original(self, key)

    environ.__getitem__, environ.__setitem__ = watched, watched_set  # type: ignore[method-assign]
    failure, loaded = None, len(sys.modules)
    try:
        __import__(name, fromlist=[attribute] if attribute else [])
    except (Exception, SystemExit) as error:
        failure = f"{type(error).__name__}: {error}"
    finally:
        environ.__getitem__, environ.__setitem__ = original, original_set  # type: ignore[method-assign]
    if reads:
        module, variable = reads[0]
        where = "" if module == name else f" (in {module})"
        raise Hazard(f"importing {name} read {variable}{where}, which is not the same for every worker and attempt")
    if failure:
        raise Hazard(f"importing {name} raised {failure}")
    if len(sys.modules) != loaded:
        check_process(f"importing {name}")
    return values
