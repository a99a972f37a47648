"""Kills a rank, a node or a whole training job at random moments, and judges how the run goes on."""

import contextlib
import hashlib
import os
import random
import re
import signal
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path

from support.jobs import BUILD, DDPLAUNCH, PATIENCE, ROOT, until

WORKERS = ROOT / "tests/checkpoints/workers"
RELAUNCHES = 2  # Of torchrun, after each fault.


@dataclass(frozen=True)
class Program:
    name: str
    pattern: str
    script: str = ""  # Empty for ./train, which finds its own checkpoint and saves after each of its epochs.
    steps: int = 60

    def command(self):
        if self.script:
            return [WORKERS / self.script, self.pattern]
        return ["sh", "-c", 'exec "$0" --epochs "$1" --checkpoint-dir out >> journal', BUILD / "bin/train", self.steps]


PROGRAMS = [
    Program("torch.save, numbered", "out/step-*.pt", "with_torch_save.py"),
    Program("torch.save, one file", "out/ckpt.pt", "with_torch_save.py"),
    Program("Trainer", "out/checkpoint-*", "with_trainer.py"),
    Program("Lightning", "out/step=*.ckpt", "with_lightning.py"),
    Program("dcp.save", "out/step-*", "with_dcp.py"),
    Program("dcp.async_save", "out/async-*", "with_dcp.py"),
    Program("./train", "out/train.ckpt", steps=100),
]


@dataclass(frozen=True)
class Fault:
    target: str  # rank, node or job
    victim: int
    after: float  # The share of the steps that comes first.
    in_save: bool
    delay: int  # In looks a millisecond apart, which count only during a save if it is to be in one.


def plan_faults(seed, nodes, count):
    chance = random.Random(seed)
    targets = ["rank", "job"] if nodes == 1 else ["rank", "node", "node", "job"]
    in_save = chance.sample([index % 2 == 0 for index in range(count)], count)
    return [
        Fault(
            chance.choice(targets),
            chance.randrange(2),
            (index + chance.random()) / count * 0.6,
            in_save[index],
            chance.randint(1, 12 if in_save[index] else 60),
        )
        for index in range(count)
    ]


@dataclass
class Result:
    faults: list = field(default_factory=list)  # Each as its target, and whether a save was being written.
    problems: set = field(default_factory=set)
    weights: set = field(default_factory=set)
    lost_majority: int = 0
    output: str = ""


