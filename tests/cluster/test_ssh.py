"""--hosts and --hostfile, through real ssh and sshd."""

import contextlib
import fcntl
import json
import os
import pty
import re
import select
import shutil
import signal
import struct
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from support.docs import examples
from support.gpus import with_gpus
from support.jobs import DDPLAUNCH, PATIENCE, alive, children, until
from support.sshd import HOSTS_NETWORK, LOGIN_NETWORK

WHERE = ["sh", "-c", 'echo "$RANK of $WORLD_SIZE on $(hostname)"']
# Each leaves a daemon, and says when it has saved.
WAITS = """setsid sleep 1000 & trap 'echo saved $RANK; touch saved$RANK; exit' INT TERM; echo up $RANK pid $$
    while :; do sleep 0.1; done"""
QUICK = "--rdzv-conf=keep_alive_interval=0.5,keep_alive_max_attempt=3"  # Bears 6 s of silence.


@pytest.fixture
def pair(net):
    return net.add_hosts("a", "b")


@pytest.fixture
def desk(net, pair):
    return net.desk


def start_waiting(desk, *flags, worker=WAITS):
    job = desk.start("--hosts=a,b", *flags, "sh", "-c", worker)
    job.workers = {int(rank): int(pid) for rank, pid in job.expect(r"^up (\d) pid (\d+)", 2)}
    return job


