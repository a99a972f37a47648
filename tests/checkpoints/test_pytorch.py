"""What the hook does for torch.save and torch.load."""

import signal

import pytest
from checkpoints.saving import report_of, visible

from support.pytorch import NEWEST, OTHERS, under

SAVES = """
    import glob, os, pathlib, signal, traceback, torch
    from torch import save

    class Reducing:
        def __init__(self, action):
            self.action = action
        def __reduce__(self):
            return self.action()

    def error_of(call):
        try:
            call()
        except Exception as error:
            assert "<ddplaunch" not in traceback.format_exc(), traceback.format_exc()
            return str(error)

    if os.environ["DDP_ATTEMPT"] == "1":
        print("resumed", torch.load(os.environ["DDP_CHECKPOINT"])[0].item(), glob.glob("out/.*/saving*"))
        raise SystemExit
    assert "does not exist" in error_of(lambda: save(1, "out/ckpt.pt")) and not os.path.exists("out")
    os.makedirs("out"), os.makedirs("plain")
    for path in ("plain/ckpt.pt", pathlib.Path("out/ckpt.pt")):
        save([torch.tensor(1)], path)
    print("sizes", len({os.path.getsize(path) for path in glob.glob("*/ckpt.pt")}))
    os.chmod("out/ckpt.pt", 0o640)
    save([torch.tensor(2)], "out/ckpt.pt", _use_new_zipfile_serialization=False)
    save([torch.tensor(3)], "out/ckpt.pt")
    print("mode", oct(os.stat("out/ckpt.pt").st_mode))
    print("raised", error_of(lambda: save(Reducing(lambda: 1 / 0), "out/ckpt.pt")))
    save(Reducing(lambda: os.kill(os.getpid(), signal.SIGKILL)), "out/ckpt.pt")
"""


@under(NEWEST, *OTHERS[:1])
def test_a_save_that_raises_or_dies_leaves_the_old_file(torch_shell, script, python):
    job = torch_shell.run("--max-restarts=1", "--checkpoints=out/ckpt.pt", script(SAVES), env={"PYTHON_EXEC": python})
    assert job.out == "sizes 1\nmode 0o100640\nraised division by zero\nresumed 3 []\n"
    assert visible(torch_shell.folder / "out") == ["ckpt.pt"] and "warning:" not in job.err


def test_without_the_flag_the_report_names_that_file(torch_shell, script):
    job = torch_shell.run(script(SAVES), status=128 + signal.SIGKILL)
    assert f"Cut off: {torch_shell.folder}/out/ckpt.pt, which rank 0" in job.err


# As nanoGPT does, it resumes only when it is told to.
TRAIN = """
    import os, sys, time, torch
    weight = torch.nn.Parameter(torch.ones(1))
    optimizer = torch.optim.SGD([weight], lr=0.1, momentum=0.9)
    class Slow:
        def __reduce__(self):
            time.sleep(0.3)
            return int, ()
    if "--resume" in sys.argv:
        optimizer.load_state_dict(torch.load("ckpt.pt", weights_only=False)["optimizer"])
    for step in range(1, 7):
        weight.sum().backward()
        optimizer.step()
        time.sleep(0.02)
        if step == 3:
            torch.save({"optimizer": optimizer.state_dict(), "slow": Slow()}, "ckpt.pt")
    sys.exit(os.environ["DDP_ATTEMPT"] == "0")
"""


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [([], "--checkpoints PATTERN --resume-with"), (["--checkpoints=ckpt.pt", "--resume-with", "--resume"], None)],
)
def test_a_restart_that_loads_nothing_gets_a_warning(torch_shell, script, flags, remedy):
    job = torch_shell.run("--max-restarts=1", *flags, script(TRAIN))
    assert ("begun from step 0 again" in job.err) == bool(remedy)
    assert not remedy or (remedy in job.err and f"It may overwrite {torch_shell.folder}/ckpt.pt." in job.err)
    ledger = report_of(torch_shell.folder)["ledger"]
    assert ledger["saving"] >= 0.6 and ledger["lost"] > 0
