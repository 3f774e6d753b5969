"""Layers that exporters write in pieces. Each is recognised when its last piece arrives.

Exporters order and group the pieces in many ways, so they are known by what they compute from a probe.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from engine.graph import Node
from engine.importers.builder import Computed, GraphBuilder
from engine.importers.constants import derived
from engine.nodes import (
    Activation,
    Attention,
    ChannelShuffle,
    Const,
    Eltwise,
    LayerNormalization,
    MatMul,
    Mean,
    Op,
    Reshape,
    Scale,
    Softmax,
)
from engine.tensor import Array, Shape
from engine.weights import Weight

_FAR = np.geomspace(8, 1e38, 40)
_PROBE = np.concatenate([-_FAR, np.linspace(-8, 8, 257), _FAR])
with np.errstate(over="ignore"):
    _CURVES = {
        kind: Activation(kind).compute([_PROBE], {})
        for kind in ("silu", "hard_swish", "gelu", "gelu_tanh", "hard_sigmoid", "relu6")
    }
_MOST_PIECES = 64

Found = tuple[Op, Node, dict[str, Weight]]
"""The single node that replaces a pattern: its op, its input and its weights."""


def recognised(b: GraphBuilder, x: Computed) -> Computed:
    """`x`, recomputed by one node if it ends an activation, a layer norm or a softmax that is written in pieces."""
    with np.errstate(all="ignore"):
        found = _activation(b, x.node) or _layer_norm(b, x.node) or _softmax(b, x.node)
    return replace(x, node=b.instead(x.node, found[0], found[1], **found[2])) if found else x


def _pieces(b: GraphBuilder, last: Node, inside: Callable[[Node], bool]) -> dict[str, Node]:
    """The nearest nodes before `last` that are reached through nodes `inside`, nearest first."""
    pieces, pending = {last.name: last}, [last]
    for node in pending:
        if inside(node) and len(pieces) < _MOST_PIECES:
            pending += (new := [source for source in b.sources(node) if source.name not in pieces])
            pieces |= {source.name: source for source in new}
    return pieces


def _response(last: Node, root: Node, probe: Array, inside: Mapping[str, Node]) -> Array | None:
    """What `last` gives when `root` holds the probe. None if it depends on anything else."""

    @cache
    def values(name: str) -> Array | None:
        if name == root.name or name not in inside:
            return probe if name == root.name else None
        node = inside[name]
        inputs = [found for source in node.inputs if (found := values(source)) is not None]
        if len(inputs) < len(node.inputs):
            return None
        return node.op.compute(inputs, {role: weight.load() for role, weight in node.weights.items()})

    return values(last.name)


def _close(found: Array, expected: Array) -> bool:
    """Whether they are equal, allowing for constants that were rounded to float32."""
    return bool((np.abs(found - expected) <= 2e-6 * (1 + np.abs(expected))).all())


def _pointwise(node: Node) -> bool:
    return isinstance(node.op, Activation | Eltwise)


def _activation(b: GraphBuilder, last: Node) -> Found | None:
    if last.op == Eltwise("add") or not _pointwise(last):
        return None
    pieces = _pieces(b, last, _pointwise)
    inside = {name: node for name, node in pieces.items() if _pointwise(node)}
    for root in list(pieces.values())[1:]:
        if last.inputs != (root.name,) and (drawn := _response(last, root, _PROBE, inside)) is not None:
            for kind, expected in _CURVES.items():
                if _close(drawn, expected):
                    return Activation(kind), root, {}
    return None


def _layer_norm(b: GraphBuilder, last: Node) -> Found | None:
    """Recognises a layer norm: means along one axis, and one square root of a value plus epsilon."""
    pieces = _pieces(b, last, lambda node: _pointwise(node) or isinstance(node.op, Mean) or type(node.op) is Scale)
    radical = next((node for node in pieces.values() if node.op == Activation("sqrt")), None)
    mean = next((node.op for node in pieces.values() if isinstance(node.op, Mean)), None)
    shift, shape = radical and b.sources(radical)[0].op, last.spec.shape
    if mean is None or len(mean.axes) != 1 or not isinstance(shift, Activation) or len(shape) < 2:
        return None
    (axis,) = mean.axes
    op, side = LayerNormalization(axis, shift.parameters[1]), shape[axis]
    line = tuple(side if i == axis else 1 for i in range(len(shape)))
    inside = {
        name: node
        for name, node in pieces.items()
        if _pointwise(node)
        or node.op in (mean, Const(line), Const((1,) * len(shape)))
        or (node.op == Scale() and axis == 1)
    }
    # The probe has lines of zeros and of signs, which give the weights, and lines of noise, which check them.
    noise = np.random.default_rng(0).normal(0.3, 1, (9, side)) * np.logspace(-4, 4, 9)[:, None]
    lines = np.vstack([np.zeros(side), np.arange(side) % 2 * 2 - 1, noise])
    probe = np.concatenate([values.reshape(line) for values in lines], across := int(axis == 0))
    unit = op.compute([probe], {"weight": np.ones(side), "bias": np.zeros(side)})
    for root in (node for node in pieces.values() if node.spec == last.spec and node is not last):
        if (drawn := _response(last, root, probe, inside)) is not None and drawn.shape == probe.shape:
            bias = drawn.take([0], across)
            weight = (drawn.take([1], across) - bias) / unit.take([1], across)
            if _close(drawn, unit * weight + bias):
                weights = {"weight": weight, "bias": bias}
                return op, root, {role: Weight.of(w.ravel().astype(np.float32)) for role, w in weights.items()}
    return None


def _softmax(b: GraphBuilder, last: Node) -> Found | None:
    """`exp(x) / sum(exp(x))`, where the sum is a mean times the count."""
    if last.op != Eltwise("div"):
        return None
    powers, total = b.sources(last)
    if powers.op != Activation("exp") or not isinstance(total.op, Activation):
        return None
    (x,), (mean,) = b.sources(powers), b.sources(total)
    if not isinstance(mean.op, Mean) or len(mean.op.axes) != 1 or mean.inputs != (powers.name,):
        return None
    (axis,) = mean.op.axes
    return (Softmax(axis), x, {}) if total.op == Activation("linear", x.spec.shape[axis]) else None


def shuffled(b: GraphBuilder, x: Computed, shape: Shape) -> Computed | None:
    """`x` in that shape, if it is channels that were split into groups and had the two axes swapped."""
    swapped = [axis for axis, source in enumerate(x.order) if axis != source]
    if not isinstance(x.node.op, Reshape) or len(swapped) != 2 or swapped[1] != swapped[0] + 1:
        return None
    axis, split, source = swapped[0], x.node.spec.shape, b.through(Computed.of(b.sources(x.node)[0]))
    if source.shape != shape or shape[: axis + 1] != (*split[:axis], math.prod(split[axis : axis + 2])):
        return None
    return b.apply(ChannelShuffle(split[axis]), source) if source.axis(axis) == 1 else None


def attention(b: GraphBuilder, weights: Computed, value: Computed) -> Computed | None:
    """`weights @ value` as one Attention node, if `weights` is a softmax of a product, with any scale or bias."""
    softmax, rank = weights.node, len(weights.shape)
    if guarded := softmax.op == Activation("replace_nan", 0.0):
        (softmax,) = b.sources(softmax)
    if weights.moved or rank < 3 or softmax.op not in (Softmax(-1), Softmax(rank - 1)):
        return None
    product, scale, terms = _scores(b, b.sources(softmax)[0])
    if not isinstance(product.op, MatMul) or product.spec.shape != weights.shape:
        return None
    (query, query_scale), (key, key_scale) = (_unscaled_operand(b, node) for node in b.sources(product))
    batch = weights.shape[:-2]
    if any(shape[:-2] != batch for shape in (query.shape, key.shape, value.shape)):
        return None
    bias = _bias(b, terms, weights.shape) if terms else None
    # PyTorch's guard gives zeros for a query whose keys are all masked, which Attention does not.
    if terms and (bias is None or (guarded and _may_mask_a_row(bias))):
        return None
    heads, swapped = math.prod(batch[1:]), (*range(rank - 2), rank - 1, rank - 2)
    operands = query.transposed(swapped), key, value.transposed(swapped)
    inputs = [b.plain(b.reshape(x, (batch[0], -1, x.shape[-1]))) for x in operands]
    op = Attention(heads, scale * query_scale * key_scale)
    result = Computed.of(b.add(op, *inputs, *([bias] if bias else []), name=""))
    return b.reshape(result, (*batch, value.shape[-1], weights.shape[-2])).transposed(swapped)


class _Term(NamedTuple):
    """`factor * node` is added to the scores while they have that shape."""

    node: Node
    factor: float
    shape: Shape


def _scores(b: GraphBuilder, node: Node) -> tuple[Node, float, list[_Term]]:
    """What comes before any scales, reshapes and added terms, with its scale and those terms."""
    scale, terms = 1.0, list[_Term]()
    while len(terms) < _MOST_PIECES:
        node, factor = _unscaled(b, node)
        scale *= factor
        if isinstance(node.op, Reshape):
            (node,) = b.sources(node)
        elif node.op == Eltwise("add"):
            scores, term = sorted(b.sources(node), key=lambda x: (isinstance(x.op, Const), x.spec != node.spec))
            terms.append(_Term(term, scale, node.spec.shape))
            node = scores
        else:
            break
    return node, scale, terms


def _bias(b: GraphBuilder, terms: list[_Term], shape: Shape) -> Node | None:
    """The terms' sum, for scores of that shape as (batch, heads, queries, keys). Several must be constants."""
    whole = (shape[0], math.prod(shape[1:-2]), *shape[-2:])
    (node, factor, added_to), *others = terms
    sides = (1,) * (len(shape) - len(node.spec.shape)) + node.spec.shape
    if not others and factor == 1 and added_to == shape and math.prod(sides[1:-2]) in (1, whole[1]):
        sides = (sides[0], math.prod(sides[1:-2]), *sides[-2:])
        if isinstance(node.op, Const):
            return b.add(Const(sides), value=node.weights["value"].reshape(*sides))
        return b.plain(b.reshape(Computed.of(node), sides))
    if not all(isinstance(term.node.op, Const) for term in terms):
        return None
    recipe = [(term.factor, term.shape) for term in terms]

    def total(*values: Array) -> Array:
        parts = zip(values, recipe, strict=True)
        return np.asarray(sum(np.broadcast_to(x * factor, shape).reshape(whole) for x, (factor, shape) in parts))

    return b.add(Const(whole), value=derived(("bias", recipe), whole, total, *(t.node.weights["value"] for t in terms)))


def _may_mask_a_row(bias: Node) -> bool:
    return not isinstance(bias.op, Const) or bool(np.isneginf(bias.weights["value"].load()).all(-1).any())


def _unscaled_operand(b: GraphBuilder, node: Node) -> tuple[Computed, float]:
    """As `_unscaled`, for scales on either side of a transposition."""
    outer, after = _unscaled(b, node)
    x = b.through(Computed.of(outer))
    inner, before = _unscaled(b, x.node)
    return replace(x, node=inner), before * after


def _unscaled(b: GraphBuilder, node: Node) -> tuple[Node, float]:
    """The node before any multiplications by a constant, and their product."""
    scale = 1.0
    while isinstance(op := node.op, Activation) and op.kind == "linear" and op.parameters[1] == 0:
        node, scale = b.sources(node)[0], scale * op.parameters[0]
    return node, scale
