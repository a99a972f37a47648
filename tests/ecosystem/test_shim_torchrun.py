"""The three ways of calling the real torchrun, under `ddplaunch shim`. optional/test_tools.py has real tools."""

import contextlib
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from support.ecosystem import WORKERS, activated
from support.jobs import DDPLAUNCH, ROOT, alive, children, until
from support.lab import Lab
from support.pytorch import NEWEST, OTHERS, under

# DDP_ATTEMPT is not set by torchrun.
REPORTS = """
    import json, os, sys
    seen = {name: os.environ.get(name) for name in ["WORLD_SIZE", "DDP_ATTEMPT", "PATH", "PYTHONPATH"]}
    seen["own"] = getattr(sys.modules.get("sitecustomize"), "OWN", False)
    print(json.dumps(seen | {"python": sys.prefix, "arguments": sys.argv[1:], "modules": list(sys.modules)}))
"""
# SIGUSR2 is sent last, and so comes last.
LISTENS = """
    import os, signal
    awaited = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    print("ready", os.getpid())
    while (number := signal.sigwait(awaited)) != signal.SIGUSR2:
        print("got", signal.Signals(number).name)
"""
every_python = under(NEWEST, *OTHERS[:1])


def reports(output, python, workers=2):
    """Checks that ddplaunch started the workers, with that Python and outside the shim."""
    found = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    assert len(found) == workers, output
    for report in found:
        assert (report["WORLD_SIZE"], report["DDP_ATTEMPT"]) == (str(workers), "0")
        assert report["python"] == str(Path(python).parent.parent)
        assert not re.search(r"ddplaunch_\w+_shim", report["PATH"] + report["PYTHONPATH"])
    return found


def shim(shell, python, *command, env=None, status=0):
    job = shell.run("shim", "--", *command, env=activated(python) | (env or {}), status=status)
    assert "ddplaunch: warning" not in job.err, job
    assert not list(shell.folder.glob("ddplaunch_*_shim"))
    return job


@every_python
@pytest.mark.parametrize(
    "line",
    ["torchrun", "PYTHONPATH=. torchrun", "PATH=/bin {bin}/torchrun", "PATH=/bin {python} -u -m torch.distributed.run"],
)
def test_a_command_line_becomes_ddplaunch(torch_shell, script, python, line):
    script(REPORTS, "serve")  # A command's name, and not a .py file.
    line = line.format(bin=Path(python).parent, python=python) + " --nproc_per_node 2 serve '${rank} b' '${local_rank}'"
    found = reports(shim(torch_shell, python, "sh", "-c", line).out, python)
    assert sorted(report["arguments"] for report in found) == [["${rank} b", "0"], ["${rank} b", "1"]]


def test_the_users_sitecustomize_and_our_own_flags_work(torch_shell, torch_python, script):
    script(REPORTS)
    script("import os; OWN = True; os.environ['PET_NPROC_PER_NODE'] = '2'", "own/sitecustomize.py")
    env = {"PYTHONPATH": torch_shell.folder / "own", "PET_PRELOAD": "colorsys", "PET_MACROS": "all"}
    job = shim(torch_shell, torch_python, "torchrun", "worker.py", "${world_size}", env=env)
    for report in reports(job.out, torch_python):
        assert report["own"] and report["arguments"] == ["2"]
        assert {"colorsys", "_ddplaunch_hook"} <= set(report["modules"])


def test_the_job_stays_on_one_node_under_srun_as_torchruns_does(slurm, torch_python, script):
    worker = script("import os; print(os.environ['WORLD_SIZE'])")  # srun would mix the nodes' longer lines.
    line = ["salloc", "--nodes=2", "srun", DDPLAUNCH, "shim", "--", "torchrun", worker]
    job = slurm.login.spawn(*line, env=activated(torch_python)).finish()
    assert job.lines == ["1", "1"]


def test_a_failure_gives_its_status(torch_shell, torch_python):
    shim(torch_shell, torch_python, "torchrun", "--no-python", "sh", "-c", "exit 3", status=3)


@every_python
def test_torch_distributed_launch_passes_the_rank_in_its_own_spelling(torch_shell, script, python):
    job = shim(torch_shell, python, python, "-m", "torch.distributed.launch", script(REPORTS), "x")
    (report,) = reports(job.out, python, workers=1)
    assert report["arguments"] == ["--local_rank=0" if "pytorch-1." in python else "--local-rank=0", "x"]


def test_runpy_is_caught_and_a_direct_call_of_the_agent_is_reported(torch_shell, torch_python, script):
    tool = """
        import os, runpy, sys
        del os.environ["PYTHONPATH"]
        runpy.run_module("torch.distributed.run", run_name="__main__")
        from torch.distributed.launcher.api import LaunchConfig, elastic_launch
        config = LaunchConfig(1, 1, 1, rdzv_backend="c10d", rdzv_endpoint="localhost:0", run_id="x")
        elastic_launch(config, "/bin/echo")("under the agent")
    """
    command = [torch_python, script(tool, "tool.py"), "--nproc-per-node=2", script(REPORTS)]
    job = torch_shell.run("shim", *command, env=activated(torch_python))
    reports(job.out, torch_python)
    assert "under the agent" in job.out
    assert job.err.count("PyTorch's own agent runs these workers") == job.err.count("ddplaunch: warning") == 1


