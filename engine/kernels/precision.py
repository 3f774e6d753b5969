"""The arithmetic of a matrix product. Each multiply-add takes a word of activations and a vector of words."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from engine.kernels.functions import ROUNDER
from engine.kernels.language import Buffer, Builder, Value
from engine.kernels.machine import Machine
from engine.tensor import Array


@dataclass(frozen=True)
class Precision:
    """Plain float32. A narrower kind scales each channel's weights once, and activations as they are staged."""

    name: ClassVar[str] = "f32"
    element: ClassVar[str] = "float32"
    word: ClassVar[str] = "float32"
    total: ClassVar[str] = "float32"
    depth: ClassVar[int] = 1
    """Terms of a sum in one word."""
    breadth: ClassVar[int] = 1
    """Vectors of outputs whose sums share one register."""
    patience: ClassVar[int | None] = None
    """Words after which a running sum must move to float32."""

    @property
    def scaled(self) -> bool:
        return self.element != "float32"

    @property
    def size(self) -> int:
        """Bytes in an operand."""
        return 4 // (self.depth * self.breadth)

    @property
    def largest(self) -> float:
        """What the largest activation is scaled to."""
        return 1.0

    def gains(self, weights: Array) -> Array:
        """What each row of weights is multiplied by."""
        return np.ones(weights.shape[:-1], np.float32)

    def round(self, weights: Array) -> Array:
        return weights.astype(self.element, copy=False)

    def code(self, x: Value, gain: Value) -> Value:
        return (x * gain).to(self.element)

    def load(self, buffer: Buffer, word: int) -> Value:
        return buffer.load(word)

    def multiply_add(self, a: Value, w: Value, total: Value) -> Value:
        return a.builder.fma(a, w, total)


@dataclass(frozen=True)
class Int16(Precision):
    """Pairs of int16 into int32 sums. `sum(|w|) * largest < 2**31` for each channel, so no input can overflow."""

    terms: int
    name, element, word, total, depth = "i16", "int16", "int32", "int32", 2

    @property
    def largest(self) -> float:
        # Shares the bits between activations and weights. Over the built-in networks, 4 to 8 gives the least error.
        return min(32767, math.isqrt(6 * 2**31 // self.terms))

    def gains(self, weights: Array) -> Array:
        sizes = np.abs(weights)
        room = 0.999 * 2**31 / self.largest - self.terms / 2  # Rounding may add a half to each weight.
        return np.asarray(1 / np.maximum(np.maximum(sizes.max(-1) / 32767, sizes.sum(-1) / room), 1e-35))

    def round(self, weights: Array) -> Array:
        return np.asarray(np.rint(weights).astype(np.int16))

    def code(self, x: Value, gain: Value) -> Value:
        return x.builder.fma(x, gain, ROUNDER).bits_as("int32").to("int16")

    def load(self, buffer: Buffer, word: int) -> Value:
        return buffer.load(2 * word, 2).bits_as("int32")

    def multiply_add(self, a: Value, w: Value, total: Value) -> Value:
        return a.builder.apply("dot_int16", a, w, total)


@dataclass(frozen=True)
class Float16(Precision):
    """Twice the channels in a register, for short stretches. Both operands are scaled to 16, far from overflow."""

    name, element, word, total, breadth, patience = "f16", "float16", "uint16", "float16", 2, 32

    @property
    def largest(self) -> float:
        return 16.0

    def gains(self, weights: Array) -> Array:
        return np.asarray(16 / np.maximum(np.abs(weights).max(-1), 1e-35))

    def multiply_add(self, a: Value, w: Value, total: Value) -> Value:
        return a.builder.fma(a, w.bits_as("float16"), total)


def narrowest(machine: Machine, terms: int) -> Precision:
    """For sums of that many terms. Past 65,536, int32 would leave the operands too few bits.

    Sums of up to 64 gain least from float16, and would cause most of its error: they lie in a network's first layers.
    """
    if machine.narrow == "int16" and terms <= 2**16:
        return Int16(terms)
    return Float16() if machine.narrow == "float16" and terms > 64 else Precision()


def magnitude(x: Value) -> Value:
    """Integers that are ordered as `|x|` is, with NaN above all, so that a peak cannot lose one."""
    return x.bits_as("int32") & 0x7FFFFFFF


def peak_of(k: Builder, magnitudes: Value) -> Value:
    return k.max(k.fold("max", magnitudes).bits_as("float32"), 1e-30)
