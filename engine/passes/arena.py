"""Places blocks in one arena, reusing the memory of those whose lives have ended."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from heapq import heappop, heappush
from typing import NamedTuple, TypeVar

Block = TypeVar("Block", bound=Hashable)

_KIN = 16
"""Blocks share a slot only within this factor of its size, so that a small one that lives long wastes little."""


class Life(NamedTuple):
    size: int
    first: int
    last: int
    """The first and last steps that touch the block."""


@dataclass(eq=False)
class _Slot:
    size: int
    start: int = 0


def plan_arena(lives: Mapping[Block, Life], alignment: int) -> tuple[dict[Block, int], int]:
    """Each block's offset, and the arena's size.

    A block takes the slot that was freed last, which is the likeliest to be in the cache. It lies in the slot's
    middle: threads keep the same rows from layer to layer, so each then writes lines that its own core holds.
    """
    homes: dict[Block, _Slot] = {}
    free: list[_Slot] = []
    busy: list[tuple[int, int, int, _Slot]] = []
    for block, life in sorted(lives.items(), key=lambda item: item[1].first):
        while busy and busy[0][0] < life.first:
            free.append(heappop(busy)[-1])
        fitting = (i for i in reversed(range(len(free))) if life.size / _KIN <= free[i].size <= life.size * _KIN)
        slot = homes[block] = _Slot(0) if (place := next(fitting, None)) is None else free.pop(place)
        slot.size = max(slot.size, -(-life.size // alignment) * alignment)
        heappush(busy, (life.last, slot.size, len(homes), slot))
    total = 0
    for slot in dict.fromkeys(homes.values()):
        slot.start, total = total, total + slot.size
    margins = {block: (slot.size - lives[block].size) // 2 // alignment * alignment for block, slot in homes.items()}
    return {block: slot.start + margins[block] for block, slot in homes.items()}, total
