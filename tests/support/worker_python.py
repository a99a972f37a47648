"""The modules of launcher/python, which have no package, for unit tests."""

import importlib.util
import subprocess
import sys
import textwrap
from pathlib import Path

from support.jobs import PATIENCE

FOLDER = Path(__file__).parents[2] / "launcher/python"


def load(name, **given):
    """`given` is what the module finds among its globals."""
    spec = importlib.util.spec_from_file_location(name, FOLDER / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    vars(module).update(given)
    exec(compile(Path(spec.origin).read_text(), spec.origin, "exec"), vars(module))
    return module


def run_alone(code, folder):
    """In a Python of its own, for code that changes its process or looks at all of it. Returns the output."""
    start = f"import sys; sys.path += [{str(FOLDER)!r}, {str(folder)!r}]\n"
    command = [sys.executable, "-IB", "-c", start + textwrap.dedent(code)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 0, result.stderr
    return result.stdout
