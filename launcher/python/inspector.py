"""Answers the launcher, on the thread that sitecustomize.py starts. It only reads, and keeps no frame.

It imports nothing that is not built in, since the main thread may be stuck in an import. An answer is the main
thread's stack as faulthandler would print it, then lines of a key and values with tabs between.
"""

import gc
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import FrameType
    from typing import Any

    Stack = tuple[tuple[str, int, str], ...]
    Times = dict[tuple[Stack, bool], float]  # By stack, and by whether it waits for other ranks there.

LOOK_SECONDS, PROFILE_SECONDS = 0.1, 0.5
BETWEEN_LOOKS = 0.005
MOST_FRAMES = 100
BUSY = 0.1  # Of a core.
NO_ERRORS = (StopIteration, StopAsyncIteration, ImportError)  # Programs go on for long after these.
JOINING = {
    "init_process_group": ("world_size", "rank"),
    "_create_c10d_store": ("hostname", "port", "world_size", "rank", "start_daemon"),
}

started_at_last_look = ""
waits_for_peers = bool  # sitecustomize.py replaces it.


def line(*values: object) -> str:
    return "\t".join(" ".join(str(value).split())[:300] for value in values) + "\n"


def frames(thread: int) -> "Iterator[FrameType]":
    # In Python 3.11, a collection during this call can deadlock.
    collecting = gc.isenabled()
    gc.disable()
    try:
        frame = sys._current_frames().get(thread)
    finally:
        if collecting:
            gc.enable()
    while frame:
        yield frame
        frame = frame.f_back


def stack_of(thread: int) -> "Stack":
    return tuple((frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name) for frame in frames(thread))


def cpu_time(thread: int) -> float:
    if not hasattr(time, "pthread_getcpuclockid"):
        return time.process_time()
    return time.clock_gettime(time.pthread_getcpuclockid(thread))


def watch(thread: int, seconds: float) -> "tuple[Times, bool]":
    """Where the thread spends the time, and whether it moves. One that only wakes now and then to poll does not."""
    start = last = time.monotonic()
    cpu_at_start = cpu_time(thread)
    times = {(stack_of(thread), waits_for_peers()): 0.0}
    while last - start < seconds:
        time.sleep(BETWEEN_LOOKS)
        place, now = (stack_of(thread), waits_for_peers()), time.monotonic()
        times[place] = times.get(place, 0) + now - last  # Not a count, since Python code delays a look by the GIL.
        last = now
    busy = cpu_time(thread) - cpu_at_start > BUSY * (last - start)
    return times, busy and len({stack for stack, _ in times}) > 1


def profile(times: "Times") -> "Iterator[str]":
    for (stack, waiting), seconds in times.items():
        yield line("sampled", int(seconds * 1e6), int(waiting))
        for place in stack[:MOST_FRAMES]:
            yield line("sampled_frame", *place)


def has_raised(thread: int) -> bool:
    """Python has printed an exception as uncaught, and the program's own code has ended."""
    return hasattr(sys, "last_value") and all(frame.f_globals.get("__name__") != "__main__" for frame in frames(thread))


def error_in_progress(thread: int) -> "Iterator[str]":
    """The exception for which the thread is in a `finally`, `except` or `with` block. It needs Python 3.10."""
    entry: Any = vars(sys)["_current_exceptions"]().get(thread)
    error = entry[1] if isinstance(entry, tuple) else entry
    if not isinstance(error, Exception) or isinstance(error, NO_ERRORS):
        return
    stack, step = [], error.__traceback__
    while step:
        stack.append((step.tb_frame.f_code.co_filename, step.tb_lineno, step.tb_frame.f_code.co_name))
        step = step.tb_next
    yield line("handling", f"{type(error).__name__}: {error}")
    for place in reversed(stack):
        yield line("handling_frame", *place)


def awaited_lock(thread: int) -> "Iterator[str]":
    """Of PyTorch's FileBaton, or of the filelock package."""
    for frame in frames(thread):
        if frame.f_code.co_name in ("wait", "acquire"):
            lock = frame.f_locals.get("self")
            path = getattr(lock, "lock_file_path", None) or getattr(lock, "lock_file", None)
            if path:
                yield line("lock_file", path)


