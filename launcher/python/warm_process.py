"""The process that imports --preload's modules and forks the workers. It is installed as sitecustomize.py.

Python runs it at start-up, under the workers' own command line. The warm process never gets past this file, but each
worker does, and Python then runs the program just as it would have. So nothing has to imitate `__main__`, tracebacks
or the exit.

launcher/preload/preloader.cpp reads the lines that it sends.
"""

import _signal
import gc
import os
import site
import sys
import time

import _ddplaunch_forks as forks
import _ddplaunch_hazards as hazards
import _ddplaunch_imports as imports
import _ddplaunch_worker as worker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

FOLDER = os.path.dirname(__file__)
AUTO = ["auto"]
TIME_TO_BE_RESTARTED = 60
LATEST_RESTART = 300  # Seconds into an attempt. After that, a program that shows no steps may have work to lose.
# For the imports alone. The first would start a thread, and the second would initialise CUDA to count GPUs.
REMEDIES = {"JE_ARROW_MALLOC_CONF": "background_thread:false", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}


class PostponedHook:
    """Stands where the hook for stacks looks for another of its kind, since that hook starts a thread."""

    def __init__(self) -> None:
        self.installers: list[Callable[[], None]] = []
        self.report_unused: Callable[[], None] | None = None  # For learner.py.


def tell(launcher: int, kind: str, text: str = "") -> None:
    os.write(launcher, f"{kind} {' '.join(text.split())[:1000]}\n".encode("utf-8", "replace"))


def null_separated(path: str) -> "list[bytes]":
    with open(path, "rb") as file:
        return file.read().split(b"\0")[:-1]


# As they are at the start, since an import may change them, even in /proc.
COMMAND = null_separated("/proc/self/cmdline")
VARIABLES = {
    os.fsdecode(name): os.fsdecode(value)
    for name, _, value in (entry.partition(b"=") for entry in null_separated("/proc/self/environ"))
}
START_FOLDER = os.getcwd()


def drop_the_decoy() -> "NoReturn":
    """We start as `python -c pass PROGRAM`, lest a Python that never loads this file run a worker with no rank."""
    if sys.version_info < (3, 8):  # noqa: UP036
        raise hazards.Hazard("it needs Python 3.8 or later")
    if os.getppid() != int(os.environ["DDP_WARM_KEEPER"]):
        raise hazards.Hazard("Python runs under a wrapper, which forked workers would bypass")
    decoy = len(COMMAND) - len(sys.argv) - 1
    os.execve(sys.executable, COMMAND[:decoy] + COMMAND[decoy + 2 :], VARIABLES)


def start_over(launcher: int, mask: "Any") -> "NoReturn":
    """No import can be undone. The pid and the socket stay, so the keeper need not know."""
    worker.flush_streams()
    worker.move_descriptor(launcher, 0)
    _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
    _signal.signal(_signal.SIGTERM, _signal.SIG_IGN)
    os.killpg(0, _signal.SIGTERM)  # Whatever an import has started.
    _signal.signal(_signal.SIGTERM, _signal.SIG_DFL)
    os.chdir(START_FOLDER)
    os.execve(sys.executable, COMMAND, VARIABLES)


def step_aside() -> None:
    """Leaves no trace in the paths, and runs what Python would have run at this point."""
    sys.path[:] = [entry for entry in sys.path if entry != FOLDER]
    for name in [name for name in sys.modules if name.startswith("_ddplaunch_") and name != "_ddplaunch_hook"]:
        del sys.modules[name]
    others = [entry for entry in os.environ.pop("PYTHONPATH").split(":") if entry != FOLDER]
    if others:
        os.environ["PYTHONPATH"] = ":".join(others)
    del sys.modules[__name__]
    site.execsitecustomize()
    if site.ENABLE_USER_SITE:
        site.execusercustomize()


def program_folder() -> "list[str]":
    """Python puts it on the path only after this file."""
    script = sys.argv[0]
    folder = os.getcwd() if script == "-m" else os.path.realpath(script)
    if script != "-m" and os.path.isfile(folder) and not script.endswith((".pyz", ".zip")):
        folder = os.path.dirname(folder)
    return [] if getattr(sys.flags, "safe_path", False) else [folder]


