"""Under a real SLURM."""

import contextlib
import os
import re
import signal
import sys

import pytest

from support.jobs import ROOT, TEST_BIN, is_stopped, process_status, until
from support.terminal import Terminal
from support.training import accuracy

TEMPLATES = ROOT / "scripts/slurm"
SHOW = [
    "sh",
    "-c",
    "echo $RANK/$WORLD_SIZE $(hostname) $GROUP_RANK/$GROUP_WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE"
    " gpu $CUDA_VISIBLE_DEVICES",
]
MPI_NAMES = ["RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"]

# Counts warnings, and then saves. After a requeue it just says so.
SAVER = """
    import os, signal, sys, time
    rank = os.environ["RANK"]
    if os.environ.get("SLURM_RESTART_COUNT"):
        sys.exit(print("resumed", rank, open(f"checkpoint{rank}").read()))
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    launcher = open(f"/proc/{os.getppid()}/stat").read().split()[3]
    print("ready", rank, "job", os.environ["SLURM_JOB_ID"], "launcher", launcher)
    signal.sigwait([signal.SIGUSR1])
    warnings = 1
    while signal.sigtimedwait([signal.SIGUSR1], 2):  # Well beyond the time at which a second would come.
        warnings += 1
    open(f"checkpoint{rank}", "w").write(f"after {warnings} warning")
    print("saved", rank, "after", warnings, "warning")
"""


@pytest.fixture
def srun(slurm, tmp_path):
    return lambda options, *command, **more: slurm.login.spawn(
        "srun", f"--chdir={tmp_path}", *options.split(), *command, **more
    )


@pytest.fixture
def sbatch(slurm, tmp_path):
    """Submits a job, and returns a program that follows its output."""

    def submit(*arguments):
        output = tmp_path / "output"
        output.touch()
        slurm.ask("sbatch", f"--chdir={tmp_path}", f"--output={output}", "--open-mode=append", *arguments)
        return slurm.login.spawn("tail", "--lines=+1", "--follow", output)

    return submit


def layout(nodes, workers, gpus=lambda local: local):
    world = len(nodes) * workers
    return sorted(
        f"{index * workers + local}/{world} {node} {index}/{len(nodes)} {local}/{workers} gpu {gpus(local)}".strip()
        for index, node in enumerate(nodes)
        for local in range(workers)
    )


@pytest.mark.parametrize("tasks", [1, 2, 4])
def test_srun_needs_no_flags_with_any_number_of_tasks_per_node(srun, tasks):
    job = srun(f"--nodes=3 --gpus-per-node=4 --ntasks-per-node={tasks}", "ddplaunch", *SHOW).finish()
    assert job.lines == layout(["node01", "node02", "node03"], 4)
    assert "warning" not in job.err


def test_a_script_gets_one_worker_per_gpu_too(srun):
    job = srun("--nodes=2 --gpus-per-node=2 --nodelist=node[02-03]", "ddplaunch", "--no-python", *SHOW).finish()
    assert job.lines == layout(["node02", "node03"], 2, lambda local: "0,1")


def test_per_task_gpu_binding_gets_a_warning_with_the_right_line(srun):
    job = srun("--nodes=2 --ntasks-per-node=2 --gpus-per-task=1 --nodelist=node[01-02]", "ddplaunch", *SHOW).finish()
    assert job.lines == layout(["node01", "node02"], 2)
    job.expect(r"breaks NCCL.*`srun --ntasks-per-node=1 --gpus-per-node=2 ddplaunch")


def test_an_existing_torchrun_line_wins(srun):
    flags = "--nnodes 2 --nproc_per_node 3 --node_rank 0 --rdzv_id 5 --rdzv_backend c10d --rdzv_endpoint node02:29500"
    show = ["sh", "-c", SHOW[-1] + "; [ $TORCHELASTIC_RUN_ID = 5 ]"]
    assert srun("--nodelist=node[01-02]", "ddplaunch", *flags.split(), *show).finish().lines == layout(
        ["node01", "node02"], 3, lambda local: ""
    )


