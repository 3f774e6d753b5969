"""A network's graph, with what must be known to use it as a classifier."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from engine.errors import EngineError
from engine.graph import Graph
from engine.labels import Classes
from engine.nodes import Attention, Framing, LayerNormalization, Mean, Pooling
from engine.tensor import Array, Shape, Spec


@dataclass(frozen=True)
class Model:
    """Not yet compiled for any device."""

    name: str
    graph: Graph
    inputs: Mapping[str, Spec]
    """What `run` takes."""
    outputs: tuple[str, ...]
    """The graph's outputs that `run` reads."""
    input_name: str
    """The tensor that the network sees."""
    logits_name: str
    probabilities_name: str | None = None
    """None for a network that is no classifier."""
    features: str | None = None
    classes: Classes = field(default_factory=lambda: Classes([], []))
    activation: str | None = None
    """What turns the output into probabilities: one of `ACTIVATIONS`."""
    framing: Framing | None = None
    """None for a graph that does not start from a picture; `refusal` then says why."""
    refusal: EngineError | None = None
    adapt: Callable[[Array], Array] | None = None
    """From what `run` takes to the tensor `input_name`, where they differ."""
    declared: Callable[[Mapping[str, Array]], list[Any]] | None = None
    """From `outputs` by name to what `run` returns, where they differ."""
    token_grid: Shape | None = None
    """A built-in transformer's rows and columns of patches. Its `features` are tokens, with the class token first."""
    batch: int = 1
    """How many pictures a classifier's graph takes at once. One picture is repeated to fill it."""
    open_batches: frozenset[str] = frozenset()
    """The inputs whose first side may have any length."""
    for_batch: Callable[[Mapping[str, int]], "Model"] | None = None
    """The file's own graph, with no picture or scores added, for those lengths of its open batches."""

    @property
    def labels(self) -> list[str]:
        return self.classes.names

    def batch_item(self, name: str) -> Spec:
        """An input, for one picture of a fixed batch."""
        spec = self.inputs[name]
        return Spec((1, *spec.shape[1:]), spec.dtype) if self.batch > 1 else spec


def last_feature_map(graph: Graph, logits: str) -> str | None:
    """The last tensor with height and width before the head, if a global mean reduces it."""
    node = graph[logits]
    while computed := [graph[source] for source in node.inputs if graph[source].inputs]:
        source = computed[0]
        if len(shape := source.spec.shape) == 4 and shape[2] * shape[3] > 1 and node.spec.size < source.spec.size:
            pooled = isinstance(node.op, Mean) or (isinstance(node.op, Pooling) and node.op.kind == "average")
            if not pooled or node.spec.size != shape[0] * shape[1]:
                return None
            while source.op.type in ("Profile", "Identity") and source.inputs:
                source = graph[source.inputs[0]]
            return source.name
        node = source
    return None


def last_tokens(graph: Graph) -> str | None:
    """The tokens that enter a built-in transformer's last block: the input of the norm before its last attention."""
    node = next((node for node in reversed(graph.nodes.values()) if isinstance(node.op, Attention)), None)
    while node is not None and not isinstance(node.op, LayerNormalization):
        node = graph[node.inputs[0]]
    return None if node is None else node.inputs[0]
