"""Checks that each source which the build joins with its neighbours also compiles alone.

Usage: alone.py BUILD_FOLDER CACHE_FOLDER
"""

import re
import sys
from dataclasses import replace
from pathlib import Path

from units import Unit, check_all, read_units


def parts_of(joined: Unit) -> list[Unit]:
    names = re.findall(r'^#include "(.+)"', Path(joined.file).read_text(), re.MULTILINE)
    compiler = [word for word in joined.compiler if not word.startswith(("-O", "-W"))]
    return [replace(joined, file=name, compiler=compiler) for name in names] if len(names) > 1 else []


def main() -> int:
    build, cache = map(Path, sys.argv[1:])
    parts = [part for unit in read_units(build) if unit.file.endswith(".cxx") for part in parts_of(unit)]
    return check_all(parts, lambda unit: [*unit.compiler, "-fsyntax-only", unit.file], cache, b"alone")


if __name__ == "__main__":
    sys.exit(main())
