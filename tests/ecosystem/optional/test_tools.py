"""Real tools that call torchrun, each in its own way, under `ddplaunch shim` and through a restart."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from support.ecosystem import WORKERS, activated, assert_resumed_as_one_group

TRAIN = WORKERS / "with_accelerate.py"


@pytest.fixture
def env(torch_python, python_named):
    """The tools' environment lies on top of the frameworks', which has torchrun and accelerate."""
    variables = activated(torch_python)
    return variables | {"PATH": f"{Path(python_named('TOOLS')).parent}:{variables['PATH']}"}


def assert_ddplaunch_resumed(*nodes):
    assert_resumed_as_one_group(*nodes)
    for node in nodes:
        assert "rank 1" in node.expect(r"ddplaunch: (.*); restart 1 of 1")[0]
        assert "ddplaunch: warning" not in node.out + node.err, node


def test_torchx_runs_torchrun_from_path(node, env):
    words = ["torchx", "run", "--scheduler=local_cwd", "dist.ddp", "-j", "1x2", "--script", TRAIN]
    variables = {"PET_MAX_RESTARTS": 1, "LOGLEVEL": "INFO"}  # TorchX would set WARNING.
    job = node.run("shim", "--", *words, env=env | variables, stderr=subprocess.STDOUT)
    assert_ddplaunch_resumed(job)


def test_ms_swift_runs_the_module(node, env, python_named):
    node.spawn(python_named("TOOLS"), WORKERS / "prepare_for_swift.py").finish()
    words = f"""
        swift sft --model model --model_type qwen2 --template qwen2_5 --dataset chats.jsonl --tuner_type full
        --use_cpu true --ddp_backend gloo --torch_dtype float32 --bf16 false --fp16 false --report_to none
        --max_steps 6 --save_steps 3 --learning_rate 0.01 --dataloader_num_workers 0 --check_model false
        --output_dir out --add_version false --external_plugins {WORKERS / "swift_plugin.py"} --callbacks witness"""
    variables = {"NPROC_PER_NODE": 2, "PET_MAX_RESTARTS": 1, "PYTHONPATH": WORKERS, "USE_HF": 1}
    assert_ddplaunch_resumed(node.run("shim", "--", *words.split(), env=env | variables))


def test_tune_run_calls_it_in_its_own_process(node, env):
    words = ["tune", "run", "--nproc_per_node=2", "--max_restarts=1", TRAIN.stem, "--config", "unused.yaml"]
    assert_ddplaunch_resumed(node.run("shim", "--", *words, env=env | {"PYTHONPATH": WORKERS}))


def accelerate(*words):
    return ["shim", "--", "accelerate", "launch", "--multi_gpu", "--num_processes=2", *words]


def test_accelerate_launch_calls_it_in_its_own_process(node, env):
    assert_ddplaunch_resumed(node.run(*accelerate("--max_restarts=1", TRAIN), env=env))


def test_accelerate_launch_on_two_nodes(lab, prepare, env):
    words = ["--num_machines=2", "--main_process_ip=a", "--main_process_port=29500", "--max_restarts=1", TRAIN]
    hosts = enumerate(map(prepare, lab.add_hosts("a", "b")))
    nodes = [host.start(*accelerate(f"--machine_rank={rank}", *words), env=env) for rank, host in hosts]
    assert_ddplaunch_resumed(*nodes)


def test_accelerate_catches_a_failure_and_a_signal(node, env, script):
    job = node.run(*accelerate("--quiet", script("raise ValueError('bad batch')")), env=env, status=1)
    job.expect(r"worker\.py FAILED\n(?:.*\n)+ +ValueError: bad batch")
    assert "ChildFailedError" not in job.err

    waits = script("import signal; print('ready'); signal.pause()")
    job = node.start(*accelerate(waits), env=env, start_new_session=True)
    job.expect("ready", 2)
    os.killpg(job.pid, signal.SIGINT)
    assert "killing" not in job.finish(128 + signal.SIGINT).err
    assert not list(node.folder.glob("ddplaunch_*"))


def test_accelerate_without_torchrun_is_reported(node, env, script):
    job = node.run("shim", "--", "accelerate", "launch", "--cpu", script("print('alone')"), env=env)
    assert job.out == "alone\n"
    assert "the shim saw no call of torchrun" in job.err
