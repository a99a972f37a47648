"""The C++ library on NCCL. The worker's scenarios are those of tests/collectives, and check themselves."""

import json
from functools import partial

from machine import FOLDER, Check, Failed, Machine, Process, Skipped, free_port

PROGRAMS = FOLDER / "library"


def variables(machine: Machine) -> dict[str, object]:
    if machine.why_no_library:
        raise Failed(machine.why_no_library)
    fp8 = {"DDP_TEST_GPU_HAS_FP8": 1} if machine.has_fp8 else {}
    return {"LD_LIBRARY_PATH": machine.library_path, "DDP_TIMEOUT": 60, **fp8}


def run_ranks(machine: Machine, size: int, *command: object, victim: int = -1, **more: object) -> Process:
    """With no launcher, which would stop the survivors of a fault. Returns rank 0 once all but the victim succeed."""
    shared = variables(machine) | more | {"WORLD_SIZE": size, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    ranks = []
    for rank in range(size):
        own_host = {"NCCL_HOSTID": f"gpu-check-{rank}"} if machine.gpus < size else {}
        ranks.append(machine.start(*command, RANK=rank, LOCAL_RANK=rank, **shared, **own_host))
    for rank, process in enumerate(ranks):
        if rank != victim:
            process.finish()
    return ranks[0]


def placement(machine: Machine, size: int) -> str:
    return f"world size {size}, {'sharing a GPU over sockets' if machine.gpus < size else 'a GPU for each rank'}"


def scenario(size: int, name: str, arguments: list[object], machine: Machine, victim: int = -1, **more: object) -> str:
    run_ranks(machine, size, PROGRAMS / "collectives-worker", name, "device", *arguments, victim=victim, **more)
    return placement(machine, size)


def conformance(size: int, machine: Machine) -> str:
    return scenario(size, "conformance", [size, 45 if machine.quick else 270], machine)


def huge(machine: Machine) -> str:
    if machine.quick:
        raise Skipped("--quick")
    return scenario(2, "huge", [], machine)


def train(machine: Machine) -> str:
    alone = machine.launch(PROGRAMS / "train", **variables(machine)).finish()
    for job in (alone, run_ranks(machine, 2, PROGRAMS / "train")):
        job.find("training on GPUs")
        accuracy = job.find(r"test accuracy: (9[5-9]|100)\.\d%")[0]
    return accuracy


def cost(machine: Machine) -> str:
    """Ranks that share a GPU wait for their turns on it, which would hide the cost."""
    size = min(machine.gpus, 8)
    sizes = ["--min-bytes=1K", f"--max-bytes={'1M' if machine.quick else '32M'}", "--factor=32"]
    line = ["--memory=device", "--collectives=all_reduce", "--beside-nccl", "--json", *sizes]
    job = run_ranks(machine, size, PROGRAMS / "ddp-bench", *line)
    rows = json.loads(job.find(r"(?s)^\{.*\}")[0])["results"]
    costs = [f"{row['bytes']} B: {row['time_us']:.0f} us, bare NCCL {row['nccl_time_us']:.0f} us" for row in rows]
    return "\n".join([f"all_reduce, {placement(machine, size)}", *costs])


CHECKS: dict[str, Check] = {
    "conformance-1": partial(conformance, 1),
    "conformance-3": partial(conformance, 3),
    "fp8-average": partial(scenario, 1, "average-fp8", []),
    "peer-killed": partial(scenario, 3, "lose-peer", ["kill", 1, "all_reduce"], victim=1),
    "peer-exited": partial(scenario, 3, "lose-peer", ["return", 1, "all_reduce"], victim=1),
    "peer-frozen": partial(scenario, 3, "lose-peer", ["stop", 1, "all_reduce"], victim=1),
    "blocked-on-stream": partial(scenario, 2, "block-in-cuda", [], victim=1),
    "blocked-in-free": partial(scenario, 2, "block-in-cuda", ["free"], victim=1),
    "train": train,
    "cost": cost,
    "helpers": partial(scenario, 3, "helpers", ["."]),
    "own-communicator": partial(scenario, 3, "own-communicator", [], DDP_DEVICE_BACKEND="none"),
    "graphs-1": partial(scenario, 1, "graphs", []),
    "graphs-3": partial(scenario, 3, "graphs", []),
    "graph-peer-killed": partial(scenario, 3, "graphs", ["lose-peer"], victim=1),
    "frozen-before-connecting": partial(scenario, 2, "fail-before-first-call", ["stop"], victim=1),
    "disagreement": partial(scenario, 3, "disagree", ["length"], DDP_CHECK_CALLS=1),
    "huge-buffer": huge,
}
