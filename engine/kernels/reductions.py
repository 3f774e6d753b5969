"""Kernels that gather statistics along axes: means, softmax, and layer and local response normalisation."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property

from engine.kernels import effects
from engine.kernels.base import Grid
from engine.kernels.elementwise import Pointwise
from engine.kernels.functions import exp, log, sqrt
from engine.kernels.language import Builder, Int, Value, Variable
from engine.nodes import Normalization


@dataclass(frozen=True)
class Reduce(Pointwise):
    """The `max`, `average`, `sum` or `l2` over the axes where `target` has a side of 1 and `source` does not."""

    kind: str

    @cached_property
    def grid(self) -> Grid:
        return Grid.over(self.target, self.machine, self.source.size // self.target.size)

    def value(self, k: Builder, place: list[Int]) -> Value:
        op, neutral = ("max", -math.inf) if self.kind == "max" else ("add", 0.0)
        axes = [axis for axis, side in enumerate(self.source.shape) if side != self.target.shape[axis]]

        def over(axes: list[int], place: list[Int]) -> Value:
            # Each axis has a sum of its own, which keeps long sums accurate.
            if not axes:
                x = self.read(k, place)
                return x * x if self.kind == "l2" else x
            total = Variable(k.constant(neutral, self.grid.lanes))
            with k.loop(self.source.shape[axes[0]]) as index:
                inner = over(axes[1:], [*place[: axes[0]], index, *place[axes[0] + 1 :]])
                total.value = k.combine(op, inner, total.value)
            return total.value

        result = over(axes, place)
        if self.kind in ("average", "l2"):
            result = result * (self.target.size / self.source.size)
        return sqrt(result) if self.kind == "l2" else result


@dataclass(frozen=True)
class Linewise(Pointwise):
    """Each output depends on statistics of its whole line along `axis`.

    Vectors run along the line where that is contiguous, and else across neighbouring lines.
    """

    axis: int

    @cached_property
    def along(self) -> bool:
        return self.source.strides[self.axis] == 1 or self.source.size == self.source.shape[self.axis]

    @cached_property
    def grid(self) -> Grid:
        side = self.source.shape[self.axis]
        cost = 20 * side // (self.machine.lanes if self.along else 1) + 1
        return Grid.over(self.source.take(self.axis, range(1)), self.machine, cost, scalar=self.along)

    def normaliser(self, k: Builder, reduce: Callable[[str, Callable[[Value], Value]], Value]) -> Callable[..., Value]:
        """The function from input to output. `reduce(op, f)` gives `add` or `max` of `f` over the line."""
        raise NotImplementedError

    def emit(self, k: Builder) -> None:
        side = self.source.shape[self.axis]
        lanes, axis = (self.machine.lanes_for(side), self.axis) if self.along else (self.grid.lanes, self.grid.axis)
        step = lanes if self.along else 1
        whole = side // step * step
        with self.grid.each(k) as line:

            def at(index: Int) -> list[Int]:
                return [*line[: self.axis], index, *line[self.axis + 1 :]]

            def reduce(op: str, f: Callable[[Value], Value]) -> Value:
                total = Variable(k.constant(0.0 if op == "add" else -math.inf, lanes))
                with k.loop(whole, step=step) as index:
                    total.value = k.apply(op, f(self.source.load(k, at(index), lanes, axis)), total.value)
                if not self.along:
                    return total.value
                total = Variable(k.fold(op, total.value))
                with k.loop(side, whole) as index:
                    total.value = k.apply(op, f(self.source.load(k, at(index))), total.value)
                return total.value

            normalise = self.normaliser(k, reduce)
            with k.loop(side, step=step) as index:
                place = at(k.min(index, side - step))
                value = normalise(self.source.load(k, place, lanes, axis))
                self.target.store(k, place, effects.apply(self.after, value, place, axis), axis)


@dataclass(frozen=True)
class Softmax(Linewise):
    def normaliser(self, k: Builder, reduce: Callable[[str, Callable[[Value], Value]], Value]) -> Callable[..., Value]:
        peak = reduce("max", lambda x: x)
        share = 1 / reduce("add", lambda x: exp(x - peak))
        return lambda x: exp(x - peak) * share


@dataclass(frozen=True)
class LayerNorm(Linewise):
    epsilon: float

    def normaliser(self, k: Builder, reduce: Callable[[str, Callable[[Value], Value]], Value]) -> Callable[..., Value]:
        share = 1 / self.source.shape[self.axis]
        mean = reduce("add", lambda x: x) * share
        gain = 1 / sqrt(reduce("add", lambda x: (x - mean) * (x - mean)) * share + self.epsilon)
        return lambda x: (x - mean) * gain


@dataclass(frozen=True)
class LocalResponse(Pointwise):
    """The source comes with zeros around it, so the window needs no test of its bounds."""

    op: Normalization

    @cached_property
    def grid(self) -> Grid:
        return Grid.over(self.target, self.machine, 30)

    def value(self, k: Builder, place: list[Int]) -> Value:
        op, seen, middle = self.op, list(place), list(place)
        total = Variable(k.constant(0.0, self.grid.lanes))
        with ExitStack() as loops:
            for axis in op.axes:
                seen[axis] += loops.enter_context(k.loop(op.size))
                middle[axis] += (op.size - 1) // 2
            x = self.read(k, seen)
            total.value = k.fma(x, x, total.value)
        base = k.fma(total.value, op.alpha / op.size ** len(op.axes), op.bias)
        if op.beta == 0.75:  # Nearly every network's, and two roots cost less than a power.
            return self.read(k, middle) / (sqrt(base) * sqrt(sqrt(base)))
        return self.read(k, middle) * exp(log(base) * -op.beta)
