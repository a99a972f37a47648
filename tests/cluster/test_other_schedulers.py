"""Under real Open MPI and MPICH, and under the variables and node files that PBS, LSF, Flux and PALS document."""

import os
import shutil

import pytest

from support.jobs import DDPLAUNCH
from support.mpi import MPIRUNS, mpirun

SHOW = ["sh", "-c", "echo $RANK/$WORLD_SIZE $(hostname) $GROUP_RANK/$GROUP_WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE"]
TWO_NODES = ["0/4 b 0/2 0/2", "1/4 b 0/2 1/2", "2/4 c 1/2 0/2", "3/4 c 1/2 1/2"]
both_mpis = pytest.mark.parametrize("mpi", MPIRUNS)


@pytest.fixture
def hosts(root, lab):
    return lab.add_hosts("a", "b", "c")


def left_over(lab):
    return list(lab.folder.glob(".cache/ddplaunch/steps/*"))


@both_mpis
def test_mpirun_on_a_login_node_forms_one_job(hosts, lab, mpi):
    job = mpirun(mpi, hosts, {"b": 1, "c": 1}, DDPLAUNCH, "--nproc-per-node=2", *SHOW).finish()
    assert job.lines == TWO_NODES
    assert job.err.count("2 launchers of mpi") == 1 and "warning" not in job.err
    assert not left_over(lab)


@both_mpis
def test_nodes_may_have_several_tasks_and_unequal_numbers_of_them(hosts, mpi):
    job = mpirun(mpi, hosts, {"c": 1, "b": 2}, DDPLAUNCH, *SHOW).finish()
    assert job.lines == ["0/3 c 0/2 0/1", "1/3 b 1/2 0/2", "2/3 b 1/2 1/2"]


@both_mpis
@pytest.mark.parametrize(
    ("slots", "flags", "expected"),
    [
        ({"a": 2}, "", ["0/2 a 0/1 0/2", "1/2 a 0/1 1/2"]),
        ({"b": 2, "c": 2}, "--master-addr=b", TWO_NODES),
        ({"b": 1, "c": 1}, "--standalone", ["0/1 b 0/1 0/1", "0/1 c 0/1 0/1"]),
        ({"b": 1, "c": 1}, "--nnodes=2 --rdzv-endpoint=c", ["0/2 c 0/2 0/1", "1/2 b 1/2 0/1"]),
    ],
)
def test_one_machine_or_flags_need_no_shared_home(hosts, mpi, slots, flags, expected):
    assert mpirun(mpi, hosts, slots, "env", "-uHOME", DDPLAUNCH, *flags.split(), *SHOW).finish().lines == expected


def test_tasks_that_do_not_share_a_home_say_so(hosts, lab):
    line = f"HOME=$HOME/$(hostname) exec {DDPLAUNCH} --rdzv-conf join_timeout=0.1 true"
    job = mpirun("mpich", hosts, {"b": 1, "c": 1}, "sh", "-c", line).finish(None)
    assert job.status != 0
    job.expect(r"1 of mpiexec's 2 tasks to appear in .*do not share \$HOME, name the first of them in --master-addr")


@both_mpis
def test_jobs_at_the_same_time_stay_apart_and_a_failure_is_reported(hosts, lab, mpi):
    worker = "echo $0 $WORLD_SIZE; until [ -e end ]; do sleep 0.05; done; [ $RANK = 0 ] || exit $0"
    jobs = [mpirun(mpi, hosts, {"b": 1, "c": 1}, DDPLAUNCH, "sh", "-c", worker, status) for status in (0, 3)]
    for status, job in zip((0, 3), jobs):
        job.expect(f"^{status} 2$", 2)
    (lab.folder / "end").touch()
    jobs[0].finish()
    jobs[1].finish(3).expect(r"job failed: rank 1 \(c")


def test_open_mpis_binding_to_one_core_gets_a_warning(hosts):
    job = mpirun("openmpi", hosts, {"b": 1, "c": 1}, DDPLAUNCH, "--nproc-per-node=3", "true", bind="hwthread")
    job.finish().expect("3 workers share 1 CPU.*--bind-to none")


