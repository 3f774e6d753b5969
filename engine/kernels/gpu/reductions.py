"""Means, softmax and layer normalisation, with each line shared among the members of a team."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from engine.kernels import effects
from engine.kernels.functions import sqrt
from engine.kernels.gpu.teams import Teamwork, member, pool, team
from engine.kernels.language import Builder, Int, Value, Variable
from engine.kernels.machine import ceil_div
from engine.kernels.reductions import Linewise, Reduce


def reduced_axes(kernel: Reduce | Linewise) -> list[int]:
    if isinstance(kernel, Linewise):
        return [kernel.axis]
    return [axis for axis, side in enumerate(kernel.source.shape) if side != kernel.target.shape[axis]]


@dataclass(frozen=True)
class Shared(Teamwork):
    """A team has `lines` tasks of `kernel`, and cuts each into `parts`."""

    kernel: Reduce | Linewise
    lines: int
    parts: int

    @property
    def label(self) -> str:
        return f"{self.kernel.label} split {self.parts}"

    @property
    def members(self) -> int:
        return self.lines * self.parts

    @property
    def teams(self) -> int:
        return ceil_div(self.kernel.tasks, self.lines)

    def emit(self, k: Builder) -> None:
        kernel, grid, axes = self.kernel, self.kernel.grid, reduced_axes(self.kernel)
        sides = [kernel.source.shape[axis] for axis in axes]
        part, own = k.unravel(member(k), self.parts, self.lines)
        task = team(k) * self.lines + own
        k.task = k.min(task, kernel.tasks - 1)  # A member with no line must still come to each barrier.
        with grid.each(k) as line:

            def at(index: Int) -> list[Int]:
                moved = dict(zip(axes, k.unravel(index, *sides), strict=True))
                return [moved.get(axis, place) for axis, place in enumerate(line)]

            def reduce(op: str, f: Callable[[Value], Value]) -> Value:
                total = Variable(k.constant(0.0 if op == "add" else -math.inf, grid.lanes))
                with k.loop(math.prod(sides), part, self.parts) as index:
                    total.value = k.combine(op, f(kernel.read(k, at(index))), total.value)
                return pool(k, op, [total.value], self.parts, self.lines)()[0]

            def write(place: list[Int], value: Value) -> None:
                kernel.target.store(k, place, effects.apply(kernel.after, value, place, grid.axis), grid.axis)

            if isinstance(kernel, Linewise):
                normalise = kernel.normaliser(k, reduce)
                with k.when(task < kernel.tasks), k.loop(sides[0], part, self.parts) as index:
                    write(at(index), normalise(kernel.read(k, at(index))))
                return
            kind = kernel.kind
            result = reduce("max" if kind == "max" else "add", lambda x: x * x if kind == "l2" else x)
            with k.when(task < kernel.tasks), k.when(part < 1):
                result = result * (1 / math.prod(sides) if kind in ("average", "l2") else 1)
                write(line, sqrt(result) if kind == "l2" else result)
