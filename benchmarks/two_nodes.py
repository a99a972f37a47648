"""Two nodes in namespaces of their own, joined by a link of limited rate, and the same program on them under ddplaunch
and under Open MPI."""

import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from measures import Command, Figures, output_of, running

ADDRESSES = ("10.88.0.1", "10.88.0.2")
RATE = "1gbit"


@contextmanager
def two_nodes() -> Iterator[list[list[str]]]:
    """Gives the words that run a command on each."""
    with ExitStack() as stack:
        holders = []
        for _ in ADDRESSES:
            holder = stack.enter_context(running(["unshare", "--net", "--uts", "sh", "-c", "echo; exec cat"]))
            assert holder.stdin and holder.stdout
            stack.callback(holder.stdin.close)
            holder.stdout.readline()
            holders.append(holder.pid)
        nodes = [["nsenter", f"--target={pid}", "--net", "--uts"] for pid in holders]
        output_of([*nodes[0], *f"ip link add eth0 type veth peer name eth0 netns {holders[1]}".split()])
        for number, (node, address) in enumerate(zip(nodes, ADDRESSES)):
            # The bucket is smaller than the kernel's large packets, so they are cut into frames as on a wire.
            script = f"""hostname node{number}; ip link set lo up; ip link set eth0 addrgenmode none up
                ip address add {address}/24 dev eth0
                tc qdisc add dev eth0 root tbf rate {RATE} burst 32kb limit 8mb"""
            subprocess.run([*node, "sh", "-ec", script], check=True)
        yield nodes


def figures(output: str, size: int) -> Figures:
    microseconds, link_bytes = map(float, output.split())
    return microseconds, link_bytes / size


def with_ddplaunch(launcher: Command, program: str, ranks_each: int, size: int) -> Figures:
    def command(node_rank: int) -> list[str]:
        meeting = ["--nnodes=2", f"--node-rank={node_rank}", f"--master-addr={ADDRESSES[0]}"]
        return [*launcher, *meeting, f"--nproc-per-node={ranks_each}", program, "all-reduce", str(size)]

    with two_nodes() as nodes, running([*nodes[1], *command(1)]):
        return figures(output_of([*nodes[0], *command(0)]), size)


def with_open_mpi(program: str, ranks_each: int, size: int) -> Figures:
    with two_nodes() as nodes, tempfile.TemporaryDirectory() as folder:
        login = Path(folder, "login")
        login.write_text(f'#!/bin/sh\nshift\nexec {shlex.join(nodes[1])} sh -c "$*"\n')
        login.chmod(0o755)
        # Each node takes the machine's cores for its own, and its ranks would then spin on cores that others need.
        is_crowded = 2 * ranks_each > len(os.sched_getaffinity(0))
        settings = {"plm_rsh_agent": login, "mpi_yield_when_idle": int(is_crowded), "rtc_hwloc_vmhole": "none"}
        options = [word for name, value in settings.items() for word in ("--mca", name, str(value))]
        hosts = ",".join(f"{address}:{ranks_each}" for address in ADDRESSES)
        mpirun = ["mpirun.openmpi", "--allow-run-as-root", "--bind-to", "none", "--host", hosts, *options]
        return figures(output_of([*nodes[0], *mpirun, program, "all-reduce", str(size)]), size)