def parent(pid):
    return int(re.search(r"PPid:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def report(job):
    """The last thing that ddplaunch said, which must be the last on stderr."""
    text = job.err[("\n" + job.err).rindex("\nddplaunch: ") :]
    assert all(line.startswith("  ") for line in text.splitlines()[1:]), job
    return text


def test_aliases_users_ports_and_a_jump_host(net):
    net.add_hosts("gate")
    _, b, c = net.add_hosts("a", "b", "c", networks=(HOSTS_NETWORK,))
    net.add_user("guest", "/bin/sh")
    net.configure("Host !gate *\n    ProxyJump gate\n    RequestTTY force\n    RemoteCommand false")
    worker = 'echo "$RANK of $WORLD_SIZE on $(hostname) $USER ${SSH_CONNECTION##* } $MASTER_ADDR"'
    job = net.desk.run(f"--hosts=c:2,guest@a,ssh://{b.address()}:2222", "sh", "-c", worker)
    assert job.lines == [
        f"{rank} of 4 on node-{rest} {c.address()}"
        for rank, rest in enumerate(["c root 22", "c root 22", "a guest 22", "b root 2222"])
    ]
    assert job.err.count("job succeeded") == 1 and "job succeeded" in report(job)
    net.await_nothing_left()


def test_the_users_port_forwardings_do_not_collide(net):
    net.add_hosts("a", "b")
    net.configure("Host *\n    LocalForward 127.0.0.1:6006 127.0.0.1:6006\n    ExitOnForwardFailure yes")
    assert net.desk.run("--hosts=a,b", "sh", "-c", "echo $RANK").lines == ["0", "1"]


def test_hosts_meet_on_a_network_that_they_share(net):
    a, b = net.add_hosts("a", "b")
    b.configure(
        f"nft 'table inet t {{ chain c {{ type filter hook output priority 0; ip daddr {a.address(1)} drop; }}; }}'"
    )
    assert net.desk.run("--hosts=a,b", "printenv", "MASTER_ADDR").lines == [a.address(HOSTS_NETWORK)] * 2

    b.configure("nft delete table inet t; ip link set eth1 down")
    flags = ["--hosts=a,b", f"--master-addr={a.address(LOGIN_NETWORK)}", "--master-port=4000"]
    assert net.desk.run(*flags, "echo", "${master_addr}:${master_port}").lines == [f"{a.address(1)}:4000"] * 2

    b.configure(f"ip route add unreachable {a.address(1)}")
    assert "b cannot reach a, the first host" in report(net.desk.run("--hosts=a,b", "true", status=1))


def test_one_host_and_two_names_for_one(net):
    net.add_hosts("a")
    assert net.desk.run("--hosts=a:2", *WHERE).lines == ["0 of 2 on node-a", "1 of 2 on node-a"]
    assert net.desk.run("--hosts=a,root@a", *WHERE).lines == ["0 of 2 on node-a", "1 of 2 on node-a"]


def test_more_hosts_than_log_in_at_once(net):
    (a,) = net.add_hosts("a")
    net.configure(f"Host n*\n    HostName {a.address(LOGIN_NETWORK)}")
    assert sorted(map(int, net.desk.run("--hosts=n[01-11]", "printenv", "RANK").lines)) == list(range(11))


def test_a_shared_connection_is_used_and_left_open(net, desk):
    net.configure("Host *\n    ControlMaster auto\n    ControlPath /run/ssh-%n\n    ControlPersist 1000")
    first = desk.run("--hosts=a,b", "printenv", "SSH_CONNECTION")
    job = start_waiting(desk)
    job.signal(signal.SIGKILL)
    until(lambda: not any(map(alive, job.workers.values())), "the workers to end")
    assert desk.run("--hosts=a,b", "printenv", "SSH_CONNECTION").lines == first.lines


@pytest.mark.parametrize("login_shell", ["bash", "tcsh"])
def test_arguments_folder_and_variables_arrive_exactly(net, login_shell, tmp_path):
    if not shutil.which(login_shell):
        pytest.skip(f"needs {login_shell}")
    net.add_hosts("a")
    net.add_user("odd", shutil.which(login_shell))
    for name in (".bashrc", ".tcshrc"):
        (net.home / name).write_text("echo Welcome; /usr/bin/printf 'no newline'\n")
    nasty = b"'\"\\ $HOME `id` $(id) !! * ~ ; & | > # \xff\xc3\xa9"
    folder = os.fsencode(tmp_path) + b"/" + nasty
    os.mkdir(folder)
    program = folder + b"/ddplaunch"
    Path(os.fsdecode(program)).touch()
    for machine in net.lab.hosts:
        machine.spawn("mount", "--bind", DDPLAUNCH, program).finish()
    arguments = [b"", nasty, b"--hosts", b"\n~.\r\n", bytes(range(1, 256)), b"x" * 100_000, b"--"]
    worker = 'printf "%s\\0" "$(pwd -P)" "$NCCL_ODD" "$@"'
    line = ["env", "-C", folder, b"NCCL_ODD=" + nasty, program, "--hosts=odd@a", "sh", "-c", worker, "sh", *arguments]
    job = net.desk.spawn(*line).finish()
    assert job.raw["out"].split(b"\0")[:-1] == [folder, nasty, *arguments]
    assert "odd@a: Welcome" in job.err


def test_which_variables_are_forwarded(desk):
    sent = {"NCCL_DEBUG": "a", "GLOO_LOG": "b", "TORCH_SHOW": "c", "OMP_NUM_THREADS": "7", "MINE": "", "WANDB_X": "d"}
    kept = {"TOKEN": "e", "CUDA_VISIBLE_DEVICES": "5", "SLURM_JOB_ID": "1", "SLURM_JOB_NUM_NODES": "2"}
    env = sent | kept | {"PET_HOSTS": "a,b", "PET_ROLE": "learner", "PET_NPROC_PER_NODE": 2}
    job = desk.run("--forward-env=MINE,WANDB_*,TYPO", "env", env=env)
    for name, value in (sent | {"ROLE_NAME": "learner"}).items():
        assert job.lines.count(f"{name}={value}") == 4
    assert not {f"{name}={value}" for name, value in kept.items()} & set(job.lines)
    assert "PET_" not in job.out and "srun" not in job.err
    assert job.err.count("TYPO is not set") == job.err.count("CUDA_VISIBLE_DEVICES is not sent") == 1


def test_the_active_python_environment_is_used_or_missed(desk, pair, script, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "envs/mine"], check=True)
    script("import sys; print(sys.prefix)")
    env = {"VIRTUAL_ENV": tmp_path / "envs/mine", "PYTHON_EXEC": None}
    assert desk.run("--hosts=a,b", "worker.py", env=env).lines == [str(tmp_path / "envs/mine")] * 2
    pair[1].configure("mount -t tmpfs empty envs")
    env["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    job = desk.run("--hosts=a,b", "worker.py", env=env, status=127)
    assert f"error: b: the Python environment {tmp_path}/envs/mine" in report(job)


def test_the_secret_keeps_strangers_out_and_shows_nowhere(net, desk, pair, script, tmp_path):
    # A wrapper shows the test what ssh is given.
    script(f'#!/bin/bash\nexec {shutil.which("ssh")} "$@" < <(tee {tmp_path}/sent.$$)', "spy/ssh")
    desk.environment |= {"PATH": f"{tmp_path}/spy:{os.environ['PATH']}", "LOGLEVEL": "DEBUG"}

    def secrets():
        return {
            each for path in tmp_path.glob("sent.*") for each in re.findall(rb"64:([0-9a-f]{64})", path.read_bytes())
        }

    job = start_waiting(desk, "--master-port=4000", "--rdzv-id=job", "--log-dir=logs")
    (secret,) = until(secrets, "the request")
    stranger = pair[1].run(
        "--nnodes=2", f"--rdzv-endpoint={pair[0].address(1)}:4000", "--rdzv-id=job", "true", status=2
    )
    assert "secret" in stranger.err
    processes = net.processes()
    assert set(job.workers.values()) <= set(processes)
    for pid, line in processes.items():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # A `sleep` may have ended.
            line += Path(f"/proc/{pid}/environ").read_bytes()
        assert secret not in line
    job.signal(signal.SIGTERM)
    job.finish(143)
    logs = [path.read_bytes() for path in (tmp_path / "logs").rglob("*") if path.is_file()]
    assert logs and not any(secret in text for text in [*logs, job.raw["out"], job.raw["err"]])

    assert "DDP_SECRET has no effect" in desk.run("--hosts=a,b", "true", env={"DDP_SECRET": "old"}).err
    until(lambda: len(secrets()) == 2, "another secret")


def test_output_is_merged_in_whole_lines_and_waits_for_a_slow_console(desk, script):
    script("""
        import os, sys, time
        line = os.environ["RANK"] * 999 + "\\n"
        print("up", file=sys.stderr, flush=True)
        while not os.path.exists("go"):
            time.sleep(0.05)
        sys.stdout.write(line * 5000)
        open("wrote" + os.environ["RANK"], "w")""")
    reading, writing = os.pipe()
    job = desk.start("--hosts=a:2,b:2", QUICK, "worker.py", stdout=writing)
    os.close(writing)
    job.expect("^up$", 4)
    (desk.folder / "go").touch()
    # Nothing tells that a timeout has not struck, so this outwaits the limit on silence.
    with pytest.raises(subprocess.TimeoutExpired):
        job.process.wait(8)
    assert len(list(desk.folder.glob("wrote*"))) < 4
    with open(reading) as console:
        assert sorted(console) == [f"{rank}" * 999 + "\n" for rank in range(4) for _ in range(5000)]
    assert "silent" not in job.finish().err


def test_stdin_reaches_its_rank(desk, tmp_path):
    (tmp_path / "input").write_bytes(bytes(range(256)) * 4000)
    for flags, reader in (([], 0), (["--stdin-rank=2"], 2)):
        with (tmp_path / "input").open() as file:
            desk.run("--hosts=a:2,b:1", *flags, "sh", "-c", "cat > got$RANK", stdin=file)
        for rank in range(3):
            assert (tmp_path / f"got{rank}").read_bytes() == (
                (tmp_path / "input").read_bytes() if rank == reader else b""
            )


def test_a_failure_restarts_and_is_reported_once_and_last(desk, tmp_path):
    worker = """trap 'echo "goodbye $RANK" >&2; exit 1' TERM; touch up$RANK.$DDP_ATTEMPT
        while [ $RANK = 0 ]; do sleep 0.1; done
        until [ -e up0.$DDP_ATTEMPT ]; do sleep 0.05; done; echo "a bad batch" >&2; exit 7"""
    job = desk.run("--hosts=a,b", "--max-restarts=1", "--termination-log=last", "sh", "-c", worker, status=7)
    assert job.err.count("job failed") == job.err.count("restart 1 of 1") == 1 and job.err.count("goodbye 0") == 2
    assert re.match(r"ddplaunch: job failed after 1 restart: rank 1 \(b, pid \d+\) exited with status 7", report(job))
    assert "a bad batch" in report(job) and Path(re.search("Logs: b:(.*)", report(job))[1], "report.json").exists()
    assert "ddplaunch: " + (tmp_path / "last").read_text() == report(job)


def test_status_on_a_host_shows_the_whole_job(desk, pair):
    start_waiting(desk)
    assert [node["name"] for node in json.loads(pair[1].run("status", "--json").out)["nodes"]] == ["a", "b"]


def test_a_hang_is_reported_once(desk):
    job = desk.run("--hosts=a,b", "--hang-timeout=2", "--hang-warning=0", "sleep", "1000", status=124)
    assert job.err.count("ddplaunch: No progress") == job.err.count("job failed") == 1


def test_on_a_terminal_with_ctrl_c(net, desk):
    master, slave = pty.openpty()
    screen = ""

    def expect(*patterns):
        nonlocal screen
        while not all(re.search(pattern, screen) for pattern in patterns):
            assert select.select([master], [], [], PATIENCE)[0], f"expected {patterns} in {screen!r}"
            screen += os.read(master, 65536).decode()

    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("HHHH", 40, 123, 0, 0))
    worker = """trap 'echo ignored' INT; stty size <&1; read -r word; echo "read <$word>"
        while :; do sleep 0.1; done"""
    job = desk.start(
        *("--hosts=a,b", "--shutdown-timeout=1000", "sh", "-c", worker),
        **dict.fromkeys(("stdin", "stdout", "stderr"), slave),
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    expect(r"\[0\] 40 119\r\n", r"\[1\] 40 119\r\n", r"\[1\] read <>")
    os.write(master, b"typed\n")
    expect(r"\[0\] read <typed>")
    os.write(master, b"\x1a")
    expect("Ctrl-Z has no effect")
    os.write(master, b"\x03")
    expect(r"\[0\] ignored", r"\[1\] ignored")
    os.write(master, b"\x03")
    expect("stopped by SIGINT")
    job.finish(130)
    assert screen.count("press Ctrl-C again") == 1
    net.await_nothing_left()
    os.close(master)
    os.close(slave)


def test_signals_are_forwarded_and_workers_get_to_save(net, desk):
    job = start_waiting(desk, worker="trap 'echo poked $RANK' USR1; " + WAITS)
    job.signal(signal.SIGUSR1)
    job.expect("^poked", 2)
    job.signal(signal.SIGINT)
    job.finish(130).expect("^saved", 2)
    assert job.err.count("stopped by SIGINT") == 1 and "stopped by SIGINT" in report(job)
    assert not any(map(alive, job.workers.values()))
    net.await_nothing_left()
    assert not list((net.folder / "tmp").iterdir())


def test_killing_the_terminals_ddplaunch_stops_every_host(net, desk, tmp_path):
    start_waiting(desk).signal(signal.SIGKILL)
    net.await_nothing_left()
    assert len(list(tmp_path.glob("saved?"))) == 2


@pytest.mark.parametrize(
    ("victim", "words"),
    [
        ("ssh", "lost the connection to b: ssh was killed by SIGKILL"),
        ("relay", "lost the connection to b: ssh exited"),
        ("launcher", "the launcher on b"),
    ],
)
def test_losing_one_host_stops_all(net, desk, victim, words):
    job = start_waiting(desk)
    launcher = parent(parent(job.workers[1]))
    (ssh,) = (pid for pid in children(job.pid) if b"\0b\0" in Path(f"/proc/{pid}/cmdline").read_bytes())
    os.kill({"ssh": ssh, "relay": parent(launcher), "launcher": launcher}[victim], signal.SIGKILL)
    job.finish(1).expect("^saved 0")
    assert job.err.count("job failed") == 1 and words in report(job)
    net.await_nothing_left()


def test_a_silent_link_is_reported_and_stops_nothing(net, desk, tmp_path):
    job = start_waiting(desk, "--rdzv-conf=keep_alive_interval=0.25")
    desk.black_hole()
    job.expect("the connection to [ab] has been silent for .*; the job goes on", 2)
    desk.heal()
    job.expect("[ab] is back", 2)
    assert all(map(alive, job.workers.values())) and not list(tmp_path.glob("saved?"))
    job.signal(signal.SIGINT)
    job.finish(130)
    net.await_nothing_left()


def test_hosts_that_lose_each_other_go_on(net, desk, pair):
    job = start_waiting(desk, "--rdzv-conf=keep_alive_interval=0.25", f"--master-addr={pair[0].address()}")
    pair[1].ignore([pair[0]])
    job.expect("b: warning: the coordinator at .* has been silent for .*; the workers go on")
    pair[1].heal()
    job.expect("b: the coordinator at .* is back")
    assert all(map(alive, job.workers.values()))
    job.signal(signal.SIGINT)
    job.finish(130)
    net.await_nothing_left()


def test_a_second_ctrl_c_ends_even_a_frozen_launcher(net, desk):
    job = start_waiting(desk, "--shutdown-timeout=1000")
    os.kill(parent(parent(job.workers[1])), signal.SIGSTOP)
    job.signal(signal.SIGINT)
    job.expect("waiting for .*b to stop")
    job.signal(signal.SIGINT)
    assert "stopped by SIGINT" in report(job.finish(130))
    net.await_nothing_left()


def test_a_host_that_cannot_be_logged_in_to(net, desk, pair):
    (net.folder / "nothing").touch()
    address = pair[1].address(LOGIN_NETWORK)
    net.configure(f"""
        Host closed stranger
            HostName {address}
        Host closed
            Port 1
        Host stranger
            UserKnownHostsFile {net.folder}/nothing""")
    net.add_user("barred", "/bin/false")
    for host, words in [
        ("nowhere", "cannot reach nowhere over ssh.*Could not resolve"),
        ("closed", "cannot reach closed over ssh.*Connection refused"),
        ("nobody@b", "cannot log in to nobody@b.*Permission denied.*ssh-copy-id"),
        ("stranger", "does not trust the host key of stranger"),
        ("barred@b", "the login to barred@b ended with status 1"),
    ]:
        job = desk.run(f"--hosts=a,{host}", "touch", "ran", status=1)
        assert re.search(words, report(job), re.DOTALL), job
    assert not (desk.folder / "ran").exists()
    net.await_nothing_left()


def test_a_silent_host_is_named_while_it_is_awaited(net, desk, pair):
    pair[1].black_hole()
    job = desk.start("--hosts=a,b", "true")
    timed = desk.start("--hosts=b", "--rdzv-conf=join_timeout=1", "true")
    job.expect("waiting for ssh to log in to b$")
    job.signal(signal.SIGINT)
    job.finish(130)
    assert "could not log in to b within 1 s" in report(timed.finish(1))
    net.await_nothing_left()


def test_a_host_without_the_folder_the_program_or_this_ddplaunch(net, desk, pair, script, tmp_path):
    b = pair[1]
    script("#!/bin/sh\ntouch ran", "project/train")
    b.configure("mount -t tmpfs empty project")
    assert "error: b: the program 'project/train' does" in report(desk.run("--hosts=a,b", "project/train", status=127))
    (tmp_path / "project/inner").mkdir()
    job = desk.spawn("env", "-C", "project/inner", DDPLAUNCH, "--hosts=a,b", "true").finish(1)
    assert f"error: b: cannot enter {tmp_path}/project/inner" in report(job)

    # Stand-ins for other releases: one with its greeting, and one that predates the relay.
    newer = script("#!/bin/sh\nprintf '\\001ddplaunch relay 99.0.0\\n'; while read -r _; do :; done", "newer")
    older = script('#!/bin/sh\necho "ddplaunch: error: unknown flag $1" >&2; exit 2', "older")
    for other, words in ((newer, "b has ddplaunch 99.0.0, but this is"), (older, "too old for --hosts")):
        b.configure(f"mount --bind {other} {DDPLAUNCH}")
        assert words in report(desk.run("--hosts=a,b", "true", status=2))

    b.configure(f"umount {DDPLAUNCH}; umount {DDPLAUNCH}; touch {net.bin}/elsewhere")
    b.configure(f"mount --bind {DDPLAUNCH} {net.bin}/elsewhere; mount -t tmpfs empty {DDPLAUNCH.parent}")
    assert f"b has no ddplaunch, at {DDPLAUNCH.resolve()}" in report(desk.run("--hosts=a,b", "true", status=127))
    (net.bin / "ddplaunch").symlink_to("elsewhere")
    assert len(desk.run("--hosts=a,b", *WHERE).lines) == 2
    assert not (tmp_path / "ran").exists()


def test_a_dry_run_shows_every_hosts_workers_and_starts_none(desk):
    job = desk.run("--hosts=b:2,a:1", "--dry-run", "sh", "-c", "echo $RANK/$WORLD_SIZE; touch ran")
    assert re.findall(r"^# (On \w|rank \d)", job.out, re.MULTILINE) == ["On b", "rank 0", "rank 1", "On a", "rank 2"]
    assert not (desk.folder / "ran").exists()
    assert desk.spawn("sh", "-c", job.out).finish().lines == ["0/3", "1/3", "2/3"]


def test_the_manuals_examples(net, script, tmp_path):
    net.add_hosts("node01", "node02", "node03")
    script(
        "import os; print(os.environ['WORLD_SIZE'], os.environ.get('HF_HOME'), os.environ.get('WANDB_MODE'))",
        "train.py",
    )
    blocks = examples("ssh.md")
    (tmp_path / "hosts.txt").write_text(next(block for block in blocks if "slots=" in block))
    env = {"PATH": f"{DDPLAUNCH.parent}:{os.environ['PATH']}", "HF_HOME": "/hf", "WANDB_MODE": "offline"}
    lines = [line for block in blocks for line in block.splitlines() if line.startswith("ddplaunch ")]
    outputs = [set(net.desk.spawn("sh", "-c", line, env=env).finish().lines) for line in lines]
    assert outputs == [{"3 None None"}, {"8 None None"}, {"2 /hf offline"}]


def test_each_host_starts_a_worker_for_each_of_its_gpus(net, script):
    net.set_login_variables(**with_gpus("H100,H100"))
    net.add_hosts("a", "b")
    script("import os; print(os.environ['RANK'], os.environ['DDP_DEVICE'])")
    assert net.desk.run("--hosts=a,b:1", "worker.py").lines == ["0 0", "1 1", "2 0"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--hosts=-oProxyCommand=x", "starts with '-'"),
        ("--hosts=", "--hosts is empty"),
        ("--hosts=a --hostfile=hosts", "give one of them"),
        ("--hostfile=missing", "'missing' cannot be opened"),
        ("--hostfile=.", "cannot be read"),
        ("--hostfile=bad", "bad, line 3: 'b slots=x'"),
        ("--hostfile=hosts --nproc-per-node=5", "above the max_slots=4 of a"),
        ("--hosts=a,b --nnodes=1:2", "does not match the 2 hosts"),
        ("--hosts=a,b --node-rank=1", "order of their list"),
        ("--hosts=a,b --local-addr=x", "--master-addr picks"),
        ("--hosts=a,b --stdin-rank=1", "which host gets stdin"),
        ("--hosts=a,b --forward-env=TOKEN=hunter2", "takes names only"),
        ("--hosts=a,b --forward-env=DDP_SECRET", "fresh secret"),
        ("--hosts=a,b --max-restarts=x", "--max-restarts: 'x'"),
        ("--hosts=a,b", "ssh is not on PATH"),
    ],
)
def test_bad_usage_is_told_before_any_login(shell, script, tmp_path, flags, message):
    script("a slots=2 max_slots=4\n", "hosts")
    script("a\n# spare\nb slots=x\n", "bad")
    job = shell.run(*flags.split(), "true", env={"PATH": tmp_path}, status=127 if "PATH" in message else 2)
    assert message in job.err and "hunter2" not in job.err
