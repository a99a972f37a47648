"""cmake --install, the tarball and the Debian packages, each used away from the checkout as the manual says."""

import os
import shutil
import subprocess

import pytest
from install.keyboard import Keyboard
from install.product import VERSION, build_setting, documented

from support.docs import write_library_example
from support.jobs import BUILD, ROOT
from support.programs import skip_without

BASH_COMPLETION = "/usr/share/bash-completion/bash_completion"
ZSH_COMPLETION = "autoload -U compinit; compinit -u -D"


def run(shell, line):
    return shell.spawn("bash", "-ec", line).finish()


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cpack")
    (folder / "build").symlink_to(BUILD)
    result = subprocess.run(documented("cpack"), shell=True, cwd=folder, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return folder / "dist"


def set_up_home(shell, home):
    shell.environment |= {"HOME": home, "PATH": f"{home}/.local/bin:{os.environ['PATH']}"}
    for variable in ("MANPATH", "XDG_DATA_HOME", "XDG_DATA_DIRS", "CMAKE_PREFIX_PATH", "PKG_CONFIG_PATH"):
        shell.environment[variable] = None


def check_launcher(shell, prefix):
    job = run(shell, "ddplaunch --nproc-per-node 2 ddp-bench --help; command -v ddplaunch; ddplaunch --version")
    assert job.out.count("Usage:") == 2
    assert job.out.endswith(f"{prefix}/bin/ddplaunch\nddplaunch {VERSION}\n")


def check_manual(shell, prefix, *zsh_setup):
    skip_without("man")
    if not os.path.exists(BASH_COMPLETION):
        pytest.skip("needs bash-completion")
    assert run(shell, "man -w ddplaunch").out.startswith(f"{prefix}/share/man/man1/ddplaunch.1")
    assert "--nproc-per-node" in run(shell, documented("man ")).out
    for name, setup in (("bash", [f"source {BASH_COMPLETION}"]), ("zsh", [*zsh_setup, ZSH_COMPLETION])):
        keyboard = Keyboard(shell, name, *setup)
        for _ in ("loading", "loaded"):
            assert keyboard.completed("status --stac\t") == ["status", "--stacks"]
        keyboard.close()


def sums_among(size):
    return [f"rank {rank}: {sum(range(size))}" for rank in range(size)]


def check_library_with_cmake(shell):
    write_library_example(shell.folder / "consumer")
    cmake = build_setting("CMAKE_COMMAND")
    run(shell, f"cd consumer; {cmake} -B build; {cmake} --build build")
    assert run(shell, "consumer/build/example").lines == ["rank 0: 0"]
    assert run(shell, "ddplaunch --nproc-per-node 3 consumer/build/example").lines == sums_among(3)


def check_library_with_pkg_config(shell, *setup):
    write_library_example(shell.folder)
    assert run(shell, ";".join([*setup, documented("c++"), "pkg-config --modversion ddp"])).out == f"{VERSION}\n"
    assert run(shell, documented("ddplaunch --nproc-per-node 4 ./example")).lines == sums_among(4)


@pytest.fixture
def home(shell, tmp_path):
    """A home that has moved since cmake installed into it."""
    (tmp_path / "build").symlink_to(BUILD)
    shell.spawn("bash", "-c", documented("cmake --install"), env={"HOME": tmp_path / "first"}).finish()
    (tmp_path / "build").unlink()
    home = (tmp_path / "first").rename(tmp_path / "moved")
    set_up_home(shell, home)
    return home


def test_man_and_the_shells_find_what_cmake_installs(shell, home):
    shell.environment["XDG_DATA_HOME"] = home / ".local/share"  # Since the keyboard's shell has another HOME.
    check_manual(shell, home / ".local", documented("fpath=").replace("~", str(home)))


def test_cmake_installs_a_tree_that_can_be_moved(shell, home):
    check_launcher(shell, home / ".local")
    check_library_with_cmake(shell)
    check_library_with_pkg_config(shell, documented("export PKG_CONFIG_PATH"))
    for file in (*home.rglob("*.cmake"), *home.rglob("*.pc")):
        assert str(ROOT) not in file.read_text() and str(BUILD) not in file.read_text()


def test_the_tarball_holds_the_same_tree(shell, dist, tmp_path):
    (tmp_path / "dist").symlink_to(dist)
    shell.spawn(build_setting("CMAKE_COMMAND"), "--install", BUILD, "--prefix", "installed").finish()
    set_up_home(shell, tmp_path)
    run(shell, documented("mkdir -p ~/.local && tar"))
    installed, unpacked = (sorted(run(shell, f"cd {folder}; find").lines) for folder in ("installed", ".local"))
    assert unpacked == installed
    assert run(shell, "ddplaunch --nproc-per-node 2 printenv RANK").lines == ["0", "1"]
    check_library_with_pkg_config(shell, documented("export PKG_CONFIG_PATH"))


def test_apt_installs_and_removes_the_debian_packages(root, lab, dist, tmp_path):
    if not shutil.which("dpkg-shlibdeps"):
        pytest.skip("needs Debian's dpkg-dev")
    # What apt changes lands in memory, and only this host sees it.
    host = lab.add_host("alone", networks=())
    host.configure("""
        changes=$PWD/changes
        mkdir $changes
        mount -t tmpfs changes $changes
        for folder in usr var etc; do
          mkdir $changes/$folder $changes/$folder.work
          mount -t overlay overlay -o lowerdir=/$folder,upperdir=$changes/$folder,workdir=$changes/$folder.work /$folder
        done
        # Images for containers often leave the manuals out, and indexing all of them takes long.
        rm -f /etc/dpkg/dpkg.cfg.d/* /var/lib/man-db/auto-update""")
    (tmp_path / "dist").symlink_to(dist)
    set_up_home(host, tmp_path)
    host.environment |= {"PATH": "/usr/bin:/usr/sbin:/bin:/sbin", "DEBIAN_FRONTEND": "noninteractive"}
    run(host, documented("sudo apt-get install ./").removeprefix("sudo "))
    assert run(host, "dpkg-query -Wf '${Version} ${Depends}' ddplaunch").out.startswith(f"{VERSION} libc6 (>= ")
    check_launcher(host, "/usr")
    check_manual(host, "/usr")
    check_library_with_cmake(host)
    assert "-lddp_collectives" in run(host, "pkg-config --libs ddp").out
    run(host, "dpkg --purge ddplaunch libddp-dev")
    assert run(host, f"find {tmp_path}/changes/usr -name '*ddp*'").out == ""
