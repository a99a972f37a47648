"""Our store against PyTorch's real client, and against its real server."""

from pathlib import Path

from support.jobs import ROOT, TEST_BIN
from support.pytorch import OTHERS, under

WORKERS = Path(__file__).parent / "workers"


def use_store(shell, **env):
    job = shell.run("--nproc-per-node=2", WORKERS / "use_store.py", env=env)
    assert len(job.expect(r"rank \d is done")) == 2
    assert "the store closed" not in job.err


def test_pytorchs_client_makes_every_call(torch_shell):
    use_store(torch_shell)


@under(*OTHERS)
def test_other_pytorch_versions(torch_shell, python):
    use_store(torch_shell, PYTHON_EXEC=python)


def test_rank_0_can_host_the_store_instead(torch_shell):
    use_store(torch_shell, TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1)


def test_random_requests_get_the_same_bytes_as_from_pytorchs_server(torch_shell):
    torch_shell.run(WORKERS / "compare_servers.py", env={"PYTHONPATH": ROOT / "tests"}).expect(
        "the same for 19 opcodes"
    )


def test_our_client_works_against_pytorchs_server(torch_shell, torch_python):
    serve = """if True:
        import time, torch.distributed as dist
        store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
        print("port", store.port, flush=True)
        time.sleep(1000)"""
    (port,) = torch_shell.spawn(torch_python, "-c", serve).expect(r"port (\d+)")
    tests = torch_shell.spawn(TEST_BIN / "store_tests", "[any-server]", env={"DDP_TEST_STORE_PORT": port})
    tests.finish().expect(r"All tests passed .* in 4 test cases")
