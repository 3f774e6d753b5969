"""Chooses each layer's algorithm, precision, tile and bands for a CPU, by an estimate of its cycles."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from engine.kernels import costs, effects
from engine.kernels.base import Kernel
from engine.kernels.convolution import Convolver, Direct, Layer
from engine.kernels.effects import Effects
from engine.kernels.machine import Machine, ceil_div, even_parts
from engine.kernels.precision import Precision, narrowest
from engine.kernels.product import Product
from engine.kernels.reductions import Reduce
from engine.kernels.staging import Band
from engine.kernels.views import View
from engine.kernels.windows import Filter, Pool, Window
from engine.kernels.winograd import Transform, Winograd, transforms_for
from engine.nodes.window import Sweep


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
    batch, _, height, width = layer.shape

    def make(plan: _Plan) -> list[Kernel]:
        return [Direct(machine, Convolver.of(layer, *plan), target)]

    for rows in _sizes(machine, height):
        for plan in _plans(machine, layer, rows, height % rows or rows, target.flat_rows):
            bands = costs.count_bands(height, rows, plan.product.pixels / width if plan.flat else 1)
            cycles = costs.banded(costs.direct(layer, *plan), batch * layer.groups * bands, plan.product, layer.groups)
            yield Choice(cycles, partial(make, plan))
    if layer.groups == 1 and layer.source.strides[1] == 1:
        for transform in transforms_for(layer.down, layer.across, layer.inputs):
            yield from _winograd_choices(machine, layer, target, transform)


def window_choices(machine: Machine, sliding: Sliding) -> Iterator[Choice]:
    source, target, down, across = sliding.source, sliding.target, sliding.down, sliding.across
    batch, channels, height, width = target.shape
    lanes = machine.lanes_for(channels)
    vectors = ceil_div(channels, lanes)
    taps = across.kernel * (sliding.action.inputs if isinstance(sliding.action, Layer) else 1)
    # The sums share the registers with a row of weights and an input; the unrolled code has a limit too.
    pixels = even_parts(width, min(14, max(4, machine.registers - across.kernel - 3), 256 // taps))

    def make(rows: int, block: int, reads: Callable[[], View | Convolver]) -> list[Kernel]:
        action = Filter.of(sliding.action, lanes) if isinstance(sliding.action, Layer) else sliding.action
        size = source.shape[2], source.shape[3]
        kernel = Window(machine, reads(), size, target, down, across, action, sliding.after, rows, block, pixels)
        if sliding.mean is None or rows == height:
            return [replace(kernel, sums=sliding.mean)]
        sums = View.channels_last((batch, channels, ceil_div(height, rows), 1), machine.lanes)
        return [replace(kernel, sums=sums), Reduce(machine, sums, sliding.mean, (), "sum")]

    for rows in _sizes(machine, height):
        bands, seen = batch * height / rows, min(down.reach(rows), source.shape[2])
        each = rows * width * (down.kernel * taps + effects.cost(sliding.after) + 2) / 2
        read, summing = 4 * seen * source.shape[3] * lanes, costs.STEP * (sliding.mean is not None and rows < height)
        if isinstance(source, View):
            block = even_parts(vectors, 64 // lanes)
            task = each * block + costs.moving(machine, read * block)
            cycles = costs.shared_out(machine, bands * ceil_div(vectors, block), task)
            yield Choice(cycles + summing, partial(make, rows, block, lambda: source))
            continue
        for plan in _plans(machine, source, seen, seen, True):
            work, block = costs.direct(source, *plan), plan.product.vectors
            compute = work.compute + each * vectors + 2 * plan.product.panels * costs.moving(machine, read * block)
            work = work._replace(compute=compute, written=4 * rows * width * channels)
            cycles = costs.banded(work, bands, plan.product)
            yield Choice(cycles + summing, partial(make, rows, block, partial(Convolver.of, source, *plan)))


class _Plan(NamedTuple):
    band: Band
    product: Product
    flat: bool


def _plans(machine: Machine, layer: Layer, rows: int, fewest: int, flat: bool) -> Iterator[_Plan]:
    """Direct convolution in bands of `rows`, and none under `fewest`. `flat` says if the output's rows run on."""
    width = layer.shape[3]
    flat = flat and all(view.flat_rows for view in effects.operands(layer.after))
    for precision in _precisions(machine, layer.terms):
        band = Band(machine, precision, layer.source, layer.before, layer.down, layer.across, layer.inputs, width, rows)
        lengths = (rows * width, fewest * width) if flat and band.flat else (width, width)
        product = _tiled(Product(machine, precision, layer.outputs, band.taps, band.run), *lengths)
        yield _Plan(band, product, flat and band.flat)


def _winograd_choices(machine: Machine, layer: Layer, target: View, transform: Transform) -> Iterator[Choice]:
    batch, _, height, width = layer.shape
    tiles = batch * ceil_div(height, transform.outputs) * ceil_div(width, transform.outputs)

    def make(product: Product, band: int) -> list[Kernel]:
        return [Winograd.of(machine, layer, target, transform, product, band)]

    for precision in _precisions(machine, layer.inputs):
        if precision.patience and transform.side > 4:
            continue  # The larger transform multiplies float16's rounding errors too much.
        plain = Product(machine, precision, layer.outputs, (), layer.inputs, matrices=transform.side**2)
        for band in sorted({*_sizes(machine, tiles), *(size for size in (12, 14, 24, 28, 42, 56) if size < tiles)}):
            product = _tiled(plain, band, tiles % band or band)
            work, bands = (
                costs.winograd(layer, transform, product, band),
                costs.count_bands(tiles, band, product.pixels),
            )
            yield Choice(costs.banded(work, bands, product), partial(make, product, band))


def _tiled(product: Product, length: int, shortest: int) -> Product:
    pixels, vectors = costs.best_tile(product.machine, product.precision, length, shortest, product.all_vectors)
    return replace(product, pixels=pixels, vectors=vectors)


def _precisions(machine: Machine, terms: int) -> list[Precision]:
    """Float32 stays a candidate in fast math: narrowing a thin layer's input can cost more than it saves."""
    return list(dict.fromkeys([narrowest(machine, terms), Precision()]))


def _sizes(machine: Machine, total: int) -> list[int]:
    """Sizes of band worth trying."""
    counts = (1, 2, 4, 7, 8, 14, 28, 56, 128, 512, 4096, *(each * machine.workers for each in (1, 2, 3, 4, 8)))
    return sorted({1, *(ceil_div(total, count) for count in counts)}, reverse=True)
