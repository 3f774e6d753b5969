"""The tiles and work-groups that each layer could have on a GPU, with a rough estimate of their cycles.

The estimate only has to make a fair first choice, and to put the good ones among the few that the tuner times.
"""

import math
from collections.abc import Iterator
from functools import cache, lru_cache, partial
from itertools import product

from engine.kernels.base import Kernel
from engine.kernels.convolution import Layer
from engine.kernels.gpu.convolution import Packed, Tile, Tiled
from engine.kernels.gpu.reductions import Shared, reduced_axes
from engine.kernels.gpu.teams import Gathered, Gpu
from engine.kernels.gpu.windows import Patch
from engine.kernels.machine import Machine, ceil_div, even_parts
from engine.kernels.reductions import Linewise, Reduce
from engine.kernels.schedules import Choice, Sliding
from engine.kernels.views import View

_TEAMS = (64, 128, 32, 256)
"""Sizes worth trying, the likeliest first. Each is a whole number of any GPU's waves, or half of the widest."""
_BUSY = 384
"""Work-items that a compute unit needs to hide its latencies."""
# Cycles for a vector from each place, and for a barrier, where a multiply-add takes one.
_GLOBAL, _CACHED, _LOCAL, _BARRIER = 12, 5, 2, 20
_HALF_STEPS = 8
"""Steps that a float16 sum may last."""


def convolution_choices(machine: Machine, layer: Layer, target: View) -> Iterator[Choice]:
    assert not layer.before
    packed = cache(lambda: Packed.of(machine, layer))

    def make(tile: Tile) -> list[Kernel]:
        return [
            Tiled(machine, layer.source, target, packed(), layer.down, layer.across, layer.groups, layer.after, tile)
        ]

    pixels, vectors = target.size // target.shape[1], ceil_div(layer.outputs, machine.lanes_for(layer.outputs))
    taps = layer.down.kernel * layer.across.kernel
    for cycles, tile in _tiles(machine, pixels, layer.groups, vectors, taps, layer.inputs):
        yield Choice(cycles, partial(make, tile))


def window_choices(machine: Machine, sliding: Sliding) -> Iterator[Choice]:
    def make(pixels: int, size: int) -> list[Kernel]:
        return [Gathered(machine, Patch.of(machine, sliding, pixels), size)]

    down, across, (*_, width) = sliding.down, sliding.across, sliding.target.shape
    for pixels, (rank, size) in product({min(width, p) for p in (1, 2, 4, 7)}, enumerate(_sizes(machine))):
        loads = min(across.reach(pixels), pixels * across.kernel) + across.kernel
        each = down.kernel * (_CACHED * loads + 4 * pixels * across.kernel) + _GLOBAL * pixels + 30
        items = sliding.target.size // width // 4 * ceil_div(width, pixels)
        yield Choice(_elapsed(machine, items, each) * (1 + 0.1 * rank), partial(make, pixels, size))


def kernel_choices(kernel: Kernel) -> Iterator[Choice]:
    """Work-groups for a kernel of the CPU's, whose tasks are single vectors on a GPU."""
    machine = kernel.machine
    assert isinstance(machine, Gpu)

    def make(kind: type[Gathered | Shared], *sizes: int) -> list[Kernel]:
        return [kind(machine, kernel, *sizes)]  # type: ignore[arg-type]

    length, lines = 1, [1]
    if isinstance(kernel, Reduce | Linewise):
        axes = reduced_axes(kernel)
        length = math.prod(kernel.source.shape[axis] for axis in axes)
        # Neighbouring members read neighbouring memory: along the line if it is contiguous, and else across lines.
        if all(kernel.source.strides[axis] != 1 for axis in axes):
            lines = sorted({min(count, _power(kernel.tasks)) for count in (4, 16)})
    for rank, size in enumerate(_sizes(machine)):
        yield Choice(
            _elapsed(machine, kernel.tasks, length * _GLOBAL) * (1 + 0.1 * rank), partial(make, Gathered, size)
        )
        for count in lines:
            if 1 < (parts := size // count) <= length and 48 * size + 192 <= machine.local_bytes:
                each = ceil_div(length, parts) * _GLOBAL + parts * _LOCAL + _BARRIER
                yield Choice(_elapsed(machine, kernel.tasks * parts, each), partial(make, Shared, count, parts))


@lru_cache(maxsize=1024)
def _tiles(machine: Gpu, pixels: int, groups: int, each: int, taps: int, inputs: int) -> list[tuple[float, Tile]]:
    """For `each` vectors of outputs, from `inputs` channels, in each group."""
    steps, found = ceil_div(inputs, 4), {}
    shapes = (1, 1), (2, 1), (4, 1), (8, 1), (4, 2), (8, 2)
    for (rows, vectors), size, most, split in product(shapes, _sizes(machine)[:3], (4, 16), (1, 4, 16)):
        wide = min(most, size, _power(ceil_div(groups * each, vectors)))
        within = groups == 1 or each % (wide * vectors) == 0  # Whether a team's inputs are one group's.
        if split > min(steps, size // wide) or rows > pixels or (vectors > 1 and not within):
            continue
        tall, own = min(size // (wide * split), _power(ceil_div(pixels, rows))), ceil_div(steps, split)
        direct = Tile(rows, vectors, tall, wide, split, even_parts(own, _HALF_STEPS if machine.narrow else 1))
        staged = direct._replace(depth=even_parts(own, max(1, 4 // split)), staged=True)
        for tile in (direct, staged) if machine.fast_local and within and inputs >= 8 else (direct,):
            if tile.local_bytes <= machine.local_bytes or (split == 1 and not tile.staged):
                teams = ceil_div(pixels, tall * rows) * ceil_div(groups * each, wide * vectors)
                found[tile] = _elapsed(machine, teams * max(tile.members, 32), _member_cycles(tile, taps, own))
    return [(cycles, tile) for tile, cycles in found.items()]


def _member_cycles(t: Tile, taps: int, steps: int) -> float:
    # What a team's members read in common comes from global memory only once.
    step = 16 * t.pixels * t.vectors + _GLOBAL * (t.pixels / t.wide + 4 * t.vectors / t.tall)
    step += (t.pixels + 4 * t.vectors) * (_LOCAL if t.staged else _CACHED) + 2 * _BARRIER * t.staged / t.depth
    ending = t.pixels * t.vectors * (_GLOBAL + 8 + _LOCAL * t.split) + _BARRIER * (t.split > 1)
    spills = 1.15 if t.pixels * t.vectors > 8 else 1  # Many registers leave room for few work-items.
    return spills * (taps * (ceil_div(steps, t.depth) * t.depth * step + 4 * t.pixels) + ending + 30)


def _elapsed(machine: Machine, items: int, each: float) -> float:
    """Until the device is full, more work-items take no more time."""
    return each * max(1.0, items / (machine.workers * _BUSY))


def _sizes(machine: Machine) -> list[int]:
    assert isinstance(machine, Gpu)
    return list(dict.fromkeys(min(size, 1 << machine.largest_team.bit_length() - 1) for size in _TEAMS))


def _power(count: int) -> int:
    """The least power of two that is no smaller."""
    return 1 << (count - 1).bit_length()
