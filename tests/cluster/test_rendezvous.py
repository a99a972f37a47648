"""Several agents on loopback: finding each other, and ending as one job."""

import json
import signal
import socket

import pytest

from support.agents import frame
from support.c10d import GET, SET, Client, encode
from support.jobs import free_port

RANKS = ["sh", "-c", "echo $GROUP_RANK/$GROUP_WORLD_SIZE $RANK/$WORLD_SIZE $ROLE_RANK/$ROLE_WORLD_SIZE"]
STAY = ["sh", "-c", "echo up $TORCHELASTIC_RUN_ID $WORLD_SIZE $MASTER_PORT; exec sleep 1000"]


def until_file(name):
    return f"until [ -e {name} ]; do sleep 0.02; done"


@pytest.mark.parametrize(
    "form", [[], ["--rdzv-backend=c10d", "--rdzv-id=7", "--rdzv-conf=join_timeout=900, is_host=0"]]
)
def test_the_same_line_on_every_node_is_enough(node, form):
    jobs = [node(*form, "--nproc-per-node=2", *RANKS, nnodes=4) for _ in range(3)]
    jobs.append(node(*form, "--rdzv-conf=is_host=true", "--nproc-per-node=2", *RANKS, nnodes=4))
    assert sorted(line for job in jobs for line in job.finish().lines) == [f"{r // 2}/4 {r}/8 {r}/8" for r in range(8)]


def test_the_static_form_follows_node_ranks_and_uses_its_one_port(shell, port):
    def start(rank, workers, role, *command):
        flags = f"--nnodes 3 --node_rank {rank} --master_addr 127.0.0.1 --master_port {port} --role {role}"
        return shell.start(*flags.split(), f"--nproc_per_node={workers}", *command)

    jobs = [start(2, 1, "a", *RANKS), start(1, 2, "b", *RANKS), start(0, 1, "a", *RANKS)]
    assert [job.finish().lines for job in jobs] == [["2/3 3/4 1/2"], ["1/3 1/4 0/2", "1/3 2/4 1/2"], ["0/3 0/4 0/2"]]

    jobs = [start(rank, 1, "a", *STAY) for rank in range(3)]
    assert [job.expect(r"up none 3 (\d+)") for job in jobs] == [[str(port)]] * 3
    listening = shell.spawn("ss", "-Htlnp").finish().lines
    assert [line.split()[3].rpartition(":")[2] for line in listening for job in jobs if f"pid={job.pid}," in line] == [
        str(port)
    ]
    assert Client(port).exchange() == b""


def test_the_store_is_with_node_rank_0_even_if_another_node_coordinates(node, port):
    host = node("--rdzv-backend=c10d", "--node-rank=1", "--rdzv-conf=is_host=1", *STAY)
    first = node("--rdzv-backend=c10d", "--node-rank=0", "--rdzv-conf=is_host=0", *STAY)
    (store_port,) = host.expect(r"up none 2 (\d+)")
    first.expect(f"up none 2 {store_port}")
    assert int(store_port) != port
    assert Client(int(store_port)).exchange() == b""


def test_a_wait_says_who_is_here_who_is_missing_and_that_loopback_is_not_reachable(node):
    job = node("--node-rank=0", "--rdzv-conf=timeout=4", "true", nnodes=3).finish(1)
    here = socket.gethostname()
    assert f"waiting with 1 of 3 nodes (here: {here}; missing: node rank 1, node rank 2)" in job.err
    assert "127.0.0.1 is a loopback address, which other machines cannot reach" in job.err
    assert "job failed: gave up after 4 s with 1 of 3 nodes" in job.err


def test_a_wait_says_what_is_wrong_with_the_endpoint(shell):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        foreign_port, other_port = free_port(), free_port()
        shell.start(f"--master-port={foreign_port}", *STAY).expect("up")
        shell.start("--nnodes=2", f"--rdzv-endpoint=127.0.0.1:{other_port}", "--rdzv-id=theirs", "true")
        cases = {
            (free_port(), 0): "refused the connection",
            (mute.getsockname()[1], 0): "accepts connections but is silent",
            (foreign_port, 0): "is not ddplaunch",
            (foreign_port, None): rf"port {foreign_port} is in use by ddplaunch \(pid",
            (other_port, 0): "serves the job 'theirs', not ours",
        }
        jobs = [
            shell.start(
                "--nnodes=2", f"--rdzv-endpoint=127.0.0.1:{port}", f"--rdzv-conf={'is_host=0' * (host == 0)}", "true"
            )
            for port, host in cases
        ]
        for job, message in zip(jobs, cases.values()):
            job.expect(f"waiting for the coordinator at .*{message}")


