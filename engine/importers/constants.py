"""Tensors that are known before any run."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from engine.nodes import Permute
from engine.nodes.base import require, resolve_axis
from engine.tensor import F32, Array, Shape, Spec
from engine.weights import Quantization, Weight


class Coding(NamedTuple):
    """How a file stores a constant in signed 8-bit codes: with one scale and zero point, or one for each on `axis`."""

    scales: Array
    zero_points: Array
    axis: int


@dataclass(frozen=True)
class Constant:
    stored: Weight
    dtype: np.dtype[Any]
    coding: Coding | None = field(default=None, compare=False)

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
        stored = replace(self.stored, itemsize=self.dtype.itemsize)
        return Weight.derive("float32", self.shape, lambda values: values.astype(np.float32), stored)

    @property
    def filters(self) -> Weight:
        """As the weight of a layer whose output channels are the first axis, with its quantisation if it has one."""
        if self.coding is None or (self.coding.scales.size > 1 and self.coding.axis != 0):
            return self.weight
        each = (np.array(np.broadcast_to(values, self.shape[:1])) for values in self.coding[:2])
        return replace(self.weight, quantization=Quantization(*each))

    def dequantized(self, scales: Array, zero_points: Array, axis: int = 0) -> "Constant":
        """The numbers that these codes stand for."""
        scales, zero_points = np.broadcast_arrays(scales.astype(np.float32).ravel(), zero_points.astype(int).ravel())
        along: Shape = ()
        if scales.size != 1:
            axis = resolve_axis(axis, len(self.shape))
            require(scales.size == self.shape[axis], f"{scales.size} scales do not fit shape {self.shape}")
            along = (-1, *[1] * (len(self.shape) - 1 - axis))
        parameters = (Weight.of(values.astype(np.float32).reshape(along)) for values in (scales, zero_points))
        weight = derived("dequantized", self.shape, lambda q, scale, zero: (q - zero) * scale, self.weight, *parameters)
        signed = zero_points - (128 if self.dtype == np.uint8 else 0)
        usable = ((scales > 0) & np.isfinite(scales) & (signed >= -128) & (signed < 128)).all()
        is_coded = self.dtype in (np.int8, np.uint8) and usable
        return Constant(weight, F32.numpy, Coding(scales, signed.astype(np.int32), axis) if is_coded else None)

    def transposed(self, order: Sequence[int]) -> "Constant":
        """In float32."""
        order, coding = tuple(order), self.coding
        shape = Permute(order).infer(Spec(self.shape)).shape
        if coding is not None and coding.scales.size > 1:
            coding = coding._replace(axis=order.index(coding.axis))
        weight = derived(("transposed", order), shape, lambda values: values.transpose(order), self.weight)
        return Constant(weight, F32.numpy, coding)


def derived(recipe: object, shape: Shape, make: Callable[..., Any], *sources: Weight) -> Weight:
    """A float32 weight made from others when it is needed, and broadcast to `shape`."""

    def load(*arrays: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.array(np.broadcast_to(make(*arrays), shape), np.float32, order="C")

    return Weight.derive(("imported", recipe), shape, load, *sources)


def reshaped_filters(weight: Weight, *sides: int) -> Weight:
    """With those sides after the output channels, and the same quantisation."""
    return replace(weight.reshape(weight.shape[0], *sides), quantization=weight.quantization)


def filled(shape: Shape, value: float) -> Weight:
    return derived(("filled", value), shape, lambda: value)
