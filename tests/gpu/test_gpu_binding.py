"""Which GPUs and CPUs each worker gets, with a fake NVML library."""

import os
import signal

import pytest

from support.gpus import with_gpus

SHOW = 'echo "$LOCAL_RANK ${CUDA_VISIBLE_DEVICES-unset} ${DDP_DEVICE-unset} ${CUDA_DEVICE_ORDER-unset}"'
COMPILED = ["sh", "-c", SHOW]
FOUR = "H100,H100,H100,H100"


def test_a_compiled_program_gets_one_worker_per_gpu_each_seeing_its_own(shell):
    job = shell.run(*COMPILED, env=with_gpus(FOUR))
    assert job.lines == [f"{rank} {rank} 0 PCI_BUS_ID" for rank in range(4)]
    assert "starting 4 workers with GPUs 0,1,2,3, --gpu-bind single (sh is a compiled program)" in job.err


@pytest.mark.parametrize(
    "command",
    [["./run"], ["sh", "run"], ["show.py"], ["-m", "show"], ["--no-python", *COMPILED], [*COMPILED, "python3.12"],
     ["sh", "-c", f"true x.py; {SHOW}"]],
)  # fmt: skip
def test_a_script_gets_one_worker_and_a_hint_and_sees_all_gpus(shell, script, command):
    script(f"#!/bin/sh\n{SHOW}", "run")
    script(f"import os; os.system({SHOW!r})", "show.py")
    job = shell.run(*command, env=with_gpus("H100,H100"))
    assert job.lines == ["0 0,1 0 PCI_BUS_ID"]
    assert "--nproc-per-node gpu would use all 2 GPUs" in job.err and "--gpu-bind all (" in job.err


@pytest.mark.parametrize(
    ("flags", "env", "expected"),
    [
        ("--gpus 3,1", with_gpus(FOUR), ["0 3 0 PCI_BUS_ID", "1 1 0 PCI_BUS_ID"]),
        ("--gpus 2-3 --gpu-bind all", with_gpus(FOUR), ["0 2,3 0 PCI_BUS_ID", "1 2,3 1 PCI_BUS_ID"]),
        ("--gpus GPU-2a", with_gpus(FOUR), ["0 2 0 PCI_BUS_ID"]),
        ("--gpu-bind none --nproc 2", with_gpus(FOUR, DDP_DEVICE=3), ["0 unset unset unset", "1 unset unset unset"]),
        ("--virtual-local-rank", with_gpus(FOUR, " 3, 2"), ["0 2 0 unset", "0 3 0 unset"]),
        # Inherited entries keep their spelling, and so their meaning, whatever CUDA's order is.
        ("--gpus 1", with_gpus("T4,H100,T4", "2,0"), ["0 0 0 unset"]),
        ("", with_gpus(FOUR, "GPU-3,GPU-1aaa-bbb"), ["0 GPU-3 0 unset", "1 GPU-1aaa-bbb 0 unset"]),
        ("", with_gpus(FOUR, "0,2,-1,1"), ["0 0 0 unset", "1 2 0 unset"]),
        ("", with_gpus(FOUR, "1,7,2"), ["0 1 0 unset"]),
        # NVML's numbers would mean other GPUs here, so UUIDs are used.
        ("--gpus 0", with_gpus("T4,H100", CUDA_DEVICE_ORDER="FASTEST_FIRST"), ["0 GPU-0aaa-bbb 0 FASTEST_FIRST"]),
        ("", with_gpus("lost,H100"), ["0 GPU-1aaa-bbb 0 unset"]),
        ("--no-python --nproc gpu", with_gpus("A100/2"), ["0 MIG-0-0 0 unset", "1 MIG-0-1 0 unset"]),
        ("", with_gpus("A100/2", "MIG-GPU-0aaa-bbb/1/0"), ["0 MIG-GPU-0aaa-bbb/1/0 0 unset"]),
        # No driver: an inherited list is taken at its word, and without one the variable stays untouched.
        ("", with_gpus("", "5,6", FAKE_NVML_INIT=9), ["0 5 0 unset", "1 6 0 unset"]),
        ("", with_gpus("", FAKE_NVML_INIT=9), ["0 unset unset unset"]),
        ("--virtual-local-rank --nproc 2", with_gpus("", FAKE_NVML_INIT=9), ["0 0 0 unset", "0 1 0 unset"]),
        ("", with_gpus(FOUR, ""), ["0  unset unset"]),
    ],
)
def test_binding(shell, flags, env, expected):
    assert shell.run(*flags.split(), *COMPILED, env=env).lines == expected


@pytest.mark.parametrize(
    ("inherited", "expected"),
    [
        ({"HIP_VISIBLE_DEVICES": "5, 3", "CUDA_VISIBLE_DEVICES": "0,1"}, ["3/3/", "5/5/"]),
        ({"HIP_VISIBLE_DEVICES": "", "CUDA_VISIBLE_DEVICES": "2,4"}, ["2//", "4//"]),
        ({"ROCR_VISIBLE_DEVICES": "6,7"}, ["0//6,7", "1//6,7"]),
        ({"ROCR_VISIBLE_DEVICES": "5,6,7", "HIP_VISIBLE_DEVICES": "1,2"}, ["1/1/5,6,7", "2/2/5,6,7"]),
    ],
)
@pytest.mark.parametrize("flags", [[], ["--virtual-local-rank", "--nproc-per-node=2"]])
def test_amds_variables_are_mapped_as_torchrun_maps_them(shell, inherited, flags, expected):
    show = "echo $CUDA_VISIBLE_DEVICES/$HIP_VISIBLE_DEVICES/$ROCR_VISIBLE_DEVICES"
    assert shell.run(*flags, "sh", "-c", show, env=with_gpus("", FAKE_NVML_INIT=9) | inherited).lines == expected


