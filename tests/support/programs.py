"""Programs that a machine may lack, and that scripts/test cannot fetch without root."""

import os
import shutil

import pytest

SEARCH_PATH = os.environ["PATH"] + ":/usr/sbin:/sbin"


def skip_without(*programs):
    missing = [program for program in programs if not shutil.which(program, path=SEARCH_PATH)]
    if missing:
        pytest.skip(f"needs {' and '.join(missing)}")
