"""Adds up, for each step, how long a rank waited for other ranks and for its DataLoader.

Both timers have the same methods. A span begins with mark() and ends with add(). end_step() has a step's two sums
written to a page, then or later, if the whole step was timed. It must not be called while is_capturing().
"""

import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

UNKNOWN = -1.0
MOST_COLLECTIVES = 16  # Of a step. Events cost microseconds, and some steps have thousands of collectives.
MOST_SPANS = 256
MOST_PENDING_STEPS = 64

now = time.monotonic  # As it is now, since mocks replace it.


class HostTimer:
    """For training on the CPU, where a call that waits blocks the thread."""

    def __init__(self) -> None:
        self.sums = [0.0, 0.0]

    def is_capturing(self) -> bool:
        return False

    def mark(self, is_one_of_many: bool) -> "Any":
        return now()

    def add(self, kind: int, start: "Any") -> None:
        self.sums[kind] += now() - start

    def end_step(self, page: "Any", slot: int, is_whole: bool) -> None:
        page[slot], page[slot + 1] = self.sums if is_whole else (UNKNOWN, UNKNOWN)
        self.sums = [0.0, 0.0]


class DeviceTimer:
    """For training on a GPU, where such a call returns at once and it is the stream that waits.

    A span is two events in the stream, which are read only once the GPU has passed them. Without `cuda`, and after any
    error, the sums stay unknown.
    """

    def __init__(self, cuda: "Any") -> None:
        self.cuda = cuda
        self.spans: list[tuple[int, Any, Any]] = []
        self.collectives = 0
        self.pending: list[tuple[int, list[tuple[int, Any, Any]]]] = []

    def is_capturing(self) -> bool:
        try:
            return bool(self.cuda and self.cuda.is_current_stream_capturing())
        except Exception:
            self.cuda = None
            return False

    def mark(self, is_one_of_many: bool) -> "Any":
        self.collectives += is_one_of_many
        if len(self.spans) >= MOST_SPANS or (is_one_of_many and self.collectives > MOST_COLLECTIVES):
            return None
        try:
            if not self.is_capturing() and self.cuda:
                event = self.cuda.Event(enable_timing=True)
                event.record()
                return event
        except Exception:
            self.cuda = None
        return None

    def add(self, kind: int, start: "Any") -> None:
        end = None if start is None else self.mark(False)
        if end is not None:
            self.spans.append((kind, start, end))

    def end_step(self, page: "Any", slot: int, is_whole: bool) -> None:
        page[slot] = page[slot + 1] = UNKNOWN
        if is_whole and len(self.spans) < MOST_SPANS:  # With more, the last wait may be missing, which matters most.
            self.pending.append((slot, self.spans))
        self.spans, self.collectives = [], 0
        del self.pending[:-MOST_PENDING_STEPS]
        try:
            if self.cuda:
                self.write_finished_steps(page)
        except Exception:
            self.cuda = None

    def write_finished_steps(self, page: "Any") -> None:
        while self.pending and all(start.query() and end.query() for _, start, end in self.pending[0][1]):
            slot, spans = self.pending.pop(0)
            sums = [0.0, 0.0]
            for kind, start, end in spans:
                sums[kind] += max(start.elapsed_time(end), 0) / 1000
            page[slot + 1] = sums[1]
            page[slot] = sums[0]  # Last, since it tells the reader that both are there.


def device_timer(cuda: "Any", parameter: "Any") -> "DeviceTimer | None":
    """Nothing if the process uses no GPU."""
    if not cuda.is_initialized():
        return None
    # An event on any other GPU would make a context there.
    is_current = parameter is not None and parameter.is_cuda and parameter.get_device() == cuda.current_device()
    return DeviceTimer(cuda if is_current else None)
