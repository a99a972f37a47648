import os
import re
import shutil

import pytest
from install.product import build_setting

from support.jobs import DDPLAUNCH, SANITIZED

SHOW_ARGUMENTS = "import sys; print(sys.argv[1:])"


@pytest.mark.parametrize(
    "flags",
    [
        ["--nproc-per-node", "2"],
        ["--nproc_per_node=2"],
        ["--nproc", "2"],
        ["--nproc=5", "--nproc=2"],
        ["--nproc=2", "--"],
    ],
)
def test_spellings_of_a_flag(shell, flags):
    assert shell.run(*flags, "printenv", "RANK").lines == ["0", "1"]


def test_variables_give_defaults_and_flags_win(shell):
    env = {"PET_NPROC_PER_NODE": 3, "PET_RANK_PREFIX": "always", "PET_ROLE": "trainer"}
    assert shell.run("--nproc-per-node=2", "printenv", "ROLE_NAME", env=env).lines == ["[0] trainer", "[1] trainer"]
    assert "PET_NNODES: 'many'" in shell.run("true", env={"PET_NNODES": "many"}, status=2).err
    assert "RANK=0" in shell.run("false", env={"PET_DRY_RUN": 1}).out
    shell.run("false", env={"PET_DRY_RUN": 0}, status=1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--nproc-per-nod3 2", "did you mean --nproc-per-node?"),
        ("--max-retsarts 2", "did you mean --max-restarts?"),
        ("-nnodes 2", "did you mean --nnodes?"),
        ("--rdzv x", "is ambiguous: it could be --rdzv-endpoint or --rdzv-id"),
        ("--nproc-per-node 0", "from 1 to 4096"),
        ("--nproc-per-node xpu", "NVIDIA GPUs only"),
        ("--nproc-per-node --standalone", "needs a value"),
        ("--standalone=1", "takes no value"),
        ("--max-restarts -1", "at least 0"),
        ("--nnodes 3:2", "MIN above its MAX"),
        ("--nnodes 2 --standalone", "contradicts --standalone"),
        ("--nnodes 2 --node-rank 2", "too high for --nnodes 2"),
        ("--nnodes 2 --rdzv-endpoint localhost:0", "other nodes cannot know"),
        ("--rdzv-endpoint localhost:http", "the port in --rdzv-endpoint"),
        ("--rdzv-endpoint [::1", "HOST:PORT"),
        ("--rdzv-backend etcd-v2", "no outside service"),
        ("--rdzv-backend mine", "Python plug-ins"),
        ("--rdzv-conf join_timeout", "KEY=VALUE"),
        ("--rdzv-conf join_timeout=soon", "join_timeout in --rdzv-conf: 'soon'"),
        ("--rdzv-conf store_type=file", "meet over TCP"),
        ("--logs-specs mine", "Python plug-in"),
        ("--event-log-handler mine", "events.jsonl"),
        ("--gpu-bind one", "not one of auto, single, all, none"),
        ("--gpus=", "--gpus is empty"),
        ("--nnodes=", "--nnodes is empty"),
        ("--tee 4", "1 (stdout)"),
        ("--shutdown-timeout nan", "not a number of seconds"),
        ("--hang-timeout 1h30", "a duration such as 90s, 10m"),
        ("--hang-timeout 10minutes", "a duration such as 90s, 10m"),
        ("--signals-to-handle SIGKILL", "cannot be used to stop"),
        ("--no-restart-on 0", "from 1 to 255"),
        ("--requeue-on USR1", "only inside a SLURM job"),
        ("--log-dir /proc/nowhere", "--log-dir: cannot make a folder"),
        ("-m --no-python", "cannot be combined with"),
    ],
)
def test_bad_usage_names_the_cause(shell, flags, message):
    job = shell.run(*flags.split(), "echo", "ran", status=2)
    assert message in job.err
    assert job.out == ""


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--monitor-interval 5", "--monitor-interval has no effect"),
        ("--start-method fork", "--start-method has no effect"),
        ("--rdzv-conf join_timout=5", "did you mean join_timeout?"),
        ("--duplicate-stdout-filters loss", "no effect without --tee"),
        ("--standalone --node-rank 1 --rdzv-conf=", "--node-rank has no effect"),
        ("--standalone --master-port 1", "port 1 is not used"),
    ],
)
def test_nothing_is_ignored_in_silence(shell, flags, message):
    assert message in shell.run(*flags.split(), "true").err


