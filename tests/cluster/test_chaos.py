"""`train` on five hosts under random faults. DDP_CHAOS_FAULTS and DDP_CHAOS_SEED choose the run."""

import collections
import contextlib
import os
import random
import re
import signal
import time

from support.cluster import EXCLUSIVE, assert_no_overlap
from support.jobs import BUILD, PATIENCE, alive, until
from support.training import accuracy

FAULTS = int(os.environ.get("DDP_CHAOS_FAULTS", 12))
SEED = int(os.environ.get("DDP_CHAOS_SEED", 0))
KINDS = ["kill worker", "kill agent", "kill coordinator", "stop worker", "stop agent", "stop coordinator",
         "cut agent off", "cut coordinator off", "cut one way", "split", "stall"]  # fmt: skip

# It goes on without end until it is told, and then adds 20 epochs to those saved.
WORKER = f"""{EXCLUSIVE}
    echo "rank $RANK of $WORLD_SIZE attempt $DDP_ATTEMPT pid $$"
    [ -e end ] || exec "$@" --epochs 100000000
    saved=$(env -i "$@" --epochs 1 | grep -o 'after epoch [0-9]*')
    exec "$@" --epochs $((${{saved##* }} + 20))"""
TRAIN = [BUILD / "bin/train", "--checkpoint-dir", "saved"]


class Chaos:
    def __init__(self, cluster):
        self.hosts = list(cluster.hosts.values())
        self.random = random.Random(SEED)
        self.jobs = {}
        self.ended = []
        self.launches = 0

    def start_missing(self):
        """Each launcher gets a host name of its own, or the job would soon exclude every machine for its faults."""
        for host in self.hosts:
            if host in self.jobs and self.jobs[host].process.poll() is None:
                continue
            if host in self.jobs:
                self.ended.append(self.jobs[host].finish(None))
                assert self.ended[-1].status == -signal.SIGKILL or "excluded" in self.ended[-1].err, self.ended[-1]
            self.launches += 1
            name = f"{host.name}{self.launches}"
            host.set_hosts_file(f"127.0.1.1 {name}")
            host.configure(f"hostname {name}")
            endpoints = ",".join(each.address() for each in self.hosts)
            # A launcher that finds no job at the endpoint must not start one before the running job has found it.
            last_call = 0 if self.launches == 1 else 1000
            conf = f"last_call_timeout={last_call},keep_alive_interval=1,keep_alive_max_attempt=5"
            self.jobs[host] = host.start(
                "--nnodes=2:5", f"--rdzv-endpoint={endpoints}", f"--rdzv-conf={conf}", "--max-restarts=100000",
                "--max-restart-delay=0", "--shutdown-timeout=1", "sh", "-c", WORKER, "worker", *TRAIN,
                env={"DDP_SECRET": "chaos", "DDP_TIMEOUT": 8},
            )  # fmt: skip

    def group(self):
        """The last attempt, its size, the pid of each host's worker, and whether it has saved an epoch."""
        starts = {}
        for host, job in self.jobs.items():
            out = job.raw["out"]
            if match := re.match(rb"rank \d+ of (\d+) attempt (\d+) pid (\d+)\n", out[max(out.rfind(b"rank "), 0) :]):
                starts[host] = (*map(int, match.groups()), b"\nepoch " in match.string)
        attempt = max((start[1] for start in starts.values()), default=-1)
        members = {host: start for host, start in starts.items() if start[1] == attempt}
        size = max((start[0] for start in members.values()), default=0)
        return (
            attempt,
            size,
            {host: start[2] for host, start in members.items()},
            any(start[3] for start in members.values()),
        )

    def await_training(self, least_nodes, after_attempt=-1, mend=False):
        deadline = time.monotonic() + PATIENCE
        while True:
            if mend:
                self.start_missing()
            attempt, size, workers, has_saved = self.group()
            if (
                attempt > after_attempt
                and len(workers) == size >= least_nodes
                and has_saved
                and all(map(alive, workers.values()))
            ):
                return attempt, workers
            assert time.monotonic() < deadline, "\n".join(f"{host.name}: {job!r}" for host, job in self.jobs.items())
            time.sleep(0.02)

    def coordinator(self, members):
        """The host that most of them have dialled. A deposed one may still hold its own ends of old connections."""
        dialled = collections.Counter()
        for host in members:
            ports = {place.rpartition(":")[2] for place in host.listening()}
            lines = host.spawn("ss", "-Htnp", "state", "established").finish().lines
            ends = [line.split()[2:4] for line in lines if f"pid={self.jobs[host].pid}," in line]
            dialled.update({peer.rpartition(":")[0] for own, peer in ends if own.rpartition(":")[2] not in ports})
        return max(self.hosts, key=lambda host: dialled[host.address()])

    def strike(self, kind):
        """Returns once the job trains again in spite of the fault, which is then undone."""
        attempt, workers = self.await_training(5 if kind == "split" else 4, mend=True)
        coordinator = self.coordinator(workers)
        others = [host for host in workers if host is not coordinator]
        host = (
            coordinator if "coordinator" in kind else self.random.choice(others if "agent" in kind else list(workers))
        )
        job = self.jobs[host]
        with contextlib.ExitStack() as undo:
            if kind.endswith("worker"):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(workers[host], signal.SIGKILL if kind == "kill worker" else signal.SIGSTOP)
            elif kind.startswith("kill"):
                job.signal(signal.SIGKILL)
            elif kind.startswith(("stop", "stall")):
                job.signal(signal.SIGSTOP)
                undo.callback(job.signal, signal.SIGCONT)
            else:
                side = {host, self.random.choice(self.hosts)} if kind == "split" else {host}
                incoming = kind != "cut one way" or self.random.random() < 0.5
                for each in side:
                    each.ignore(set(self.hosts) - side, incoming, kind != "cut one way" or not incoming)
                    undo.callback(each.heal)
            if kind == "stall":
                time.sleep(self.random.uniform(0, 6))  # Around the length of a lease.
            else:
                self.await_training(2, after_attempt=attempt)


