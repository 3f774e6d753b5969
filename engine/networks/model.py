"""A network's graph, with what must be known to use it as a classifier."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from engine.errors import EngineError
from engine.graph import Graph
from engine.nodes import Framing, Mean, Pooling
from engine.tensor import Array, Spec


@dataclass(frozen=True)
class Model:
    """Not yet compiled for any device."""

    name: str
    graph: Graph
    inputs: Mapping[str, Spec]
    """What `run` takes."""
    outputs: tuple[str, ...]
    """What `run` returns."""
    input_name: str
    """The tensor that the network sees."""
    logits_name: str
    probabilities_name: str | None = None
    """None for a network that is no classifier."""
    features: str | None = None
    labels: list[str] = field(default_factory=list)
    framing: Framing | None = None
    """None for a graph that does not start from a picture; `refusal` then says why."""
    refusal: EngineError | None = None
    adapt: Callable[[Array], Array] | None = None
    """From what `run` takes to the tensor `input_name`, where they differ."""
    open_batch: bool = False
    """Whether the first axis of every input and output is a batch of any length, whose members do not mix."""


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
