"""`ddplaunch status`."""

import json
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest

from support.jobs import free_port

WORKER = """
    import json, os, time
    rank = int(os.environ["RANK"])
    with open(os.environ["DDP_REPORT_FILE"], "w") as reports:
        print(json.dumps({"step": 3 if rank == 2 else 500}), file=reports)
    print(f"\\x1b[31mloss\\x1b[0m of rank {rank}", "é" * 100)
    def train():
        time.sleep(1000)
    train()
"""
STAY = ["sh", "-c", "echo up; exec sleep 1000"]


def test_any_node_shows_the_whole_job_in_80_columns(lab, script):
    hosts = lab.add_hosts("node01", "node02")
    line = ["--nnodes=2", "--rdzv-endpoint=node01", "--rdzv-id=big-run", "--nproc-per-node=2", script(WORKER).name]
    for job in [host.start(*line) for host in hosts]:
        job.expect("of rank", 2)

    text = hosts[1].run("status").out
    assert text.startswith("job big-run: python")
    assert re.search(r"^running, up \d+s, attempt 0, 0 of 0 restarts used, 4 ranks on 2 nodes$", text, re.M)
    assert re.search(r"^1 +node01 +\d+ +\w+ +\d+% +500 +\d+s loss of rank 1 é+~$", text, re.M), text
    assert re.search(r"^2\* +node02 .* 3 ", text, re.M) and "* behind or slower than most: rank 2" in text
    assert max(map(len, text.splitlines())) <= 80

    stacks = hosts[0].run("status", "big", "--stacks").out
    assert re.search(
        r"ranks 0-3: worker.py:7 in train\n    \S*worker.py:7 in train\n    \S*worker.py:8 in <module>", stacks
    )
    view = json.loads(hosts[0].run("status", "--json").out)
    assert (view["version"], view["job"], [node["name"] for node in view["nodes"]]) == (
        1,
        "big-run",
        ["node01", "node02"],
    )
    assert [(rank["step"], rank["straggler"]) for rank in view["nodes"][1]["ranks"]] == [(3, True), (500, False)]


def test_several_jobs_are_listed_once_each_and_can_be_chosen(host, two_nodes):
    assert "no job of yours runs on this node" in host.run("status", status=1).err
    single = host.start("--rdzv-id=single", *STAY)
    for job in [single, *two_nodes("--rdzv-id=double", *STAY, on=host)]:
        job.expect("^up")
    waiting = host.start("--rdzv-id=lonely", "--nnodes=2", f"--rdzv-endpoint=127.0.0.1:{free_port()}", "true")
    waiting.expect("waiting with 1 of 2")
    listed = re.findall(r"^(\w+) +\d+ +(\w+)", host.run("status").out, re.M)
    assert sorted(listed) == [("double", "running"), ("lonely", "waiting"), ("single", "running")]
    assert "waiting with 1 of 2 nodes" in host.run("status", "lonely").out
    assert host.run("status", single.pid).out.startswith("job single: sh -c")
    assert "matches 'other'" in host.run("status", "other", status=1).err
    assert "status --help" in host.run("status", "--jsno", status=2).err


def test_a_frozen_launcher_is_named_and_not_awaited(host, two_nodes):
    first, second = two_nodes(*STAY, on=host)
    second.expect("^up"), first.expect("^up")
    second.signal(signal.SIGSTOP)
    status = host.run("status")
    assert "no answer from node rank 1" in status.out and re.search(r"^0 ", status.out, re.M)
    assert f"the launcher with pid {second.pid} does not answer" in status.err


def test_watch_follows_a_job_to_its_end(host):
    job = host.start(*STAY)
    job.expect("^up")
    watch = host.start("status", "--watch", "--json")
    watch.expect('^{"attempt"', 2)
    job.signal(signal.SIGTERM)
    watch.finish().expect("the job has ended")


def test_only_the_owner_can_look(host, root):
    job = host.start(*STAY)
    job.expect("^up")
    ask = """if True:
        import os, re, socket
        name = re.search(r"@(ddplaunch/status/\\S+)", open("/proc/net/unix").read())[1]
        os.setuid(int(os.environ["AS"]))
        with socket.socket(socket.AF_UNIX) as client:
            client.connect("\\0" + name)
            try:
                client.sendall(b"status\\n")
                print(len(client.makefile().read(99)))
            except ConnectionError:
                print(0)"""
    assert [host.spawn(sys.executable, "-c", ask, env={"AS": uid}).finish().out for uid in (0, 65534)] == [
        "99\n",
        "0\n",
    ]


def test_a_program_called_status_can_still_be_run(shell, script):
    script("#!/bin/sh\necho mine", "status")
    assert shell.run("./status").out == "mine\n"


@pytest.fixture
def finished(shell):
    shell.run("--log-dir=logs", "--max-restarts=1", "sh", "-c", "echo broken >&2; exit 3", status=3)
    (folder,) = shell.folder.glob("logs/*")
    return folder


def test_a_log_folder_shows_the_timeline_and_the_report(shell, finished):
    text = shell.run("status", "logs").out
    assert re.search(
        r"\d\d:\d\d:\d\d  starting 1 worker.*restart 1 of 1\n.*job failed after 1 restart.* broken\n", text, re.S
    )
    assert shell.run("status", finished).out.splitlines()[1:] == text.splitlines()[1:]
    history = json.loads(shell.run("status", finished, "--json").out)
    assert (history["report"]["exit_status"], history["events"][-1]["event"]) == (3, "job_ended")


def test_a_damaged_or_newer_log_is_told_as_such(shell, finished):
    log = finished / "events.jsonl"
    whole = log.read_text()
    log.write_text(whole[:-20])
    text = shell.run("status", finished).out
    assert "Skipped 1 damaged line.\nNo end is recorded in events.jsonl, but report.json says: job failed" in text
    log.write_text(whole.replace('"version":1', '"version":2'))
    assert "newer ddplaunch" in shell.run("status", finished, status=1).err
    log.unlink()
    assert "holds no events.jsonl" in shell.run("status", finished, status=1).err


def test_a_log_folder_of_each_release_reads_as_it_did_then(shell):
    releases = sorted((Path(__file__).parent / "released").iterdir())
    assert releases
    for release in releases:
        shutil.copytree(release / "run", shell.folder / "run", dirs_exist_ok=True)
        # Later releases may add lines and keys.
        lines = iter(shell.run("status", "./run", env={"TZ": "UTC"}).out.splitlines())
        assert all(line in lines for line in (release / "status.txt").read_text().splitlines())
        then = json.loads((release / "status.json").read_text())
        assert json.loads(shell.run("status", "--json", "./run").out).items() >= then.items()


def test_a_launcher_that_stops_answering_is_not_taken_for_no_job(host, script):
    script("""
        import os, socket
        server = socket.socket(socket.AF_UNIX)
        server.bind(f"\\0ddplaunch/status/{os.geteuid()}/name/77")
        server.listen()
        print("listening", flush=True)
        with server.accept()[0] as client:
            client.sendall(b"\\n")
            client.recv(100)
            client.sendall(b"\\n{}")
    """)
    host.spawn(sys.executable, "worker.py").expect("listening")
    assert "the launcher with pid 77 did not answer in time" in host.run("status", status=1).err
