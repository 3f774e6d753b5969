"""The profile's rows, and the row to which each kernel's time is added."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from engine import nodes
from engine.compiler.fusion import Group
from engine.graph import Graph, Node
from engine.kernels.common.kernel import Kernel
from engine.profile import Step
from engine.tensor import PICTURE, Array

Lowered = Sequence[tuple[Group, Sequence[Kernel]]]


@dataclass
class Route:
    """The part of a program that a run executes: all of it, or what follows a picture's preprocessing."""

    first: int
    """The first kernel that runs."""
    steps: list[Step]
    """The first is the host's work on the inputs."""
    rows: Array
    """The index in `steps` of each kernel that runs."""

    def times(self, kernel_ms: Array) -> Array:
        """Each step's milliseconds."""
        return np.bincount(self.rows, kernel_ms, len(self.steps)).astype(np.float64, copy=False)


def routes(graph: Graph, lowered: Lowered) -> tuple[Route, dict[str, Route]]:
    """The route from the graph's inputs, and by its name the route from a Normalize node that is fed directly."""
    stages = graph.stages()

    def host_step(covered: Sequence[Node]) -> list[Step]:
        if not covered:
            return []
        step = Step.of(graph, stages, [node.name for node in covered], covered[0].name, "host")
        return [replace(step, on_host=True)]

    # A picture's row is named after its Crop, which is the work that the host does on it.
    crops = [node for node in graph if isinstance(node.op, nodes.Crop)]
    steps = host_step([*crops, *(node for node in graph.inputs if node.spec != PICTURE or not crops)])
    rows: list[int] = []
    for group, kernels in lowered:
        if not isinstance(group.last.op, nodes.Input | nodes.Const | nodes.Crop):
            label = " + ".join(dict.fromkeys(kernel.label for kernel in kernels)) or "no work"
            rows += [len(steps)] * len(kernels)
            steps.append(Step.of(graph, stages, group.covers, group.last.name, label))
    whole = Route(0, [*steps, *host_step(graph.outputs)], np.array(rows, np.intp))
    if (name := graph.preprocessed()) is None:
        return whole, {}
    row = next(row for row, step in enumerate(whole.steps) if step.output == name)
    first = int(np.searchsorted(whole.rows, row, "right"))
    fed = replace(whole.steps[row], name=name, fused=(), type="Input", kernel="host", flops=0, on_host=True)
    return whole, {name: Route(first, [fed, *whole.steps[row + 1 :]], whole.rows[first:] - row)}
