"""Direct convolution for CPUs: a task is a band of output rows times a panel of output channels."""

from collections.abc import Callable
from dataclasses import dataclass

from engine.kernels import effects
from engine.kernels.base import Kernel
from engine.kernels.effects import Effects
from engine.kernels.language import Builder, Int, Value
from engine.kernels.machine import ceil_div
from engine.kernels.product import Product
from engine.kernels.staging import Band
from engine.kernels.views import View
from engine.nodes.window import Sweep
from engine.tensor import Array, Shape
from engine.weights import Weight


@dataclass(frozen=True)
class Layer:
    """A convolution with all that is fused into it, before any schedule is chosen."""

    source: View
    shape: Shape
    """Of the output."""
    weight: Weight
    bias: Weight
    down: Sweep
    across: Sweep
    groups: int = 1
    before: Effects = ()
    after: Effects = ()

    @property
    def inputs(self) -> int:
        """In one group, like `outputs`."""
        return self.source.shape[1] // self.groups

    @property
    def outputs(self) -> int:
        return self.shape[1] // self.groups

    @property
    def terms(self) -> int:
        """In each output's sum."""
        return self.inputs * self.down.kernel * self.across.kernel


@dataclass(frozen=True)
class Convolver:
    """Computes a panel of a band, and hands each vector on: to a tensor, or to the next layer in the same task."""

    band: Band
    product: Product
    weights: View
    after: Effects
    flat: bool
    """Whether a band is one long line of pixels, so that tiles run on from row to row."""

    @staticmethod
    def of(layer: Layer, band: Band, product: Product, flat: bool) -> "Convolver":
        def pack(weight: Array, bias: Array) -> Array:
            weight = weight if band.planar else weight.transpose(0, 2, 3, 1)
            lead = layer.groups, 1, layer.outputs
            return product.pack(weight.reshape(*lead, -1, band.run), bias.reshape(lead))

        recipe = "direct", product.precision, product.lanes, product.vectors, band.planar
        shape = layer.groups, product.size
        weights = View.constant(recipe, shape, pack, layer.weight, layer.bias, element=product.precision.word)
        return Convolver(band, product, weights, layer.after, flat)

    def emit(
        self,
        k: Builder,
        key: Int,
        corner: tuple[Int, Int, Int, Int],
        rows: Int,
        write: Callable[[list[Int], int, Value], None],
    ) -> None:
        """`corner` is the batch, group, panel and first row. `write` takes a place, a vector's number and its value."""
        batch, group, panel, top = corner
        band, product = self.band, self.product
        operand = band.operand(k, key, batch, group, top, rows)

        def finish(line: Int, pixel: Int, vector: int, value: Value) -> None:
            place = [batch, group * product.outputs + product.channel(k, panel, vector), top + line, pixel]
            write(place, vector, effects.apply(self.after, value, place))

        lines, length = (1, rows * band.columns) if self.flat else (rows, band.columns)
        tiles = ceil_div(band.rows * band.columns, product.pixels)
        for vectors in product.widths(k, panel):
            matrix = product.matrix(self.weights.buffer(k, group), panel, vectors)
            product.multiply(operand, matrix, vectors, lines, length, tiles, finish)


def extent(k: Builder, part: Int, size: int, total: int) -> Int:
    """How much of `total` lies in a part of `size`: the last may be short."""
    return size if total % size == 0 else k.min(total - part * size, size)


@dataclass(frozen=True)
class Direct(Kernel):
    convolver: Convolver
    target: View

    @property
    def label(self) -> str:
        return f"direct {self.convolver.product.label}"

    @property
    def _counts(self) -> Shape:
        """Batch, bands, groups and panels."""
        convolver = self.convolver
        bands = ceil_div(self.target.shape[2], convolver.band.rows)
        return self.target.shape[0], bands, convolver.weights.shape[0], convolver.product.panels

    @property
    def tasks(self) -> int:
        batch, bands, groups, panels = self._counts
        return batch * bands * groups * panels

    def emit(self, k: Builder) -> None:
        batch, band, group, panel = k.unravel(k.task, *self._counts)
        rows = self.convolver.band.rows
        self.convolver.emit(
            k,
            k.task // self._counts[3],
            (batch, group, panel, band * rows),
            extent(k, band, rows, self.target.shape[2]),
            lambda place, _, value: self.target.store(k, place, value),
        )
