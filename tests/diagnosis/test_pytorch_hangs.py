"""Real PyTorch scripts that hang."""

import pytest

from support.pytorch import NEWEST, OTHERS, under


def test_a_rank_that_skips_a_barrier_is_found_across_nodes_while_a_thread_polls_the_store(
    torch_shell, two_nodes, script
):
    script("""
        import threading, time, torch, torch.distributed as dist
        def poll(store):
            while not store.check(["dump"]):
                time.sleep(0.05)
        def save_model():
            time.sleep(1000)
        def main():
            dist.init_process_group("gloo")
            threading.Thread(target=poll, args=[dist.group.WORLD.get_group_store()], daemon=True).start()
            dist.all_reduce(torch.ones(3))
            if dist.get_rank() == 2:
                save_model()
            dist.barrier()
        main()
    """)
    for node in two_nodes("--hang-warning=4", "--nproc-per-node=2", "worker.py", on=torch_shell):
        node.expect(
            r"No progress for \d+ s\.\n"
            r"  rank 2 \(alone, pid \d+\)   worker.py:6 in save_model\n"
            r"  ranks 0-1, 3 +worker.py:13 in main, waiting in barrier\n"
            r"  Flight recorder, default_pg: rank 2 after #1 all_reduce \[3\]; ranks 0-1, 3 in #2 barrier\n"
            r"  Likely cause: the job waits for rank 2"
        )


def test_start_up_names_ranks_that_never_connected_or_exited_and_what_the_others_wait_for(
    torch_shell, two_nodes, script
):
    script("""
        import os, sys, time
        if os.environ["RANK"] == "1":
            sys.exit()
        while os.environ["RANK"] == "2":
            print("downloading")
            time.sleep(1)
        import torch.distributed as dist
        dist.init_process_group("gloo")
    """)
    first, _ = two_nodes("--nproc-per-node=2", "worker.py", on=torch_shell)
    first.expect(r"ranks? 0.* waited for others for about 10 s")
    first.expect(r"rank 1 \(alone, pid \d+\) exited with status 0 too early")
    first.expect(r"rank 2 \(alone, pid \d+\) has not connected to the store")
    first.expect(r"Evidence: .* in init_process_group, rank \d for the store's key '/default_pg/")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("world_size=4, rank=int(os.environ['RANK'])", "asks for a world size of 4, but the job has 2 ranks"),
        ("world_size=2, rank=0", "ranks 0 and 1 both join as rank 0"),
    ],
)
def test_a_script_with_settings_of_its_own_is_told_which(torch_shell, script, arguments, cause):
    script(f"import os, torch.distributed as dist\ndist.init_process_group('gloo', {arguments})")
    torch_shell.start("--hang-warning=3", "--nproc-per-node=2", "worker.py").expect(f"ause: .*{cause}")


OWN_ADDRESS = """
    import os, torch.distributed as dist
    dist.init_process_group("gloo", "tcp://127.0.0.1:23456", world_size=2, rank=int(os.environ["RANK"]))
"""


def test_an_own_address_that_another_node_cannot_reach(lab, torch_env, script):
    line = ["--hang-warning=3", "--nnodes=2", "--rdzv-endpoint=a", script(OWN_ADDRESS)]
    first, _ = [host.start(*line, env=torch_env) for host in lab.add_hosts("a", "b")]
    first.expect(r"ause: the script uses its own rendezvous address, 127\.0\.0\.1:23456")


@under(NEWEST, *OTHERS)
def test_a_silent_loop_is_no_hang_but_different_calls_are(torch_shell, script, python):
    script("""
        import time, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        for step in range(60):
            time.sleep(0.2)  # Nearly every look finds it here, as at a GPU's synchronisation.
            dist.all_reduce(torch.ones(1))
        if dist.get_rank() == 0:
            dist.recv(torch.ones(1), 1)
        dist.barrier()
    """)
    job = torch_shell.run(
        "--hang-timeout=8", "--nproc-per-node=2", "worker.py", env={"PYTHON_EXEC": python}, status=124
    )
    job.expect(r"worker.py:7 in <module>, waiting in recv\n.*worker.py:8 in <module>, waiting in barrier")
    job.expect("Likely cause: the ranks make different collective calls")


def test_worker_timers_restart_the_workers_and_spare_the_launcher(torch_shell, script):
    script("""
        import os, signal, time
        from torch.distributed.elastic import timer
        timer.configure(timer.FileTimerClient(os.environ["TORCHELASTIC_TIMER_FILE"], signal.SIGKILL))
        with timer.expires(after=1000, scope="quick"):
            pass
        if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
            with timer.expires(after=0.1, scope="step"):
                time.sleep(1000)
        print("done")
    """)
    job = torch_shell.run("--max-restarts=1", "worker.py", env={"TORCHELASTIC_ENABLE_FILE_TIMER": 1})
    job.expect(r"rank 0 \(.*\) overran its timer 'step'; restart 1 of 1")
