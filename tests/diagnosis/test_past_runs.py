"""`ddplaunch status` on log folders: one run's history, and the table of many."""

import contextlib
import json
import os
import re
import signal

import pytest

from support.jobs import DDPLAUNCH, SANITIZED, until
from support.run_folders import LEDGER, START, RunFolder, cause, finding
from support.terminal import Terminal

UTC = {"TZ": "UTC"}
TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 3\nRuntimeError: CUDA error\nFor help, see...'


@pytest.fixture
def make_run(shell):
    return lambda name="run", **options: RunFolder(shell.folder / "logs" / name, **options)


def summary(shell, folder):
    return json.loads(shell.run("status", "--json", folder).out)["summary"]


def table(shell, *words, **options):
    """Each run's cells, by the columns at which the headings start."""
    heading, *lines = shell.run("status", *words, env=UTC, **options).out.splitlines()
    starts = {word[0]: word.start() for word in re.finditer(r"\[ERROR\] COMMAND|\S+", heading)}
    ends = [*starts.values(), None][1:]
    return [{name: line[starts[name] : end].strip() for name, end in zip(starts, ends, strict=True)} for line in lines]


def test_a_real_run_shows_its_command_each_error_and_its_last_report(shell):
    worker = """echo "{\\"step\\": 1$DDP_ATTEMPT, \\"loss\\": 0.$DDP_ATTEMPT}" > $DDP_REPORT_FILE
        [ $DDP_ATTEMPT = 2 ] || { echo "disk $DDP_ATTEMPT is full" >&2; exit 1; }"""
    shell.run("--log-dir=logs", "--max-restarts=2", "sh", "-c", worker)
    text = shell.run("status", "logs").out
    assert "  Command: sh -c 'echo " in text
    assert re.search(r"restart 1 of 2\n +disk 0 is full\n.*restart 2 of 2.*?\n +disk 1 is full\n", text, re.S), text
    assert "\nLast step: 12\nMetrics: loss 0.2\n" in text
    (row,) = table(shell, "--all", "logs")
    assert (row["RESULT"], row["RESTARTS"], row["STEP"], row["loss"]) == ("succeeded", "2", "12", "0.2")


def test_the_last_row_of_a_job_hides_no_rank(shell):
    worker = r"""report() { printf '{"step": %s, "loss": %s, "a\\nb": %s}\n' $1 $2 $RANK > $DDP_REPORT_FILE; }
        if [ $RANK = 1 ]; then report 1 NaN; else report 1 1; report 2 1; fi"""
    shell.run("--log-dir=logs", "--nproc-per-node=2", "sh", "-c", worker)
    assert "\nLast step: 2\nMetrics: loss NaN/inf, a b 0.5\n" in shell.run("status", "logs").out


def test_a_traceback_that_repeats_is_shown_once(shell, make_run):
    run = make_run().restart(10, 1, cause(TRACEBACK)).restart(20, 2, cause(TRACEBACK)).restart(30, 3, cause("other"))
    text = shell.run("status", run.path).out
    assert text.count("RuntimeError: CUDA error") == 1
    assert re.search(r"restart 2\n +The same error again.\n.*restart 3\n +other\n", text, re.S)


def test_the_ledger_is_shown_once_with_whatever_keys_it_has(shell, make_run):
    ledger = LEDGER | {"other": 4, "saving_state": 396}
    run = make_run().end(4000, text="the end\n  Time: in brief", ledger=ledger).timeline(10, ledger={"training": 1})
    assert shell.run("status", run.path).out.partition("the end\n\n")[2].splitlines() == [
        "Time: 1h 06m",
        "  start-up       1m 00s   2%",
        "  training      50m 00s  75%",
        "  stalled        5m 00s   8%",
        "  recovery       4m 00s   6%",
        "  saving state   6m 36s  10%",
        "  other             4 s  <1%",
    ]
    assert summary(shell, run.path)["ledger"] == ledger


