"""Runs clang-tidy on every C++ unit of a build.

Usage: tidy.py BUILD_FOLDER CACHE_FOLDER
"""

import subprocess
import sys
from pathlib import Path

from units import ROOT, check_all, read_units

TIDY = "clang-tidy-22"  # The first to skip system headers, which makes it several times faster.


def main() -> int:
    build, cache = (Path(word).resolve() for word in sys.argv[1:])
    settings = subprocess.check_output([TIDY, "--version"]) + (ROOT / ".clang-tidy").read_bytes()
    # Compiler warnings are the build's business, and Clang has some about GCC's own library.
    tidy = [TIDY, "-p", str(build), "--quiet", "--experimental-custom-checks", "--extra-arg=-w"]
    return check_all(read_units(build), lambda unit: [*tidy, unit.file], cache, settings)


if __name__ == "__main__":
    sys.exit(main())