def test_train_finishes_and_leaves_nothing_behind(cluster):
    temporary = cluster.folder / "tmp"
    temporary.mkdir()
    for host in cluster.hosts.values():
        host.environment["TMPDIR"] = temporary
        host.configure("mount -t tmpfs tmpfs /dev/shm")
    chaos = Chaos(cluster)
    kinds = [kind for _ in range(0, FAULTS, len(KINDS)) for kind in chaos.random.sample(KINDS, len(KINDS))][:FAULTS]
    started = time.monotonic()
    for kind in kinds:
        chaos.strike(kind)

    _, workers = chaos.await_training(5, mend=True)
    (cluster.folder / "end").touch()
    os.kill(min(workers.values()), signal.SIGKILL)
    (score,) = [accuracy(job) for job in chaos.jobs.values() if "test accuracy" in job.finish().out]
    assert score >= 95
    assert_no_overlap(cluster.folder)
    resumed = chaos.hosts[0].spawn(*TRAIN, "--epochs", 1).finish()
    assert accuracy(resumed) == score
    assert os.listdir(cluster.folder / "saved") == ["train.ckpt"]
    for host in chaos.hosts:
        until(lambda host=host: not host.processes(), "every process to end")
        assert host.listening() == []
        assert host.spawn("ls", "-A", "/dev/shm").finish().out == ""
    # A launcher keeps its logs if it fails or is excluded, which it says, and once it has restarted its workers.
    said = "".join(job.err for job in chaos.ended)
    for folder in temporary.iterdir():
        assert folder.name in said or '"restarting"' in next(folder.glob("*/events.jsonl")).read_text()

    epochs = resumed.expect(r"resumed after epoch (\d+)")[0]
    print(
        f"\nseed {SEED}, {len(kinds)} faults in {time.monotonic() - started:.0f} s: {dict(collections.Counter(kinds))}"
    )
    print(f"{chaos.group()[0] + 1} attempts, {chaos.launches} launchers, {epochs} epochs, accuracy {score}%")
