"""Runs the commands that the manual shows, each on the machines that it names."""

import os
import re

import pytest

from support.docs import PAGES, command, examples
from support.gpus import with_gpus
from support.jobs import BUILD, ROOT, until

# Their commands run in tests/install, tests/cluster/test_kubernetes.py and tests/cluster/test_ssh.py.
TESTED_ELSEWHERE = ["install.md", "c-api.md", "kubernetes.md", "ssh.md"]
NO_COMMAND = re.compile(r"ddplaunch(: |  )|\$ |ok  |[{<]")  # Output, a diagram or a file's content.
SYNOPSIS = re.compile(r"\[[A-Z-]")
STARTS_A_JOB = re.compile(r"(ddplaunch|srun|sbatch|\(umask|hyperfine) ")


def without_comment(line):
    return line.partition(" # ")[0].strip()


def blocks(pages):
    found = [block for page in pages for block in examples(page) if not NO_COMMAND.match(block)]
    return [[without_comment(line) for line in block.splitlines() if not SYNOPSIS.search(line)] for block in found]


def lines(pages):
    return {line for block in blocks(pages) for line in block}


OWN_LINES = sorted(lines(PAGES) - lines(TESTED_ELSEWHERE))
JOBS = [line for line in OWN_LINES if STARTS_A_JOB.match(line)]
UNDER_SLURM = [line for line in JOBS if line.startswith(("srun", "sbatch"))]
PREPARATIONS = [line for line in JOBS if line.startswith(("(umask", "ddplaunch serve"))]
ON_TWO_NODES = [line for line in JOBS if "--nnodes" in line]
ON_ONE_NODE = [line for line in JOBS if line not in UNDER_SLURM + PREPARATIONS + ON_TWO_NODES]


@pytest.fixture
def workplace(tmp_path, script, torch_env):
    """Fills the folder with what the commands name, and returns the variables to run them with."""
    script("import os; print('trained among', os.environ['WORLD_SIZE'])", "train.py")
    (tmp_path / "train").symlink_to(BUILD / "bin/train")
    (tmp_path / "sharded-adam").symlink_to(BUILD / "bin/sharded-adam")
    (tmp_path / "scripts").symlink_to(ROOT / "scripts")
    path = f"{BUILD / 'bin'}:{os.environ['PATH']}"
    return torch_env | {"PATH": path, "PYTHONDONTWRITEBYTECODE": None}


def start(host, line, env):
    gpus = with_gpus("H100,H100") if " gpu " in line else {}
    return host.spawn("bash", "-c", line, env=env | gpus)


def assert_did_its_work(line, output, nodes):
    if "doctor" in line:
        expected = rf"ok +Rendezvous +{nodes} launchers met" if nodes > 1 else r"ok +PyTorch"
    elif "./train" in line:
        expected = r"test accuracy: 97"
    elif "sharded-adam" in line:
        expected = "hash of the weights"
    elif "ddp-bench" in line:
        expected = r"^all_reduce .* 0$"
    elif "hyperfine" in line:
        expected = "Summary"
    else:
        expected = rf"trained among ({'|'.join(str(nodes * each) for each in (1, 2, 4))})$"
    assert re.search(expected, output, re.MULTILINE), output
    assert "start cold" not in output


def finish(job, line):
    """What the doctor finds depends on this machine's limits."""
    job.finish(None if "doctor" in line else 0)
    return job.out + job.err


@pytest.mark.parametrize("line", ON_ONE_NODE)
def test_on_one_node(torch_shell, workplace, line):
    assert_did_its_work(line, finish(start(torch_shell, line, workplace), line), nodes=1)


@pytest.mark.parametrize("line", ON_TWO_NODES)
def test_on_two_nodes(lab, workplace, line):
    login, *nodes = lab.add_hosts("login01", "node01", "node02")
    block = next(block for block in blocks(PAGES) if line in block)
    for preparation in (each for each in block if each in PREPARATIONS):
        job = start(login, preparation, workplace)
        job.expect("serving jobs") if "serve" in preparation else job.finish()
    jobs = [start(node, line, workplace | {"PET_RDZV_CONF": "last_call_timeout=0"}) for node in nodes]
    assert_did_its_work(line, "".join(finish(job, line) for job in jobs), nodes=2)


@pytest.mark.parametrize("line", UNDER_SLURM)
def test_under_slurm(slurm, workplace, tmp_path, line):
    smaller = line.replace("--nodes=4 --gpus-per-node=8", "--nodes=2 --gpus-per-node=2")
    smaller = smaller.replace("srun ", "salloc --nodes=2 srun ")
    job = start(slurm.login, f"cd {tmp_path}; {smaller}", workplace)
    output = finish(job, line)
    until(lambda: not slurm.ask("squeue", "--noheader"), "the job's end")
    assert_did_its_work(line, output + "".join(log.read_text() for log in tmp_path.glob("slurm-*.out")), nodes=2)


def test_every_other_command_is_a_program_of_the_repository():
    """They install or take minutes. CI is scripts/test itself, and scripts/ecosystem runs the Ray Tune example."""
    assert ON_ONE_NODE and ON_TWO_NODES and UNDER_SLURM
    for line in set(OWN_LINES) - set(JOBS) - {command("from-mpi.md", "nvcc ")}:  # That one runs in tests/install.
        assert (ROOT / line.removeprefix("python ").split()[0]).is_file(), f"no test runs: {line}"
