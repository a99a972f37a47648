"""The versions of PyTorch that scripts/test has provided."""

import os
from pathlib import Path

import pytest

NEWEST = os.environ.get("DDP_TEST_PYTHON", "")
OTHERS = [python for python in os.environ.get("DDP_TEST_OTHER_PYTHONS", "").split(":") if python]  # Oldest first.


def under(*pythons):
    """Runs a test once for each of these as its `python`."""
    cases = [pytest.param(python, id=Path(python).parent.parent.name) for python in pythons if python]
    skip = pytest.mark.skip(reason="needs more versions of PyTorch: run scripts/test --full")
    return pytest.mark.parametrize("python", cases or [pytest.param(None, marks=skip)])
