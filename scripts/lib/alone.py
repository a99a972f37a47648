"""Checks that each source which the build joins with its neighbours also compiles alone.

Usage: alone.py BUILD_FOLDER CACHE_FOLDER
"""

import re
import subprocess
import sys
import tempfile
import threading
from dataclasses import replace
from pathlib import Path

from units import ROOT, Unit, check_all, read_units

# Precompiling these halves the time. A source gets the first that it includes anyway, so nothing is hidden.
COMMON_HEADERS = ["launcher/context.hpp", "rendezvous/protocol/messages.hpp", "base/text.hpp"]


class PrecompiledHeaders:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.lock = threading.Lock()

    def options_for(self, unit: Unit) -> list[str]:
        included = subprocess.run([*unit.compiler, "-MM", unit.file], capture_output=True, text=True, check=False)
        for header in COMMON_HEADERS:
            if str(ROOT / header) in included.stdout:
                return ["-include", str(self.compile_once(header, unit))]
        return []

    def compile_once(self, header: str, unit: Unit) -> Path:
        stub = self.folder / header.replace("/", "-")
        with self.lock:
            if not stub.exists():
                stub.write_text(f'#include "{header}"\n')
                compiler = [word for word in unit.compiler if not word.startswith("-D")]
                # If this fails, the source's own check says why.
                subprocess.run([*compiler, "-x", "c++-header", stub], capture_output=True, check=False)
        return stub


def parts_of(joined: Unit) -> list[Unit]:
    names = re.findall(r'^#include "(.+)"', Path(joined.file).read_text(), re.MULTILINE)
    compiler = [word for word in joined.compiler if not word.startswith(("-O", "-W", "-fPI", "-DNDEBUG"))]
    return [replace(joined, file=name, compiler=compiler) for name in names[1:]]  # Nothing hides a fault in the first.


def main() -> int:
    build, cache = map(Path, sys.argv[1:])
    parts = [part for unit in read_units(build) if unit.file.endswith(".cxx") for part in parts_of(unit)]
    with tempfile.TemporaryDirectory() as folder:
        headers = PrecompiledHeaders(Path(folder))

        def command_for(unit: Unit) -> list[str]:
            return [*unit.compiler, *headers.options_for(unit), "-fsyntax-only", unit.file]

        return check_all(parts, command_for, cache, b"alone")


if __name__ == "__main__":
    sys.exit(main())