@pytest.mark.parametrize("flag", ["--standalone", "--nnodes=1"])
def test_detection_can_be_switched_off(srun, flag):
    assert srun("--nodes=2", "ddplaunch", flag, "printenv", "WORLD_SIZE").finish().lines == ["1", "1"]


def test_an_interactive_step_is_left_alone(slurm, tmp_path):
    terminal, inner = os.openpty()
    command = f"[ $SLURM_PROCID = 0 ] && ddplaunch printenv WORLD_SIZE > {tmp_path}/size; true"
    slurm.login.spawn("srun", "--nodes=2", "--pty", "sh", "-c", command, stdin=inner, stdout=inner).finish()
    os.close(terminal)
    os.close(inner)
    assert (tmp_path / "size").read_text() == "1\n"


@pytest.fixture
def typed(slurm, tmp_path):
    """Runs a line with a terminal, and returns what was written to the file `out`."""

    def run(line):
        terminal = Terminal(slurm.login)
        with contextlib.closing(terminal):
            terminal.spawn("bash", "-c", f"cd {tmp_path}; {line}").finish()
        return (tmp_path / "out").read_text()

    return run


SIZES = "ddplaunch sh -c 'echo size $WORLD_SIZE >> out'"


@pytest.mark.parametrize(
    "line",
    [
        "srun --nodes=1 --pty sbatch --wait --nodes=2 --ntasks=2 --wrap 'srun {}'",
        "salloc --nodes=2 srun --interactive --preserve-env --pty bash -c 'srun {}; true'",
        "srun --nodes=2 --pty {}",
    ],
)
@pytest.mark.parametrize("task", ["./exec.sh", "./wrapper.sh"])
def test_a_step_is_one_job_whatever_shell_it_came_from(typed, script, line, task):
    script(f"#!/bin/sh\nexec {SIZES}", "exec.sh")
    script(f"#!/bin/sh\n{SIZES} 2>> out\ntrue", "wrapper.sh")
    out = typed(line.format(task))
    if line.endswith("--pty {}") and task == "./wrapper.sh":  # Nothing tells this from a user's own shell.
        assert out.count("size 1") == out.count("started from an interactive step's shell") == 2
    else:
        assert out.count("size 2") == 2 and "warning" not in out


@pytest.mark.parametrize(("nodes", "start"), [(1, ""), (2, ""), (2, "exec"), (1, "unshare --pid --fork --mount-proc")])
def test_a_batch_script_ignores_the_step_that_submitted_it(srun, script, tmp_path, nodes, start):
    script(f"#!/bin/sh\n{start} {SIZES} 2>> out", "batch.sh")
    submit = f"[ $SLURM_PROCID = 0 ] || sbatch --nodes={nodes} --ntasks={nodes} batch.sh"
    srun("--nodes=2", "sh", "-c", submit).finish()
    out = tmp_path / "out"
    until(lambda: out.exists() and "succeeded" in out.read_text(), "the batch job")
    assert "size 1" in out.read_text() and ("started without srun" in out.read_text()) == (nodes == 2)


def test_a_step_ignores_the_mpirun_that_submitted_its_job(srun):
    inherited = {f"OMPI_COMM_WORLD_{name}": 0 if "RANK" in name else 5 for name in MPI_NAMES}
    assert srun("--nodes=2", "ddplaunch", "printenv", "WORLD_SIZE", env=inherited).finish().lines == ["2", "2"]


@pytest.mark.parametrize("mpirun", ["mpirun.openmpi --allow-run-as-root --bind-to none", "mpirun.mpich"])
def test_mpirun_within_an_allocation(sbatch, tmp_path, mpirun):
    line = (
        f"HOME={tmp_path} {mpirun} -n 4 ddplaunch --rank-prefix=never sh -c 'echo rank $RANK/$WORLD_SIZE $LOCAL_RANK'"
    )
    output = sbatch("--nodes=2", "--ntasks-per-node=2", f"--wrap={line}")
    assert sorted(output.expect("^rank (.*)", 4)) == ["0/4 0", "1/4 1", "2/4 0", "3/4 1"]
    assert "warning" not in output.out


