"""The measurements of scripts/slow-ranks, which need a machine that is otherwise idle. CI does not run them."""

import os
import re
import statistics
import subprocess
import sys

import pytest
from pace.jobs import ENDLESS, LOOP, NOTE, WARM, start_on_two_nodes, steps_before_the_note

RUNS = int(os.environ.get("DDP_HEALTHY_RUNS", "100"))
TRIES = 5
AT_ONCE = 4


def named_after(jobs):
    ((note, share),) = jobs[0].expect(NOTE)
    for job in jobs:
        job.process.terminate()
    for job in jobs:
        job.finish(None)
    return steps_before_the_note(jobs[0]), int(share), note


def report(title, results):
    steps = [each[0] for each in results]
    shares = [each[1] for each in results]
    print(f"\n{title}: named after {statistics.median(steps)} steps ({min(steps)}-{max(steps)}), costing {shares}%")
    print(results[0][2])
    assert max(steps) <= 100


@pytest.mark.parametrize("workers", [2, 4])
def test_a_rank_that_adds_a_fifth_on_one_node(torch_shell, workers):
    line = [WARM, f"--nproc-per-node={workers}", LOOP, "slow", ENDLESS]
    results = [named_after([torch_shell.start(*line)]) for _ in range(TRIES)]
    assert all(re.match(rf"rank {workers - 1} .* in augment", each[2]) for each in results)
    report(f"{workers} ranks on one node", results)


def test_a_rank_that_adds_a_fifth_across_nodes(lab, torch_env):
    line = [WARM, "--nproc-per-node=2", LOOP, "slow", ENDLESS]
    hosts, jobs = start_on_two_nodes(lab, torch_env, *line)
    results = [named_after(jobs)]
    for _ in range(TRIES - 1):
        results.append(named_after([host.start("--nnodes=2", "--rdzv-endpoint=node01", *line) for host in hosts]))
    assert all(re.match(r"rank 3 .* in augment", each[2]) for each in results)
    report("4 ranks on two nodes", results)


def test_a_rank_whose_cpu_is_shared(torch_shell):
    result = named_after([torch_shell.start(WARM, "--nproc-per-node=2", LOOP, "pinned", ENDLESS)])
    assert re.match(r"rank 1 .* its CPUs \(\d+\) are shared", result[2])
    report("a rank that shares its CPU", [result])


def test_healthy_runs_on_a_loaded_machine(torch_shell):
    """Half of them compute and half sleep. Several run at once, beside a busy loop."""
    alarms = []
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as load:
        try:
            for first in range(0, RUNS, AT_ONCE):
                modes = ["computing" if run % 2 else "sleeping" for run in range(first, min(first + AT_ONCE, RUNS))]
                jobs = [torch_shell.start(WARM, "--nproc-per-node=2", LOOP, mode, 100) for mode in modes]
                alarms += [alarm for job in jobs for alarm in re.findall("note: .*", job.finish().err)]
        finally:
            load.kill()
    print(f"\n{len(alarms)} alarms in {RUNS} healthy runs")
    assert not alarms
