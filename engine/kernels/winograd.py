"""Winograd's convolution (Lavin and Gray, 2016): fewer multiplications, for more weights and two transforms.

A task is a band of tiles times a panel of output channels. Its transformed input and its products stay in the
worker's scratch. Transforms are always in float32; a narrow product scales each position of the tile on its own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from engine.kernels import effects
from engine.kernels.base import Kernel
from engine.kernels.convolution import Layer, extent
from engine.kernels.effects import Effects
from engine.kernels.language import Buffer, Builder, Int, Value
from engine.kernels.machine import Machine, ceil_div, round_up
from engine.kernels.precision import magnitude, peak_of
from engine.kernels.product import Operand, Product
from engine.kernels.views import View, part_start
from engine.nodes.window import Sweep
from engine.tensor import Array, Shape

# Beside 0 and infinity, each with both signs. A reciprocal pair loses fewer bits than the usual 1 and 2.
_POINTS = {4: (1.0,), 6: (2 / 3, 3 / 2)}


@dataclass(frozen=True)
class Transform:
    """`outputs` results of a filter of `taps`, along one axis."""

    outputs: int
    taps: int

    @property
    def side(self) -> int:
        return self.outputs + self.taps - 1

    def filters(self) -> Array:
        """The matrix for a whole square filter."""
        points = [0.0, *(sign * p for p in _POINTS[self.side] for sign in (1, -1))]
        rows = [np.power(p, range(self.taps)) / np.prod([p - q for q in points if q != p]) for p in points]
        matrix = np.array([*rows, np.eye(self.taps)[-1]])
        return np.kron(matrix, matrix).astype(np.float32)

    def forward(self, d: Sequence[Value]) -> list[Value]:
        squares = [p * p for p in _POINTS[self.side]]
        middle = []
        for i, p in enumerate(_POINTS[self.side]):
            others = np.atleast_1d(np.poly(squares[:i] + squares[i + 1 :]))
            even, odd = _combine(others, d[-2:0:-2]), _combine(others, d[-3::-2])
            middle += [_combine((1, p), (even, odd)), _combine((1, -p), (even, odd))]
        return [_combine(np.poly(squares), d[-2::-2]), *middle, _combine(np.poly(squares), d[::-2])]

    def backward(self, m: Sequence[Value]) -> list[Value]:
        pairs = list(zip(m[1:-1:2], m[2:-1:2], strict=True))
        mixed = [a + b for a, b in pairs], [a - b for a, b in pairs]
        results = []
        for i in range(self.outputs):
            ends = [m[0]] * (i == 0) + [m[-1]] * (i == self.outputs - 1)
            results.append(_combine([1.0] * len(ends) + [p**i for p in _POINTS[self.side]], ends + mixed[i % 2]))
        return results


def transforms_for(down: Sweep, across: Sweep, inputs: int) -> list[Transform]:
    """Those that suit a layer. Few input channels do not repay them."""
    square = all(sweep.span == sweep.kernel == down.kernel and sweep.stride == 1 for sweep in (down, across))
    known = Transform(2, 3), Transform(4, 3), Transform(2, 5)
    return [t for t in known if square and t.taps == down.kernel and inputs >= 8]


def _combine(factors: Sequence[float] | Array, values: Sequence[Value]) -> Value:
    total = values[0] * float(factors[0])
    for factor, value in zip(factors[1:], values[1:], strict=True):
        factor = round(float(factor), 12)
        total = (
            total + value if factor == 1 else total - value if factor == -1 else value.builder.fma(value, factor, total)
        )
    return total


@dataclass(frozen=True)
class Winograd(Kernel):
    source: View
    target: View
    padding: tuple[int, int]
    transform: Transform
    product: Product
    band: int
    """Tiles in a task."""
    weights: View
    before: Effects
    after: Effects

    @staticmethod
    def of(
        machine: Machine, layer: Layer, target: View, transform: Transform, product: Product, band: int
    ) -> "Winograd":
        def pack(weight: Array, bias: Array) -> Array:
            spread = transform.filters() @ weight.reshape(-1, transform.taps**2).T
            return product.pack(spread.reshape(1, -1, layer.outputs, 1, layer.inputs), np.zeros(1))

        recipe = "winograd", transform, product.precision, product.lanes, product.vectors
        weights = View.constant(recipe, (product.size,), pack, layer.weight, layer.bias, element=product.precision.word)
        bias = effects.Combine("add", View.of(layer.bias.reshape(layer.outputs, 1, 1)).broadcast(layer.shape))
        padding = layer.down.before, layer.across.before
        after = bias, *layer.after
        return Winograd(machine, layer.source, target, padding, transform, product, band, weights, layer.before, after)

    @property
    def label(self) -> str:
        return f"winograd F({self.transform.outputs},{self.transform.taps}) {self.product.label}"

    @cached_property
    def _tiles(self) -> Shape:
        """In the batch, down and across."""
        return self.target.shape[0], *(ceil_div(side, self.transform.outputs) for side in self.target.shape[2:])

    @property
    def _total(self) -> int:
        return self._tiles[0] * self._tiles[1] * self._tiles[2]

    @property
    def tasks(self) -> int:
        return ceil_div(self._total, self.band) * self.product.panels

    def emit(self, k: Builder) -> None:
        product, positions = self.product, self.transform.side**2
        band, panel = k.unravel(k.task, ceil_div(self._total, self.band), product.panels)
        first, count = band * self.band, extent(k, band, self.band, self._total)
        # An odd number of cache lines between tiles, and between positions, spreads them over the cache's sets.
        pixel = round_up(product.run, 32) + 16
        plane = (self.band | 1) * pixel
        inputs = self._inputs(k, band, first, count, pixel, plane)
        width = product.vectors * product.lanes
        layer = round_up(self.band * width, 32) + 16
        sums = k.allocate("float32", positions * layer)
        for vectors in product.widths(k, panel):
            with k.loop(positions) as position:
                matrix, results = (
                    product.matrix(self.weights.buffer(k), panel, vectors, position),
                    sums.at(position * layer),
                )

                def keep(_: Int, tile: Int, vector: int, value: Value, results: Buffer = results) -> None:
                    results.store(tile * width + vector * product.lanes, value)

                product.multiply(inputs(position), matrix, vectors, 1, count, ceil_div(self.band, product.pixels), keep)
        with k.loop(count) as tile, k.loop(extent(k, panel, product.vectors, product.all_vectors)) as vector:
            cell = sums.at(tile * width + vector * product.lanes)
            self._finish(k, first + tile, product.channel(k, panel, vector), cell, layer)

    def _inputs(
        self, k: Builder, band: Int, first: Int, count: Int, pixel: int, plane: int
    ) -> Callable[[Int], Operand]:
        """Transforms the band once, and gives the operand for each position."""
        precision, channels, positions = self.product.precision, self.product.run, self.transform.side**2
        lanes = self.machine.lanes_for(channels)
        vectors = ceil_div(channels, lanes)
        spread = k.allocate("float32", positions * plane)
        if not precision.scaled:
            with k.once_for(band), k.loop(count) as tile, k.loop(vectors) as vector:
                channel = part_start(k, vector, lanes, channels)
                for position, value in self._spread(k, first + tile, channel, lanes):
                    spread.store(position * plane + tile * pixel + channel, value)
            return lambda position: Operand(spread.at(position * plane), 0, pixel)

        codes, scales = k.allocate(precision.element, positions * plane), k.allocate("float32", positions)
        peaks = k.allocate("int32", positions * lanes)
        with k.once_for(band):
            with k.loop(positions) as place:
                peaks.store(place * lanes, k.constant(0, lanes, "int32"))
            with k.loop(count) as tile, k.loop(vectors) as vector:
                channel = part_start(k, vector, lanes, channels)
                for position, value in self._spread(k, first + tile, channel, lanes):
                    spread.store(position * plane + tile * pixel + channel, value)
                    peaks.store(position * lanes, k.max(magnitude(value), peaks.load(position * lanes, lanes)))
            with k.loop(positions) as place:
                peak = peak_of(k, peaks.load(place * lanes, lanes))
                scales.store(place, peak * (1 / precision.largest))
                gain = precision.largest / peak
                with k.loop(count) as tile, k.loop(vectors) as vector:
                    at = place * plane + tile * pixel + part_start(k, vector, lanes, channels)
                    codes.store(at, precision.code(spread.load(at, lanes), gain))
        return lambda position: Operand(codes.at(position * plane), 0, pixel, (), scales.load(position))

    def _spread(self, k: Builder, tile: Int, channel: Int, lanes: int) -> list[tuple[int, Value]]:
        """A tile of the input, transformed. Padding is a pixel at the edge, times zero."""
        side, outputs = self.transform.side, self.transform.outputs
        batch, *corner = k.unravel(tile, *self._tiles)
        axes: list[list[tuple[Int, Value | float]]] = [[], []]
        for axis, places in enumerate(axes):
            size, before, last = self.source.shape[2 + axis], self.padding[axis], (self._tiles[1 + axis] - 1) * outputs
            for i in range(side):
                place = corner[axis] * outputs + (i - before)
                if i >= before and last + i - before < size:
                    places.append((place, 1.0))
                else:
                    inside = k.min(k.max(place, 0), size - 1)
                    places.append(
                        (
                            inside,
                            k.select(inside.equals(place), 1.0, 0.0)
                            if isinstance(inside, Value)
                            else float(inside == place),
                        )
                    )

        def load(y: Int, x: Int) -> Value:
            place = batch, channel, y, x
            return effects.apply(self.before, self.source.load(k, place, lanes), place)

        columns = [
            [v * shown for v in self.transform.forward([load(y, x) * seen for y, seen in axes[0]])]
            for x, shown in axes[1]
        ]
        return [
            (i * side + j, value)
            for i in range(side)
            for j, value in enumerate(self.transform.forward([column[i] for column in columns]))
        ]

    def _finish(self, k: Builder, tile: Int, channel: Int, cell: Buffer, layer: int) -> None:
        side, outputs, lanes = self.transform.side, self.transform.outputs, self.product.lanes
        batch, *corner = k.unravel(tile, *self._tiles)
        columns = [
            self.transform.backward([cell.load((i * side + j) * layer, lanes) for i in range(side)])
            for j in range(side)
        ]

        def inside(axis: int, i: int) -> Value | bool:
            size = self.target.shape[2 + axis]
            return i < (size % outputs or outputs) or corner[axis] * outputs + i < size

        for i in range(outputs):
            with k.when(inside(0, i)):
                for j, value in enumerate(self.transform.backward([column[i] for column in columns])):
                    with k.when(inside(1, j)):
                        place = batch, channel, corner[0] * outputs + i, corner[1] * outputs + j
                        self.target.store(k, place, effects.apply(self.after, value, place))
