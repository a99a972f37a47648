"""What the checks have to work with: this machine's GPUs, and commands that are logged and have a deadline."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Callable

FOLDER = Path(__file__).resolve().parent
LAUNCHER = FOLDER / "bin/ddplaunch"
TIME_TO_STOP = 5

# These would make a check part of the job or allocation in which it was started, or change what it measures.
NOT_INHERITED = re.compile(
    r"(PET|SLURM|TORCHELASTIC|MASTER|DDP)_.*|(LOCAL_|GROUP_)?(RANK|WORLD_SIZE)"
    r"|NCCL_(HOSTID|MULTI_RANK_GPU_ENABLE)|PYTHONDONTWRITEBYTECODE"
)


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class Process:
    def __init__(self, command: list[str], environment: dict[str, str], log: Path, deadline: float) -> None:
        self.log = log
        self.deadline = deadline
        log.with_suffix(".command").write_text(shlex.join(command) + "\n")
        with log.open("wb") as output:
            self.child = subprocess.Popen(
                command,
                env=environment,
                cwd=log.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    @property
    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def failure(self, what: str) -> Failed:
        ending = [line[:200] for line in self.output.splitlines()[-6:]]
        return Failed("\n".join([f"{what}; see {self.log.parent.name}/{self.log.name}", *ending]))

    def finish(self, status: int | None = 0) -> Process:
        """`status` is the one expected, or None for any."""
        while self.child.poll() is None:
            if time.monotonic() >= self.deadline:
                raise self.failure("it ran out of time")
            time.sleep(0.001)  # Popen.wait() sleeps for up to 50 ms, which would spoil the timings.
        if status is not None and self.child.returncode != status:
            raise self.failure(f"it ended with status {self.child.returncode}, not {status}")
        return self

    def find(self, pattern: str) -> re.Match[str]:
        match = re.search(pattern, self.output, re.MULTILINE)
        if not match:
            raise self.failure(f"its output lacks /{pattern}/")
        return match

    def expect(self, pattern: str) -> re.Match[str]:
        """Waits for it while the program runs."""
        while self.child.poll() is None and time.monotonic() < self.deadline:
            if match := re.search(pattern, self.output, re.MULTILINE):
                return match
            time.sleep(0.1)
        return self.find(pattern)

    def send(self, number: int) -> None:
        if self.child.poll() is None:
            os.killpg(self.child.pid, number)


class Machine:
    def __init__(self, scratch: Path, quick: bool) -> None:
        self.logs = self.folder = scratch / "logs"
        self.quick = quick
        self.environment = {name: value for name, value in os.environ.items() if not NOT_INHERITED.fullmatch(name)}
        self.environment |= {"PYTHON_EXEC": sys.executable, "NCCL_DEBUG": "INFO"}
        # A read-only PyTorch may have no bytecode, and every start would then spend 10 s on compiling it.
        self.environment.setdefault("PYTHONPYCACHEPREFIX", str(scratch / "bytecode"))
        # The job never leaves this machine, which may have no network.
        self.environment |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
        self.gpus = 0
        self.backend = ""
        self.has_fp8 = False
        self.library_path = ""  # With PyTorch's NCCL and CUDA runtime first.
        self.why_no_library = ""
        self._deadline = 0.0
        self._processes: list[Process] = []

    @contextlib.contextmanager
    def checking(self, name: str, seconds: float) -> Iterator[None]:
        """Gives a check its folder and its deadline, and afterwards ends what it has left running."""
        self.folder = self.logs / name
        self.folder.mkdir(parents=True)
        self.environment["NCCL_DEBUG_FILE"] = str(self.folder / "nccl-%p.log")
        self._deadline = time.monotonic() + seconds
        self._processes = []
        try:
            yield
        finally:
            # torchrun's workers have sessions of their own, so it must be given the chance to end them.
            for numbers in ((signal.SIGTERM, signal.SIGCONT), (signal.SIGKILL,)):
                self._signal_and_wait(numbers)

    def _signal_and_wait(self, numbers: tuple[int, ...]) -> None:
        for process in self._processes:
            for number in numbers:
                process.send(number)
        deadline = time.monotonic() + TIME_TO_STOP
        for process in self._processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.child.wait(max(deadline - time.monotonic(), 0))

    def start(self, *command: object, **variables: object) -> Process:
        environment = self.environment | {name: str(value) for name, value in variables.items()}
        log = self.folder / f"{len(self._processes)}.log"
        try:
            self._processes.append(Process([str(word) for word in command], environment, log, self._deadline))
        except OSError as error:
            raise Failed(f"cannot run {command[0]}: {error.strerror}") from None
        return self._processes[-1]

    def launch(self, *arguments: object, **variables: object) -> Process:
        return self.start(LAUNCHER, f"--log-dir={self.folder}", *arguments, **variables)

    def survey(self) -> str:
        for program in (LAUNCHER, *FOLDER.glob("library/*")):
            if not os.access(program, os.X_OK):  # Some ways of copying a folder lose the modes.
                program.chmod(0o755)
        version = self.start(LAUNCHER, "--version").finish().output.strip()
        cudart = f"libcudart.so.{(FOLDER / 'library/cuda-major').read_text().strip()}"
        probe = self.start(sys.executable, FOLDER / "probe.py", cudart, "libnccl.so.2").finish()
        facts = json.loads(probe.find(r"^facts (.*)")[1])
        self.gpus, self.backend, self.has_fp8 = len(facts["gpus"]), facts["backend"], facts["has_fp8"]
        for name, path in facts["libraries"].items():
            if path:
                (self.folder / name).symlink_to(path)
            else:
                self.why_no_library = f"this PyTorch has no {name}; pack with a CUDA Toolkit of its version"
        self.library_path = ":".join(filter(None, [str(self.folder), os.environ.get("LD_LIBRARY_PATH")]))
        libraries = "".join(f"\n{path}" for path in facts["libraries"].values() if path)
        return f"{version}; {', '.join(facts['gpus'])}; {facts['versions']}{libraries}"


# It raises Failed or Skipped, or returns what it has measured.
Check = Callable[[Machine], str]
