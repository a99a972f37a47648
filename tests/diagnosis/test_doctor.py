"""`ddplaunch doctor`."""

import os
import re
import shutil

import pytest
from collectives.ranks import variables_for

from support.gpus import DRIVER, with_gpus
from support.jobs import DDPLAUNCH

JOB = ["doctor", "--nnodes=2", "--rdzv-endpoint=10.77.0.1"]


def entries(job):
    """Each check on one line."""
    assert max(map(len, re.sub(r"\S{40,}", "", job.out).splitlines())) <= 80
    lines = re.sub(" +", " ", re.sub(r"\n {9,}", " ", job.out))
    assert all("Fix: " in line for line in lines.splitlines() if line.startswith(("warning", "PROBLEM")))
    return lines


def test_a_healthy_node(lab):
    host = lab.add_host("a")
    host.set_hosts_file(f"{host.address()} a")
    said = entries(host.run("doctor", env=with_gpus("H100,H100")))
    for line in ["Driver 570.1, with 2 GPUs", "GPU 1 H100, 0 B of 80 GiB in use", "Name a resolves to 10.77.0.1",
                 "CUDA it starts, and the driver supports CUDA 12.8",
                 "Interfaces eth0 10.77.0.1", "Gloo network eth0", "Python 3."]:  # fmt: skip
        assert f"\nok {line}" in said
    assert re.search(r"/dev/shm .* free of", said) and "Limits open files" in said


def test_each_problem_comes_with_its_fix(lab):
    (host,) = lab.add_hosts("a")
    host.configure("mount -t tmpfs -o size=64m tmpfs /dev/shm")
    (host.folder / "gpu0.holders").write_text(f"{os.getpid()} {3 << 30}")
    (host.folder / "gpu1.ecc").write_text("2")
    env = with_gpus("H100,H100,lost", NCCL_SOCKET_IFNAME="ib", PYTHON_EXEC="/bin/false")
    said = entries(host.spawn("sh", "-c", f"ulimit -n 256; exec {DDPLAUNCH} doctor", env=env).finish(1))
    for pattern in [
        r"PROBLEM Driver GPU 2 is left out: GPU is lost",
        rf"warning GPU 0 .*\(pid {os.getpid()}, uid \d+\) holds 3 GiB",
        r"PROBLEM GPU 1 .*2 uncorrected ECC errors",
        r"PROBLEM Python /bin/false does not run",
        r"warning Name a resolves to 127.0.1.1, which other nodes cannot reach",
        r"PROBLEM NCCL network NCCL_SOCKET_IFNAME=ib matches no interface",
        r"warning /dev/shm 64 MiB free of 64 MiB.*--shm-size",
        r"warning Limits open files: 256.*ulimit -n",
    ]:
        assert re.search(pattern, said), said


def test_cudas_own_error_is_quoted_and_not_taken_for_an_old_driver(host, script):
    """A CUDA build of PyTorch cannot use the stand-in for the driver, so it has one of its own."""
    script("is_available = is_gloo_available = lambda: True\nis_nccl_available = lambda: False", "torch/distributed.py")
    script(
        """
        __version__ = "2.11.0"
        class version:
            cuda = "13.0"
        class cuda:
            def init():
                raise RuntimeError("Error 802: system not yet initialized")
        """,
        "torch/__init__.py",
    )
    said = entries(host.run("doctor", env=with_gpus("H100", FAKE_CUDA_INIT=802), status=1))
    assert "PROBLEM CUDA cuInit fails with error 802: system not yet initialized Fix: have Fabric Manager" in said
    assert "cannot start CUDA: Error 802: system not yet initialized Fix: mend CUDA first" in said
    assert "update the driver" not in said


def test_a_pytorch_for_the_cpu_on_a_node_with_gpus(torch_shell):
    said = entries(torch_shell.run("doctor", env=with_gpus("H100"), status=1))
    assert re.search(r"PROBLEM PyTorch 2\.\d+.* (cannot use this node's GPUs|cannot start CUDA)", said), said


@pytest.fixture
def hosts(lab):
    variables_for("gloo")
    return lab.add_hosts("a", "b", networks=(0, 1))


def test_nodes_that_reach_each_other_time_the_back_ends_for_host_memory(hosts):
    for job in [host.start(*JOB, "--collectives", "--nproc-per-node=8", "train.py") for host in hosts]:
        said = entries(job.finish())
        assert "ok Gloo network all nodes: the other nodes answer on eth0" in said
        assert re.search(r"ok Versions the same on all nodes: .*Python, ddplaunch", said), said
        for start in ["Shared memory (a|all nodes): 16 MiB among 2 ranks", "Gloo a: 16 MiB among 2 ranks on eth0"]:
            assert re.search(rf"ok {start} took [\d.e+]+ ms", said), said


def test_nccl_is_timed_with_a_rank_for_each_gpu(hosts):
    """The stand-in for NCCL does not cross network namespaces, so both launchers are on one host."""
    libraries = f"{variables_for('nccl')['LD_LIBRARY_PATH']}:{DRIVER}"
    envs = [with_gpus("H100,H100,H100", visible, LD_LIBRARY_PATH=libraries) for visible in ("0", "1,2")]
    for job in [hosts[0].start(*JOB, "--collectives", env=env) for env in envs]:
        said = entries(job.finish())
        assert re.search(r"ok NCCL a: 16 MiB among 3 ranks on eth0 took", said), said
        assert "warning Versions GPU count differs" in said


def test_the_nodes_and_the_interface_that_fail_are_named(hosts):
    hosts[1].black_hole("eth1")
    env = with_gpus("", GLOO_SOCKET_IFNAME="eth1", DDP_TIMEOUT=3)
    jobs = [host.start(*JOB, "--collectives", env=env | {"FAKE_NVML_DRIVER": host.name}) for host in hosts]
    for job in jobs:
        said = entries(job.finish(1))
        assert "PROBLEM Gloo network a: cannot reach b (eth1 10.77.1.2): no answer Fix: " in said
        assert re.search(r"PROBLEM Gloo (a|all nodes): the all-reduce failed on eth1", said), said
        assert "ok NCCL network all nodes" in said
        assert "warning Versions Driver differs: 570.1a on a; 570.1b on b" in said


def test_nodes_that_cannot_meet_still_get_their_own_checks(hosts):
    job = hosts[1].run(*JOB, "--rdzv-conf=join_timeout=0.5", status=1)
    assert "refused" in job.err
    assert re.search(r"Name b resolves.*PROBLEM Rendezvous", entries(job), re.S)


def test_the_launcher_alone_times_pytorchs_own_gloo(hosts, torch_env):
    """As after `pip install`, which brings no ddp-bench."""
    shutil.copy(DDPLAUNCH, hosts[0].folder)
    for job in [host.spawn("./ddplaunch", *JOB, "--collectives", env=torch_env) for host in hosts]:
        said = entries(job.finish())
        assert re.search(r"ok PyTorch Gloo a: 16 MiB among 2 ranks on eth0 took [\d.e+]+ ms", said), said
        assert "ok PyTorch NCCL not tried" in said


def test_with_neither_pytorch_nor_ddp_bench_there_is_nothing_to_time(host):
    shutil.copy(DDPLAUNCH, host.folder)
    job = host.spawn("./ddplaunch", "doctor", "--collectives").finish(1)
    assert "PROBLEM Collectives there is nothing to test" in entries(job)
