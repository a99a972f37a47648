"""Job scripts as people save them, run by a real shell."""

import pytest

from support.jobs import DDPLAUNCH

CRLF = r"\r' ends in a carriage return, so the job script has Windows line ends (CRLF). Run dos2unix"
UNSET = "unset shell variable"


@pytest.fixture
def run(shell, script):
    script("import sys; print('trained', *sys.argv[1:])", "train.py")
    script("print('configured')", "config.py")

    def run(text, status):
        (shell.folder / "job.sh").write_bytes(f"{text}\n".encode())
        job = shell.spawn("bash", "-e", "job.sh", env={"L": DDPLAUNCH}).finish(status)
        assert not set(job.err) & set("\r\x1b")
        return job

    return run


@pytest.mark.parametrize(
    ("text", "status", "causes"),
    [
        ("$L \\\r\n  --nproc_per_node=2 \\\r\n  train.py\r", 127, [r"the program '\r'", CRLF]),
        ("$L --nproc_per_node=2 train.py\r", 127, [r"'train.py\r'", CRLF]),
        ("MODE=all\r\n$L --gpu-bind $MODE train.py", 2, [r"'all\r' is not one of", CRLF]),
        ("$L --nproc_per_node=2 \\ \n  train.py", 127, ["is only a space. A space after a backslash"]),
        ("$L --nproc_per_node=2 \\\t\n  train.py", 127, [r"'\t', is only a space"]),
        ("$L --nproc_per_node=2 \\ # two\n  train.py", 127, ["a space that follows a backslash"]),
        ("$L \u2013nproc_per_node=2 train.py", 127, ["en-dash", "Type -- in its place"]),
        ("$L -\u2013nproc_per_node=2 train.py", 2, ["en-dash"]),
        ("$L --nproc_per_node\u00a02 train.py", 2, ["no-break space"]),
        ("$L --nproc_per_node $N --nnodes 1 train.py", 2, ["--nproc-per-node needs a value", UNSET]),
        ("$L --nproc_per_node=$N train.py", 2, ["--nproc-per-node is empty", UNSET]),
        ("$L --nproc_per_node=--work-dir train.py", 2, ["the value of --nproc-per-node is itself a flag"]),
        ("$L --master_port $PORT train.py --epochs 3", 2, ["--master-port took 'train.py'", UNSET]),
        ("$L --master_addr $HOST train.py config.py", 2, ["--master-addr took 'train.py'", UNSET]),
        ("$L --master_port $PORT -m train", 2, ["--master-port took '-m'", UNSET]),
        ("$L --rdzv_id $ID train.py --epochs 3", 2, ["--rdzv-id took 'train.py'", UNSET]),
        ("$L --rdzv_endpoint $HOST:29500 train.py", 2, ["lacks its host", UNSET]),
        ("$L --hosts a --max-restarts $N missing.py", 2, ["--max-restarts took 'missing.py'", UNSET]),
        ("$L --max-restarts $'\\e[2J' train.py", 2, [r"'\x1b[2J' is not"]),
    ],
)
def test_a_line_that_cannot_work_is_refused_with_its_cause(run, text, status, causes):
    job = run(text, status)
    assert job.out == ""
    for cause in causes:
        assert cause in job.err


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("$L train.py --lr 0.1\r", CRLF),
        ("$L train.py lr=0.1 \\ ", "is only a space"),
        ("$L train.py lr=0.1\\ ", "'lr=0.1 ', ends in a space"),
        ("$L train.py \u2014epochs 3", "en-dash"),
        ("$L --master_addr=$HOST train.py", f"--master-addr is empty, as an {UNSET}"),
        ("$L --role $ROLE config.py train.py", "--role took 'config.py'"),
    ],
)
def test_a_line_that_torchrun_would_run_runs_with_a_warning(run, text, cause):
    job = run(text, 0)
    assert job.out.startswith("trained") and cause in job.err.partition("warning: ")[2]


@pytest.mark.parametrize(
    "text",
    [
        "$L train.py --separator ' ' --prompt 'Once upon a time '",
        "$L train.py --title '\u2014 a quotation' --mark \u2013 --name a\u2013b",
        "$L --rdzv-id train.py train.py",
        "$L --role=config.py train.py",
        "$L --role '' --rdzv-conf '' --local-ranks-filter '' train.py",
        "$L --rdzv-conf \"'join_timeout=5,last_call_timeout=1'\" train.py",
        '$L --rdzv-conf \'timeout="5","is_host"=1\' train.py',
        "$L --rdzv-conf '\"\"' train.py",
    ],
)
def test_a_healthy_line_gets_no_warning(run, text):
    job = run(text, 0)
    assert job.out.startswith("trained") and "warning" not in job.err


def test_an_empty_role_is_kept_as_under_torchrun(shell):
    assert shell.run("--role", "", "--tee=1", "sh", "-c", 'echo "<$ROLE_NAME>"').out == "[0]:<>\n"


@pytest.mark.parametrize(
    ("text", "shown"), [("20", "20 s"), ("20s", "20 s"), ("10m", "600 s"), ("1.5min", "90 s"), ("1h30m", "5400 s")]
)
def test_durations_take_units(shell, text, shown):
    job = shell.start(f"--wait-for-children={text}", "sh", "-c", "sleep 1000 &")
    job.expect(f"waiting up to {shown} for")
