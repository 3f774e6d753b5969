"""The tiles of a product that are worth ranking on a device."""

import json
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import product
from typing import Any

from engine.cache import Cache
from engine.compiler.schedules import gpu_costs, gpu_work
from engine.compiler.schedules.gpu_work import Product, Work
from engine.ir.builder import WARP
from engine.ir.sizes import ceil_div, round_up
from engine.kernels.common.machine import Gpu
from engine.kernels.gpu.gemm import Tile
from engine.kernels.gpu.operand_b import matrix_steps
from engine.kernels.gpu.workgroups import LOCAL_PADDING

_SHAPES = (1, 1), (2, 1), (4, 1), (8, 1), (2, 2), (4, 2), (8, 2)
_MATRIX_SHAPES = (2, 1), (2, 2), (4, 1), (4, 2), (2, 4), (4, 4)
"""A work-item's pixels and vectors."""
_MATRIX_WARPS = (1, 1), (2, 1), (1, 2), (2, 2), (4, 1), (1, 4), (4, 2)
_FEWEST_ITEMS, _MOST_ITEMS = 96, 1200
"""For each compute unit. K is split as far as it takes to come within these."""
_MOST_GROUP = 640
_FLOAT16_STEPS = 8
"""Steps along K after which a float16 accumulator must be flushed."""


def next_power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def group_sizes(machine: Gpu, *wanted: int) -> list[int]:
    largest = 1 << machine.max_group_size.bit_length() - 1
    return list(dict.fromkeys(min(size, largest) for size in wanted))


def fits(machine: Gpu, size: int, work: Work) -> bool:
    local_fits = not work.local_bytes or work.local_bytes + LOCAL_PADDING <= machine.local_bytes
    return size <= min(machine.max_group_size, _MOST_GROUP) and local_fits


def uses_matrix(machine: Gpu, p: Product) -> bool:
    """A warp's 16 channels must lie in one convolution group."""
    whole = p.outputs % 16 == 0 if p.groups > 1 else p.outputs > 4
    return machine.matrix_units and p.b_bytes == 2 and whole and p.pixels >= 4 and machine.max_group_size >= WARP


def remembered(key: object, rank: Callable[[], list[Any]]) -> list[Any]:
    """Ranking hundreds of tiles for each layer would take most of a warm start, so the cache keeps the result."""
    return list(json.loads(Cache().fetch(("ranking", key), lambda: json.dumps(rank()).encode())))


@lru_cache(maxsize=1024)
def ranked(machine: Gpu, p: Product) -> list[tuple[float, Tile]]:
    """With their cycles."""

    def rank() -> list[tuple[float, Tile]]:
        found = []
        for tile in dict.fromkeys(_matrix_tiles(machine, p) if uses_matrix(machine, p) else _plain_tiles(machine, p)):
            if is_valid(p, tile) and fits(machine, tile.group_size, work := gpu_work.gemm(p, tile)):
                groups = ceil_div(p.pixels, tile.rows) * ceil_div(p.vectors, tile.columns)
                found.append((gpu_costs.cycles(machine, groups, tile.group_size, work), tile))
        return found

    return [(cycles, Tile(*tile)) for cycles, tile in remembered((machine, p), rank)]


def is_valid(p: Product, t: Tile) -> bool:
    """Staged inputs, and a work-item's several vectors, must belong to one convolution group."""
    one_group = p.groups == 1 or p.group_vectors % t.columns == 0
    return (one_group or not (t.staged or t.vectors > 1)) and (not p.normalised or t.rows <= t.group_size)


def patch_tiles(machine: Gpu, p: Product, area: int, patches: int) -> Iterator[Tile]:
    """Those whose rows cover a patch of `area` pixels."""
    matrix = uses_matrix(machine, p)
    for (pixels, vectors), columns in product(_MATRIX_SHAPES if matrix else _SHAPES, (2, 4, 8, 16)):
        group_m, group_n = round_up(ceil_div(area, pixels), 8 if matrix else 1), columns // vectors
        wasteful = pixels > max(area, 2) or columns > max(next_power_of_two(p.vectors), 4)
        if group_n < (4 if matrix else 1) or wasteful:
            continue
        items = patches * ceil_div(p.vectors, columns) * group_m * group_n
        for split_taps, split in _splits(machine, p, items, matrix, 16):
            tile = _unrolled(p, Tile(pixels, vectors, group_m, group_n, split, 1, False, split_taps, matrix))
            if tile.group_size >= max(columns, 2 * WARP) and is_valid(p, tile):
                yield tile


