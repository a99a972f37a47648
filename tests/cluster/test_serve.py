"""`ddplaunch serve`."""

import os
import signal
import socket

import pytest

from support.c10d import GET, SET, Client, encode
from support.cluster import PATIENT, QUICK, WORKER
from support.jobs import DDPLAUNCH, alive


def serve(shell, *arguments, **options):
    server = shell.start("serve", *arguments, **options)
    server.expect("serving jobs")
    return server


def test_it_serves_many_jobs_with_their_own_rules_and_an_id_can_be_used_again(shell, node, port):
    server = serve(shell, f"127.0.0.1:{port}")
    show = [
        "sh",
        "-c",
        "echo $TORCHELASTIC_RUN_ID $WORLD_SIZE $DDP_ATTEMPT; [ $DDP_ATTEMPT = $TORCHELASTIC_MAX_RESTARTS ]",
    ]
    for _ in range(2):
        pair = [node("--rdzv-id=pair", *show) for _ in range(2)]
        trio = [node("--rdzv-id=trio", "--max-restarts=1", *show, nnodes=3) for _ in range(3)]
        assert [job.finish().lines for job in pair] == [["pair 2 0"]] * 2
        assert [job.finish().lines[-1] for job in trio] == ["trio 3 1"] * 3
    server.expect("job 'trio' ended with status 0", 2)
    server.signal(signal.SIGTERM)
    server.finish(0)


def test_a_node_on_its_machine_does_not_take_another_nodes_try_at_the_port_for_a_shared_endpoint(shell, node, port):
    serve(shell, f"127.0.0.1:{port}")
    with socket.socket(socket.AF_UNIX) as claim:
        claim.bind(f"\0ddplaunch/{port}@127.0.0.1")
        first = node("true")
        first.expect("waiting with 1 of 2")
    node("--rdzv-conf=is_host=0", "true").finish()
    first.finish()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_workers_ride_out_a_restart_and_the_budget_survives_it(cluster, number):
    server = serve(cluster.hosts["a"])
    b, c = cluster.start_all("bc", "2", "--max-restarts=1", conf=PATIENT)
    os.kill(b.worker, signal.SIGKILL)
    workers = [int(job.expect(r"attempt 1 restarts 1 .* pid (\d+)")[0]) for job in (b, c)]
    server.signal(number)
    server.finish(None)
    c.expect("closed the connection; the workers go on, and pause unless it is back within")
    serve(cluster.hosts["a"])
    for job in (b, c):
        job.expect("the coordinator at a:29400 is back")
    assert all(map(alive, workers))
    cluster.hosts["b"].run("status").expect(r"^1 +c +\d+ ")
    os.kill(workers[1], signal.SIGKILL)
    for job in (b, c):
        job.finish(137).expect("job failed after 1 restart: rank 1 ")


def test_what_happens_while_it_is_away_is_told_when_it_is_back(cluster):
    server = serve(cluster.hosts["a"])
    b, c = cluster.start_all("bc", "2", "--max-restarts=1", conf=PATIENT)
    server.signal(signal.SIGKILL)
    b.expect("the workers go on")
    os.kill(b.worker, signal.SIGKILL)
    b.expect("waiting for the coordinator")
    serve(cluster.hosts["a"])
    c.expect("attempt 1 restarts 1 rank 1 of 2")
    cluster.finish(b, c)


def test_after_a_longer_absence_the_workers_are_paused_and_go_on_later(cluster):
    server = serve(cluster.hosts["a"])
    b, c = cluster.start_all("bc", "1:2", conf=QUICK)
    server.signal(signal.SIGKILL)
    for job in (b, c):
        job.expect("pausing its workers")
    serve(cluster.hosts["a"])
    for job in (b, c):
        job.expect("has a lease again")
    cluster.finish(b, c)
    assert len(b.lines) == len(c.lines) == 1


def test_nodes_open_no_port_but_the_store_and_any_one_may_be_lost(cluster):
    serve(cluster.hosts["a"])
    b, c = cluster.start_all("bc", "1:2", conf=QUICK)
    assert [len(cluster.hosts[name].listening()) for name in "bc"] == [1, 0]
    cluster.hosts["b"].black_hole()
    c.expect("attempt 1 restarts 0 rank 0 of 1")
    cluster.finish(c)


def test_a_node_that_was_cut_off_until_the_end_is_told_the_result(cluster):
    serve(cluster.hosts["a"])
    b, c = cluster.start_all("bc", "1:2", conf=QUICK)
    cluster.hosts["c"].black_hole()
    b.expect("attempt 1 ")
    cluster.finish(b)
    cluster.hosts["c"].heal()
    assert len(c.finish(0).lines) == 1


def test_nodes_with_ranks_use_it_too(cluster):
    serve(cluster.hosts["a"])
    first = cluster.start("c", "2", "--node-rank=0", worker=WORKER)
    second = cluster.start("b", "2", "--node-rank=1", worker=WORKER)
    first.expect("rank 0 of 2")
    cluster.finish(first, second)


def test_it_is_a_plain_store_only_if_asked(shell, port):
    server = serve(shell, f"127.0.0.1:{port}")
    assert Client(port).exchange() is None
    server.expect("add --store")
    server.signal(signal.SIGINT)
    server.finish(0)

    server = serve(shell, "--store", "--max-store-memory=1", f"127.0.0.1:{port}")
    Client(port).call(SET, b"key", b"value")
    assert Client(port).call(SET, b"large", bytes(2 << 20)) is None
    server.expect("--max-store-memory")
    assert Client(port).call(GET, b"key") == encode(b"value")


def test_pytorch_meets_at_its_store(torch_shell, torch_python):
    serve(torch_shell, "--store", "127.0.0.1:29500")
    code = """import sys, torch, torch.distributed as dist
dist.init_process_group("gloo", store=dist.TCPStore("127.0.0.1", 29500), rank=int(sys.argv[1]), world_size=2)
total = torch.ones(1); dist.all_reduce(total); print(total.item()); dist.destroy_process_group()"""
    jobs = [torch_shell.spawn(torch_python, "-c", code, rank) for rank in range(2)]
    assert [job.finish().out for job in jobs] == ["2.0\n"] * 2


def test_bad_usage_names_the_cause(shell, port):
    server = serve(shell, f"127.0.0.1:{port}")
    assert f"in use by ddplaunch (pid {server.pid})" in shell.run("serve", f"127.0.0.1:{port}", status=1).err
    assert "is not a port, or a numeric address" in shell.run("serve", "somewhere:1", status=2).err
    assert "ddplaunch serve --help" in shell.run("serve", "--nnodes=2", status=2).err
    assert "--store" in shell.run("serve", "--help").out
    assert "lacks a port" in shell.run("serve", "127.0.0.1", status=2).err
    for empty in (["--secret-file", ""], ["--secret_file="]):
        assert "--secret-file is empty" in shell.run("serve", *empty, f"127.0.0.1:{port}", status=2).err
    assert "hunter2" not in shell.run("serve", "--secret=hunter2", status=2).err


def test_store_clients_leave_descriptors_for_jobs(shell, node, port):
    server = shell.spawn("sh", "-c", f"ulimit -n 256; exec {DDPLAUNCH} serve --store 127.0.0.1:{port}")
    server.expect("serving jobs")
    clients = [client for client in (Client(port) for _ in range(300)) if client.exchange() is not None]
    assert len(clients) == 128
    server.expect("refuses clients beyond 128")
    for job in [node("true") for _ in range(2)]:
        job.finish()
