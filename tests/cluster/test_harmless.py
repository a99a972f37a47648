"""Faults that end no process must cost a healthy job nothing."""

import json
import os
import signal

import pytest

from support.cluster import QUICK, WORKER
from support.jobs import SANITIZED, alive, is_stopped, until

# So that a lease is soon over. These jobs cannot regroup, so a slow machine only adds pauses.
BRIEF = "keep_alive_interval=0.25,keep_alive_max_attempt=2"


def is_paused(job):
    return is_stopped(job.worker)


def assert_ran_once(cluster, *jobs):
    cluster.finish(*jobs)
    for job in jobs:
        assert len(job.expect("^attempt ")) == 1 and "job succeeded" in job.err, job


def start_static(cluster, conf, **options):
    jobs = [cluster.start(name, 2, f"--node-rank={rank}", conf=conf, **options) for rank, name in enumerate("ab")]
    for job in jobs:
        job.worker = int(job.expect(r"^attempt 0 .* pid (\d+)")[0])
    return jobs


@pytest.mark.parametrize("form", ["static", "2", "1:2"])
def test_a_firewall_that_resets_and_refuses_for_a_while(cluster, form):
    conf = "keep_alive_interval=0.5,keep_alive_max_attempt=400"
    a, b = start_static(cluster, conf) if form == "static" else cluster.start_all("ab", form, conf=conf)
    cluster.hosts["a"].reject(29400)
    b.expect("the connection to the coordinator at a:29400 broke; the workers go on")
    until(lambda: cluster.hosts["a"].rejected() > 5, "calls to be refused")
    cluster.hosts["a"].heal()
    b.expect("the coordinator at .* is back")
    assert_ran_once(cluster, a, b)


def test_a_failure_and_reports_that_are_lost_with_a_link_are_told_again(cluster):
    worker = f"""(until [ -e go ]; do sleep 0.05; done; [ $RANK = 0 ] && exit
        echo '{{"step": 1, "loss": 2}}' > $DDP_REPORT_FILE) & {WORKER}"""
    conf = "keep_alive_interval=0.5,keep_alive_max_attempt=400"
    a, b = cluster.start_all("ab", "2", "--log-dir=logs", conf=conf, worker=worker)
    cluster.hosts["a"].reject(29400)
    (cluster.folder / "go").touch()
    b.expect("broke; the workers go on")
    cluster.hosts["a"].heal()
    rows = until(lambda: "".join(path.read_text() for path in cluster.folder.glob("logs/*/metrics.jsonl")), "a row")
    assert json.loads(rows)["metrics"]["loss"]["sum"] == 2
    cluster.hosts["a"].reject(29400)
    os.kill(b.worker, signal.SIGKILL)
    b.expect("waiting for the job's other nodes")
    cluster.hosts["a"].heal()
    for job in (a, b):
        job.finish(137).expect("job failed: rank 1 ")


def test_in_the_static_form_silence_is_only_reported(cluster):
    a, b = start_static(cluster, BRIEF, worker=f"trap 'echo alive' USR1; {WORKER}")
    cluster.hosts["b"].black_hole()
    a.expect(r"b \(pid \d+\) has been silent for .*; the job waits for it")
    b.expect("has been silent for .*; the workers go on$")
    cluster.hosts["a"].run("status")  # It waits for the silent node, and for far longer than a lease would last.
    os.kill(b.worker, signal.SIGUSR1)
    b.expect("^alive")
    cluster.hosts["b"].heal()
    a.expect(r"b \(pid \d+\) is back")
    assert_ran_once(cluster, a, b)


@pytest.mark.parametrize("victim", "ac")
def test_a_lapsed_lease_only_pauses_the_workers_of_a_job_that_needs_every_node(cluster, victim):
    a, b, c = jobs = cluster.start_all("abc", "3", conf=BRIEF)
    cluster.hosts[victim].black_hole()
    c.expect("lease has run out; pausing its workers")
    until(lambda: is_paused(c), "the pause")
    if victim == "a":
        c.expect(r"waiting with 2 of 3 nodes \(here: b, c\) for the silent coordinator")
    os.kill(c.worker, signal.SIGCONT)  # As a scheduler does when it resumes a job.
    until(lambda: is_paused(c), "the keeper to pause it again")
    cluster.hosts[victim].heal()
    c.expect("has a lease again, so its workers go on")
    assert_ran_once(cluster, *jobs)


def test_a_replacement_ends_the_wait_for_a_silent_node_whose_workers_never_go_on(cluster):
    a, b = cluster.start_all("ab", "2", conf=QUICK.replace("=6", "=2"))
    cluster.hosts["b"].black_hole()
    c = cluster.start("c", "2")
    c.expect("attempt 1 restarts 0 rank 1 of 2")
    assert is_paused(b)
    cluster.hosts["b"].heal()
    b.expect("regrouping")
    assert not alive(b.worker)
    cluster.finish(a, b, c)


def test_a_stop_signal_kills_paused_workers_without_letting_them_save(cluster):
    _, b = cluster.start_all("ab", "2", conf=BRIEF, worker=f"trap 'echo saved' TERM; {WORKER}")
    cluster.hosts["b"].black_hole()
    b.expect("pausing its workers")
    cluster.hosts["b"].run("status").expect("paused")
    b.signal(signal.SIGTERM)
    assert "saved" not in b.finish(143).out


