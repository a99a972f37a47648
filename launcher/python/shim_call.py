"""What `torch.distributed.run.run(args)` does under `ddplaunch shim`: it runs ddplaunch, and ends as torchrun's would.

shim_start.py loads it. apps/ddplaunch/shim has the other end of --as-torchrun and --as-forwarder.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import uuid

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import NoReturn

STOP_SIGNALS = "SIGTERM,SIGINT,SIGHUP,SIGQUIT"


def as_text(value: object) -> str:
    if isinstance(value, (list, tuple)):
        return ",".join(str(item).replace(",", ",,") for item in value)
    return str(value)


def flags_for(args: argparse.Namespace, parser: argparse.ArgumentParser, environment: "dict[str, str]") -> "list[str]":
    """A flag for each value that is not the default, so that ddplaunch refuses or remarks on any that it cannot honour.

    Takes the PET_ variables that the caller has overruled out of `environment`.
    """
    defaults = vars(parser.parse_args(["script"]))
    # ddplaunch has other defaults for these. With them left out on node 0 alone, the nodes would disagree.
    always = ["rdzv_backend", "node_rank"] if args.rdzv_backend == "static" else ["rdzv_backend"]
    flags = []
    for action in parser._actions:
        if not action.option_strings or action.dest not in defaults:
            continue
        value = getattr(args, action.dest, defaults[action.dest])
        is_default = as_text(value) == as_text(defaults[action.dest])
        variable = f"PET_{action.dest.upper()}"
        if not is_default and environment.pop(variable, ""):
            sys.stderr.write(f"ddplaunch: warning: {variable} has no effect: the tool sets {action.dest}={value!r}\n")
        if value is None or (is_default and action.dest not in always):
            continue
        flag = max(action.option_strings, key=len)
        if action.nargs != 0:
            flags.append(f"{flag}={as_text(value)}")
        elif value:
            flags.append(flag)
    return flags


def program_for(args: argparse.Namespace) -> "list[str]":
    """ddplaunch drops the second `--`, and so keeps one that the script's arguments start with."""
    words = ["--", str(args.training_script), "--"]
    if not getattr(args, "use_env", True):  # As torch.distributed.launch sets it.
        is_old = sys.modules["torch"].__version__.startswith("1.")
        words.append("--local_rank=${local_rank}" if is_old else "--local-rank=${local_rank}")
    return words + [str(word) for word in args.training_script_args]


def stop_signals(args: argparse.Namespace, environment: "dict[str, str]") -> "set[int]":
    listed = getattr(args, "signals_to_handle", None) or environment.get("PET_SIGNALS_TO_HANDLE") or STOP_SIGNALS
    names = {name.strip().upper() for name in [*listed.split(","), environment.get("PET_REQUEUE_ON", "")]}
    return {
        each for each in set(signal.Signals) - {signal.SIGKILL, signal.SIGSTOP} if names & {each.name, each.name[3:]}
    }


@contextlib.contextmanager
def signals_written_to(pipe: int, stops: "set[int]") -> "Iterator[list[int]]":
    """Gives the list of those that have come. SIGUSR1 and SIGUSR2 go to the workers unless the caller wants them."""
    received = []

    def handle(number: int, _frame: object) -> None:
        received.append(number)
        os.write(pipe, bytes([number]))

    wanted = stops | {each for each in (signal.SIGUSR1, signal.SIGUSR2) if signal.getsignal(each) == signal.SIG_DFL}
    if threading.current_thread() is not threading.main_thread():
        wanted = set()
    # One that is ignored, as under nohup, stays so. None stands for a handler that Python could not put back.
    taken = [each for each in wanted if signal.getsignal(each) not in (signal.SIG_IGN, None)]
    previous = {each: signal.signal(each, handle) for each in taken}
    try:
        yield received
    finally:
        for each, handler in previous.items():
            signal.signal(each, handler)


def start_forwarder(launcher: str, target: int, pipe: int) -> "subprocess.Popen[bytes]":
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.Signals)  # It must outlive a signal to the whole group.
    try:
        return subprocess.Popen([launcher, "--as-forwarder", str(target)], stdin=pipe)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def run_launcher(command: "list[str]", environment: "dict[str, str]", stops: "set[int]") -> "tuple[int, list[int]]":
    """Returns its status, and the stop signals that this process got meanwhile."""
    with contextlib.ExitStack() as stack:
        read_end, write_end = os.pipe()
        stack.callback(os.close, read_end)
        stack.callback(os.close, write_end)
        received = stack.enter_context(signals_written_to(write_end, stops))
        job = stack.enter_context(subprocess.Popen(command, env=environment))
        stack.callback(job.terminate)  # For an exception from one of the caller's own handlers.
        forwarder = stack.enter_context(start_forwarder(command[0], job.pid, read_end))
        stack.callback(forwarder.kill)
        status = job.wait()
    return status, [each for each in received if each in stops]


def raise_signal(number: int) -> "NoReturn":
    from torch.distributed.elastic.multiprocessing.api import SignalException

    raise SignalException(f"Process {os.getpid()} got signal: {int(number)}", sigval=signal.Signals(number))


def raise_failure(name: str, error_file: str) -> "NoReturn":
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError, ProcessFailure

    with open(error_file, encoding="utf-8") as file:
        message = json.load(file)["message"]
    cause = message["extraInfo"]
    if "rank" not in cause:
        raise RuntimeError(f"the job could not go on: {cause['py_callstack']}")
    failure = ProcessFailure(cause["local_rank"], cause["pid"], message["errorCode"], error_file)
    raise ChildFailedError(name, {cause["rank"]: failure})


def run(
    args: argparse.Namespace, parser: argparse.ArgumentParser, launcher: str, environment: "dict[str, str]", folder: str
) -> None:
    """`folder` is the shim's, and goes with it. The error file must outlive this call, since `@record` reads it."""
    command = [launcher, "--as-torchrun", *flags_for(args, parser, environment), *program_for(args)]
    error_file = environment["TORCHELASTIC_ERROR_FILE"] = f"{folder}/error-{uuid.uuid4().hex}.json"
    stops = stop_signals(args, environment)
    if sys.stdout is not None:
        sys.stdout.flush()
    status, received = run_launcher(command, environment, stops)
    if received:
        raise_signal(received[0])
    if status == 0:
        return
    if os.path.exists(error_file):
        raise_failure(str(args.training_script), error_file)
    if status - 128 in stops:  # Only the launcher got it.
        raise_signal(status - 128)
    ending = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}; its message is above"
    raise RuntimeError(f"ddplaunch {ending}")
