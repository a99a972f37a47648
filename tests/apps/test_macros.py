"""Macros in the program's arguments, beside Hydra's own ${name}."""

import pytest


@pytest.fixture
def show(shell, script):
    script("import sys; sys.stdout.write(' '.join(sys.argv[1:]) + '\\n')")
    return lambda flags, words: shell.run("--nproc-per-node=2", *flags.split(), "worker.py", *words.split())


@pytest.mark.parametrize(
    ("flags", "words", "of_rank_1", "message"),
    [
        ("", "+rank=16 +alpha=${rank} n=${local_rank}", "+rank=16 +alpha=${rank} n=1", "${rank} is left to the"),
        ("", "rank=16 alpha=$${rank}", "rank=16 alpha=${rank}", ""),
        ("", "alpha=${rank}", "alpha=1", "warning: ${rank} in 'alpha=${rank}' is replaced"),
        ("", "lora.rank=16 a.b=r${rank}", "lora.rank=16 a.b=r1", "add --macros torchrun"),
        ("", "rank=${rank}", "rank=1", "warning: ${rank}"),
        ("", "--rank=16 --out=r${rank} ${world_size} n=$local_rank", "--rank=16 --out=r1 2 n=1", ""),
        ("", "a$$b", "a$$b", "warning: $$ in 'a$$b' is kept"),
        ("--macros=all", "rank=16 alpha=${rank} a$$b", "rank=16 alpha=1 a$$b", ""),
        ("--macros=torchrun", "a=${rank} ${local_rank} a$$b $${local_rank}", "a=${rank} 1 a$b ${local_rank}", ""),
    ],
)
def test_what_is_replaced_and_what_is_said(show, flags, words, of_rank_1, message):
    job = show(flags, words)
    assert job.lines[-1] == of_rank_1
    assert message in job.err if message else "--macros" not in job.err
