"""Scripts that call mp.spawn themselves. optional/test_spawn_forms.py has more of them."""

from support.ecosystem import WORKERS, assert_resumed_as_one_group

SPAWNS = WORKERS / "spawns_its_own.py"


def test_one_that_meets_at_the_launchers_store_works_with_one_worker(node):
    assert_resumed_as_one_group(node.run("--max-restarts=1", SPAWNS, "default"), has_step_clock=False)


def test_one_that_assigns_master_port_is_told_what_to_set_and_then_works(node):
    job = node.start("--hang-warning=3", SPAWNS, "assigned")
    job.expect(r"localhost:12355, where nothing listens\.\n.*\n    Try: .*set TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1")
    assert "start that many workers" not in job.err
    job.process.terminate()
    job.finish(None)

    job = node.run(SPAWNS, "assigned", env={"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": 1})
    assert len(set(job.expect(r"of 2 step 6 weights (\w+)", 2))) == 1


def test_two_workers_whose_processes_collide_are_told_to_be_one(node, script):
    script("""
        import time, torch.distributed as dist, torch.multiprocessing as mp
        def train(rank):
            store = dist.TCPStore("127.0.0.1", 23456, is_master=rank == 0)
            time.sleep(1000)
        mp.start_processes(train, nprocs=2, start_method="fork")
    """)
    job = node.run("--nproc-per-node=2", "worker.py", status=1)
    job.expect(r"ause: each of the node's 2 workers starts processes of its own.*\n.*\n    Try: use --nproc-per-node 1")
