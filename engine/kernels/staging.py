"""Bringing a band of a convolution's input into the worker's scratch: padded, with its effects, and narrowed."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce

from engine.kernels import effects
from engine.kernels.effects import Effects
from engine.kernels.language import INDEX, Buffer, Builder, Int, Value, Variable
from engine.kernels.machine import Machine, ceil_div, even_parts, round_up
from engine.kernels.precision import Precision, magnitude, peak_of
from engine.kernels.product import Operand
from engine.kernels.views import View, part_start, vector_starts
from engine.nodes.window import Sweep
from engine.tensor import Shape

_AT_ONCE = 6
"""Vectors in one pass of a copying loop."""


@dataclass(frozen=True)
class Band:
    """The input that up to `rows` output rows of one group see."""

    machine: Machine
    precision: Precision
    source: View
    before: Effects
    down: Sweep
    across: Sweep
    channels: int
    """In one group."""
    columns: int
    """Of the output."""
    rows: int = 1

    @property
    def planar(self) -> bool:
        """A picture's few planes stay planes, and a sum runs along the window's row instead of the channels."""
        return (
            self.channels <= 4 and self.source.strides[3] == 1 != self.source.strides[1] and self.across.dilation == 1
        )

    @property
    def copied(self) -> bool:
        """Whether the product cannot read the source where it lies."""
        padded = any(sweep.before or sweep.after for sweep in (self.down, self.across))
        scattered = not self.planar and self.source.strides[1] != 1 and self.channels > 1
        return padded or scattered or self.precision.scaled or bool(self.before)

    @property
    def taps(self) -> Shape:
        return (self.channels, self.down.kernel) if self.planar else (self.down.kernel, self.across.kernel)

    @property
    def run(self) -> int:
        return self.across.kernel if self.planar else self.channels

    @property
    def strides(self) -> tuple[int, int, int]:
        """From a channel, a row and a column to the next."""
        if not self.copied:
            return self.source.strides[1], self.source.strides[2], self.source.strides[3]
        depth, width = self.precision.depth, self.across.reach(self.columns)
        if self.planar:
            row = round_up(width + depth - 1, depth)
            return self.down.reach(self.rows) * row, row, 1
        pixel = round_up(self.channels, depth)
        pixel += 64 // self.precision.size if pixel * self.precision.size % 1024 == 0 else 0  # As in `views.pitch`.
        return 1, width * pixel, pixel

    @property
    def flat(self) -> bool:
        """Whether the windows of one output row follow on from those of the row before."""
        _, row, column = self.strides
        return row * self.down.stride == self.columns * column * self.across.stride

    @property
    def elements(self) -> int:
        return self.channels * self.down.reach(self.rows) * self.across.reach(self.columns)

    def operand(self, k: Builder, key: Int, batch: Int, group: Int, top: Int, rows: Int) -> Operand:
        """For the output rows from `top`. Tasks with the same `key` share one copy."""
        channel, row, column = self.strides
        first = top * self.down.stride - self.down.before
        taps = (
            (channel, row * self.down.dilation)
            if self.planar
            else (row * self.down.dilation, column * self.across.dilation)
        )
        steps = row * self.down.stride, column * self.across.stride, taps
        if not self.copied:
            return Operand(self.source.buffer(k, batch, group * self.channels, first), *steps)
        band = k.allocate(
            self.precision.element, (self.channels if self.planar else 1) * self.down.reach(self.rows) * row
        )
        scale = k.allocate("float32", 1)
        count = (rows - 1) * self.down.stride + self.down.span
        with k.once_for(key):
            self._pad(k, band, first, count)
            gain = None
            if self.precision.scaled:
                peaks = Variable(k.constant(0, self._lanes, "int32"))
                with self._vectors(k, batch, group, first, count) as vectors:
                    peaks.value = k.max(reduce(k.max, (magnitude(x) for _, x in vectors)), peaks.value)
                peak = peak_of(k, peaks.value)
                scale.store(0, peak * (1 / self.precision.largest))
                gain = self.precision.largest / peak
            with self._vectors(k, batch, group, first, count) as vectors:
                for place, x in vectors:
                    band.store(place, x if gain is None else self.precision.code(x, gain))
        return Operand(band, *steps, scale.load() if self.precision.scaled else None)

    @property
    def _width(self) -> int:
        """The source's columns that some window sees."""
        return max(0, min(self.source.shape[3], self.across.reach(self.columns) - self.across.before))

    @property
    def _lanes(self) -> int:
        return self.machine.lanes_for(max(self._width, 1) if self.planar else self.channels)

    @contextmanager
    def _vectors(self, k: Builder, batch: Int, group: Int, first: Int, count: Int) -> Iterator[list[tuple[Int, Value]]]:
        """The vectors of the band that lie inside the source, a few at a time, with their places in the copy."""
        lanes, (channel, row, column) = self._lanes, self.strides
        outer, inner = (self.channels, self._width) if self.planar else (self._width, self.channels)
        wide = even_parts(max(ceil_div(inner, lanes), 1), _AT_ONCE)
        tall = even_parts(max(outer, 1), _AT_ONCE // wide)

        def vector(y: Int, i: Int, j: Int) -> tuple[Int, Value]:
            c, x, axis = (i, j, 3) if self.planar else (j, i, 1)
            place = batch, group * self.channels + c, y, x
            value = effects.apply(self.before, self.source.load(k, place, lanes, axis), place, axis)
            return c * channel + (y - first) * row + (x + self.across.before) * column, value

        span = min(wide * lanes, max(inner, 1))
        with (
            k.loop(k.min(first + count, self.source.shape[2]), k.max(first, 0)) as y,
            k.loop(ceil_div(outer, tall)) as down,
            k.loop(ceil_div(inner, span)) as along,
        ):
            top, left = part_start(k, down, tall, outer), part_start(k, along, span, inner)
            yield [vector(y, top + i, left + int(j)) for i in range(tall) for j in vector_starts(span, lanes)]

    def _pad(self, k: Builder, band: Buffer, first: Int, count: Int) -> None:
        channel, row, column = self.strides
        left, right = min(self.across.before * column, row), (self.across.before + self._width) * column
        if not (left or right < row or self.down.before or self.down.after):
            return
        with k.loop(self.channels if self.planar else 1) as plane, k.loop(count) as i:
            line, y = band.at(plane * channel + i * row), k.value(first + i, INDEX)
            with k.when((y < 0) | (y >= self.source.shape[2])):
                self._clear(line, row)
            self._clear(line, left)
            self._clear(line.at(right), row - right)

    def _clear(self, buffer: Buffer, count: int) -> None:
        if count > 0:
            k, lanes = buffer.builder, self.machine.lanes_for(count)
            with k.loop(ceil_div(count, lanes)) as vector:
                buffer.store(part_start(k, vector, lanes, count), k.constant(0, lanes, self.precision.element))