def test_a_program_that_links_mpi_gets_a_warning(shell, script):
    if not shutil.which("mpicc.openmpi"):
        pytest.skip("needs Open MPI: run scripts/test")
    script("#include <mpi.h>\nint main(int argc, char**v) { return argc > 1 && MPI_Init(0, 0); }", "main.c")
    shell.spawn("mpicc.openmpi", "main.c", env={"OMPI_CC": os.environ.get("OMPI_CC")}).finish()
    shell.run("--nproc-per-node=2", "./a.out").expect(r"warning: ./a.out links MPI \(libmpi.*rank 0 of a job of its")
    assert "warning" not in shell.run("./a.out").err + shell.run("--nproc-per-node=2", "true").err


def open_pbs(folder, node):
    (folder / "aux").mkdir(exist_ok=True)
    (folder / "aux/7.server").write_text("b\nb\nc\nc\n")
    (folder / "pbs.conf").write_text(f"PBS_EXEC=/opt/pbs\nPBS_HOME={folder}\n")
    task = {"PBS_NODENUM": node, "PBS_TASKNUM": f"{node << 30 | 2 - node:08X}"}
    return task | {"PBS_JOBID": "7.server", "PBS_CONF_FILE": folder / "pbs.conf"}


def pbs_with_a_node_file(folder, node):
    (folder / "nodes").write_bytes(b"b\r\nc\r\n\r\n")
    return {"PBS_JOBID": "7.server", "PBS_NODENUM": node, "PBS_TASKNUM": node + 2, "PBS_NODEFILE": folder / "nodes"}


def torque(_, node):
    return {"PBS_JOBID": "7.server", "PBS_NODENUM": node, "PBS_TASKNUM": node + 2, "PBS_NUM_NODES": 2}


def lsf(_, node):
    return {"LSB_JOBID": 7, "LSB_MCPU_HOSTS": "b 4 c 4 ", "LSF_PM_TASKID": node + 1}


def flux(_, node):
    job = {"FLUX_JOB_ID": "ƒ2Yo8n6P", "FLUX_JOB_SIZE": 2, "FLUX_JOB_NNODES": 2}
    return job | {"FLUX_TASK_RANK": node, "FLUX_TASK_LOCAL_ID": 0}


def pals(folder, node):
    task = {"PALS_APID": "4f1c", "PALS_RANKID": node, "PMI_SIZE": 2, "PMI_LOCAL_RANK": 0, "PMI_LOCAL_SIZE": 1}
    return pbs_with_a_node_file(folder, 0) | task | {"PBS_TASKNUM": 1}


def jsrun(folder, node):
    task = {"RANK": node, "SIZE": 2, "LOCAL_RANK": 0, "LOCAL_SIZE": 1}
    return lsf(folder, 0) | {f"JSM_NAMESPACE_{name}": value for name, value in task.items()}


@pytest.mark.parametrize("scheduler", [open_pbs, pbs_with_a_node_file, torque, lsf, flux, pals, jsrun])
def test_a_schedulers_variables_form_one_job(hosts, lab, scheduler):
    variables = [scheduler(lab.folder, node) for node in range(2)]
    jobs = [host.start("--nproc-per-node=2", *SHOW, env=env) for host, env in zip(hosts[1:], variables)]
    assert [line for job in jobs for line in job.finish().lines] == TWO_NODES
    assert not any("warning" in job.err for job in jobs) and not left_over(lab)


def test_of_one_task_for_each_slot_only_the_first_on_a_node_starts_workers(hosts, lab):
    _, b, c = hosts
    first = b.start(*SHOW, env=lsf(lab.folder, 0))
    first.expect("2 launchers of blaunch")
    extra = b.run(*SHOW, env=lsf(lab.folder, 1))
    assert "another task starts this node's workers" in extra.err and not extra.out
    assert c.run(*SHOW, env=lsf(lab.folder, 4)).lines + first.finish().lines == ["1/2 c 1/2 0/1", "0/2 b 0/2 0/1"]


@pytest.mark.parametrize(("scheduler", "starter"), [(pbs_with_a_node_file, "pbsdsh"), (lsf, "blaunch")])
def test_a_batch_script_that_uses_one_of_its_nodes_is_told(shell, scheduler, starter):
    env = scheduler(shell.folder, 0) | {"PBS_TASKNUM": 1, "LSF_PM_TASKID": None}
    shell.run("true", env=env).expect(f"warning: this .* job has 2 nodes.*on each node with {starter}")
    assert "warning" not in shell.run("--standalone", "true", env=env).err


def test_damaged_variables_are_named(shell):
    job = shell.run("true", env=flux(None, 0) | {"FLUX_TASK_RANK": 2}, status=2)
    assert "a task of flux run, but FLUX_TASK_RANK is '2'" in job.err
