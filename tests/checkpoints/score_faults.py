"""Prints the table of docs/guides/checkpoints.md. scripts/checkpoint-faults runs this.

Usage: score_faults.py PYTHON FAULTS SEED LAUNCHER...
"""

import collections
import contextlib
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

from support.checkpoint_faults import PROGRAMS, Run, plan_faults
from support.jobs import ROOT
from support.lab import Lab

FAULTS_PER_RUN = 4


def run(case):
    python, program, nodes, launcher, faults = case
    environment = {"PYTHON_EXEC": python, "PYTHONPATH": ROOT / "tests/support/quick_imports"}
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Lab(Path(folder).resolve())) as lab:
        training = Run(lab, environment, program, nodes, launcher)
        try:
            return training.go(faults)
        except AssertionError:
            training.judge()
            return training.result
        finally:
            for host in lab.hosts:
                host.signal_all(9)


def main(python, faults, seed, *launchers):
    cases = []
    for index in range(int(faults) // FAULTS_PER_RUN):
        nodes = 1 + index // len(PROGRAMS) % 2
        plan = plan_faults(f"{seed} {index}", nodes, FAULTS_PER_RUN)
        cases += [(python, PROGRAMS[index % len(PROGRAMS)], nodes, launcher, plan) for launcher in launchers]
    rows, hits = collections.defaultdict(collections.Counter), collections.defaultdict(collections.Counter)
    with multiprocessing.Pool(len(os.sched_getaffinity(0))) as pool:
        calm = dict(zip(PROGRAMS, pool.map(run, [(python, each, 1, "torchrun", []) for each in PROGRAMS], 1)))
        for result in calm.values():
            assert not result.problems and len(result.weights) == 1, result.output
        for (_, program, nodes, launcher, _), result in zip(cases, pool.imap(run, cases)):
            if "did not finish" not in result.problems and result.weights != calm[program].weights:
                result.problems.add("ended with other weights")
            print(f"{launcher}, {program.name}, {nodes} node(s), {result.faults}: {result.problems or 'good'}")
            print(result.output if result.problems and launcher == "ddplaunch" else "", end="", flush=True)
            rows[program.name, launcher].update(["runs", *(result.problems or ["good"])])
            hits[launcher]["starts of both nodes after the coordinator's death"] += result.lost_majority
            for target, in_save in result.faults:
                hits[launcher].update(["faults", target] + ["inside a save"] * in_save)
    for (name, launcher), counts in rows.items():
        print(f"{name:22}{launcher:11}{dict(counts)}")
    for launcher, counts in hits.items():
        print(launcher, dict(counts))
    return any(counts["good"] < counts["runs"] for (_, launcher), counts in rows.items() if launcher == "ddplaunch")


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
