"""Weights that are known by a fingerprint and read only when their values are needed."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from engine.errors import InputError
from engine.tensor import Accessor, Array, Shape, Spec, Tensor

# Vectors such as batch-norm statistics feed several derived weights, so they are read once and kept.
_LARGEST_KEPT = 16384


def digest(*parts: object) -> str:
    """A short hash of values whose `repr` says all about them."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


class Quantization(NamedTuple):
    """Of a layer's weight that its file stores in 8 bits: each value is `(code - zero_point) * scale`.

    The codes are signed. Those of a file that stores them unsigned, and their zero points, are less by 128.
    """

    scales: Array
    """One for each output channel, which is the weight's first axis."""
    zero_points: Array


@dataclass(frozen=True)
class Weight:
    """A constant array. Equal fingerprints mean equal values."""

    shape: Shape
    fingerprint: str
    load: Callable[[], Array] = field(repr=False, compare=False)
    quantization: Quantization | None = field(default=None, repr=False, compare=False, kw_only=True)
    """`load` gives the numbers all the same. A derived weight has none."""
    itemsize: int = field(default=4, repr=False, compare=False, kw_only=True)
    """The bytes of a value in its file. A derived weight has those of its first source."""

    @staticmethod
    def of(array: Array) -> "Weight":
        """A private copy, so that a later change to the array cannot disagree with the fingerprint."""
        values = np.array(array, order="C")
        values.flags.writeable = False
        content = hashlib.sha256(values.reshape(-1).view(np.uint8).data).hexdigest()
        return Weight(values.shape, digest(content, values.shape, values.dtype.str), lambda: values)

    @staticmethod
    def read(name: str, spec: Spec, source: "WeightSource") -> "Weight":
        """The weight that an array or an accessor gives, checked against `spec`."""
        if isinstance(source, Weight):
            if source.shape != spec.shape:
                raise InputError(f"{name} must have shape {spec.shape}, not {source.shape}")
            return source
        if not isinstance(source, Accessor):
            spec.check(source, name)
            return Weight.of(source)

        def load() -> Array:
            tensor = Tensor(name, spec)
            if not source.access(tensor):
                raise InputError(f"the accessor of {name} gave no values")
            return tensor.array

        fingerprint = source.fingerprint(Tensor(name, spec))
        if fingerprint is None:
            return Weight.of(load())
        loader = cache(load) if spec.size <= _LARGEST_KEPT else load
        return Weight(spec.shape, digest(fingerprint, spec), loader, itemsize=source.itemsize(name))

    @staticmethod
    def derive(recipe: object, shape: Shape, make: Callable[..., Array], *sources: "Weight") -> "Weight":
        """`make` of the sources' values. `recipe` must tell this `make` from every other."""
        itemsize = sources[0].itemsize if sources else 4
        return Weight(
            shape, digest(recipe, shape, sources), lambda: make(*(s.load() for s in sources)), itemsize=itemsize
        )

    @staticmethod
    def quantized(codes: Array, scales: Array | float, zero_points: Array | int = 0) -> "Weight":
        """A layer's weight from 8-bit codes, with a scale and a zero point for all or for each output channel."""
        if codes.dtype not in (np.int8, np.uint8) or not np.all((np.asarray(scales) > 0) & np.isfinite(scales)):
            raise InputError("a quantised weight takes int8 or uint8 codes, and scales above 0")
        if not {np.shape(scales), np.shape(zero_points)} <= {(), codes.shape[:1]}:
            raise InputError(f"a weight of shape {codes.shape} takes one scale and zero point, or {len(codes)}")
        steps, zeros = np.full(len(codes), scales, np.float32), np.full(len(codes), zero_points, np.int32)
        numbers = Weight.of(((codes.T - zeros).astype(np.float32) * steps).T)
        return replace(numbers, quantization=Quantization(steps, zeros - 128 if codes.dtype == np.uint8 else zeros))

    @staticmethod
    def zeros(shape: Shape) -> "Weight":
        return Weight.derive("zeros", shape, lambda: np.zeros(shape, np.float32))

    def reshape(self, *shape: int) -> "Weight":
        return Weight.derive("reshape", shape, lambda values: values.reshape(shape), self)


WeightSource = Weight | Accessor | Array