def test_a_step_smaller_than_its_job_and_a_forgotten_srun(sbatch):
    batch = """srun --nodes=2 --ntasks=2 --relative=1 ddplaunch sh -c 'echo step $RANK/$WORLD_SIZE $(hostname)'
        ddplaunch true"""
    output = sbatch("--nodes=3", f"--wrap={batch}")
    output.expect("warning: this SLURM job has 3 nodes, but ddplaunch was started without srun")
    assert sorted(output.expect("^step (.*)", 2)) == ["0/2 node02", "1/2 node03"]


def test_a_taken_port_is_passed_over(srun, script):
    script("""
        import os, re, socket, subprocess, sys
        plan = subprocess.check_output(["ddplaunch", "--dry-run", "true"], text=True)
        first_choice = int(re.search(r"MASTER_PORT=(\\d+)", plan)[1])
        with socket.create_server(("", first_choice)):
            subprocess.run(["ddplaunch", "sh", "-c", f"echo ports {first_choice} $MASTER_PORT"], check=True)
    """)
    ((first, used),) = set(srun("--nodes=2", sys.executable, "worker.py").finish().expect(r"ports (\d+) (\d+)", 2))
    assert first != used and max(int(first), int(used)) < 32768


def test_a_failure_gives_srun_its_status(srun):
    job = srun("--nodes=3", "ddplaunch", "sh", "-c", "[ $RANK = 2 ] && exit 3; exec sleep 1000").finish(3)
    assert len(job.expect(r"job failed: rank 2 \(node03")) == 3


def test_a_lost_node_ends_the_step_since_no_replacement_can_come(srun, script):
    job = srun("--nodes=2", "ddplaunch", script(SAVER))
    os.kill(int(job.expect(r"ready 1 job \d+ launcher (\d+)")[0]), 9)
    job.finish(None).expect("job failed: node02 .* the scheduler will start no replacement")


def test_a_step_of_fixed_size_ends_with_its_coordinator(srun, script):
    job = srun("--nodes=2", "ddplaunch", script(SAVER))
    job.expect("ready", 2)
    os.kill(int(job.expect(r"ready 0 job \d+ launcher (\d+)")[0]), 9)
    job.finish(None).expect("job failed: lost the coordinator at node01")


def test_a_suspended_step_goes_on_when_it_is_resumed(slurm, srun, tmp_path):
    worker = "echo job $SLURM_JOB_ID pid $$; until [ -e end ]; do sleep 0.05; done"
    job = srun("--nodes=2", "ddplaunch", "--rdzv-conf=keep_alive_interval=0.1", "sh", "-c", worker)
    starts = job.expect(r"job (\d+) pid (\d+)", 2)
    slurm.ask("scontrol", "suspend", starts[0][0])
    until(lambda: all(is_stopped(pid) for _, pid in starts), "the suspension")
    slurm.ask("sleep", 4)  # SLURM stops the keeper 2 s after the rest, and the longest lease lasts 1.2 s.
    slurm.ask("scontrol", "resume", starts[0][0])
    (tmp_path / "end").touch()
    assert len(job.finish().lines) == len(job.expect("job succeeded")) == 2


