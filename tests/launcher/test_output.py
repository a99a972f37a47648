"""Workers' output into pipes and files."""

import collections
import os
import random
import re
import signal
import socket
import subprocess

import pytest

from support.jobs import DDPLAUNCH, SANITIZED, events, process_status, until

BOTH = ["sh", "-c", "echo out$RANK; echo err$RANK >&2"]
QUIET = {"LOGLEVEL": "WARNING"}


def logs(shell, name="logs"):
    (run,) = (shell.folder / name).iterdir()
    return run, {str(path.relative_to(run)): path.read_text() for path in run.rglob("*.log")}


def test_bytes_pass_unchanged(shell, tmp_path):
    data = random.Random(1).randbytes(3_000_000) + b"no newline"
    (tmp_path / "data").write_bytes(data)
    assert shell.run("cat", "data").raw["out"] == data


def test_lines_never_mix_however_they_are_written(shell, script):
    script("""
        import os, random, time
        rank = os.environ["RANK"]
        rng = random.Random(rank)
        for fd, letter in [(1, "o"), (2, "e")] * 20:
            line = (letter + rank) * rng.choice([5, 5000, 200_000]) + "\\n"
            cut = rng.randrange(len(line))
            for piece in (line[:cut].encode(), line[cut:].encode()):
                while piece:
                    piece = piece[os.write(fd, piece):]
                time.sleep(rng.choice([0, 0, 0, 0.05]))
    """)
    job = shell.run("--nproc-per-node=4", "worker.py", stderr=subprocess.STDOUT, env=QUIET)
    assert all(line == line[:2] * (len(line) // 2) for line in job.lines)
    assert collections.Counter(line[:2] for line in job.lines) == {f"{s}{rank}": 20 for s in "oe" for rank in range(4)}


@pytest.mark.parametrize("text", ["Continue? ", "\r 50%"])
def test_prompts_and_progress_bars_show_without_a_newline(shell, text):
    job = shell.start("--nproc-per-node=2", "sh", "-c", '[ $RANK = 1 ] && printf %s "$0"; exec sleep 1000', text)
    job.expect(re.escape(text))


def test_stdin_goes_to_one_rank(shell, script):
    typed = script("typed\n", "input")
    worker = ["--nproc-per-node=2", "sh", "-c", "echo $RANK $(cat)"]
    for flags, expected in [
        ([], ["0 typed", "1"]),
        (["--stdin-rank=1"], ["0", "1 typed"]),
        (["--stdin-rank=none"], ["0", "1"]),
    ]:
        with typed.open() as stdin:
            assert shell.run(*flags, *worker, stdin=stdin).lines == expected


def test_redirects_and_tee_use_torchruns_layout(shell):
    job = shell.run("--nproc-per-node=3", "--log-dir=logs", "--rdzv-id=run", "-r", "0:3,1:1", "-t2:2", *BOTH, env=QUIET)
    run, files = logs(shell)
    assert re.fullmatch(r"run_\w{8}", run.name) and run.stat().st_mode & 0o077 == 0
    assert files == {
        "attempt_0/0/stdout.log": "out0\n",
        "attempt_0/0/stderr.log": "err0\n",
        "attempt_0/1/stdout.log": "out1\n",
        "attempt_0/2/stderr.log": "err2\n",
    }
    assert (job.lines, sorted(job.err.splitlines())) == (["out2"], ["[default2]:err2", "err1"])


def test_each_attempt_has_its_own_logs_and_the_report_sees_redirected_stderr(shell):
    job = shell.run(
        "--max-restarts=1", "--log-dir=logs", "-r3", "sh", "-c", "echo try$DDP_ATTEMPT >&2; false", status=1
    )
    assert [logs(shell)[1][f"attempt_{attempt}/0/stderr.log"] for attempt in (0, 1)] == ["try0\n", "try1\n"]
    assert "Its last stderr:\n    try1\n" in job.err


def test_filtered_ranks_keep_their_files(shell):
    job = shell.run("--nproc-per-node=3", "--log-dir=logs", "--tee=1", "--local-ranks-filter=0,2", *BOTH, env=QUIET)
    assert (job.lines, sorted(job.err.split())) == (["[default0]:out0", "[default2]:out2"], ["err0", "err2"])
    assert logs(shell)[1]["attempt_0/1/stdout.log"] == "out1\n"


def test_prefix_templates(shell):
    template = "${hostname} ${role_name} ${rank}/$local_rank ${other}|"
    expected = [f"{socket.gethostname()} r {rank}/{rank} ${{other}}|out{rank}" for rank in range(2)]
    assert shell.run("--nproc=2", "--role=r", "--log-line-prefix-template", template, *BOTH).lines == expected
    assert (
        shell.run("--nproc=2", "--role=r", *BOTH, env={"TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE": template}).lines
        == expected
    )
    assert shell.run("--tee=1", "--rank-prefix=never", *BOTH).lines == ["out0"]


def test_duplicate_filters(shell):
    lines = ["printf", r"loss 1\nother\na,b\nlast loss"]
    shell.run("--log-dir=logs", "--tee=3", "--duplicate-stdout-filters=loss,a,,b", *lines)
    assert (
        logs(shell)[1]["attempt_0/filtered_stdout.log"] == "[default0]:loss 1\n[default0]:a,b\n[default0]:last loss\n"
    )


def test_a_temporary_log_folder_is_kept_and_named_if_it_holds_output(shell):
    job = shell.run("--redirects=1", "echo", "kept")
    (path,) = shell.folder.glob("torchelastic_*/*/attempt_0/0/stdout.log")
    assert path.read_text() == "kept\n" and f"logs in {path.parents[2]}" in job.err


def test_dev_null_as_log_dir_means_no_files(shell):
    job = shell.run("--log-dir=/dev/null", "--tee=1", "sh", "-c", 'echo "[$TORCHELASTIC_ERROR_FILE]"; false', status=1)
    assert job.out == "[default0]:[]\n" and not list(shell.folder.iterdir())


@pytest.fixture
def unread_pipe():
    reader, writer = os.pipe()
    with open(reader, "rb") as reading, open(writer, "wb") as writing:
        yield reading, writing


def test_a_slow_console_loses_nothing(shell, unread_pipe):
    reading, writing = unread_pipe
    job = shell.start("--nproc-per-node=2", "sh", "-c", "echo pid $$ >&2; exec seq 1000000", stdout=writing)
    writing.close()
    pids = job.expect(r"pid (\d+)", 2)
    until(lambda: all(process_status(pid, "State") == "S" for pid in pids), "the workers to block")
    assert set(collections.Counter(reading.read().split()).values()) == {2}
    job.finish()


def test_a_stuck_console_neither_stalls_supervision_nor_grows_memory(shell, unread_pipe):
    flood = 'trap "" TERM; echo $$ > new$RANK; mv new$RANK pid$DDP_ATTEMPT.$RANK; exec yes'
    flags = ["--nproc-per-node=2", "--max-restarts=2", "--shutdown-timeout=0.5", "--log-dir=logs"]
    job = shell.start(*flags, "sh", "-c", flood, stdout=unread_pipe[1], stderr=unread_pipe[1])
    for attempt in range(3):
        until(lambda: len(list(shell.folder.glob(f"pid{attempt}.?"))) == 2, f"attempt {attempt}")  # noqa: B023
        if attempt < 2:
            os.kill(int((shell.folder / f"pid{attempt}.0").read_text()), signal.SIGKILL)
    assert int(process_status(job.pid, "VmHWM")) < (1_000_000 if SANITIZED else 50_000)  # `yes` writes that in moments.
    job.signal(signal.SIGTERM)
    job.finish(143)
    assert events(shell.folder / "logs")[-1]["event"] in ("job_ended", "notice")


def test_a_closed_console_does_not_end_the_job(shell, unread_pipe):
    unread_pipe[0].close()
    job = shell.run("sh", "-c", "seq 500000 && echo finished >&2", stdout=unread_pipe[1])
    assert "finished" in job.err and job.err.count("stdout was closed") == 1


def test_closed_standard_streams_do_no_harm(shell):
    shell.spawn("sh", "-c", '"$0" sh -c "echo a && echo b >&2 && cat" <&- >&- 2>&-', DDPLAUNCH).finish()


def test_a_full_disk_is_told_once_and_the_job_goes_on(lab):
    host = lab.add_host("full", networks=())
    host.configure("mkdir small; mount -t tmpfs -o size=64k small small")
    worker = "seq 200000; exit $((1 - DDP_ATTEMPT))"
    job = host.run("--log-dir=small", "--tee=1", "--max-restarts=1", "sh", "-c", worker)
    assert job.err.count("No space left on device") == 1
    assert len(job.lines) == 400000


def test_long_prefixes_on_short_lines_lose_nothing_to_a_slow_console(shell, unread_pipe):
    reading, writing = unread_pipe
    worker = ["sh", "-c", "yes '' | head -n 60000; echo written >&2"]
    job = shell.start("--nproc-per-node=2", "--log-line-prefix-template", "p" * 100, *worker, stdout=writing)
    writing.close()
    job.expect("written", 2)
    assert reading.read().count(b"\n") == 120000
    job.finish()


def test_a_stdin_rank_that_does_not_exist_is_told(shell):
    assert "--stdin-rank 2 is not among" in shell.run("--nproc-per-node=2", "--stdin-rank=2", "true").err


def test_a_job_that_succeeded_waits_for_a_reader_that_is_late(shell, unread_pipe):
    reading, writing = unread_pipe
    job = shell.start("--shutdown-timeout=0", "seq", "100000", stdout=writing)
    writing.close()
    job.expect(r"waiting for stdout to accept the last \d+ bytes", 2)  # The second comes after 9 s.
    assert len(reading.read().split()) == 100000
    job.finish()
