"""The benchmarks still run, and their ratios point the right way. No figure is judged."""

import json
import sys

import pytest

from support.jobs import BUILD, ROOT


def test_a_contest_ends_in_a_table_and_in_json(torch_shell, torch_python, tmp_path):
    run = [sys.executable, ROOT / "benchmarks/run.py", "--build", BUILD, "--python", torch_python]
    job = torch_shell.spawn(*run, "--rounds=1", "--requests=20", "--out=out", "restart", "requests")
    job.expect("bench: Store requests")  # Each contest starts torchrun twice, which is slow on a loaded machine.
    table = job.finish().out
    restart, rate, _ = json.loads((tmp_path / "out/results.json").read_text())["comparisons"]
    assert restart["peers"][0]["ratio"] == pytest.approx(restart["peers"][0]["median"] / restart["ddplaunch"]["median"])
    assert rate["peers"][0]["ratio"] == pytest.approx(rate["ddplaunch"]["median"] / rate["peers"][0]["median"])
    assert f"| {restart['work']} (ms) |" in table