def test_a_latecomer_finds_the_successor_through_the_steps_node_list(srun, script, tmp_path):
    script(
        """
        #!/bin/sh
        [ $SLURM_NODEID = 2 ] && until [ -e late ]; do sleep 0.05; done
        ddplaunch --nnodes 1:3 --rdzv-conf last_call_timeout=0 \\
            sh -c 'echo $(hostname) of $WORLD_SIZE keeper $PPID; exec sleep 1000'
        """,
        "task.sh",
    )
    job = srun("--nodes=3", "./task.sh")
    job.expect("node02 of 2")
    keeper = job.expect(r"node01 of 2 keeper (\d+)")[0]
    os.kill(int(process_status(keeper, "PPid")), 9)
    job.expect("node02 of 1")
    (tmp_path / "late").touch()
    job.expect("node03 of 2")


@pytest.mark.parametrize("to", ["every process", "the launchers"])
def test_a_warning_reaches_each_rank_once(slurm, srun, script, to):
    job = srun("--nodes=2 --gpus-per-node=2", "ddplaunch", script(SAVER))
    ready = job.expect(r"ready \d job (\d+) launcher (\d+)", 4)
    if to == "every process":
        slurm.ask("scancel", "--signal=USR1", ready[0][0])
    else:
        for launcher in {int(pid) for _, pid in ready}:
            os.kill(launcher, 10)
    assert job.finish().expect(r"after (\d) warning") == ["1"] * 4


def test_the_requeue_template_saves_at_the_time_limit_warning_and_resumes(slurm, sbatch, script, tmp_path):
    kill_on_bad_exit = "--export=ALL,SLURM_KILL_BAD_EXIT=1"
    output = sbatch("--time=60", "--gpus-per-node=2", kill_on_bad_exit, TEMPLATES / "requeue.sbatch", script(SAVER))
    # The warning is then due at SLURM's next look, within 30 s. One that came before the step would be lost.
    slurm.ask("scontrol", "update", f"JobId={output.expect(r'ready . job ([0-9]+)', 4)[0]}", "TimeLimit=2")
    assert sorted(output.expect(r"resumed (\d) after 1 warning", 4)) == ["0", "1", "2", "3"]
    output.expect("job succeeded", 2)


def test_a_job_is_requeued_just_after_the_last_checkpoint_that_fits(slurm, sbatch, script, tmp_path):
    """Its checkpoint takes so long that no second one fits in the job's minute, however late the job started."""
    script("""
        import os, sys, time, zipfile
        if sys.argv[1:]:
            sys.exit(print("resumed from", *sys.argv[1:]))
        time.sleep(25)
        if os.environ["RANK"] == "0":
            with zipfile.ZipFile("step-1.pt", "w") as archive:
                archive.writestr("data", "x")
        time.sleep(1000)
    """)
    flags = "--checkpoints 'step-*.pt' --resume-with '${checkpoint}' --at-time-limit requeue"
    output = sbatch("--nodes=2", "--time=1", "--requeue", f"--wrap=srun ddplaunch {flags} {tmp_path}/worker.py")
    output.expect("resumed from step-1.pt", 2)
    assert output.out.count("so the job stops now") == 1 and "DUE TO TIME LIMIT" not in output.out


def test_a_held_job_is_started_again_from_the_login_node(slurm, sbatch):
    worker = "echo job $SLURM_JOB_ID; [ $DDP_ATTEMPT = 1 ]"
    output = sbatch("--nodes=2", f"--wrap=srun ddplaunch --hold 30m sh -c '{worker}'")
    output.expect("Holding the nodes", 2)
    job = output.expect(r"^job (\d+)")[0]
    slurm.login.spawn("srun", "--overlap", "--nodes=1", f"--jobid={job}", "ddplaunch", "restart").finish(None)
    output.expect("job succeeded", 2)


def test_a_job_on_serve_is_requeued_too(slurm, sbatch, script):
    slurm.login.start("serve").expect("serving jobs")
    line = f"srun ddplaunch --rdzv-endpoint login --requeue-on SIGUSR1 {script(SAVER)}"
    output = sbatch("--nodes=2", "--requeue", f"--wrap={line}")
    slurm.ask("scancel", "--signal=USR1", output.expect(r"ready \d job (\d+)", 2)[0])
    assert sorted(output.expect(r"resumed (\d) after 1 warning", 2)) == ["0", "1"]


