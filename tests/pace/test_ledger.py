"""The ledger, timeline.json and what else a run leaves behind. The workers report their steps, and need no PyTorch."""

import json
import re
import signal

import pytest
from pace.jobs import view_of

from support.jobs import until

HEAD = """
import json, os, sys, time
reports = open(os.environ["DDP_REPORT_FILE"], "w", buffering=1)
def train(steps):
    for step in steps:
        time.sleep(0.02)
        print(json.dumps({"step": step, "loss": 1 / step + int(os.environ["RANK"])}), file=reports)
"""


def read(folder, name):
    (path,) = folder.glob(f"**/{name}")
    return json.loads(path.read_text())


def ledger_of(folder):
    report = read(folder, "report.json")
    assert sum(report["ledger"].values()) == pytest.approx(report["duration"], abs=1e-4)
    assert min(report["ledger"].values()) >= 0
    return report["ledger"]


def test_a_run_that_restarted_keeps_its_folder_and_ends_with_its_ledger(shell, script):
    body = "time.sleep(1)\nif os.environ['DDP_ATTEMPT'] == '0': train(range(1, 30)); sys.exit(3)\ntrain(range(30, 60))"
    job = shell.run("--max-restarts=1", script(HEAD + body))
    assert re.search(r"logs in \S+\n  Time: [\d.]+ s training \(\d+%\), [\d.]+ s start-up.* s recovery.*\.\n$", job.err)
    ledger = ledger_of(shell.folder)
    assert min(ledger["start_up"], ledger["recovery"]) >= 1 and ledger["training"] > 0 and ledger["waiting"] == 0
    timeline = read(shell.folder, "timeline.json")
    assert (timeline["version"], timeline["step"], timeline["ledger"]) == (1, 59, ledger)
    assert timeline["metrics"] == {"loss": pytest.approx(1 / 59)}
    assert any(timeline["ranks"][0]["step_time"]) and not any(timeline["ranks"][0]["waiting"])


def test_a_short_run_says_nothing_and_leaves_nothing(shell, script):
    assert "Time:" not in shell.run(script(HEAD + "train(range(1, 10))")).err
    assert not list(shell.folder.glob("torchelastic_*"))


def test_a_hang_is_stalled_time(shell, script):
    shell.run("--log-dir=logs", "--hang-timeout=6", script(HEAD + "train(range(1, 30)); time.sleep(1000)"), status=124)
    assert ledger_of(shell.folder)["stalled"] >= 2


def test_work_between_steps_is_not(shell, script):
    evaluate = "end = time.monotonic() + 4\nwhile time.monotonic() < end: print('batch'); time.sleep(0.02)\n"
    shell.run("--log-dir=logs", script(f"{HEAD}train(range(1, 30))\n{evaluate}train(range(30, 40))"))
    ledger = ledger_of(shell.folder)
    assert ledger["other"] > max(ledger["stalled"], 2)


def test_a_job_without_steps_was_not_starting_up(shell):
    shell.run("--log-dir=logs", "sleep", "0.2")
    ledger = ledger_of(shell.folder)
    assert ledger["other"] == sum(ledger.values())
    assert not list(shell.folder.glob("**/timeline.json"))


def test_a_wait_for_nodes_and_a_live_job(lab, script):
    first, second = lab.add_hosts("node01", "node02")
    line = [
        "--nnodes=2",
        "--rdzv-endpoint=node01",
        script(HEAD + "train(range(1, 11)); print('held'); time.sleep(1000)"),
    ]
    job = first.start(f"--log-dir={lab.folder}/logs", *line)
    job.expect("waiting with 1 of 2")
    second.start(*line).expect("held")
    job.expect("held")
    assert view_of(second)["metrics"] == {"loss": pytest.approx(0.6)}
    assert "\nMetrics: loss 0.6\n" in first.run("status").out

    def hosts_on_file():
        files = list(lab.folder.glob("logs/*/timeline.json"))
        return files and [rank["host"] for rank in json.loads(files[0].read_text())["ranks"]]

    until(lambda: hosts_on_file() == ["node01", "node02"], "both ranks in the timeline")
    job.signal(signal.SIGTERM)
    job.finish(143)
    assert ledger_of(lab.folder / "logs")["waiting"] >= 2
