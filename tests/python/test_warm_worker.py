"""What --preload checks in the warm process, and what it resets in a forked worker."""

import pytest

from support.worker_python import run_alone

IMPORT = """
    import _ddplaunch_hazards as hazards
    try:
        hazards.import_safely("module", ["RANK"])
    except hazards.Hazard as hazard:
        print(hazard)
"""


@pytest.mark.parametrize(
    ("source", "hazard"),
    [
        ("import os; os.environ.get('RANK')", "read RANK"),
        ("import os; os.getenvb(b'RANK')", "read RANK"),
        ("import sys; sys.exit(3)", "raised SystemExit: 3"),
        ("from threading import *; Thread(target=Event().wait, name='pump', daemon=True).start()", "a thread (pump)"),
        ("import subprocess as s; child = s.Popen(['cat'], stdin=s.PIPE)", "started a process"),
    ],
)
def test_an_import_that_a_fork_cannot_share_is_named(script, source, hazard):
    said = run_alone(IMPORT, script(source, "module.py").parent)
    assert said.startswith("importing module") and hazard in said


@pytest.mark.parametrize(
    "source",
    [
        "import os; os.environ.get('HOME'); os.environ.copy()",
        "import threading; thread = threading.Thread(); thread.start(); thread.join()",
        "import subprocess; subprocess.run(['true'])",
    ],
)
def test_an_import_that_only_looks_like_one_passes(script, source):
    assert run_alone(IMPORT, script(source, "module.py").parent) == ""


def test_a_worker_takes_its_own_arguments_and_variables(tmp_path):
    code = r"""
        import os, tempfile, _ddplaunch_worker as worker
        sys.argv[:] = ["train.py", "${rank}"]
        command, path = tempfile.mkstemp()
        os.unlink(path)
        os.write(command, b"x/bin/python\0apython\0atrain.py\0a3\0a--resume\0eRANK=3\0eODD=a=\xff\0")
        worker.take_command(command, 3)
        print(sys.argv, os.environ["RANK"], os.environb[b"ODD"])
    """
    assert run_alone(code, tmp_path) == "['train.py', '3', '--resume'] 3 b'a=\\xff'\n"


@pytest.mark.parametrize(("an_import_does", "draws"), [("random.seed(5)", 1), ("random.seed()", 2), ("pass", 2)])
def test_workers_share_a_seed_only_if_a_module_chose_it(tmp_path, an_import_does, draws):
    code = f"""
        import os, random, _ddplaunch_worker as worker
        seeds = worker.Seeds()
        seeds.watch()
        {an_import_does}
        seeds.note_choices()
        for _ in range(2):
            if os.fork() == 0:
                seeds.refresh()
                print(random.random(), flush=True)
                os._exit(0)
            os.wait()
    """
    assert len(set(run_alone(code, tmp_path).split())) == draws
