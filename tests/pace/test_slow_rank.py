"""Jobs that lose time, with real PyTorch. The lags are large, so that a loaded machine cannot hide them."""

import re
from pathlib import Path

import pytest
from pace.jobs import ENDLESS, LOOP, NOTE, WARM, ranks_in, start_on_two_nodes, view_of

from support.gpus import with_gpus
from support.jobs import events, until
from support.pytorch import OTHERS, under

QUEUED_GPU = Path(__file__).with_name("queued_gpu.py")
TWICE_AS_SLOW = {"EXTRA": 1}
AUGMENT = r"it spends the difference at loop.py:\d+ in augment"


def test_a_slow_rank_is_named_once_and_marked_in_status(torch_shell):
    job = torch_shell.start(WARM, "--nproc-per-node=3", "--log-dir=logs", LOOP, "slow", ENDLESS, env=TWICE_AS_SLOW)
    job.expect(rf"note: rank 2 \(alone\) keeps the others waiting.*; {AUGMENT}")
    until(lambda: [rank["straggler"] for rank in ranks_in(view_of(torch_shell))] == [False, False, True], "the mark")
    first, _, slow = ranks_in(view_of(torch_shell))
    assert first["waiting"] > slow["waiting"]
    until(lambda: re.search(r"(?s) WAIT .*\n2\* .*\nPace: rank 2 ", torch_shell.run("status").out), "the column")
    job.expect("^step 80$")
    assert [event["finding"]["rule"] for event in events(torch_shell.folder / "logs") if "finding" in event] == [
        "slow_rank"
    ]


@under(*OTHERS)
def test_older_releases_of_pytorch_show_it_too(torch_shell, python):
    line = ["--preload=torch", "--nproc-per-node=2", LOOP, "one-loader", ENDLESS]
    torch_shell.start(*line, env=TWICE_AS_SLOW | {"PYTHON_EXEC": python}).expect(f"note: rank 1 .*; {AUGMENT}")


def test_a_rank_that_is_slow_within_backward_is_not_taken_to_wait(torch_shell):
    job = torch_shell.start(WARM, "--nproc-per-node=2", LOOP, "backward", ENDLESS, env=TWICE_AS_SLOW)
    job.expect(f"note: rank 1 .*; {AUGMENT}")


def test_a_rank_that_slows_down_late_in_a_job_of_short_steps(torch_shell):
    job = torch_shell.start(WARM, "--nproc-per-node=2", LOOP, "late", ENDLESS, env={"EXTRA": 0.3})
    job.expect(f"note: rank 1 .*; {AUGMENT}")


def test_a_slow_node_is_named(lab, torch_env):
    line = [WARM, "--nproc-per-node=2", LOOP, "slow-node", ENDLESS]
    hosts, jobs = start_on_two_nodes(lab, torch_env, *line, env=TWICE_AS_SLOW)
    jobs[0].expect(rf"note: node node02 \(ranks 2-3\) keeps the others waiting.*; {AUGMENT}")
    until(lambda: [rank["straggler"] for rank in ranks_in(view_of(hosts[1]))] == [False, False, True, True], "marks")


@pytest.mark.parametrize(
    ("mode", "rule", "cause"),
    [
        ("uneven", "uneven_steps", "a different rank is last"),
        ("loaders", "slow_loaders", "every rank waits for its DataLoader"),
        ("saving", "periodic_pause", "rank 0 holds the others up about every"),
    ],
)
def test_other_patterns_are_told_apart_and_raise_no_alarm(torch_shell, mode, rule, cause):
    job = torch_shell.start(WARM, "--nproc-per-node=2", "--log-dir=logs", LOOP, mode, ENDLESS)
    job.expect("^step 40$")

    def recorded():
        return {event["finding"]["rule"] for event in events(torch_shell.folder / "logs") if event["event"] == "pace"}

    until(lambda: rule in recorded(), rule)
    until(lambda: f"Pace: {cause}" in torch_shell.run("status").out, cause)
    assert "note: " not in job.err


@pytest.mark.parametrize(
    ("reduction", "slow", "cause"),
    [
        ("after-backward", "gpu", "its GPU is throttled by heat"),
        ("by-hand", "cpu", r"it spends the difference at queued_gpu.py:\d+ in augment"),
    ],
)
def test_the_signal_holds_where_the_cpu_runs_ahead_of_the_gpu(torch_shell, reduction, slow, cause):
    (torch_shell.folder / "gpu1.throttled").write_text(str(0x40 if slow == "gpu" else 0))
    torch_shell.prefix += ["env", f"--chdir={torch_shell.folder}"]
    job = torch_shell.start(WARM, "--nproc-per-node=2", QUEUED_GPU, reduction, slow, env=with_gpus("H100,H100"))
    ((note, _),) = job.expect(NOTE)
    assert re.fullmatch(f"rank 1 .*; {cause}.", note)


def test_events_that_fail_cost_only_the_figures(torch_shell):
    torch_shell.start(WARM, "--nproc-per-node=2", QUEUED_GPU, "by-hand", "broken-events").expect("^step 45$", 2)
    assert all(rank["step"] >= 45 and rank["waiting"] is None for rank in ranks_in(view_of(torch_shell)))
