"""What is said about the errors of CUDA and NCCL, which errors/ has as rank 0's stderr.

Those files follow the wording in PyTorch's and NCCL's source, and were not recorded on a GPU. The GPU check leaves
recorded ones under the same names, which can replace them.
"""

import re
from pathlib import Path

import pytest

ERRORS = Path(__file__).parent / "errors"

WORKER = """
    import os, sys, time
    def save_model():
        time.sleep(1000)
    def abort():
        sys.stderr.write(open(sys.argv[1]).read())
        sys.stderr.flush()
        os.abort()
    if os.environ["RANK"] != "0":
        open(f"up{os.environ['RANK']}", "w").write(str(os.getpid()))
        exec(sys.argv[2])
        sys.exit()
    while not (os.path.exists("up1") and eval(sys.argv[3])):
        time.sleep(0.01)
    abort()
"""
IS_UP = "True"
HAS_EXITED = "not os.path.exists('/proc/' + open('up1').read())"


def report(job):
    text = job.finish(134).err.rpartition("job failed: ")[2]
    assert "frame #" not in text and "Exception raised from" not in text
    return text


@pytest.mark.parametrize(
    ("error", "message", "cause"),
    [
        ("watchdog", r"what\(\): .*Watchdog caught", "rank 1 never arrived at ALLREDUCE #2.*worker.py:3 in save_model"),
        ("early-exit", r"what\(\): .*remote process exited", "NCCL lost its connection to "),
        ("ecc", r"what\(\): .*uncorrectable ECC error", "memory is faulty"),
        ("out-of-memory", r"CUDA out of memory\.", "memory ran out.*lower the batch size"),
        ("duplicate-gpu", "Last error", "two ranks use the same GPU"),
        ("bad-ordinal", "invalid device ordinal", "more workers than GPUs"),
    ],
)
def test_the_message_and_its_cause_are_shown(shell, script, error, message, cause):
    text = report(shell.start("--nproc-per-node=2", script(WORKER), ERRORS / f"{error}.txt", "save_model()", IS_UP))
    assert len(re.findall(message, text)) == 1, text
    assert re.search(f"ause: .*{cause}", text, re.S), text


@pytest.mark.parametrize(
    ("error", "cause"),
    [("watchdog", "rank 1 never arrived at .*had exited with status 0"), ("early-exit", "rank 1 left while others")],
)
def test_a_rank_that_exited_early_is_named(shell, script, error, cause):
    text = report(shell.start("--nproc-per-node=2", script(WORKER), ERRORS / f"{error}.txt", "pass", HAS_EXITED))
    assert re.search(f"ause: {cause}", text, re.S), text


def test_the_stacks_that_faulthandler_dumps_do_not_hide_the_message(shell, script):
    threads = "import threading; [threading.Thread(target=save_model).start() for _ in range(5)]"
    line = [script(WORKER), ERRORS / "watchdog.txt", "save_model()", f"not exec({threads!r})"]
    text = report(shell.start("--nproc-per-node=2", *line, env={"PYTHONFAULTHANDLER": "1"}))
    assert re.search(r"what\(\): .*Watchdog caught.*\n.*ause: rank 1 never arrived", text), text


def test_a_rank_that_has_timed_out_too_is_not_taken_for_missing(shell, script):
    waits = "print(open(sys.argv[1]).readline(), file=sys.stderr); open('logged', 'w'); save_model()"
    line = [script(WORKER), ERRORS / "watchdog.txt", waits, "os.path.exists('logged')"]
    assert "ALLREDUCE #2 did not finish" in report(shell.start("--nproc-per-node=2", *line))


def test_the_watchdogs_log_is_no_progress(shell, script):
    script("""
        import itertools, sys, time
        any(print(open(sys.argv[1]).readline(), end="", file=sys.stderr) or time.sleep(0.3) for _ in itertools.count())
    """)
    shell.run("--hang-timeout=2", "worker.py", ERRORS / "watchdog.txt", status=124)
