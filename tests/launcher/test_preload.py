"""Warm workers beside cold ones, and every reason to start cold. tests/apps/test_preload_pytorch.py adds PyTorch."""

import json
import os
import re
import signal
import sys

import pytest

from support.jobs import TEST_BIN, alive, children, until

# Each import of this module leaves its pid, so a warm worker is one whose pid is not there.
HEAVY = """
    import os
    IMPORTED_BY = os.getpid()
    with open("imports", "a") as file:
        print(IMPORTED_BY, file=file)
"""
SAY_HOW = """
    import os, heavy
    os.write(1, b"cold\\n" if heavy.IMPORTED_BY == os.getpid() else b"warm\\n")
"""
DESCRIBE = """
    import json, os, re, resource, signal, sys, threading, heavy
    main = sys.modules["__main__"]
    status = open("/proc/self/status").read()
    def stream(it):
        return [it.name, it.mode, it.encoding, it.errors, it.line_buffering, it.write_through, it.seekable(),
                it.isatty(), type(it.buffer).__name__, os.get_inheritable(it.fileno()), os.get_blocking(it.fileno())]
    facts = {
        "argv": sys.argv, "orig_argv": getattr(sys, "orig_argv", None), "path": sys.path, "flags": list(sys.flags),
        "executable": sys.executable, "cwd": os.getcwd(), "environment": dict(os.environ),
        "main": [main.__name__, main.__file__, main.__package__, type(main.__loader__).__name__,
                 getattr(main.__spec__, "name", None)],
        "streams": [stream(sys.stdin), stream(sys.stdout), stream(sys.stderr)], "input": sys.stdin.read(),
        "signals": re.findall("Sig(?:Blk|Ign|Cgt).*", status), "sigint": repr(signal.getsignal(signal.SIGINT)),
        "cpus": sorted(os.sched_getaffinity(0)), "files": resource.getrlimit(resource.RLIMIT_NOFILE),
        "leads_session": os.getsid(0) == os.getpid(), "parent": open(f"/proc/{os.getppid()}/comm").read(),
        "descriptors": len(os.listdir("/proc/self/fd")), "threads": len(os.listdir("/proc/self/task")),
        "main_thread": threading.main_thread().native_id == os.getpid(),
        "sitecustomize": getattr(sys.modules.get("sitecustomize"), "__file__", None),
    }
    with open("facts" + os.environ["RANK"], "w") as file:
        json.dump([heavy.IMPORTED_BY != os.getpid(), facts], file)
"""


@pytest.fixture
def heavy(script):
    """Writes the module to preload, which goes on with `more`, and a worker that says how it was started."""

    def write(more=""):
        script(HEAVY + "    " + more.replace("\n", "\n    "), "heavy.py")
        script(SAY_HOW)

    write()
    return write


def importers(folder):
    path = folder / "imports"
    return [int(pid) for pid in path.read_text().split()] if path.exists() else []


@pytest.mark.parametrize(
    ("program", "env"),
    [
        (["worker.py"], {}),
        (["-m", "worker"], {"PYTHONPATH": "site", "LC_ALL": None, "LANG": "C", "RANK": "7"}),
        (["--python-stacks=off", "--gpu-bind=single", "worker.py"], {"CUDA_VISIBLE_DEVICES": "4,6"}),
    ],
    ids=["script", "module", "bound"],
)
def test_a_warm_worker_sees_what_a_cold_one_does(shell, script, heavy, tmp_path, program, env):
    heavy("os.environ['SET_AT_IMPORT'] = '1'\nimport threading")
    script(DESCRIBE)
    script("", "site/sitecustomize.py")

    def facts(*flags):
        with open(script("some input", "input")) as stdin:
            arguments = ["-c", "", "r${rank}", b"\xff\n"]
            shell.run("--nproc-per-node=2", "--rdzv-id=job", *flags, *program, *arguments, env=env, stdin=stdin)
        texts = [(tmp_path / f"facts{rank}").read_text() for rank in range(2)]
        chance = r'ddplaunch_\w{12}|(torchelastic|job)_\w{8}|(?<="MASTER_PORT": ")\d+|/proc/\d+/fd/\d+'
        return [json.loads(re.sub(chance, "", text)) for text in texts]

    for (was_forked, cold), (is_forked, warm) in zip(facts(), facts("--preload=heavy")):
        assert (was_forked, is_forked) == (False, True)
        assert warm == cold
    assert warm["argv"][3] == "r1"


@pytest.mark.parametrize(
    ("ending", "status"),
    [("raise SystemExit(7)", 7), ("1 / 0", 1), ("raise KeyboardInterrupt", 130), ("os.abort()", 134)],
)
def test_it_ends_as_a_cold_one_does(shell, script, heavy, ending, status):
    heavy("import atexit\natexit.register(print, 'the handler of the module')")
    script(f"""
        import atexit, os, resource, threading, heavy
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        atexit.register(print, "the handler of the script")
        threading.Thread(target=lambda: (threading.main_thread().join(), print("a thread that was waited for"))).start()
        {ending}
    """)
    cold, warm = (shell.run(*flags, "worker.py", status=status) for flags in ([], ["--preload=heavy"]))
    assert "preloaded heavy in" in warm.err
    assert warm.out == cold.out
    assert re.findall("^ *(?:File|Traceback).*", warm.err, re.M) == re.findall(
        "^ *(?:File|Traceback).*", cold.err, re.M
    )


