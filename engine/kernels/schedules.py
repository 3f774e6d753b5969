"""Chooses each layer's algorithm, precision, tile and bands for a CPU, by an estimate of its cycles."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from engine.kernels import effects
from engine.kernels.base import Kernel
from engine.kernels.convolution import Convolver, Direct, Layer
from engine.kernels.effects import Effects
from engine.kernels.machine import Machine, ceil_div, even_parts
from engine.kernels.precision import Precision, narrowest
from engine.kernels.product import Product, best_tile
from engine.kernels.reductions import Reduce
from engine.kernels.staging import Band
from engine.kernels.views import View
from engine.kernels.windows import Filter, Pool, Window
from engine.kernels.winograd import Transform, Winograd
from engine.nodes.window import Sweep

# Bytes in a cycle, for one core.
_FROM_SHARED_CACHE = 24
_FROM_OWN_CACHE = 128
_FROM_MEMORY = 8
_TASK_CYCLES = 500
_TILE_CYCLES = 20


class Choice(NamedTuple):
    cycles: float
    make: Callable[[], list[Kernel]]


@dataclass(frozen=True)
class Sliding:
    """A lane-wise window with all that is fused into it. Its `source` may be a convolution yet to be computed."""

    source: View | Layer
    target: View
    down: Sweep
    across: Sweep
    action: Layer | Pool
    after: Effects
    mean: View | None = None
    """Where the output's mean over its pixels is wanted as well."""


def lanewise(machine: Machine, groups: int, inputs: int, outputs: int) -> bool:
    """Whether a convolution's groups, of those channels in all, fit inside vectors."""
    group = inputs // groups
    return (
        groups > 1 and inputs == outputs and machine.lanes_for(outputs) % group == 0 and group < max(machine.lanes, 2)
    )


def convolution(machine: Machine, layer: Layer, target: View) -> list[Kernel]:
    return min(convolution_choices(machine, layer, target), key=lambda choice: choice.cycles).make()


def window(machine: Machine, sliding: Sliding) -> list[Kernel]:
    return min(window_choices(machine, sliding), key=lambda choice: choice.cycles).make()


def convolution_choices(machine: Machine, layer: Layer, target: View) -> Iterator[Choice]:
    batch, _, height, _ = layer.shape

    def direct(band: Band, product: Product, flat: bool) -> list[Kernel]:
        return [Direct(machine, Convolver.of(layer, band, product, flat), target)]

    for precision in _precisions(machine, layer.inputs * layer.down.kernel * layer.across.kernel):
        for rows in _sizes(height):
            band, product, flat, work = _direct(
                machine, layer, precision, rows, height % rows or rows, target.flat_rows
            )
            bands = batch * layer.groups * _bands(height, rows, product.pixels / layer.shape[3] if flat else 1)
            cycles = _cycles(machine, work, bands, product, layer.groups)
            yield Choice(cycles, partial(direct, band, product, flat))
    sweeps = layer.down, layer.across
    if (
        layer.groups == 1
        and layer.source.strides[1] == 1
        and all(s.span == s.kernel == layer.down.kernel and s.stride == 1 for s in sweeps)
    ):
        for transform in (Transform(2, 3), Transform(4, 3), Transform(2, 5)):
            if transform.taps == layer.down.kernel and layer.inputs >= 8 and layer.inputs % 2 == 0:
                yield from _winograd(machine, layer, target, transform)


