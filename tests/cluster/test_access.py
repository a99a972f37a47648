"""Who may join a job, use its store and see its status, and what a stranger can cost it."""

import signal
import socket
import sys
from pathlib import Path

import pytest

from support.agents import frame, read_frame
from support.c10d import GET, SET, Client, encode
from support.cluster import PATIENT, WORKER
from support.jobs import DDPLAUNCH, children

TEXT = "correct-horse-battery"
SECRET = {"DDP_SECRET": TEXT}
STAY = ["sh", "-c", "echo up $$; exec sleep 1000"]
HELLO = frame(type="hello", protocol=2, job="none", name="stranger", nonce="1")


@pytest.fixture
def pair(node):
    """A running job with a secret, whose first node coordinates."""
    jobs = [node("--node-rank", rank, *STAY, env=SECRET) for rank in range(2)]
    for job in jobs:
        job.expect("up")
    yield jobs
    assert all(len(job.lines) == 1 and job.process.poll() is None for job in jobs), "it was disturbed"


def private_file(folder, content, mode=0o600):
    path = folder / "secret"
    path.write_bytes(content)
    path.chmod(mode)
    return path


def call(port):
    peer = socket.create_connection(("127.0.0.1", port), timeout=120)
    with peer:
        return peer.makefile("rwb", buffering=0)


@pytest.mark.parametrize("form", ["{}", "{}\n", "\ufeff{}\r\n", " {} \n\n"])
def test_the_variable_and_a_file_in_any_usual_form_are_the_same_secret(shell, node, form):
    path = private_file(shell.folder, form.format(TEXT).encode())
    for job in [node("true", env=SECRET), node(f"--secret-file={path}", "true")]:
        job.finish()


@pytest.mark.parametrize(
    ("content", "mode", "message"),
    [
        (b"x", 0o640, "chmod 600"),
        (b"x", 0o602, "chmod 600"),
        (b"\n", 0o600, "is empty"),
        (bytes(1 << 17), 0o600, "wrong file"),
    ],
    ids=["group", "others", "empty", "huge"],
)
def test_a_bad_secret_file_is_refused(shell, content, mode, message):
    assert message in shell.run("--secret-file", private_file(shell.folder, content, mode), "true", status=2).err


def test_other_slips_are_named_without_repeating_the_secret(shell):
    assert "DDP_SECRET is empty" in shell.run("true", env={"DDP_SECRET": ""}, status=2).err
    assert "Is a directory" in shell.run("--secret-file=.", "true", status=2).err
    job = shell.run(f"--secret-file={TEXT}", "true", status=2)
    assert "No such file" in job.err and TEXT not in job.err


@pytest.mark.parametrize(
    ("env", "message"), [({"DDP_SECRET": "guess"}, "have different secrets"), ({}, "has no secret, but")]
)
def test_a_node_without_the_secret_is_refused_at_once_and_disturbs_nothing(pair, node, env, message):
    assert message in node("--node-rank=1", "true", env=env).finish(2).err
    pair[0].expect(f"refused a node at 127.0.0.1: .*{message}")


def test_a_node_with_a_secret_joins_no_job_without_one(node):
    node("--node-rank=0", "true")
    assert "has a secret, but" in node("--node-rank=1", "true", env=SECRET).finish(2).err


def test_a_stranger_learns_no_job_id_and_writes_no_line_of_the_log(pair, port):
    with call(port) as stream:
        stream.write(frame(type="hello", protocol=2, job="other", name="", nonce=""))
        assert read_frame(stream) == {"type": "other_job", "job": ""}
    with call(port) as stream:
        stream.write(frame(type="hello", protocol=2, job="none", name="x\nforged", nonce=""))
        pair[0].expect(r"x\?forged has no secret")


def test_a_launcher_that_returns_without_the_secret_is_named_and_keeps_no_newcomer_out(cluster):
    listed = "--rdzv-endpoint=a,b"
    a, b = cluster.start_all("ab", "2", listed, conf=PATIENT, env=SECRET)
    a.signal(signal.SIGKILL)
    b.expect("waiting with 1 of 2")
    cluster.start("a", "2", listed)
    b.expect("the launcher at a:29400 does not let this job in")
    cluster.start("c", "2", listed, env=SECRET).expect("attempt 1 ")


