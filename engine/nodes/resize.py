"""Resizing feature maps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engine.nodes import filters
from engine.nodes.base import Op, Weights, require
from engine.nodes.window import image_shape
from engine.tensor import Array, Shape


@dataclass(frozen=True)
class Resize(Op):
    """Gives sides of `int(side * scale)`, or `size` as (height, width). Edges clamp.

    `bicubic` is antialiased as in Pillow unless `antialias` says otherwise. `coordinates`, `rounding` and
    `cubic` are ONNX's attributes. Outputs are spread over the whole input unless `exact_scale`, with which
    they are `1 / scale` apart, as in ONNX.
    """

    policy: str = "bilinear"
    scale_width: float = 1.0
    scale_height: float = 1.0
    size: tuple[int, int] | None = None
    coordinates: str = "half_pixel"
    rounding: str = "round_prefer_ceil"
    antialias: bool | None = None
    cubic: float = -0.5
    exclude_outside: bool | None = None
    exact_scale: bool = False

    def shape(self, *inputs: Shape) -> Shape:
        for value, choices in (
            (self.policy, filters.POLICIES),
            (self.coordinates, filters.COORDINATES),
            (self.rounding, filters.ROUNDINGS),
        ):
            require(value in choices, f"{value!r} is not one of {', '.join(choices)}")
        require(math.isfinite(self.scale_width + self.scale_height), "the scales must be finite")
        batch, channels, height, width = image_shape(inputs[0])
        return (
            batch,
            channels,
            *(self.size or (int(height * self.scale_height), int(width * self.scale_width))),
        )

    def filter(self, source: Shape, axis: int) -> filters.Filter:
        """The tables for axis 2 or 3."""
        size, new_size = source[axis], self.shape(source)[axis]
        scale = (self.scale_height, self.scale_width)[axis - 2] if self.exact_scale else new_size / size
        return self.sampling(filters.centres(np.arange(new_size), size, new_size, scale, self.coordinates), size, scale)

    def sampling(self, middles: Array, size: int, scale: float) -> filters.Filter:
        """The tables for outputs that lie at those places on a side of `size`."""
        if self.policy == "nearest":
            return filters.nearest(middles, size, self.rounding)
        antialias = self.policy == "bicubic" if self.antialias is None else self.antialias
        stretch = 1 / scale if self.policy == "area" or (antialias and scale < 1) else 1
        clamp = not (antialias if self.exclude_outside is None else self.exclude_outside)
        return filters.weighted(self.policy, middles, size, stretch, cubic=self.cubic, clamp=clamp)

    def compute(self, inputs: Sequence[Array], weights: Weights) -> Array:
        x = inputs[0]
        return self.filter(x.shape, 2).apply(self.filter(x.shape, 3).apply(x, 3), 2)
