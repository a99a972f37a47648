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

LOOKS = 20
BETWEEN_LOOKS = 0.005
BUSY = 0.1  # Of a core.
JOINING = {
    "init_process_group": ("world_size", "rank"),
    "_create_c10d_store": ("hostname", "port", "world_size", "rank", "start_daemon"),
}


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


def watch(thread: int) -> "tuple[Stack, bool]":
    """Where the thread mostly is, and whether it moves. One that only wakes now and then to poll does not."""
    start, cpu_at_start = time.monotonic(), cpu_time(thread)
    seen = [stack_of(thread)]
    while time.monotonic() - start < LOOKS * BETWEEN_LOOKS:
        time.sleep(BETWEEN_LOOKS)
        seen.append(stack_of(thread))
    busy = cpu_time(thread) - cpu_at_start > BUSY * (time.monotonic() - start)
    return max(seen, key=seen.count), busy and len(set(seen)) > 1


def has_raised(thread: int) -> bool:
    """Python has printed an exception as uncaught, and the program's own code has ended."""
    return hasattr(sys, "last_value") and all(frame.f_globals.get("__name__") != "__main__" for frame in frames(thread))


def joining_arguments(thread: int) -> "Iterator[str]":
    for frame in frames(thread):
        if "/torch/distributed/" in frame.f_code.co_filename:
            for name in JOINING.get(frame.f_code.co_name, ()):
                if isinstance(frame.f_locals.get(name), (int, str)):
                    yield line("joining", name, frame.f_locals[name])


def process_groups() -> "list[Any]":
    return list(getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_pg_map", ()))


def collectives_started() -> "Iterator[str]":
    yield line("collectives", sum(group._get_sequence_number_for_group() for group in process_groups()))


def flight_records() -> "Iterator[Any]":
    """PyTorch keeps one recorder for NCCL and one for the other back ends."""
    c10d = getattr(sys.modules.get("torch._C"), "_distributed_c10d", None)
    for name in ("_dump_nccl_trace_json", "_dump_fr_trace_json"):
        if hasattr(c10d, name) and "json" in sys.modules:
            yield sys.modules["json"].loads(getattr(c10d, name)())


def current_collectives() -> "Iterator[str]":
    """For each process group, the oldest call that is unfinished, or else the last."""
    for record in flight_records():
        chosen = {}  # type: dict[str, tuple[bool, Any]]
        for entry in record.get("entries", ()):
            number, description = entry["process_group"]
            group = description if description == "default_pg" else f"group {number}"
            if group not in chosen or chosen[group][0]:
                chosen[group] = (entry["retired"] or entry["state"] == "completed", entry)
        for group, (finished, entry) in chosen.items():
            sizes = "".join(str(size) for size in entry["input_sizes"][:2])
            number = entry["p2p_seq_id" if entry["is_p2p"] else "collective_seq_id"]
            call = f"#{number} {entry['profiling_name'].partition(':')[2]} {sizes}"
            yield line("recorder", group, ("after " if finished else "in ") + call)


def attempt(facts: "Callable[[], Iterator[str]]") -> str:
    """PyTorch's insides change from release to release, which must cost no more than the fact itself."""
    try:
        return "".join(facts())
    except Exception:
        return ""


def answer(thread: int, deep: bool, write: "Callable[[str], None]") -> None:
    stack, moving = watch(thread)
    text = "".join(f'  File "{file}", line {number} in {function}\n' for file, number, function in stack[:100])
    text += line("moving", int(moving)) + line("raised", int(has_raised(thread)))
    text += attempt(lambda: joining_arguments(thread))
    if process_groups():
        text += line("in_group") + attempt(collectives_started)
    write(text + line("stack_done"))
    # The recorder asks CUDA about its entries, which may block, so it comes last.
    write((attempt(current_collectives) if deep and process_groups() else "") + line("done"))
