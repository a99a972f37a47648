"""The one suite, in worker/conformance.cpp, on every back end. A rank that finds a fault exits with it."""

import pytest
from collectives.ranks import BACKENDS, WORKER

from support.jobs import SANITIZED

ROUNDS = 50 if SANITIZED else 270


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("backend", BACKENDS)
def test_results_equal_the_reference(ranks, backend, size):
    ranks.scenario(backend, size, "conformance", 100 * BACKENDS.index(backend) + size, ROUNDS)


@pytest.mark.parametrize("layout", ["aabb", "aaabcc", "abbab"])
def test_results_equal_the_reference_across_nodes(ranks, layout):
    ranks.across_nodes(layout, "conformance", "host", len(layout), ROUNDS)


def test_results_equal_the_reference_where_the_user_makes_nccl_non_blocking(ranks):
    ranks.scenario("nccl", 3, "conformance", 8, 20, NCCL_COMM_BLOCKING=0)


def test_results_equal_the_reference_with_many_ranks_to_a_core(ranks):
    ranks.scenario("shared_memory", 17, "conformance", 17, 18)


@pytest.mark.parametrize("host", ["gloo", "shared_memory"])
def test_comparing_calls_changes_no_result(ranks, host):
    ranks.scenario("nccl", 3, "conformance", 7, 36, DDP_CHECK_CALLS="1", DDP_HOST_BACKEND=host)


def test_everything_works_without_a_launcher(ranks, tmp_path):
    ranks.alone([WORKER, "conformance", "host", 1, ROUNDS])
    ranks.alone([WORKER, "helpers", "host", tmp_path])


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("backend", BACKENDS)
def test_the_data_parallel_helpers(ranks, backend, size, tmp_path):
    ranks.scenario(backend, size, "helpers", tmp_path)
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["state"]