def test_arguments_arrive_unchanged(shell):
    arguments = [
        "--",
        "--nproc-per-node",
        "-h",
        "",
        "a b",
        "'\"\\",
        "$HOME",
        "$$",
        "${other}",
        "$rank",
        "*",
        "é\n",
        b"\xff",
    ]
    job = shell.run("printf", r"%s\0", *arguments)
    assert job.raw["out"].split(b"\0")[:-1] == [os.fsencode(each) for each in arguments]


def test_macros_are_replaced_for_each_worker(shell):
    words = "${local_rank} $local_rank x${rank}/${world_size} $local_ranks $${rank}"
    job = shell.run("--nproc-per-node=2", "echo", words)
    assert job.lines == ["0 0 x0/2 $local_ranks ${rank}", "1 1 x1/2 $local_ranks ${rank}"]
    shell.run("sh", "-c", '[ "$0" = "$MASTER_ADDR:$MASTER_PORT" ]', "${master_addr}:${master_port}")


def test_python_scripts_and_modules(shell, script):
    script(SHOW_ARGUMENTS, "show.py")
    script(SHOW_ARGUMENTS, "plain")
    assert shell.run("show.py", "--", "-m", "--").out == "['-m', '--']\n"
    assert shell.run("-m", "show", "a").out == "['a']\n"
    assert shell.run("--run-path", "plain", "a").out == "['a']\n"
    assert shell.run("--inject-local-rank", "--nproc=2", "show.py", "a").lines == [
        "['--local-rank=0', 'a']",
        "['--local-rank=1', 'a']",
    ]
    assert shell.run("--use-env", "show.py", env={"PET_INJECT_LOCAL_RANK": 1}).out == "[]\n"
    script("#!/bin/sh\necho not Python", "odd.py")
    assert shell.run("--no-python", "./odd.py").out == "not Python\n"


def test_python_is_the_named_one_or_else_the_active_environments(shell, script, tmp_path):
    script("", "train.py")
    for name in ("named", "venv", "conda", "path"):
        script(f'#!/bin/sh\necho {name} "$@"', f"{name}/bin/python")
    env = {
        "PYTHON_EXEC": tmp_path / "named/bin/python",
        "VIRTUAL_ENV": tmp_path / "venv",
        "CONDA_PREFIX": tmp_path / "conda",
        "PATH": tmp_path / "path/bin",
    }
    for variable, name in zip(env, ("named", "venv", "conda", "path")):
        assert shell.run("train.py", env=env).out == f"{name} -u train.py\n"
        env[variable] = None if variable != "PATH" else tmp_path
    assert "found no Python" in shell.run("train.py", env=env, status=127).err


def test_python_is_that_of_the_environment_that_pip_installed_into(shell, script, tmp_path):
    script("", "train.py")
    for name in ("active/bin/python", "own/bin/python3.12", "own/bin/python3.9", "own/bin/python"):
        script(f"#!/bin/sh\necho {name}", name)
    shutil.copy(DDPLAUNCH, tmp_path / "own/bin")
    (tmp_path / "link").symlink_to("own/bin/ddplaunch")

    def chosen(**env):
        env = {"PYTHON_EXEC": None, "VIRTUAL_ENV": tmp_path / "active"} | env
        return shell.spawn("./link", "train.py", env=env).finish().out.strip()

    script("", "own/lib/python3.9/site-packages/other-1.0.dist-info/RECORD")
    assert chosen() == "active/bin/python"  # It merely lies beside a Python, as in /usr/bin.
    script("", "own/lib/python3.12/site-packages/ddplaunch-0.1.0.dist-info/RECORD")
    assert chosen() == "own/bin/python3.12"
    assert chosen(PYTHON_EXEC=tmp_path / "own/bin/python3.9") == "own/bin/python3.9"
    for mark in ("pipx_metadata.json", "uv-receipt.toml"):
        script("", f"own/{mark}")
        assert chosen() == "active/bin/python"
        (tmp_path / "own" / mark).unlink()
    (tmp_path / "own/bin/python3.12").unlink()
    assert chosen() == "active/bin/python"  # As after pip install --user.
    script("", "own/pyvenv.cfg")
    assert chosen() == "own/bin/python"


