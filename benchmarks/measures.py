"""One measurement each: a function takes a launcher's command line, runs a job under it, and returns figures."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

Command = Sequence[str]
Figures = tuple[float, ...]

PATIENCE = 300
PROGRAMS = Path(__file__).parent / "programs"
OUTPUT_LINES = 10_000_000


@contextmanager
def running(command: Command, may_fail: bool = False) -> Iterator["subprocess.Popen[str]"]:
    with tempfile.TemporaryFile("w+") as errors:
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, text=True) as job:
            try:
                yield job
            except BaseException:
                job.terminate()
                raise
            finally:
                if job.wait(PATIENCE) != 0 and not may_fail:
                    errors.seek(0)
                    print(errors.read()[-3000:], file=sys.stderr)
        if job.returncode != 0 and not may_fail:
            raise RuntimeError(f"status {job.returncode} from: {' '.join(command)}")


def output_of(command: Command) -> str:
    with running(command) as job:
        return job.communicate(timeout=PATIENCE)[0]


def milliseconds(*commands: Command) -> Figures:
    """From the first start to the last exit."""
    with ExitStack() as stack:
        start = time.perf_counter()
        jobs = [stack.enter_context(running(command)) for command in commands]
        for job in jobs:
            job.wait()  # With a timeout, Python would poll.
        return (1000 * (time.perf_counter() - start),)


def workers(launcher: Command, count: int, *program: str) -> list[str]:
    return [*launcher, f"--nproc-per-node={count}", "--no-python", *program]


def agents(launcher: Command, count: int) -> Figures:
    meeting = [*launcher, f"--nnodes={count}", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:29400"]
    return milliseconds(*[workers(meeting, 1, "true")] * count)


def with_own_store(launcher: Command) -> Command:
    """Without this, torchrun's workers find the last attempt's addresses in its store, and never meet."""
    return ["env", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1", *launcher] if "-m" in launcher else launcher


def latest_stamps(output: str) -> dict[str, float]:
    """The time at which the last worker printed each event."""
    times: dict[str, float] = {}
    for line in output.splitlines():
        event, _, when = line.partition(" ")
        if event in ("started", "waiting", "crashed", "restarted"):
            times[event] = max(times.get(event, 0), float(when))
    return times


def native_restart(launcher: Command, worker: str) -> Figures:
    line = workers([*with_own_store(launcher), "--standalone", "--max-restarts=1"], 4, worker)
    times = latest_stamps(output_of(line))
    return (1000 * (times["restarted"] - times["crashed"]),)


@contextmanager
def idle_job(launcher: Command) -> Iterator[set[int]]:
    """Gives every process of the job but its eight workers, so ours with its keeper."""
    with running(workers(launcher, 8, "sh", "-c", "echo $PPID; exec sleep 600"), may_fail=True) as job:
        assert job.stdout
        yield {job.pid} | {int(job.stdout.readline()) for _ in range(8)}
        job.terminate()


def resident_megabytes(launcher: Command) -> Figures:
    """Pages that two processes share count twice."""
    with idle_job(launcher) as pids:
        pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids)
    return (pages * os.sysconf("SC_PAGESIZE") / 1e6,)


def idle_cpu_percent(launcher: Command, seconds: float) -> Figures:
    def used(pids: set[int]) -> float:
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)  # Linux's id for a process's CPU clock.

    with idle_job(launcher) as pids:
        time.sleep(1)
        before = used(pids)
        time.sleep(seconds)
        return (100 * (used(pids) - before) / seconds,)


def store_meeting(launcher: Command, load: str, clients: int) -> Figures:
    return (1000 * float(output_of(workers(launcher, 1, load, "meet", str(clients)))),)


def store_requests(launcher: Command, load: str, clients: int, each: int) -> Figures:
    """Thousands of requests a second, and the server's microseconds of CPU for each."""
    with running(workers(launcher, 1, load, "requests", str(clients), str(each))) as job:
        seconds, cpu_seconds = map(float, job.communicate(f"{job.pid}\n", PATIENCE)[0].split())
    requests = clients * each
    return requests / seconds / 1000, cpu_seconds / requests * 1e6


def all_reduce(launcher: Command, bench: str, ranks: int, size: int) -> Figures:
    flags = ["--collectives=all_reduce", f"--min-bytes={size}", f"--max-bytes={size}", "--json"]
    return (json.loads(output_of(workers(launcher, ranks, bench, *flags)))["results"][0]["time_us"],)


def printed_number(command: Command) -> Figures:
    return (float(output_of(command).split()[-1]),)


def first_number(command: Command) -> Figures:
    return (float(output_of(command).split()[0]),)


def output_rate(launcher: Command) -> Figures:
    """Megabytes a second from `cat` to `wc`, which must count every line and byte."""
    line = b"step 1234 | loss 0.123456 | lr 3.0e-04 | 12345 tokens/s | grad norm 1.2345 | 123 ms\n"
    with open(os.memfd_create("lines"), "wb+") as file:
        for _ in range(100):
            file.write(line * (OUTPUT_LINES // 100))
        file.seek(0)
        start = time.perf_counter()
        with subprocess.Popen([*launcher, "cat"], stdin=file, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as job:
            counts = subprocess.check_output(["wc", "-lc"], stdin=job.stdout, timeout=PATIENCE)
        seconds = time.perf_counter() - start
    lines, size = map(int, counts.split())
    if (lines, size) != (OUTPUT_LINES, OUTPUT_LINES * len(line)):
        raise RuntimeError(f"{lines} of {OUTPUT_LINES} lines and {size} bytes came through")
    return (size / seconds / 1e6,)
