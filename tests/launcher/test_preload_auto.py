"""--preload auto: what it finds, what it leaves out, and that a warm worker gets a cold one's result."""

import json
import os
import signal
import sys
import textwrap

import pytest

from support.pytorch import OTHERS

LIBRARY = "import os\nIMPORTED_BY = os.getpid()\n"
# Prints which of the named libraries this worker has not had to import itself.
SAY_WARM = """
import os, sys
loaded = [name for name in ("heavy", "late", "other") if name in sys.modules]
print("warm:", *(name for name in loaded if getattr(sys.modules[name], "IMPORTED_BY", os.getpid()) != os.getpid()))
"""
FAIL_ONCE = "sys.exit(os.environ['TORCHELASTIC_RESTART_COUNT'] == '0')\n"
READS = "SETTING = os.environ.get('SETTING')"


@pytest.fixture
def library(script, shell):
    shell.environment |= {"PYTHONPATH": shell.folder / "site-packages", "XDG_CACHE_HOME": shell.folder / "cache"}

    def write(name, more=""):
        script(f"{LIBRARY}{more}\n", f"site-packages/{name}.py")

    for name in ("heavy", "late", "other"):
        write(name)
    return write


@pytest.fixture
def run(shell, script, library):
    def run(body, *flags, after="", arguments=()):
        script(textwrap.dedent(body) + SAY_WARM + after)
        return shell.run("--preload=auto", *flags, "worker.py", *arguments)

    return run


def warm(job):
    return [line.split()[1:] for line in job.out.splitlines() if line.startswith("warm:")]


def test_it_follows_the_script_and_its_own_modules(run, script):
    script("from . import part", "own/__init__.py")
    script("try:\n    import missing\nexcept ImportError:\n    pass\nfrom other import IMPORTED_BY", "own/part.py")
    job = run("import heavy, own")
    assert warm(job) == [["heavy", "other"]] and "preloaded heavy, other in" in job.err


def test_and_a_module_that_is_run_with_m(shell, script, library):
    script("from .. import settings\nimport heavy" + SAY_WARM, "project/train/__main__.py")
    script("import other", "project/settings.py")
    assert warm(shell.run("--preload=auto", "-m", "project.train")) == [["heavy", "other"]]


def test_it_learns_later_imports_for_the_restart_and_for_the_next_launch(run, shell):
    body = "import heavy, sys\ndef load(): import late\nsys.argv[1:] and load()"
    assert warm(run(body, "--max-restarts=1", after=FAIL_ONCE, arguments=["a"])) == [["heavy"], ["heavy", "late"]]
    assert warm(run(body, "--max-restarts=1", after=FAIL_ONCE, arguments=["a"]))[0] == ["heavy", "late"]
    assert warm(run(body, "--max-restarts=1", after=FAIL_ONCE))[0] == ["heavy"]  # It would never have imported that.
    (stored,) = shell.folder.glob("cache/ddplaunch/preload/*")
    assert json.loads(stored.read_text())["version"] == 1


def test_an_import_under_an_if_is_never_preloaded(run):
    job = run("import heavy\nif heavy: import late", "--max-restarts=1", after=FAIL_ONCE)
    assert warm(job) == [["heavy"], ["heavy"]]


def test_one_that_the_script_no_longer_makes_is_named_and_dropped(run, shell):
    body = "import os\ndef load(): import late\nos.path.exists('off') or load()"
    run(body)
    (shell.folder / "off").touch()
    job = run(body, "--max-restarts=1", after=FAIL_ONCE)
    assert warm(job) == [["late"], []] and "had loaded late, which the script has not imported" in job.err


def test_a_library_may_add_to_the_scripts_value(run, library):
    library("heavy", "os.environ['FLAGS'] += ' theirs'")
    job = run("import os\nos.environ['FLAGS'] = 'mine'\nimport heavy\nprint(os.environ['FLAGS'])")
    assert job.out == "mine theirs\nwarm: heavy\n"


def test_a_module_that_the_script_replaces_is_not_bypassed(run, library):
    library("heavy", "import late")
    body = "import sys, other\nsys.modules['late'] = other\nimport heavy\nprint('uses', heavy.late.__name__)"
    assert run(body, "--max-restarts=1", after=FAIL_ONCE).expect("uses (.*)") == ["other", "other"]


