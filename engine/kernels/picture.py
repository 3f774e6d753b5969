"""Resizing a picture of any size. Its pixels, strides and filters are arguments, so a new size costs no compile."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from engine.kernels.base import Grid, Kernel, each_item
from engine.kernels.language import Builder, Value, Variable
from engine.kernels.machine import Machine, ceil_div
from engine.kernels.views import Storage, View
from engine.nodes import Framing
from engine.nodes.filters import Filter
from engine.tensor import Array

# The header of `places`: the region's rows and their stride, vectors in a horizontal window, taps in a vertical one.
_ROWS, _STRIDE, _CHUNKS, _TAPS, _HEADER = range(5)
_ROWS_AT_ONCE = 4


class Cut(NamedTuple):
    """The arguments for pictures of one size and stride."""

    rows: slice
    columns: slice
    reach: int
    """Bytes that the kernel reads from a row of the region, which go a little past its last pixel."""
    places: Array
    weights: Array
    between: int
    """Bytes between the two passes."""


@dataclass(frozen=True)
class Cutter:
    """The arguments that change with the picture, and the host's share of the work: choosing the region."""

    framing: Framing
    lanes: int
    pixels: View
    places: View
    weights: View
    between: View

    @staticmethod
    def of(framing: Framing, machine: Machine) -> "Cutter":
        views = (View(Storage(0), (), (), 0, element) for element in ("uint8", "int32", "float32", "int32"))
        return Cutter(framing, max(machine.lanes, 4), *views)

    def cut(self, picture: Array, *, compact: bool = False) -> tuple[Array, Cut]:
        """The region's bytes and its tables. They are the picture's own bytes where they can be, unless `compact`."""
        (height, width, _), (stride, pixel, channel) = picture.shape, picture.strides
        usual = (pixel, channel) == (3, 1) and 3 * width <= stride < 2**31 // height and not compact
        cut = _cut(self.framing, self.lanes, height, width, stride if usual else 0)
        rows = cut.rows.stop - cut.rows.start
        start, length = cut.rows.start * stride + 3 * cut.columns.start, (rows - 1) * stride + cut.reach
        if usual and start + length <= (height - 1) * stride + 3 * width:
            if stride == 3 * width:
                return picture.reshape(-1)[start : start + length], cut
            return as_strided(picture[cut.rows.start, cut.columns.start], (length,), (1,)), cut
        cut, region = _cut(self.framing, self.lanes, height, width, 0), picture[cut.rows, cut.columns]
        copy = np.empty(region.size + cut.reach, np.uint8)
        copy[: region.size].reshape(region.shape)[...] = region
        return copy, cut


@lru_cache(maxsize=8)
def _cut(framing: Framing, lanes: int, height: int, width: int, stride: int) -> Cut:
    """A `stride` of 0 is that of a dense copy of the region."""
    down, across = framing.tables(height, width)
    top, left = int(down.places.min()), int(across.places.min())
    rows, columns = int(down.places.max()) + 1 - top, int(across.places.max()) + 1 - left
    (firsts, vertical), (starts, horizontal) = _windows(down, top, rows), _windows(across, left, columns)
    # A vector holds a few whole pixels, and each weight stands beside all three of a pixel's channels.
    each = lanes // 4
    chunks = ceil_div(horizontal.shape[1], each)
    spread = np.pad(horizontal, [(0, 0), (0, -horizontal.shape[1] % each)]).repeat(3, 1).reshape(-1, 3 * each)
    weights = np.concatenate([np.pad(spread, [(0, 0), (0, each)]).ravel(), vertical.ravel()], dtype=np.float32)
    header = rows, stride or 3 * columns, chunks, vertical.shape[1]
    places = np.concatenate([header, 3 * starts, firsts]).astype(np.int32)
    reach = 3 * (int(starts.max()) + chunks * each) + each
    return Cut(slice(top, top + rows), slice(left, left + columns), reach, places, weights, 4 * rows * framing.width)


