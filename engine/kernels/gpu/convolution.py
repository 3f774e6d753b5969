"""Convolution as a product of pixels by channels, tiled over a work-group.

Channels go in fours, and neighbouring members take neighbouring vectors of outputs, so that loads of weights and
stores are coalesced, and a load of an input is a broadcast. With small groups a team spans several, so none idles.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from engine.kernels import effects
from engine.kernels.convolution import Layer
from engine.kernels.effects import Effects
from engine.kernels.gpu.teams import Teamwork, barrier, member, pool, team
from engine.kernels.language import INDEX, Builder, Int, Value, Variable
from engine.kernels.machine import Machine, ceil_div
from engine.kernels.precision import magnitude, narrowest
from engine.kernels.views import View, part_start, vector_starts
from engine.nodes.window import Sweep
from engine.tensor import Array

_FAINT = 2.0**-4
"""With weights of at most 1, sums below this may come from inputs that float16 keeps too few bits of."""

Fetch = Callable[[Int], tuple[list[Value], list[list[Value]]]]
"""For a step of a chunk: each pixel's inputs, and for each of those channels, each vector's weights."""


class Tile(NamedTuple):
    """A member sums `pixels` by `vectors`, and a team is `split` by `tall` by `wide` members.

    A step is four input channels of one tap. Each of the `split` parts takes `depth` steps of a chunk.
    """

    pixels: int
    vectors: int
    tall: int
    wide: int
    split: int = 1
    depth: int = 1
    staged: bool = False
    """Whether the team first brings each chunk into local memory."""

    @property
    def members(self) -> int:
        return self.split * self.tall * self.wide

    @property
    def local_bytes(self) -> int:
        chunk = self.split * self.depth * ((self.tall * self.pixels | 1) + 4 * self.wide * self.vectors)
        return 16 * (chunk * self.staged + self.members * self.pixels * self.vectors * (self.split > 1)) + 192


class Packed(NamedTuple):
    weights: View
    """(taps, steps, channels in a step, vectors, lanes), whatever the tile."""
    bias: View
    scale: View | None
    """float16 weights are scaled so that each channel's largest is 1."""

    @staticmethod
    def of(machine: Machine, layer: Layer) -> "Packed":
        lanes, each, precision = machine.lanes_for(layer.outputs), min(4, layer.inputs), narrowest(machine, layer.terms)
        narrow = precision.scaled

        def peaks(weight: Array) -> Array:
            return np.asarray(np.maximum(np.abs(weight).max((1, 2, 3), keepdims=True), 1e-35))

        def pack(weight: Array) -> Array:
            inputs = (vector_starts(layer.inputs, each)[:, None] + np.arange(each)).ravel()
            own = (vector_starts(layer.outputs, lanes)[:, None] + np.arange(lanes)).ravel()
            outputs = (np.arange(layer.groups)[:, None] * layer.outputs + own).ravel()
            packed = (weight / peaks(weight) if narrow else weight)[outputs].transpose(2, 3, 1, 0).take(inputs, 2)
            # The last step overlaps the one before it, and counts those channels only once.
            packed[:, :, len(inputs) - each : len(inputs) - each + -layer.inputs % each] = 0
            return np.asarray(packed)

        vectors = layer.groups * ceil_div(layer.outputs, lanes)
        shape = layer.down.kernel * layer.across.kernel, ceil_div(layer.inputs, each), each, vectors, lanes
        weights = View.constant(("tiled", layer.groups), shape, pack, layer.weight, element=precision.element)
        scale = View.constant("peaks", (layer.shape[1],), peaks, layer.weight) if narrow else None
        return Packed(weights, View.of(layer.bias), scale)


