"""Windows that keep each channel in its lane: depthwise convolution, small groups, and pooling.

A task is a band of output rows times a block of channels. With a `producer`, it first convolves the input rows
that it needs into its scratch, so an inverted residual's widest tensor never goes to memory.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from engine.kernels import effects
from engine.kernels.base import Kernel
from engine.kernels.convolution import Convolver, Layer, extent
from engine.kernels.effects import Effects
from engine.kernels.functions import sqrt
from engine.kernels.language import Builder, Int, Value, Variable
from engine.kernels.machine import ceil_div
from engine.kernels.views import View, part_start, vector_starts
from engine.nodes.window import Sweep
from engine.tensor import Array, Shape

Read = Callable[[Int, Int], Value]
"""The vector at a row and column of the input."""


@dataclass(frozen=True)
class Filter:
    """Groups of `group` channels, several to a vector. Turn `t` pairs each lane with lane `lane ^ t`."""

    weights: View
    group: int

    @staticmethod
    def of(layer: Layer, lanes: int) -> "Filter":
        group, channels = layer.inputs, layer.shape[1]

        def pack(weight: Array, bias: Array) -> Array:
            chosen = vector_starts(channels, lanes)[:, None] + np.arange(lanes)
            turned = weight[chosen[..., None], (chosen[..., None] % group) ^ np.arange(group)]
            rows = turned.transpose(0, 3, 2, 4, 1).reshape(len(chosen), -1, lanes)
            return np.concatenate([rows, bias[chosen][:, None]], 1)

        shape = ceil_div(channels, lanes), layer.down.kernel * group * layer.across.kernel + 1, lanes
        return Filter(View.constant("lanewise", shape, pack, layer.weight, layer.bias), group)

    @property
    def label(self) -> str:
        return "depthwise" if self.group == 1 else f"groups of {self.group}"


@dataclass(frozen=True)
class Pool:
    kind: str
    count_padding: bool

    @property
    def label(self) -> str:
        return f"{self.kind} pool"


@dataclass(frozen=True)
class Window(Kernel):
    source: View | Convolver
    size: tuple[int, int]
    """The input's height and width."""
    target: View
    down: Sweep
    across: Sweep
    action: Filter | Pool
    after: Effects
    rows: int
    vectors: int
    pixels: int
    """Outputs of one row that are summed at once, so that each load serves several."""
    sums: View | None = None
    """Each band's share of the output's mean, as (batch, channels, bands, 1)."""

    @property
    def label(self) -> str:
        own = f"{self.action.label} f32 {self.pixels}x{self.lanes}"
        return own if isinstance(self.source, View) else f"direct {self.source.product.label} + {own}"

    @property
    def lanes(self) -> int:
        return self.machine.lanes_for(self.target.shape[1])

    @property
    def _counts(self) -> Shape:
        """Batch, bands and blocks."""
        batch, channels, height, _ = self.target.shape
        return batch, ceil_div(height, self.rows), ceil_div(channels, self.lanes * self.vectors)

    @property
    def tasks(self) -> int:
        return math.prod(self._counts)

    def emit(self, k: Builder) -> None:
        batch, band, block = k.unravel(k.task, *self._counts)
        _, channels, height, width = self.target.shape
        top, lanes = band * self.rows, self.lanes
        reader = self._reader(k, batch, block, top)
        with k.loop(extent(k, block, self.vectors, ceil_div(channels, lanes))) as slot:
            vector = block * self.vectors + slot
            channel = part_start(k, vector, lanes, channels)
            total = Variable(k.constant(0.0, lanes))
            with k.loop(top + extent(k, band, self.rows, height), top) as y:

                def tile(first: Int, count: int) -> None:
                    values = self._tile(k, reader(slot, channel), vector, y, first, count)
                    for i, value in enumerate(values):
                        place = batch, channel, y, first + i
                        values[i] = effects.apply(self.after, value, place)
                        self.target.store(k, place, values[i])
                    if self.sums is not None:
                        total.value = total.value + sum(values[1:], values[0])

                self._each_tile(k, tile)
            if self.sums is not None:
                self.sums.store(k, (batch, channel, band), total.value * (1 / (height * width)))

    def _reader(self, k: Builder, batch: Int, block: Int, top: Int) -> Callable[[Int, Int], Read]:
        source, lanes = self.source, self.lanes
        if isinstance(source, View):
            return lambda slot, channel: lambda y, x: source.load(k, (batch, channel, y, x), lanes)
        (height, width), most = self.size, source.band.rows
        first = 0 if most == height else k.max(top * self.down.stride - self.down.before, 0)
        stop = height if most == height else k.min(top * self.down.stride + (most - self.down.before), height)
        if self._counts[1] > 1 and most < height:
            # A band at an edge needs fewer rows, but never fewer pixels than a tile has.
            fewest = ceil_div(source.product.pixels, width)
            first = k.min(first, height - fewest)
            stop = k.max(stop, first + fewest)
        elif most < height:
            first, stop = 0, most
        plane = (most * width | 1) * lanes
        kept = k.allocate("float32", self.vectors * plane)

        def keep(place: list[Int], slot: int, value: Value) -> None:
            kept.store(slot * plane + ((place[2] - first) * width + place[3]) * lanes, value)

        source.emit(k, k.task // self._counts[2], (batch, 0, block, first), stop - first, keep)
        return lambda slot, channel: lambda y, x: kept.load(slot * plane + ((y - first) * width + x) * lanes, lanes)

    def _each_tile(self, k: Builder, tile: Callable[[Int, int], None]) -> None:
        """Tiles at the edges are unrolled, with their taps on padding left out; those between share a loop."""
        across, width = self.across, self.target.shape[3]
        starts = range(0, width, self.pixels)
        inner = [
            x
            for x in starts
            if x * across.stride >= across.before
            and x + self.pixels <= width
            and across.reach(x + self.pixels) - across.before <= self.size[1]
        ]
        for x in starts:
            if not inner or not inner[0] <= x <= inner[-1]:
                tile(x, min(self.pixels, width - x))
            elif x == inner[0]:
                with k.loop(inner[-1] + 1, x, self.pixels) as first:
                    tile(first, self.pixels)

    def _tile(self, k: Builder, read: Read, vector: Int, y: Int, first: Int, count: int) -> list[Value]:
        action, down, across, lanes = self.action, self.down, self.across, self.lanes
        # For each input column, the outputs that see it and by which tap.
        uses: dict[int, list[tuple[int, int]]] = {}
        for i, tap in np.ndindex(count, across.kernel):
            column = i * across.stride + tap * across.dilation - across.before
            if isinstance(first, Value) or 0 <= first * across.stride + column < self.size[1]:
                uses.setdefault(column, []).append((i, tap))
        if isinstance(action, Filter):
            start = action.weights.load(k, (vector, action.weights.shape[1] - 1), lanes, 2)
        else:
            start = k.constant(-math.inf if action.kind == "max" else 0.0, lanes)
        totals = [Variable(start) for _ in range(count)]
        low, high = _taps_inside(k, down, y, 0, self.size[0])
        with k.loop(high, low) as row:
            values = [total.value for total in totals]
            for turn in range(action.group if isinstance(action, Filter) else 1):
                if isinstance(action, Filter):
                    taps = (row * action.group + turn) * across.kernel
                    weights = [action.weights.load(k, (vector, taps + j), lanes, 2) for j in range(across.kernel)]
                for column in sorted(uses):
                    x = read(y * down.stride + row * down.dilation - down.before, first * across.stride + column)
                    x = x.shuffle([lane ^ turn for lane in range(lanes)])
                    for i, tap in uses[column]:
                        if isinstance(action, Filter):
                            values[i] = k.fma(x, weights[tap], values[i])
                        elif action.kind == "max":
                            values[i] = k.combine("max", values[i], x)
                        else:
                            values[i] = k.fma(x, x, values[i]) if action.kind == "l2" else values[i] + x
            for total, value in zip(totals, values, strict=True):
                total.value = value
        values = [total.value for total in totals]
        if isinstance(action, Filter) or action.kind == "max":
            return values
        means = [value * self._share(k, action, y, first, i) for i, value in enumerate(values)]
        return [sqrt(mean) for mean in means] if action.kind == "l2" else means

    def _share(self, k: Builder, pool: Pool, y: Int, first: Int, i: int) -> Value:
        """One over the number of places that a window's mean is taken over."""
        counts = []
        for sweep, place, size in ((self.down, y, self.size[0]), (self.across, first + i, self.size[1])):
            bounds = (-sweep.before, size + sweep.after) if pool.count_padding else (0, size)
            low, high = _taps_inside(k, sweep, place, *bounds)
            counts.append(k.max(high - low, 0))
        rows, columns = counts[0], self.across.kernel if isinstance(first, Value) else counts[1]
        count = rows * columns
        return 1 / count.to("float32") if isinstance(count, Value) else k.constant(1 / count if count else math.nan)


def _taps_inside(k: Builder, sweep: Sweep, output: Int, low: int, high: int) -> tuple[Int, Int]:
    """The range of an output's taps that lie from `low` to before `high`."""
    origin = output * sweep.stride - sweep.before
    first, stop = ((k.max(bound - origin, 0) + (sweep.dilation - 1)) // sweep.dilation for bound in (low, high))
    return first if low > -sweep.before else 0, k.min(stop, sweep.kernel)
