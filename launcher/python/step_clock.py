"""Counts PyTorch's optimizer steps, and times what each waits for, in a page that the launcher reads.

sitecustomize.py runs this once the program has imported PyTorch. Nothing here reads a tensor or waits for a GPU. If the
page cannot be had, the figures go to one that nobody reads.
"""

import _thread
import functools
import mmap
import os
import sys
import time
from collections import OrderedDict

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# launcher/monitor/step_page.cpp has the other end of these. A page is an array of doubles.
PAGE_NAME = "/memfd:ddp-steps-1 "
OWNER, STEPS, FIRST_STEP_AT, LAST_STEP_AT, WAITING_SINCE, LAST_WAIT_AT, ALIGNMENT = range(7)
SIGNAL_ANNOUNCED = 2
HISTORY, HISTORY_STEPS, PER_STEP = 512, 512, 3
PEERS, LOADER = range(2)  # What a span waits for. A step has its time, and then a sum for each.
PAGE_SIZE = 8 * (HISTORY + HISTORY_STEPS * PER_STEP)

# Timing a step's waits costs up to 0.1 ms. So once a job is under way, short steps are timed in one block of eight.
# The blocks go by the step's number, which makes them the same on all ranks.
BLOCK_STEPS, CYCLE_STEPS, FIRST_STEPS = 48, 8 * 48, 2000
SHORT_BLOCK_SECONDS = BLOCK_STEPS * 0.025

MOST_OPTIMIZERS = 100_000
HOOK_KEY = -1  # PyTorch numbers its own from 0.
# On NCCL these have no Work to wait for, unless they are asynchronous.
COLLECTIVES = (
    "all_reduce",
    "all_gather_into_tensor",
    "all_gather_single",
    "reduce_scatter_tensor",
    "reduce_scatter_single",
    "all_to_all_single",
)

load: "Callable[[str], Any]" = globals()["load"]  # Both from sitecustomize.py.
loaded: "dict[str, Any]" = globals()["loaded"]

# As they are now, since mocks replace them.
now, this_thread = time.monotonic, _thread.get_ident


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
        self.timer = load("timers").HostTimer()
        self.waits_for: int | None = None
        self.is_timing = self.has_timed_whole_step = True
        self.block_began = 0.0

    def forget_the_parent(self) -> None:
        # Freeing the parent's CUDA events here would abort the process, so they get a reference that is never dropped.
        ctypes = __import__("ctypes")
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.timer))
        vars(self).update(vars(Clock(this_thread())))

    def count(self, optimizer: object) -> None:
        """A step lasts until the same parameters are updated again, so several optimizers make one step."""
        if self.timer.is_capturing():
            return hide_steps()
        page = self.page = self.page or claim_page()
        self.thread = this_thread()
        moment = page[LAST_STEP_AT] = now()
        parameter = first_parameter(optimizer)
        updated, seen = (id(optimizer), id(parameter)), self.in_this_step
        is_first = not seen
        is_new = is_first or updated in seen or len(seen) >= MOST_OPTIMIZERS
        if is_new:
            seen.clear()
            steps = int(page[STEPS])
            slot = HISTORY + steps % HISTORY_STEPS * PER_STEP
            page[slot] = moment
            self.timer.end_step(page, slot + 1, self.has_timed_whole_step)
            if steps % BLOCK_STEPS == 0:
                self.begin_block(steps, moment)
            self.has_timed_whole_step = self.is_timing
            page[STEPS] = steps + 1
        seen.add(updated)
        if is_first:
            self.begin_training(optimizer, parameter)
        if is_new and page[ALIGNMENT] == SIGNAL_ANNOUNCED:
            load("signals").at_step()
        return None

    def begin_block(self, steps: int, moment: float) -> None:
        if steps == 0:
            self.page[FIRST_STEP_AT] = moment
        is_short = moment - self.block_began < SHORT_BLOCK_SECONDS
        self.is_timing = not is_short or steps < FIRST_STEPS or steps % CYCLE_STEPS == 0
        self.block_began = moment

    def begin_training(self, optimizer: object, parameter: object) -> None:
        try:
            load("notes").tell(("stepped",))
            timer = load("timers").device_timer(sys.modules["torch.cuda"], parameter)
            if timer and self.waits_for is None:
                self.timer = timer
                time_collectives()
            load("notes").tell(load("saves").start.end(optimizer))
            if "learner" in loaded:
                load("learner").learner.finish()
        except Exception:
            return

    def begin(self, kind: int, is_one_of_many: bool) -> object:
        self.waits_for = kind
        if kind == PEERS:
            self.page = self.page or claim_page()
            self.page[WAITING_SINCE] = now()
        return self.timer.mark(is_one_of_many) if self.is_timing else None

    def end(self, kind: int, start: object) -> None:
        self.waits_for = None
        if start is not None:
            self.timer.add(kind, start)
        if kind == PEERS:
            self.page[LAST_WAIT_AT] = now()
            self.page[WAITING_SINCE] = 0

    def timed(self, call: "Callable[..., Any]", kind: int = PEERS) -> "Callable[..., Any]":
        def waiting(*arguments: object, **options: object) -> object:
            is_span = (kind == PEERS or self.is_timing) and self.waits_for is None and this_thread() == self.thread
            start = self.begin(kind, kind == PEERS) if is_span else None
            try:
                return call(*arguments, **options)
            except BaseException as error:
                drop_first_frame(error)
                raise
            finally:
                if is_span:
                    self.end(kind, start)

        return in_place_of(call, waiting)

    def timed_after_gradients(self, call: "Callable[..., Any]", queue_callback: "Any") -> "Callable[..., Any]":
        """For backward, at whose end DistributedDataParallel waits in a callback. Ours is queued before that one."""
        starts = []

        def gradients_are_computed() -> None:
            if self.waits_for is None:
                starts.append(self.begin(PEERS, False))

        def backward_has_begun(gradient: object) -> None:
            queue_callback(gradients_are_computed)

        def backward(*arguments: object, **options: object) -> object:
            is_ours = self.is_timing and arguments and this_thread() == self.thread
            hooks = add_hook(arguments[0], backward_has_begun) if is_ours else None
            try:
                return call(*arguments, **options)
            except BaseException as error:
                drop_first_frame(error)
                raise
            finally:
                if hooks:
                    hooks.pop(HOOK_KEY, None)
                    if starts:
                        self.end(PEERS, starts.pop())

        return in_place_of(call, backward)


