"""Runs at the start of every Python under `ddplaunch shim`, as its sitecustomize.py, and hands torchrun's work over.

A Python that was started to be torchrun becomes ddplaunch, without importing torch. In any other, torchrun's `run` is
replaced if it is ever imported. This must work from Python 3.6 on.
"""

import _signal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import CodeType, ModuleType
    from typing import Any

FOLDER = os.path.dirname(__file__)
TORCHRUN = "torch.distributed.run"
AGENT = "torch.distributed.launcher.api"


def launcher() -> str:
    return os.readlink(FOLDER + "/torchrun")


def launcher_environment() -> "dict[str, str]":
    """The workers get the Python that torchrun would have given them."""
    python = os.environ.get("PYTHON_EXEC") or sys.executable
    # The launcher finds the shim there, and takes it out. The tool may have replaced the variable since it started.
    path = ":".join(filter(None, [FOLDER, os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHON_EXEC": python, "PYTHONPATH": path}


def is_torchrun() -> bool:
    """Whatever this misses, such as somebody's wrapper of the same name, is caught when it imports the real one."""
    first = getattr(sys, "argv", [""])[0]
    try:
        if first == "-m":  # Only the whole command line names the module.
            with open("/proc/self/cmdline", "rb") as file:
                return file.read().split(b"\0")[-len(sys.argv) - 1] == TORCHRUN.encode()
        if os.path.basename(first) != "torchrun":
            return False
        with open(first, "rb") as file:
            script = file.read()
    except OSError:
        return False
    return b"\nfrom torch.distributed.run import main\n" in script and script.rstrip().endswith(b"sys.exit(main())")


def become_the_launcher() -> None:
    for ignored_by_python in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(ignored_by_python, _signal.SIG_DFL)
    sys.stdout.flush()
    os.execve(launcher(), [launcher(), "--as-torchrun", *sys.argv[1:]], launcher_environment())


def replace_run(module: "Any") -> None:
    call = type(sys)("_ddplaunch_call")
    with open(FOLDER + "/shim_call", "rb") as file:
        exec(compile(file.read(), "<ddplaunch shim>", "exec"), vars(call))
    path = launcher()

    def run(args: "Any") -> None:
        call.run(args, module.get_args_parser(), path, launcher_environment(), FOLDER)

    module.run = run


def warn_of_the_agent(module: "Any") -> None:
    """Its callers pass functions and objects, which no command line can carry."""
    original = module.launch_agent

    def launch_agent(*arguments: "Any", **keywords: "Any") -> "Any":
        sys.stderr.write(
            "ddplaunch: warning: this program calls PyTorch's elastic_launch itself, which the shim cannot replace, "
            "so PyTorch's own agent runs these workers. Start the training script with ddplaunch instead.\n"
        )
        return original(*arguments, **keywords)

    module.launch_agent = launch_agent


CHANGES = {TORCHRUN: replace_run, AGENT: warn_of_the_agent}


class ChangingLoader:
    """Changes a module once its own loader has run it."""

    def __init__(self, loader: "Any") -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self.loader, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        CHANGES[module.__name__](module)

    def get_code(self, name: str) -> "CodeType":
        """runpy runs this in place of an import, as in `python -m cProfile -m torch.distributed.run`."""
        if name == TORCHRUN:
            return compile(f"from {TORCHRUN} import main; main()", "<ddplaunch shim>", "exec")
        code: CodeType = self.loader.get_code(name)
        return code


class Finder:
    def find_spec(self, name: str, path: "Any", target: "ModuleType | None" = None) -> "ModuleSpec | None":
        if name not in CHANGES:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                spec.loader = ChangingLoader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


sys.path[:] = [entry for entry in sys.path if entry != FOLDER]
sys.meta_path.insert(0, Finder())
del sys.modules[__name__]
try:
    # The user's own comes first, since it may set variables. Where there is none, Python ignores the ImportError.
    __import__("sitecustomize")
finally:
    if is_torchrun():
        become_the_launcher()
