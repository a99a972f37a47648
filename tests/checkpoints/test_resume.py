"""--checkpoints and --resume-with on one node."""

import json
import shutil
import signal
from pathlib import Path

import pytest
from checkpoints.saving import FLAGS, SHOW, TORN, WHOLE, put, report_of, visible, worker

from support.jobs import events, until


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_without_a_checkpoint_nothing_is_added_or_made(shell, out):
    job = shell.run(*FLAGS, *SHOW, env={"DDP_CHECKPOINT": "of/another/job"})
    assert job.out == "given nothing\n" and "warning" not in job.err and not out.exists()


def test_the_first_start_resumes_from_the_newest_complete_one_and_a_torn_one_is_moved(shell, out):
    put(out, {"step-9": WHOLE, "step-10": WHOLE, "step-11": TORN, "other": TORN})
    job = shell.run("--nproc-per-node=2", *FLAGS, *SHOW, "${checkpoint}")
    assert job.lines == ["given out/step-10 ${checkpoint} --resume out/step-10"] * 2
    assert visible(out) == ["other", "step-10", "step-9"]
    (moved,) = job.expect(r"out/step-11 is incomplete: it is cut short. It was moved to (\S+)")
    assert (shell.folder / moved).read_bytes() == TORN
    assert "resuming from out/step-10, saved " in job.err


def test_a_warm_worker_gets_the_same_with_an_odd_name(shell, script, out):
    put(out, {"step-1 '${rank}' é": WHOLE})
    script("import os, sys; print(sys.argv[1:], os.environ['DDP_CHECKPOINT'] == sys.argv[-1])")
    job = shell.run("--preload=json", *FLAGS, "worker.py", "${rank}")
    assert job.out == f"""{["0", "--resume", "out/step-1 '${rank}' é"]} True\n""" and "preloaded" in job.err


def test_one_file_is_not_taken_for_the_program_where_all_files_are_executable(shell, out):
    put(out, {"ckpt.pt": WHOLE})
    (out / "ckpt.pt").chmod(0o755)
    assert shell.run("--checkpoints", "out/ckpt.pt", *SHOW).out == "given out/ckpt.pt\n"


def test_what_cannot_be_judged_is_neither_chosen_nor_moved(shell, out):
    put(out, {"step-1": WHOLE, "step-2": b"a pickle"})
    job = shell.run(*FLAGS, *SHOW)
    assert "given out/step-1 " in job.out and visible(out) == ["step-1", "step-2"]
    assert "out/step-2 is not used, since nothing shows that it is complete" in job.err


def test_a_later_job_knows_what_steps_have_vouched_for_before_the_launcher_was_killed(shell, script, out):
    out.mkdir()
    script(worker("open('out/step-1', 'w').write('a pickle')\nfor number in range(10**6): step(number)"))
    job = shell.start(*FLAGS, "worker.py", env={"LOGLEVEL": "debug"})
    job.expect("out/step-1 is complete")
    job.signal(signal.SIGKILL)
    assert "given out/step-1 " in shell.run(*FLAGS, *SHOW).out


def test_an_exit_with_0_vouches_too_but_a_failure_does_not(shell, out):
    out.mkdir()
    shell.run(*FLAGS, "sh", "-c", "echo pickle > out/step-1")
    job = shell.run(*FLAGS, "sh", "-c", "echo pickle > out/step-2; exit 1", status=1)
    assert "Newest complete" not in job.err  # The script may know better.
    assert "given out/step-1 " in shell.run(*FLAGS, *SHOW).out


def test_a_record_of_this_release_opens(shell, out):
    put(out, {"step-1": b"a pickle"})
    shutil.copytree(Path(__file__).parent / "records/0.2.0", out / ".ddplaunch-0")
    assert "given out/step-1 " in shell.run(*FLAGS, *SHOW).out


@pytest.mark.parametrize(("record", "said"), [(b"{", "is damaged"), (b'{"version": 2}', "is from a later release")])
def test_a_record_that_cannot_be_read_costs_only_what_it_knew(shell, out, record, said):
    put(out, {"step-1": WHOLE, ".ddplaunch-0/checkpoints.json": record})
    job = shell.run(*FLAGS, *SHOW)
    assert "given out/step-1 " in job.out and said in job.err
    assert ((out / ".ddplaunch-0/checkpoints.json").read_bytes() == record) == ("later" in said)


def test_what_another_process_or_job_may_be_writing_stays(shell, out):
    put(out, {"step-1": WHOLE, "step-2": TORN})
    with open(out / "step-2", "ab"):
        assert "It stays, since another process is writing it" in shell.run(*FLAGS, *SHOW).err
        other = shell.start(*FLAGS, "sh", "-c", "echo up; exec sleep 1000")
        other.expect("^up")
    job = shell.run(*FLAGS, *SHOW)
    assert "another job with these checkpoints is running" in job.err and "given out/step-1 " in job.out
    other.signal(signal.SIGTERM)
    other.finish(143)
    assert "It was moved" in shell.run(*FLAGS, *SHOW).err


