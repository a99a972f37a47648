import pytest

from support.jobs import free_port


@pytest.fixture
def two_nodes(shell):
    """Starts one command line as nodes 0 and 1 of a job."""

    def start(*arguments, on=shell, **options):
        port = free_port()
        return [
            on.start("--nnodes=2", f"--node-rank={rank}", f"--master-port={port}", *arguments, **options)
            for rank in range(2)
        ]

    return start
