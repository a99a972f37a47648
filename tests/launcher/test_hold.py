"""--hold and `ddplaunch restart`."""

import json
import signal
import sys

import pytest

from support.jobs import DDPLAUNCH, events

TYPO = "import os\nprnt('training')"
MENDED = "import os\nprint('mended', os.environ['TORCHELASTIC_RESTART_COUNT'], os.environ['DDP_ATTEMPT'])"
HELD = "Holding the nodes for"


def test_a_failed_job_is_held_and_then_runs_the_edited_code_from_its_warm_process(host, script):
    script(TYPO)
    job = host.start("--hold=1h", "--max-restarts=1", "--preload=json", "--log-dir=logs", "worker.py")
    job.expect(rf"job failed after 1 restart: .*\n(.*\n)*    NameError.*\n(.*\n)*  {HELD} 60 min")
    assert json.loads(host.run("status", "--json").out)["phase"] == "holding"
    host.run("restart")  # Nothing has been mended yet.
    job.expect(HELD, 2)
    script(MENDED)
    host.run("restart", status=None)
    assert job.finish().out == "mended 1 3\n" and job.err.count("preloaded json") == 1
    assert [event["attempt"] for event in events(host.folder / "logs") if event["event"] == "job_held"] == [1, 2]
    assert "NameError" in host.run("status", "logs").out


@pytest.mark.parametrize("hold", ["0.2", "1h"])
def test_a_hold_that_runs_out_or_is_stopped_ends_with_the_failure(shell, hold):
    job = shell.start(f"--hold={hold}", "sh", "-c", "exit 7")
    job.expect(HELD)
    if hold == "1h":
        job.signal(signal.SIGINT)
    assert job.finish(7).err.count("job failed: rank 0") == 2


def test_a_job_that_succeeds_or_is_stopped_is_not_held(shell):
    shell.run("--hold=1h", "true")
    job = shell.start("--hold=1h", "sh", "-c", "echo up; exec sleep 1000")
    job.expect("^up")
    job.signal(signal.SIGTERM)
    job.finish(143)


def test_a_running_job_gets_its_stop_signal_and_spends_no_restart(host):
    worker = "trap 'echo saved; exit' TERM; echo up $TORCHELASTIC_RESTART_COUNT; while :; do sleep 0.05; done"
    job = host.start("--rdzv-id=mine", "sh", "-c", worker)
    job.expect("^up")
    assert host.run("restart", "mi").out.startswith("job mine ")
    job.expect("^up", 2)
    assert job.out == "up 0\nsaved\nup 0\n" and "`ddplaunch restart` was run on alone" in job.err


@pytest.mark.parametrize("form", [["--rdzv-endpoint=a"], ["--master-addr=a", "--node-rank={}"]])
def test_any_node_can_start_a_held_job_again(lab, script, form):
    script(TYPO)
    hosts = lab.add_hosts("a", "b")
    line = ["--nnodes=2", "--hold=1h", "--rdzv-conf=keep_alive_interval=1", "worker.py"]
    jobs = [host.start(*(flag.format(rank) for flag in form), *line) for rank, host in enumerate(hosts)]
    for job in jobs:
        job.expect(HELD)
    script(MENDED)
    hosts[1].run("restart", status=None)
    assert [job.finish().out for job in jobs] == ["mended 0 1\n"] * 2


def test_a_node_that_is_stopped_during_a_hold_has_the_failures_status_and_its_replacement_can_end_it(lab, script):
    script(TYPO)
    first, second = lab.add_hosts("a", "b")
    line = ["--nnodes=2", "--rdzv-endpoint=a", "--hold=1h", "worker.py"]
    staying, leaving = first.start(*line), second.start(*line)
    leaving.expect(HELD)
    leaving.signal(signal.SIGTERM)
    leaving.finish(1)
    replacement = second.start(*line)
    replacement.expect("the job has failed, and waits")
    script(MENDED)
    second.run("restart")
    assert [job.finish().out for job in (staying, replacement)] == ["mended 0 1\n"] * 2


def test_it_needs_one_job_of_the_user(host):
    assert "no job of yours runs on this node" in host.run("restart", status=1).err
    for name in ("one", "two"):
        host.start(f"--rdzv-id={name}", "--hold=1h", "false").expect(HELD)
    assert "2 jobs run here; name one" in host.run("restart", status=2).err
    assert "no job of yours matches 'three'" in host.run("restart", "three", status=1).err


def test_another_user_cannot_restart_a_job(host, root):
    job = host.start("sh", "-c", "echo up; exec sleep 1000")
    job.expect("^up")
    stranger = """if True:
        import os, re, socket
        name = re.search(r"@(ddplaunch/status/\\S+)", open("/proc/net/unix").read())[1]
        client = socket.socket(socket.AF_UNIX)
        os.setuid(65534)
        client.connect("\\0" + name)
        try:
            client.sendall(b"restart\\n")
            print(client.recv(100))
        except ConnectionError:
            print(b"")"""
    assert host.spawn(sys.executable, "-c", stranger).finish().out == "b''\n"
    assert json.loads(host.run("status", "--json").out)["attempt"] == 0


def test_a_program_called_restart_still_runs(host, script):
    script("#!/bin/sh\necho the program", "bin/restart")
    env = {"PATH": f"{host.folder}/bin:/usr/bin:/bin"}
    assert host.spawn(DDPLAUNCH, "restart", env=env).finish().out == "the program\n"
    assert "no job of yours" in host.run("--restart", env=env, status=1).err
