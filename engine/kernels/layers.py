"""Every node with weights, as the one kind of convolution that schedules know."""

import numpy as np

from engine.graph import Node
from engine.kernels import effects
from engine.kernels.convolution import Layer
from engine.kernels.effects import Effects
from engine.kernels.machine import ceil_div
from engine.kernels.views import View
from engine.nodes import Convolution, Deconvolution
from engine.nodes.window import Sweep
from engine.tensor import Array
from engine.weights import Weight


def convolution_layer(node: Node, source: View, before: Effects, after: Effects) -> Layer:
    assert isinstance(node.op, Convolution)
    sweeps = list(node.op.sweeps)
    for axis, sweep in enumerate(sweeps, 2):
        # A strided window of one pixel skips the rest, so they need not even be staged.
        if sweep.kernel == 1 and not (sweep.before or sweep.after or before):
            source, sweeps[axis - 2] = source.take(axis, range(0, source.shape[axis], sweep.stride)), Sweep()
    weight, bias = node.weights["weight"], node.weights["bias"]
    return Layer(source, node.spec.shape, weight, bias, sweeps[0], sweeps[1], node.op.groups, before, after)


def as_pixels(matrix: View) -> View:
    """A batch of vectors as one row of pixels, which share each load of a weight."""
    return matrix.permute((1, 0)).split((1, matrix.shape[1], 1, matrix.shape[0]))


def connected_layer(node: Node, source: View, after: Effects) -> Layer:
    """From a source and effects that are matrices."""
    pixels = effects.mapped(after, as_pixels)
    batch, features = node.spec.shape
    weight = node.weights["weight"].reshape(features, source.shape[1], 1, 1)
    return Layer(
        as_pixels(source), (1, features, 1, batch), weight, node.weights["bias"], Sweep(), Sweep(), after=pixels
    )


def phases_layer(node: Node, source: View) -> Layer:
    """A deconvolution with no zeros multiplied: an output channel for each phase of the stride.

    Channels are ordered by group, row phase, column phase and channel. The padding is still to be cut off.
    """
    op = node.op
    assert isinstance(op, Deconvolution)
    (down, across), groups = op.sweeps, op.groups
    tall, wide = (ceil_div(sweep.span, sweep.stride) for sweep in op.sweeps)
    sides = [ceil_div(side + s.before, s.stride) for side, s in zip(node.spec.shape[2:], op.sweeps, strict=True)]
    channels, inputs = op.channels * down.stride * across.stride, source.shape[1] // groups

    def phases(weight: Array) -> Array:
        spread = np.zeros((*weight.shape[:2], tall * down.stride, wide * across.stride), np.float32)
        spread[..., : down.span : down.dilation, : across.span : across.dilation] = weight
        parts = spread.reshape(groups, inputs, -1, tall, down.stride, wide, across.stride)
        return parts.transpose(0, 4, 6, 2, 1, 3, 5)[..., ::-1, ::-1].reshape(channels, inputs, tall, wide)

    def repeated(bias: Array) -> Array:
        return np.tile(bias.reshape(groups, -1), down.stride * across.stride).ravel()

    weight = Weight.derive(("phases", op), (channels, inputs, tall, wide), phases, node.weights["weight"])
    bias = Weight.derive(("phases", op), (channels,), repeated, node.weights["bias"])
    first, second = (
        Sweep(taps, 1, 1, taps - 1, max(0, side - size))
        for taps, side, size in zip((tall, wide), sides, source.shape[2:], strict=True)
    )
    return Layer(source, (source.shape[0], channels, *sides), weight, bias, first, second, groups)
