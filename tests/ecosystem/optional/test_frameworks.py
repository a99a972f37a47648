"""Each framework's usual script, through a restart."""

import pytest

from support.ecosystem import WORKERS, assert_resumed_as_one_group
from support.jobs import DDPLAUNCH

OLDER = ["catalyst", "fairseq"]
FRAMEWORKS = ["lightning", "ignite", "accelerate", "transformers", "timm", "deepspeed", *OLDER]


@pytest.fixture
def env(framework, python_named):
    """The older ones keep more than tensors in their checkpoints, which PyTorch no longer loads by default."""
    return {"PYTHON_EXEC": python_named("OLDER"), "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": 1} if framework in OLDER else {}


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_on_one_node(node, framework, env):
    job = node.run("--nproc-per-node=2", "--max-restarts=1", WORKERS / f"with_{framework}.py", env=env)
    assert_resumed_as_one_group(job)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_on_two_nodes(on_two_nodes, framework, env):
    assert_resumed_as_one_group(*on_two_nodes("--max-restarts=1", WORKERS / f"with_{framework}.py", env=env))


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_preload_auto_gives_the_weights_of_a_cold_run(node, framework, env):
    def weights(folder, preload):
        (node.folder / folder).mkdir()
        line = [DDPLAUNCH, "--nproc-per-node=2", "--max-restarts=1", WORKERS / f"with_{framework}.py"]
        settings = env | {"PET_PRELOAD": preload, "XDG_CACHE_HOME": node.folder}
        job = node.spawn("env", f"--chdir={folder}", *line, env=settings).finish()
        assert ("ddplaunch: preloaded " in job.err) == bool(preload) and "start cold" not in job.err, job
        return set(job.expect(r"step (\d+) weights (\w+)"))

    assert weights("warm", "auto") == weights("cold", None)


def test_fsdp2_shards_within_nodes_and_replicates_across_them(on_two_nodes):
    nodes = on_two_nodes("--nproc-per-node=2", "--max-restarts=1", WORKERS / "fsdp_on_a_mesh.py")
    assert_resumed_as_one_group(*nodes, world_size=4)


def test_rpc_across_nodes(on_two_nodes):
    assert_resumed_as_one_group(*on_two_nodes("--max-restarts=1", WORKERS / "rpc_halves.py"), has_step_clock=False)
