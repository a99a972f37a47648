"""Lets ddplaunch see where this Python process is. It is on PYTHONPATH, so Python runs it at start-up.

It starts one thread, which sleeps until the launcher signals that very thread, sets up the hook's other parts, and
then hands over to the sitecustomize that Python would have run without us.
It must work from Python 3.6 on, and never raise.
"""

import _signal
import _thread
import faulthandler
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import types
    from typing import Any

# launcher/monitor/python_probe.cpp has the other end of these.
NAME = "ddp-stacks"
PROFILE, LOOK, LOOK_DEEPLY, DUMP_WITHOUT_GIL = 60, 61, 62, 63

FOLDER = os.path.dirname(__file__)
loaded = {}  # type: dict[str, Any]
compiled = {}  # type: dict[str, types.CodeType]


def copy_of(module: "types.ModuleType") -> "Any":
    copy = type(sys)(module.__name__)
    vars(copy).update(vars(module))
    return copy


# As they are now, since mocks and gevent replace their functions.
real_os, real_time, real_open = copy_of(os), copy_of(time), open


def waits_for_peers() -> bool:
    part = loaded.get("step_clock")
    if part is None:
        return False
    part.clock.is_timing = True  # It may rest, and whoever asks will ask again.
    return bool(part.clock.waits_for == part.PEERS)


def serve(descriptor: int, main_thread: int, asks_pytorch: bool, findable: "_thread.LockType") -> None:
    identity = real_os.fstat(descriptor)[1:3]
    _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [DUMP_WITHOUT_GIL])
    with real_open("/proc/thread-self/comm", "wb") as name:
        name.write(NAME.encode())
    with real_open(FOLDER + "/inspector", "rb") as file:  # Now, since a cleaner may have it when it is needed.
        source = file.read()
    findable.release()

    def write(text: str) -> None:
        # The program may have closed our descriptor, and opened a file of its own under that number.
        if real_os.fstat(descriptor)[1:3] == identity:
            real_os.write(descriptor, text.encode("utf-8", "replace"))

    inspector = None
    while True:
        requests = {_signal.sigwait([PROFILE, LOOK, LOOK_DEEPLY])}
        for piled_up in iter(lambda: _signal.sigtimedwait([PROFILE, LOOK, LOOK_DEEPLY], 0), None):
            requests.add(piled_up.si_signo)
        if inspector is None:  # Most processes are never asked, so they do not pay for compiling it.
            inspector = type(sys)("inspector")
            exec(source, vars(inspector))
            vars(inspector)["time"] = real_time
            vars(inspector)["waits_for_peers"] = waits_for_peers
            if not asks_pytorch:
                vars(inspector)["process_groups"] = list
        inspector.answer(main_thread, LOOK_DEEPLY in requests, write, PROFILE in requests)


def serve_quietly(descriptor: int, main_thread: int, asks_pytorch: bool, findable: "_thread.LockType") -> None:
    try:
        serve(descriptor, main_thread, asks_pytorch, findable)
    except Exception:
        if findable.locked():
            findable.release()


def start_serving(forked: bool) -> None:
    if not forked:
        _signal.set_wakeup_fd(-1)  # Changes nothing, but raises in a subinterpreter, which must have no such thread.
    # A lock within PyTorch's process groups may have been held at the fork.
    asks_pytorch = not (forked and getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_pg_map", None))
    path = f"{FOLDER}/{NAME}-{os.getpid()}"
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
    os.unlink(path)
    faulthandler.register(DUMP_WITHOUT_GIL, descriptor, all_threads=True)
    # The thread starts with every signal blocked, so that it takes none that is meant for the program.
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, [*range(1, 32), *range(_signal.SIGRTMIN, _signal.NSIG)])
    try:
        findable = _thread.allocate_lock()
        findable.acquire()
        _thread.start_new_thread(serve_quietly, (descriptor, _thread.get_ident(), asks_pytorch, findable))
        findable.acquire(timeout=1)  # The program's first act may be to keep the GIL for good.
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)


def code_of(name: str) -> "types.CodeType":
    """The hook's other files have no extension, so that no import can find them."""
    if name not in compiled:
        with real_open(f"{FOLDER}/{name}", "rb") as file:
            compiled[name] = compile(file.read(), f"<ddplaunch {name}>", "exec")
    return compiled[name]


def load(name: str) -> "Any":
    if name not in loaded:
        module, code = type(sys)(name), code_of(name)
        vars(module).update(load=load, loaded=loaded, CODE=code)
        exec(code, vars(module))
        loaded[name] = module
    return loaded[name]


def serve_in_child() -> None:
    """Only in those of multiprocessing, such as a DataLoader's. Any other fork may need to have one thread."""
    try:
        if "/multiprocess" in sys._getframe(1).f_code.co_filename:
            start_serving(forked=True)
    except Exception:
        return


def install() -> None:
    start_serving(forked=False)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=serve_in_child)
    load("notes").install(load)
    if os.isatty(0) and os.environ.get("WORLD_SIZE") != "1":
        load("terminal").install(load("notes").tell)
    if "DDP_STEP_SIGNALS" in os.environ:
        load("signals").install()
    if os.environ.pop("DDP_LEARN_IMPORTS", None):
        load("learner").install(FOLDER + "/preload")
    main_thread = _thread.get_ident()
    load("imports").after_imports(
        [
            ("torch.serialization", lambda module: load("saves").watch_files(module)),
            ("torch.optim.optimizer", lambda module: load("saves").watch_optimizers(module)),
            ("torch.optim.optimizer", lambda module: load("step_clock").count_steps(module, main_thread)),
            ("torch.distributed.distributed_c10d", lambda module: load("reinit").install(module)),
            ("torch.nn.parallel.distributed", lambda _: load("step_clock").time_waits()),
            ("torch.utils.data.dataloader", lambda module: load("step_clock").time_loaders(module)),
            ("torch._dynamo.eval_frame", lambda module: load("step_clock").stay_out_of_graphs(module)),
        ]
    )


def install_quietly() -> None:
    try:
        install()
    except Exception:
        return


def install_once(module: "types.ModuleType") -> None:
    """A launcher that runs inside another's worker puts a second copy of this file on the path."""
    first = sys.modules.setdefault("_ddplaunch_hook", module)
    if first is module:
        install_quietly()
    elif hasattr(first, "installers"):  # The warm process of --preload, which leaves it to each fork.
        first.installers.append(install_quietly)
        for name in ("imports", "learner", "notes", "reinit", "saves", "signals", "step_clock", "terminal", "timers"):
            code_of(name)


sys.path[:] = [entry for entry in sys.path if entry != FOLDER]
install_once(sys.modules.pop(__name__))
# Where there is no other, Python ignores the ImportError.
__import__("sitecustomize")