def drop_first_frame(error: BaseException) -> None:
    """An assignment would fail if the error is a frozen dataclass."""
    BaseException.with_traceback(error, error.__traceback__ and error.__traceback__.tb_next)


def in_place_of(call: "Callable[..., Any]", wrapper: "Callable[..., Any]") -> "Callable[..., Any]":
    vars(wrapper)["_torchdynamo_disable"] = True  # No such call has ever been part of a graph.
    return functools.wraps(call)(wrapper)


def add_hook(roots: "Any", hook: "Callable[[object], None]") -> "Any":
    """Does what Tensor.register_hook does, in half the time, and gives the tensor's hooks or nothing."""
    try:
        if getattr(sys.modules.get("torch._dynamo.compiled_autograd"), "compiled_autograd_enabled", False):
            return None  # It would trace the hook.
        root = roots[0] if isinstance(roots, (list, tuple)) else roots
        hooks, register = root._backward_hooks, root.grad_fn._register_hook_dict
        if hooks is None:
            hooks = root._backward_hooks = OrderedDict()
            register(root)
        hooks[HOOK_KEY] = hook
        return hooks
    except Exception:
        return None


clock = Clock(this_thread())


def after_step(optimizer: object, arguments: object = (), options: object = ()) -> None:
    """torch.compile may trace this, so it has nothing but a call that the compiler takes for a constant."""
    count_step()


def hide_steps() -> None:
    """A graph takes the steps from now on, and runs no Python for them."""
    load("notes").tell(("hidden",))


def only_makes_state(frame: "Any") -> bool:
    """torch.distributed.checkpoint takes an empty step, so that there are tensors to load into."""
    while frame and frame.f_code.co_name != "_init_optim_state":
        frame = frame.f_back
    return frame is not None


def count_step() -> None:
    caller: Any = sys._getframe(1)
    if caller.f_code is not after_step.__code__:  # The compiler calls it once, for its value.
        return hide_steps()
    if not clock.in_this_step and only_makes_state(caller):
        return None
    step = frame = caller.f_back
    while frame.f_back:
        frame = frame.f_back
        if frame.f_code is step.f_code:  # An optimizer has called another, or its base class.
            return None
    return clock.count(caller.f_locals["optimizer"])


vars(count_step)["_dynamo_marked_constant"] = True


def first_parameter(optimizer: "Any") -> object:
    """DeepSpeed steps one optimizer several times, over a different part of the parameters each time."""
    try:
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                return parameter
    except Exception:
        pass
    return None


def count_steps(optimizers: "Any", main_thread: int) -> None:
    clock.thread = main_thread
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=clock.forget_the_parent)
    if hasattr(optimizers, "register_optimizer_step_post_hook"):
        optimizers.register_optimizer_step_post_hook(after_step)
    else:  # PyTorch 1.13 has no such hooks, but calls this empty method after each step.
        optimizers.Optimizer._optimizer_step_code = after_step


def time_loaders(loaders: "Any") -> None:
    iterator = loaders._BaseDataLoaderIter
    iterator.__next__ = clock.timed(iterator.__next__, LOADER)


def time_waits() -> None:
    """A collective waits in its Work, unless DistributedDataParallel makes it, in forward or backward."""
    if os.environ.get("WORLD_SIZE") == "1":
        return
    work = sys.modules["torch._C"]._distributed_c10d.Work
    distributed: Any = sys.modules["torch.distributed"]
    autograd: Any = sys.modules["torch.autograd"]
    work.wait = clock.timed(work.wait)
    distributed._broadcast_coalesced = clock.timed(distributed._broadcast_coalesced)
    queue_callback = autograd.Variable._execution_engine.queue_callback
    autograd.backward = clock.timed_after_gradients(autograd.backward, queue_callback)


def time_collectives() -> None:
    """torch.compile knows each by its identity, so it is the function inside PyTorch's own decorator that is timed."""
    for name in COLLECTIVES if os.environ.get("WORLD_SIZE") != "1" else ():
        decorated = getattr(sys.modules["torch.distributed.distributed_c10d"], name, None)
        for cell in getattr(decorated, "__closure__", None) or ():
            if cell.cell_contents is getattr(decorated, "__wrapped__", cell):
                cell.cell_contents = clock.timed(cell.cell_contents)


def stay_out_of_graphs(evaluation: "Any") -> None:
    """torch.compile must not compile these functions when code outside a graph calls them."""
    names = ["step_clock", "timers", "notes", "saves", *{"learner", "signals"}.intersection(loaded)]
    codes = [load(name).CODE for name in names]
    for code in codes:
        evaluation.skip_code(code)
        codes += [inner for inner in code.co_consts if isinstance(inner, type(code))]
