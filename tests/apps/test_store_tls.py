"""PyTorch's store with TLS, which needs version 2.16."""

import os

import pytest

from support.pytorch import OTHERS, under

WORKER = """
    import os, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    total = torch.ones(1)
    dist.all_reduce(total)
    dist.barrier()
    dist.destroy_process_group()
    print("sum", total.item(), "in attempt", os.environ["DDP_ATTEMPT"])
    if os.environ["DDP_ATTEMPT"] == "0" and os.environ["RANK"] == "1":
        os._exit(1)
"""


def shared_key(host):
    (host.folder / "key").write_bytes(os.urandom(32).hex().encode())
    (host.folder / "key").chmod(0o600)
    return {"PSK_FILE": "key", "REQUIRE": 1}


def certificate(host):
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=job -keyout key -out cert"
    host.spawn(*request.split()).finish()
    return {"CERT": "cert", "KEY": "key", "CA": "cert"}


@under(*(python for python in OTHERS if "pytorch-pypi" in python))
@pytest.mark.parametrize("credentials", [shared_key, certificate])
def test_two_nodes_train_and_restart(lab, script, python, credentials):
    hosts = lab.add_hosts("a", "b")
    env = {f"TORCH_TCPSTORE_TLS_{name}": value for name, value in credentials(hosts[0]).items()}
    line = ["--nnodes=2", "--rdzv-endpoint=a", "--max-restarts=1", script(WORKER)]
    for job in [host.start(*line, env=env | {"PYTHON_EXEC": python}) for host in hosts]:
        job.finish().expect("sum 2.0 in attempt 1")
