"""Under --checkpoints, runs the program's handler for a stop signal, SIGUSR1 or SIGUSR2 in the same step on all ranks.

The signal itself arrives when it does, since SLURM may send it straight to the workers. Only the call of the Python
handler waits. launcher/monitor/step_signals.cpp agrees on the step, and announces it in the step clock's page.
It must work from Python 3.6 on.
"""

import _signal
import _thread
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# launcher/monitor/step_page.cpp has the other end of these.
STEPS, ALIGNMENT, SIGNAL_STEPS = 1, 6, 64
AGREEING = -1

TIME_TO_ANNOUNCE = 0.3  # After that, the signal was meant for this process alone.
TIME_TO_AGREE = 3.0  # Longer than the launcher allows.
TIME_TO_ARRIVE = 2.0

loaded: "dict[str, Any]" = globals()["loaded"]  # From sitecustomize.py.

# As they are now, since mocks and gevent replace them.
now, sleep, this_thread, start_thread = time.monotonic, time.sleep, _thread.get_ident, _thread.start_new_thread
set_handler, get_handler = _signal.signal, _signal.getsignal

main_thread = this_thread()
aligned: "list[int]" = []
pending: "dict[int, Callable[[int, Any], object]]" = {}
awaited: "set[int]" = set()  # Their step has come, and they have not.
overdue: "set[int]" = set()


def wait_until(is_so: "Callable[[], object]", seconds: float, pause: float = 0.001) -> None:
    deadline = now() + seconds
    while not is_so() and now() < deadline:
        sleep(pause)


def aligned_page() -> "Any":
    """Nothing unless the launcher aligns signals, and this thread of this process takes the rank's steps."""
    clock = getattr(loaded.get("step_clock"), "clock", None)
    page = clock.page if clock and clock.thread == main_thread else None
    return page if page and page[STEPS] and page[ALIGNMENT] else None


def has_step_to_come(page: "Any", number: int) -> bool:
    step = page[SIGNAL_STEPS + number]
    return bool(step == AGREEING or step > page[STEPS] or number in awaited)


def release_when_overdue(page: "Any", number: int) -> None:
    """The main thread may be anywhere, such as in an evaluation, and only a signal can interrupt it."""
    wait_until(lambda: number not in pending or not page[SIGNAL_STEPS + number], float("inf"), 0.02)
    if pending.pop(number, None):
        overdue.add(number)
        _signal.pthread_kill(main_thread, number)


def postpone(number: int, handler: "Callable[[int, Any], object]") -> bool:
    page = aligned_page()
    if number in overdue or page is None:
        overdue.discard(number)
        return False
    wait_until(lambda: has_step_to_come(page, number), TIME_TO_ANNOUNCE)
    if not has_step_to_come(page, number):
        return False
    pending[number] = handler
    try:
        start_thread(release_when_overdue, (page, number))
    except RuntimeError:
        return pending.pop(number, None) is None
    return True


class Aligned:
    def __init__(self, handler: "Callable[[int, Any], object]") -> None:
        self.handler = handler

    def __call__(self, number: int, frame: object) -> None:
        if not postpone(number, self.handler):
            self.handler(number, frame)


def run_pending(number: int) -> None:
    handler = pending.pop(number, None)
    if handler:
        handler(number, sys._getframe(1))


def await_signal(page: "Any", number: int) -> None:
    slot = SIGNAL_STEPS + number
    wait_until(lambda: page[slot] != AGREEING, TIME_TO_AGREE)
    if page[slot] != page[STEPS]:
        return
    awaited.add(number)
    try:
        wait_until(lambda: number in pending or not page[slot], TIME_TO_ARRIVE)
    finally:
        awaited.discard(number)
    run_pending(number)


def at_step() -> None:
    """The step clock calls this after each step for as long as a signal is announced."""
    page = aligned_page()
    for number in aligned if page else ():
        if isinstance(get_handler(number), Aligned):
            await_signal(page, number)


def programs_own(handler: "Any") -> "Any":
    return handler.handler if isinstance(handler, Aligned) else handler


def signal(number: int, handler: "Any") -> "Any":
    # asyncio's handler does nothing, since its loop hears of the signal through a pipe.
    is_scripts = handler is not _signal.default_int_handler and "asyncio" not in str(getattr(handler, "__module__", ""))
    if number in aligned and this_thread() == main_thread:
        run_pending(number)
    return programs_own(
        set_handler(number, Aligned(handler) if number in aligned and callable(handler) and is_scripts else handler)
    )


def getsignal(number: int) -> "Any":
    return programs_own(get_handler(number))


def install() -> None:
    """The signal module looks these two up at each call."""
    aligned.extend({int(number) for number in os.environ["DDP_STEP_SIGNALS"].split(",")})
    signal.__doc__, getsignal.__doc__ = set_handler.__doc__, get_handler.__doc__
    vars(_signal).update(signal=signal, getsignal=getsignal)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=pending.clear)