def test_a_whole_output_folder_is_never_moved(shell, out):
    put(out, {"step-1": WHOLE, "step-2": TORN})
    assert "such as 'out/step-*'" in shell.run("--checkpoints=out", *SHOW).err
    assert visible(out) == ["step-1", "step-2"]


def test_two_failures_before_a_step_go_back_one_checkpoint_and_move_nothing(shell, script, out):
    put(out, {"step-1": WHOLE, "step-2": WHOLE})
    script(worker("say(sys.argv[-1])\nif attempt == 0: step(3)\nsys.exit(sys.argv[-1] == 'out/step-2')"))
    job = shell.run("--max-restarts=3", "--max-restart-delay=0", *FLAGS, "worker.py")
    assert job.out.split() == ["out/step-2"] * 3 + ["out/step-1"]
    assert "two attempts in a row have failed from it" in job.err and visible(out) == ["step-1", "step-2"]


def test_a_folder_that_cannot_be_read_starts_no_worker(shell, out):
    out.write_text("a file")
    job = shell.run("--max-restarts=3", *FLAGS, *SHOW, status=1)
    assert job.out == "" and "The folder of out/step-* cannot be read: Not a directory" in job.err


def test_a_stalled_file_system_is_named_and_a_signal_still_ends_the_job(host, frozen_folder):
    folder = frozen_folder(host, "out")
    folder.freeze()
    job = host.start(f"--checkpoints={folder.path}/step-*", *SHOW)
    job.expect("waiting for the file system to list")
    job.signal(signal.SIGTERM)
    assert job.finish(143).out == ""


def test_status_events_and_the_ledger(host, script, out):
    out.mkdir()
    script(
        worker("""
        if attempt == 0:
            step(1), step(2), step(3)
            with open("out/step-3", "wb") as file:
                time.sleep(1)
                save(file)
            for number in range(4, 10):
                step(number)
            wait_for("fail")
            sys.exit(1)
        step(4)
    """)
    )
    job = host.start("--max-restarts=1", "--log-dir=logs", *FLAGS, "worker.py")

    def newest():
        return json.loads(host.run("status", "--json", status=None).out or "{}").get("checkpoint")

    assert until(newest, "the checkpoint")["path"] == "out/step-3"
    host.run("status").expect(r"^checkpoint \d+s old, 1.1 KiB: out/step-3$")
    (host.folder / "fail").touch()
    job.finish().expect(r"Time: .* s saving, .* s lost")
    kinds = [(event["event"], event["path"]) for event in events(host.folder / "logs") if "path" in event]
    assert kinds == [("checkpoint_saved", "out/step-3"), ("checkpoint_chosen", "out/step-3")]
    report = report_of(host.folder)
    assert sum(report["ledger"].values()) == pytest.approx(report["duration"], abs=1e-4)
    assert report["ledger"]["saving"] > 0.5 and report["checkpoint"] == "out/step-3"


def test_a_disk_that_will_not_take_the_next_one_gets_a_warning(host, out):
    out.mkdir()
    host.configure(f"mount -t tmpfs -o size=1m small {out}")
    flags = [f"--checkpoints={out}/step-*", "sh", "-c"]
    assert "warning" not in host.run(*flags, f"head -c 400000 /dev/zero > {out}/step-1").err
    job = host.run(*flags, f"head -c 400000 /dev/zero > {out}/step-2")
    assert job.err.count("the next checkpoint may not fit") == 1


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--resume-with", "--resume"], "--resume-with needs --checkpoints"),
        (["--checkpoints", "out/step-1.pt", "out/step-2.pt"], "Put the pattern in quotes"),
        (["--checkpoints", "$OUT/step-*"], "double quotes"),
        (["--checkpoints", ""], "--checkpoints is empty"),
        (["--checkpoints", "out/**/a"], "has **"),
        (["--checkpoints=a", "--resume-with", "--resume "], "Put it in single quotes"),
        (["--checkpoints=a", "--resume-with=--resume=$checkpoint"], "needs braces"),
        (["--checkpoints=a", "--resume-with=--resume ${ckpt}"], "has a macro other than ${checkpoint}"),
        (["--checkpoints=a", "--resume-with=--resume 'x"], "is not closed"),
        (["--checkpoints=a", "--at-time-limit=stop"], "only inside a SLURM job"),
    ],
)
def test_mistakes_in_the_flags(shell, flags, said):
    assert said in shell.run(*flags, "true", status=2).err