def test_one_import_serves_every_attempt_and_the_script_is_read_anew(shell, script, heavy, tmp_path):
    heavy("print('a banner')")
    script("""
        import os, signal, subprocess, heavy
        if os.environ["RANK"] == "0":
            print("left", subprocess.Popen(["sleep", "1000"], start_new_session=True).pid)
            with open("new", "w") as file:
                file.write("import heavy; print('mended')")
            os.rename("new", "worker.py")
            raise SystemExit(3)
        signal.pause()
    """)
    job = shell.run("--nproc-per-node=3", "--max-restarts=1", "--preload=heavy", "worker.py")
    assert job.out.count("a banner") == 1 and job.out.count("mended") >= 3
    (warm_process,) = importers(tmp_path)
    assert not alive(warm_process) and not alive(int(job.expect(r"left (\d+)")[0]))
    assert not list(tmp_path.glob("ddplaunch_*"))


@pytest.mark.parametrize(("at_import", "distinct"), [("random.random()", 4), ("random.seed(5)", 1)])
def test_seeds_are_fresh_unless_a_module_chose_one(shell, script, heavy, at_import, distinct):
    heavy(f"import random\n{at_import}")
    script("import os, random, heavy; os.write(1, b'%a\\n' % random.random())")
    numbers = shell.run("--nproc-per-node=4", "--preload=heavy", "worker.py").lines
    assert len(numbers) == 4 and len(set(numbers)) == distinct
    assert distinct > 1 or shell.run("worker.py").lines == numbers[:1]


def test_multiprocessing_works_with_every_start_method(shell, script, heavy):
    script("""
        import multiprocessing, os, heavy
        def tell(number):
            return os.environ["RANK"] + str(number)
        if __name__ == "__main__":
            for method in multiprocessing.get_all_start_methods():
                with multiprocessing.get_context(method).Pool(1) as pool:
                    os.write(1, f"{method} {pool.map(tell, [7])[0]}\\n".encode())
    """)
    job = shell.run("--nproc-per-node=2", "--preload=heavy,multiprocessing.pool", "worker.py")
    assert job.lines == [f"{method} {rank}7" for method in ("fork", "forkserver", "spawn") for rank in range(2)]
    assert "preloaded heavy, multiprocessing.pool in" in job.err


LOAD_DRIVER = f"import ctypes\ndriver = ctypes.CDLL({str(TEST_BIN / 'fake-cuda/libcuda.so.1')!r})"
HAZARDS = {
    "cuda": (f"{LOAD_DRIVER}\ndriver.cuInit(0)", "importing heavy initialised CUDA"),
    "thread": (
        "import threading\nthreading.Thread(target=threading.Event().wait, name='Uploader', daemon=True).start()",
        r"importing heavy started a thread \(Uploader\).*leave heavy out",
    ),
    "native thread": (
        "import ctypes as c\nc.CDLL(None).pthread_create(c.byref(c.c_ulong()), None, c.CDLL(None).pause, None)",
        "importing heavy started a thread",
    ),
    "process": ("import subprocess\nsubprocess.Popen(['sleep', '1000'])", "importing heavy started a process"),
    "rank": ("import inner", r"importing heavy read LOCAL_RANK \(in inner\)"),
    "required rank": ("os.environ['RANK']", "importing heavy read RANK, which"),
    "exception": ("assert 'RANK' in dict(os.environ), 'too early'", "importing heavy raised AssertionError: too early"),
    "crash": ("'RANK' in dict(os.environ) or os.kill(os.getpid(), 9)", "killed by SIGKILL while importing heavy"),
}


@pytest.mark.parametrize("hazard", HAZARDS)
def test_a_module_that_makes_forking_unsafe_is_named_and_workers_start_cold(shell, script, heavy, hazard):
    code, reason = HAZARDS[hazard]
    heavy(code)
    script("import os; os.getenv('LOCAL_RANK')", "inner.py")
    job = shell.run("--nproc-per-node=2", "--preload=json,heavy,csv", "worker.py")
    assert re.search(f"warning: --preload: .*{reason}", job.err) and "start cold" in job.err
    assert job.lines == ["cold", "cold"]


def test_what_only_looks_like_a_hazard_is_none(shell, heavy):
    heavy(
        f"{LOAD_DRIVER}\nimport signal, socket, subprocess, threading\n"
        "thread = threading.Thread(target=int); thread.start(); thread.join()\n"
        "subprocess.run('true', env=os.environ.copy()); os.environ['OMP_NUM_THREADS']\n"
        "socket.setdefaulttimeout(0.001); signal.signal(signal.SIGCHLD, signal.SIG_IGN); os.chdir('/')"
    )
    flags = ["--nproc-per-node=2", "--gpu-bind=single", "--preload=heavy", os.path.join(shell.folder, "worker.py")]
    assert shell.run(*flags, env={"CUDA_VISIBLE_DEVICES": "0,1"}).lines == ["warm", "warm"]