def window_choices(machine: Machine, sliding: Sliding) -> Iterator[Choice]:
    source, target, down, across = sliding.source, sliding.target, sliding.down, sliding.across
    batch, channels, height, width = target.shape
    lanes = machine.lanes_for(channels)
    vectors = ceil_div(channels, lanes)
    turns = sliding.action.inputs if isinstance(sliding.action, Layer) else 1
    # The sums share the registers with a row of weights and an input; the unrolled code has a limit too.
    pixels = even_parts(width, min(14, max(4, machine.registers - across.kernel - 3), 256 // (across.kernel * turns)))
    each_row = width * (down.kernel * across.kernel * turns + effects.cost(sliding.after) + 2) / 2

    def make(rows: int, block: int, parts: tuple[Band, Product, bool] | None) -> list[Kernel]:
        action = Filter.of(sliding.action, lanes) if isinstance(sliding.action, Layer) else sliding.action
        sums, bands = sliding.mean, ceil_div(height, rows)
        if sums is not None and bands > 1:
            sums = View.channels_last((batch, channels, bands, 1), machine.lanes)
        reads = Convolver.of(source, *parts) if parts and isinstance(source, Layer) else source
        assert not isinstance(reads, Layer)
        size = source.shape[2], source.shape[3]
        kernel = Window(machine, reads, size, target, down, across, action, sliding.after, rows, block, pixels, sums)
        if sums is None or sliding.mean is None or bands == 1:
            return [kernel]
        return [kernel, Reduce(machine, sums, sliding.mean, (), "sum")]

    for rows in _sizes(height):
        bands, seen = batch * height / rows, min(down.reach(rows), source.shape[2])
        extra = 3000 * (sliding.mean is not None and rows < height)  # Another step adds up the bands.
        if isinstance(source, View):
            block = even_parts(vectors, max(1, 64 // lanes))
            touched = 4 * seen * source.shape[3] * block * lanes
            each = rows * each_row * block + touched / (
                _FROM_OWN_CACHE if touched < machine.near_cache else _FROM_SHARED_CACHE
            )
            tasks = bands * ceil_div(vectors, block)
            yield Choice(_busiest(machine, tasks) * (each + _TASK_CYCLES) + extra, partial(make, rows, block, None))
            continue
        for precision in _precisions(machine, source.inputs * source.down.kernel * source.across.kernel):
            band, product, flat, work = _direct(machine, source, precision, seen, seen, True)
            kept = 4 * seen * source.shape[3] * product.vectors * lanes
            spill = (
                0
                if kept < machine.near_cache * 0.7
                else _FROM_OWN_CACHE**-1
                if kept < machine.own_cache / 3
                else _FROM_SHARED_CACHE**-1
            )
            work = work._replace(
                written=4 * rows * width * channels,
                compute=work.compute + rows * each_row * vectors + 2 * kept * product.panels * spill,
            )
            yield Choice(
                _cycles(machine, work, bands, product) + extra,
                partial(make, rows, product.vectors, (band, product, flat)),
            )


class _Work(NamedTuple):
    """For one band: the cycles to prepare it and to compute all its panels, the bytes that each panel reads, and
    the bytes of output."""

    prepare: float
    compute: float
    held: float
    written: float


def _direct(
    machine: Machine, layer: Layer, precision: Precision, rows: int, fewest: int, flat: bool
) -> tuple[Band, Product, bool, _Work]:
    width = layer.shape[3]
    band = Band(machine, precision, layer.source, layer.before, layer.down, layer.across, layer.inputs, width, rows)
    flat = flat and band.flat and all(view.flat_rows for view in effects.operands(layer.after))
    lines, length = (1, rows * width) if flat else (rows, width)
    product, compute = _tiled(
        Product(machine, precision, layer.outputs, band.taps, band.run), length, fewest * width if flat else width
    )
    finish = length * product.all_vectors * (effects.cost(layer.after) + 1 + 2 * precision.scaled) / 2
    passes = 3 + effects.cost(layer.before) if precision.scaled else 1.5 if band.copied else 0
    prepare = band.elements * (
        passes / machine.lanes_for(band.columns if band.planar else layer.inputs) + 4 / _FROM_SHARED_CACHE
    )
    return (
        band,
        product,
        flat,
        _Work(
            prepare, lines * (compute + finish), band.elements * 4 / precision.depth, 4 * rows * width * layer.outputs
        ),
    )


def _winograd(machine: Machine, layer: Layer, target: View, transform: Transform) -> Iterator[Choice]:
    batch, _, height, width = layer.shape
    tiles = batch * ceil_div(height, transform.outputs) * ceil_div(width, transform.outputs)
    positions, vectors = transform.side**2, ceil_div(layer.inputs, machine.lanes_for(layer.inputs))

    def make(product: Product, band: int) -> list[Kernel]:
        return [Winograd.of(machine, layer, target, transform, product, band)]

    for precision in _precisions(machine, layer.inputs):
        if precision.patience and transform.side > 4:
            continue  # The larger transform multiplies float16's rounding errors too much.
        for band in {*_sizes(tiles), *(size for size in (12, 14, 24, 28, 42, 56) if size < tiles)}:
            plain = Product(machine, precision, layer.outputs, (), layer.inputs, matrices=positions)
            product, compute = _tiled(plain, band, tiles % band or band)
            prepare = band * vectors * positions * (9.0 if precision.scaled else 6.0)
            prepare += band * transform.outputs**2 * layer.inputs * 4 / _FROM_SHARED_CACHE
            finish = (
                band
                * product.all_vectors
                * (positions * (3 + precision.scaled) + transform.outputs**2 * effects.cost(layer.after) / 2)
            )
            held = band * positions * 4 * (layer.inputs / precision.depth + product.vectors * product.lanes)
            cycles = _cycles(
                machine,
                _Work(prepare, positions * compute + finish, held, 4 * band * transform.outputs**2 * layer.outputs),
                _bands(tiles, band, product.pixels),
                product,
            )
            yield Choice(cycles, partial(make, product, band))


def _tiled(product: Product, length: int, shortest: int) -> tuple[Product, float]:
    """With its best tile, and the cycles for a line."""
    step, pixels, vectors = best_tile(product.machine, product.precision.scaled, length, shortest, product.all_vectors)
    product = replace(product, pixels=pixels, vectors=vectors)
    return product, step * product.steps + _TILE_CYCLES * ceil_div(length, pixels) * product.panels


def _cycles(machine: Machine, work: _Work, bands: float, product: Product, groups: int = 1) -> float:
    """On the worker that has the most to do. Each takes a contiguous range of the (band, panel) tasks."""
    panels = product.panels
    tasks = _busiest(machine, bands * panels)
    panel = 4 * product.size / panels
    first_reads = min(tasks, panels * groups)
    roomy = work.held + 2 * panel / product.matrices < machine.own_cache * 0.7
    again = 0 if work.held + panel * panels * groups < machine.own_cache * 0.7 else (tasks - first_reads) * panel
    fetch = first_reads * panel / _FROM_MEMORY + again / (_FROM_SHARED_CACHE / 2)
    reread = (
        0
        if work.held < machine.near_cache * 0.6
        else work.held / (_FROM_OWN_CACHE * 4 if roomy else _FROM_SHARED_CACHE)
    )
    compute = tasks * (work.compute / panels + reread + _TASK_CYCLES)
    # A band that workers share is written by one core and read by another.
    compute += work.written / _FROM_SHARED_CACHE / machine.workers if math.ceil(bands) % machine.workers else 0
    # Weights are fetched while the panel before them is computed, though not for free.
    return max(1, round(tasks / panels + 0.4)) * work.prepare + max(compute, fetch) + 0.25 * min(compute, fetch)


def _bands(total: int, size: int, tile: float) -> float:
    """How many bands there are, the last one counting by its share of a whole one's tiles."""
    return total // size + math.ceil(total % size / tile - 1e-9) / math.ceil(size / tile - 1e-9)


def _busiest(machine: Machine, tasks: float) -> float:
    """Tasks' worth of time, of which the last may be short, until all are done."""
    return max(min(tasks, 1), (tasks / machine.workers + ceil_div(round(tasks + 0.49), machine.workers)) / 2) + 0.1


def _precisions(machine: Machine, terms: int) -> list[Precision]:
    return list(dict.fromkeys([narrowest(machine, terms), Precision()]))


def _sizes(total: int) -> list[int]:
    """Sizes of band worth trying."""
    counts = (1, 2, 3, 4, 6, 7, 8, 12, 14, 16, 28, 32, 56, 128, 512, 4096)
    return sorted({1, *(ceil_div(total, count) for count in counts)}, reverse=True)