UNLIKE = "P620,H100,H100"
MODELS = "warning: this machine's GPUs are of different models (GPU 0: P620, 2 GiB; GPUs 1-2: H100, 80 GiB)"


@pytest.mark.parametrize(
    ("flags", "order", "expected"),
    [
        ("", None, ["0 0,1,2 0 unset"]),
        ("", "FASTEST_FIRST", ["0 0,1,2 0 FASTEST_FIRST"]),
        ("", "PCI_BUS_ID", ["0 0,1,2 0 PCI_BUS_ID"]),
        ("--nproc 2 --virtual-local-rank", None, ["0 0 0 unset", "0 1 0 unset"]),
    ],
)
def test_a_script_keeps_cudas_order_of_unlike_gpus_as_under_torchrun(shell, flags, order, expected):
    job = shell.run(*flags.split(), "--no-python", *COMPILED, env=with_gpus(UNLIKE, CUDA_DEVICE_ORDER=order))
    assert job.lines == expected
    assert MODELS in job.err


def test_the_warning_about_unlike_gpus_gives_a_list_that_ends_it(shell):
    job = shell.run(*COMPILED, env=with_gpus(UNLIKE))
    assert f"{MODELS}. To use only the H100, pass --gpus 1-2." in job.err
    job = shell.run("--gpus", "1-2", *COMPILED, env=with_gpus(UNLIKE))
    assert job.lines == ["0 1 0 PCI_BUS_ID", "1 2 0 PCI_BUS_ID"] and "warning" not in job.err


def test_more_workers_than_gpus_get_a_warning_and_no_binding(shell):
    job = shell.run("--nproc-per-node=4", *COMPILED, env=with_gpus("RTX"))
    assert job.lines == [f"{rank} unset unset unset" for rank in range(4)]
    assert "warning: 4 workers, but only 1 GPU" in job.err and "NCCL refuses" in job.err
    assert "NCCL" not in shell.run("--nproc=2", "true", env=with_gpus("RTX", NCCL_MULTI_RANK_GPU_ENABLE=1)).err


@pytest.mark.parametrize(
    ("flags", "env", "message"),
    [
        ("--nproc 3 --gpus 0,1", with_gpus(FOUR), "3 workers, but only 2 GPUs"),
        ("--nproc 5 --gpu-bind all", with_gpus(FOUR), "5 workers, but only 4 GPUs"),
        ("--nproc 2 --virtual-local-rank", with_gpus(FOUR, "1"), "2 workers, but only 1 GPU"),
        ("--gpus 2", with_gpus(FOUR, "2,3"), "no GPU 2: this job may use 2 (2,3)"),
        ("--gpus 1,1", with_gpus(FOUR), "twice"),
        ("--gpus GPU-", with_gpus(FOUR), "fits several"),
        ("--gpus one", with_gpus(FOUR), "not a number"),
        ("--nproc gpu", with_gpus("", FAKE_NVML_INIT=9), "no NVIDIA driver"),
        ("--numa-binding node", with_gpus("T4,H100", "0"), "CUDA_DEVICE_ORDER=PCI_BUS_ID"),
    ],
)
def test_what_cannot_be_had_is_refused(shell, flags, env, message):
    assert message in shell.run(*flags.split(), *COMPILED, env=env, status=2).err


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (with_gpus("H100,lost"), "GPU 1 is left out: GPU is lost"),
        (with_gpus(FOUR, FAKE_NVML_INIT=18), "version mismatch"),
        (with_gpus(FOUR, "1,1"), "twice, so CUDA sees no GPU"),
        (with_gpus(FOUR, "0,9"), "names no GPU with '9'"),
        (with_gpus("A100/2"), "NCCL does not support MIG"),
    ],
)
def test_trouble_with_gpus_is_told(shell, env, message):
    assert message in shell.run("true", env=env).err


def test_the_report_names_the_gpu(shell):
    job = shell.run("--gpus=2,3", "sh", "-c", "exit $RANK", env=with_gpus(FOUR), status=1)
    job.expect(r"job failed: rank 1 \(.*, GPU 3\)")


def test_a_stuck_driver_is_named_and_can_be_interrupted(shell):
    job = shell.start("true", env=with_gpus(FOUR, FAKE_NVML_INIT="hang"))
    job.expect("waiting for the NVIDIA driver")
    job.signal(signal.SIGTERM)
    job.finish(143)


def test_numa_binding_sets_each_workers_affinity(lab, script):
    cpus = sorted(os.sched_getaffinity(0))
    for gpu, cpu in enumerate((cpus[-1], cpus[0])):
        script(f"{gpu}\n", f"sys/bus/pci/devices/0000:b{gpu}:00.0/numa_node")
        script(f"{cpu}\n", f"sys/devices/system/node/node{gpu}/cpulist")
    host = lab.add_host("numa", networks=())
    host.configure("mount --bind sys /sys")
    show = "echo $RANK $(grep Cpus_allowed_list /proc/self/status | cut -f2)"
    job = host.run("--numa-binding=node", "sh", "-c", show, env=with_gpus("H100,H100"))
    assert job.lines == [f"0 {cpus[-1]}", f"1 {cpus[0]}"]