def test_the_later_of_the_timeline_and_the_metrics_gives_the_last_step(shell, make_run):
    run = make_run().report(10, 900, loss=3).report(20, 7, attempt=1, loss=None).report(21, 6, attempt=1, lr=0.5)
    run.timeline(15, step=950, metrics={"loss": 2, "accuracy": 0.25}, ledger={"training": 15})
    text = shell.run("status", run.path).out
    assert "Last step: 7\nMetrics: loss NaN/inf, accuracy 0.25, lr 0.5\nTime so far: 15 s\n" in text
    run.timeline(30, step=12, metrics={"loss": 1})
    assert summary(shell, run.path) == {
        "job": "night",
        "command": ["python3", "-u", "train.py"],
        "started": START,
        "duration": 30,
        "result": None,
        "error": None,
        "restarts": 0,
        "step": 12,
        "metrics": {"loss": 1, "lr": 0.5},
        "ledger": None,
    }


def test_a_running_job_differs_from_one_whose_launcher_was_killed(shell):
    job = shell.start(
        "--log-dir=logs", "sh", "-c", """echo '{"step": 5, "a": 1}' > $DDP_REPORT_FILE; exec sleep 1000"""
    )
    until(lambda: any(file.stat().st_size for file in shell.folder.glob("logs/*/metrics.jsonl")), "the report")
    assert "The job still runs.\n\nLast step: 5\n" in shell.run("status", "./logs").out
    assert table(shell, "--all", "logs")[0]["RESULT"] == "running"
    job.signal(signal.SIGKILL)
    job.finish(-signal.SIGKILL)
    assert "its launcher was killed.\n\nLast step: 5\n" in shell.run("status", "./logs").out
    assert table(shell, "--all", "logs")[0]["RESULT"] == "no end"


def test_a_stranger_with_the_launchers_pid_does_not_make_a_job_run(shell, make_run):
    run = make_run().event(1, "job_started", "", pid=os.getpid())
    assert summary(shell, run.path)["result"] is None


@pytest.mark.parametrize("file", ["timeline.json", "metrics.jsonl"])
def test_a_newer_file_is_refused_before_anything_is_printed(shell, make_run, file):
    run = make_run().append(file, '{"time": 1, "version": 2}\n')
    job = shell.run("status", run.path, status=1)
    assert f"{file} has version 2; read it with a newer ddplaunch" in job.err and not job.out


def test_damaged_and_huge_files_cost_only_what_they_held(shell, make_run):
    run = make_run().append("timeline.json", '{"version": 1, "step": 99, "ranks": [').append("metrics.jsonl", "[" * 999)
    os.truncate(run.path / "timeline.json", 100 << 20)
    os.truncate(run.path / "metrics.jsonl", 100 << 20)
    run.append("metrics.jsonl", "\n").report(1, 3, loss=1).append(
        "metrics.jsonl", '{"version": 1, "time": 2, "step": 4'
    )
    limited = f'ulimit -v {"unlimited" if SANITIZED else 80_000}; "$0" status "$@"'
    text = shell.spawn("sh", "-c", limited, DDPLAUNCH, run.path).finish().out
    assert "Skipped timeline.json, which is damaged.\n\nLast step: 3\n" in text
    shell.spawn("sh", "-c", limited, DDPLAUNCH, run.path, "--html=page").finish()
    assert "Skipped 2 damaged lines of metrics.jsonl." in (shell.folder / "page").read_text()


def test_a_log_dir_gives_a_row_for_each_run_in_the_order_of_their_starts(shell, make_run):
    late = make_run("a", at=7200, command=["/usr/bin/python3", "-u", "train.py", "--lr", "1"])
    late.report(7300, 40, loss=None, rare=1).end(7300, "worker_failed", cause=cause(TRACEBACK), duration=100)
    early = make_run("b", command=["./train", "two words"]).restart(100, 1, cause("x"))
    early.report(3500, 5000, loss=0.123456, lr=1e-5, zeta=2).end(3600, restarts=1, ledger=LEDGER)
    make_run("c", at=9000).report(9001, 1, zeta=3)
    assert shell.run("status", "--all", "logs", env=UTC).out.splitlines() == [
        "RUN STARTED     RESULT    TOOK   RESTARTS STEP loss    zeta TRAINING [ERROR] COMMAND",
        "b   01-15 08:00 succeeded 1h 00m 1        5000 0.1235  2    83%      train 'two words'",
        "a   01-15 10:00 failed    1m 40s          40   NaN/inf               [rank 1: RuntimeError: CUDA error]"
        " train.py --lr 1",
        "c   01-15 10:30 no end    1 s             1            3             train.py",
    ]
    assert [row["RUN"] for row in table(shell, "logs/c/", "logs/a")] == ["c", "a"]
    lines = shell.run("status", "--all", "--json", "logs").out.splitlines(keepends=True)
    assert lines == [shell.run("status", "--json", f"logs/{name}").out for name in "bac"]
    os.utime(early.path / "events.jsonl", (2 * START, 2 * START))
    assert shell.run("status", "logs").out.startswith("logs/b\n")


