"""The installed library from C, C++17 and nvcc, and beside libtorch."""

import shutil
import subprocess
from pathlib import Path

import pytest
from collectives.ranks import variables_for
from install.product import build_setting

from support.docs import command, snippets
from support.jobs import BUILD

SUMS = ["rank 0: 1", "rank 1: 1"]

FP8 = """
#include <cuda_fp8.h>
#include <ddp/ddp.hpp>
#include <cstdio>

int main() {
  auto world = ddp::init();
  std::vector e4m3{__nv_fp8_e4m3(float(world.rank()))};
  std::vector e5m2{__nv_fp8_e5m2(1.5F * world.rank())};
  world.all_reduce(e4m3, ddp::Op::sum);
  world.all_reduce(e5m2, ddp::Op::sum);
  std::printf("rank %d: %g\\n", world.rank(), float(e4m3[0]) * float(e5m2[0]) / 1.5);
}
"""

BESIDE_PYTORCH = """
import ctypes, torch, torch.distributed as dist
dist.init_process_group("gloo")
ones = torch.ones(1)
dist.all_reduce(ones)
ctypes.CDLL("./example.so").main()
dist.all_reduce(ones)
assert ones.item() == 4
dist.destroy_process_group()
"""


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    install = [build_setting("CMAKE_COMMAND"), "--install", BUILD, "--component", "library", "--prefix", folder]
    subprocess.run(install, check=True, stdout=subprocess.DEVNULL)
    return folder


def compile_with(shell, prefix, line):
    (pkgconfig,) = prefix.glob("lib*/**/pkgconfig")
    (shell.folder / "example.c").write_text(snippets("c-api.md", "c")[0])
    shell.spawn("bash", "-ec", line, env={"PKG_CONFIG_PATH": pkgconfig, "CMAKE_PREFIX_PATH": prefix}).finish()


def on_two(shell, program, **variables):
    return shell.run("--nproc-per-node=2", program, env=variables).lines


def test_c_with_pkg_config(shell, prefix):
    compile_with(shell, prefix, command("c-api.md", "cc ") + " -std=c99 -Wall -Wextra -Wpedantic -Werror")
    assert on_two(shell, "./example") == SUMS


@pytest.mark.parametrize("language", ["C", "CXX"])
def test_c_and_cpp17_with_cmake(shell, prefix, language):
    (shell.folder / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.22)
        project(example {language})
        set(CMAKE_CXX_STANDARD 17)
        set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
        find_package(ddp REQUIRED)
        set_source_files_properties(example.c PROPERTIES LANGUAGE {language})
        add_executable(example example.c)
        target_link_libraries(example PRIVATE ddp::c)""")
    cmake = build_setting("CMAKE_COMMAND")
    compile_with(shell, prefix, f"{cmake} -B build; {cmake} --build build")
    assert "++2" not in (shell.folder / "build/compile_commands.json").read_text()
    assert on_two(shell, "build/example") == SUMS


def test_nvcc(shell, prefix):
    doubles = variables_for("nccl")
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    (shell.folder / "own_calls.cu").write_text(snippets("from-mpi.md", "cuda")[0])
    compile_with(shell, prefix, command("from-mpi.md", "nvcc "))
    assert on_two(shell, "./own_calls", **doubles) == ["rank 0 of 2", "rank 1 of 2"]
    (shell.folder / "fp8.cu").write_text(FP8)
    compile_with(shell, prefix, "nvcc -std=c++20 fp8.cu -o fp8 $(pkg-config --cflags --libs ddp)")
    assert on_two(shell, "./fp8") == SUMS


@pytest.mark.parametrize("order", ["{torch} {ddp}", "{ddp} {torch}"])
def test_either_link_order_with_libtorch_works_across_nodes(shell, prefix, torch_python, order):
    folder = Path(
        shell.spawn(torch_python, "-c", "import importlib.util as u; print(u.find_spec('torch').origin)").finish().out
    ).parent
    libtorch = (folder / "lib/libtorch_cpu.so").resolve()
    torch = f"-Wl,--no-as-needed {libtorch} -Wl,-rpath,{libtorch.parent}"
    libraries = order.format(torch=torch, ddp="$(pkg-config --cflags --libs ddp-c)")
    compile_with(shell, prefix, f"cc example.c -o example -Wl,--allow-shlib-undefined {libraries}")
    assert on_two(shell, "./example", DDP_HOST_BACKEND="gloo") == SUMS


def test_pytorchs_gloo_works_in_the_same_process(torch_shell, prefix, script):
    compile_with(torch_shell, prefix, "cc -shared -fPIC example.c -o example.so $(pkg-config --cflags --libs ddp-c)")
    assert on_two(torch_shell, script(BESIDE_PYTORCH), DDP_HOST_BACKEND="gloo") == SUMS
