"""Groups whose nodes have several ranks: what goes over the network, and who is named when a rank fails."""

import re
import socket
import subprocess

import pytest
from collectives.ranks import BENCH, WORKER, Ranks, on_nodes, rank_variables

from support.jobs import free_port


@pytest.mark.parametrize(
    ("memory", "how", "victim", "operation"),
    [
        ("host", "kill", 2, "all_reduce"),
        ("host", "kill", 3, "all_reduce"),
        ("host", "return", 1, "broadcast"),
        ("host", "kill", 3, "send_recv"),
        ("host", "kill", 1, "split"),
        ("host", "stop", 3, "all_reduce"),
        ("host", "stop", 2, "all_reduce"),
        ("device", "kill", 3, "all_reduce"),
        ("device", "kill", 2, "send_recv"),
    ],
)
def test_every_survivor_names_the_rank_at_fault(ranks, memory, how, victim, operation):
    ranks.across_nodes("aabbc", "lose-peer", memory, how, victim, operation, victims=[victim])


def test_only_the_leaders_connect(ranks):
    # Each has a listener too.
    assert [int(job.out) for job in ranks.across_nodes("aaaabbbb", "count-sockets", "host")] == [2, 1, 1, 1] * 2


def test_results_are_right_when_sockets_take_little_at_a_time(lab):
    host = lab.add_host("narrow", networks=())
    host.configure("ip link set lo mtu 1500; echo 4096 4096 4096 | tee /proc/sys/net/ipv4/tcp_[rw]mem")
    Ranks(host).across_nodes("abcddddddd", "small-reductions", "host")


def test_a_collective_that_gets_on_may_take_longer_than_the_timeout(lab):
    hosts = lab.add_hosts("one", "two")
    hosts[1].configure("tc qdisc add dev eth0 root tbf rate 8mbit burst 16kb limit 64kb")
    meeting = {"WORLD_SIZE": 4, "MASTER_ADDR": "one", "MASTER_PORT": 29500}
    command = [WORKER, "long-all-gather", "host"]
    for job in [hosts[rank // 2].spawn(*command, env=meeting | {"RANK": rank}) for rank in range(4)]:
        job.finish()


def test_the_loss_of_the_stores_host_reaches_the_device_calls_of_another_node(ranks):
    ranks.across_nodes("abb", "lose-peer", "device", "kill", 0, "all_reduce", victims=[0])


def test_a_link_carries_each_byte_of_an_all_reduce_once(lab):
    hosts = lab.add_hosts("one", "two")
    size, calls = 1 << 20, 20
    bench = [BENCH, "--collectives=all_reduce", f"--min-bytes={size}", f"--max-bytes={size}", f"--iterations={calls}"]
    meeting = {"WORLD_SIZE": 8, "MASTER_ADDR": "one", "MASTER_PORT": 29500}
    for job in [hosts[rank // 4].spawn(*bench, env=meeting | {"RANK": rank}) for rank in range(8)]:
        job.finish()
    counters = re.search(r"eth0:(.*)", hosts[0].spawn("cat", "/proc/net/dev").finish().out)[1].split()
    payload = (calls + 3) * size  # It makes one call to check and two to warm up.
    assert payload < int(counters[0]) < 1.1 * payload and payload < int(counters[8]) < 1.1 * payload


def start_late_receiver(shell):
    """Rank 1 sends and exits. Rank 0 calls recv only when its input closes."""
    port = free_port()
    command = [WORKER, "send-and-exit", "host", 1000]
    variables = [rank_variables(rank, 2, port) | on_nodes("ab")(rank) for rank in range(2)]
    receiver = shell.spawn(*command, env=variables[0], stdin=subprocess.PIPE)
    shell.spawn(*command, env=variables[1]).finish()
    return receiver, port


def test_a_message_outlives_its_sender_and_strangers_do_no_harm(shell):
    receiver, store_port = start_late_receiver(shell)
    listeners = re.findall(rf":(\d+) .*pid={receiver.pid},", shell.spawn("ss", "-Htlnp").finish().out)
    (port,) = set(map(int, listeners)) - {store_port}
    strangers = [socket.create_connection(("127.0.0.1", port)) for _ in range(3)]
    strangers[0].sendall(b"GET / HTTP/1.1\r\n" * 10)
    strangers[1].sendall(b"x")
    receiver.process.stdin.close()
    receiver.finish()
    for stranger in strangers:
        stranger.close()
