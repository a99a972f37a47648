"""Failures whose cause the launcher recognises, other than those of PyTorch and of GPUs."""

import json
import re
import sys
import tempfile
from pathlib import Path

import pytest

from support.jobs import SANITIZED, until


def test_a_missing_module_names_the_interpreter_on_every_node_and_in_the_json_report(shell, two_nodes, script):
    script("import os, time\ntime.sleep(1000) if os.environ['RANK'] == '0' else __import__('einops_2')")
    for node in two_nodes("--log-dir=logs", "worker.py"):
        node.finish(1).expect(
            f"  Cause: {re.escape(sys.executable)} lacks the module einops_2.\n    Evidence: .*\n    Try: "
        )
    for path in (paths := list(shell.folder.glob("logs/*/report.json"))):
        report = json.loads(path.read_text())
        assert (report["version"], report["result"], report["exit_status"]) == (1, "worker_failed", 1)
        assert (report["cause"]["rank"], report["others"]) == (1, "rank 0 was stopped")
        assert [(each["rule"], each["likely"]) for each in report["cause"]["findings"]] == [("missing_module", False)]
    assert len(paths) == 2


def test_a_cause_is_told_at_a_restart_too(shell):
    assert shell.run("--max-restarts=1", "-m", "no.such", status=1).err.count("lacks the module no") == 2


def test_an_ascii_locale(shell, script):
    (shell.folder / "names.txt").write_text("Zoë", encoding="utf-8")
    env = {"LC_ALL": "C", "PYTHONUTF8": 0}
    shell.run(script("open('names.txt').read()"), env=env, status=1).expect(
        r"read text as ASCII.*\n.*LC_ALL=C\.\n.*C.UTF-8"
    )


def test_a_native_thread_that_aborts_python_at_its_exit(shell, script):
    script("import atexit, ctypes; atexit.register(ctypes.CDLL('libstdc++.so.6')._ZSt9terminatev)")
    shell.run("worker.py", status=134).expect(r"Likely cause: a native thread .*\n.*\n.*destroy_process_group")


def test_an_address_in_use(shell, script):
    script("import os, socket; socket.create_server(('127.0.0.1', int(os.environ['MASTER_PORT'])))")
    shell.run("worker.py", status=1).expect("Cause: the program listens on a port that is taken")


def test_an_error_that_was_handled_long_before_is_not_the_cause(shell):
    program = "echo CUDA out of memory >&2; seq 50 >&2; kill -KILL $$"
    assert "ause:" not in shell.run("sh", "-c", program, status=137).err


def test_sigbus_with_a_full_dev_shm(host, script):
    script("""
        import mmap, sys
        with open(sys.argv[1], "w+b") as file:
            file.truncate(8 << 20)
            memory = mmap.mmap(file.fileno(), 0)
            if sys.argv[1] == "elsewhere":
                file.truncate(0)
            memory[:] = bytes(8 << 20)
    """)
    host.configure("mount -t tmpfs -o size=4g tmpfs /dev/shm")
    job = host.run("worker.py", "elsewhere", status=135)
    assert "/dev/shm" not in job.err and "look for a mapped file" in job.err
    host.configure("mount -t tmpfs -o size=1m tmpfs /dev/shm")
    job = host.run("worker.py", "/dev/shm/batch", status=135)
    job.expect(r"  Cause: /dev/shm ran out of space\.\n    Evidence: it holds 1 MiB, of which 0 B was free")


def test_a_real_kill_for_memory_in_a_version_1_cgroup(shell, root, script):
    own = re.search(r"^\d+:memory:(.*)", Path("/proc/self/cgroup").read_text(), re.M)
    if not own:
        pytest.skip("needs the cgroup v1 memory controller")
    group = Path(tempfile.mkdtemp(dir=f"/sys/fs/cgroup/memory{own[1]}"))
    try:
        limit = 512 if SANITIZED else 64
        (group / "memory.limit_in_bytes").write_text(f"{limit}M")
        (group / "memory.swappiness").write_text("0")
        shell.prefix = ["sh", "-c", f'echo $$ > {group}/cgroup.procs; exec "$@"', "sh"]
        # Under the sanitizers the launcher is large enough to be the kernel's choice otherwise.
        worker = "print(1000, file=open('/proc/self/oom_score_adj', 'w'), flush=True); data = b'x' * (1 << 30)"
        job = shell.run(script(worker), status=137)
        job.expect(
            rf"  Cause: the kernel killed .*\n.*oom_kill rose by 1 in .*oom_control, and the limit is {limit} MiB"
        )
    finally:
        shell.close()
        until(lambda: not (group / "cgroup.procs").read_text(), "the cgroup to empty")
        group.rmdir()


def test_a_kill_for_memory_in_a_version_2_cgroup(host):
    """The memory controller can be in only one version at a time, so these files stand in for the kernel's."""
    host.configure("""
        mount -t tmpfs tmpfs /sys/fs/cgroup && cd /sys/fs/cgroup
        printf 'oom 5\\noom_kill 5\\noom_group_kill 0\\n' > memory.events && echo 2147483648 > memory.max""")
    assert "ause:" not in host.run("sh", "-c", "kill -KILL $$", status=137).err
    job = host.run("sh", "-c", "sed -i s/5/6/ /sys/fs/cgroup/memory.events; kill -KILL $$", status=137)
    job.expect(r"oom_kill rose by 1 in /sys/fs/cgroup/memory.events, and the limit is 2 GiB")


def test_a_python_job_that_did_nothing_gets_a_note_and_still_succeeds(shell, script):
    shell.run(script("def main():\n    print('training')")).expect("note: .*worker.py may have run nothing")
    connects = "import os, socket; socket.create_connection(('127.0.0.1', os.environ['MASTER_PORT']))"
    for program in (script("print('done')", "prints.py"), script(connects, "connects.py"), "true"):
        assert "note:" not in shell.run(program).err
