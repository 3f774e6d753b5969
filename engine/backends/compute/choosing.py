"""Lowering in which something other than the estimate may choose among each layer's schedules."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

import numpy as np

from engine.graph import Graph
from engine.kernels import schedules
from engine.kernels.base import Kernel
from engine.kernels.convolution import Layer
from engine.kernels.gpu import schedules as gpu_schedules
from engine.kernels.gpu.teams import Teamwork
from engine.kernels.lowering import lower
from engine.kernels.machine import Machine
from engine.kernels.program import Program
from engine.kernels.schedules import Choice, Sliding
from engine.kernels.views import View

Pick = Callable[[list[Choice]], list[Kernel]]
"""Takes a layer's choices, the one with the best estimate first."""


def first(choices: list[Choice]) -> list[Kernel]:
    return choices[0].make()


def varied() -> Pick:
    """For the self-check: each layer takes the most elaborate kind of kernel that none before it took."""
    seen: set[str] = set()

    def pick(choices: list[Choice]) -> list[Kernel]:
        made = [choice.make() for choice in choices]
        kinds = [re.sub(r"\d", "", kernels[0].label) for kernels in made]
        kind = max(kinds, key=lambda kind: 0 if kind in seen else len(kind))
        seen.add(kind)
        return made[kinds.index(kind)]

    return pick


def lower_with(graph: Graph, kept: Collection[str], machine: Machine, pick: Pick = first) -> Program:
    picking = _Picking(pick)
    program = lower(graph, kept, machine, picking)
    if machine.gpu:
        for place, kernel in enumerate(program.kernels):
            if not isinstance(kernel, Teamwork):
                (program.kernels[place],) = picking.among(gpu_schedules.kernel_choices(kernel))
        for route in (program.whole, *program.shortcuts.values()):
            # A step is labelled by its first kernel, which may just have been replaced.
            for row, place in zip(*np.unique(route.rows, return_index=True), strict=True):
                route.steps[row] = replace(route.steps[row], kernel=program.kernels[route.first + place].label)
    return program


@dataclass(frozen=True)
class _Picking:
    pick: Pick

    def convolution(self, machine: Machine, layer: Layer, target: View) -> list[Kernel]:
        return self.among((gpu_schedules if machine.gpu else schedules).convolution_choices(machine, layer, target))

    def window(self, machine: Machine, sliding: Sliding) -> list[Kernel]:
        return self.among((gpu_schedules if machine.gpu else schedules).window_choices(machine, sliding))

    def among(self, choices: Iterable[Choice]) -> list[Kernel]:
        return self.pick(sorted(choices, key=lambda choice: choice.cycles))
