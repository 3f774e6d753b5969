"""Tensors that are known before any run."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from engine.tensor import Array, Shape
from engine.weights import Weight


@dataclass(frozen=True)
class Constant:
    stored: Weight
    dtype: np.dtype[Any]

    @staticmethod
    def of(values: Any) -> "Constant":
        array = np.asarray(values)
        if array.dtype.kind in "OSU":
            raise ValueError("it holds text")
        return Constant(Weight.of(array), array.dtype)

    @property
    def shape(self) -> Shape:
        return self.stored.shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def values(self) -> Array:
        return self.stored.load()

    @cached_property
    def weight(self) -> Weight:
        """In float32, whatever the file keeps."""
        if self.dtype == np.float32:
            return self.stored
        return Weight.derive("float32", self.shape, lambda values: values.astype(np.float32), self.stored)


def derived(recipe: object, shape: Shape, make: Callable[..., Any], *sources: Weight) -> Weight:
    """A float32 weight made from others when it is needed, and broadcast to `shape`."""

    def load(*arrays: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.array(np.broadcast_to(make(*arrays), shape), np.float32, order="C")

    return Weight.derive(("imported", recipe), shape, load, *sources)


def filled(shape: Shape, value: float) -> Weight:
    return derived(("filled", value), shape, lambda: value)
