"""Turns a fresh fork of the warm process into what a worker that started cold would be."""

import ctypes
import importlib
import io
import os
import random
import sys

PR_SET_PDEATHSIG = 1
SIGKILL = 9
STEP_PAGE_SIZE = 16384
LIBC = ctypes.CDLL(None)


def move_descriptor(source: int, target: int) -> None:
    os.dup2(source, target)
    os.close(source)


def join_keeper(gate: int, keeper: int) -> None:
    """Waits for the keeper's word. Without it, the keeper has started this rank cold."""
    os.setsid()
    accepted = os.read(gate, 1)
    os.close(gate)
    LIBC.prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(SIGKILL))
    if not accepted or os.getppid() != keeper:
        os._exit(127)


def flush_streams() -> None:
    """What is still buffered would be written by every worker."""
    sys.stdout.flush()
    sys.stderr.flush()
    LIBC.fflush(None)


def take_streams(descriptors: "list[int]") -> None:
    """sys.stdout and sys.stderr stay the objects that modules have kept. sys.stdin has noted what its file could do."""
    for target, source in enumerate(descriptors):
        move_descriptor(source, target)
    old = sys.__stdin__
    if old is not None and sys.stdin is old:
        raw = io.FileIO(0, closefd=False)
        raw.name = old.name
        stdin = io.TextIOWrapper(io.BufferedReader(raw), old.encoding, old.errors, "\n", write_through=True)
        vars(stdin)["mode"] = old.mode
        vars(sys).update(stdin=stdin, __stdin__=stdin)


def take_command(descriptor: int, warm_words: int) -> "tuple[list[str], dict[str, str]]":
    """Reads pack_command()'s format: a tag, a text and a NUL for each item. `warm_words` counts the warm command's.

    Gives the worker's words, and those of its variables that the warm process lacks.
    """
    with open(descriptor, "rb") as file:
        file.seek(0)
        items = [os.fsdecode(item) for item in file.read().split(b"\0")]
    words, settings, cpus = ([item[1:] for item in items if item[:1] == tag] for tag in "aec")
    variables = dict(setting.partition("=")[::2] for setting in settings)
    own = len(sys.argv) - 1
    arguments = words[warm_words - own :]  # --resume-with makes them more than the warm process has.
    for command_line in (sys.argv, getattr(sys, "orig_argv", list(words))):
        command_line[len(command_line) - own :] = arguments
    os.environ.update(variables)
    if cpus:
        os.sched_setaffinity(0, map(int, cpus))
    return words, variables


def tell(kind: str, text: str) -> None:
    """As the hook's notes.py does, which a worker need not have."""
    try:
        pipe = os.open(os.environ["DDP_REPORT_FILE"], os.O_RDWR | os.O_NONBLOCK)
        os.write(
            pipe, f"hook\t{os.getpid()}\tpreload\t{kind}\t{' '.join(text.split())[:900]}\n".encode("utf-8", "replace")
        )
        os.close(pipe)
    except (KeyError, OSError):
        return


def has_stepped() -> bool:
    """step_clock.py has the page's layout."""
    try:
        path, _, index = os.environ["DDP_STEP_PAGE"].rpartition(":")
        with open(path, "rb") as pages:
            return any(os.pread(pages.fileno(), 8, int(index) * STEP_PAGE_SIZE + 8))
    except (KeyError, OSError, ValueError):
        return False


def forget_the_parent() -> None:
    importlib.invalidate_caches()  # The program's files may have changed since.
    if "threading" in sys.modules:
        sys.modules["threading"].main_thread()._set_native_id()


class Seeds:
    """The global generators of Python, NumPy and PyTorch. One that a module seeded keeps that seed."""

    def __init__(self) -> None:
        self.python_was_seeded = False
        self.python_seed = random.seed
        self.python_state = random.getstate()

    def watch(self) -> None:
        """Comes before the imports."""
        random.setstate(self.python_state)

        def seed(a: "int | float | str | bytes | bytearray | None" = None, version: int = 2) -> None:
            self.python_was_seeded = a is not None
            self.python_seed(a, version)

        vars(random)["seed"] = seed

    def note_choices(self) -> None:
        """Comes after the imports and before any fork, at which Python reseeds its own."""
        vars(random)["seed"] = self.python_seed
        self.python_state = random.getstate()

    def refresh(self) -> None:
        if self.python_was_seeded:
            random.setstate(self.python_state)
        # numpy.random.seed() drops the sequence that the generator was born with.
        numpy = sys.modules.get("numpy.random.mtrand")
        if numpy and numpy._rand._bit_generator._seed_seq is not None:
            numpy.seed()
        # PyTorch's own seeds have 53 random bits, and people's have 32 at most.
        generator = getattr(sys.modules.get("torch"), "default_generator", None)
        if generator and generator.initial_seed() >= 2**32:
            generator.seed()
