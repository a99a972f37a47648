import os

import pytest


@pytest.fixture
def prepare(torch_env):
    """Sets a host up for jobs. scripts/ecosystem sets DDP_TEST_EXTENSIONS."""

    def prepare(host):
        host.environment |= torch_env
        host.environment["TORCH_EXTENSIONS_DIR"] = os.environ.get("DDP_TEST_EXTENSIONS")
        # nsenter's working folder is on the outer mount, so renames from an absolute to a relative path would fail.
        host.prefix += ["env", f"--chdir={host.folder}"]
        return host

    return prepare


@pytest.fixture
def python_named():
    """Gives one of the other Pythons that scripts/ecosystem has installed."""
    return lambda name: os.environ.get(f"DDP_TEST_{name}_PYTHON") or pytest.skip("run scripts/ecosystem")


@pytest.fixture
def node(torch_shell, prepare):
    return prepare(torch_shell)


@pytest.fixture
def on_two_nodes(lab, prepare):
    """Starts one command line on two hosts."""

    def start(*arguments, **options):
        hosts = map(prepare, lab.add_hosts("a", "b"))
        return [host.start("--nnodes=2", "--rdzv-endpoint=a", *arguments, **options) for host in hosts]

    return start
