"""The process that imports --preload's modules and forks the workers. It is installed as sitecustomize.py.

Python runs it at start-up, under the workers' own command line. The warm process never gets past this file, but each
worker does, and Python then runs the program just as it would have. So nothing has to imitate `__main__`, tracebacks
or the exit.

launcher/preload/preloader.cpp reads the lines that it sends, and launcher/process/warm_process.cpp orders the forks.
"""

import _signal
import _socket
import gc
import os
import site
import sys

import _ddplaunch_hazards as hazards
import _ddplaunch_worker as worker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn

FOLDER = os.path.dirname(__file__)
DESCRIPTORS_PER_ORDER = 5
INT_SIZE = 4


class PostponedHook:
    """Stands where the hook for stacks looks for another of its kind, since that hook starts a thread."""

    def __init__(self) -> None:
        self.installers: list[Callable[[], None]] = []


def tell(launcher: int, kind: str, text: str = "") -> None:
    os.write(launcher, f"{kind} {' '.join(text.split())[:1000]}\n".encode("utf-8", "replace"))


def null_separated(path: str) -> "list[bytes]":
    with open(path, "rb") as file:
        return file.read().split(b"\0")[:-1]


def drop_the_decoy() -> "NoReturn":
    """We start as `python -c pass PROGRAM`, lest a Python that never loads this file run a worker with no rank."""
    if sys.version_info < (3, 8):  # noqa: UP036
        raise hazards.Hazard("it needs Python 3.8 or later")
    if os.getppid() != int(os.environ["DDP_WARM_KEEPER"]):
        raise hazards.Hazard("Python runs under a wrapper, which forked workers would bypass")
    words = null_separated("/proc/self/cmdline")
    decoy = len(words) - len(sys.argv) - 1
    variables = dict(entry.partition(b"=")[::2] for entry in null_separated("/proc/self/environ"))
    os.execve(sys.executable, words[:decoy] + words[decoy + 2 :], variables)


def step_aside() -> None:
    """Leaves no trace in the paths, and runs what Python would have run at this point."""
    sys.path[:] = [entry for entry in sys.path if entry != FOLDER]
    del sys.modules[hazards.__name__], sys.modules[worker.__name__]
    others = [entry for entry in os.environ.pop("PYTHONPATH").split(":") if entry != FOLDER]
    if others:
        os.environ["PYTHONPATH"] = ":".join(others)
    del sys.modules[__name__]
    site.execsitecustomize()
    if site.ENABLE_USER_SITE:
        site.execusercustomize()


def import_modules(launcher: int, modules: "list[str]", withheld: "list[str]") -> None:
    # Python puts the program's folder on the path only after this file.
    script = sys.argv[0]
    folder = os.getcwd() if script == "-m" else os.path.realpath(script)
    if script != "-m" and os.path.isfile(folder) and not script.endswith((".pyz", ".zip")):
        folder = os.path.dirname(folder)
    if not getattr(sys.flags, "safe_path", False):
        sys.path.insert(0, folder)
    for name in modules:
        tell(launcher, "importing", name)
        hazards.import_safely(name, withheld)
    if not getattr(sys.flags, "safe_path", False) and folder in sys.path:
        sys.path.remove(folder)


def receive_batch(control: "_socket.socket") -> "list[list[int]]":
    """Each order is one byte, which says whether more follow, with the worker's descriptors. The first is its gate."""
    orders, mark = [], b"+"
    while mark == b"+":
        mark, attached, _, _ = control.recvmsg(1, _socket.CMSG_SPACE(DESCRIPTORS_PER_ORDER * INT_SIZE))
        orders.append(list(memoryview(attached[0][2]).cast("i")))
    return orders


def close_all(orders: "list[list[int]]") -> None:
    for order in orders:
        for descriptor in order:
            os.close(descriptor)


def fork_workers(orders: "list[list[int]]") -> "list[int]":
    """Runs in a go-between, whose exit makes the keeper adopt them. One serves all, as a fork and an exit are slow."""
    for order in orders:
        pid = os.fork()
        if pid == 0:
            close_all([other for other in orders if other is not order])
            return order
        os.write(order[0], b"%d" % pid)
    os._exit(0)


def serve(launcher: int) -> "list[int]":
    """Returns in each worker, with its descriptors."""
    control = _socket.socket(fileno=launcher)
    control.setblocking(True)  # A module may have set a default timeout.
    while True:
        orders = receive_batch(control)
        go_between = os.fork()
        if go_between == 0:
            control.close()
            return fork_workers(orders)
        try:  # noqa: SIM105
            os.waitpid(go_between, 0)
        except ChildProcessError:  # A module has chosen to ignore SIGCHLD.
            pass
        for order in orders:
            os.write(order[0], b"\n")
        close_all(orders)


def warm_up(launcher: int) -> None:
    names = ("KEEPER", "MODULES", "WITHHELD", "WORDS")
    keeper, modules, withheld, words = (os.environ.pop(f"DDP_WARM_{name}") for name in names)
    hook = sys.modules["_ddplaunch_hook"] = PostponedHook()  # type: ignore[assignment]
    step_aside()
    hazards.check_process("Python's start-up")
    seeds = worker.Seeds()
    import_modules(launcher, modules.split(","), withheld.split(","))
    seeds.note_choices()
    worker.flush_streams()
    gc.freeze()  # Collections would copy every page that holds an imported object.
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
    tell(launcher, "ready")

    gate, command, *streams = serve(launcher)
    worker.join_keeper(gate, int(keeper))
    worker.take_streams(streams)
    worker.take_command(command, int(words))
    seeds.refresh()
    worker.forget_the_parent()
    for install in hook.installers[:1]:
        install()
    _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)


def main() -> None:
    """Whatever goes wrong, only a worker that is fully set up may return."""
    warm_pid = os.getpid()
    launcher = 0
    try:
        if sys.argv[0] == "-c":
            drop_the_decoy()
        launcher = os.dup(0)
        worker.move_descriptor(os.open(os.devnull, os.O_RDONLY), 0)
        warm_up(launcher)
    except BaseException as error:
        try:
            if os.getpid() != warm_pid:
                os.write(2, f"ddplaunch: --preload could not set this worker up: {error!r}\n".encode())
            else:
                tell(launcher, "unsafe", str(error) if isinstance(error, hazards.Hazard) else repr(error))
        finally:
            os._exit(1)


main()
if __name__ not in sys.modules:  # The user has no sitecustomize, and this is how Python expects to hear so.
    raise ImportError(name=__name__)
