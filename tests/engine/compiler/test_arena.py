"""Blocks share memory only when their lifetimes do not meet."""

import itertools
from random import Random

import pytest

from engine.compiler.arena import Lifetime, plan_arena


def test_a_chain_takes_turns_in_two_places():
    assert plan_arena({i: Lifetime(100, i, i + 1) for i in range(5)}, 64) == ({0: 0, 1: 128, 2: 0, 3: 128, 4: 0}, 256)


def test_the_lowest_gap_that_fits_is_taken():
    lifetimes = {"small": Lifetime(1, 0, 0), "a": Lifetime(1, 0, 2), "large": Lifetime(3, 0, 0), "b": Lifetime(1, 0, 2)}
    offsets, size = plan_arena(lifetimes | {"two": Lifetime(2, 1, 1), "one": Lifetime(1, 1, 1)}, 1)
    assert (offsets["two"], offsets["one"], size) == (2, 0, 6)


def test_nothing_takes_nothing():
    assert plan_arena({}, 64) == ({}, 0)


@pytest.mark.parametrize("seed", range(20))
def test_blocks_that_live_together_lie_apart(seed):
    dice = Random(seed)
    lifetimes = {}
    for block in range(80):
        first = dice.randint(-1, 60)
        lifetimes[block] = Lifetime(dice.randint(1, 2000), first, first + dice.choice([0, 1, 1, 2, 5, 30]))
    offsets, size = plan_arena(lifetimes, 64)
    assert all(
        offsets[block] % 64 == 0 and offsets[block] + lifetime.size <= size for block, lifetime in lifetimes.items()
    )
    for a, b in itertools.permutations(lifetimes, 2):
        if lifetimes[a].first <= lifetimes[b].first <= lifetimes[a].last:
            assert offsets[a] + lifetimes[a].size <= offsets[b] or offsets[b] + lifetimes[b].size <= offsets[a]
    busiest = max(
        sum(lifetime.size for lifetime in lifetimes.values() if lifetime.first <= step <= lifetime.last)
        for step in range(90)
    )
    assert size <= 2 * busiest
