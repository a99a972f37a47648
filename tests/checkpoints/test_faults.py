"""A short form of scripts/checkpoint-faults."""

import pytest

from support.checkpoint_faults import PROGRAMS, Fault, Run

BY_NAME = {program.name: program for program in PROGRAMS}


@pytest.mark.parametrize(
    ("name", "nodes", "faults"),
    [
        ("torch.save, one file", 1, [Fault("job", 0, 0.2, True, 5)]),
        ("dcp.async_save", 2, [Fault("node", 0, 0.2, True, 5)]),
        ("./train", 2, [Fault(target, 1, 0.1, True, 1) for target in ("rank", "node", "job")]),
    ],
)
def test_a_run_goes_on_from_its_last_complete_checkpoint(lab, torch_env, name, nodes, faults):
    result = Run(lab, torch_env, BY_NAME[name], nodes, "ddplaunch").go(faults)
    assert not result.problems, result.output
    assert result.faults and len(result.weights) == 1, result.output
