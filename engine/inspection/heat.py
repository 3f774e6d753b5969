"""Grad-CAM (Selvaraju et al., 2017) with no autograd: the few nodes of a classifier's head have known derivatives."""

import math
from collections.abc import Callable

import numpy as np

from engine import nodes
from engine.errors import GraphError
from engine.graph import Graph, Node
from engine.nodes.base import Weights
from engine.tensor import Array

Backward = Callable[[Array], Array]
"""From the gradient at a node's output to that at its input."""

Rule = Callable[[Array], tuple[Array, Backward]]
"""From a node's input to its output and its `Backward`."""


class GradCam:
    """Heat maps at `features` for the classes of `logits`. A head with no closed form is a `GraphError`."""

    def __init__(self, graph: Graph, features: str | None, logits: str) -> None:
        if features is None:
            raise GraphError(f"{graph.name} has no feature map to draw a heat map on")
        if graph[features].spec.shape[0] > 1:
            raise GraphError(f"no heat map for {graph.name}: export it with a batch of 1, or an open one")
        self._head: list[Rule] = []
        node = graph[logits]
        while node.name != features:
            rule = derivative_rule(graph, node) if len(node.inputs) == 1 else None
            if rule is None:
                raise GraphError(f"no heat map for {graph.name}: its head holds {node.name!r} ({node.op.type})")
            self._head.insert(0, rule)
            node = graph[node.inputs[0]]

    def gradient(self, features: Array, index: int) -> Array:
        """Of class `index`'s logit, at each value of the NCHW feature map."""
        x, backwards = features, []
        for rule in self._head:
            x, backward = rule(x)
            backwards.append(backward)
        gradient = class_gradient(x, index)
        for backward in reversed(backwards):
            gradient = backward(gradient)
        return gradient

    def __call__(self, features: Array, index: int) -> Array:
        """Rows by columns of the feature map, from 0 to 1. All zero where nothing speaks for the class."""
        with np.errstate(all="ignore"):
            importance = self.gradient(features, index)[0].mean((1, 2))
            return normalised(np.maximum(np.einsum("c,chw->hw", importance, features[0]), 0))


def class_gradient(logits: Array, index: int) -> Array:
    """The gradient of a class's score at the logits."""
    gradient = np.zeros_like(logits)
    if gradient.size == 1:  # A single logit is positive for the second of two classes, and negative for the first.
        gradient.flat[0] = 1 if index else -1
    else:
        gradient.flat[index] = 1
    return gradient


def normalised(heat: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(np.nan_to_num(heat / heat.max()), np.float32)


def derivative_rule(graph: Graph, node: Node) -> Rule | None:
    op, source, shape = node.op, graph[node.inputs[0]].spec.shape, node.spec.shape
    weights = {role: weight.load() for role, weight in node.weights.items()}
    if isinstance(op, nodes.Identity | nodes.Flatten | nodes.Reshape):
        return lambda x: (x.reshape(shape), lambda g: g.reshape(source))
    if isinstance(op, nodes.Permute):
        return lambda x: (x.transpose(op.order), lambda g: g.transpose(np.argsort(op.order)))
    if isinstance(op, nodes.Activation | nodes.Scale):
        return lambda x: _elementwise(op, weights, x)
    if isinstance(op, nodes.LayerNormalization):
        return lambda x: _layer_norm(op, weights, x)
    if isinstance(op, nodes.Mean):
        return lambda x: _mean(op, x)
    if isinstance(op, nodes.Pooling) and op.kind != "l2" and _sees_all(op.window_axes(source), source):
        return (lambda x: _mean(op, x)) if op.kind == "average" else _maximum
    if isinstance(op, nodes.FullyConnected) or (
        type(op) is nodes.Convolution and op.groups == 1 and _sees_all(op.window_axes, source)
    ):
        matrix, bias = weights["weight"].reshape(shape[1], -1), weights.get("bias", 0)
        # einsum, not `@`: the threads of BLAS would spin on the cores that the next frame needs.
        return lambda x: (
            (np.einsum("oi,i->o", matrix, x.ravel()) + bias).reshape(shape),
            lambda g: np.einsum("oi,o->i", matrix, g.ravel()).reshape(source),
        )
    return None


def _sees_all(window_axes: tuple[nodes.window.WindowAxis, ...], source: tuple[int, ...]) -> bool:
    """Whether the window is the whole map and nothing more."""
    return all(s.kernel == s.span == side and not s.padded for s, side in zip(window_axes, source[2:], strict=True))


def _elementwise(op: nodes.Op, weights: Weights, x: Array) -> tuple[Array, Backward]:
    # A central difference in float64 is exact to float32, and needs no second table of activations.
    wide, step = x.astype(np.float64), 1e-6
    slope = (op.compute([wide + step], weights) - op.compute([wide - step], weights)) / (2 * step)
    return op.compute([x], weights).astype(np.float32), lambda g: (g * slope).astype(np.float32)


def _mean(op: nodes.Op, x: Array) -> tuple[Array, Backward]:
    axes = tuple(op.axes) if isinstance(op, nodes.Mean) else (2, 3)
    count = math.prod(x.shape[axis] for axis in axes)
    return x.mean(axes, keepdims=True), lambda g: np.broadcast_to(g / count, x.shape)


def _maximum(x: Array) -> tuple[Array, Backward]:
    largest = x.max((2, 3), keepdims=True)
    return largest, lambda g: g * (x == largest) / np.sum(x == largest, (2, 3), np.float32, keepdims=True)


def _layer_norm(op: nodes.LayerNormalization, weights: Weights, x: Array) -> tuple[Array, Backward]:
    axis = op.axis % x.ndim
    deviation = np.sqrt(x.var(axis, keepdims=True) + op.epsilon)
    unit = (x - x.mean(axis, keepdims=True)) / deviation

    def backward(g: Array) -> Array:
        g = g * weights["weight"].reshape(-1, *[1] * (x.ndim - 1 - axis))
        return np.asarray((g - g.mean(axis, keepdims=True) - unit * (g * unit).mean(axis, keepdims=True)) / deviation)

    return op.compute([x], weights), backward