class Run:
    """ddplaunch restarts its workers itself, and is started again only where it was killed. torchrun runs in the loop
    that its users write, since it cannot outlive its first node."""

    def __init__(self, lab, environment, program, nodes, launcher):
        self.folder, self.program, self.launcher = lab.folder, program, launcher
        self.hosts = lab.add_hosts(*"ab"[:nodes])
        for host in self.hosts:
            host.set_hosts_file("\n".join(f"{each.address()} {each.name}" for each in self.hosts))
            host.environment |= environment | {"GLOO_SOCKET_IFNAME": "eth0", "OMP_NUM_THREADS": 1}
            host.prefix += ["env", f"--chdir={lab.folder}"]
        (self.folder / "journal").touch()
        self.jobs, self.earlier_jobs = {}, []
        self.relaunches = 0
        self.result = Result()

    def start(self, host):
        nodes, script = len(self.hosts), self.program.script
        flags = [f"--nnodes={nodes}", f"--nproc-per-node={2 // nodes}"]
        if self.launcher == "ddplaunch":
            flags += ["--rdzv-endpoint=a"] * (nodes - 1) + ["--max-restarts=5", "--checkpoints", self.program.pattern]
            flags += ["--resume-with", "--resume ${checkpoint}"] if script else []
            command = [DDPLAUNCH, *flags, *self.program.command()]
        else:
            flags += [f"--node-rank={self.hosts.index(host)}", "--master-addr=a"] + ([] if script else ["--no-python"])
            command = [host.environment["PYTHON_EXEC"], "-m", "torch.distributed.run", *flags, *self.program.command()]
            command += ["--resume=latest"] if script else []
        self.earlier_jobs += [self.jobs[host]] if host in self.jobs else []
        self.jobs[host] = host.spawn(*command)

    def replace(self, hosts):
        for number in (signal.SIGSTOP, signal.SIGKILL):  # As a power cut would, this lets no process see another die.
            for host in hosts:
                host.signal_all(number)
        for host in hosts:
            until(lambda host=host: host.signal_all(signal.SIGKILL) or not host.processes(), "the host's end")
            self.jobs[host].process.wait()
        for host in hosts:
            self.start(host)

    def journal(self):
        text = (self.folder / "journal").read_text()
        text = re.sub(r"^epoch (\d+) .*", r"step \1\nsaved \1 by 0\nsaved \1 by 1", text, flags=re.MULTILINE)
        text = re.sub(r"training on.*\n(?:resumed after epoch (\d+).*\n)?", r"resumed 0\1\n", text)
        return text.splitlines()

    def has_ended(self):
        """Starts torchrun again if it has failed, and both of ddplaunch's nodes where the manual says to."""
        if any("has no job that this node could join yet" in job.err for job in self.jobs.values()):
            self.result.lost_majority += 1
            self.replace(self.hosts)
        statuses = [job.process.poll() for job in self.jobs.values()]
        if None in statuses and (self.launcher == "ddplaunch" or not any(statuses)):
            return False
        if not any(statuses) or self.relaunches == 0:
            return None not in statuses
        self.relaunches -= 1
        with contextlib.suppress(subprocess.TimeoutExpired):  # A node may be in a start that the other has given up.
            for job in self.jobs.values():
                job.process.wait(5)
        self.replace(self.hosts)
        return False

    def step_since(self, line):
        """That of an attempt which has begun after that line of the journal."""
        lines = self.journal()[line:]
        starts = [index for index, text in enumerate(lines) if text.startswith("resumed")]
        steps = [int(text[5:]) for text in lines[starts[-1] :] if text.startswith("step")] if starts else []
        return steps[-1] if steps else None

    def ranks(self):
        found = {}
        for pid in (pid for host in self.hosts for pid in host.processes()):
            with contextlib.suppress(OSError):
                if rank := re.search(rb"\0RANK=(\d)\0", b"\0" + Path(f"/proc/{pid}/environ").read_bytes()):
                    found.setdefault(int(rank[1]), pid)
        return found

    def is_saving(self, pids):
        for pid in pids:
            with contextlib.suppress(OSError):
                for link in os.scandir(f"/proc/{pid}/fd"):
                    path = os.readlink(link)
                    if path.startswith((f"{self.folder}/out/", f"{self.folder}/tmp")):
                        return True
        return False

    def inflict(self, fault, line):
        def is_due():
            return self.has_ended() or (self.step_since(line) or -1) >= fault.after * self.program.steps

        until(is_due, f"the moment of {fault}")
        ranks, looks, in_save = self.ranks(), 0, False
        if len(ranks) < 2:
            return
        hosts = [self.hosts[fault.victim]] if fault.target == "node" else self.hosts
        everyone = [pid for host in hosts for pid in host.processes()]
        victims = [ranks[fault.victim]] if fault.target == "rank" else everyone
        deadline = time.monotonic() + PATIENCE
        while looks < fault.delay:
            if self.has_ended() or time.monotonic() > deadline:
                return
            time.sleep(0.001)
            in_save = self.is_saving(ranks.values())
            looks += in_save == fault.in_save
        for pid in victims:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL if fault.target == "rank" else signal.SIGSTOP)
        self.result.faults.append((fault.target, in_save))
        self.relaunches = RELAUNCHES if self.launcher == "torchrun" else 0
        if fault.target != "rank":
            self.replace(hosts)

    def go(self, faults):
        for host in self.hosts:
            self.start(host)
        line = 0
        for fault in faults:
            self.inflict(fault, line)
            line = len(self.journal())
        until(self.has_ended, "the run's end")
        self.judge()
        return self.result

    def judge(self):
        result, lines = self.result, self.journal()
        result.output = "\n".join(map(repr, [*self.earlier_jobs, *self.jobs.values()]))
        if any(job.process.poll() != 0 for job in self.jobs.values()):
            result.problems.add("did not finish")
        if "could not load" in lines:
            result.problems.add("loaded a torn checkpoint")
        savers, complete = {}, 0
        for words in map(str.split, lines):
            if words[0] == "saved":
                savers.setdefault(int(words[1]), set()).add(words[3])
                complete = max(complete, int(words[1]) * (len(savers[int(words[1])]) == 2))
            if words[0] == "resumed":
                savers.clear()
                if int(words[1]) < complete:
                    result.problems.add("lost a complete checkpoint")
        result.weights = {line[8:] for line in lines if line.startswith("weights")}
        if not self.program.script:
            result.weights = {hashlib.sha256((self.folder / self.program.pattern).read_bytes()).hexdigest()[:16]}
