"""Layers that exporters write in pieces. Each is recognised when its last piece arrives."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from engine.graph import Node
from engine.networks.imported.builder import Builder, Value
from engine.networks.imported.constants import filled
from engine.nodes import Activation, ChannelShuffle, Const, Eltwise, LayerNormalization, Mean, Op, Reshape, Softmax
from engine.tensor import Array, Shape

_FAR = np.geomspace(8, 1e38, 40)
_PROBE = np.concatenate([-_FAR, np.linspace(-8, 8, 257), _FAR])
with np.errstate(over="ignore"):
    _CURVES = {
        kind: Activation(kind).compute([_PROBE], {})
        for kind in ("silu", "hard_swish", "gelu", "gelu_tanh", "hard_sigmoid", "relu6")
    }
_MOST_PIECES = 16


def recognised(b: Builder, x: Value) -> Value:
    """`x`, from one node if it is the end of an activation, a layer norm or a softmax in pieces."""
    for find in (_activation, _layer_norm, _softmax):
        if found := find(b, x.node):
            op, source = found
            shapes = op.weight_shapes(source.spec.shape)
            weights = {role: filled(shape, float(role == "weight")) for role, shape in shapes.items()}
            return replace(x, node=b.instead(x.node, op, source, **weights))
    return x


def _activation(b: Builder, last: Node) -> tuple[Op, Node] | None:
    """Exporters order and group the pieces in many ways, so it is the curve that they draw that is compared."""
    pieces = [last]
    for node in pieces:
        if isinstance(node.op, Activation | Eltwise) and len(pieces) < _MOST_PIECES:
            pieces += [source for source in b.sources(node) if all(source is not known for known in pieces)]
    names = {node.name for node in pieces}

    def curve(node: Node, known: dict[str, Array | None]) -> Array | None:
        if node.name not in known:
            known[node.name] = None
            if node.name in names and isinstance(node.op, Activation | Eltwise):
                inputs = [found for source in b.sources(node) if (found := curve(source, known)) is not None]
                if len(inputs) == len(node.inputs):
                    known[node.name] = node.op.compute(inputs, {})
        return known[node.name]

    with np.errstate(all="ignore"):
        for root in pieces[1:]:
            if last.inputs != (root.name,) and (drawn := curve(last, {root.name: _PROBE})) is not None:
                for kind, expected in _CURVES.items():
                    if (np.abs(drawn - expected) <= 2e-6 * (1 + np.abs(expected))).all():
                        return Activation(kind), root
    return None


def _before(b: Builder, node: Node | None, test: Callable[[Op], object]) -> Node | None:
    """A node's first input, if the node passes the test."""
    return b.sources(node)[0] if node is not None and test(node.op) else None


def _kind(kind: str) -> Callable[[Op], bool]:
    return lambda op: isinstance(op, Activation | Eltwise) and op.kind == kind


def _quotient(b: Builder, node: Node) -> tuple[Node, Node] | tuple[None, None]:
    """The two sides of `a / b`, which may be written `a * (1 / b)`."""
    if node.op == Eltwise("div"):
        return b.sources(node)[0], b.sources(node)[1]
    if node.op == Eltwise("mul"):
        for above, other in (b.sources(node), b.sources(node)[::-1]):
            one = _before(b, other, _kind("div"))
            if one and isinstance(one.op, Const) and one.spec.size == 1 and one.weights["value"].load() == 1:
                return above, b.sources(other)[1]
    return None, None


def _one_axis(op: Op) -> bool:
    return isinstance(op, Mean) and len(op.axes) == 1


def _layer_norm(b: Builder, last: Node) -> tuple[Op, Node] | None:
    """`(x - mean(x)) / sqrt(mean((x - mean(x)) ** 2) + epsilon)`"""
    centred, deviation = _quotient(b, last)
    shifted = _before(b, deviation, _kind("sqrt"))
    variance = _before(b, shifted, _kind("linear"))
    if not (centred and shifted and variance) or centred.op != Eltwise("sub") or last.spec != centred.spec:
        return None
    x, mean = b.sources(centred)
    squared = _before(b, _before(b, variance, _one_axis), _kind("square"))
    if squared is not centred or mean.op != variance.op or mean.inputs != (x.name,):
        return None
    assert isinstance(shifted.op, Activation) and isinstance(mean.op, Mean)
    factor, epsilon = shifted.op.parameters
    return (LayerNormalization(mean.op.axes[0], epsilon), x) if factor == 1 else None


def _softmax(b: Builder, last: Node) -> tuple[Op, Node] | None:
    """`exp(x) / sum(exp(x))`, where the sum is a mean times the count."""
    powers, total = _quotient(b, last)
    x, mean = _before(b, powers, _kind("exp")), _before(b, total, _kind("linear"))
    if not (x and mean and total) or _before(b, mean, _one_axis) is not powers or last.spec != x.spec:
        return None
    assert isinstance(total.op, Activation) and isinstance(mean.op, Mean)
    (axis,) = mean.op.axes
    return (Softmax(axis), x) if total.op.parameters == (x.spec.shape[axis], 0) else None


def shuffled(b: Builder, x: Value, shape: Shape) -> Value | None:
    """`x` in that shape, if it is channels that were split into groups and had the two axes swapped."""
    swapped = [axis for axis, source in enumerate(x.order) if axis != source]
    if not isinstance(x.node.op, Reshape) or len(swapped) != 2 or swapped[1] != swapped[0] + 1:
        return None
    axis, split, source = swapped[0], x.node.spec.shape, b.through(Value.of(b.sources(x.node)[0]))
    if source.shape != shape or shape[: axis + 1] != (*split[:axis], math.prod(split[axis : axis + 2])):
        return None
    return b.apply(ChannelShuffle(split[axis]), source) if source.axis(axis) == 1 else None