def vector_tile(p: Product, columns: int, size: int) -> Tile:
    """For one pixel, with all of a work-group of `size`."""
    group_n = min(columns, size)
    return _unrolled(p, Tile(1, columns // group_n, 1, group_n, size // group_n))


def _plain_tiles(machine: Gpu, p: Product) -> Iterator[Tile]:
    for pixels, vectors in _SHAPES:
        if pixels > p.pixels or vectors > p.vectors:
            continue
        rows, columns = ceil_div(p.pixels, pixels), ceil_div(p.vectors, vectors)
        splits = _splits(machine, p, rows * columns, False, 128)
        for (split_taps, split), size, widest in product(splits, group_sizes(machine, 128, 256, 512), (2, 4, 16)):
            # A split of the taps may be no power of two, and the work-group is then a little larger or smaller.
            if split > machine.max_group_size or (items := size // _nearest_power_of_two(split)) < 1:
                continue
            group_n = min(widest, items, next_power_of_two(columns))
            group_m = min(items // group_n, next_power_of_two(rows))
            tile = Tile(pixels, vectors, group_m, group_n, split, 1, False, split_taps)
            yield _unrolled(p, tile)
            if machine.fast_local and split_taps == 1 and p.inputs >= 8 and min(group_m, group_n) > 1 and pixels > 1:
                for chunk in (8, 16, 32):
                    yield tile._replace(steps=min(min(chunk, p.steps) // split or 1, _FLOAT16_STEPS), staged=True)
    yield Tile(1, 1, 1, min(machine.max_group_size, next_power_of_two(p.vectors), 16))


def _matrix_tiles(machine: Gpu, p: Product) -> Iterator[Tile]:
    for (pixels, vectors), (warps_m, warps_n) in product(_MATRIX_SHAPES, _MATRIX_WARPS):
        tile = Tile(pixels, vectors, 8 * warps_m, 4 * warps_n, matrix=True)
        if tile.rows <= max(next_power_of_two(p.pixels), 16) and tile.columns <= max(next_power_of_two(p.vectors), 4):
            items = ceil_div(p.pixels, tile.rows) * ceil_div(p.vectors, tile.columns) * tile.group_size
            for _, split in dict.fromkeys([(1, 1), *_splits(machine, p, items, True, 16)]):
                yield _unrolled(p, tile._replace(split_k=split))


def _splits(machine: Gpu, p: Product, items: int, matrix: bool, most: int) -> list[tuple[int, int]]:
    """Splits of the taps and of all K for so many work-items: those that fill the device, or else the nearest."""
    steps = matrix_steps(p.taps, p.inputs) if matrix else p.steps
    of_taps = [1] if matrix else [split for split in (1, 3, 7, 9, 4, 16, 32) if p.taps % split == 0]
    of_channels = [split for split in (1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128) if split <= steps]
    splits = [
        (taps, taps * channels)
        for taps, channels in product(of_taps, of_channels)
        # The taps are split only where that leaves a work-item more than a step or two of each.
        if taps * channels <= most and (taps == 1 or steps <= 4 * taps * channels)
        and (channels % 3 or (taps == 1 and steps % channels == 0))
    ]  # fmt: skip
    splits.sort(key=lambda split: split[1])
    filling = [split for split in splits if _FEWEST_ITEMS <= items * split[1] / machine.workers <= _MOST_ITEMS]
    return filling or (splits[:1] if items > _FEWEST_ITEMS * machine.workers else splits[-3:])


def _unrolled(p: Product, t: Tile) -> Tile:
    """With as many steps in flight as its spare registers hold. Each padded pixel takes one more, for its test."""
    loads = t.pixels * p.a_bytes // 2 + 2 * t.vectors if t.matrix else t.pixels + 4 * t.vectors
    most = (80 if t.group_size <= 256 else 64) // (4 * loads + t.pixels * p.padded)
    steps = matrix_steps(p.taps, p.inputs) if t.matrix else p.taps * p.steps
    return t._replace(steps=min(ceil_div(steps, t.split_k), max(most, 2 if t.matrix else 1), _FLOAT16_STEPS))


def _nearest_power_of_two(count: int) -> int:
    return next_power_of_two(ceil_div(3 * count, 4))
