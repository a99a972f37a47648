"""Counts PyTorch's optimizer steps, and the time spent waiting for other ranks, in a page that the launcher reads.

sitecustomize.py runs this once the program has imported PyTorch. Nothing here touches a tensor's data or a GPU. If the
page cannot be had, the figures go to one that nobody reads.
"""

import _thread
import functools
import mmap
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# launcher/monitor/step_page.cpp has the other end of these. A page is an array of doubles.
PAGE_NAME = "/memfd:ddp-steps-1 "
OWNER, STEPS, FIRST_STEP_AT, LAST_STEP_AT, WAITING_SINCE, LAST_WAIT_AT, WAITED = range(7)
HISTORY, HISTORY_STEPS, PER_STEP = 512, 768, 2
PAGE_SIZE = 8 * (HISTORY + HISTORY_STEPS * PER_STEP)

MOST_OPTIMIZERS = 100_000

# As they are now, since mocks replace them.
now, cpu_now, this_thread = time.monotonic, getattr(time, "thread_time", time.process_time), _thread.get_ident


def is_alive(pid: int) -> bool:
    return pid != 0 and os.path.exists(f"/proc/{pid}")


def claim_page() -> "Any":
    """The rank's page belongs to the first of its living processes that has something to write."""
    try:
        path, _, index = os.environ["DDP_STEP_PAGE"].rpartition(":")
        if os.readlink(path).startswith(PAGE_NAME):
            with open(path, "r+b", buffering=0) as file:
                start = int(index) * PAGE_SIZE
                page = memoryview(mmap.mmap(file.fileno(), 0))[start : start + PAGE_SIZE].cast("d")
            if not is_alive(int(page[OWNER])):
                page[OWNER] = int(os.readlink("/proc/self"))
                return page
    except (KeyError, OSError, ValueError, IndexError):
        pass
    return memoryview(bytearray(PAGE_SIZE)).cast("d")


class Clock:
    def __init__(self, main_thread: int) -> None:
        self.page: Any = None
        self.thread = main_thread  # The one that trains.
        self.in_this_step: set[object] = set()
        self.is_waiting = False

    def forget_the_parent(self) -> None:
        vars(self).update(vars(Clock(this_thread())))

    def count(self, updated: object) -> None:
        """A step lasts until the same parameters are updated again, so several optimizers make one step."""
        page = self.page = self.page or claim_page()
        self.thread = this_thread()
        moment = page[LAST_STEP_AT] = now()
        seen = self.in_this_step
        if updated in seen or not 0 < len(seen) < MOST_OPTIMIZERS:
            seen.clear()
            steps = int(page[STEPS])
            if steps == 0:
                page[FIRST_STEP_AT] = moment
            slot = HISTORY + steps % HISTORY_STEPS * PER_STEP
            page[slot] = moment
            page[slot + 1] = page[WAITED]
            page[STEPS] = steps + 1
        seen.add(updated)

    def timed(self, call: "Callable[..., Any]") -> "Callable[..., Any]":
        """Wraps a call that may wait for other ranks. What the thread computes meanwhile is no wait."""

        def waiting(*arguments: object, **options: object) -> object:
            if self.is_waiting or this_thread() != self.thread:
                return call(*arguments, **options)
            page = self.page = self.page or claim_page()
            start = page[WAITING_SINCE] = now()
            cpu_at_start = cpu_now()
            self.is_waiting = True
            try:
                return call(*arguments, **options)
            except BaseException as error:
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # Without this frame.
                raise
            finally:
                self.is_waiting = False
                computed = cpu_now() - cpu_at_start
                end = page[LAST_WAIT_AT] = now()
                page[WAITED] += max(end - start - computed, 0)
                page[WAITING_SINCE] = 0

        vars(waiting)["_torchdynamo_disable"] = True  # No such call has ever been part of a graph.
        return functools.wraps(call)(waiting)


clock = Clock(this_thread())


def after_step(optimizer: object, arguments: object = (), options: object = ()) -> None:
    """torch.compile may trace this, so it has nothing but a call that the compiler knows to put off."""
    count_step()


def count_step() -> None:
    caller: Any = sys._getframe(1)
    if caller.f_code is not after_step.__code__:  # Compiled code calls this after its graph.
        return clock.count(None)
    step = frame = caller.f_back
    while frame.f_back:
        frame = frame.f_back
        if frame.f_code is step.f_code:  # An optimizer has called another, or its base class.
            return None
    optimizer = caller.f_locals["optimizer"]
    return clock.count((id(optimizer), first_parameter(optimizer)))


def first_parameter(optimizer: "Any") -> int:
    """DeepSpeed steps one optimizer several times, over a different part of the parameters each time."""
    try:
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                return id(parameter)
    except Exception:
        pass
    return 0


def count_steps(optimizers: "Any", main_thread: int) -> None:
    clock.thread = main_thread
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=clock.forget_the_parent)
    if hasattr(optimizers, "register_optimizer_step_post_hook"):
        optimizers.register_optimizer_step_post_hook(after_step)
    else:  # PyTorch 1.13 has no such hooks, but calls this empty method after each step.
        optimizers.Optimizer._optimizer_step_code = after_step


def time_waits() -> None:
    """A collective blocks in its Work, unless DistributedDataParallel makes it, in forward or backward."""
    if os.environ.get("WORLD_SIZE") == "1":
        return
    work = sys.modules["torch._C"]._distributed_c10d.Work
    distributed, autograd = sys.modules["torch.distributed"], sys.modules["torch.autograd"]
    for owner, name in ((work, "wait"), (distributed, "_broadcast_coalesced"), (autograd, "backward")):
        setattr(owner, name, clock.timed(getattr(owner, name)))


def stay_out_of_graphs(evaluation: "Any") -> None:
    """torch.compile must neither compile these functions, nor break a graph for them."""
    for function in (after_step, count_step, first_parameter, claim_page, is_alive, Clock.count, clock.timed(len)):
        evaluation.skip_code(function.__code__)
    put_off = getattr(sys.modules["torch._dynamo.config"], "reorderable_logging_functions", None)
    if put_off is not None:
        put_off.add(count_step)
