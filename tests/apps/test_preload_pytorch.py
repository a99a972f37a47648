"""What is special about PyTorch as a preloaded module. The other PyTorch scenarios also run with warm workers."""

from support.pytorch import NEWEST, OTHERS, under


@under(NEWEST, *OTHERS)
def test_workers_have_fresh_seeds_and_data_loaders_across_a_restart(torch_shell, script, python):
    script("""
        import sys
        assert "torch" in sys.modules
        import os, random, numpy, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        os.write(1, f"drew {random.random()} {numpy.random.rand()} {torch.rand(1, dtype=float).item()}\\n".encode())
        total = sum(batch.sum() for batch in torch.utils.data.DataLoader(range(10), batch_size=3, num_workers=2))
        dist.all_reduce(total)
        assert total == 90 and torch.get_num_threads() == 1
        dist.barrier()
        dist.destroy_process_group()
        if os.environ["TORCHELASTIC_RESTART_COUNT"] == os.environ["RANK"] == "0":
            os._exit(9)
    """)
    flags = ["--nproc-per-node=2", "--max-restarts=1", "--preload=torch,numpy.random"]
    job = torch_shell.run(*flags, "worker.py", env={"PYTHON_EXEC": python})
    assert len({number for line in job.expect("^drew (.*)") for number in line.split()}) == 12
    assert "exited with status 9; restart 1" in job.err


def test_a_lone_worker_keeps_its_thread_pools_and_the_seeds_that_a_module_chose(torch_shell, script):
    script("import numpy, torch; numpy.random.seed(1); torch.manual_seed(2)", "seeded.py")
    script("""
        import numpy, torch, seeded
        products = numpy.ones((400, 400)) @ numpy.ones((400, 400)), torch.ones(400, 400) @ torch.ones(400, 400)
        print(numpy.random.rand(), torch.rand(1), torch.get_num_threads(), *(product.sum() for product in products))
    """)
    warm = torch_shell.run("--preload=torch,torch._dynamo,seeded", "worker.py")
    assert "preloaded" in warm.err
    assert warm.out == torch_shell.run("worker.py").out


def test_auto_has_the_compiler_ready_at_the_first_launch_and_learns_at_the_first_step(torch_shell, script):
    script("""
        import os, sys, torch
        print("torch._dynamo" in sys.modules, "wave" in sys.modules, flush=True)
        __import__("wave")
        torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=0.1).step()
        os._exit(os.environ["DDP_ATTEMPT"] == "0")
    """)
    job = torch_shell.run("--preload=auto", "--max-restarts=1", "worker.py", env={"XDG_CACHE_HOME": torch_shell.folder})
    assert job.out == "True False\nTrue True\n" and "leaves out" not in job.err
