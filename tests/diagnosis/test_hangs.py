"""Hangs of plain Python, of C++ workers on the library, and of any other program."""

import os
import re
import signal
import subprocess
import sys

import pytest
from collectives.ranks import WORKER

from support.jobs import alive, events, free_port
from support.pytorch import OTHERS

STUCK = """
    import os, threading, time
    def save_model():
        time.sleep(1000)
    def main():
        print("pid", os.getpid())
        if os.environ["RANK"] == "2":
            save_model()
        threading.Event().wait()
    main()
"""
QUICK = "--hang-warning=1"


def test_a_hang_is_shown_once_with_the_odd_rank_first_and_kills_nobody(shell, script):
    job = shell.start(QUICK, "--nproc-per-node=4", "--log-dir=logs", script(STUCK))
    picture = r"No progress for 1 s\.\n  rank 2 \(\S+, pid (\d+)\) +worker.py:3 in save_model\n"
    (pid,) = job.expect(picture + r"  ranks 0-1, 3 +worker.py:8 in main, inside threading.py:\d+ in wait")
    assert pid in job.expect(r"pid (\d+)$", 4)
    shell.run("status", job.pid)
    assert alive(pid)
    job.signal(signal.SIGTERM)
    job.finish(143)
    (hang,) = [event for event in events(shell.folder / "logs") if event["event"] == "hang"][-1:]
    assert not hang["fatal"]
    assert "worker.py:7 in main\n" in shell.run("status", "logs", "--stacks").out


def test_a_timeout_shows_the_picture_restarts_and_fails_alike_on_every_node(two_nodes, script):
    nodes = two_nodes("--hang-timeout=2", "--max-restarts=1", "--nproc-per-node=2", script(STUCK))
    reports = [node.finish(124).err.partition("job failed")[2].partition("  Logs")[0] for node in nodes]
    assert reports[0] == reports[1]
    assert re.match(
        r" after 1 restart: rank 2 \(.*\) hung\n  Where the ranks were:\n    rank 2 .*save_model", reports[0]
    )
    for node in nodes:
        assert len(node.expect(r"No progress for 2 s; stopping the workers \(--hang-timeout\)\.\n  rank 2")) == 2
        node.expect(r"hung; restart 1 of 1")


def test_no_restart_on_124_makes_a_hang_final(shell):
    job = shell.run("--hang-timeout=0.5", "--max-restarts=3", "--no-restart-on=124", "sleep", "1000", status=124)
    job.expect(r"rank 0 \(.*\) +sleep, in system call")
    job.expect("Not restarted")


def test_a_busy_cpu_is_no_progress_and_a_stack_comes_although_native_code_keeps_the_gil(shell, script):
    script("""
        import re
        def parse():
            re.match("(a+)+$", "a" * 64 + "b")
        parse()
    """)
    shell.start(QUICK, "worker.py").expect(r"No progress.*\n  rank 0 .* worker.py:3 in parse")


def test_polling_is_no_progress(shell, script):
    script("""
        import os, threading, time
        from support.c10d import ADD, CHECK, GET, Client
        def poll():
            store = Client(int(os.environ["MASTER_PORT"]))
            while True:
                store.call(CHECK, 1, b"k"), store.call(GET, b"k"), store.call(ADD, b"n", 0)
                time.sleep(0.01)
        threading.Thread(target=poll, daemon=True).start()
        while not os.path.exists("never"):
            time.sleep(0.2)
    """)
    tests = os.path.dirname(os.path.dirname(__file__))
    job = shell.run("--hang-timeout=2", "worker.py", env={"PYTHONPATH": tests}, status=124)
    assert "Traceback" not in job.err and "worker.py:10 in <module>" in job.err


# Each goes on for twice the timeout, and says nothing.
HEALTHY = {
    "a computation": "while time.time() < end:\n    fractions.Fraction(7, 3) ** 20 + sum(map(abs, range(9)))",
    "a slow import": "for n in range(40):\n    open(f'm{n}.py', 'w').write('\\n' * n + 'import time; time.sleep(.2)')\n"
    "    importlib.invalidate_caches(); __import__(f'm{n}')",
    "a long save": "while time.time() < end:\n    open(os.devnull, 'wb').write(bytes(1 << 22)); time.sleep(0.1)",
    "a forked child that reads": "if os.fork():\n    os.wait()\nwhile time.time() < end:\n"
    "    open('/dev/zero', 'rb').read(1 << 22); time.sleep(0.1)",
    "store writes": "store = Client(int(os.environ['MASTER_PORT']))\n"
    "while time.time() < end:\n    store.call(SET, b'now', b'%f' % time.time()); time.sleep(0.1)",
    "reports": "while time.time() < end:\n    open(os.environ['DDP_REPORT_FILE'], 'w').write('{}\\n'); time.sleep(0.1)",
}


