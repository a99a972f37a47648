"""Checkpoints of C and C++ workers. What they keep and refuse is part of the helpers' conformance."""

import json
import os
import signal

import pytest

from support.jobs import BUILD, SANITIZED
from support.programs import skip_without

SHARDED_ADAM = BUILD / "bin/sharded-adam"
RESUMED = r"resumed after step (\d+)"


@pytest.mark.parametrize(("how", "copies"), [("put", 1), ("attach", 0)])
def test_saving_and_loading_make_no_further_copy(ranks, how, copies):
    for _ in ("save", "load"):
        for job in ranks.scenario("shared_memory", 2, "checkpoint-memory", "big.ckpt", how):
            assert SANITIZED or float(job.out) < copies + 0.5  # ASan holds freed memory back.


def test_the_sharded_optimizer_resumes_exactly_after_a_kill(shell):
    with_pid = ["sh", "-c", 'echo "pid of rank $RANK: $$"; exec "$@"', "sh"]
    flags = ["--nproc-per-node=3", "--max-restarts=1", "--checkpoints=out/*.ckpt", "--no-python"]
    job = shell.start(*flags, *with_pid, SHARDED_ADAM, "out/killed.ckpt", 10**9)
    job.expect("step 100 ")
    os.kill(int(job.expect(r"pid of rank 2: (\d+)")[0]), signal.SIGKILL)
    job.expect(f"step {int(job.expect(RESUMED)[0]) + 500} ")
    job.signal(signal.SIGTERM)
    job.finish(None)

    # It is past its one step, so it only shows what it has.
    killed = shell.run("--nproc-per-node=3", SHARDED_ADAM, "out/killed.ckpt", 1)
    whole = shell.run("--nproc-per-node=3", "--log-dir=logs", SHARDED_ADAM, "whole.ckpt", killed.expect(RESUMED)[0])
    assert killed.expect("hash of the weights: .*") == whole.expect("hash of the weights: .*")
    assert float(whole.expect("loss (.*)")[-1]) < 0.02
    (metrics,) = shell.folder.glob("logs/*/metrics.jsonl")
    assert json.loads(metrics.read_text().splitlines()[-1])["metrics"]["loss"]["mean"] < 0.02

    fewer = shell.run("--nproc-per-node=2", SHARDED_ADAM, "whole.ckpt", status=1)
    assert "for each of 3 ranks; resume with that many" in fewer.err


def test_a_file_system_that_refuses_links_can_be_saved_to(shell):
    skip_without("strace")
    refusing = ["strace", "-o", "trace", "-e", "trace=linkat", "-e", "inject=linkat:error=EPERM"]
    shell.spawn(*refusing, SHARDED_ADAM, "a.ckpt", 100, env={"ASAN_OPTIONS": "detect_leaks=0"}).finish()
    assert "INJECTED" in (shell.folder / "trace").read_text()
    assert shell.spawn(SHARDED_ADAM, "a.ckpt", 1).finish().expect(RESUMED) == ["100"]
