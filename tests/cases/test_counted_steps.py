"""Steps of scripts that report nothing, as `status` and Prometheus show them."""

import json
import re
import sys

import pytest

from support.pytorch import NEWEST, OTHERS, under
from support.steps import HOLD, steps_of

HEAD = """
import torch, torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP
dist.init_process_group("gloo")
x, SGD = torch.ones(2, 4), torch.optim.SGD
"""

# Each takes seven steps.
LOOPS = {
    "accumulation": """
model = DDP(torch.nn.Linear(4, 4)); optimizer = SGD(model.parameters(), 0.1)
for batch in range(21):
    model(x).sum().backward()
    if batch % 3 == 2: optimizer.step()
""",
    "several optimizers": """
models = [DDP(torch.nn.Linear(4, 4)) for _ in range(2)]; optimizers = [SGD(each.parameters(), 0.1) for each in models]
for step in range(7):
    for model, optimizer in zip(models, optimizers):
        model(x).sum().backward(); optimizer.step()
""",
    "an optimizer within another": """
from torch.distributed.optim import ZeroRedundancyOptimizer
model = DDP(torch.nn.Linear(4, 4)); optimizer = ZeroRedundancyOptimizer(model.parameters(), SGD, lr=0.1)
for step in range(7):
    model(x).sum().backward(); optimizer.step()
""",
    "FSDP2": """
from torch.distributed.fsdp import fully_shard
model = fully_shard(torch.nn.Linear(4, 4)); optimizer = SGD(model.parameters(), 0.1)
for step in range(7):
    model(x).sum().backward(); optimizer.step()
""",
}
END = "dist.barrier(); dist.destroy_process_group()"
WARM = "--preload=torch,torch._dynamo"


@pytest.mark.parametrize("loop", LOOPS)
def test_steps_are_counted_in_warm_workers(torch_shell, script, loop):
    job = torch_shell.start(WARM, "--nproc-per-node=2", script(HEAD + LOOPS[loop] + HOLD))
    assert steps_of(torch_shell, job, 2) == [7, 7]


@under(NEWEST, *OTHERS)
def test_cold_workers_show_steps_and_a_rate_everywhere(torch_shell, script, python):
    line = ["--nproc-per-node=2", "--http-port=127.0.0.1:9400", script(HEAD + LOOPS["several optimizers"] + HOLD)]
    job = torch_shell.start(*line, env={"PYTHON_EXEC": python})
    assert steps_of(torch_shell, job, 2) == [7, 7]
    (node,) = json.loads(torch_shell.run("status", "--json").out)["nodes"]
    assert all(rank["rate"] > 0 for rank in node["ranks"])
    assert re.search(r"STEP +STEP/S.*\n0 .* 7 +\d", torch_shell.run("status").out)
    fetch = "import urllib.request as r; print(r.build_opener(r.ProxyHandler({})).open(input()).read().decode())"
    metrics = torch_shell.spawn(sys.executable, "-c", fetch.replace("input()", "'http://127.0.0.1:9400/metrics'"))
    metrics.finish().expect(r'^ddplaunch_rank_step\{.*rank="1"\} 7$')


def test_a_scripts_own_reports_take_precedence(torch_shell, script):
    report = "import os; print('{\"step\": 500}', file=open(os.environ['DDP_REPORT_FILE'], 'w'), flush=True)\n"
    job = torch_shell.start(WARM, script(HEAD + report + LOOPS["accumulation"] + HOLD))
    assert steps_of(torch_shell, job, 1) == [500]


def test_the_last_step_is_the_scripts_own_if_one_rank_reports_it(torch_shell, script):
    report = """
import os
if dist.get_rank() == 0: print('{"step": 5}', file=open(os.environ["DDP_REPORT_FILE"], "w"), flush=True)
"""
    torch_shell.run(WARM, "--nproc-per-node=2", "--log-dir=logs", script(HEAD + report + LOOPS["accumulation"] + END))
    assert "Last step: 5\n" in torch_shell.run("status", "logs").out


def test_compiled_code_has_the_same_graphs_and_result_and_is_counted(torch_shell, script):
    script(
        HEAD
        + """
torch.manual_seed(0)
model = DDP(torch.nn.Linear(4, 4)); optimizer = torch.optim.AdamW(model.parameters())
@torch.compile(backend="eager")
def train():
    torch.autograd.backward(model(x).sum()); optimizer.step()
for step in range(7):
    train()
counters = torch._dynamo.utils.counters
print("seen", dict(counters["stats"]), sum(counters["graph_break"].values()), end=" ")
print(model(x).sum().item(), dist.group.WORLD._get_sequence_number_for_group())
"""
        + HOLD
    )
    hooked, plain = (
        torch_shell.start(WARM, "--nproc-per-node=2", f"--python-stacks={mode}", "worker.py") for mode in ("on", "off")
    )
    assert steps_of(torch_shell, hooked, 2) == [7, 7]
    assert set(hooked.expect("^seen.*", 2)) == set(plain.expect("^seen.*", 2))
    assert hooked.err.count("UserWarning") == plain.err.count("UserWarning")


def test_steps_inside_a_graph_turn_the_step_timeout_off(torch_shell, script):
    program = """
import time, torch
class Plain(torch.optim.Optimizer):
    def step(self):
        for weight in self.param_groups[0]["params"]:
            weight.detach().add_(1)
weight = torch.zeros(1, requires_grad=True); optimizer = Plain([weight], {})
compiled = torch.compile(lambda: optimizer.step(), backend="eager", fullgraph=True)
compiled(); optimizer.step()
for step in range(30):
    compiled(); time.sleep(0.1)
print(weight.item())
"""
    job = torch_shell.run(WARM, "--step-timeout=1", script(program))
    assert job.out == "32.0\n" and job.err.count("--step-timeout is off") == 1


@under(NEWEST, *OTHERS)
def test_a_group_can_be_made_again_while_a_rank_is_late(torch_shell, script, python):
    program = """
import os, time, torch, torch.distributed as dist
for trial in range(3):
    dist.init_process_group("gloo"); dist.barrier(); dist.destroy_process_group()
    time.sleep(0.3 * (int(os.environ["RANK"]) == trial % 2))
"""
    torch_shell.run("--nproc-per-node=2", script(program), env={"PYTHON_EXEC": python})


@under(NEWEST, *OTHERS)
def test_the_scripts_own_hooks_on_its_loss_stay_as_they_are(torch_shell, script, python):
    program = """
model, calls = DDP(torch.nn.Linear(4, 4)), []
loss = model(x).sum()
loss.backward(retain_graph=True)
loss.register_hook(calls.append)
loss.backward()
print(len(calls), len(loss._backward_hooks))
"""
    assert (
        torch_shell.run("--nproc-per-node=2", script(HEAD + program + END), env={"PYTHON_EXEC": python}).lines
        == ["1 1"] * 2
    )


def test_a_job_goes_on_without_its_page(torch_shell, script):
    script("import os; os.environ['DDP_STEP_PAGE'] = '/proc/self/fd/1:0'" + HEAD + LOOPS["accumulation"] + HOLD)
    job = torch_shell.start(WARM, "--nproc-per-node=2", "worker.py")
    assert steps_of(torch_shell, job, 2) == [None, None] and job.lines == ["held", "held"]


def test_the_hook_does_not_import_pytorch(torch_shell, script):
    assert torch_shell.run(script("import sys; print('torch' in sys.modules)")).out == "False\n"
