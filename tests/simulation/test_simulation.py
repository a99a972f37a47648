"""The real membership code on a simulated network."""

import re

import pytest

from support.jobs import SANITIZED, TEST_BIN

SIMULATE = TEST_BIN / "simulate"


def test_every_promise_holds_under_random_faults(shell):
    out = shell.spawn(SIMULATE, "seeds", 40 if SANITIZED else 2000).finish().out
    changes, finished = map(int, re.search(r"(\d+) changes of coordinator.*; (\d+) jobs had to finish", out).groups())
    assert min(changes, finished) > (5 if SANITIZED else 500)


def test_harmless_faults_never_harm_a_job(shell):
    out = shell.spawn(SIMULATE, "harmless", "seeds", 30 if SANITIZED else 1500).finish().out
    assert int(re.search(r"(\d+) jobs had to finish", out)[1]) > (15 if SANITIZED else 1000)


def test_a_seed_replays_exactly(shell):
    first, again, other = (shell.spawn(SIMULATE, "replay", seed).finish().out for seed in (1, 1, 2))
    assert "starts attempt 0" in first and first == again != other


# The sanitizers' build leaves these programs out, to save time.
if not SANITIZED:

    @pytest.mark.parametrize(
        ("bug", "mode", "harm"),
        [
            ("lease-outlasts-majority", [], "two groups|used again|different verdicts|after the job's end"),
            ("lease-for-any-attempt", [], "two groups"),
            ("silence-counts-as-death", ["harmless"], "did not run once|did not say that the job succeeded"),
        ],
    )
    def test_a_planted_bug_is_caught_and_its_seed_shows_it_again(shell, bug, mode, harm):
        buggy = TEST_BIN / f"simulate-{bug}"
        found = shell.spawn(buggy, *mode, "seeds", 5000).finish(1).out
        seed, fault = re.match(r"seed (\d+): (.*)\. To see", found).groups()
        assert re.search(harm, fault)
        assert shell.spawn(buggy, *mode, "replay", seed).finish(1).out.endswith(f"{fault}\n")
        shell.spawn(SIMULATE, *mode, "replay", seed).finish(0)

    def test_messages_grow_linearly_to_ten_thousand_nodes(shell):
        each = [float(count) for count in shell.spawn(SIMULATE, "scale", 10_000).finish().expect(r"([\d.]+) each", 3)]
        assert max(each) <= 1.2 * min(each)
