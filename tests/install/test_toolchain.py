"""How the scripts and pip choose what to build with, away from Debian. scripts/portability has the long form."""

import os
import re
from pathlib import Path

import pytest
from install.product import VERSION, build_setting, provided

from support.jobs import ROOT

TOOLCHAIN = ROOT / "scripts/toolchain"
OLD_BOOST = '#define BOOST_LIB_VERSION "1_74"'


@pytest.fixture
def elsewhere(lab, script, tmp_path):
    """A host with this build's tools and libraries that is no Debian, and has no Python, conda client or network."""
    programs = tmp_path / "bin"
    programs.mkdir()
    for folder in map(Path, os.environ["PATH"].split(":")):
        for program in folder.glob("*"):
            if (
                not re.match("python|conda|mamba|micromamba", program.name)
                and not (programs / program.name).is_symlink()
            ):
                (programs / program.name).symlink_to(program)
    script('ID="rocky"\nVERSION_ID="9.4"\n', "os-release")
    host = lab.add_host("alone", networks=())
    host.configure("mount --bind os-release /etc/os-release")
    prefixes = [Path(build_setting("Sodium_INCLUDE_DIR")).parent, os.environ.get("CMAKE_PREFIX_PATH", "")]
    host.environment |= dict.fromkeys(["CMAKE_TOOLCHAIN_FILE", "CONDA_EXE", "MAMBA_EXE"])
    host.environment |= {
        "PATH": programs,
        "XDG_CACHE_HOME": tmp_path / "cache",
        "CMAKE_PREFIX_PATH": ":".join(map(str, prefixes)),
    }
    return host


def test_a_system_that_has_everything_downloads_nothing(elsewhere, tmp_path):
    job = elsewhere.spawn(TOOLCHAIN, "echo", "ready").finish()
    assert (job.out, job.err) == ("ready\n", "")
    assert not (tmp_path / "cache").exists()


def test_with_no_way_to_download_it_says_what_is_missing_and_what_to_fetch(elsewhere, script, tmp_path):
    script(OLD_BOOST, "old/include/boost/version.hpp")
    env = {"CMAKE_PREFIX_PATH": f"{tmp_path}/old:{elsewhere.environment['CMAKE_PREFIX_PATH']}"}
    lines = elsewhere.spawn(TOOLCHAIN, "true", env=env).finish(1).err.splitlines()
    assert lines[0].endswith("as this system lacks Boost 1.81 or later")
    assert "put micromamba on PATH" in lines[-1]


def test_a_wrong_choice_of_toolchain_is_refused(shell):
    job = shell.spawn(TOOLCHAIN, "true", env={"DDP_TOOLCHAIN": "gcc"}).finish(1)
    assert "DDP_TOOLCHAIN is 'gcc'; set it to system or conda" in job.err


def test_pip_takes_the_toolchain_where_a_library_is_too_old(shell, script, tmp_path):
    toolchain = provided("DDP_TEST_WHEEL_TOOLCHAIN")
    provided("DDP_TEST_WHEEL")  # Whoever built it has downloaded the toolchain.
    script(OLD_BOOST, "old/include/boost/version.hpp")
    as_pip = ["-DSKBUILD=2", "-DSKBUILD_SCRIPTS_DIR=scripts", "-DDDP_BUILD_LIBRARY=OFF", "-DDDP_BUILD_TESTS=OFF"]
    as_pip += ["-DSKBUILD_METADATA_DIR=metadata", f"-DCMAKE_PREFIX_PATH={tmp_path}/none;{tmp_path}/old"]
    shell.spawn("cmake", "-S", ROOT, "-B", "build", "-GNinja", *as_pip, env={"CMAKE_TOOLCHAIN_FILE": None}).finish()
    commands = (tmp_path / "build/compile_commands.json").read_text()
    assert f"{toolchain}/commands/c++" in commands and f"{tmp_path}/old" not in commands


def test_an_interrupted_install_runs_again_and_a_finished_one_does_not(shell, script, tmp_path):
    script('#!/bin/sh\nmkdir env\necho ran >>runs\n[ -z "$INTERRUPT" ] || kill -KILL $PPID', "fill")
    line = ["bash", "-ec", f"source {ROOT}/scripts/lib/cache.sh; once $PWD/env ./fill"]
    shell.spawn(*line, env={"INTERRUPT": "yes"}).finish(-9)
    for _ in ("again", "finished"):
        shell.spawn(*line).finish()
    assert (tmp_path / "runs").read_text() == "ran\nran\n"


def test_the_changelog_begins_with_this_version():
    assert re.search(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1] == VERSION