def test_a_program_that_cannot_start(shell, script):
    script("data", "data")
    script("#!/no/such/interpreter", "orphan")
    script("\x7fELF?", "garbage").chmod(0o755)
    assert "not on PATH" in shell.run("no-such-program", status=127).err
    assert "write ./orphan" in shell.run("orphan", status=127).err
    assert "does not exist" in shell.run("missing.py", status=127).err
    assert "chmod +x" in shell.run("./data", status=126).err
    assert "Exec format error" in shell.run("./garbage", status=126).err
    job = shell.run("--max-restarts=5", "--nproc-per-node=2", "./orphan", status=127)
    assert "check its #! line" in job.err and "restart 1" not in job.err
    assert "no program" in shell.run("--nproc-per-node=2", status=2).err


def test_cpu_counts_respect_affinity(shell):
    one_cpu = ["taskset", "--cpu-list", min(os.sched_getaffinity(0)), DDPLAUNCH]
    for word in ("cpu", "auto"):
        assert shell.spawn(*one_cpu, "--nproc-per-node", word, "printenv", "WORLD_SIZE").finish().out == "1\n"


def test_a_dry_run_starts_nothing_and_prints_what_a_shell_can_run(shell, script, tmp_path):
    script("import os, sys; open('ran', 'a'); print(os.environ['RANK'], os.environ['ROLE_NAME'], sys.argv[1:])")
    job = shell.run("--dry-run", "--nproc-per-node=2", "--role", "$(x)", "worker.py", "it's ${rank}", "")
    assert [path.name for path in tmp_path.iterdir()] == ["worker.py"]
    assert shell.spawn("sh", "-c", job.out).finish().lines == ["0 $(x) [\"it's 0\", '']", "1 $(x) [\"it's 1\", '']"]


def test_help_is_grouped_and_has_examples(shell):
    text = shell.run("--help").out
    assert {"Workers:", "GPUs:", "Many nodes:", "Output:", "Examples:"} <= set(text.splitlines())
    assert max(map(len, text.splitlines())) <= 80
    assert re.fullmatch(r"ddplaunch \d+\.\d+\.\d+\n", shell.run("--version").out)


@pytest.mark.parametrize("command", ["status", "doctor", "serve"])
def test_each_command_has_its_own_help(shell, command):
    text = shell.run(command, "-h").out
    assert f"Usage: ddplaunch {command} [FLAGS]" in text and "--nproc-per-node" not in text
    assert max(map(len, text.splitlines())) <= 80
    assert f"  ddplaunch {command} " in shell.run("--help").out


@pytest.mark.parametrize(
    ("words", "env", "message"),
    [
        ("status --store", {}, "unknown flag --store; see `ddplaunch status --help`"),
        ("serve one two", {}, "two; see `ddplaunch serve --help`"),
        ("status --json=maybe", {}, "--json: 'maybe' is neither 1 nor 0"),
        ("serve --secret_file=", {}, "--secret-file is empty"),
        ("serve --secret-file", {}, "see `ddplaunch serve --help`"),
        ("serve", {"PET_MAX_STORE_MEMORY": "much"}, "'much' is not a whole number"),
    ],
)
def test_bad_usage_of_a_command(shell, words, env, message):
    assert message in shell.run(*words.split(), env=env, status=2).err


def test_the_program_needs_only_glibc(shell):
    if shared := build_setting("DDP_SHARED_LIBRARIES"):
        pytest.skip(f"needs static libraries in place of {shared}")
    needed = set(re.findall(r"^\s*(lib[\w+]+)\.so", shell.spawn("ldd", DDPLAUNCH).finish().out, re.MULTILINE))
    sanitizers = {"libasan", "libubsan", "libresolv", "libstdc++", "libgcc_s"} if SANITIZED else set()
    assert "libc" in needed
    assert needed <= {"libc", "libm", "libdl", "libpthread"} | sanitizers


@pytest.mark.parametrize(("name", "value", "ours"), [("CERT", "a.pem", False), ("REQUIRE", 0, True), ("CA", "", True)])
def test_rank_0_hosts_a_store_that_must_speak_tls(shell, name, value, ours):
    job = shell.run("printenv", "TORCHELASTIC_USE_AGENT_STORE", env={f"TORCH_TCPSTORE_TLS_{name}": value})
    assert job.out == f"{ours}\n" and ("asks for TLS" in job.err) != ours