def test_quiet_work_on_any_node_is_progress(shell, script, two_nodes):
    head = "import fractions, importlib, os, time\nfrom support.c10d import SET, Client\nend = time.time() + 8\n"
    env = {"PYTHONPATH": os.path.dirname(os.path.dirname(__file__))}
    jobs = []
    for number, work in enumerate(HEALTHY.values()):
        idle = f"while os.environ['RANK'] == '0' and not os.path.exists('done{number}'):\n    time.sleep(0.5)\n"
        program = f"{head}{idle}if os.environ['RANK'] == '0':\n    os._exit(0)\n{work}\nopen('done{number}', 'w')"
        jobs += two_nodes("--hang-timeout=4", script(program, f"work{number}.py"), env=env)
    for job in jobs:
        assert "No progress" not in job.finish().err


def test_a_quiet_job_is_left_undisturbed_and_its_recovery_is_told(shell, script):
    script("""
        import ctypes, os, select
        os.mkfifo("wake")
        wake = os.open("wake", os.O_RDWR)
        request = (ctypes.c_int * 2)(wake, select.POLLIN)
        print("poll gave", ctypes.PyDLL(None).poll(request, 1, -1))  # Any signal would interrupt it.
        input()
    """)
    reading, writing = os.pipe()
    job = shell.start(QUICK, "worker.py", stdin=reading)
    job.expect(r"worker.py:5 in <module>\n  Likely cause: a wait for something outside the job")
    (shell.folder / "wake").write_text("now")
    job.expect("the job makes progress again")
    os.write(writing, b"\n")
    assert job.finish().out == "poll gave 1\n"
    os.close(reading), os.close(writing)


@pytest.mark.parametrize("own_hook", [True, False])
def test_the_hook_changes_nothing_that_a_script_would_notice(shell, script, own_hook):
    if own_hook:
        script("import sys; sys.runs = getattr(sys, 'runs', 0) + 1", "mine/sitecustomize.py")
    script("""
        import signal, sys, threading
        handlers = [signal.getsignal(number) for number in signal.valid_signals()]
        print(sys.argv, __name__, __file__, sys.path, handlers, signal.pthread_sigmask(signal.SIG_BLOCK, []))
        print(threading.active_count(), sys.modules.get("sitecustomize"), getattr(sys, "runs", 0))
    """)
    env = {"PYTHONPATH": "mine"}
    hooked, plain = (shell.run(f"--python-stacks={mode}", "worker.py", "a b", env=env) for mode in ("on", "off"))
    assert hooked.out == plain.out
    assert hooked.out.endswith(f" {int(own_hook)}\n")
    assert "Error" not in hooked.err


def test_the_hook_uses_none_of_a_scripts_mocks_or_signal_handlers(shell, script):
    script("""
        import ctypes, signal, sys, time
        from unittest import mock
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, lambda number, _: sys.exit(f"got signal {number}"))
        with mock.patch("time.sleep") as sleep, mock.patch("time.monotonic", return_value=0):
            sys.stdin.readline()
        print("slept", sleep.call_count)
        ctypes.PyDLL(None).getchar()
    """)
    job = shell.start(QUICK, "worker.py", stdin=subprocess.PIPE)
    for reports in (1, 2):
        job.expect("No progress", reports)
        job.process.stdin.write(b"\n")
        job.process.stdin.flush()
    assert job.finish().out == "slept 0\n"


@pytest.mark.parametrize("python", [True, False])
def test_a_stopped_helper_is_not_a_stopped_rank(shell, script, python):
    script("""
        import signal, subprocess, time
        subprocess.Popen(["sleep", "1000"]).send_signal(signal.SIGSTOP)
        for step in range(30):
            print(step)
            time.sleep(0.2)
    """)
    shell.run(
        "--hang-timeout=3", f"--python-stacks={'on' if python else 'off'}", "env", sys.executable, "-u", "worker.py"
    )


def test_a_monitor_process_hides_no_hang(shell, script):
    script("import time\nwhile True:\n    time.sleep(0.3)\n    time.sleep(0.3)", "monitor.py")
    script("""
        import subprocess, sys, threading, time
        subprocess.Popen([sys.executable, "monitor.py"])
        threading.Thread(target=time.sleep, args=[1000]).start()
        sys.exit("fatal")
    """)
    shell.run("--hang-timeout=2", "worker.py", status=124).expect("past the program's end, waiting for its threads")


def test_python_is_found_behind_wrappers(shell, script):
    script("import subprocess, sys; subprocess.run([sys.executable, 'stuck.py'])", "outer.py")
    script(STUCK, "stuck.py")
    wrapped = 'RANK=2 "$PYTHON_EXEC" -u outer.py | cat; true'
    shell.start(QUICK, "sh", "-c", wrapped).expect(r"rank 0 .* stuck.py:3 in save_model")


