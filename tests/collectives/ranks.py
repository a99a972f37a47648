"""Starts the ranks of a job from the standard variables, with no launcher."""

import pytest

from support.jobs import BUILD, TEST_BIN, free_port

WORKER = TEST_BIN / "collectives-worker"
TRAIN = BUILD / "bin/train"
BENCH = BUILD / "bin/ddp-bench"
DOUBLES = TEST_BIN / "gpu-doubles"

BACKENDS = ["shared_memory", "gloo", "nccl"]


def variables_for(backend):
    """What makes a job on this machine use that back end. NCCL and CUDA are the test doubles."""
    if backend == "gloo":
        return {"DDP_HOST_BACKEND": "gloo"}
    if backend == "nccl":
        if not DOUBLES.exists():
            pytest.skip("built without CUDA or NCCL")
        return {"LD_LIBRARY_PATH": DOUBLES, "CUDA_VISIBLE_DEVICES": "0,1,2,3,4,5", "DDP_TEST_GPU_HAS_FP8": 1}
    return {}


def on_nodes(layout):
    """For `per_rank`: "aab" puts two ranks on one node and the third on another."""
    return lambda rank: {"GROUP_RANK": layout[rank]}


def memory_for(backend):
    return "device" if backend == "nccl" else "host"


def rank_variables(rank, size, port):
    return {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": size, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}


def fields(line):
    """Reads the worker's "rank=0 size=2 ..."."""
    return dict(field.split("=", 1) for field in line.split())


class Ranks:
    def __init__(self, shell):
        self.shell = shell

    def start(self, size, command, variables=None, per_rank=lambda rank: {}):
        port = free_port()
        return [
            self.shell.spawn(*command, env=rank_variables(rank, size, port) | (variables or {}) | per_rank(rank))
            for rank in range(size)
        ]

    def run(self, *arguments, status=0, victims=(), **options):
        """Returns all ranks but the victims, once they have ended with that status."""
        jobs = [job.finish(None) for rank, job in enumerate(self.start(*arguments, **options)) if rank not in victims]
        assert all(job.status == status for job in jobs), "\n".join(map(repr, jobs))
        return jobs

    def alone(self, command, variables=None, status=0):
        return self.shell.spawn(*command, env=variables).finish(status)

    def scenario(self, backend, size, name, *arguments, victims=(), **more):
        """Runs one of the worker's scenarios, which check themselves."""
        command = [WORKER, name, memory_for(backend), *arguments]
        return self.run(size, command, variables_for(backend) | more, victims=victims)

    def across_nodes(self, layout, name, memory, *arguments, victims=(), **more):
        variables = variables_for("nccl" if memory == "device" else None) | more
        return self.run(len(layout), [WORKER, name, memory, *arguments], variables, on_nodes(layout), victims=victims)