def test_only_its_own_task_of_an_array_is_requeued(slurm, sbatch):
    """The last task has the array's own job id."""
    worker = """echo task $SLURM_ARRAY_TASK_ID job $SLURM_JOB_ID start ${SLURM_RESTART_COUNT:-0} launcher $PPID
        [ $SLURM_ARRAY_TASK_ID = 1 ] || exec sleep 1000"""
    output = sbatch("--array=1-3", "--requeue", f"--wrap=srun ddplaunch --requeue-on SIGUSR1 sh -c '{worker}'")
    output.expect("job succeeded")
    output.expect("task 2 job")
    ((job, keeper),) = output.expect(r"task 3 job (\d+) start 0 launcher (\d+)")
    os.kill(int(process_status(keeper, "PPid")), signal.SIGUSR1)
    output.expect(r"task 3 job \d+ start 1")
    assert sorted(word for word in slurm.ask("scontrol", "show", "job", job) if word.startswith("Restarts=")) == [
        f"Restarts={count}" for count in (0, 0, 1)
    ]


def test_the_training_template_trains_across_three_nodes(sbatch, slurm, torch_python):
    train = ROOT / "apps/pytorch/train.py"
    export = f"--export=ALL,PYTHON_EXEC={torch_python},OMP_NUM_THREADS=1"
    output = sbatch("--nodes=3", "--gpus-per-node=1", export, TEMPLATES / "train.sbatch", train)
    assert accuracy(output) >= 95
    assert len(re.findall(r"node \d of 3", output.out)) == 3
    until(lambda: not slurm.ask("squeue", "--noheader"), "the job's end")
    output.expect("job succeeded", 3)


def test_no_node_exits_before_the_last_save_since_srun_may_then_kill_the_step(slurm, srun, tmp_path):
    worker = """trap '[ $RANK = 1 ] && exit; until [ -e go ]; do sleep 0.05; done; echo saved; exit' USR1
        echo ready $SLURM_JOB_ID; while :; do sleep 0.05; done"""
    job = srun("--nodes=2 --kill-on-bad-exit", "ddplaunch", "--signals-to-handle=SIGUSR1", "sh", "-c", worker)
    slurm.ask("scancel", "--signal=USR1", job.expect(r"ready (\d+)", 2)[0])
    job.expect("waiting for the workers on node01 to stop")
    (tmp_path / "go").touch()
    job.finish(None).expect("^saved")


def test_the_doctor_checks_the_steps_nodes_and_speaks_once(srun):
    job = srun("--nodes=3", "ddplaunch", "doctor", "--collectives").finish(None)
    assert job.out.count("3 launchers met") == 1
    job.expect(r"ok +Gloo +node01: 16 MiB among 3 ranks")


def test_a_hang_is_shown_once_for_the_whole_step(srun):
    job = srun("--nodes=3", "ddplaunch", "--hang-timeout=1", "sleep", "1000").finish(124)
    assert job.err.count("No progress for 1 s") == 1


def test_cpp_workers_that_srun_starts_without_a_launcher_form_one_group(srun, slurm, tmp_path):
    hello = [TEST_BIN / "collectives-worker", "hello", "host"]
    lines = srun("--nodes=2 --ntasks-per-node=2", *hello).finish().lines
    assert [line.split(" device=")[0] for line in lines] == [
        f"rank={rank} size=4 local={rank % 2} sum=6 host=gloo" for rank in range(4)
    ]
    # A batch script is no task, even with the variables of the step that submitted it.
    submit = f'[ $SLURM_PROCID != 0 ] || sbatch --wait --nodes=1 --output=alone --wrap "{" ".join(map(str, hello))}"'
    srun("--nodes=1 --ntasks=2", "sh", "-c", submit).finish()
    assert (tmp_path / "alone").read_text().startswith("rank=0 size=1 ")
