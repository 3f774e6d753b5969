"""Convolution on a GPU: an implicit GEMM of pixels by output channels, tiled over a work-group.

Channels go in vectors of four. Neighbouring work-items take neighbouring vectors of outputs, so loads of weights and
stores are coalesced, and a load of an input is a broadcast. A work-group may span several narrow convolution groups.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from engine.ir.builder import INDEX, Builder, Int, Value, Variable
from engine.ir.sizes import ceil_div
from engine.ir.views import View, part_start
from engine.kernels.common import postops
from engine.kernels.common.postops import PostOps
from engine.kernels.common.precision import magnitude
from engine.kernels.gpu.operand import OperandB
from engine.kernels.gpu.workgroups import LOCAL_PADDING, WorkGroupKernel, group_reduce
from engine.nodes.window import WindowAxis

_SMALLEST_SAFE_SUM = 2.0**-4
"""Weights are at most 1, so a smaller sum may come from inputs that are subnormal in float16."""

Fetch = Callable[[Int], tuple[list[Value], list[list[Value]]]]
"""For a step of a chunk: each pixel's inputs, and for each of those channels, each vector's weights."""


class Tile(NamedTuple):
    """A work-item accumulates `pixels` by `vectors`. A work-group is `split_k` by `group_m` by `group_n` work-items.

    A step along K is four input channels of one tap. In each chunk of K, each of the `split_k` parts takes `steps`.
    Tuner files hold these names, so they must not change.
    """

    pixels: int
    vectors: int
    group_m: int
    group_n: int
    split_k: int = 1
    steps: int = 1
    staged: bool = False
    """Whether the work-group first copies each chunk into local memory."""

    @property
    def group_size(self) -> int:
        return self.split_k * self.group_m * self.group_n

    @property
    def local_bytes(self) -> int:
        vectors = 0
        if self.staged:
            inputs, weights = self.group_m * self.pixels | 1, 4 * self.group_n * self.vectors
            vectors += self.split_k * self.steps * (inputs + weights)
        if self.split_k > 1:
            vectors += self.group_size * self.pixels * self.vectors
        return 16 * vectors + LOCAL_PADDING


@dataclass(frozen=True)
class Tiled(WorkGroupKernel):
    operation = "tiled"
    source: View
    target: View
    b: OperandB
    axis_h: WindowAxis
    axis_w: WindowAxis
    epilogue: PostOps
    tile: Tile

    @property
    def label(self) -> str:
        t = self.tile
        label = f"tiled {self.b.precision.name} {t.pixels}x{t.vectors * self.b.lanes} by {t.group_m}x{t.group_n}"
        if t.staged:
            label += " local"
        return f"{label} split {t.split_k}" if t.split_k > 1 else label

    @property
    def group_size(self) -> int:
        return self.tile.group_size

    @property
    def group_count(self) -> int:
        return math.prod(self._counts)

    @property
    def _pixels(self) -> int:
        return self.target.size // self.target.shape[1]

    @property
    def _counts(self) -> tuple[int, int]:
        t = self.tile
        return ceil_div(self._pixels, t.group_m * t.pixels), ceil_div(self.b.vectors, t.group_n * t.vectors)

    def emit(self, k: Builder) -> None:
        t, element = self.tile, self.b.precision.a_type
        row, column = k.unravel(k.group_id(), *self._counts)
        part, m, n = k.unravel(k.local_id(), t.split_k, t.group_m, t.group_n)
        top, left = row * (t.group_m * t.pixels), column * (t.group_n * t.vectors)
        pixels = [top + m + i * t.group_m for i in range(t.pixels)]
        vectors = [left + n + j * t.group_n for j in range(t.vectors)]
        if t.staged:
            sums = self._sum(k, element, self._staged(k, element, top, left, (part, m, n)), t.steps)
        else:
            sums = self._sum(k, element, self._direct(k, element, pixels, vectors, part, t.split_k, t.steps), t.steps)
        totals = group_reduce(k, "add", sums, t.split_k, t.group_m * t.group_n)
        with k.when(part < 1):
            sums = totals()
            if self.b.precision.scaled:
                sums = self._redo_out_of_range(k, sums, pixels, vectors)
            self._finish(k, sums, pixels, vectors)

    def _sum(self, k: Builder, element: str, chunks: Iterator[Fetch], chunk_steps: int) -> list[Value]:
        """A float16 accumulator is flushed to a float32 one after each chunk."""
        t, narrow = self.tile, element != "float32"
        totals = [Variable(k.constant(0.0, self.b.lanes)) for _ in range(t.pixels * t.vectors)]
        for fetch in chunks:
            sums = [Variable(k.constant(0.0, self.b.lanes, element)) for _ in totals] if narrow else totals
            with k.loop(chunk_steps) as step:
                inputs, weights = fetch(step)
                for (i, j), total in zip(np.ndindex(t.pixels, t.vectors), sums, strict=True):
                    value = total.value
                    for channel, row in enumerate(weights):
                        value = k.fma(inputs[i].shuffle([channel]), row[j], value)
                    total.value = value
            if narrow:
                for total, partial in zip(totals, sums, strict=True):
                    total.value = total.value + partial.value.to("float32")
        return [total.value for total in totals]

    def _direct(
        self,
        k: Builder,
        element: str,
        pixels: Sequence[Int],
        vectors: Sequence[Int],
        part: Int,
        split: int,
        chunk_steps: int,
    ) -> Iterator[Fetch]:
        """Emits the loops over taps and chunks, in which each work-item reads global memory itself."""
        steps = self.b.steps
        places = [self._place(k, pixel) for pixel in pixels]
        columns = [self._vector(k, vector) for vector in vectors]
        ragged = steps % (split * chunk_steps) > 0
        with (
            self._taps(k, element, places, columns[0], ragged) as (tap, readers),
            k.loop(steps, 0, split * chunk_steps) as at,
        ):

            def fetch(i: Int) -> tuple[list[Value], list[list[Value]]]:
                step = at + i * split + part
                rows = range(self.b.step_size)
                inside = k.min(step, steps - 1) if ragged else step
                weights = [[self.b.load(k, element, tap, inside, row, v) for v in columns] for row in rows]
                return [read(step) for read in readers], weights

            yield fetch

    def _staged(self, k: Builder, element: str, top: Int, left: Int, own: tuple[Int, Int, Int]) -> Iterator[Fetch]:
        """Emits the same loops, with each chunk staged in local memory. An odd pitch avoids bank conflicts."""
        t, lanes, steps, (part, m, n) = self.tile, self.b.lanes, self.b.steps, own
        chunk, tile_m, tile_n = t.split_k * t.steps, t.group_m * t.pixels, t.group_n * t.vectors
        inputs = k.allocate(element, chunk * (tile_m | 1) * 4, "local")
        weights = k.allocate(element, chunk * 4 * tile_n * lanes, "local")

        def slots_of(*sizes: int) -> list[tuple[Value | bool, list[Int]]]:
            total = math.prod(sizes)
            slots = [(first + t.group_size <= total, k.local_id() + first) for first in range(0, total, t.group_size)]
            return [(whole or slot < total, k.unravel(slot, *sizes)) for whole, slot in slots]

        own_inputs, own_weights = slots_of(tile_m, chunk), slots_of(chunk, 4, tile_n)
        places = [self._place(k, k.min(top + pixel, self._pixels - 1)) for _, (pixel, _) in own_inputs]
        with self._taps(k, element, places, left, steps % chunk > 0) as (tap, readers), k.loop(steps, 0, chunk) as at:
            for read, (needed, (pixel, step)) in zip(readers, own_inputs, strict=True):
                with k.when(needed):
                    inputs.store((step * (tile_m | 1) + pixel) * 4, read(at + step))
            for needed, (step, row, vector) in own_weights:
                with k.when(needed):
                    place = tap, k.min(at + step, steps - 1), row, self._vector(k, left + vector)
                    weights.store(((step * 4 + row) * tile_n + vector) * lanes, self.b.load(k, element, *place))
            k.barrier()

            def fetch(i: Int) -> tuple[list[Value], list[list[Value]]]:
                step = i * t.split_k + part
                x, w = inputs.at((step * (tile_m | 1) + m) * 4), weights.at((step * (4 * tile_n) + n) * lanes)
                rows = [
                    [w.load((row * tile_n + j * t.group_n) * lanes, lanes) for j in range(t.vectors)]
                    for row in range(4)
                ]
                return [x.load(p * t.group_m * 4, 4) for p in range(t.pixels)], rows

            yield fetch
            k.barrier()

    @contextmanager
    def _taps(
        self, k: Builder, element: str, places: Sequence[list[Int]], vector: Int, ragged: bool
    ) -> Iterator[tuple[Int, list[Callable[[Int], Value]]]]:
        """Loops over the taps, with a reader of a step's inputs for each output. Padding and spare steps read 0."""
        steps, each, channels = self.b.steps, self.b.step_size, self.b.inputs
        first = vector // (self.b.vectors // self.b.groups) * channels if self.b.groups > 1 else 0

        def reader(batch: Int, *wanted: Int) -> Callable[[Int], Value]:
            seen, tests = list(wanted), []
            for axis, window_axis in enumerate((self.axis_h, self.axis_w)):
                if window_axis.padded:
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

        with k.loop(self.axis_h.kernel) as i, k.loop(self.axis_w.kernel) as j:
            dy, dx = (
                tap * window_axis.dilation - window_axis.pad_begin
                for tap, window_axis in ((i, self.axis_h), (j, self.axis_w))
            )
            readers = [reader(b, y * self.axis_h.stride + dy, x * self.axis_w.stride + dx) for b, y, x in places]
            yield i * self.axis_w.kernel + j, readers

    def _place(self, k: Builder, pixel: Int) -> list[Int]:
        """A work-item past the last pixel repeats that pixel, since it must still reach each barrier."""
        batch, _, height, width = self.target.shape
        exact = self._pixels % (self.tile.group_m * self.tile.pixels) == 0
        return k.unravel(pixel if exact else k.min(pixel, self._pixels - 1), batch, height, width)

    def _vector(self, k: Builder, vector: Int) -> Int:
        return (
            vector
            if self.b.vectors % (self.tile.group_n * self.tile.vectors) == 0
            else k.min(vector, self.b.vectors - 1)
        )

    def _redo_out_of_range(
        self, k: Builder, sums: list[Value], pixels: Sequence[Int], vectors: Sequence[Int]
    ) -> list[Value]:
        """A is not scaled, so a tile that overflowed or underflowed float16 is computed again in float32."""
        peak = k.horizontal_reduce("max", reduce(k.max, map(magnitude, sums)))
        results = [Variable(value) for value in sums]
        with k.when((peak >= 0x7F800000) | (peak.bits_as("float32") < _SMALLEST_SAFE_SUM)):
            again = self._sum(k, "float32", self._direct(k, "float32", pixels, vectors, 0, 1, 1), 1)
            for result, value in zip(results, again, strict=True):
                result.value = value
        return [result.value for result in results]

    def _finish(self, k: Builder, sums: list[Value], pixels: Sequence[Int], vectors: Sequence[Int]) -> None:
        lanes, bias, scale = self.b.lanes, self.b.bias, self.b.scale
        for j, vector in enumerate(vectors):
            with k.when(vector < self.b.vectors):
                channel = self.b.channel(k, vector)
                shift = bias.load(k, [channel], lanes, 0)
                gain = scale.load(k, [channel], lanes, 0) if scale else None
                for pixel, value in zip(pixels, sums[j :: len(vectors)], strict=True):
                    with k.when(pixel < self._pixels):
                        batch, y, x = self._place(k, pixel)
                        value = value + shift if gain is None else k.fma(value, gain, shift)
                        place = batch, channel, y, x
                        self.target.store(k, place, postops.apply(self.epilogue, value, place))
