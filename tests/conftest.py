import contextlib
import os
import shutil
import signal
import textwrap

import pytest

from support.frozen_folder import FrozenFolder
from support.jobs import ROOT, Shell
from support.lab import Lab
from support.programs import skip_without
from support.slurm import DAEMONS, Slurm


def pytest_configure(config):
    config.addinivalue_line("markers", "real_gpu: needs a GPU, and so may be skipped even in CI")
    # Under nohup or in the background these are ignored, which every launcher would inherit and respect.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("real_gpu"):
        report.outcome = "failed"
        report.longrepr = f"in CI only real-GPU tests may be skipped: {report.longrepr}"
    return report


@pytest.fixture
def shell(tmp_path):
    """Runs ddplaunch and other programs in the test's folder."""
    shell = Shell(tmp_path)
    yield shell
    shell.close()


@pytest.fixture
def script(tmp_path):
    """Writes a file into the test's folder, executable if it starts with #!."""

    def write(text, name="worker.py"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        if path.read_text().startswith("#!"):
            path.chmod(0o755)
        return path

    return write


@pytest.fixture
def lab(tmp_path):
    skip_without("ip", "unshare", "hostname")
    try:
        lab = Lab(tmp_path)
    except PermissionError:
        pytest.skip("needs root or unprivileged user namespaces")
    yield lab
    lab.close()


@pytest.fixture
def host(lab):
    """A network namespace of its own, where `ddplaunch status` finds no other test's jobs."""
    host = lab.add_host("alone", networks=())
    host.set_hosts_file("127.0.0.1 alone")
    return host


@pytest.fixture
def frozen_folder(lab, root):
    """Makes a FrozenFolder on one of the lab's hosts."""
    if not shutil.which("bindfs") or not os.path.exists("/dev/fuse"):
        pytest.skip("needs bindfs and FUSE")
    with contextlib.ExitStack() as folders:
        yield lambda host, name: folders.enter_context(contextlib.closing(FrozenFolder(host, name)))


@pytest.fixture
def torch_python():
    python = os.environ.get("DDP_TEST_PYTHON")
    if not python:
        pytest.skip("needs a Python with PyTorch: run scripts/test")
    return python


@pytest.fixture
def torch_env(torch_python):
    """The variables that give a job's workers PyTorch."""
    return {"PYTHON_EXEC": torch_python, "PYTHONPATH": ROOT / "tests/support/quick_imports"}


@pytest.fixture
def torch_shell(lab, torch_env):
    """A shell whose Python has PyTorch, on a host with only loopback, since PyTorch looks names up."""
    host = lab.add_host("alone", networks=())
    host.set_hosts_file("127.0.0.1 alone")
    host.environment |= torch_env
    return host


@pytest.fixture
def root():
    if os.geteuid() != 0:
        pytest.skip("needs root")


@pytest.fixture(scope="module")
def running_slurm():
    if os.geteuid() != 0 or not all(shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") for name in DAEMONS):
        pytest.skip("needs root, SLURM and munge")
    slurm = Slurm()
    try:
        slurm.start()
        yield slurm
    finally:
        slurm.close()


@pytest.fixture
def slurm(running_slurm):
    yield running_slurm
    running_slurm.cancel_all()
