"""Places blocks in one arena, reusing the memory of those whose lives have ended."""

from bisect import insort
from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import NamedTuple, TypeVar

Block = TypeVar("Block", bound=Hashable)


class Life(NamedTuple):
    size: int
    first: int
    last: int
    """The first and last steps that touch the block."""


def plan_arena(lives: Mapping[Block, Life], alignment: int) -> tuple[dict[Block, int], int]:
    """Each block's offset, and the arena's size. The lowest gap that fits is the likeliest to be in the cache."""
    born: dict[int, list[Block]] = defaultdict(list)
    for block, life in lives.items():
        born[life.first].append(block)
    offsets: dict[Block, int] = {}
    taken: list[tuple[int, int, int]] = []
    total = 0
    for step in sorted(born):
        taken = [span for span in taken if span[2] >= step]
        for block in born[step]:
            size, offset = -(-lives[block].size // alignment) * alignment, 0
            for start, stop, _ in taken:
                if offset + size <= start:
                    break
                offset = stop
            insort(taken, (offset, offset + size, lives[block].last))
            offsets[block], total = offset, max(total, offset + size)
    return offsets, total
