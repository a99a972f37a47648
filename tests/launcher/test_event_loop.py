"""The event loop never touches a file system, a resolver or a probe: strace watches its thread through real jobs."""

import os
import re
import signal
import socket
import sys

import pytest

from support.gpus import with_gpus
from support.jobs import DDPLAUNCH, free_port

# What the loop may name or hold. None of these is on a disk or a server.
IN_MEMORY = re.compile(
    r"""/dev/null               # A worker's stdin.
      | /dev/ptmx | /dev/pts/.* # A worker's terminal.
      | /memfd:.*               # Commands for the keeper.
      | .*/(reports_\d+|timer_requests) # Named pipes, which another thread has opened.""",
    re.VERBOSE,
)
# With -s0 the only strings that strace shows are paths, and with -y it gives a descriptor's in angle brackets.
PATHS = re.compile(r'(?<!@)"([^"]+)"(?!\.\.\.)|\d<(/[^>]*)>')
WAITS = re.compile(
    r"""(p?poll|p?select6?|(clock_)?nanosleep|pause|rt_sigsuspend|rt_sigtimedwait|flock)\(
      | wait(4|id)\((?!.*WNOHANG)
      | futex\(.*FUTEX_WAIT_BITSET # For a condition or a thread's end. A plain FUTEX_WAIT is for a lock.""",
    re.VERBOSE,
)


class Traced:
    """A program whose main thread, and no other, is under strace."""

    def __init__(self, shell, *command, env=None, **options):
        self.trace = shell.folder / f"trace{len(list(shell.folder.glob('trace*')))}"
        self.trace.touch()
        env = {"ASAN_OPTIONS": "detect_leaks=0"} | (env or {})  # LeakSanitizer does not work under ptrace.
        strace = ["strace", "-D", "-y", "-s0", "-e", "abbrev=all", "-e", "raw=recvmsg", "-o", self.trace]
        self.job = shell.spawn(*strace, *command, env=env, **options)

    def blocking_calls(self, status):
        """From the loop's first wait to its last."""
        self.job.finish(status)
        calls = self.trace.read_text().splitlines()
        turns = [index for index, call in enumerate(calls) if re.match(r"epoll_p?wait", call)]
        return [call for call in calls[turns[0] : turns[-1]] if WAITS.match(call) or names_a_file(call)]


def names_a_file(call):
    if re.match(r"(bind|connect|accept4?|get(sock|peer)name|send\w*|recv\w*|ioctl|uname)\(", call):
        return 'sun_path="/' in call  # Their other strings are addresses and names.
    return any(not IN_MEMORY.fullmatch(named or held) for named, held in PATHS.findall(call))


@pytest.fixture
def host(lab):
    host = lab.add_host("alone", networks=())
    host.set_hosts_file("127.0.0.1 alone")
    return host


@pytest.mark.parametrize(
    ("statement", "found"),
    [
        ("pass", None),
        ("os.stat('/')", "stat"),
        ("os.write(file, b'x')", "write"),
        ("socket.getaddrinfo('alone', 1)", "/etc/hosts"),
        ("select.poll().poll(1)", "poll"),
        ("threading.Event().wait(0.001)", "futex"),
    ],
)
def test_the_check_can_fail(host, statement, found):
    program = f"""if True:
        import os, select, socket, threading
        file, loop = os.open("file", os.O_CREAT | os.O_WRONLY), select.epoll()
        loop.poll(0); {statement}; loop.poll(0)"""
    calls = Traced(host, sys.executable, "-c", program).blocking_calls(0)
    assert found in "".join(calls) if found else calls == []