@pytest.mark.parametrize(
    ("failure", "said"),
    [
        (
            cause("[rank1]: Traceback\n[rank1]: torch.OutOfMemoryError: 2 GiB\n"),
            "rank 1: torch.OutOfMemoryError: 2 GiB",
        ),
        (cause("first\nno such file\n"), "rank 1: no such file"),
        (cause("rank 1  train.py:8", charge="hung"), "rank 1 hung"),
        (cause("step 9", signal="SIGKILL", findings=[finding("oom", "out of memory")]), "rank 1: out of memory"),
        (cause("step 9", signal="SIGSEGV"), "rank 1 was killed by SIGSEGV"),
        (cause("", exit_code=7), "rank 1 exited with status 7"),
        (None, "nobody came"),
    ],
)
def test_a_failure_is_told_in_one_line(shell, make_run, failure, said):
    run = make_run().end(5, "worker_failed" if failure else "abandoned", cause=failure, reason="nobody came")
    assert summary(shell, run.path)["error"] == said


def test_the_nodes_of_one_job_are_one_row(shell, two_nodes):
    for job in two_nodes("--log-dir=logs", "true"):
        job.finish()
    folders = list(shell.folder.glob("logs/*"))
    (row,) = table(shell, "--all", "logs")
    (other,) = [folder for folder in folders if folder.name != row["RUN"]]
    assert "This is the folder of node rank 1." in shell.run("status", other).out
    assert len(table(shell, *folders)) == 2
    os.utime(other / "events.jsonl", (2 * START, 2 * START))
    assert shell.run("status", "logs").out.startswith(f"logs/{row['RUN']}\n")


def test_a_node_whose_first_node_is_not_there_keeps_its_row(shell, make_run):
    make_run("first").end(10)
    make_run("other_store", at=1, node_rank=1, master_port=2).end(10)
    make_run("next_day", at=86400, node_rank=1).end(86410)
    assert [row["RUN"] for row in table(shell, "--all", "logs")] == ["first", "other_store", "next_day"]


def test_a_bad_folder_does_not_hide_the_others(shell, make_run):
    make_run("good").end(1)
    make_run("newer").timeline(1, version=2)
    job = shell.run("status", "--all", "logs", "missing", status=1)
    assert re.search("^good ", job.out, re.M) and "newer" not in job.out
    assert "logs/newer/timeline.json has version 2" in job.err and "missing: No such file" in job.err


def test_a_narrow_terminal_gets_the_command_under_its_row(shell, make_run):
    make_run("a_long_name_0a1b2c3d", command=["train", "\x1b[2J" + "é" * 200]).report(1, 1, loss=1).end(2)
    with contextlib.closing(Terminal(shell)) as terminal:
        terminal.resize(60)
        terminal.start("status", "--all", "logs").finish()
        under = terminal.expect(r"succeeded 2 s +1 +1\r\n(.*)\r\n")[1]
    assert under == "  train '?[2J" + "é" * 46 + "~"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--all", "name one, as in `ddplaunch status --all logs`"),
        ("--all logs --stacks", "--stacks shows one run"),
        ("logs logs --html x", "--html shows one run"),
        ("logs logs --watch", "--watch follows a running job"),
        ("logs --html x --json", "give only one of them"),
        ("--html logs", "try `ddplaunch status logs --html run.html`"),
        ("logs --html", "see `ddplaunch status --help`"),
    ],
)
def test_flags_that_do_not_go_together(shell, make_run, words, message):
    make_run()
    assert message in shell.run("status", *words.split(), status=2).err