def test_what_only_looks_like_a_change_is_none(run, library, script):
    """A folder with a library's name, a module that a library writes, and a lazy one that would fail."""
    script("", "other/run.log")
    script("import absent", "site-packages/optional.py")
    more = """
        import importlib.util as util, sys, tempfile
        util.find_spec("other")
        folder = tempfile.TemporaryDirectory()
        open(f"{folder.name}/written.py", "w").close()
        sys.path.append(folder.name)
        import written
        spec = util.find_spec("optional")
        lazy = sys.modules["heavy.lazy"] = util.module_from_spec(spec)
        util.LazyLoader(spec.loader).exec_module(lazy)
    """
    library("heavy", textwrap.dedent(more))
    end = "sys.exit(os.environ['DDP_ATTEMPT'] != '2')"
    job = run("import heavy, pickle\npickle.dumps(heavy.__spec__)", "--max-restarts=2", after=end)
    assert warm(job) == [["heavy"]] * 3


@pytest.mark.parametrize("content", ["", "{", "[]", '{"version": 2}', '{"version": 1, "imports": 3}'])
def test_a_stored_list_that_is_of_no_use_is_made_anew(run, shell, content):
    run("import heavy")
    (stored,) = shell.folder.glob("cache/ddplaunch/preload/*")
    stored.write_text(content)
    assert warm(run("import heavy")) == [["heavy"]]


def test_an_edit_to_the_users_own_code_takes_effect_and_the_libraries_stay_warm(run, script):
    script("import heavy\nVALUE = 1", "own.py")
    edit = "open('own.py', 'w').write('import heavy\\nVALUE = 22')\n"
    job = run("import own\nprint('value', own.VALUE)", "--max-restarts=1", after=edit + FAIL_ONCE)
    assert job.expect(r"value (\d+)") == ["1", "22"] and warm(job) == [["heavy"], ["heavy"]]


@pytest.mark.parametrize(
    ("changed_file", "said"),
    [
        ("site-packages/heavy.py", "site-packages/heavy.py has changed"),
        ("heavy.py", "heavy.py takes the place of a preloaded module"),
        ("site-packages/optional.py", "the environment's packages have changed"),
    ],
)
@pytest.mark.parametrize("leave", ["sys.exit", "os._exit"])
def test_a_change_to_what_an_import_would_find_is_noticed(run, library, changed_file, said, leave):
    """A worker that exits in order reports its imports, and the warm process starts over at that moment."""
    library("heavy", "try:\n    from optional import VALUE\nexcept ImportError:\n    VALUE = 1")
    edit = f"if heavy.VALUE == 1: open({changed_file!r}, 'w').write('VALUE = 22')\n"
    end = FAIL_ONCE.replace("sys.exit", leave)
    job = run("import heavy, other\nprint('value', heavy.VALUE)", "--max-restarts=1", after=edit + end)
    assert job.expect(r"value (\d+)") == ["1", "22"] and (said in job.err) == (leave == "os._exit")


@pytest.mark.parametrize(
    "hazard",
    [
        "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()",
        "os.environ.get('RANK')",
        "import subprocess; subprocess.Popen(['sleep', '1000'])",
        "import own",
    ],
)
def test_a_module_that_cannot_be_preloaded_is_left_out_with_what_imports_it(run, library, script, hazard):
    script("", "own.py")
    library("late", hazard)
    library("other", "import late")
    job = run("import other, heavy")
    assert warm(job) == [["heavy"]] and "--preload auto leaves out other: " in job.err


def test_the_slow_libraries_below_it_stay_warm_and_it_is_tried_only_once(run, library, script):
    library("numpy")
    script("import numpy, os\nprint('loading')\nos.environ.get('RANK')", "site-packages/framework/__init__.py")
    script("", "site-packages/framework/one.py")
    script("", "site-packages/framework/two.py")
    job = run("import framework.one, framework.two")
    assert "preloaded numpy in" in job.err and job.out.count("loading") == 2


def test_pyarrows_thread_is_turned_off_for_the_imports_alone(run, library):
    library("heavy", "assert os.environ.copy()['JE_ARROW_MALLOC_CONF'] == 'background_thread:false'")
    assert warm(run("import heavy, os\nassert 'JE_ARROW_MALLOC_CONF' not in os.environ")) == [["heavy"]]


SETTINGS = {
    "constant": ("assert 'SETTING' not in os.environ\nos.environ['SETTING'] = 'new'", ["heavy", "other"]),
    "default": ("os.environ.setdefault('SETTING', 'new')", ["heavy", "other"]),
    "own module": ("import settings", ["heavy", "other"]),
    "after a path": ("sys.path.append('..')\nos.environ['SETTING'] = 'new'", ["heavy", "other"]),
    "computed": ("os.environ['SETTING'] = 'NEW'.lower()", ["other"]),
    "function": ("def configure():\n    os.environ.update(SETTING='new')\nconfigure()", ["other"]),
    "path": ("sys.path.insert(0, 'vendor')", ["other"]),
}