class Tool:
    """A running workers/calls_torchrun.py."""

    def __init__(self, host, python):
        self.host, self.python = host, python
        env = activated(python) | {"PYTHONPATH": ROOT / "tests/support/quick_imports"}
        command = ["shim", python, WORKERS / "calls_torchrun.py"]
        self.job = host.start(*command, env=env, stdin=subprocess.PIPE, start_new_session=True)
        self.pid = int(self.job.expect(r"^tool (\d+)\n")[0])

    def start(self, worker, env=None, **attributes):
        for stream in self.job.raw.values():
            stream.clear()
        (self.host.folder / "worker.py").write_text(f"if True:\n{worker}")
        self.job.process.stdin.write(json.dumps([attributes, env or {}]).encode() + b"\n")
        self.job.process.stdin.flush()
        return self.job

    def outcome(self):
        return self.job.expect(r"^outcome: (.*)\n")[0]

    def start_listening(self):
        """Returns the worker's pid."""
        (pid,) = self.start(LISTENS).expect(r"ready (\d+)\n")
        until(lambda: len(children(self.pid)) == 2, "the forwarder")
        return int(pid)


@pytest.fixture(scope="module", params=[NEWEST, *OTHERS[:1]], ids=lambda python: Path(python).parent.parent.name)
def tool(request, tmp_path_factory):
    if not request.param:
        pytest.skip("needs a Python with PyTorch: run scripts/test")
    try:
        lab = Lab(tmp_path_factory.mktemp("tool"))
    except PermissionError:
        pytest.skip("needs root or unprivileged user namespaces")
    with contextlib.closing(lab):
        yield Tool(lab.add_host("alone", networks=()), request.param)


def test_a_call_carries_the_changed_arguments(tool):
    job = tool.start(REPORTS, nproc_per_node=2, master_port="29501", training_script_args=["--", "-m", "$(x)"])
    assert tool.outcome() == "returned"
    assert reports(job.out, tool.python)[0]["arguments"] == ["--", "-m", "$(x)"]
    assert "ddplaunch: warning" not in job.err


def test_what_cannot_be_carried_over_is_said(tool):
    job = tool.start(REPORTS, {"PET_MAX_RESTARTS": "3", "PET_MODULE": "1"}, max_restarts=0, module=False)
    assert tool.outcome() == "returned"
    job.expect("PET_MAX_RESTARTS has no effect: the tool sets max_restarts=0")

    tool.start(REPORTS, start_method="fork")
    assert tool.outcome() == "returned"
    job.expect("--start-method has no effect")

    tool.start(REPORTS, rdzv_backend="etcd")
    assert tool.outcome().startswith("refused: ddplaunch exited with status 2")
    job.expect("--rdzv-backend: 'etcd' is not needed")


def test_a_failure_raises_what_torchrun_would(tool):
    fails = "    import os\n    if os.environ['RANK'] == '1': print('pid', os.getpid()); raise ValueError('bad batch')"
    job = tool.start(fails, {"TORCHELASTIC_ERROR_FILE": "outer.json"}, nproc_per_node="2")
    (pid,) = job.expect(r"^pid (\d+)\n")
    assert tool.outcome() == f"rank 1 failed with 1 as pid {pid}: ValueError: bad batch"
    assert "bad batch" in (tool.host.folder / "outer.json").read_text()

    tool.start(REPORTS, nnodes="2", rdzv_conf="timeout=0.1")
    assert tool.outcome().startswith("refused: the job could not go on: ")


def test_node_rank_0_is_carried_although_it_is_the_default(tool):
    flags = {"nnodes": "2", "rdzv_endpoint": "127.0.0.1:29502"}
    job = tool.start(REPORTS, **flags)
    words = [f"--{name}={value}" for name, value in flags.items()]
    other = tool.host.run(*words, "--node-rank=1", "worker.py", env={"PYTHON_EXEC": tool.python})
    assert tool.outcome() == "returned"
    reports(job.out + other.out, tool.python)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
@pytest.mark.parametrize("sent_to", ["shim", "tool", "group"])
def test_a_stop_signal_reaches_the_workers_once_and_is_then_raised(tool, number, sent_to):
    worker = tool.start_listening()
    os.kill({"shim": tool.job.pid, "tool": tool.pid, "group": -tool.job.pid}[sent_to], number)
    tool.job.expect(f"got {number.name}")
    # This queues behind any second copy of the first, which would have killed the worker.
    tool.job.signal(signal.SIGUSR1)
    tool.job.expect("got SIGUSR1")
    os.kill(worker, signal.SIGUSR2)
    assert tool.outcome() == f"stopped by {number.name}"
    assert "killing" not in tool.job.err


def test_the_job_ends_when_the_tool_is_killed(torch_shell, torch_python):
    tool = Tool(torch_shell, torch_python)
    worker = tool.start_listening()
    os.kill(tool.pid, signal.SIGKILL)
    tool.job.expect("got SIGTERM")
    os.kill(worker, signal.SIGUSR2)
    tool.job.finish(-signal.SIGKILL)
    assert not alive(worker)
    assert not list(torch_shell.folder.glob("ddplaunch_*"))
