"""The register tile: a few pixels times a panel of packed weights. Every convolution's multiplications happen here."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from engine.kernels.language import ALIGNMENT, Buffer, Builder, Int, Value, Variable
from engine.kernels.machine import Machine, ceil_div
from engine.kernels.precision import Precision
from engine.kernels.views import part_start, vector_starts
from engine.tensor import Array, Shape

Finish = Callable[[Int, Int, int, Value], None]
"""Takes a line's number, a pixel's place in it, a vector's number in the panel, and its finished sums."""


@dataclass(frozen=True)
class Operand:
    """Activations: where they start, the elements between lines, pixels and each loop's taps, and their scale."""

    buffer: Buffer
    line: int
    pixel: int
    taps: Shape = ()
    scale: Value | None = None


@dataclass(frozen=True)
class Product:
    """A sum runs over nested `taps`, and within each over `run` contiguous elements.

    Weights lie in the order of their use: group, panel, matrix, then a row of words for each step of the sum,
    and its scales and biases in float32.
    """

    machine: Machine
    precision: Precision
    outputs: int
    """In one group."""
    taps: Shape
    run: int
    pixels: int = 1
    vectors: int = 1
    matrices: int = 1

    @property
    def lanes(self) -> int:
        return self.machine.lanes_for(self.outputs)

    @property
    def all_vectors(self) -> int:
        return ceil_div(self.outputs, self.lanes)

    @property
    def panels(self) -> int:
        return ceil_div(self.all_vectors, self.vectors)

    @property
    def words(self) -> int:
        return ceil_div(self.run, self.precision.depth)

    @property
    def steps(self) -> int:
        return math.prod(self.taps) * self.words

    @property
    def rows(self) -> int:
        """Of words in a matrix."""
        return self.steps + 2 * self.precision.breadth

    @property
    def size(self) -> int:
        """Words in one group."""
        return self.matrices * self.rows * self.all_vectors * self.lanes

    @property
    def bytes(self) -> int:
        return self.size * self.precision.size * self.precision.depth

    @property
    def label(self) -> str:
        return f"{self.precision.name} {self.pixels}x{self.vectors * self.lanes}"

    def pack(self, weights: Array, bias: Array) -> Array:
        """From (groups, matrices, outputs, taps, run) and a bias that broadcasts to the first three."""
        precision, lead = self.precision, weights.shape[:3]
        gains = precision.gains(weights.reshape(*lead, -1)).astype(np.float32)
        codes = precision.round(weights * gains[..., None, None] if precision.scaled else weights)
        if spare := -self.run % precision.depth:
            codes = np.pad(codes, [*[(0, 0)] * 4, (0, spare)])
        words = np.ascontiguousarray(codes).view(precision.word).reshape(*lead, -1)
        ends = np.stack(np.broadcast_arrays(1 / gains, bias.astype(np.float32)), 2)
        channels = (vector_starts(self.outputs, self.lanes)[:, None] + np.arange(self.lanes)).ravel()
        packed = np.empty((lead[0], self.size), precision.word)
        width, column = self.vectors * self.lanes, self.matrices * self.rows
        for first in range(0, len(channels), width):
            chosen = channels[first : first + width]
            panel = packed[:, first * column : (first + width) * column].reshape(*lead[:2], -1, len(chosen))
            panel[:, :, : self.steps] = words[:, :, chosen].swapaxes(2, 3)
            panel[:, :, self.steps :] = ends.take(chosen, 3).view(precision.word).reshape(*lead[:2], -1, len(chosen))
        return packed

    def channel(self, k: Builder, panel: Int, vector: Int) -> Int:
        return part_start(k, panel * self.vectors + vector, self.lanes, self.outputs)

    def widths(self, k: Builder, panel: Int) -> Iterator[int]:
        """Opens a branch for each count of vectors that a panel can have: the last may be narrower."""
        if (rest := self.all_vectors % self.vectors) == 0:
            yield self.vectors
            return
        for vectors, taken in ((self.vectors, panel < self.panels - 1), (rest, panel >= self.panels - 1)):
            with k.when(taken):
                yield vectors

    def matrix(self, weights: Buffer, panel: Int, vectors: int, number: Int = 0) -> Buffer:
        return weights.at((panel * (self.matrices * self.vectors) + number * vectors) * (self.rows * self.lanes))

    def multiply(
        self, a: Operand, matrix: Buffer, vectors: int, lines: Int, length: Int, tiles: int, finish: Finish
    ) -> None:
        """`lines` of `length` pixels. The matrix after this one is fetched bit by bit over about `tiles` tiles."""
        k, width = matrix.builder, vectors * self.lanes
        each = (length + (self.pixels - 1)) // self.pixels
        pace = ceil_div(width, tiles) if tiles > 1 else 0
        with k.loop(lines) as line, k.loop(each) as tile:
            exact = isinstance(length, int) and length % self.pixels == 0
            first = tile * self.pixels if exact else k.min(tile * self.pixels, length - self.pixels)
            ahead = matrix.at(self.rows * width + (line * each + tile) * (self.steps * pace))
            sums = self._tile(a, a.buffer.at(line * a.line + first * a.pixel), matrix, vectors, ahead, pace)
            for vector in range(vectors):
                ends = self._ends(matrix, vectors, vector) if a.scale is not None else None
                for pixel in range(self.pixels):
                    value = sums[pixel][vector]
                    if ends and a.scale is not None:
                        value = k.fma(value, ends[0] * a.scale, ends[1])
                    finish(line, first + pixel, vector, value)

    def _ends(self, matrix: Buffer, vectors: int, vector: int, rows: Sequence[int] = (0, 1)) -> list[Value]:
        """A vector's scales and biases."""
        ends, words = matrix.at(self.steps * vectors * self.lanes), self.lanes * self.precision.breadth
        return [ends.load((row * vectors + vector) * words, words).bits_as("float32") for row in rows]

    def _tile(
        self, a: Operand, start: Buffer, matrix: Buffer, vectors: int, ahead: Buffer, pace: int
    ) -> list[list[Value]]:
        k, precision, lanes, by_element = matrix.builder, self.precision, self.lanes, self.machine.by_element
        width, most = vectors * lanes, lanes * precision.breadth
        registers = [(first, min(most, width - first)) for first in range(0, width, most)]
        zeros = [k.constant(0, count, precision.total) for _, count in registers]
        firsts = zeros if precision.scaled else [self._ends(matrix, vectors, v, [1])[0] for v in range(vectors)]
        sums = [[Variable(first) for first in firsts] for _ in range(self.pixels)]
        # Sums that outlast the precision's patience are gathered in scratch, since the registers are full.
        totals = k.allocate("float32", self.pixels * width) if self.steps > (precision.patience or self.steps) else None
        if totals:
            with k.loop(self.pixels * width, step=lanes) as place:
                totals.store(place, k.constant(0, lanes))

        def number(pixel: int, vector: int) -> Value:
            register, first = divmod(vector * lanes, most)
            return sums[pixel][register].value.shuffle(range(first, first + lanes)).to("float32")

        def steps(source: Buffer, step: Int, count: int) -> None:
            """`count` steps, unrolled."""
            for line in range(0, count * pace, ALIGNMENT * precision.breadth // 4):
                ahead.prefetch(step * pace + line)
            values = [[total.value for total in row] for row in sums]
            pixels = [source.at(pixel * a.pixel) for pixel in range(self.pixels)]
            held = [pixel.load(0, count) for pixel in pixels] if by_element and count in (2, 4) else []
            for i in range(count):
                w = [matrix.load((step + i) * width + first, size) for first, size in registers]
                for p, row in enumerate(values):
                    word = held[p].shuffle([i]) if held else precision.load(pixels[p], i)
                    row[:] = [precision.multiply_add(word, *pair) for pair in zip(w, row, strict=True)]
            _assign(sums, values)

        def span(source: Buffer, step: Int, count: int) -> None:
            unroll = 4 if by_element or self.pixels * vectors <= 16 else 2
            whole = count // unroll * unroll if count > 4 or by_element else 0
            if whole:
                with k.loop(whole, step=unroll) as i:
                    steps(source.at(i * precision.depth), step + i, unroll)
            if count > whole:
                steps(source.at(whole * precision.depth), step + whole, count - whole)
            if totals:
                for pixel, vector in np.ndindex(self.pixels, vectors):
                    place = pixel * width + vector * lanes
                    totals.store(place, totals.load(place, lanes) + number(pixel, vector))
                _assign(sums, [zeros] * self.pixels)

        with ExitStack() as loops:
            step: Int = 0
            for count, stride in zip(self.taps, a.taps, strict=True):
                tap = loops.enter_context(k.loop(count))
                start, step = start.at(tap * stride), step * count + tap
            block = min(precision.patience or self.words, self.words)
            whole = self.words // block * block
            with k.loop(whole, step=block) as i:
                span(start.at(i * precision.depth), step * self.words + i, block)
            if whole < self.words:
                span(start.at(whole * precision.depth), step * self.words + whole, self.words - whole)
        return [
            [totals.load(p * width + v * lanes, lanes) if totals else number(p, v) for v in range(vectors)]
            for p in range(self.pixels)
        ]


def _assign(variables: Sequence[Sequence[Variable]], values: Sequence[Sequence[Value]]) -> None:
    for row, new in zip(variables, values, strict=True):
        for variable, value in zip(row, new, strict=True):
            variable.value = value