@pytest.mark.parametrize("how", SETTINGS)
def test_what_the_script_sets_above_its_imports_works_as_it_does_cold(run, library, script, how):
    setting, warm_in_the_end = SETTINGS[how]
    library("heavy", READS)
    script("import os; os.environ['SETTING'] = 'new'", "settings.py")
    script("SETTING = 'new'", "vendor/heavy.py")
    body = f"import os, sys\nprint('begun')\n{setting}\nimport heavy, other\nprint('saw', heavy.SETTING)"
    job = run(body, "--max-restarts=1", after=FAIL_ONCE)
    assert job.expect("saw (.*)") == ["new", "new"] and job.out.count("begun") == 2
    assert warm(job)[-1] == warm_in_the_end


def test_a_setting_that_nothing_foretold_still_works_when_the_warm_process_has_died(shell, script, library):
    library("heavy", READS)
    library("late", "def configure(): os.environ['SETTING'] = 'new'")
    script("""
        import importlib, late, os, time
        print("warm process", late.IMPORTED_BY)
        while not os.path.exists("go"): time.sleep(0.01)
        late.configure()
        print("saw", importlib.import_module("heavy").SETTING)
        import heavy""")
    job = shell.start("--preload=auto", "worker.py")
    os.kill(int(job.expect(r"warm process (\d+)")[0]), signal.SIGKILL)
    job.expect("start cold from now on")
    (shell.folder / "go").touch()
    assert job.finish().expect("saw (.*)") == ["new"]


@pytest.mark.parametrize("python", [sys.executable, *OTHERS[:1]])
def test_a_setting_that_nothing_foretold_starts_the_attempt_again_without_that_module(run, library, shell, python):
    shell.environment["PYTHON_EXEC"] = python
    library("heavy", READS)
    library("late", "def configure(): os.environ['SETTING'] = 'new'")
    body = (
        "import importlib, late\nlate.configure()\nprint('saw', importlib.import_module('heavy').SETTING)\nimport heavy"
    )
    job = run(body, "--nproc-per-node=2")
    assert job.expect("saw (.*)") == ["new", "new"] and warm(job) == [["late"], ["late"]]
    assert "the script sets SETTING before it imports heavy" in job.err and "costs no restart" in job.err


def test_an_import_that_draws_from_the_scripts_seed_stays_in_the_worker(run, library):
    library("late", "import random; random.random()")
    body = "import random\nrandom.seed(1)\nimport late\nprint('drew', random.random())"
    first, second = run(body, "--max-restarts=1", after=FAIL_ONCE).expect("drew (.*)")
    assert first == second


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("os.environ['SETTING'] = 'new'\nimport heavy", "sets SETTING before it imports heavy, which is too late"),
        ("sys.path.insert(0, 'vendor')\nimport heavy", "vendor/heavy.py on sys.path before it imports heavy"),
        ("import heavy\nos.environ['SETTING'] = 'new'\nimport heavy", None),
        ("os.environ['UNREAD'] = 'new'\nsys.path.append('vendor')\nimport heavy", None),
    ],
)
def test_with_a_list_it_is_a_warning(shell, script, library, body, said):
    library("heavy", READS)
    script("", "vendor/heavy.py")
    job = shell.run("--nproc-per-node=2", "--preload=heavy", script("import os, sys\nprint()\n" + body))
    assert job.err.count("warning") == bool(said) and (said or "") in job.err


def test_with_a_list_a_new_file_that_shadows_a_module_is_a_warning_too(shell, script, library):
    script("import heavy, os, sys\nopen('heavy.py', 'w')\n" + FAIL_ONCE)
    job = shell.run("--preload=heavy", "--max-restarts=1", "worker.py")
    assert "heavy.py takes the place of a preloaded module, and is ignored" in job.err


def test_a_slow_cold_restart_gets_one_line_about_the_flag(shell, script):
    script("""
        import os, sys, time
        attempt = int(os.environ["DDP_ATTEMPT"])
        time.sleep(1.6 if attempt else 0)
        print('{"step": 50}', file=open(os.environ["DDP_REPORT_FILE"], "w"), flush=True)
        sys.exit(attempt < 2)
    """)
    assert shell.run("--max-restarts=2", "worker.py").err.count("with --preload auto, restarts skip") == 1