@pytest.mark.parametrize("python", [*OTHERS[:1], None])
def test_a_rank_that_raised_but_never_exits_is_caught_although_the_others_print(shell, script, python):
    script("""
        import os, threading, time
        if os.environ["RANK"] == "1":
            threading.Thread(target=time.sleep, args=[1000]).start()
            raise ValueError("a bad batch")
        while True:
            print("waiting")
            time.sleep(0.1)
    """)
    env = {"PYTHON_EXEC": python} if python else {}
    job = shell.run("--hang-timeout=1", "--nproc-per-node=2", "worker.py", env=env, status=124)
    job.expect(r"rank 1 has been stopped or failing to exit for 1 s.*\n  rank 1 .* raised, but has not exited")
    assert re.search(
        r"job failed: rank 1 .* hung\n  Its last stderr:.*ValueError: a bad batch.*daemon=True", job.err, re.S
    )


def test_a_rank_that_is_stuck_after_python_has_shut_down_is_caught(shell, script):
    script("""
        import ctypes
        libc = ctypes.CDLL(None)
        libc.on_exit(libc.pause, None)  # As a C++ destructor might.
        raise ValueError("a bad batch")
    """)
    shell.run("--hang-timeout=1", "worker.py", status=124).expect("raised, but has not exited")


@pytest.mark.parametrize("wrapper", [[], ["sh", "-c", '"$PYTHON_EXEC" -u "$0"; true']])
def test_a_stopped_rank_on_another_node_is_caught_although_the_others_print(two_nodes, script, wrapper):
    script("import os, time\nwhile True:\n    print('pid', os.getpid())\n    time.sleep(0.1)")
    first, second = two_nodes(QUICK, *wrapper, "worker.py")
    pid = int(second.expect(r"^pid (\d+)")[0])
    os.kill(pid, signal.SIGSTOP)
    first.expect(rf"rank 1 \(.*, pid {pid}\) +stopped by a signal")
    first.expect(f"kill -CONT {pid}")
    os.kill(pid, signal.SIGCONT)
    first.expect("the job makes progress again")


def test_the_timeout_pauses_while_a_rank_is_in_a_debugger(shell, script):
    script("breakpoint()\nprint('went on')")
    reading, writing = os.pipe()
    job = shell.start("--hang-warning=4", "--hang-timeout=3", "worker.py", stdin=reading)
    job.expect(r"No progress for 4 s\.\n  rank 0 .* worker.py:\d in <module>, in a debugger")
    os.write(writing, b"continue\n")
    job.finish().expect("went on")
    os.close(reading), os.close(writing)


def test_a_cpp_worker_shows_its_collective_with_number_and_line(shell):
    job = shell.start("--hang-warning=12", "--nproc-per-node=3", WORKER, "skip-barrier", "host")
    job.expect(r"^ddp: barrier .* waiting for")  # The library's own remark, which must not count as progress.
    job.expect(
        r"No progress for 12 s\.\n  rank 1 .* after main.cpp:\d+, its last call being all_reduce #1\n"
        r"  ranks 0, 2 +main.cpp:\d+, waiting in barrier #2\n  Likely cause: the job waits for rank 1"
    )


def test_cpp_workers_that_wait_for_one_that_has_exited_or_not_connected_say_so_by_default(shell):
    by_rank = f"case $RANK in 1) exit;; 2) exec sleep 1000;; esac; exec {WORKER} hello host"
    job = shell.start("--nproc-per-node=4", "sh", "-c", by_rank)
    job.expect(r"ranks 0, 3 have waited for others for about 10 s")
    job.expect(r"rank 1 \(\S+, pid \d+\) exited with status 0 too early")
    job.expect(r"rank 2 \(\S+, pid \d+\) has not connected to the store\.\n    Evidence: ranks 0, 3 wait in init")


RAS_REPORT = """OK
NCCL version 2.28.9 compiled with CUDA 13.0

Job summary
===========

Errors
======

Warnings
========

#0-0 (27a079b828ff1a75) MISMATCH
  Communicator ranks have different AllReduce operation counts
"""


def test_nccls_ras_is_asked_if_it_is_the_jobs_own(shell, script):
    """NCCL starts RAS only with a GPU, so the worker stands in for it."""
    script(f"""
        import os, socket
        server = socket.create_server(("127.0.0.1", int(os.environ["NCCL_RAS_ADDR"].split(":")[1])))
        while True:
            with server.accept()[0] as client:
                assert client.recv(99).endswith(b"\\nstatus\\n")
                print("asked")
                client.sendall({RAS_REPORT.encode()!r})
    """)
    env = {"NCCL_RAS_ADDR": f"localhost:{free_port()}"}
    owner = shell.start("--hang-warning=0", "worker.py", env=env)
    owner.expect("starting")
    while "NCCL RAS" not in (text := shell.run("status", owner.pid, "--stacks").out):
        assert alive(owner.pid)
    assert "NCCL RAS:   Communicator ranks have different AllReduce operation counts" in text
    assert "NCCL RAS" not in shell.run("--hang-timeout=0.5", "sleep", "1000", env=env, status=124).err
