"""Running the scripts in tests/ecosystem/workers, and judging what their witness.py prints."""

import os
import re
from pathlib import Path

from support.jobs import ROOT

WORKERS = ROOT / "tests/ecosystem/workers"


def activated(python):
    """The variables of a user who has activated that Python's environment, and has told ddplaunch nothing of it."""
    return {"PATH": f"{Path(python).parent}:{os.environ['PATH']}", "PYTHON_EXEC": None}


def assert_resumed_as_one_group(*nodes, world_size=2, has_step_clock=True):
    """Rank 1 died after step 4, and the checkpoint is of step 3. Only a script with an optimizer has a step clock."""
    printed = "".join(node.finish().out for node in nodes)
    rows = re.findall(r"restarts (\d+) rank (\d+) of (\d+) step (\d+) weights (\w+)", printed)
    steps, weights = {}, {}
    for restarts, rank, size, step, digest in rows:
        assert int(size) == world_size, nodes
        steps.setdefault((int(restarts), int(rank)), []).append(int(step))
        weights.setdefault(int(step), set()).add(digest)

    assert steps.keys() == {(restarts, rank) for restarts in (0, 1) for rank in range(world_size)}, nodes
    assert steps[0, 1] == [1, 2, 3, 4], nodes
    assert all(steps[1, rank] == [4, 5, 6] for rank in range(world_size)), nodes
    # Ranks have different data, so only a group agrees; and step 4 comes out the same twice only if all was restored.
    assert all(len(digests) == 1 for digests in weights.values()), nodes
    assert len(set.union(*weights.values())) == 6, nodes
    if has_step_clock:
        counted = re.findall(r"restarts (\d) .* step (\d) .* counted (\d+)", printed)
        extra = {(int(restarts), int(count) - int(step) + 3 * int(restarts)) for restarts, step, count in counted}
        assert extra == {(0, 0), (1, 0)}, nodes
    if os.environ.get("DDP_TEST_PRELOAD"):
        said = [node.out + node.err for node in nodes]
        assert all("ddplaunch: preloaded " in text and "start cold" not in text for text in said), nodes
