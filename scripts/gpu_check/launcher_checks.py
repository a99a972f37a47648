"""The launcher with NVML, and with PyTorch on NCCL."""

import csv
import re
import shutil
import statistics
import sys
import time
from functools import partial

from machine import FOLDER, LAUNCHER, Check, Failed, Machine, Process, free_port

WORKER = FOLDER / "torch_worker.py"
MIB = {"B": 2**-20, "KiB": 2**-10, "MiB": 1, "GiB": 2**10}


def torchrun(machine: Machine, *arguments: object) -> Process:
    address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return machine.start(sys.executable, "-m", "torch.distributed.run", *address, *arguments)


def doctor(machine: Machine) -> str:
    query = ["--query-gpu=index,name,driver_version,memory.used,memory.total", "--format=csv,noheader,nounits"]
    listed = machine.start("nvidia-smi", *query).finish().output.splitlines()
    by_index = {row[0]: row[1:] for row in csv.reader(listed, skipinitialspace=True)}
    job = machine.start(LAUNCHER, "doctor", "--collectives").finish(None)
    said = re.sub(r"\s{2,}", " ", job.output)  # With each check on one line.
    gpus = re.findall(r"^\w+ GPU (\d+) (.*?), ([\d.]+) (\w+) of ([\d.]+) (\w+) in use", said, re.MULTILINE)
    if len(gpus) != machine.gpus:
        raise job.failure(f"it describes {len(gpus)} GPUs, and PyTorch sees {machine.gpus}")
    for index, name, used, used_unit, total, total_unit in gpus:
        its_name, driver, its_used, its_total = by_index[index]
        gaps = [float(used) * MIB[used_unit] - float(its_used), float(total) * MIB[total_unit] - float(its_total)]
        if name != its_name or f"ok Driver {driver}," not in said or max(map(abs, gaps)) > 128:
            raise job.failure(f"it disagrees with nvidia-smi, which says {by_index[index]}")
    timed = re.search(rf"^ok PyTorch {machine.backend} 16 MiB.*", said, re.MULTILINE | re.IGNORECASE)
    if not timed or "\nok CUDA " not in said or "\nok PyTorch Gloo 16 MiB" not in said:
        raise job.failure("it did not start CUDA and time PyTorch's all-reduces")
    # They may be true of the machine, so the reader must judge them.
    complaints = re.findall(r"^(?:PROBLEM|warning) .*", said, re.MULTILINE)
    return "\n".join([f"agrees with nvidia-smi on driver {driver}; its complaints: {len(complaints)}", *complaints])


def nvml_start(machine: Machine) -> str:
    def median_start(**variables: object) -> float:
        def one_start() -> float:
            start = time.perf_counter()
            machine.start(LAUNCHER, "--log-dir=/dev/null", "--nproc-per-node=1", "true", **variables).finish()
            return time.perf_counter() - start

        return statistics.median(one_start() for _ in range(5)) * 1000

    machine.launch("true").finish().find(r"with (\d+ )?GPU")
    (machine.folder / "libnvidia-ml.so.1").touch()  # It cannot be loaded, as on a machine with no driver.
    without, usual = median_start(LD_LIBRARY_PATH=machine.folder), median_start()
    return f"NVML adds {usual - without:.0f} ms to a job of {without:.0f} ms (medians of 5)"


def same_weights(ranks: int, machine: Machine) -> str:
    line = [f"--nproc-per-node={ranks}", WORKER, "train"]
    jobs = [machine.launch(*line).finish(), torchrun(machine, *line).finish()]
    ours, theirs = (re.findall(r"weights (\w+ on \w+)", job.output) for job in jobs)
    if len(ours) != ranks or len(set(ours)) != 1 or ours != theirs:
        raise Failed(f"the weights differ: {ours} under ddplaunch, and {theirs} under torchrun")
    return f"the same weights as under torchrun: {ours[0]}"


def restart(start: str, machine: Machine) -> str:
    line = ["--max-restarts=1", WORKER, "restart"]
    flags = ["--preload=torch,torch._dynamo"] if start == "warm" else []
    job = (torchrun(machine, *line) if start == "torchrun" else machine.launch(*flags, *line)).finish()
    killed = job.find(r"^killed (\S+) holding (\d+)")
    stepped = job.find(rf"^stepped (\S+) {'warm' if start == 'warm' else 'cold'}")
    seconds = float(stepped[1]) - float(killed[1])
    return f"{seconds:.2f} s from the kill of a rank that held {int(killed[2]) / 2**30:.1f} GiB to the next step"


def hang(scenario: str, call: str, machine: Machine) -> str:
    job = machine.launch("--hang-timeout=15", "--nproc-per-node=2", WORKER, scenario).finish(124)
    job.find(r"job failed: rank 1 \(.*\) hung")
    job.find(r"^ +rank 1 .* in save_model$")
    job.find("ause: the job waits for rank 1")
    return job.find(rf"^ +rank 0 \(.*?\) +(.*waiting in {call}.*)")[1]


def slow_rank(scenario: str, machine: Machine) -> str:
    job = machine.launch("--preload=torch,torch._dynamo", "--nproc-per-node=2", WORKER, scenario)
    note = job.expect(r"note: (.* the others waiting.*)")[1]
    if not note.startswith("rank 1 ") or (scenario == "slow-cpu" and "in augment" not in note):
        raise job.failure("it names the wrong rank or line")
    return note


def error(scenario: str, ranks: int, cause: str, machine: Machine) -> str:
    """Keeps rank 0's stderr under the name that tests/gpu/errors has for it."""
    line = [f"--nproc-per-node={ranks}", "--tee=2", WORKER, scenario]
    # By default the watchdog waits a minute for other ranks to save their flight records.
    job = machine.launch(
        *line, TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC=1000, TORCH_FR_DUMP_TEMP_FILE=machine.folder / "trace"
    )
    try:
        job.finish(None)
    finally:
        for log in machine.folder.glob("*/attempt_0/0/stderr.log"):
            (machine.logs / "errors").mkdir(exist_ok=True)
            shutil.copy(log, machine.logs / "errors" / f"{scenario}.txt")
    if "frame #" in job.find(r"(?s)job failed: .*")[0]:
        raise job.failure("the report quotes a C++ backtrace")
    return job.find(rf"ause: (.*(?:{cause}).*)")[1]


CHECKS: dict[str, Check] = {
    "doctor": doctor,
    "nvml-start": nvml_start,
    "ddp-1": partial(same_weights, 1),
    "ddp-2": partial(same_weights, 2),
    "restart-warm": partial(restart, "warm"),
    "restart-cold": partial(restart, "cold"),
    "restart-torchrun": partial(restart, "torchrun"),
    "hang-item": partial(hang, "hang-item", "all_reduce"),
    "hang-barrier": partial(hang, "hang-barrier", "barrier"),
    **{name: partial(slow_rank, name) for name in ("slow-gpu", "slow-cpu", "slow-fsdp")},
    "error-watchdog": partial(error, "watchdog", 2, "rank 1 never arrived"),
    "error-early-exit": partial(error, "early-exit", 2, "rank 1 left|rank 1 never arrived"),
    "error-memory": partial(error, "out-of-memory", 1, "memory ran out"),
    "error-duplicate": partial(error, "duplicate-gpu", 2, "the same GPU"),
    "error-ordinal": partial(error, "bad-ordinal", 1, "a GPU that it does not see"),
}
