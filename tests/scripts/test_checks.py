"""The project's own lint checks, each on a planted fault and on its clean twin."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def check(tool, folder, *arguments):
    return subprocess.run(
        [sys.executable, ROOT / "scripts/lib" / tool, *arguments], cwd=folder, capture_output=True, text=True
    )


def describe_build(folder, source):
    command = f"c++ -std=c++20 -I{folder} -o unit.o -c {source}"
    (folder / "compile_commands.json").write_text(
        json.dumps([{"directory": str(folder), "file": str(source), "command": command}])
    )


@pytest.mark.parametrize(
    ("includer", "header", "allowed"),
    [
        ("launcher/agent/a.cpp", "launcher/monitor/b.hpp", True),
        ("launcher/monitor/a.cpp", "launcher/agent/b.hpp", False),
        ("rendezvous/store/a.cpp", "base/b.hpp", True),
        ("base/a.hpp", "rendezvous/store/b.hpp", False),
        ("collectives/core/a.cpp", "rendezvous/protocol/b.hpp", False),
        ("launcher/plan/a.cpp", "gpu/runtime/b.hpp", False),
        ("launcher/new/a.cpp", "base/b.hpp", False),
    ],
)
def test_an_include_against_the_layers_fails(tmp_path, script, includer, header, allowed):
    script("", header)
    script(f'#include "{header}"', includer)
    result = check("layers.py", tmp_path, includer)
    assert (result.returncode, includer in result.stdout) == ((0, False) if allowed else (1, True))


@pytest.mark.parametrize(("include", "status"), [("", 1), ('#include "first.hpp"', 0)])
def test_a_file_that_compiles_only_after_its_neighbour_fails(tmp_path, script, include, status):
    script("#pragma once\nint first();", "first.hpp")
    first = script('#include "first.hpp"\nint first() { return 1; }', "first.cpp")
    second = script(f"{include}\nint second() {{ return first(); }}", "second.cpp")
    describe_build(tmp_path, script(f'#include "{first}"\n#include "{second}"\n', "unity.cxx"))
    result = check("alone.py", tmp_path, tmp_path, tmp_path / "cache")
    assert (result.returncode, "second.cpp" in result.stdout) == (status, bool(status)), result.stderr


@pytest.mark.parametrize(
    ("body", "finding"),
    [
        ("if (done) return; done = true;", None),
        ("if (std::exchange(done, true)) return;", "effect-in-condition"),
        ("while ((done = next())) stop();", "effect-in-condition"),
        ("done ? stop() : go();", "conditional-as-statement"),
    ],
)
def test_a_statement_with_a_hidden_effect_fails(tmp_path, script, body, finding):
    if not shutil.which("clang-tidy-22"):
        pytest.skip("needs clang-tidy-22: run scripts/test --full")
    shutil.copy(ROOT / ".clang-tidy", tmp_path)
    start = "#include <utility>\nbool next(); void stop(); void go();\n"
    describe_build(tmp_path, script(f"{start}void act(bool& done) {{ {body} }}", "unit.cpp"))
    result = check("tidy.py", tmp_path, tmp_path, tmp_path / "cache")
    assert result.returncode == (1 if finding else 0) and (finding or "") in result.stdout, result
