"""Scaled dot-product attention (Vaswani et al., 2017)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engine.nodes.base import Op, Weights, require
from engine.tensor import Array, Shape, Spec


@dataclass(frozen=True)
class Attention(Op):
    """`softmax(scale * Q K^T) V` for each head. The inputs are the queries, keys and values.

    Each is (batch, channels, ...), with its tokens on the remaining axes and its heads side by side in the channels.
    Left out, `scale` is one over the root of a head's channels.
    """

    heads: int = 1
    scale: float | None = None
    arity = 3

    def scale_for(self, query: Shape) -> float:
        return (query[1] // self.heads) ** -0.5 if self.scale is None else self.scale

    def shape(self, *inputs: Shape) -> Shape:
        query, key, value = inputs
        require(min(map(len, inputs)) >= 3, "its inputs need a batch, channels and tokens")
        fits = query[:2] == key[:2] and (key[0], *key[2:]) == (value[0], *value[2:])
        require(fits, f"queries {query}, keys {key} and values {value} do not fit together")
        divides = self.heads >= 1 and query[1] % self.heads == 0 and value[1] % self.heads == 0
        require(divides, f"{query[1]} and {value[1]} channels do not both split into {self.heads} heads")
        return query[0], value[1], *query[2:]

    def flops(self, inputs: Sequence[Spec], output: Spec) -> int:
        return 2 * (inputs[0].size + output.size) * math.prod(inputs[1].shape[2:])

    def compute(self, inputs: Sequence[Array], weights: Weights) -> Array:
        query, key, value = (x.reshape(len(x), self.heads, x.shape[1] // self.heads, -1) for x in inputs)
        scores = key.swapaxes(2, 3) @ query * self.scale_for(inputs[0].shape)
        powers = np.exp(scores - scores.max(2, keepdims=True))
        result = value @ (powers / powers.sum(2, keepdims=True))
        return np.asarray(result.reshape(self.shape(*(x.shape for x in inputs))))
