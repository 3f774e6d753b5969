"""Places blocks in one arena, reusing the memory of those whose lifetimes are over."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from heapq import heappop, heappush
from typing import NamedTuple, TypeVar

Block = TypeVar("Block", bound=Hashable)

_SIZE_RATIO = 16
"""A block takes a slot only within this factor of its own size, so a small, long-lived one wastes little."""


class Lifetime(NamedTuple):
    size: int
    first: int
    last: int
    """The first and last steps that touch the block."""


@dataclass(eq=False)
class _Slot:
    size: int
    start: int = 0


def plan_arena(lifetimes: Mapping[Block, Lifetime], alignment: int) -> tuple[dict[Block, int], int]:
    """Each block's offset, and the arena's size.

    A block takes the slot that was freed last, which is the likeliest to be in the cache. It lies in the slot's
    middle: threads keep the same rows from problem to problem, so each then writes lines that its own core holds.
    """
    slots: dict[Block, _Slot] = {}
    free: list[_Slot] = []
    busy: list[tuple[int, int, int, _Slot]] = []
    for block, lifetime in sorted(lifetimes.items(), key=lambda item: item[1].first):
        while busy and busy[0][0] < lifetime.first:
            free.append(heappop(busy)[-1])
        fitting = (
            i
            for i in reversed(range(len(free)))
            if lifetime.size / _SIZE_RATIO <= free[i].size <= lifetime.size * _SIZE_RATIO
        )
        slot = slots[block] = _Slot(0) if (place := next(fitting, None)) is None else free.pop(place)
        slot.size = max(slot.size, -(-lifetime.size // alignment) * alignment)
        heappush(busy, (lifetime.last, slot.size, len(slots), slot))
    total = 0
    for slot in dict.fromkeys(slots.values()):
        slot.start, total = total, total + slot.size
    margins = {
        block: (slot.size - lifetimes[block].size) // 2 // alignment * alignment for block, slot in slots.items()
    }
    return {block: slot.start + margins[block] for block, slot in slots.items()}, total
