"""The real mpirun of Open MPI and of MPICH, on the hosts of a lab."""

import shutil

import pytest

MPIRUNS = ["openmpi", "mpich"]

# Stands where ssh would, and like ssh passes on no variable of mpirun's.
_LOGIN = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
host=$1; shift
case $host in {cases} esac
exec nsenter --target=$pid --net --uts --mount --wd={folder} \\
    env -i HOME={folder} TMPDIR={folder} PATH="$PATH" CUDA_VISIBLE_DEVICES= sh -c "$*"
"""


def mpirun(mpi, hosts, slots, *command, bind="none"):
    """Runs on the first of `hosts`, and starts as many tasks on each host as `slots` says."""
    if not shutil.which(f"mpirun.{mpi}"):
        pytest.skip("needs Open MPI and MPICH: run scripts/test")
    first = hosts[0]
    login = first.folder / "login"
    if not login.exists():
        cases = " ".join(f"{host.name}) pid={host.pid};;" for host in hosts)
        login.write_text(_LOGIN.format(cases=cases, folder=first.folder))
        login.chmod(0o755)
    places = ",".join(f"{name}:{count}" for name, count in slots.items())
    if mpi == "openmpi":
        options = ["--allow-run-as-root", "--bind-to", bind, "--mca", "plm_rsh_agent", login, "--mca", "rtc", "hwloc"]
        options += ["--mca", "rtc_hwloc_vmhole", "none", "--host", places]
    else:
        options = ["-launcher", "ssh", "-launcher-exec", login, "-hosts", places]
    plain = ["env", "PET_RANK_PREFIX=never"]  # Open MPI gives its tasks a terminal.
    return first.spawn(f"mpirun.{mpi}", *options, "-n", sum(slots.values()), *plain, *command)
