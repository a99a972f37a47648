"""Jobs that lose their coordinator. Every worker checks that no other attempt's is alive."""

import os
import re
import signal

import pytest

from support.cluster import PATIENT, QUICK, WORKER, assert_no_overlap
from support.jobs import DDPLAUNCH, alive, children, is_stopped


def worker_in(job, attempt):
    return int(job.expect(rf"attempt {attempt} restarts \d+ rank \d+ of \d+ pid (\d+)")[0])


def test_after_a_crash_the_rest_go_on_at_once_with_the_same_id_count_and_budget_and_do_so_again(cluster):
    worker = f"echo job $TORCHELASTIC_RUN_ID; {WORKER}"
    a, b, c, d = cluster.start_all("abcd", "2:4", "--max-restarts=2", "--rdzv-id=7", conf=PATIENT, worker=worker)
    os.kill(d.worker, signal.SIGKILL)
    for job in (a, b, c, d):
        job.expect("attempt 1 restarts 1")
    a.signal(signal.SIGKILL)
    for rank, job in enumerate((b, c, d)):
        job.expect(f"attempt 2 restarts 1 rank {rank} of 3")
    d.expect("the coordinator at a:29400 closed the connection; regrouping, which costs no restart")
    b.signal(signal.SIGKILL)
    c.expect("attempt 3 restarts 1 rank 0 of 2")
    os.kill(worker_in(d, 3), signal.SIGKILL)
    c.expect("attempt 4 restarts 2")
    os.kill(worker_in(d, 4), signal.SIGKILL)
    for job in (c, d):
        job.finish(137).expect("job failed after 2 restarts: rank 1 ")
    assert d.expect(r"^job (\w+)$") == ["7"] * 5
    assert_no_overlap(cluster.folder)


def test_nobody_goes_on_before_a_dead_launchers_workers_are_dead(cluster):
    a, b, c = cluster.start_all("abc", "1:3", conf=PATIENT)
    for job, survivor, news in ((c, a, "attempt 1 restarts 0 rank 0 of 2"), (a, b, "attempt 2 restarts 0 rank 0 of 1")):
        (keeper,) = children(job.pid)
        os.kill(keeper, signal.SIGSTOP)
        try:
            job.signal(signal.SIGKILL)
            job.process.wait()
            cluster.hosts["b"].run("status")  # It waits some seconds for the node that has gone.
            assert news not in survivor.out
        finally:
            os.kill(keeper, signal.SIGCONT)
        survivor.expect(news)
        b.expect("attempt 1 ")
    cluster.finish(b)


@pytest.mark.parametrize("fault", ["frozen", "cut off", "unheard", "deaf"])
def test_after_silence_the_majority_goes_on_and_the_old_coordinator_returns_as_a_member(cluster, fault):
    a, b, c = cluster.start_all("abc", "1:3", "--shutdown-timeout=1000", conf=QUICK)
    head, others = cluster.hosts["a"], [cluster.hosts[name] for name in "bc"]
    if fault == "frozen":
        a.signal(signal.SIGSTOP)
    else:
        head.ignore(others, incoming=fault != "unheard", outgoing=fault != "deaf")
    b.expect("attempt 1 restarts 0 rank 0 of 2")
    c.expect("attempt 1 restarts 0 rank 1 of 2")
    assert is_stopped(a.worker)
    if fault == "frozen":
        a.signal(signal.SIGCONT)
    else:
        a.expect("waiting with 1 of the last 3 members .* only a majority may go on")
        head.heal()
    a.expect("attempt 2 restarts 0 rank 2 of 3")
    assert not alive(a.worker)
    cluster.finish(a, b, c)
    assert len(a.lines) == 2


def test_a_coordinator_that_keeps_a_minority_stops_it_too(cluster):
    a, b, c, d, e = jobs = cluster.start_all("abcde", "2:5", conf=QUICK)
    for name in "ab":
        cluster.hosts[name].ignore([cluster.hosts[other] for other in "cde"])
    e.expect("attempt 1 restarts 0 rank 2 of 3")
    b.expect("waiting with 2 of the last 5 members")
    assert len(a.lines) == len(b.lines) == 1
    for name in "ab":
        cluster.hosts[name].heal()
    for job in jobs:
        job.expect("of 5 pid", 2)
    cluster.finish(*jobs)


