"""Real training over ssh, on hosts whose own names lead to loopback."""

from support.jobs import ROOT
from support.training import accuracy


def test_pytorch_trains_on_two_hosts(net, torch_env):
    net.add_hosts("a", "b")
    env = torch_env | {"OMP_NUM_THREADS": 1}
    assert accuracy(net.desk.run("--hosts=a,b", ROOT / "apps/pytorch/train.py", env=env)) >= 95
