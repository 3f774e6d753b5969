"""A graph in which the compiler finds nothing to fuse, so that the profile has a row for every layer."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from engine import nodes
from engine.graph import Graph, Node
from engine.profile import Step
from engine.tensor import PICTURE, Array


class Unfused:
    """A tensor with two readers is always stored, so each gets one more: a view that nothing reads.

    Taps would stop fusion too, but also the reuse of memory and 8-bit storage, which would change each layer's time.
    """

    def __init__(self, graph: Graph) -> None:
        self.taps = {node.name for node in graph if isinstance(node.op, nodes.PictureResize)}
        """A second reader would part a picture's resize from its Normalize node, which could then not be fed."""
        self.graph, self._own = Graph(graph.name), graph
        passed_over = _inside_8_bit_layers(graph) | self.taps
        for node in graph:
            if isinstance(node.op, nodes.Mean | nodes.Pooling):
                # A mean is summed by the window that writes its input, whoever else reads that. A view parts them.
                node = replace(node, inputs=(self._view_of(node.inputs[0]),))
            self.graph.nodes[node.name] = node
            computed = node.spec != PICTURE and not isinstance(node.op, nodes.Identity | nodes.Const | nodes.Input)
            if computed and node.name not in passed_over:
                self._view_of(node.name)
        self._all: Sequence[Step] = ()
        self._shown: list[Step] = []
        self._rows: Array = np.zeros(0, np.intp)

    def rows(self, steps: Sequence[Step], ms: Array) -> tuple[Sequence[Step], Array]:
        """A run's rows, without those of the added nodes."""
        if steps is not self._all:
            self._all, self._rows = steps, np.flatnonzero([step.name in self._own for step in steps])
            self._shown = [steps[row] for row in self._rows.tolist()]
        return self._shown, ms[self._rows]

    def _view_of(self, source: str) -> str:
        name, spec = f"{source}.view", self._own[source].spec
        while name in self._own or name in self.graph:
            name += "_"
        self.graph.nodes[name] = Node(name, nodes.Reshape(spec.shape), (source,), spec, covers=(name,))
        return name


def _inside_8_bit_layers(graph: Graph) -> set[str]:
    """In `layer, activation, Quantize, Dequantize`, all but the last. Only whole does it write codes."""
    readers, inner = graph.readers(), set()
    for node in reversed(graph.nodes.values()):
        if isinstance(node.op, nodes.Quantize):
            inner.add(node.name)
        elif len(readers[node.name]) == 1 and not isinstance(node.op, nodes.Dequantize):
            (reader,) = readers[node.name]
            if isinstance(reader.op, nodes.Quantize | nodes.Activation) and reader.name in inner:
                inner.add(node.name)
    return inner