@pytest.mark.parametrize("warm", [[], ["--preload=json"]], ids=["cold", "warm"])
def test_a_job_with_logs_reports_timers_a_hang_and_a_restart(host, script, warm):
    script("""
        import json, os, signal, time
        print(json.dumps({"step": 1, "loss": 2}), file=open(os.environ["DDP_REPORT_FILE"], "w"), flush=True)
        if os.environ["DDP_ATTEMPT"] == "0":
            signal.signal(signal.SIGUSR1, lambda *_: exit(3))
            with open(os.environ["TORCHELASTIC_ERROR_FILE"], "w") as file:
                json.dump({"message": "port: 9400, address already in use"}, file)
        else:
            timer = {"pid": os.getpid(), "scope_id": "step", "expiration_time": time.time(), "signal": 9}
            print(json.dumps(timer), file=open(os.environ["TORCHELASTIC_TIMER_FILE"], "w"), flush=True)
        print("up", flush=True)
        time.sleep(1000)
    """)
    flags = ["--log-dir=logs", "--tee=3", "--duplicate-stdout-filters=up", "--max-restarts=1", "--nproc-per-node=2"]
    flags += ["--hang-warning=2", "--http-port=9400", "--termination-log=last", *warm]
    env = {"TORCHELASTIC_ENABLE_FILE_TIMER": 1, "TORCHELASTIC_ERROR_FILE": "outer.json"}
    traced = Traced(host, DDPLAUNCH, *flags, "worker.py", env=env)
    traced.job.expect("up$", 2)
    traced.job.expect("No progress")
    assert "worker.py" in host.run("status", "--stacks").out
    fetch = "import http.client as h; c = h.HTTPConnection('127.0.0.1', 9400); c.request('GET', '/metrics')"
    fetch += "; print(c.getresponse().read())"
    assert "ddplaunch_rank_up" in host.spawn(sys.executable, "-c", fetch).finish().out
    traced.job.signal(signal.SIGUSR1)
    assert traced.blocking_calls(124) == []
    (run,) = host.folder.glob("logs/*")
    assert "is held by ddplaunch" in (run / "events.jsonl").read_text()
    assert (run / "metrics.jsonl").stat().st_size and (run / "attempt_0/stacks.txt").stat().st_size


def test_a_stop_on_a_terminal_with_gpus_a_cleaner_and_a_straggler(host):
    ours, theirs = os.openpty()
    worker = 'trap "" TERM; rm -r ddplaunch_*; echo up >&2; exec sleep 1000'
    traced = Traced(host, DDPLAUNCH, "--shutdown-timeout=4", "sh", "-c", worker, stdout=theirs, env=with_gpus("H100"))
    traced.job.expect("^up")
    traced.job.signal(signal.SIGTERM)
    assert traced.blocking_calls(143) == []
    assert "with GPU 0" in traced.job.err and "waiting for sleep" in traced.job.err
    os.close(ours)
    os.close(theirs)


def test_checkpoints_and_a_writer_that_is_cut_off(host):
    worker = """[ $DDP_ATTEMPT = 1 ] && echo whole > step-2.pt && exit
        [ $RANK = 0 ] && exec sleep 1000 3> step-1.pt
        until [ -e step-1.pt ]; do sleep 0.01; done; exit 1"""
    flags = ["--nproc-per-node=2", "--max-restarts=1", "--shutdown-timeout=3", "--checkpoints=step-*"]
    traced = Traced(host, DDPLAUNCH, *flags, "sh", "-c", worker)
    assert traced.blocking_calls(0) == []
    assert "was cut off" in traced.job.err and "It was moved" in traced.job.err


def test_a_lost_keeper(host):
    traced = Traced(host, DDPLAUNCH, "sh", "-c", "sleep 1000 & echo keeper $PPID; wait")
    os.kill(int(traced.job.expect(r"keeper (\d+)")[0]), signal.SIGKILL)
    assert traced.blocking_calls(1) == []


def test_two_nodes_that_meet_by_name_and_try_their_networks(lab):
    hosts = lab.add_hosts("a", "b", networks=(1, 0))  # NCCL would take the first, and the names lead to the second.
    line = ["--nnodes=2", "--rdzv-endpoint=a,b", "sh", "-c", "echo on $GLOO_SOCKET_IFNAME"]
    for traced in [Traced(host, DDPLAUNCH, *line) for host in hosts]:
        assert traced.blocking_calls(0) == []
        assert traced.job.out == "on eth1\n"


@pytest.mark.parametrize("flags", [[], ["--nnodes=2", "--node-rank=0"], ["--nnodes=2", "--rdzv-backend=c10d"]])
def test_a_busy_port(shell, flags):
    port = free_port()
    with socket.create_server(("127.0.0.1", port)):
        traced = Traced(shell, DDPLAUNCH, *flags, f"--rdzv-endpoint=127.0.0.1:{port}", "true")
        traced.job.expect(rf"port {port} is in use by \S+ \(pid {os.getpid()}\)")
        traced.job.signal(signal.SIGTERM)
        assert traced.blocking_calls(None) == []