def joining_arguments(thread: int) -> "Iterator[str]":
    for frame in frames(thread):
        if "/torch/distributed/" in frame.f_code.co_filename:
            for name in JOINING.get(frame.f_code.co_name, ()):
                if isinstance(frame.f_locals.get(name), (int, str)):
                    yield line("joining", name, frame.f_locals[name])


def process_groups() -> "list[Any]":
    return list(getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_pg_map", ()))


def native_c10d() -> "Any":
    return getattr(sys.modules.get("torch._C"), "_distributed_c10d", None)


def collectives_started() -> "Iterator[str]":
    groups = process_groups()
    started = [group._get_sequence_number_for_group() for group in groups]
    yield line("collectives", sum(started))
    # Gloo, and NCCL in a PyTorch that lacks this function, also count sends and receives, which differ between ranks.
    if groups[0].name() == "nccl" and hasattr(native_c10d(), "_dump_nccl_trace_json"):
        yield line("position", "default_pg", 2 * started[0])  # A flight recorder's line replaces this.


def flight_records(with_entries: bool) -> "Iterator[Any]":
    """PyTorch keeps one recorder for NCCL and one for the other back ends."""
    c10d = native_c10d()
    for name in ("_dump_nccl_trace_json", "_dump_fr_trace_json"):
        if hasattr(c10d, name) and "json" in sys.modules:
            yield sys.modules["json"].loads(getattr(c10d, name)(with_entries))


def any_unfinished() -> "Iterator[str]":
    """From the recorders' totals, which cost far less than their entries and need no CUDA call."""
    for record in flight_records(with_entries=False):
        for group in record["pg_status"].values():
            if int(group["last_enqueued_collective"]) > int(group["last_completed_collective"]):
                yield line("unfinished", "a collective")


def is_finished(entry: "Any") -> bool:
    return bool(entry["retired"] or entry["state"] == "completed")


def current_entries() -> "Iterator[tuple[str, Any]]":
    """For each process group, the first call after the last that has finished, or else that last one.

    Earlier ones do not count, since NCCL's recorder never marks the parts of a batched call as finished.
    """
    for record in flight_records(with_entries=True):
        chosen = {}  # type: dict[str, Any]
        for entry in record.get("entries", ()):
            number, description = entry["process_group"]
            group = description if description == "default_pg" else f"group {number}"
            if group not in chosen or is_finished(chosen[group]) or is_finished(entry):
                chosen[group] = entry
        yield from chosen.items()


def current_collectives() -> "Iterator[str]":
    """A later line replaces an earlier one, so unfinished calls come last."""
    for group, entry in sorted(current_entries(), key=lambda each: not is_finished(each[1])):
        name, finished = entry["profiling_name"].partition(":")[2], is_finished(entry)
        number = entry["p2p_seq_id" if entry["is_p2p"] else "collective_seq_id"]
        sizes = "".join(str(size) for size in entry["input_sizes"][:2])
        yield line("recorder", group, f"{'after' if finished else 'in'} #{number} {name} {sizes}")
        yield line("position", group, 2 * entry["collective_seq_id"] - (not finished and not entry["is_p2p"]))
        if not finished:
            yield line("unfinished", f"{name} #{number}")


def attempt(facts: "Callable[[], Iterator[str]]") -> str:
    """PyTorch's insides change from release to release, which must cost no more than the fact itself."""
    try:
        return "".join(facts())
    except Exception:
        return ""


def answer(thread: int, deep: bool, write: "Callable[[str], None]", profiles: bool = False) -> None:
    global started_at_last_look
    times, moving = watch(thread, PROFILE_SECONDS if profiles else LOOK_SECONDS)
    stack, _ = max(times, key=times.__getitem__)
    text = "".join(f'  File "{file}", line {number} in {function}\n' for file, number, function in stack[:MOST_FRAMES])
    text += "".join(profile(times)) if profiles else ""
    text += line("moving", int(moving)) + line("raised", int(has_raised(thread)))
    for facts in (joining_arguments, error_in_progress, awaited_lock):
        text += attempt(lambda facts=facts: facts(thread))  # type: ignore[misc]
    if process_groups():
        started = attempt(collectives_started)
        text += line("in_group") + started
        if not deep and not moving and started == started_at_last_look:
            text += attempt(any_unfinished)
        started_at_last_look = started
    write(text + line("stack_done"))
    # The recorder asks CUDA about its entries, which may block, so it comes last.
    write((attempt(current_collectives) if deep and process_groups() else "") + line("done"))