def test_a_static_rank_0_whose_port_is_busy_fails_at_once(shell, node, port):
    holder = shell.start(f"--master-port={port}", *STAY)
    holder.expect("up")
    assert f"in use by ddplaunch (pid {holder.pid})" in node("--node-rank=0", "true").finish(1).err


@pytest.mark.parametrize(
    ("nnodes", "rank", "message"),
    [(2, 0, r"{1}\) and .*{0}\) both have --node-rank 0"), (3, 1, r"{1}\) has --nnodes 3, but .*{0}\) has --nnodes 2")],
)
def test_a_node_that_disagrees_is_refused_at_once_and_harms_nobody(node, nnodes, rank, message):
    host = node("--node-rank=0", *STAY)
    second = node("--node-rank=1", *STAY)
    second.expect("up")
    wrong = node(f"--node-rank={rank}", "true", nnodes=nnodes).finish(2)
    for job in (wrong, host):
        job.expect(message.format(host.pid, wrong.pid))
    host.signal(signal.SIGTERM)
    assert len(second.finish(143).expect("up")) == 1


def test_another_protocol_version_is_refused_and_junk_is_dropped(node, port):
    jobs = [node("--rdzv-id=job", *STAY) for _ in range(2)]
    jobs[0].expect("up")
    hello = {"type": "hello", "job": "job", "name": "future", "nonce": ""}

    def answer(data):
        with socket.create_connection(("127.0.0.1", port), timeout=120) as peer, peer.makefile("rb") as stream:
            peer.sendall(data)
            return stream.read()

    refusal = json.loads(answer(frame(**hello, protocol=99))[8:])["reason"]
    assert f"future speaks protocol version 99, but {socket.gethostname()} speaks version 2" in refusal
    for junk in (
        b"DELETE / HTTP/1.1\r\n",
        b"DDPL\xff\xff\xff\xff",
        frame(type="ping"),
        frame(type="hello"),
        b"DDPL\1\0\0\0{",
    ):
        assert answer(junk) == b""
    assert Client(port).exchange() == b""
    assert all(len(job.expect("up")) == 1 and job.process.poll() is None for job in jobs)


def test_jobs_with_different_ids_share_an_endpoint_and_neither_end_harms_the_other(shell, node):
    def start(name):
        return node(f"--rdzv-id={name}", "--rdzv-conf=last_call_timeout=0", "sh", "-c", worker, nnodes="2:3")

    worker = "echo up $TORCHELASTIC_RUN_ID $WORLD_SIZE $MASTER_PORT; " + until_file("$TORCHELASTIC_RUN_ID.end")
    first = [start("a"), start("a")]
    (first_port,) = first[0].expect(r"up a 2 (\d+)")
    second = [start("b"), start("b")]
    (second_port,) = second[0].expect(r"up b 2 (\d+)")
    Client(int(second_port)).call(SET, b"key", b"b's")
    assert Client(int(first_port)).call(GET, b"key") == encode(b"")

    (shell.folder / "a.end").touch()
    assert [len(job.finish().lines) for job in first] == [1, 1]
    assert Client(int(second_port)).call(GET, b"key") == encode(b"b's")
    second.append(start("b"))  # The endpoint has passed to the job that is left.
    second[-1].expect("up b 3")
    (shell.folder / "b.end").touch()
    for job in second:
        job.finish()


@pytest.mark.parametrize("names", [("10.77.0.1", "head"), ("head", "10.77.0.1")])
def test_jobs_share_a_port_however_they_name_its_host(lab, names):
    hosts = lab.add_hosts("head", "other")
    for index, name in enumerate(names):
        for job in [host.start("--nnodes=2", f"--rdzv-endpoint={name}", f"--rdzv-id={index}", *STAY) for host in hosts]:
            job.expect(f"up {index} 2")


