"""pip install of the wheel and of a git URL, away from the checkout, as docs/getting-started/install.md says."""

import email
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from install.product import VERSION, build_setting, documented, provided

from support.jobs import ROOT

TRAIN = """
    import sys, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    total = torch.tensor(dist.get_rank() + 1)
    dist.all_reduce(total)
    print(f"{sys.prefix} {total.item()}\\n", end="")
    dist.destroy_process_group()"""


def output_of(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def in_new_environment(python, folder, line, cwd, **env):
    """Runs a line with a new venv active, and no index. It has no short deadline, since it may have to compile."""
    subprocess.run([python, "-m", "venv", folder], check=True)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PIP_", "CMAKE_"))}
    offline = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_NO_CACHE_DIR": "1"}
    command = ["bash", "-ec", f'source "$0/bin/activate"; {line}', folder]
    return subprocess.run(command, cwd=cwd, env=inherited | offline | env, capture_output=True, text=True, check=False)


@pytest.fixture
def wheel():
    return provided("DDP_TEST_WHEEL")


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A repository with the checkout's files as they are now, committed or not."""
    folder = tmp_path_factory.mktemp("clone")
    for name in output_of("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    env = {"PATH": os.environ["PATH"]}
    commit = "git init -q && git add . && git -c user.name=Test -c user.email=test@localhost commit -qm Everything"
    subprocess.run(commit, shell=True, cwd=folder, env=env, check=True)
    return folder


def check_job_uses(environment, torch_shell, torch_python, script):
    """With another environment active, and this one not even on PATH."""
    (packages,) = environment.glob("lib/python*/site-packages")
    torch = output_of(torch_python, "-c", "import importlib.util as u; print(u.find_spec('torch').origin)")
    (packages / "torch.pth").write_text(str(Path(torch).parents[1]))
    script(TRAIN, "train.py")
    env = {"PYTHON_EXEC": None, "VIRTUAL_ENV": sys.prefix}
    job = torch_shell.spawn(environment / "bin/ddplaunch", "--nproc-per-node", 2, "train.py", env=env).finish()
    assert job.lines == [f"{environment} 3"] * 2


def test_the_wheel_holds_only_a_small_launcher(wheel, shell, tmp_path):
    assert wheel.name == f"ddplaunch-{VERSION}-py3-none-manylinux_2_28_{os.uname().machine}.whl"
    assert wheel.stat().st_size < 4e6
    with zipfile.ZipFile(wheel) as archive:
        files = [name for name in archive.namelist() if not name.endswith("/")]
        metadata = email.message_from_bytes(archive.read(f"ddplaunch-{VERSION}.dist-info/METADATA"))
        program = archive.extract(f"ddplaunch-{VERSION}.data/scripts/ddplaunch", tmp_path)
    assert [tmp_path / name for name in files if ".dist-info/" not in name] == [Path(program)]
    assert f"ddplaunch-{VERSION}.dist-info/licenses/libsodium/LICENSE" in files
    assert metadata["Requires-Dist"] is None
    elf = shell.spawn("readelf", "--wide", "--sections", "--dynamic", program).finish().out
    assert "libc.so.6" in elf
    assert [word for word in (".symtab", "RPATH", "RUNPATH", "libstdc++", "libsodium", "libcuda") if word in elf] == []


def test_pip_installs_and_removes_the_wheel(wheel, torch_shell, torch_python, script, tmp_path):
    environment = tmp_path / "an environment"
    line = documented('pip install "$(').replace("$(scripts/wheel)", str(wheel))  # scripts/test has asked it already.
    done = in_new_environment(torch_python, environment, f"{line}; ddplaunch --version", tmp_path)
    assert done.stdout.endswith(f"ddplaunch {VERSION}\n"), done
    check_job_uses(environment, torch_shell, torch_python, script)
    torch_shell.spawn(environment / "bin/python", "-m", "pip", "uninstall", "--yes", "ddplaunch").finish()
    assert list(environment.rglob("ddplaunch*")) == []


def test_two_nodes_run_the_wheel_on_glibc_2_28(wheel, lab, script, tmp_path):
    (libraries,) = provided("DDP_TEST_WHEEL_TOOLCHAIN").glob("*/sysroot/lib64")
    with zipfile.ZipFile(wheel) as archive:
        program = archive.extract(f"ddplaunch-{VERSION}.data/scripts/ddplaunch", tmp_path)
    # It fails once, and then names the libraries of its parent, which is a fork of the launcher.
    script('#!/bin/sh\n[ "$DDP_ATTEMPT" = 0 ] && exit 1\ngrep -o "/.*\\.so.*" /proc/$PPID/maps', "worker")
    line = [libraries / "ld-2.28.so", "--library-path", libraries, program, "--nnodes=2", "--rdzv-endpoint=a"]
    env = {"DDP_SECRET": "known to both of these nodes"}
    jobs = [host.spawn(*line, "--max-restarts=1", "./worker", env=env) for host in lab.add_hosts("a", "b")]
    for job in jobs:
        loaded = set(map(Path, job.finish().lines))
        assert libraries.resolve() / "libc-2.28.so" in loaded
        assert {path.parent for path in loaded} == {libraries.resolve()}


def test_pip_builds_from_a_git_url(clone, torch_shell, torch_python, script, tmp_path):
    # With the same compiler, options and folder as this build, ccache has every object already.
    as_this_build = {
        "CXX": build_setting("CMAKE_CXX_COMPILER"),
        "CMAKE_ARGS": f"-DDDP_WARNINGS_AS_ERRORS={build_setting('DDP_WARNINGS_AS_ERRORS')}",
        "SKBUILD_BUILD_DIR": "build",
        "PIP_FIND_LINKS": provided("DDP_TEST_BUILD_WHEELS"),
    }
    done = in_new_environment(torch_python, tmp_path / "venv", documented('pip install "git+'), clone, **as_this_build)
    assert f"Successfully installed ddplaunch-{VERSION}" in done.stdout, done.stdout + done.stderr
    check_job_uses(tmp_path / "venv", torch_shell, torch_python, script)


def test_a_source_install_names_all_that_is_missing(clone, tmp_path):
    hidden = [f"-DCMAKE_FIND_ROOT_PATH_MODE_{kind}=ONLY" for kind in ("INCLUDE", "LIBRARY", "PACKAGE")]
    env = {
        "DDP_TOOLCHAIN": "system",
        "CMAKE_ARGS": " ".join([f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", *hidden]),
        "PIP_FIND_LINKS": provided("DDP_TEST_BUILD_WHEELS"),
    }
    done = in_new_environment(sys.executable, tmp_path / "venv", documented('pip install "git+'), clone, **env)
    assert done.returncode != 0
    for name in ("Boost 1.81", "CLI11", "nlohmann/json", "spdlog", "libsodium"):
        assert name in done.stderr
    assert "apt-get install " + documented("sudo apt-get install libboost").partition("install ")[2] in done.stderr
