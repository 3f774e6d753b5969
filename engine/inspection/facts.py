"""What there is to know about one node: its attributes, shapes, types and weights."""

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from engine.graph import Graph
from engine.profile import stored_bytes
from engine.tensor import PICTURE, DataType, Shape, Spec
from engine.weights import Weight


class WeightFacts(NamedTuple):
    role: str
    shape: Shape
    bits: int
    bytes: int
    least: float
    most: float
    mean: float
    deviation: float
    zeros: float
    """The part of its values that are exactly 0."""


@dataclass(frozen=True)
class NodeFacts:
    name: str
    type: str
    attributes: dict[str, str]
    inputs: list[tuple[str, str]]
    """Each tensor's name, and its shape and type as text."""
    output: str
    flops: int
    weights: list[WeightFacts]


def node_facts(graph: Graph, name: str) -> NodeFacts:
    """It reads the node's weights, which may take a moment."""
    node = graph[name]
    values = {field.name: getattr(node.op, field.name) for field in fields(node.op)}
    attributes = {key: _text(value) for key, value in values.items() if value is not None and value != ()}
    inputs = [(source, _text(graph[source].spec)) for source in node.inputs]
    weights = [_weight_facts(role, weight) for role, weight in node.weights.items()]
    return NodeFacts(name, node.op.type, attributes, inputs, _text(node.spec), graph.flops(name), weights)


def _text(value: object) -> str:
    match value:
        case Spec() if value == PICTURE:
            return "a picture of any size"
        case Spec(dtype=dtype):
            return f"{value}{_scale(dtype)}"
        case DataType():
            return f"{value}{_scale(value)}"
        case float():
            return f"{value:.6g}"
    return str(getattr(value, "value", value))


def _scale(dtype: DataType) -> str:
    return f" (scale {dtype.scale:.4g}, zero point {dtype.offset})" if (dtype.scale, dtype.offset) != (1, 0) else ""


def _weight_facts(role: str, weight: Weight) -> WeightFacts:
    values, size = weight.load(), stored_bytes(weight)
    with np.errstate(all="ignore"):
        figures = values.min(), values.max(), values.mean(dtype=float), values.std(), np.mean(values == 0)
    return WeightFacts(role, weight.shape, 8 * size // values.size, size, *map(float, figures))