def test_a_failure_stops_every_node_which_share_one_budget_and_one_report(node):
    worker = """echo try $TORCHELASTIC_RESTART_COUNT; touch up$DDP_ATTEMPT.$RANK
        [ $RANK = $(((DDP_ATTEMPT + 2) % 3)) ] || exec sleep 1000
        until [ $(ls up$DDP_ATTEMPT.* | wc -l) = 3 ]; do sleep 0.02; done; echo "bad luck $DDP_ATTEMPT" >&2; exit 42"""
    jobs = [node("--max-restarts=2", "--log-dir=/dev/null", "sh", "-c", worker, nnodes=3) for _ in range(3)]
    assert [job.finish(42).lines for job in jobs] == [["try 0", "try 1", "try 2"]] * 3
    (report,) = {job.err[job.err.index("job failed") :] for job in jobs}
    assert report.startswith("job failed after 2 restarts: rank 1 ")
    assert "    bad luck 2\n  The first failure: rank 2 " in report
    assert report.endswith("    bad luck 0\n  Others: ranks 0, 2 were stopped.\n")


def test_the_store_stays_up_for_the_last_worker_of_any_node(shell, node, port):
    worker = ["sh", "-c", f"[ $RANK = 0 ] || {until_file('saved')}"]
    host, last = node("--node-rank=0", *worker), node("--node-rank=1", *worker)
    host.expect("waiting for the workers on .* to finish")
    assert Client(port).exchange() == b""
    (shell.folder / "saved").touch()
    host.finish()
    last.finish()


def test_the_store_stays_up_while_another_node_saves_after_a_stop_signal(shell, node, port):
    # A child that was forked after the trap could miss the signal, and the launcher would wait for it.
    saver = ["sh", "-c", f"sleep 1000 & trap 'echo saving; {until_file('saved')}; exit' TERM; echo up; wait"]
    host, other = node("--node-rank=0", *STAY), node("--node-rank=1", "--shutdown-timeout=1000", *saver)
    other.expect("up")
    host.signal(signal.SIGTERM)
    other.expect("saving")
    host.expect("waiting for the workers on .* to stop")
    assert Client(port).exchange() == b""
    (shell.folder / "saved").touch()
    for job in (host, other):
        job.finish(143).expect(f"stopped by SIGTERM on {socket.gethostname()}")


def test_a_finished_node_may_leave_after_the_exit_barrier_timeout(shell, node):
    host = node("--node-rank=0", "sh", "-c", until_file("end"))
    node("--node-rank=1", "--exit-barrier-timeout=0.1", "true").finish().expect("other nodes were still running")
    (shell.folder / "end").touch()
    assert "regrouping" not in host.finish().err


def test_in_the_static_form_the_job_waits_for_a_new_rank_0_and_tells_it_the_past(node, port):
    worker = [
        "--max-restarts=3",
        "sh",
        "-c",
        "[ $DDP_ATTEMPT = 0 ] && exit 1; echo up $DDP_ATTEMPT $TORCHELASTIC_RESTART_COUNT; exec sleep 1000",
    ]
    conf = "--rdzv-conf=keep_alive_interval=1000"
    host, other = node("--node-rank=0", conf, *worker), node("--node-rank=1", conf, *worker)
    other.expect("up 1 1")
    host.signal(signal.SIGKILL)
    other.expect(f"waiting for the coordinator at 127.0.0.1:{port}")
    node("--node-rank=0", conf, *worker).expect("up 2 1")


def test_the_next_job_on_an_endpoint_does_not_get_the_verdict_of_the_last(shell, node):
    first = [node("--rdzv-conf=is_host=1,close_timeout=1000", "sh", "-c", f"echo up; {until_file('end')}")]
    first.append(node("--rdzv-conf=is_host=0", "true"))
    first[0].expect("up")
    spare = node("--rdzv-conf=is_host=0", "true")
    spare.expect("standing by")
    spare.signal(signal.SIGSTOP)  # The coordinator lingers for it.
    (shell.folder / "end").touch()
    first[1].finish()
    assert [job.finish().out for job in [node("echo", "ran") for _ in range(2)]] == ["ran\n"] * 2


def test_c10d_lines_with_node_rank_0_everywhere_work_as_under_torchrun(node):
    jobs = [node("--rdzv-backend=c10d", "--node-rank=0", "printenv", "RANK") for _ in range(2)]
    assert sorted(job.finish().out for job in jobs) == ["0\n", "1\n"]
