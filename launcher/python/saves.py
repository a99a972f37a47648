"""Tells the launcher what torch.save writes and torch.load reads, and makes a save to --checkpoints atomic.

Both functions open their files through two helpers of torch.serialization, which this replaces. So it does not matter
how a program has imported or wrapped them. It must work from Python 3.6 on.
"""

import _thread
import io
import os
import stat
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# A program that saves thousands of small files must not fill the pipe.
MOST_NOTES, NOTES_PERIOD = 100, 10.0

load: "Callable[[str], Any]" = globals()["load"]  # From sitecustomize.py.

# As they are now, since mocks replace them.
now, wall_clock = time.monotonic, time.time


class Quota:
    def __init__(self) -> None:
        self.used, self.since = 0, 0.0

    def take(self) -> bool:
        if now() - self.since > NOTES_PERIOD:
            self.used, self.since = 0, now()
        self.used += 1
        return self.used <= MOST_NOTES


class Start:
    """What the program has restored before its first step."""

    def __init__(self) -> None:
        self.is_over = self.has_loaded_optimizer = False
        self.newest_load = 0.0

    def note_load(self, source: object) -> None:
        if self.is_over:
            return
        try:
            changed = os.stat(source).st_mtime  # type: ignore[arg-type]
        except (OSError, TypeError, ValueError):
            changed = wall_clock()  # A buffer may hold anything.
        self.newest_load = max(self.newest_load, changed, 1.0)

    def end(self, optimizer: object) -> "tuple[object, ...]":
        """launcher/monitor/save_monitor.cpp reads this note, and those of Save."""
        self.is_over = True
        has_state = any(getattr(optimizer, "state", {}).values())
        state = "loaded" if self.has_loaded_optimizer else "new" if has_state else "none"
        age = max(int(wall_clock() - self.newest_load), 0) if self.newest_load else ""
        return "began", state, age


quota, start = Quota(), Start()


def depth_in_checkpoint(path: str) -> "int | None":
    """0 for a path that matches the pattern, more for one within a folder that does, and otherwise nothing."""
    folder = os.path.realpath(os.path.dirname(os.path.dirname(os.environ["DDP_SAVE_DRAFTS"])))
    parts, wanted = os.path.relpath(path, folder).split("/"), os.environ["DDP_SAVE_NAMES"].split("/")
    matches = __import__("fnmatch").fnmatchcase
    if len(parts) < len(wanted):
        return None
    for index, pattern in enumerate(wanted):
        if not matches(parts[index], pattern) or (parts[index][0] == "." and pattern[0] != "."):
            return None
    return len(parts) - len(wanted)


def can_replace(path: str) -> bool:
    """Where a plain write would work and a draft would not, or the other way round, the write stays plain."""
    old, disk = os.stat(path), os.statvfs(path)
    has_room = disk.f_blocks == 0 or disk.f_bavail * disk.f_frsize > old.st_size
    return stat.S_ISREG(old.st_mode) and os.access(path, os.W_OK) and has_room


def make_draft(path: str) -> "str | None":
    """Its file has the same name, since PyTorch writes that name into the archive."""
    try:
        depth, target = depth_in_checkpoint(path), os.path.realpath(path)
        # A new file in a folder has nothing to keep, and one that is cut short shows the folder to be incomplete.
        if depth is None or not (can_replace(target) if os.path.exists(target) else depth == 0):
            return None
        home = os.stat(os.path.dirname(target))
        folder = os.environ["DDP_SAVE_DRAFTS"] + os.urandom(6).hex()
        os.makedirs(folder)
        if os.stat(folder).st_dev == home.st_dev:
            return os.path.join(folder, os.path.basename(path))
        os.rmdir(folder)
    except (KeyError, OSError):
        pass
    return None


def put_in_place(draft: str, target: str) -> None:
    if os.path.exists(target):
        with open(draft, "rb") as file:  # Otherwise a power failure could leave neither the old nor the new.
            try:
                os.fsync(file.fileno())
                os.chmod(draft, stat.S_IMODE(os.stat(target).st_mode))
            except OSError as error:
                if error.errno not in (1, 22, 38, 95):  # The file system has no such operation.
                    raise
    try:
        os.replace(draft, target)
    except OSError:  # As for a file that is a mount point of its own.
        __import__("shutil").copyfile(draft, target)


def remove_draft(draft: str) -> None:
    try:
        if os.path.exists(draft):
            os.unlink(draft)
        os.rmdir(os.path.dirname(draft))
    except OSError:  # The launcher removes what is left.
        return


def path_of(target: "Any") -> "str | None":
    """Nothing for a buffer, or for a file that holds more than this save."""
    try:
        if isinstance(target, io.BufferedWriter):
            target = target.name if target.tell() == 0 else None
        folder, name = os.path.split(os.fsdecode(target))
        return os.path.join(os.path.realpath(folder), name) if name else None
    except (OSError, TypeError, ValueError):
        return None


class Save:
    """Stands in for the context manager that PyTorch has around one file."""

    def __init__(self, path: str, may_draft: bool) -> None:
        self.path, self.began = path, now()
        self.draft = make_draft(path) if may_draft else None
        self.is_told = quota.take()
        self.inner: Any = None
        self.tell("saving", "draft" if self.draft else "plain")

    def tell(self, kind: str, *fields: object) -> None:
        if self.is_told:
            load("notes").tell((kind, self.path, *fields))

    def end(self, outcome: str) -> None:
        if self.draft:
            remove_draft(self.draft)
        holds_up_training = _thread.get_ident() == load("step_clock").clock.thread
        self.tell(outcome, *([int(self.began * 1e6), int(now() * 1e6)] if holds_up_training else []))

    def __enter__(self) -> object:
        return self.inner.__enter__()

    def __exit__(self, *raised: object) -> None:
        outcome = "save_failed"
        try:
            self.inner.__exit__(*raised)
            if raised[0] is None:
                if self.draft:
                    put_in_place(self.draft, os.path.realpath(self.path))
                outcome = "saved"
        except BaseException as error:
            load("step_clock").drop_first_frame(error)
            raise
        finally:
            self.end(outcome)


def watched(opener: "Callable[..., object]") -> "Callable[..., object]":
    def open_file(target: object, *mode: str, **options: object) -> object:
        is_read = bool(mode) and "w" not in mode[0]
        if is_read:
            start.note_load(target)
        path = None if is_read or options else path_of(target)
        save = Save(path, not isinstance(target, io.IOBase)) if path else None
        try:
            inner = opener(save.draft if save and save.draft else target, *mode, **options)
        except BaseException as error:
            if save:
                save.end("not_saved")
            load("step_clock").drop_first_frame(error)
            raise
        if save:
            save.inner = inner
        return save or inner

    return open_file


def watch_files(serialization: "Any") -> None:
    for name in ("_open_zipfile_writer", "_open_file_like"):
        setattr(serialization, name, watched(getattr(serialization, name)))


def watch_optimizers(optimizers: "Any") -> None:
    """Every load_state_dict ends in this method. Accelerate loads an empty state just to move it."""
    set_state = optimizers.Optimizer.__setstate__

    def __setstate__(self: object, state: "dict[str, Any]") -> None:
        if any(state.get("state", {}).values()):
            start.has_loaded_optimizer = True
        set_state(self, state)

    optimizers.Optimizer.__setstate__ = __setstate__