@pytest.mark.parametrize(("mode", "start"), [("all", "warm"), ("single", "cold")])
def test_a_module_may_read_the_visible_gpus_if_all_workers_see_the_same(shell, heavy, mode, start):
    heavy("assert os.environ['CUDA_VISIBLE_DEVICES'] in ('5,7', '5', '7')")
    flags = ["--nproc-per-node=2", "--gpus=1,2", f"--gpu-bind={mode}", "--preload=heavy"]
    assert shell.run(*flags, "worker.py", env={"CUDA_VISIBLE_DEVICES": "3,5,7"}).lines == [start, start]


@pytest.mark.parametrize(
    ("line", "reason"),
    [('exec {} "$@"', None), ('exec {} -S "$@"', "does not load sitecustomize"), ('{} "$@"; exit', "under a wrapper")],
)
def test_a_wrapper_around_python_never_runs_the_script_without_a_rank(shell, script, heavy, line, reason):
    wrapper = script("#!/bin/sh\n" + line.format(sys.executable), "wrapper")
    job = shell.run("--preload=heavy", "worker.py", env={"PYTHON_EXEC": wrapper})
    assert job.lines == ["cold" if reason else "warm"]
    assert (reason or "preloaded") in job.err


@pytest.mark.parametrize(("blow", "reason"), [(signal.SIGKILL, "was killed by SIGKILL"), (signal.SIGSTOP, "timed out")])
def test_without_the_warm_process_workers_go_on_and_restart_cold(shell, script, heavy, tmp_path, blow, reason):
    script(SAY_HOW + "    if os.environ['DDP_ATTEMPT'] == os.environ['RANK'] == '0': input(); exit(1)")
    reader, writer = os.pipe()
    job = shell.start("--max-restarts=1", "--preload=heavy", "worker.py", stdin=reader)
    job.expect("^warm")
    warm_process = importers(tmp_path)[0]
    os.kill(warm_process, blow)
    if blow == signal.SIGKILL:
        job.expect(reason)
    os.write(writer, b"\n")
    assert job.finish().out == "warm\ncold\n"
    assert "exited with status 1; restart 1" in job.err and reason in job.err
    assert not alive(warm_process)


@pytest.mark.parametrize("is_killed", [False, True])
def test_the_next_workers_are_forked_ahead_and_replaced_if_one_is_lost(shell, script, heavy, tmp_path, is_killed):
    script(SAY_HOW + "    print(os.getpid())\n    if os.environ['DDP_ATTEMPT'] == '0': input(); exit(1)")
    reader, writer = os.pipe()
    job = shell.start("--max-restarts=1", "--preload=heavy", "worker.py", stdin=reader)
    job.expect("^warm")
    (waiting,) = until(lambda: [pid for each in children(importers(tmp_path)[0]) for pid in children(each)], "a fork")
    if is_killed:
        os.kill(waiting, signal.SIGKILL)
        until(lambda: not alive(waiting), "its death")
    os.write(writer, b"\n")
    start, pid = job.finish().out.split()[2:]
    assert start == "warm" and (int(pid) == waiting) != is_killed


def test_many_workers_each_get_only_their_own_rank_and_descriptors(shell, script, heavy):
    script("""
        import os, sys
        print(os.environ["RANK"], "heavy" in sys.modules, len(os.listdir("/proc/self/fd")))
    """)
    flags = ["--nproc-per-node=17", "--python-stacks=off", "--preload=heavy"]
    assert shell.run(*flags, "worker.py").lines == sorted(f"{rank} True 4" for rank in range(17))


STUCK = "import signal\n'RANK' in dict(os.environ) or signal.pause()"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_during_the_imports_starts_no_worker_and_leaves_nothing(shell, heavy, tmp_path, number):
    heavy(STUCK)
    job = shell.start("--preload=heavy", "worker.py")
    (warm_process,) = until(lambda: importers(tmp_path), "the import")
    job.signal(number)
    assert job.finish(130 if number == signal.SIGINT else -number).out == ""
    until(lambda: not alive(warm_process), "the end of the warm process")
    assert "Traceback" not in job.err


def test_workers_do_not_wait_for_ever_for_an_import(shell, heavy):
    heavy(STUCK)
    job = shell.run("--preload=heavy", "--hang-warning=4", "worker.py")
    assert re.search(r"--preload has waited 2(\.0)? s for .*start cold", job.err)
    assert job.lines == ["cold"]


def test_bad_names_and_other_programs_are_told(shell, heavy):
    for names in ("torch nn", "heavy.py", "a;b", ".torch", "3d"):
        assert "is not a module's name" in shell.run(f"--preload={names}", "worker.py", status=2).err
    job = shell.run("worker.py", env={"PET_PRELOAD": "haevy"})
    assert "No module named 'haevy'" in job.err and job.lines == ["cold"]
    assert "PET_PRELOAD has no effect: true is a compiled program" in shell.run("true", env={"PET_PRELOAD": "x"}).err
