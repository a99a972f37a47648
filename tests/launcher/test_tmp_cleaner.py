"""A cleaner of old files empties TMPDIR under a running job."""

import json
import re
import signal
from pathlib import Path

import pytest

from support.jobs import until

CLEANERS = {"all": "rm -rf tmp/*", "files": "find tmp ! -type d -delete", "itself": "rm -rf tmp"}


@pytest.fixture
def host(lab):
    host = lab.add_host("alone", networks=())
    (host.folder / "tmp").mkdir()
    host.environment["TMPDIR"] = host.folder / "tmp"
    return host


@pytest.mark.parametrize("cleaner", CLEANERS)
def test_reports_timers_and_stacks_work_in_the_same_attempt(host, script, cleaner):
    script(f"""
        import json, os, pathlib, signal, time
        def waits_here():
            signal.sigwait([signal.SIGUSR1])
        pipes = [pathlib.Path(os.environ[name]) for name in ("DDP_REPORT_FILE", "TORCHELASTIC_TIMER_FILE")]
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        with pipes[0].open("w") as early:
            for step in range(2):
                os.system("{CLEANERS[cleaner]} 2>/dev/null")
                while not all(pipe.is_fifo() for pipe in pipes):
                    time.sleep(0.01)
                pipes[0].write_text(json.dumps(dict(step=step, late=1)) + "\\n")
            early.write(json.dumps(dict(step=2, early=1)) + "\\n")
        print("up", flush=True)
        waits_here()
        pipes[1].write_text(json.dumps(dict(pid=os.getpid(), scope_id="step", expiration_time=1, signal=9)) + "\\n")
        time.sleep(1000)
    """)
    job = host.start("--log-dir=logs", "worker.py", env={"TORCHELASTIC_ENABLE_FILE_TIMER": 1})
    job.expect("^up")
    until(lambda: "waits_here" in host.run("status", "--stacks").out, "the stack")
    job.signal(signal.SIGUSR1)
    job.finish(124).expect("overran its timer")
    rows = next(host.folder.glob("logs/*/metrics.jsonl")).read_text().splitlines()
    assert sorted(json.loads(row)["step"] for row in rows) == [0, 1, 2]
    assert not list(host.folder.glob("tmp/*"))


def test_a_report_that_comes_before_the_new_pipe_is_not_lost(host):
    worker = """rm $DDP_REPORT_FILE; echo '{"loss": 1}' > stray; mv stray $DDP_REPORT_FILE
        until [ -p $DDP_REPORT_FILE ] && grep -qs loss logs/*/metrics.jsonl; do sleep 0.01; done"""
    assert "job succeeded" in host.run("--log-dir=logs", "sh", "-c", worker).err


@pytest.mark.parametrize("warm", [[], ["--preload=json"]], ids=["cold", "warm"])
def test_later_attempts_have_their_files(host, script, warm):
    script("""
        import json, os, pathlib
        threads = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
        print("hook", "ddp-stacks\\n" in threads, flush=True)
        if os.environ["DDP_ATTEMPT"] == "0":
            os.system("rm -rf tmp/* 2>/dev/null")
        else:
            pathlib.Path(os.environ["TORCHELASTIC_ERROR_FILE"]).write_text(json.dumps({"message": "recorded"}))
        exit(1)
    """)
    job = host.run("--max-restarts=1", *warm, "worker.py", status=1)
    assert job.lines == ["hook True"] * 2 and "start cold" not in job.err
    assert "From its error file:\n    recorded" in job.err


def test_the_report_is_written_to_the_folder_that_it_names(host):
    job = host.run("sh", "-c", "rm -rf tmp/*; exit 1", status=1)
    folder = Path(re.search(r"Logs: (.*)", job.err)[1])
    assert json.loads((folder / "report.json").read_text())["exit_status"] == 1
    assert "job failed" in host.run("status", folder).out
    assert folder.stat().st_mode & 0o077 == folder.parent.stat().st_mode & 0o077 == 0


def test_a_folder_that_cannot_be_made_again_is_not_named(host):
    job = host.run("sh", "-c", "until rm -rf tmp && touch tmp && [ -f tmp ]; do :; done; exit 1", status=1)
    assert "job failed" in job.err and "Logs:" not in job.err
