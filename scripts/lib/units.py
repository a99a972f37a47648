"""Runs a check on the C++ units of a build, except on those that have already passed it unchanged."""

import hashlib
import json
import os
import shlex
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@dataclass
class Unit:
    file: str
    folder: str
    compiler: list[str]  # With its options, but no input or output.


def read_units(build: Path) -> list[Unit]:
    """A file that is compiled for several targets comes once."""
    units: dict[str, Unit] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        units.setdefault(entry["file"], Unit(entry["file"], entry["directory"], words[: words.index("-o")]))
    return [unit for name, unit in units.items() if name.endswith((".c", ".cpp", ".cxx"))]


def fingerprint(unit: Unit, settings: bytes) -> str:
    """Covers all that the result depends on, but not where the checkout lies."""
    # Comments stay in, for the sake of NOLINT.
    command = [*unit.compiler, "-E", "-fdirectives-only", "-C", unit.file]
    source = subprocess.run(command, cwd=unit.folder, capture_output=True, check=False).stdout
    return hashlib.sha256((settings + shlex.join(command).encode() + source).replace(bytes(ROOT), b"")).hexdigest()


def check_all(units: list[Unit], command_for: Callable[[Unit], list[str]], cache: Path, settings: bytes) -> int:
    """Prints what each failing check said, and returns an exit status."""

    def passes(unit: Unit) -> bool:
        stamp = cache / fingerprint(unit, settings)
        if stamp.exists():
            return True
        result = subprocess.run(command_for(unit), cwd=unit.folder, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            print(result.stdout or result.stderr, flush=True)
            return False
        stamp.touch()
        return True

    cache.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(passes, units))
    return 0 if all(results) else 1
