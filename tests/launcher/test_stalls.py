"""A log folder or a TMPDIR that stops answering."""

import json
import re
import signal
from pathlib import Path

import pytest

from support.jobs import events, until

AWAIT_GO = "echo up; until [ -e go ]; do sleep 0.05; done"
REPORT = """echo '{"step": 1, "loss": 2}' > $DDP_REPORT_FILE"""


@pytest.fixture
def host(lab):
    return lab.add_host("alone", networks=())


@pytest.fixture
def nfs(frozen_folder, host):
    return frozen_folder(host, "nfs")


def freeze_and_go(nfs, *jobs):
    for job in jobs:
        job.expect("up$")
    nfs.freeze()
    (nfs.path.parent / "go").touch()


def test_a_job_goes_on_and_loses_nothing_if_the_folder_thaws(host, nfs):
    worker = f"{AWAIT_GO}; {REPORT}; echo try$DDP_ATTEMPT; [ $DDP_ATTEMPT = 1 ] && exec sleep 1000; exit 1"
    job = host.start(f"--log-dir={nfs.path}", "--tee=1", "--max-restarts=1", "--hang-warning=1", "sh", "-c", worker)
    freeze_and_go(nfs, job)
    job.expect(r"try1\n[\s\S]*restart 1 of 1[\s\S]*No progress")
    assert "running" in host.run("status").out
    nfs.thaw()
    (run,) = nfs.backing.iterdir()
    until((run / "attempt_1/stacks.txt").exists, "the stacks")
    job.signal(signal.SIGTERM)
    until((run / "report.json").exists, "the report")
    assert job.finish(143).err.count("nfs does not answer") == 1
    assert [(run / f"attempt_{n}/0/stdout.log").read_text() for n in (0, 1)] == ["up\ntry0\n", "up\ntry1\n"]
    assert [json.loads(row)["attempt"] for row in (run / "metrics.jsonl").read_text().splitlines()] == [0, 1]
    assert [event["event"] for event in events(nfs.backing)].count("worker_started") == 2


def test_a_stall_that_outlasts_a_lease_restarts_nothing(host, nfs):
    flags = ["--nnodes=1:2", "--rdzv-endpoint=127.0.0.1", f"--log-dir={nfs.path}"]
    flags += ["--rdzv-conf=keep_alive_interval=1,keep_alive_max_attempt=6,last_call_timeout=1000"]
    worker = f"{AWAIT_GO}; {REPORT}; sleep 8; echo done in $DDP_ATTEMPT"
    jobs = [host.start(*flags, "sh", "-c", worker) for _ in range(2)]
    freeze_and_go(nfs, *jobs)
    for job in jobs:
        job.expect("done in 0")
    nfs.thaw()
    for job in jobs:
        assert job.finish().lines == ["done in 0", "up"]


def test_a_stop_signal_ends_the_launcher(host, nfs):
    flags = [f"--log-dir={nfs.path}", "--tee=1", f"--termination-log={nfs.path}/last"]
    job = host.start(*flags, "sh", "-c", f"{AWAIT_GO}; {REPORT}; echo reported; exec sleep 1000")
    freeze_and_go(nfs, job)
    job.expect("reported")
    job.signal(signal.SIGINT)
    job.finish(130).expect("stopped by SIGINT")


def test_a_failure_is_reported_and_the_launcher_exits(host, nfs):
    flags = [f"--log-dir={nfs.path}", "--shutdown-timeout=1", "--termination-log=last"]
    env = {"TORCHELASTIC_ERROR_FILE": nfs.path / "outer.json"}
    job = host.start(*flags, "sh", "-c", f"{AWAIT_GO}; echo broken >&2; exit 3", env=env)
    freeze_and_go(nfs, job)
    job.finish(3).expect("job failed: .*\n  Its last stderr:\n    broken")
    assert "broken" in (host.folder / "last").read_text()


def test_a_job_starts_though_the_log_folder_never_answered(host, nfs):
    nfs.freeze()
    job = host.start(f"--log-dir={nfs.path}/logs", "--tee=1", "echo", "ran")
    job.expect("job succeeded")
    nfs.thaw()
    assert job.finish().err.count("does not answer") == 1
    assert next(nfs.backing.glob("logs/*/attempt_0/0/stdout.log")).read_text() == "ran\n"
    assert events(nfs.backing / "logs")[0]["event"] == "job_started"


def test_a_stop_signal_ends_a_launcher_that_cannot_even_see_its_program(host, nfs):
    nfs.freeze()
    job = host.start(nfs.path / "train.py")
    until(lambda: re.match("request_wait|fuse", Path(f"/proc/{job.pid}/wchan").read_text()), "the launcher to block")
    job.signal(signal.SIGTERM)
    job.finish(-signal.SIGTERM)


def test_a_job_runs_though_tmpdir_never_answers(host, nfs):
    nfs.freeze()
    job = host.run("sh", "-c", f"{REPORT} && echo ran", env={"TMPDIR": nfs.path})
    assert (job.out, job.err.count("does not answer")) == ("ran\n", 1)


@pytest.mark.parametrize("warm", [[], ["--preload=json"]], ids=["cold", "warm"])
def test_a_restart_does_not_need_tmpdir(host, nfs, script, warm):
    script("""
        import os, time
        print("up", flush=True)
        while not os.path.exists("go"):
            time.sleep(0.05)
        os._exit(1 - int(os.environ["DDP_ATTEMPT"]))
    """)
    job = host.start("--max-restarts=1", *warm, "worker.py", env={"TMPDIR": nfs.path})
    freeze_and_go(nfs, job)
    job.expect("job succeeded .* after 1 restart")
    assert job.err.count("does not answer") == 1
    until(lambda: job.process.poll() == 0, "the launcher's exit")
