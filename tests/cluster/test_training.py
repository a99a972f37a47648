"""Real training across hosts, from two nodes to three and back to two."""

import signal

import pytest

from support.jobs import BUILD, ROOT
from support.training import PACED, accuracy


@pytest.fixture
def start_on(lab):
    """Each host's first interface leads nowhere, and its own name is a loopback address."""
    hosts = {name: lab.add_host(name, networks=(10 + index, 0)) for index, name in enumerate("abc")}
    for host in hosts.values():
        host.set_hosts_file(f"127.0.1.1 {host.name}\n{hosts['a'].address()} head")
    flags = ["--nnodes=2:3", "--rdzv-endpoint=head:29400", "--rdzv-conf=last_call_timeout=0"]
    return lambda name, *command, **options: hosts[name].start(*flags, *command, **options)


def grow_and_shrink(start, trained_on_two, trained_on_three):
    a, b = start("a"), start("b")
    trained_on_two(a)
    c = start("c")
    a.expect("node 0 of 3")
    trained_on_three(a)
    b.signal(signal.SIGKILL)
    c.finish().expect("node 1 of 2")
    assert accuracy(a.finish()) >= 95
    assert "; restart" not in a.err
    return a


def test_pytorch(start_on, torch_env):
    def start(name):
        env = torch_env | {"HOLD_AT_EPOCHS": "4 8", "OMP_NUM_THREADS": 1}
        return start_on(name, PACED, ROOT / "apps/pytorch/train.py", "--checkpoint-dir=saved", env=env)

    job = grow_and_shrink(start, lambda job: job.expect("^epoch 4 "), lambda job: job.expect("^epoch 8 "))
    assert job.expect(r"resuming after epoch (\d+) with (\d) workers") == [("4", "3"), ("8", "2")]


# train cannot be held at an epoch, so it goes on without end until the last attempt, which adds 20 to those saved.
UNTIL_THE_THIRD_ATTEMPT = """
    #!/bin/sh
    [ "$DDP_ATTEMPT" -lt 2 ] && exec "$@" --epochs 1000000
    saved=$(env -i "$@" --epochs 1 | grep -o 'after epoch [0-9]*')
    exec "$@" --epochs $((${saved##* } + 20))
"""


def test_cpp(start_on, script):
    command = [script(UNTIL_THE_THIRD_ATTEMPT, "train.sh"), BUILD / "bin/train", "--checkpoint-dir", "saved"]

    def start(name):
        return start_on(name, *command)

    job = grow_and_shrink(
        start, lambda job: job.expect("^epoch 2 "), lambda job: job.expect(r"with 3 ranks.*\nresumed .*\nepoch ")
    )
    assert job.expect(r"^training on the CPU with (\d) ranks \(gloo\)") == ["2", "3", "2"]
    first, second = map(int, job.expect(r"^resumed after epoch (\d+)"))
    assert 2 <= first < second
    job.expect(f"^epoch {second + 20} ")