def _windows(table: Filter, origin: int, size: int) -> tuple[Array, Array]:
    """Each output's first place in the region, and the weights of the places that follow it there."""
    places = table.places - origin
    taps = int(np.ptp(places, axis=1).max()) + 1
    firsts = np.minimum(places.min(1), size - taps)
    weights = np.zeros((len(places), taps))
    np.add.at(weights, (np.arange(len(places))[:, None], places - firsts[:, None]), table.weights)
    return firsts, weights


def _level(x: Value) -> Value:
    """Rounded to 8 bits, as Pillow does after each pass."""
    return x.builder.clamp(x + 0.5, 0.0, 255.0).to("int32")


@dataclass(frozen=True)
class Across(Kernel):
    """The horizontal pass, into one 32-bit word for each pixel."""

    cutter: Cutter

    @property
    def label(self) -> str:
        return f"{self.cutter.framing.policy} across"

    @property
    def tasks(self) -> int:
        return 256 * self.cutter.framing.width if self.machine.gpu else 4 * self.machine.workers

    def emit(self, k: Builder) -> None:
        cutter, lanes, width = self.cutter, self.cutter.lanes, self.cutter.framing.width
        places, weights = cutter.places.buffer(k), cutter.weights.buffer(k)
        rows, stride, chunks = (places.load(field).to("index") for field in (_ROWS, _STRIDE, _CHUNKS))
        tall, wide = (1, 1) if self.machine.gpu else (_ROWS_AT_ONCE, width)
        with each_item(k, (rows + (tall - 1)) // tall * (width // wide), self.tasks) as item, k.loop(wide) as column:
            x = item % (width // wide) * wide + column
            ys = [k.min(item // (width // wide) * tall + i, rows - 1) for i in range(tall)]
            window = cutter.pixels.buffer(k).at(places.load(_HEADER + x).to("index"))
            totals = [Variable(k.constant(0.0, lanes)) for _ in ys]
            with k.loop(chunks) as chunk:
                weight = weights.load((chunks * x + chunk) * lanes, lanes)
                for y, total in zip(ys, totals, strict=True):
                    pixels = window.load(y * stride + chunk * (lanes // 4 * 3), lanes).to("int32").to("float32")
                    total.value = k.fma(pixels, weight, total.value)
            for y, total in zip(ys, totals, strict=True):
                sums = total.value
                while (half := sums.type.lanes // 2) >= 4:
                    sums = sums.shuffle(range(half)) + sums.shuffle(range(half // 4 * 3, half // 4 * 7))
                cutter.between.buffer(k).store(y * width + x, _level(sums).to("uint8").bits_as("int32"))


@dataclass(frozen=True)
class Down(Kernel):
    """The vertical pass, into three planes of levels."""

    cutter: Cutter
    target: View

    @property
    def _grid(self) -> Grid:
        return Grid.over(self.target.take(1, range(1)), self.machine, 60, axis=3)

    @property
    def tasks(self) -> int:
        return self._grid.tasks

    def emit(self, k: Builder) -> None:
        cutter, lanes, width = self.cutter, self._grid.lanes, self.cutter.framing.width
        places = cutter.places.buffer(k)
        chunks, taps = (places.load(field).to("index") for field in (_CHUNKS, _TAPS))
        with self._grid.each(k) as (_, _, y, x):
            first = places.load(_HEADER + width + y).to("index")
            totals = [Variable(k.constant(0.0, lanes)) for _ in range(3)]
            with k.loop(taps) as tap:
                weight = cutter.weights.buffer(k).load(chunks * (width * cutter.lanes) + taps * y + tap)
                words = cutter.between.buffer(k).load((first + tap) * width + x, lanes)
                for channel, total in enumerate(totals):
                    total.value = k.fma((words >> 8 * channel & 255).to("float32"), weight, total.value)
            for channel, total in enumerate(totals):
                self.target.store(k, (0, channel, y, x), _level(total.value).to("float32"), 3)
