"""A graph in which the compiler finds nothing to fuse, so that the profile has a row for every layer."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from engine import nodes
from engine.graph import Graph
from engine.profile import Step
from engine.tensor import PICTURE, Array


class Unfused:
    """A tensor with two readers is always stored, so one Dummy reads them all.

    Taps would stop fusion too, but also the reuse of memory, and each layer would then be timed on a cold cache.
    """

    def __init__(self, graph: Graph) -> None:
        self.taps = {node.name for node in graph if isinstance(node.op, nodes.PictureResize)}
        """A second reader would part a picture's resize from its Normalize node, which could then not be fed."""
        self.graph, self._own = Graph(graph.name), graph
        inner = _inside_8_bit_layers(graph)
        for node in graph:
            if isinstance(node.op, nodes.Mean | nodes.Pooling) and node.inputs[0] not in inner:
                # A mean is summed by the window that writes its input, whoever else reads that. A view parts them.
                view = nodes.Reshape(graph[node.inputs[0]].spec.shape)
                node = replace(
                    node, inputs=(self.graph.add(graph.unused(f"{node.name}.input"), view, node.inputs).name,)
                )
            self.graph.nodes[node.name] = node
        layers = (n for n in graph if n.spec != PICTURE and not isinstance(n.op, nodes.Identity | nodes.Const))
        stored = [node.name for node in layers if node.name not in inner and node.name not in self.taps]
        self.graph.add(self.graph.unused("unfused"), nodes.Dummy((1,)), stored)
        self._all: Sequence[Step] = ()
        self._shown: list[Step] = []
        self._rows: Array = np.zeros(0, np.intp)

    def rows(self, steps: Sequence[Step], ms: Array) -> tuple[Sequence[Step], Array]:
        """A run's rows, without those of the added nodes."""
        if steps is not self._all:
            self._all, self._rows = steps, np.flatnonzero([step.name in self._own for step in steps])
            self._shown = [steps[row] for row in self._rows.tolist()]
        return self._shown, ms[self._rows]


def _inside_8_bit_layers(graph: Graph) -> set[str]:
    """The float tensors of Dequantize, layer, activation, Quantize. Storing one would make the layer run in float."""
    readers, inner = graph.readers(), set()
    for node in reversed(graph.nodes.values()):
        if isinstance(node.op, nodes.Dequantize):
            inner.add(node.name)
        elif len(readers[node.name]) == 1 and not isinstance(node.op, nodes.Quantize):
            (reader,) = readers[node.name]
            if isinstance(reader.op, nodes.Quantize) or (
                isinstance(reader.op, nodes.Activation) and reader.name in inner
            ):
                inner.add(node.name)
    return inner
