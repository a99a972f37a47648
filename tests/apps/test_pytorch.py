"""Real PyTorch jobs on one node, beside the real torchrun."""

import contextlib
import json
import os
import re
import signal

import pytest

from support.jobs import ROOT
from support.terminal import Terminal
from support.training import PACED, accuracy, weights

TRAIN = ROOT / "apps/pytorch/train.py"


@pytest.fixture
def torchrun(torch_shell, torch_python):
    return lambda *arguments: torch_shell.spawn(torch_python, "-m", "torch.distributed.run", *arguments).finish()


def test_training_matches_torchrun_and_resumes_after_a_kill_with_ranks_apart(torch_shell, torchrun):
    reference = torchrun("--nproc-per-node=4", TRAIN)
    assert accuracy(reference) >= 95

    plain = torch_shell.run("--nproc-per-node", "4", TRAIN)
    assert weights(plain) == weights(reference)

    env = {"HOLD_AT_EPOCHS": "5", "LATE_RANK_AFTER_RESTART": "0"}
    job = torch_shell.start("--nproc-per-node=4", "--max-restarts=1", PACED, TRAIN, "--checkpoint-dir=saved", env=env)
    job.expect("^epoch 5 ")
    os.kill(int(job.expect(r"rank 2 is pid (\d+)")[0]), signal.SIGKILL)
    job.finish()
    assert re.search(r"rank 2 \(alone, pid \d+\) was killed by SIGKILL; restart 1 of 1", job.err)
    assert "resuming after epoch 5" in job.out
    assert job.expect(r"^epoch (\d+) ") == [str(epoch) for epoch in range(1, 21)]
    # Not the same bits: DDP sums in another order during its first step after a start.
    assert accuracy(job) >= 95


def test_the_rank_that_raised_is_blamed_and_not_the_peers_that_it_took_down(torch_shell, script):
    script("""
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        dist.barrier()
        if dist.get_rank() == 2:
            raise ValueError("a bad batch")
        dist.all_reduce(torch.ones(1))
    """)
    report = torch_shell.run("--nproc-per-node=3", "worker.py", status=None).err.partition("ddplaunch: job failed")[2]
    assert report.startswith(": rank 2 ")
    assert "ValueError: a bad batch" in report


def test_record_writes_the_error_file_that_the_report_reads(torch_shell, script):
    script("""
        import os
        from torch.distributed.elastic.multiprocessing.errors import record
        @record
        def main():
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            raise KeyError("recorded")
        main()
    """)
    assert re.search(r"From its error file:\n.*KeyError: 'recorded'", torch_shell.run("worker.py", status=1).err, re.S)


def test_workers_get_torchruns_whole_environment(torch_shell, torchrun, script):
    script("import json, os; os.write(1, json.dumps(dict(os.environ)).encode() + b'\\n')")
    flags = ["--nproc-per-node=2", "--master-port=29511", "--rdzv-id=job", "--role=trainer", "--max-restarts=3"]

    def environments(job):
        return {each["RANK"]: each for each in map(json.loads, job.out.splitlines())}

    theirs, ours = environments(torchrun(*flags, "worker.py")), environments(torch_shell.run(*flags, "worker.py"))
    assert theirs.keys() == ours.keys() == {"0", "1"}
    ours_matter = re.compile("TORCH(ELASTIC|_NCCL)|.*RANK$|.*WORLD_SIZE$|MASTER_|ROLE_|OMP_")
    for rank, expected in theirs.items():
        assert ours[rank].pop("TORCHELASTIC_ERROR_FILE").endswith(f"/attempt_0/{rank}/error.json")
        del expected["TORCHELASTIC_ERROR_FILE"]
        contract = {name: value for name, value in expected.items() if ours_matter.match(name)}
        assert len(contract) >= 17
        assert {name: ours[rank].get(name) for name in contract} == contract


def test_dist_breakpoint_gets_the_terminal(torch_shell, script):
    script("""
        import torch.distributed as dist
        dist.init_process_group("gloo")
        dist.breakpoint(rank=1)
        dist.destroy_process_group()
    """)
    with contextlib.closing(Terminal(torch_shell)) as terminal:
        job = terminal.start("--nproc-per-node=2", "worker.py")
        terminal.expect(r"\[1\] \S*\(Pdb\) ")
        terminal.type("p 1000 + get_rank()\nc\n")
        terminal.expect("(?s)1001.*succeeded")
        job.finish()
