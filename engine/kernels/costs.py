"""Estimates of a schedule's cycles on a CPU. They only have to rank the schedules of one layer.

The constants come from timing each layer's candidates inside whole networks.
"""

import math
from functools import lru_cache
from typing import NamedTuple

from engine.kernels import effects
from engine.kernels.convolution import Layer
from engine.kernels.machine import Machine, ceil_div, even_parts
from engine.kernels.precision import Precision
from engine.kernels.product import Product
from engine.kernels.staging import Band
from engine.kernels.winograd import Transform

# Bytes in a cycle, for one core.
_FROM_OWN_CACHE = 128
_FROM_SHARED_CACHE = 24
_FROM_MEMORY = 8
# Cycles.
_TILE = 20
_TASK = 500
STEP = 3000
"""One more kernel, with the wait before it."""
_USABLE = 0.7
"""The part of a cache that one working set can count on."""


class Work(NamedTuple):
    """For one band."""

    prepare: float
    """Cycles to stage or transform it."""
    compute: float
    """Cycles for all its panels."""
    held: float
    """Bytes that each panel reads."""
    written: float


def _step(machine: Machine, precision: Precision, pixels: int, vectors: int) -> float:
    """Two multiply-adds and two loads issue in a cycle, and a sum is ready again after four.

    Weights stream from the second level of cache, which bounds a short tile.
    """
    wide = ceil_div(vectors, precision.breadth)
    products = pixels * wide * (1.25 if precision.scaled and not machine.fused_pairs else 1)
    loads = wide + pixels / (4 if machine.by_element else 1)
    bound = max(products / 2, loads * 0.6, wide * (1.2 + 0.09 * machine.lanes), 4)
    return bound + 0.1 * wide + 0.02 * pixels + 0.1


def _tiles(machine: Machine, precision: Precision, length: int, pixels: int, wide: int, vectors: int) -> float:
    panels, rest = divmod(vectors, wide)
    each = panels * _step(machine, precision, pixels, wide) + (_step(machine, precision, pixels, rest) if rest else 0)
    return ceil_div(length, pixels) * each


@lru_cache(maxsize=4096)
def best_tile(machine: Machine, precision: Precision, length: int, shortest: int, vectors: int) -> tuple[int, int]:
    """Pixels and vectors, for lines of `length` pixels, and none under `shortest`."""
    # A lone pixel's time goes in fetching weights, which every worker should have a share of.
    widest = even_parts(vectors, max(2, ceil_div(vectors, machine.workers))) if length == 1 else vectors
    tiles = []
    for wide in range(1, min(ceil_div(widest, precision.breadth), 8) + 1):
        free = machine.registers - wide - (precision.scaled and not machine.fused_pairs)
        most = free // (wide + 1) if machine.by_element else (free - 1) // wide
        # Only the lower half of NEON's registers can give a lane of float16.
        if most := min(most, 14 if precision.breadth == 1 else 8, shortest):
            tiles.append((even_parts(length, most), min(wide * precision.breadth, vectors)))
    return min(tiles, key=lambda tile: _tiles(machine, precision, length, tile[0], tile[1], vectors))


def line(product: Product, length: int) -> float:
    tile = product.pixels, product.vectors, product.all_vectors
    step = _tiles(product.machine, product.precision, length, *tile)
    return step * product.steps + _TILE * ceil_div(length, product.pixels) * product.panels


def direct(layer: Layer, band: Band, product: Product, flat: bool) -> Work:
    precision, pixels = product.precision, band.rows * band.columns
    passes = 3 + effects.cost(layer.before) if precision.scaled else 1.5 * band.copied
    lanes = band.machine.lanes_for(band.columns if band.planar else layer.inputs)
    multiply = line(product, pixels) if flat else band.rows * line(product, band.columns)
    finish = pixels * product.all_vectors * (effects.cost(layer.after) + 1 + 2 * precision.scaled) / 2
    prepare = band.elements * (passes / lanes + 4 / _FROM_SHARED_CACHE)
    return Work(prepare, multiply + finish, band.elements * precision.size, 4 * pixels * layer.outputs)


def winograd(layer: Layer, transform: Transform, product: Product, tiles: int) -> Work:
    precision, positions, pixels = product.precision, tiles * transform.side**2, tiles * transform.outputs**2
    vectors = ceil_div(layer.inputs, product.machine.lanes_for(layer.inputs))
    prepare = positions * vectors * (9 if precision.scaled else 6) + 4 * pixels * layer.inputs / _FROM_SHARED_CACHE
    finish = product.all_vectors * (positions * (3 + precision.scaled) + pixels * effects.cost(layer.after) / 2)
    held = positions * (layer.inputs * precision.size + 4 * product.vectors * product.lanes)
    return Work(prepare, product.matrices * line(product, tiles) + finish, held, 4 * pixels * layer.outputs)


def moving(machine: Machine, size: float) -> float:
    """One pass over a working set of that many bytes."""
    if size < machine.near_cache * _USABLE:
        return 0
    return size / (_FROM_OWN_CACHE if size < machine.own_cache / 3 else _FROM_SHARED_CACHE)


def shared_out(machine: Machine, tasks: float, each: float) -> float:
    return _busiest(machine, tasks) * (each + _TASK)


def banded(work: Work, bands: float, product: Product, groups: int = 1) -> float:
    """On the worker that has the most to do. Each takes a contiguous range of the (band, panel) tasks."""
    machine, panels = product.machine, product.panels
    tasks, panel, room = _busiest(machine, bands * panels), product.bytes / panels, machine.own_cache * _USABLE
    fresh = min(tasks, panels * groups)
    fetch = fresh * panel / _FROM_MEMORY
    if work.held + panel * panels * groups > room:
        fetch += (tasks - fresh) * panel / (_FROM_SHARED_CACHE / 2)
    each = work.compute / panels
    if work.held + 2 * panel / product.matrices > room:
        each += work.held / _FROM_SHARED_CACHE
    elif work.held > machine.near_cache * _USABLE:
        each += work.held / (4 * _FROM_OWN_CACHE)  # The multiplications hide most of this.
    compute = tasks * (each + _TASK)
    if math.ceil(bands) % machine.workers:  # A band that workers share is written by one core and read by another.
        compute += work.written / _FROM_SHARED_CACHE / machine.workers
    # Weights are fetched while the panel before them is computed, though not for free.
    return max(1, round(tasks / panels + 0.4)) * work.prepare + max(compute, fetch) + min(compute, fetch) / 4


def count_bands(total: int, size: int, tile: float) -> float:
    """The last band counts by its share of a whole one's tiles."""
    return total // size + math.ceil(total % size / tile - 1e-9) / math.ceil(size / tile - 1e-9)


def _busiest(machine: Machine, tasks: float) -> float:
    """Tasks' worth of time until all are done. Taking from others evens out about half of an uneven share."""
    return max(min(tasks, 1), (tasks / machine.workers + ceil_div(math.ceil(tasks), machine.workers)) / 2) + 0.1
