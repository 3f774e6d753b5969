"""Depthwise convolution and pooling: the CPU's window, cut so that a work-item has a few pixels of one vector."""

import math
from dataclasses import dataclass, replace

from engine.kernels import effects
from engine.kernels.convolution import Layer
from engine.kernels.language import INDEX, Builder, Int, Value
from engine.kernels.machine import Machine, ceil_div
from engine.kernels.schedules import Sliding
from engine.kernels.views import View, part_start
from engine.kernels.windows import Filter, Pool, Window
from engine.tensor import Shape


@dataclass(frozen=True)
class Patch(Window):
    """Neighbouring tasks have neighbouring channels, so every load is coalesced."""

    @staticmethod
    def of(machine: Machine, sliding: Sliding, pixels: int) -> "Patch":
        source, target, action = sliding.source, sliding.target, sliding.action
        assert isinstance(source, View)
        own = _by_tap(Filter.of(action, machine.lanes_for(target.shape[1]))) if isinstance(action, Layer) else action
        size = source.shape[2], source.shape[3]
        return Patch(machine, source, size, target, sliding.down, sliding.across, own, sliding.after, 1, 1, pixels)

    @property
    def _counts(self) -> Shape:
        batch, channels, height, width = self.target.shape
        return batch, height, ceil_div(width, self.pixels), ceil_div(channels, self.lanes)

    def emit(self, k: Builder) -> None:
        source, (_, channels, _, width), lanes = self.source, self.target.shape, self.lanes
        assert isinstance(source, View)
        batch, y, tile, vector = k.unravel(k.task, *self._counts)
        first, channel = part_start(k, tile, self.pixels, width), part_start(k, vector, lanes, channels)
        padded = self.across.before or self.across.reach(width) > self.size[1]
        padding = -math.inf if isinstance(self.action, Pool) and self.action.kind == "max" else 0.0

        def read(row: Int, column: Int) -> Value:
            if isinstance(column, int) or not padded:
                return source.load(k, (batch, channel, row, column), lanes)
            inside = k.clamp(k.value(column, INDEX), 0, self.size[1] - 1)
            return k.select(inside.equals(column), source.load(k, (batch, channel, row, inside), lanes), padding)

        for i, value in enumerate(self._tile(k, read, vector, y, first, self.pixels)):
            place = batch, channel, y, first + i
            self.target.store(k, place, effects.apply(self.after, value, place))

    def _share(self, k: Builder, pool: Pool, y: Int, first: Int, i: Int) -> Value:
        """Any tile may lie at an edge."""
        return super()._share(k, pool, y, 0, first + i)  # type: ignore[arg-type]


def _by_tap(action: Filter) -> Filter:
    vectors, taps, lanes = action.weights.shape
    assert action.weights.storage.weight is not None
    turned = View.constant("by tap", (taps, vectors, lanes), lambda w: w.swapaxes(0, 1), action.weights.storage.weight)
    return replace(action, weights=turned.permute((1, 0, 2)))