@dataclass(frozen=True)
class Tiled(Teamwork):
    source: View
    target: View
    packed: Packed
    down: Sweep
    across: Sweep
    groups: int
    after: Effects
    tile: Tile

    @property
    def label(self) -> str:
        t, arithmetic = self.tile, "f16" if self.packed.scale else "f32"
        notes = " local" * t.staged + f" split {t.split}" * (t.split > 1)
        return f"tiled {arithmetic} {t.pixels}x{t.vectors * self._lanes} by {t.tall}x{t.wide}{notes}"

    @property
    def members(self) -> int:
        return self.tile.members

    @property
    def teams(self) -> int:
        return math.prod(self._counts)

    @property
    def _lanes(self) -> int:
        return self.packed.weights.shape[4]

    @property
    def _vectors(self) -> int:
        return self.packed.weights.shape[3]

    @property
    def _pixels(self) -> int:
        return self.target.size // self.target.shape[1]

    @property
    def _counts(self) -> tuple[int, int]:
        t = self.tile
        return ceil_div(self._pixels, t.tall * t.pixels), ceil_div(self._vectors, t.wide * t.vectors)

    def emit(self, k: Builder) -> None:
        t, narrow = self.tile, self.packed.scale is not None
        row, column = k.unravel(team(k), *self._counts)
        part, m, n = k.unravel(member(k), t.split, t.tall, t.wide)
        top, left = row * (t.tall * t.pixels), column * (t.wide * t.vectors)
        pixels = [top + m + i * t.tall for i in range(t.pixels)]
        vectors = [left + n + j * t.wide for j in range(t.vectors)]
        element = "float16" if narrow else "float32"
        if t.staged:
            sums = self._sum(k, element, self._staged(k, element, top, left, (part, m, n)), t.depth)
        else:
            sums = self._sum(k, element, self._direct(k, element, pixels, vectors, part, t.split, t.depth), t.depth)
        totals = pool(k, "add", sums, t.split, t.tall * t.wide)
        with k.when(part < 1):
            sums = totals()
            if narrow:
                sums = self._mended(k, sums, pixels, vectors)
            self._finish(k, sums, pixels, vectors)

    def _sum(self, k: Builder, element: str, chunks: Iterator[Fetch], depth: int) -> list[Value]:
        """A float16 sum lasts for one chunk, and is then added to one in float32."""
        t, narrow = self.tile, element != "float32"
        totals = [Variable(k.constant(0.0, self._lanes)) for _ in range(t.pixels * t.vectors)]
        for fetch in chunks:
            sums = [Variable(k.constant(0.0, self._lanes, element)) for _ in totals] if narrow else totals
            with k.loop(depth) as step:
                inputs, weights = fetch(step)
                for (i, j), total in zip(np.ndindex(t.pixels, t.vectors), sums, strict=True):
                    value = total.value
                    for channel, row in enumerate(weights):
                        value = k.fma(inputs[i].shuffle([channel]), row[j], value)
                    total.value = value
            for total, short in zip(totals, sums, strict=True) if narrow else ():
                total.value = total.value + short.value.to("float32")
        return [total.value for total in totals]

    def _direct(
        self, k: Builder, element: str, pixels: Sequence[Int], vectors: Sequence[Int], part: Int, split: int, depth: int
    ) -> Iterator[Fetch]:
        """Opens the loops over taps and chunks, in which each member reads global memory for itself."""
        steps = self.packed.weights.shape[1]
        places = [self._place(k, pixel) for pixel in pixels]
        columns = [self._vector(k, vector) for vector in vectors]
        ragged = steps % (split * depth) > 0
        with (
            self._taps(k, element, places, columns[0], ragged) as (tap, readers),
            k.loop(steps, 0, split * depth) as at,
        ):

            def fetch(i: Int) -> tuple[list[Value], list[list[Value]]]:
                step = at + i * split + part
                rows = range(self.packed.weights.shape[2])
                inside = k.min(step, steps - 1) if ragged else step
                weights = [[self._weight(k, element, tap, inside, row, v) for v in columns] for row in rows]
                return [read(step) for read in readers], weights

            yield fetch

    def _staged(self, k: Builder, element: str, top: Int, left: Int, own: tuple[Int, Int, Int]) -> Iterator[Fetch]:
        """Opens the same loops, in which the team loads each chunk once. An odd pitch spreads it over the banks."""
        t, lanes, steps, (part, m, n) = self.tile, self._lanes, self.packed.weights.shape[1], own
        chunk, tall, wide = t.split * t.depth, t.tall * t.pixels, t.wide * t.vectors
        inputs = k.allocate(element, chunk * (tall | 1) * 4, "local")
        weights = k.allocate(element, chunk * 4 * wide * lanes, "local")

        def shares(*sizes: int) -> list[tuple[Value | bool, list[Int]]]:
            total = math.prod(sizes)
            slots = [(first + t.members <= total, member(k) + first) for first in range(0, total, t.members)]
            return [(whole or slot < total, k.unravel(slot, *sizes)) for whole, slot in slots]

        own_inputs, own_weights = shares(tall, chunk), shares(chunk, 4, wide)
        places = [self._place(k, k.min(top + pixel, self._pixels - 1)) for _, (pixel, _) in own_inputs]
        with self._taps(k, element, places, left, steps % chunk > 0) as (tap, readers), k.loop(steps, 0, chunk) as at:
            for read, (needed, (pixel, step)) in zip(readers, own_inputs, strict=True):
                with k.when(needed):
                    inputs.store((step * (tall | 1) + pixel) * 4, read(at + step))
            for needed, (step, row, vector) in own_weights:
                with k.when(needed):
                    place = tap, k.min(at + step, steps - 1), row, self._vector(k, left + vector)
                    weights.store(((step * 4 + row) * wide + vector) * lanes, self._weight(k, element, *place))
            barrier(k)

            def fetch(i: Int) -> tuple[list[Value], list[list[Value]]]:
                step = i * t.split + part
                x, w = inputs.at((step * (tall | 1) + m) * 4), weights.at((step * (4 * wide) + n) * lanes)
                rows = [
                    [w.load((row * wide + j * t.wide) * lanes, lanes) for j in range(t.vectors)] for row in range(4)
                ]
                return [x.load(p * t.tall * 4, 4) for p in range(t.pixels)], rows

            yield fetch
            barrier(k)

    @contextmanager
    def _taps(
        self, k: Builder, element: str, places: Sequence[list[Int]], vector: Int, ragged: bool
    ) -> Iterator[tuple[Int, list[Callable[[Int], Value]]]]:
        """Each tap, and for each output place, how to read a step there. Padding and steps past the last are zero."""
        (_, steps, each, _, _), channels = self.packed.weights.shape, self.source.shape[1] // self.groups
        first = vector // (self._vectors // self.groups) * channels if self.groups > 1 else 0

        def reader(batch: Int, *wanted: Int) -> Callable[[Int], Value]:
            seen, tests = list(wanted), []
            for axis, sweep in enumerate((self.down, self.across)):
                if sweep.before or sweep.after:
                    seen[axis] = k.clamp(k.value(wanted[axis], INDEX), 0, self.source.shape[2 + axis] - 1)
                    tests.append(k.value(seen[axis], INDEX).equals(wanted[axis]))

            def read(step: Int) -> Value:
                channel = first + (
                    k.min(step * each, channels - each) if ragged else part_start(k, step, each, channels)
                )
                if each == 3:
                    x = k.vector([self.source.load(k, (batch, channel + i % 3, *seen)) for i in range(4)])
                else:
                    x = self.source.load(k, (batch, channel, *seen), each)
                every = [*tests, k.value(step, INDEX) < steps] if ragged else tests
                return (k.select(reduce(Value.__and__, every), x, 0.0) if every else x).to(element)

            return read

        with k.loop(self.down.kernel) as i, k.loop(self.across.kernel) as j:
            dy, dx = (tap * sweep.dilation - sweep.before for tap, sweep in ((i, self.down), (j, self.across)))
            readers = [reader(b, y * self.down.stride + dy, x * self.across.stride + dx) for b, y, x in places]
            yield i * self.across.kernel + j, readers

    def _weight(self, k: Builder, element: str, *place: Int) -> Value:
        weight = self.packed.weights.load(k, place, self._lanes, 4)
        return weight.bits_as("float16").to(element) if self.packed.scale else weight

    def _place(self, k: Builder, pixel: Int) -> list[Int]:
        """A member past the last pixel computes that one again, since it must still come to each barrier."""
        batch, _, height, width = self.target.shape
        exact = self._pixels % (self.tile.tall * self.tile.pixels) == 0
        return k.unravel(pixel if exact else k.min(pixel, self._pixels - 1), batch, height, width)

    def _vector(self, k: Builder, vector: Int) -> Int:
        return vector if self._vectors % (self.tile.wide * self.tile.vectors) == 0 else k.min(vector, self._vectors - 1)

    def _mended(self, k: Builder, sums: list[Value], pixels: Sequence[Int], vectors: Sequence[Int]) -> list[Value]:
        """Activations come unscaled, so a tile that overflowed float16, or was too faint for it, is summed again."""
        peak = k.fold("max", reduce(k.max, map(magnitude, sums)))
        results = [Variable(value) for value in sums]
        with k.when((peak >= 0x7F800000) | (peak.bits_as("float32") < _FAINT)):
            again = self._sum(k, "float32", self._direct(k, "float32", pixels, vectors, 0, 1, 1), 1)
            for result, value in zip(results, again, strict=True):
                result.value = value
        return [result.value for result in results]

    def _finish(self, k: Builder, sums: list[Value], pixels: Sequence[Int], vectors: Sequence[Int]) -> None:
        lanes, outputs, (_, bias, scale) = self._lanes, self.target.shape[1] // self.groups, self.packed
        for j, vector in enumerate(vectors):
            with k.when(vector < self._vectors):
                group, own = k.unravel(vector, self.groups, self._vectors // self.groups)
                channel = group * outputs + part_start(k, own, lanes, outputs)
                shift = bias.load(k, [channel], lanes, 0)
                gain = scale.load(k, [channel], lanes, 0) if scale else None
                for pixel, value in zip(pixels, sums[j :: len(vectors)], strict=True):
                    with k.when(pixel < self._pixels):
                        batch, y, x = self._place(k, pixel)
                        value = value + shift if gain is None else k.fma(value, gain, shift)
                        place = batch, channel, y, x
                        self.target.store(k, place, effects.apply(self.after, value, place))
