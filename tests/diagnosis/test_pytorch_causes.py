"""Real PyTorch scripts that fail."""

import pytest


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("dist.init_process_group('gloo'); dist.init_process_group('gloo')", "init_process_group ran twice"),
        ("dist.barrier()", "uses torch.distributed outside a process group"),
        (
            "del os.environ['TORCHELASTIC_USE_AGENT_STORE']\n"
            "dist.TCPStore('127.0.0.1', int(os.environ['MASTER_PORT']), 1, True)",
            r"port \d+ is held by ddplaunch \(pid",
        ),
    ],
)
def test_misuse_of_process_groups(torch_shell, script, code, cause):
    script(f"import os, torch.distributed as dist\n{code}")
    torch_shell.run("worker.py", status=1).expect(cause)


def test_a_rank_that_exits_early_is_blamed_for_its_peers_error(torch_shell, two_nodes, script):
    script("""
        import os, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        dist.barrier()
        if dist.get_rank() == 1:
            os._exit(0)
        dist.all_reduce(torch.ones(1))
    """)
    for node in two_nodes("worker.py", on=torch_shell):
        node.finish(1).expect(
            r"Likely cause: rank 1 left while others still needed it\.\n    Evidence: it exited with status 0"
        )


def test_a_data_loader_that_fills_dev_shm(torch_shell, script):
    torch_shell.configure("mount -t tmpfs -o size=1m tmpfs /dev/shm")
    script("""
        import torch
        data = torch.utils.data.DataLoader([torch.ones(1 << 20)], num_workers=1, multiprocessing_context="fork")
        next(iter(data))
    """)
    torch_shell.run("worker.py", status=1).expect(r"ause: /dev/shm ran out of space\.\n    Evidence: it holds 1 MiB")