class Importer:
    """Imports the user's list, or the one that a Chooser keeps."""

    def __init__(self, launcher: int, modules: "list[str]", withheld: "list[str]", auto: "Any") -> None:
        self.launcher, self.modules, self.auto = launcher, modules, auto
        self.folder = program_folder()
        self.preloaded = imports.Preloaded(withheld)
        self.seeds = worker.Seeds()
        self.chooser: Any = None
        self.mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, [])

    def load(self) -> None:
        """Again whenever a worker has reported."""
        _signal.pthread_sigmask(_signal.SIG_SETMASK, self.mask)
        remedies = {name: value for name, value in REMEDIES.items() if name not in os.environ}
        os.environ.update(remedies)
        sys.path[:0] = self.folder
        gc.disable()  # Collections take a quarter of the time, and find almost nothing.
        self.seeds.watch()
        names = self.import_chosen() if self.auto else self.import_listed()
        self.seeds.note_choices()
        for folder in set(self.folder).intersection(sys.path):
            sys.path.remove(folder)
        for name in set(remedies).difference(
            *(each.reads for each in self.preloaded.imports)
        ):  # A library's own stays.
            os.environ.pop(name, None)
        worker.flush_streams()
        gc.freeze()  # Collections would copy every page that holds an imported object.
        gc.enable()
        _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
        tell(self.launcher, "ready", ",".join(names))

    def import_listed(self) -> "list[str]":
        for name in self.modules:
            tell(self.launcher, "importing", name)
            self.preloaded.add(name, {})
        return self.modules

    def import_chosen(self) -> "list[str]":
        try:
            if self.chooser:
                self.chooser.take_reports()
            else:
                main = os.fsdecode(COMMAND[-len(sys.argv)])
                main = main if sys.argv[0] == "-m" else os.path.abspath(main)
                self.chooser = self.auto.Chooser(
                    FOLDER, main, self.preloaded, lambda *words: tell(self.launcher, *words)
                )
            self.chooser.import_all()
        except self.auto.StartOver:
            start_over(self.launcher, self.mask)
        return list(self.chooser.names())

    def why_outdated(self) -> "str | None":
        sys.path[:0] = self.folder
        try:
            return self.chooser.why_outdated() if self.chooser else self.preloaded.why_outdated({})
        finally:
            del sys.path[: len(self.folder)]

    def check_program(self) -> None:
        """In a worker. Under auto, a conflict has the launcher start the attempt again without that import."""
        pid, deadline = os.getpid(), time.monotonic() + LATEST_RESTART

        def on_conflict(done: imports.Import, what: str) -> None:
            text = f"the script {what} before it imports {done.module}"
            is_reported = self.chooser and self.chooser.report("left_out", {done.name: [f"the script {what} first"]})
            if not is_reported or os.getpid() != pid or worker.has_stepped() or time.monotonic() > deadline:
                return worker.tell("ignored", text)
            worker.tell("conflict", text)
            _signal.pthread_sigmask(_signal.SIG_BLOCK, [_signal.SIGTERM])
            if _signal.sigtimedwait([_signal.SIGTERM], TIME_TO_BE_RESTARTED):
                os._exit(128 + _signal.SIGTERM)
            _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [_signal.SIGTERM])
            return worker.tell("ignored", text)

        self.preloaded.start_checking(on_conflict)

    def report_unused(self) -> None:
        """In the worker that learns, just before its own report."""
        unused = self.chooser.unused()
        if unused and self.chooser.report("unused", unused):
            worker.tell("unused", ", ".join(unused))


def start_cold(words: "list[str]", variables: "dict[str, str]") -> "NoReturn":
    cold = {name: value for name, value in VARIABLES.items() if not name.startswith("DDP_WARM_")}
    cold["PYTHONPATH"] = ":".join(entry for entry in cold["PYTHONPATH"].split(":") if entry != FOLDER)
    os.execve(sys.executable, words, {**cold, **variables})


def warm_up(launcher: int) -> None:
    names = ("KEEPER", "MODULES", "WITHHELD", "WORDS")
    keeper, modules, withheld, warm_words = (os.environ.pop(f"DDP_WARM_{name}") for name in names)
    hook = sys.modules["_ddplaunch_hook"] = PostponedHook()  # type: ignore[assignment]
    auto = __import__("_ddplaunch_auto") if modules.split(",") == AUTO else None
    step_aside()
    hazards.check_process("Python's start-up")
    importer = Importer(launcher, modules.split(","), withheld.split(","), auto)
    importer.load()

    try:
        forks.serve(launcher, importer.load, importer.why_outdated)
    except forks.Ordered as ordered:
        (gate, command, *streams), outdated = ordered.order, ordered.outdated
    worker.join_keeper(gate, int(keeper))
    worker.take_streams(streams)
    words, variables = worker.take_command(command, int(warm_words))
    if outdated:
        worker.tell("outdated" if auto else "shadowed", outdated)
    if outdated and auto:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, importer.mask)
        start_cold(words, variables)
    hook.report_unused = importer.report_unused
    importer.seeds.refresh()
    worker.forget_the_parent()
    for install in hook.installers[:1]:
        install()
    importer.check_program()
    _signal.pthread_sigmask(_signal.SIG_SETMASK, importer.mask)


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
