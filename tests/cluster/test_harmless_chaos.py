"""A Gloo job under faults that end no process, in each form, with ddplaunch and with torchrun side by side.

DDP_CHAOS_SECONDS lists how long a fault lasts, and each fault then gets jobs of its own. Without it, one set of jobs
meets all faults in a row, for a few seconds each and with a keep-alive time to match.
"""

import contextlib
import os
import signal
import time
from pathlib import Path

import pytest

from support.jobs import DDPLAUNCH, PATIENCE

SECONDS = [int(word) for word in os.environ.get("DDP_CHAOS_SECONDS", "").split()]
TRAIN = Path(__file__).parent / "workers/train_until_told.py"
PORT = 29400
# The number of nodes, --nnodes, and whether the rest are still MIN without one.
FORMS = {
    "static": (2, "2", False),
    "fixed": (2, "2", False),
    "2:3 on two": (2, "2:3", False),
    "2:3 on three": (3, "2:3", True),
}
FAULTS = ["network stalls", "node is cut off", "job is suspended", "launcher is frozen", "connections are reset",
          "log folder is frozen", "log folder is full"]  # fmt: skip
SILENCE_ONE_NODE = {"node is cut off", "launcher is frozen", "connections are reset"}


class TrainingJob:
    def __init__(self, lab, frozen_folder, launcher, form):
        self.launcher, self.form = launcher, form
        count, self.nnodes, self.may_regroup = FORMS[form]
        self.hosts = [lab.add_host(f"host{len(lab.hosts)}") for _ in range(count)]
        self.end = lab.folder / f"end-{self.hosts[0].name}"
        self.logs = []
        for host in self.hosts:
            host.set_hosts_file("\n".join(f"{each.address()} {each.name}" for each in self.hosts))
            backing = lab.folder / f"{host.name}.backing"
            host.configure(f"mkdir {backing}; mount -t tmpfs -o size=1m logs {backing}")
            self.logs.append(frozen_folder(host, host.name))

    def start(self, python):
        program = [DDPLAUNCH] if self.launcher == "ddplaunch" else [python, "-m", "torch.distributed.run"]
        conf = [f"last_call_timeout={120 if len(self.hosts) == 3 else 1}"]
        if not SECONDS and self.launcher == "ddplaunch":
            conf.append("keep_alive_interval=0.25,keep_alive_max_attempt=2")
        head = self.hosts[0].name
        self.nodes = []
        for rank, (host, logs) in enumerate(zip(self.hosts, self.logs)):
            meet = ["--rdzv-backend=c10d", f"--rdzv-endpoint={head}:{PORT}", "--rdzv-id=1"]
            if self.form == "static":
                meet = [f"--node-rank={rank}", f"--master-addr={head}", f"--master-port={PORT}"]
            line = [f"--nnodes={self.nnodes}", *meet, f"--rdzv-conf={','.join(conf)}", f"--log-dir={logs.path}"]
            env = {"PYTHON_EXEC": python, "OMP_NUM_THREADS": 1}
            self.nodes.append(host.spawn(*program, *line, TRAIN, self.end, env=env))

    def strike(self, fault, undo):
        last = self.hosts[-1]
        if fault in ("network stalls", "node is cut off"):
            for host in self.hosts if fault == "network stalls" else [last]:
                host.black_hole()
                undo.callback(host.heal)
        elif fault == "job is suspended":
            for host in self.hosts:
                undo.enter_context(host.suspended())
        elif fault == "launcher is frozen":
            self.nodes[-1].signal(signal.SIGSTOP)
            undo.callback(self.nodes[-1].signal, signal.SIGCONT)
        elif fault == "connections are reset":
            self.hosts[0].reject(PORT)
            undo.callback(self.hosts[0].heal)
        for host, logs in zip(self.hosts, self.logs):
            if fault == "log folder is frozen":
                logs.freeze()
                undo.callback(logs.thaw)
            elif fault == "log folder is full":
                host.configure(f"! cat /dev/zero > {logs.backing}/filler 2>/dev/null")
                undo.callback(host.configure, f"rm {logs.backing}/filler")

    def steps(self):
        return [node.out.count("step") for node in self.nodes]

    def await_training(self):
        """Returns when every node has taken further steps, or one has ended, or the job seems to hang."""
        before, deadline = self.steps(), time.monotonic() + PATIENCE
        while time.monotonic() < deadline and all(node.process.poll() is None for node in self.nodes):
            if all(now > then + 1 for now, then in zip(self.steps(), before)):
                return
            time.sleep(0.1)

    def outcome(self):
        self.end.touch()
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline and not any(statuses := [node.process.poll() for node in self.nodes]):
            if None not in statuses:
                return "goes on" if all(node.out.count("starts") == 1 for node in self.nodes) else "regroups"
            time.sleep(0.1)
        return "fails" if any(statuses) else "hangs"


RUNS = [pytest.param([fault], length, id=f"{fault}, {length} s") for length in SECONDS for fault in FAULTS]


@pytest.mark.parametrize(("faults", "seconds"), RUNS or [pytest.param(FAULTS, 3, id="all, briefly")])
def test_a_healthy_job_comes_to_no_harm(lab, frozen_folder, torch_python, faults, seconds):
    kinds = [(launcher, form) for form in FORMS for launcher in ("ddplaunch", "torchrun")]
    if not SECONDS:
        kinds = [("ddplaunch", "static"), ("torchrun", "static"), ("ddplaunch", "2:3 on two")]
    jobs = [TrainingJob(lab, frozen_folder, *kind) for kind in kinds]
    try:
        for job in jobs:
            job.start(torch_python)
            for node in job.nodes:
                node.expect("step")
        for fault in faults:
            with contextlib.ExitStack() as undo:
                for job in jobs:
                    job.strike(fault, undo)
                time.sleep(seconds)
            for job in jobs:
                job.await_training()
        outcomes = {job: job.outcome() for job in jobs}
    finally:
        for host in lab.hosts:
            host.signal_all(signal.SIGKILL)  # torchrun leaves its workers behind when it is killed.

    print(f"\n{', '.join(faults)} for {seconds} s")
    for job, outcome in outcomes.items():
        print(f"  {job.form:<13} {job.launcher:<10} {outcome}")
    for job, outcome in outcomes.items():
        may_regroup = job.may_regroup and SILENCE_ONE_NODE.intersection(faults)
        assert job.launcher == "torchrun" or outcome == "goes on" or (outcome == "regroups" and may_regroup), job.nodes
