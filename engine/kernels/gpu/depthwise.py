"""Depthwise convolution and pooling on a GPU: a work-item has a few pixels of one row, for one vector of channels."""

import math
from dataclasses import dataclass, replace

from engine.ir.builder import INDEX, Builder, Int, Value
from engine.ir.sizes import ceil_div
from engine.ir.views import View, part_start
from engine.kernels.common import postops
from engine.kernels.common.depthwise import DepthwiseWeights, WindowKernel
from engine.kernels.common.machine import Machine
from engine.kernels.common.problems import Pool, WindowProblem
from engine.kernels.common.reductions import REDUCTIONS
from engine.tensor import Shape


@dataclass(frozen=True)
class TiledWindow(WindowKernel):
    """Neighbouring work-items have neighbouring channels, so every load is coalesced."""

    source: View

    @staticmethod
    def of(machine: Machine, problem: WindowProblem, pixels: int) -> "TiledWindow":
        source, target = problem.source, problem.target
        assert isinstance(source, View)
        filter: DepthwiseWeights | Pool
        if isinstance(problem.filter, Pool):
            filter = problem.filter
        else:
            filter = _by_tap(DepthwiseWeights.of(problem.filter, machine.lanes_for(target.shape[1])))
        size = source.shape[2], source.shape[3]
        return TiledWindow(
            machine, size, target, problem.axis_h, problem.axis_w, filter, problem.epilogue, pixels, source
        )

    @property
    def _counts(self) -> Shape:
        batch, channels, height, width = self.target.shape
        return batch, height, ceil_div(width, self.pixels), ceil_div(channels, self.lanes)

    @property
    def tasks(self) -> int:
        return math.prod(self._counts)

    def emit(self, k: Builder) -> None:
        source, (_, channels, _, width), lanes = self.source, self.target.shape, self.lanes
        batch, y, tile, vector = k.unravel(k.task, *self._counts)
        first, channel = part_start(k, tile, self.pixels, width), part_start(k, vector, lanes, channels)
        padded = self.axis_w.pad_begin > 0 or self.axis_w.input_extent(width) > self.size[1]
        padding = REDUCTIONS[self.filter.kind].identity if isinstance(self.filter, Pool) else 0.0

        def read(row: Int, column: Int) -> Value:
            if isinstance(column, int) or not padded:
                return source.load(k, (batch, channel, row, column), lanes)
            inside = k.clamp(k.value(column, INDEX), 0, self.size[1] - 1)
            return k.select(inside.equals(column), source.load(k, (batch, channel, row, inside), lanes), padding)

        for i, value in enumerate(self._tile(k, read, vector, y, first, self.pixels)):
            place = batch, channel, y, first + i
            self.target.store(k, place, postops.apply(self.epilogue, value, place))


def _by_tap(filter: DepthwiseWeights) -> DepthwiseWeights:
    """The same weights, stored with the channels innermost, so that their loads are coalesced too."""
    vectors, taps, lanes = filter.weights.shape
    assert filter.weights.storage.weight is not None
    stored = View.constant("by tap", (taps, vectors, lanes), lambda w: w.swapaxes(0, 1), filter.weights.storage.weight)
    return replace(filter, weights=stored.permute((1, 0, 2)))
