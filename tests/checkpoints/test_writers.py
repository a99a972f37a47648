"""What a stop does to a rank that is writing, with no flag."""

import signal

import pytest
from checkpoints.saving import report_of, worker

# Rank 0 writes until the test lets it finish.
WRITER = """
    if attempt > 0:
        sys.exit(say("found", open("ckpt.pt").read()))
    if rank == 0:
        with open("ckpt.pt", "w") as file:
            say("writing")
            touch("writing")
            wait_for("go")
            file.write("all")
    elif "fail" in sys.argv:
        wait_for("writing")
        sys.exit(3)
    time.sleep(1000)
"""


def test_a_rank_finishes_its_file_before_a_restart(shell, script):
    job = shell.start("--nproc-per-node=2", "--max-restarts=1", script(worker(WRITER)), "fail")
    job.expect(r"rank 0 is writing \S+/ckpt.pt, and may finish")
    (shell.folder / "go").touch()
    assert job.finish().out.count("found all") == 2
    assert "cut off" not in job.err


def test_and_that_file_is_then_complete_whatever_its_format(shell, script):
    job = shell.start("--nproc-per-node=2", "--max-restarts=1", "--checkpoints=*.pt", script(worker(WRITER)), "fail")
    job.expect("rank 0 is writing")
    (shell.folder / "go").touch()
    assert "the job's checkpoint is ckpt.pt" in job.finish().err


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_it_finishes_before_a_stop_signal_too(shell, script, number):
    job = shell.start("--checkpoints=*.pt", script(worker(WRITER)))
    job.expect("^writing")
    job.signal(number)
    job.expect("rank 0 is writing")
    (shell.folder / "go").touch()
    job.finish(128 + number)
    assert (shell.folder / "ckpt.pt").read_text() == "all"


def test_a_writer_with_a_handler_gets_the_stop_signal_at_once(shell, script):
    job = shell.start(script(worker("\n    signal.signal(signal.SIGTERM, lambda *_: say('told'))" + WRITER)))
    job.expect("^writing")
    job.signal(signal.SIGTERM)
    job.expect("^told")
    assert "is writing" not in job.err


def test_so_does_the_child_of_a_rank_that_has_died(shell, script):
    job = shell.start(script(worker("\n    if os.fork():\n        wait_for('writing')\n        sys.exit(3)" + WRITER)))
    job.expect("rank 0 is writing")
    (shell.folder / "go").touch()
    job.finish(3)
    assert (shell.folder / "ckpt.pt").read_text() == "all"


def test_the_report_names_a_file_that_was_not_finished_in_time(shell, script):
    job = shell.run("--nproc-per-node=2", "--shutdown-timeout=3", script(worker(WRITER)), "fail", status=3)
    assert f"\n  Cut off: {shell.folder}/ckpt.pt, which rank 0 (" in job.err
    (file,) = report_of(shell.folder)["cut_off"]
    assert (file["path"], file["rank"], file["attempt"]) == (f"{shell.folder}/ckpt.pt", 0, 0)


def test_every_node_names_it_also_after_the_restarts_have_failed_on_it(lab, script):
    script(worker(WRITER.replace('say("found", open("ckpt.pt").read())', "4")))
    line = ["--nnodes=2", "--rdzv-endpoint=a", "--shutdown-timeout=3", "--max-restarts=1", "worker.py", "fail"]
    first, second = [host.start(*line) for host in lab.add_hosts("a", "b")]
    for job in (first, second):
        assert "ckpt.pt, which rank 0 (a) was writing in attempt 0." in job.finish(4).err
    assert "ckpt.pt was cut off while rank 0 was writing it" in first.err


def test_open_logs_delay_nothing(shell, script):
    body = """
        logs = [open(name, mode, buffering=1) for name, mode in [("train.log", "w"), ("losses", "w"), ("a.pt", "a")]]
        touch(f"open{rank}")
        while rank == 0 or not os.path.exists("open0"):
            for log in logs:
                print("loss 0.5", file=log)
            time.sleep(0.001)
        sys.exit(3)
    """
    job = shell.run("--nproc-per-node=2", "--shutdown-timeout=1h", script(worker(body)), status=3)
    assert "rank 0 was stopped" in job.err and "is writing" not in job.err and "Cut off" not in job.err


@pytest.mark.parametrize(("first_step", "warns"), [(1, True), (11, False)])
def test_a_restart_from_step_0_gets_a_warning_and_its_training_is_lost(shell, script, first_step, warns):
    body = f"""
        for number in range({first_step} if attempt else 1, 15):
            step(number, 0.02)
        sys.exit(attempt == 0)
    """
    job = shell.run("--max-restarts=1", script(worker(body)))
    assert ("begun from step 0 again: it reports step 1, and an earlier attempt reached step 14" in job.err) == warns
    assert (report_of(shell.folder)["ledger"]["lost"] > 0) == warns