def test_a_stop_signal_that_ends_a_suspension_lets_the_workers_save(cluster):
    jobs = cluster.start_all(
        "ab", "2", conf=QUICK.replace("=6", "=1"), worker=f"trap 'echo saved; exit' TERM; {WORKER}"
    )
    for job in jobs:
        job.signal(signal.SIGSTOP)
    until(lambda: all(map(is_paused, jobs)), "the leases to run out")
    for number in (signal.SIGTERM, signal.SIGCONT):  # As `kill %1` and `scancel` do.
        for job in jobs:
            job.signal(number)
    for job in jobs:
        assert "saved" in job.finish(143).out


def test_a_suspension_of_every_process_is_nobodys_silence(cluster):
    jobs = cluster.start_all("abc", "1:3", conf=QUICK)
    with cluster.hosts["a"].suspended(), cluster.hosts["b"].suspended(), cluster.hosts["c"].suspended():
        cluster.hosts["d"].spawn("sleep", 8).finish()  # Longer than the keep-alive time.
    assert_ran_once(cluster, *jobs)
    assert not any("silent" in job.err for job in jobs)


@pytest.mark.parametrize("victim", "ac")
def test_ranks_that_finish_during_a_stall_are_not_run_again(cluster, victim):
    a, b, c = jobs = cluster.start_all("abc", "2:3", conf=QUICK)
    cluster.hosts[victim].black_hole()
    (cluster.folder / "end").touch()
    if victim == "a":
        c.expect("since the job may have finished")
    else:
        a.expect(r"c \(pid \d+\) has been silent")
        c.expect("only a majority may go on")
    cluster.hosts[victim].heal()
    assert_ran_once(cluster, *jobs)


def test_large_stacks_pass_in_both_directions_at_once(lab, script):
    script("""
        import os, sys, time
        def work():
            print("ready")
            while not os.path.exists("end"):
                time.sleep(0.05)
        scope = {"work": work}
        exec(compile("def f(k): return f(k - 1) if k else work()", "/" + "p" * int(sys.argv[1]) + ".py", "exec"), scope)
        scope["f"](100)""")
    hosts = lab.add_hosts("a", "b")
    for host in hosts:
        host.configure("sysctl -q net.ipv4.tcp_wmem='4096 16384 65536' net.ipv4.tcp_rmem='4096 16384 65536'")
    length = 300 if SANITIZED else 3000  # Unoptimised, megabytes of JSON take longer than `status` waits.
    jobs = [host.start("--nnodes=2", "--rdzv-endpoint=a", "--nproc-per-node=4", "worker.py", length) for host in hosts]
    for job in jobs:
        job.expect("ready", 4)
    nodes = json.loads(hosts[1].run("status", "--json", "--stacks").out)["nodes"]
    least = 200_000 * length // 3000
    assert [len(str(rank["stack"])) > least for node in nodes for rank in node["ranks"]] == [True] * 8
    (lab.folder / "end").touch()
    for job in jobs:
        job.finish()


def test_a_frozen_log_folder_costs_no_node_its_lease(cluster, frozen_folder):
    folders = [frozen_folder(cluster.hosts[name], f"logs-{name}") for name in "ab"]
    worker = f"""trap 'echo "{{\\"step\\": 1, \\"loss\\": 2}}" > $DDP_REPORT_FILE' USR1; {WORKER}"""
    jobs = [
        cluster.start(name, "2", f"--log-dir={folder.path}", "--hang-warning=2", conf=BRIEF, worker=worker)
        for name, folder in zip("ab", folders)
    ]
    workers = [int(job.expect(r"^attempt 0 .* pid (\d+)")[0]) for job in jobs]
    for folder in folders:
        folder.freeze()
    for pid in workers:
        os.kill(pid, signal.SIGUSR1)
    jobs[1].expect("No progress")
    assert len(json.loads(cluster.hosts["b"].run("status", "--json").out)["nodes"]) == 2
    for folder in folders:
        folder.thaw()
    assert_ran_once(cluster, *jobs)
    assert len(list(folders[0].backing.glob("*/metrics.jsonl"))) == 1


def test_a_second_job_without_an_id_is_refused_and_does_not_disturb_the_first(cluster):
    a, b = cluster.start_all("ab", "2")
    other_script = cluster.start("c", "2", worker="echo other")
    other_program = cluster.hosts["c"].start("--nnodes=2", "--rdzv-endpoint=a", "echo", "other")
    assert "a different script" in other_script.finish(1).err and "its own --rdzv-id" in other_script.err
    assert "runs echo, but the job runs sh" in other_program.finish(1).err
    a.expect("refused a node", 2)
    assert_ran_once(cluster, a, b)


def test_another_users_node_is_refused(root, shell, node, port):
    jobs = [node("sh", "-c", WORKER) for _ in range(2)]
    jobs[0].expect("^attempt 0")
    line = ["--nnodes=2", f"--rdzv-endpoint=127.0.0.1:{port}", "--log-dir=/dev/null", "sh", "-c", WORKER]
    with open(jobs[0].process.args[0]) as program:  # The build may be in a folder that others cannot enter.
        as_nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", f"/proc/self/fd/{program.fileno()}"]
        stranger = shell.spawn(*as_nobody, *line, pass_fds=[program.fileno()], env={"ASAN_OPTIONS": "detect_leaks=0"})
    stranger.finish(1).expect("belongs to the user nobody, but the job to root")
    (shell.folder / "end").touch()
    for job in jobs:
        job.finish()


def test_different_programs_that_form_a_job_are_warned_of_and_different_arguments_are_not(node):
    for job in [node("true"), node("echo")]:
        job.finish().expect("warning: .* runs (true|echo), but the job runs")
    for job in [node("echo", "first"), node("echo", "second")]:
        assert "warning" not in job.finish().err
