"""Blocks share memory only when their lives do not meet."""

import itertools
from random import Random

import pytest

from engine.passes.arena import Life, plan_arena


def test_a_chain_takes_turns_in_two_places():
    assert plan_arena({i: Life(100, i, i + 1) for i in range(5)}, 64) == ({0: 0, 1: 128, 2: 0, 3: 128, 4: 0}, 256)


def test_the_lowest_gap_that_fits_is_taken():
    lives = {"small": Life(1, 0, 0), "a": Life(1, 0, 2), "large": Life(3, 0, 0), "b": Life(1, 0, 2)}
    offsets, size = plan_arena(lives | {"two": Life(2, 1, 1), "one": Life(1, 1, 1)}, 1)
    assert (offsets["two"], offsets["one"], size) == (2, 0, 6)


def test_nothing_takes_nothing():
    assert plan_arena({}, 64) == ({}, 0)


@pytest.mark.parametrize("seed", range(20))
def test_blocks_that_live_together_lie_apart(seed):
    dice = Random(seed)
    lives = {}
    for block in range(80):
        first = dice.randint(-1, 60)
        lives[block] = Life(dice.randint(1, 2000), first, first + dice.choice([0, 1, 1, 2, 5, 30]))
    offsets, size = plan_arena(lives, 64)
    assert all(offsets[block] % 64 == 0 and offsets[block] + life.size <= size for block, life in lives.items())
    for a, b in itertools.permutations(lives, 2):
        if lives[a].first <= lives[b].first <= lives[a].last:
            assert offsets[a] + lives[a].size <= offsets[b] or offsets[b] + lives[b].size <= offsets[a]
    busiest = max(sum(life.size for life in lives.values() if life.first <= step <= life.last) for step in range(90))
    assert size <= 2 * busiest
