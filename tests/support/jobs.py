"""Starting programs from tests, and waiting on what they print."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("DDP_BUILD_DIR", ROOT / "build"))
DDPLAUNCH = BUILD / "bin" / "ddplaunch"
TEST_BIN = BUILD / "test-bin"
SANITIZED = bool(os.environ.get("DDP_TEST_SANITIZERS"))
PRELOAD = os.environ.get("DDP_TEST_PRELOAD")  # Set when a file of scenarios runs a second time, with warm workers.
PATIENCE = int(os.environ.get("DDP_TEST_PATIENCE", 180))  # Seconds. Only a failing test waits this long.

_NOT_INHERITED = ("PET_", "SLURM", "TORCH", "DDP_", "NCCL_", "GLOO_", "CUDA_", "OMP_", "MASTER_", "PYTHON", "LOGLEVEL")
_NOT_INHERITED += ("PBS_", "LSB_", "LSF_", "JSM_", "FLUX_", "PALS_", "PMI", "OMPI_", "MPI_", "HIP_", "ROCR_", "COLUMNS")


def clean_environment(folder):
    """Hides this machine's GPUs and any outer job, and keeps Gloo from looking up the host's name."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
    if PRELOAD:
        environment["PET_PRELOAD"] = PRELOAD
    return environment | {
        "TMPDIR": str(folder),
        "CUDA_VISIBLE_DEVICES": "",
        "GLOO_SOCKET_IFNAME": "lo",
        "PYTHON_EXEC": sys.executable,
        "PYTHONDONTWRITEBYTECODE": "1",
    }


class Job:
    """A running program. `out` and `err` hold what it has printed so far, unless a stream was redirected."""

    def __init__(self, command, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        self.process = subprocess.Popen([word if isinstance(word, bytes) else str(word) for word in command], **options)
        self.pid = self.process.pid
        self.status = None
        self.raw = {"out": bytearray(), "err": bytearray()}
        self._changed = threading.Condition()
        self._open = 0
        for name, pipe in (("out", self.process.stdout), ("err", self.process.stderr)):
            if pipe:
                with self._changed:
                    self._open += 1
                threading.Thread(target=self._read, args=(name, pipe), daemon=True).start()

    def _read(self, name, pipe):
        with pipe:
            while data := pipe.read1():
                with self._changed:
                    self.raw[name] += data
                    self._changed.notify_all()
        with self._changed:
            self._open -= 1
            self._changed.notify_all()

    @property
    def out(self):
        return bytes(self.raw["out"]).decode(errors="replace")

    @property
    def err(self):
        return bytes(self.raw["err"]).decode(errors="replace")

    @property
    def lines(self):
        return sorted(self.out.splitlines())

    def __repr__(self):
        return f"pid {self.pid}, status {self.process.poll()}\n--- out\n{self.out[-3000:]}\n--- err\n{self.err[-5000:]}"

    def expect(self, pattern, count=1):
        """Waits for `count` matches on stdout and stderr together, and returns them as re.findall does."""

        def matches():
            return re.findall(pattern, f"{self.out}\n{self.err}", re.MULTILINE)

        with self._changed:
            self._changed.wait_for(lambda: len(matches()) >= count or not self._open, PATIENCE)
            assert len(matches()) >= count, f"expected {count} of {pattern!r} from {self!r}"
            return matches()

    def signal(self, number):
        self.process.send_signal(number)

    def finish(self, status=0):
        """Waits for its end and that of its streams. `status` is the one expected, or None for any."""
        try:
            self.status = self.process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"still running: {self!r}") from None
        with self._changed:
            assert self._changed.wait_for(lambda: not self._open, PATIENCE), f"streams still open: {self!r}"
        assert "Sanitizer" not in self.err and "runtime error:" not in self.err, self
        # A short hang limit also ends the wait for the imports, but that depends on the machine's speed.
        assert not (PRELOAD and "start cold from now on" in self.err), self
        assert status is None or self.status == status, f"expected status {status}: {self!r}"
        return self


class Shell:
    """Starts programs in one folder and environment, and kills those that are left when it closes."""

    def __init__(self, folder, prefix=(), environment=None):
        self.folder = folder
        self.prefix = list(prefix)
        self.environment = environment or clean_environment(folder)
        self._jobs = []

    def spawn(self, *command, env=None, **options):
        """`env` is added to the environment; a value of None removes the variable."""
        merged = {name: str(value) for name, value in (self.environment | (env or {})).items() if value is not None}
        self._jobs.append(Job([*self.prefix, *command], env=merged, cwd=self.folder, **options))
        return self._jobs[-1]

    def start(self, *arguments, **options):
        return self.spawn(DDPLAUNCH, *arguments, **options)

    def run(self, *arguments, status=0, **options):
        return self.start(*arguments, **options).finish(status)

    def close(self):
        for job in self._jobs:
            job.process.kill()
            job.process.wait()


def until(condition, what):
    """For the few things that give no event, such as a file's content or a stranger's death."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return result


def process_status(pid, field):
    try:
        return re.search(rf"^{field}:\s*(\S+)", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)[1]
    except (FileNotFoundError, ProcessLookupError):
        return None


def is_stopped(pid):
    """A shell whose child was stopped between vfork and exec waits for it in state D, with its own SIGSTOP pending."""
    state, pending = process_status(pid, "State"), int(process_status(pid, "ShdPnd") or "0", 16)
    return state == "T" or (state == "D" and bool(pending >> (signal.SIGSTOP - 1) & 1))


def alive(pid):
    return process_status(pid, "State") not in (None, "Z", "X")


def children(pid):
    return [
        int(entry) for entry in os.listdir("/proc") if entry.isdigit() and process_status(entry, "PPid") == str(pid)
    ]


_port_locks = []


def free_port():
    """One below the ephemeral range, which no other test process will be given while this one lives."""
    for port in range(15000, 19000):
        lock = socket.socket(socket.AF_UNIX)
        try:
            lock.bind(f"\0ddp-test-port-{port}")
            with socket.socket() as probe:
                probe.bind(("", port))
        except OSError:
            lock.close()
            continue
        _port_locks.append(lock)
        return port
    raise AssertionError("no free port")


def events(log_dir):
    (path,) = Path(log_dir).glob("*/events.jsonl")
    return [json.loads(line) for line in path.read_text().splitlines()]
