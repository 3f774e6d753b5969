"""Heat maps for a vision transformer: the class token's last attention, weighted by its gradient (Chefer et al., 2021).

Only the class token reaches the logits, so the last block is differentiated for that one token. `einsum` stands in for
`@`, because the threads of BLAS would spin on the cores that the next frame needs.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from engine import nodes
from engine.errors import GraphError
from engine.graph import Graph
from engine.inspection.heat import Backward, GradCam, Rule, class_gradient, derivative_rule, normalised
from engine.networks.model import Model
from engine.tensor import Array, Shape, Spec


class AttentionHeat:
    """For the built-in transformers. `features` are the tokens that enter the last block, the class token first."""

    def __init__(self, graph: Graph, features: str, logits: str, grid: Shape) -> None:
        order = list(graph)
        if graph.meaningless:
            raise GraphError(f"no heat map for {graph.name} while a Dummy is in place")
        attention = next(node for node in reversed(order) if isinstance(node.op, nodes.Attention))
        assert isinstance(attention.op, nodes.Attention)
        qkv = graph[graph[attention.inputs[0]].inputs[0]]
        norm, width = graph[qkv.inputs[0]], graph[features].spec.shape[1]
        self._norm = partial(norm.op.compute, weights={role: w.load() for role, w in norm.weights.items()})
        self._weights = qkv.weights["weight"].load().reshape(3, attention.op.heads, -1, width)
        self._biases = qkv.weights["bias"].load().reshape(3, attention.op.heads, -1)
        self._scale = attention.op.scale_for((1, width))
        self._grid = grid

        self._features, self._attention, self._logits = features, attention.name, logits
        self._tail = Graph("class token")
        for name in (features, attention.name):
            self._tail.add(name, nodes.Input(Spec((1, width, 1, 1))), [], {})
        self._rules: dict[str, Rule | None] = {}
        """For each node after the attention, in order. None is for an addition."""
        for node in order[order.index(attention) + 1 : order.index(graph[logits]) + 1]:
            op = nodes.Identity() if isinstance(node.op, nodes.Slice) else node.op
            added = self._tail.add(node.name, op, node.inputs, node.weights)
            self._rules[node.name] = derivative_rule(self._tail, added)
            assert self._rules[node.name] is not None or op == nodes.Eltwise("add")

    def relevance(self, features: Array, index: int) -> Array:
        """For each head and token: its attention weight, times the derivative of the class's logit by that weight."""
        (w_query, w_key, w_value), (b_query, _, b_value) = self._weights, self._biases
        x = self._norm([features])[0, :, 0]
        query = np.einsum("hdc,c->hd", w_query, x[:, 0]) + b_query
        # The keys' bias adds the same to every score, so the softmax ignores it.
        scores = np.einsum("hc,ct->ht", np.einsum("hd,hdc->hc", query, w_key), x) * self._scale
        attention = nodes.Softmax(1).compute([scores], {})
        mixed = np.einsum("hdc,hc->hd", w_value, np.einsum("ht,ct->hc", attention, x)) + b_value
        gradient = self._gradient(features[..., :1], mixed.reshape(1, -1, 1, 1), index).reshape(mixed.shape)
        by_weight = np.einsum("hc,ct->ht", np.einsum("hd,hdc->hc", gradient, w_value), x)
        return np.asarray(attention * (by_weight + np.einsum("hd,hd->h", gradient, b_value)[:, None]))

    def __call__(self, features: Array, index: int) -> Array:
        """Rows by columns of patches, from 0 to 1."""
        with np.errstate(all="ignore"):
            return normalised(np.maximum(self.relevance(features, index), 0).sum(0)[1:].reshape(self._grid))

    def _gradient(self, token: Array, mixed: Array, index: int) -> Array:
        """At the attention's output for the class token."""
        values = {self._features: token, self._attention: mixed}
        backwards: dict[str, Backward] = {}
        for name, rule in self._rules.items():
            inputs = [values[source] for source in self._tail[name].inputs]
            values[name], backwards[name] = rule(*inputs) if rule else (inputs[0] + inputs[1], np.asarray)
        gradients = {self._logits: class_gradient(values[self._logits], index)}
        for name in reversed(self._rules):
            gradient = backwards[name](gradients[name])
            for source in self._tail[name].inputs:
                gradients[source] = gradients.get(source, 0) + gradient
        return gradients[self._attention]


HeatMapper = Callable[[Array, int], Array]
"""From the values of a network's `features` and a class's index to a map from 0 to 1."""


def heat_mapper(model: Model) -> HeatMapper:
    """The method that suits the network. One that has none is a `GraphError`."""
    if model.features is not None and model.token_grid is not None:
        return AttentionHeat(model.graph, model.features, model.logits_name, model.token_grid)
    return GradCam(model.graph, model.features, model.logits_name)