def test_a_store_that_the_secret_cannot_guard_gets_a_warning(shell):
    job = shell.run("--max-store-memory=9", "true", env=SECRET | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": 1})
    assert "does not guard the store" in job.err and "--max-store-memory has no effect" in job.err


def test_the_handshake_cannot_be_skipped_and_no_challenge_comes_twice(pair, port):
    nonces = set()
    for message in [frame(type="response", proof=""), frame(type="response", proof="0" * 64), frame(type="inquire")]:
        with call(port) as stream:
            stream.write(HELLO)
            nonces.add(read_frame(stream)["nonce"])
            stream.write(message)
            assert read_frame(stream)["type"] == "refusal"
            assert read_frame(stream) is None
    assert len(nonces) == 3


@pytest.mark.parametrize("trick", ["no challenge", "the caller's own proof"])
def test_a_host_must_prove_the_secret_too(node, port, trick):
    with socket.create_server(("127.0.0.1", port)) as impostor:
        job = node("--node-rank=1", "true", env=SECRET)
        while job.process.poll() is None:
            peer, _ = impostor.accept()
            with peer, peer.makefile("rwb", buffering=0) as stream:
                hello, proof = read_frame(stream), {"proof": ""}
                if hello and trick != "no challenge":
                    stream.write(frame(type="challenge", nonce=hello["nonce"]))
                    proof = read_frame(stream)
                if not hello or not proof:  # It has tired of waiting, and will call again.
                    continue
                assert TEXT not in str([hello, proof])
                stream.write(
                    frame(
                        type="welcome", networks={}, caller="", standalone=False, confined=False, proof=proof["proof"]
                    )
                )
                job.finish(2)
    assert "could not prove that it knows the secret" in job.err


def test_the_secret_shows_nowhere(lab):
    shell = lab.add_host("a")
    line = ["--nnodes=2", "--rdzv-endpoint=127.0.0.1", "--log-dir=logs", "--tee=3", *STAY]
    jobs = [shell.start(*line, env=SECRET | {"LOGLEVEL": "DEBUG"}) for _ in range(2)]
    texts = [shell.run("--dry-run", "true", env=SECRET).out]
    for job in jobs:
        for pid in [job.pid, *job.expect(r"^\S*up (\d+)"), *children(job.pid)]:
            texts += [Path(f"/proc/{pid}/{name}").read_text() for name in ("environ", "cmdline")]
    texts.append(shell.run("status", "--json", env=SECRET).out)
    for job in jobs:
        job.signal(signal.SIGTERM)
    texts += [job.finish(143).err for job in jobs]
    texts += [path.read_text() for path in (shell.folder / "logs").rglob("*") if path.is_file()]
    assert any("TORCHELASTIC_RUN_ID" in text for text in texts) and not any(TEXT in text for text in texts)


def test_status_needs_the_secret(lab):
    host = lab.add_host("a")
    host.start("--rdzv-id=guarded", *STAY, env=SECRET).expect("up")
    assert "guarded" in host.run("status", env=SECRET).out
    assert "guarded" in host.run("status", "--secret-file", private_file(lab.folder, TEXT.encode())).out
    for env, message in [({}, "has a secret"), ({"DDP_SECRET": "guess"}, "has another secret")]:
        job = host.run("status", env=env, status=1)
        assert message in job.err and job.out == ""

    ask_anyway = """import re, socket
client = socket.socket(socket.AF_UNIX)
client.connect("\\0" + re.search(r"@(ddplaunch/status/\\S+)", open("/proc/net/unix").read())[1])
client.sendall(b"status\\n")
print(client.makefile().readlines()[1:])"""
    assert host.spawn(sys.executable, "-c", ask_anyway).finish().out == "['\\n']\n"


def test_the_store_serves_members_only_also_under_a_successor(cluster):
    ping = """import socket, sys
peer = socket.create_connection((sys.argv[1], int(sys.argv[2])))
try:
    peer.sendall(b"\\x00\\xce\\xf7\\x85\\x3c\\x0dping"); print(peer.recv(4).decode())
except ConnectionError:
    print()"""
    worker = f"echo store $DDP_ATTEMPT $MASTER_ADDR $MASTER_PORT; {WORKER}"
    a, b, c = cluster.start_all("abc", "2:3", conf=PATIENT, worker=worker, env=SECRET)

    def served(attempt):
        (store,) = c.expect(rf"store {attempt} (\S+) (\d+)$")
        return [
            name
            for name, host in cluster.hosts.items()
            if "ping" in host.spawn(sys.executable, "-c", ping, *store).finish().out
        ]

    assert served(0) == ["a", "b", "c"]
    a.expect("the store refused 10.77.0.4")
    a.signal(signal.SIGKILL)
    assert served(1) == ["b", "c"]


def test_serve_wants_the_secret_too(shell, node, port):
    shell.start("serve", f"127.0.0.1:{port}", env=SECRET).expect("serving jobs that know the secret")
    node("true", env={"DDP_SECRET": "guess"}).finish(2)
    for job in [node("true", env=SECRET) for _ in range(2)]:
        job.finish()


@pytest.mark.parametrize(("endpoint", "head"), [("10.77.0.1", "10.77.0.1:29400"), ("a", "*:29400")])
def test_nodes_listen_no_wider_than_the_job_needs(cluster, endpoint, head):
    cluster.start_all("ab", "2", f"--rdzv-endpoint={endpoint}")
    assert cluster.hosts["a"].listening() == [head]
    assert [place.rpartition(":")[0] for place in cluster.hosts["b"].listening()] == ["10.77.0.2"]


def test_jobs_on_one_machine_listen_on_loopback_only(lab):
    host = lab.add_host("a")
    jobs = [host.start("--nnodes=2", "--rdzv-endpoint=127.0.0.1", *STAY) for _ in range(2)] + [host.start(*STAY)]
    for job in jobs:
        job.expect("up")
    assert [place.rpartition(":")[0] for place in host.listening()] == ["127.0.0.1"] * 3


def test_run_folders_are_private_whatever_the_umask(shell):
    job = shell.start("--log-dir=logs", *STAY, umask=0)
    job.expect("up")
    folders = [*shell.folder.glob("ddplaunch_*"), *shell.folder.glob("logs/*")]
    assert [folder.stat().st_mode & 0o777 for folder in folders] == [0o700] * 2


@pytest.mark.parametrize("says", [b"", b"DD", HELLO], ids=["nothing", "half", "hello"])
def test_idle_strangers_neither_use_up_descriptors_nor_keep_a_node_out(shell, node, port, says):
    line = f"ulimit -n 256; exec {DDPLAUNCH} --nnodes=2 --rdzv-endpoint=127.0.0.1:{port} --node-rank=0 echo up"
    host = shell.spawn("sh", "-c", line, env=SECRET)
    host.expect("waiting with 1 of 2")
    strangers = []
    while len(strangers) < 600:
        strangers.append(call(port))
        strangers[-1].write(says)
    assert node("--node-rank=1", "echo", "up", env=SECRET).finish().out == host.finish().out == "up\n"
    assert "descriptors" not in host.err
    for stream in strangers:
        stream.close()


def test_a_stranger_may_send_only_small_messages(pair, port):
    for start in (b"", HELLO):
        with call(port) as stream:
            stream.write(start)
            assert not start or read_frame(stream)["type"] == "challenge"
            stream.write(b"DDPL" + (5000).to_bytes(4, "little"))
            assert read_frame(stream) is None


def test_the_stores_memory_is_limited(shell, port):
    job = shell.start(f"--master-port={port}", "--max-store-memory=4", *STAY)
    job.expect("up")
    client = Client(port)
    stored = [client.call(SET, b"%d" % index, bytes(1 << 20)) is not None for index in range(5)]
    assert stored[:2] == [True, True] and not stored[-1]
    job.expect("--max-store-memory")
    assert Client(port).call(GET, b"0") == encode(bytes(1 << 20))
