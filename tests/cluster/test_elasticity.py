"""Nodes that come, go, freeze and get cut off, as hosts in network namespaces."""

import os
import signal

import pytest

from support.cluster import QUICK, WORKER
from support.jobs import alive, events, is_stopped, process_status, until


def test_a_newcomer_is_taken_in_for_free_and_no_log_is_overwritten(cluster):
    a = cluster.start("a", "2:3", "--log-dir=logs", "--tee=1")
    c = cluster.start("c", "2:3")
    c.expect("attempt 0 restarts 0 rank 1 of 2")
    a.expect("attempt 0")
    b = cluster.start("b", "2:3")
    b.expect("attempt 1 restarts 0 rank 2 of 3")  # After c, whose name sorts later: survivors keep their order.
    c.expect("attempt 1 restarts 0 rank 1 of 3")
    a.expect("b joined; regrouping")
    cluster.finish(a, b, c)
    logs = sorted(cluster.folder.glob("logs/*/attempt_*/0/stdout.log"))
    assert [path.read_text().split()[1] for path in logs] == ["0", "1"]


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGKILL, -signal.SIGKILL)])
def test_the_rest_go_on_at_once_when_a_node_leaves_or_dies(cluster, number, status):
    a, b, c = cluster.start_all("abc", "2:3", conf="keep_alive_interval=1000")
    b.signal(number)
    b.finish(status)
    c.expect("attempt 1 restarts 0 rank 1 of 2")
    cluster.finish(a, c)


def test_a_frozen_node_is_dropped_with_its_workers_paused_and_joins_again_when_it_thaws(cluster):
    a, b, c = cluster.start_all("abc", "2:3", conf=QUICK)
    b.signal(signal.SIGSTOP)
    c.expect(r"b \(pid \d+\) was silent for")
    c.expect("attempt 1 restarts 0 rank 1 of 2")
    assert is_stopped(b.worker)
    b.signal(signal.SIGCONT)
    b.expect("attempt 2 restarts 0 rank 2 of 3")
    assert not alive(b.worker)
    cluster.finish(a, b, c)


def test_a_node_that_is_cut_off_pauses_its_workers_and_a_peer_that_noticed_first_costs_no_restart(cluster):
    a, b, c = cluster.start_all("abc", "2:3", "--shutdown-timeout=1000", conf=QUICK)
    cluster.hosts["c"].black_hole()
    os.kill(b.worker, signal.SIGKILL)  # As if it had timed out on c.
    b.expect("attempt 1 restarts 0 rank 1 of 2")
    c.expect("lease has run out; pausing its workers")
    c.expect("waiting with 1 of the last 3 members .* only a majority may go on")
    assert is_stopped(c.worker)
    cluster.finish(a, b)


def test_a_node_joins_again_when_its_network_is_back(cluster):
    a, b = cluster.start_all("ab", "1:2", conf="keep_alive_interval=2,keep_alive_max_attempt=4")
    cluster.hosts["b"].black_hole()
    a.expect("attempt 1 restarts 0 rank 0 of 1")
    cluster.hosts["b"].heal()
    b.expect("attempt 2 restarts 0 rank 1 of 2")
    cluster.finish(a, b)


def test_a_job_of_fixed_size_rides_out_a_stall_of_an_agent(cluster):
    a, b = cluster.start_all("ab", "2", conf=QUICK)
    b.signal(signal.SIGSTOP)
    a.expect(r"b \(pid \d+\) has been silent for 6")
    b.signal(signal.SIGCONT)
    until(lambda: process_status(b.pid, "State") == "S", "the agent to go on")
    cluster.finish(a, b)
    assert len(a.lines) == len(b.lines) == 1


def test_below_the_minimum_the_job_waits_for_a_replacement(cluster):
    a, b = cluster.start_all("ab", "2")
    b.signal(signal.SIGKILL)
    a.expect(r"waiting with 1 of 2 nodes \(here: a\)")
    d = cluster.start("d", "2")
    d.expect("attempt 1 restarts 0 rank 1 of 2")
    cluster.finish(a, d)


def test_without_a_replacement_it_gives_up_at_the_join_timeout(cluster):
    b = cluster.start("b", "2")
    b.expect("waiting for the coordinator")  # It is ready, so the short timeout below is no race.
    a = cluster.start("a", "2", conf="join_timeout=5")
    b.expect("attempt 0")
    b.signal(signal.SIGKILL)
    a.finish(1).expect("job failed: gave up after 5 s with 1 of 2 nodes")


def test_spares_stand_by_take_a_lost_place_and_exit_with_the_job(cluster):
    a, b = cluster.start_all("ab", "1:2")
    c = cluster.start("c", "1:2")
    c.expect("standing by as a spare")
    d = cluster.start("d", "1:2")
    d.expect("standing by as a spare")
    assert len(a.lines) == 1
    b.signal(signal.SIGKILL)
    c.expect("attempt 1 restarts 0 rank 1 of 2")
    cluster.finish(a, c, d)
    assert d.out == "" and "this node was a spare and ran nothing" in d.err


def test_a_node_that_keeps_leaving_is_backed_off(cluster):
    a = cluster.start("a", "1:2", "--log-dir=logs")
    a.expect("attempt 0")
    for attempt in (1, 3):
        b = cluster.start("b", "1:2")
        b.expect(f"attempt {attempt} ")
        b.signal(signal.SIGKILL)
        a.expect(f"attempt {attempt + 1} ")
    b = cluster.start("b", "1:2")
    b.expect("attempt 5 ")
    cluster.finish(a, b)
    starts = [event["time"] for event in events(cluster.folder / "logs") if event["event"] == "attempt_started"]
    assert starts[5] - starts[3] >= 5


def test_a_node_that_keeps_failing_first_gives_way_to_a_spare(cluster):
    worker = f"[ $(hostname) = b -a -e sick ] && exit 1; {WORKER}"
    a, b = cluster.start_all("ab", "2", "--max-restarts=5", worker=worker)
    c = cluster.start("c", "2", "--max-restarts=5", worker=worker)
    c.expect("standing by")
    (cluster.folder / "sick").touch()
    os.kill(b.worker, signal.SIGKILL)
    c.expect("attempt 2 restarts 2 rank 1 of 2")
    b.expect("keeps failing first, so a spare takes its place")
    cluster.finish(a, b, c)
