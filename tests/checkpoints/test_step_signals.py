"""Under --checkpoints, handlers run in the same step on every rank."""

import os
import re
import signal

# Its ranks would deadlock if they saw the flag in different steps. Each sees it at another point of the step.
TRAIN = """
    import os, signal, time, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    rank, seen = dist.get_rank(), []
    def say(*words):
        os.write(1, (" ".join(map(str, words)) + "\\n").encode())
    def handler(number, frame):
        seen.append(number)
        say("handled", number)
    for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        assert signal.signal(number, handler) == signal.SIG_DFL and signal.getsignal(number) is handler
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=0.1)
    for step in range(1, 10**9):
        dist.all_reduce(torch.ones(1))
        optimizer.step()
        time.sleep(0.02 * (rank == 0))
        while seen:
            number = seen.pop()
            say("signal", number, "in step", step)
            if number == signal.SIGTERM:
                dist.barrier()
                os._exit(0)
        if step == 3:
            say("training", rank, os.getpid())
        if os.path.exists("evaluate"):
            say("evaluating")
            time.sleep(1000)
"""


def steps_of(jobs, number, count):
    return [job.expect(rf"signal {number:d} in step (\d+)", count) for job in jobs]


def test_each_signal_to_either_launcher_reaches_all_nodes_in_one_step(lab, torch_env, script):
    script(TRAIN)
    line = ["--nnodes=2", "--rdzv-endpoint=a", "--checkpoints=out/*", "--shutdown-timeout=5m", "worker.py"]
    jobs = [host.start(*line, env=torch_env) for host in lab.add_hosts("a", "b")]
    pids = [int(job.expect(r"training \d (\d+)")[0]) for job in jobs]
    for count in range(1, 6):
        jobs[1].signal(signal.SIGUSR1)
        first, second = steps_of(jobs, signal.SIGUSR1, count)
        assert first == second

    os.kill(pids[1], signal.SIGUSR2)  # One rank's own signal stays its own.
    steps_of(jobs[1:], signal.SIGUSR2, 1)

    jobs[0].signal(signal.SIGTERM)
    first, second = steps_of(jobs, signal.SIGTERM, 1)
    assert first == second
    assert [re.findall(r"handled (\d+)", job.finish(143).out).count("12") for job in jobs] == [0, 1]


def test_a_handler_runs_at_the_deadline_if_no_step_comes(torch_shell, script):
    job = torch_shell.start("--checkpoints=out/*", "--shutdown-timeout=3", script(TRAIN))
    job.expect("^training")
    (torch_shell.folder / "evaluate").touch()
    job.expect("^evaluating")
    job.signal(signal.SIGUSR1)
    assert job.expect(r"^handled (\d+)") == ["10"]
