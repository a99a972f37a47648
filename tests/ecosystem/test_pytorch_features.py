"""The parts of torch.distributed beyond DDP, each through a restart."""

from support.ecosystem import WORKERS, assert_resumed_as_one_group

TWO_WORKERS = ["--nproc-per-node=2", "--max-restarts=1"]


def test_fsdp2_on_a_device_mesh_resumes_from_a_distributed_checkpoint(node):
    assert_resumed_as_one_group(node.run(*TWO_WORKERS, WORKERS / "fsdp_on_a_mesh.py"))
    assert len(list(node.folder.glob("checkpoint/*.distcp"))) == 2


def test_rpc(node):
    assert_resumed_as_one_group(node.run(*TWO_WORKERS, WORKERS / "rpc_halves.py"), has_step_clock=False)


def test_a_script_for_torch_distributed_launch(node):
    job = node.run(*TWO_WORKERS, "--inject-local-rank", WORKERS / "for_distributed_launch.py", "saved.pt")
    assert_resumed_as_one_group(job, has_step_clock=False)