def test_the_keeper_holds_a_link_before_it_carries_a_lease(cluster):
    """Otherwise a crash just then would reset the link, or close it while the workers still live."""
    line = ["--nnodes=2", "--rdzv-endpoint=a", "true"]
    strace = ["strace", "-yy", "-s1000", "-e", "trace=sendmsg,sendto", "-o", "trace"]
    a = cluster.hosts["a"].spawn(*strace, DDPLAUNCH, *line, env={"ASAN_OPTIONS": "detect_leaks=0"})  # It needs ptrace.
    cluster.hosts["b"].start(*line).finish()
    a.finish()
    trace = (cluster.folder / "trace").read_text()
    pong = re.search(r"^sendto\(\d+(<TCP.*?\]>), .*pong", trace, re.MULTILINE)
    assert re.search(f"SCM_RIGHTS.*{re.escape(pong[1])}", trace[: pong.start()]), trace


def test_of_two_nodes_the_other_goes_on_after_a_crash_but_waits_out_a_silence(cluster):
    a, b = cluster.start_all("ab", "1:2", conf=QUICK)
    a.signal(signal.SIGSTOP)
    b.expect("waiting with 1 of the last 2 members")
    assert len(b.lines) == 1
    a.signal(signal.SIGCONT)
    b.expect("has a lease again")
    a.signal(signal.SIGKILL)
    b.expect("attempt 1 restarts 0 rank 0 of 1")
    cluster.finish(b)


def test_a_node_that_was_cut_off_until_the_end_does_not_run_the_job_again(cluster):
    a, b, c = cluster.start_all("abc", "1:3", conf=f"{QUICK},join_timeout=12")
    cluster.hosts["c"].black_hole()
    b.expect("attempt 1 ")
    cluster.finish(a, b)
    c.expect("only a majority may go on")
    cluster.hosts["c"].heal()
    c.finish(1).expect("job failed: found no majority")
    assert len(c.lines) == 1


def test_a_new_launcher_on_the_old_coordinators_host_joins_and_leads_newcomers_on(cluster):
    a, b, c = cluster.start_all("abc", "1:3", conf=PATIENT)
    a.signal(signal.SIGKILL)
    c.expect("attempt 1 ")
    a = cluster.start("a", "1:3", conf="last_call_timeout=1000")
    a.expect("attempt 2 restarts 0 rank 2 of 3")
    d = cluster.start("d", "1:3")
    d.expect("standing by as a spare")
    cluster.finish(a, b, c, d)


def test_a_job_of_fixed_size_takes_a_replacement_that_finds_it_through_the_list(cluster):
    listed = "--rdzv-endpoint=a,c"
    a, b, c = cluster.start_all("abc", "3", listed, conf=PATIENT)
    a.signal(signal.SIGKILL)
    c.expect(r"waiting with 2 of 3 nodes \(here: b, c\)")
    d = cluster.start("d", "3", listed)
    d.expect("attempt 1 restarts 0 rank 2 of 3")
    cluster.finish(b, c, d)


def test_a_coordinator_that_is_told_to_stop_hands_over_if_the_rest_are_enough(cluster):
    a, b, c = cluster.start_all("abc", "2:3", conf=PATIENT)
    a.signal(signal.SIGTERM)
    a.finish(143)
    c.expect(r"a \(pid \d+\) left on SIGTERM; regrouping")
    c.expect("attempt 1 restarts 0 rank 1 of 2")
    b.signal(signal.SIGTERM)
    for job in (b, c):
        job.finish(143).expect("stopped by SIGTERM on b")
    assert_no_overlap(cluster.folder)


def test_a_second_group_that_started_out_of_reach_is_ended_when_the_first_finds_it(cluster):
    a, b = cluster.start_all("ab", "1:2", conf=PATIENT)
    a.signal(signal.SIGKILL)
    b.expect("attempt 1 ")
    cluster.hosts["a"].black_hole()
    a = cluster.hosts["a"].start(
        "--nnodes=1:2", "--rdzv-endpoint=a", "--rdzv-conf=last_call_timeout=0", "sh", "-c", WORKER
    )
    a.expect("attempt 0 ")
    cluster.hosts["a"].heal()
    a.finish(1).expect("this job was already running, coordinated by b")
    cluster.finish(b)


def test_a_successors_store_is_reachable_at_whichever_address_a_newcomer_dialled(lab):
    a, b, c = (lab.add_host(name, networks=(0, 1)) for name in "abc")
    connect = 'exec 3<>/dev/tcp/$MASTER_ADDR/$MASTER_PORT && echo "reached $DDP_ATTEMPT"; exec sleep 1000'

    def start(host):
        endpoints = f"--rdzv-endpoint={a.address(0)},{b.address(1)}"
        return host.start("--nnodes=1:2", endpoints, f"--rdzv-conf={PATIENT}", "bash", "-c", connect)

    first, second = start(a), start(b)
    second.expect("reached 0")
    first.signal(signal.SIGKILL)
    second.expect("reached 1")
    start(c).expect("reached 2")
    second.expect("reached 2")
