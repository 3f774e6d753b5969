"""Convolutions and pooling, over one or two axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from engine.networks.imported.builder import Builder, Operand, Value
from engine.networks.imported.operators.arithmetic import power
from engine.networks.imported.operators.reductions import magnitude
from engine.networks.imported.operators.registry import Flag, known, operator
from engine.nodes import Activation, Convolution, Deconvolution, DepthwiseConvolution, Op, Pad, Pooling
from engine.nodes.base import require
from engine.nodes.window import Sweep, sweeps
from engine.weights import Weight

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Ints = Sequence[int]


@dataclass(frozen=True)
class Window:
    """A window over a picture. A signal with one axis is a picture of one row."""

    x: Value
    rank: int
    paths: tuple[Sweep, ...]

    @staticmethod
    def over(b: Builder, x: Operand, kernel: Ints, strides: Ints, dilations: Ints, pads: Ints) -> "Window":
        axes = len(x.shape) - 2
        require(axes in (1, 2), f"a window has one or two axes, so it cannot take shape {x.shape}")
        require(len(pads) in (0, 2 * axes), f"the attribute pads={pads} does not fit shape {x.shape}")
        top, left = _pair(pads[:axes], axes, 0)
        size, stride, dilation = (_pair(given, axes, 1) for given in (kernel, strides, dilations))
        paths = sweeps(size, stride, dilation, (top, left, *_pair(pads[axes:], axes, 0)))
        return Window(Value.of(b.plain(b.reshape(x, (*x.shape[:2], *_pair(x.shape[2:], axes, 1))))), axes + 2, paths)

    @property
    def sides(self) -> list[tuple[Sweep, int]]:
        return list(zip(self.paths, self.x.shape[2:], strict=True))

    @property
    def attributes(self) -> tuple[tuple[int, int], tuple[int, int], tuple[int, int, int, int], tuple[int, int]]:
        """Kernel, stride, padding and dilation, as the nodes take them."""
        down, across = self.paths
        padding = down.before, across.before, down.after, across.after
        return (down.kernel, across.kernel), (down.stride, across.stride), padding, (down.dilation, across.dilation)

    def padded(self, auto_pad: AutoPad) -> "Window":
        if auto_pad == "NOTSET":
            return self
        require(auto_pad != "VALID" or not any(self.attributes[2]), "it has both pads and auto_pad=VALID")
        if auto_pad == "VALID":
            return self
        totals = [max(0, path.reach(math.ceil(side / path.stride)) - side) for path, side in self.sides]
        return self.sharing(totals, auto_pad)

    def sharing(self, totals: Ints, auto_pad: AutoPad) -> "Window":
        """With that much padding on each axis. An odd place goes at the end for SAME_UPPER, else at the start."""
        firsts = [total // 2 if auto_pad == "SAME_UPPER" else total - total // 2 for total in totals]
        shares = zip(self.paths, firsts, totals, strict=True)
        return replace(self, paths=tuple(replace(path, before=n, after=total - n) for path, n, total in shares))

    def absorbing(self, b: Builder, fill: float) -> "Window":
        """Doing the work of a Pad just before it, if that adds only rows and columns of `fill`."""
        pad = self.x.node.op
        if not isinstance(pad, Pad) or (pad.mode, pad.value) != ("constant", fill) or any(map(any, pad.edges[:2])):
            return self
        edges = zip(self.paths, pad.edges[2:], strict=True)
        paths = tuple(replace(path, before=path.before + n, after=path.after + m) for path, (n, m) in edges)
        return Window(Value.of(b.sources(self.x.node)[0]), self.rank, paths)

    def run(self, b: Builder, op: Op, **weights: Weight) -> Value:
        y = b.run(op, self.x, **weights)
        return y if self.rank == 4 else b.reshape(y, (*y.shape[:2], -1))


def _pair(given: Ints, axes: int, default: int) -> tuple[int, int]:
    require(len(given) in (0, axes), f"{list(given)} does not fit a window with {axes} axes")
    values = default, default, *given
    return values[-2], values[-1]


def _filters(weight: Operand, bias: Operand | None, kernel_shape: Ints) -> dict[str, Weight]:
    shape = weight.shape
    require(len(shape) in (3, 4), f"a window has one or two axes, so it cannot have a weight of shape {shape}")
    require(not kernel_shape or tuple(kernel_shape) == shape[2:], f"kernel_shape is not that of its weight, {shape}")
    filters = known(weight, "weight").weight
    weights = {"weight": filters if len(shape) == 4 else filters.reshape(*shape[:2], 1, shape[2])}
    return weights if bias is None else {**weights, "bias": known(bias, "bias").weight}


@operator("Conv")
def convolution(
    b: Builder, x: Operand, weight: Operand, bias: Operand | None = None, *,
    auto_pad: AutoPad = "NOTSET", dilations: Ints = (), group: int = 1, kernel_shape: Ints = (), pads: Ints = (),
    strides: Ints = (),
) -> Value:  # fmt: skip
    weights, channels = _filters(weight, bias, kernel_shape), weight.shape[0]
    window = Window.over(b, x, weight.shape[2:], strides, dilations, pads).padded(auto_pad).absorbing(b, 0)
    if 1 < group == x.shape[1]:
        return window.run(b, DepthwiseConvolution(*window.attributes, channels // group, bias=bool(bias)), **weights)
    return window.run(b, Convolution(channels, *window.attributes, group, bias=bool(bias)), **weights)


@operator("ConvTranspose")
def deconvolution(
    b: Builder, x: Operand, weight: Operand, bias: Operand | None = None, *,
    auto_pad: AutoPad = "NOTSET", dilations: Ints = (), group: int = 1, kernel_shape: Ints = (), pads: Ints = (),
    strides: Ints = (), output_padding: Ints = (), output_shape: Ints = (),
) -> Value:  # fmt: skip
    weights, axes = _filters(weight, bias, kernel_shape), len(x.shape) - 2
    window = Window.over(b, x, weight.shape[2:], strides, dilations, pads)
    extra = _pair(output_padding, axes, 0)
    if output_shape or auto_pad.startswith("SAME"):
        same = [side * path.stride for path, side in window.sides]
        wanted = _pair(output_shape[-axes:], axes, 1) if output_shape else same
        surplus = [path.reach(side) + n - m for (path, side), n, m in zip(window.sides, extra, wanted, strict=True)]
        window = window.sharing([max(n, 0) for n in surplus], auto_pad)
        extra = extra[0] - min(surplus[0], 0), extra[1] - min(surplus[1], 0)
    else:
        window = window.padded(auto_pad)
    op = Deconvolution(weight.shape[1] * group, *window.attributes, group, extra, bias=bool(bias))
    return window.run(b, op, **weights)


def _pooled(b: Builder, window: Window, kind: str, ceil: bool, count_padding: bool = False) -> Value:
    kernel, stride, padding, dilation = window.attributes
    op = Pooling(kind, kernel, stride, padding, dilation, ceil, count_padding and any(padding))
    shape = op.shape(window.x.shape)
    if (kernel, stride) == ((1, 1), (1, 1)) and kind != "l2":
        return b.reshape(window.x, (*shape[:2], *shape[-(window.rank - 2) :]))
    whole = kernel == window.x.shape[2:] and shape[2:] == (1, 1) and not any(padding) and dilation == (1, 1)
    return window.run(b, Pooling(kind) if whole else op)


def _absorbed(b: Builder, window: Window, fill: float, ceil: bool) -> Window:
    """Rounding up treats padding and picture differently, and a pool's padding must be less than its window."""
    wider = window.absorbing(b, fill)
    return (
        wider
        if not ceil and all(max(path.before, path.after) < path.kernel == path.span for path in wider.paths)
        else window
    )


@operator("MaxPool")
def max_pool(
    b: Builder, x: Operand, *,
    kernel_shape: Ints, auto_pad: AutoPad = "NOTSET", ceil_mode: Flag = 0, dilations: Ints = (), pads: Ints = (),
    strides: Ints = (), storage_order: Flag = 0,
) -> Value:  # fmt: skip
    """`storage_order` describes only the indices, and a file that reads those is refused."""
    window = Window.over(b, x, kernel_shape, strides, dilations, pads).padded(auto_pad)
    ceil = bool(ceil_mode) and not auto_pad.startswith("SAME")
    # Keras pads with zeros, which win no maximum among values that are not negative.
    rectified = [source.op for source in b.sources(window.x.node)] in ([Activation("relu")], [Activation("relu6")])
    return _pooled(b, _absorbed(b, window, 0 if rectified else -math.inf, ceil), "max", ceil)


@operator("AveragePool")
def average_pool(
    b: Builder, x: Operand, *,
    kernel_shape: Ints, auto_pad: AutoPad = "NOTSET", ceil_mode: Flag = 0, dilations: Ints = (), pads: Ints = (),
    strides: Ints = (), count_include_pad: Flag = 0,
) -> Value:  # fmt: skip
    window = Window.over(b, x, kernel_shape, strides, dilations, pads).padded(auto_pad)
    ceil = bool(ceil_mode) and not auto_pad.startswith("SAME")
    counted = bool(count_include_pad) or not any(window.attributes[2])
    return _pooled(b, _absorbed(b, window, 0, ceil) if counted else window, "average", ceil, counted)


@operator("LpPool")
def norm_pool(
    b: Builder, x: Operand, *,
    kernel_shape: Ints, auto_pad: AutoPad = "NOTSET", ceil_mode: Flag = 0, dilations: Ints = (), pads: Ints = (),
    strides: Ints = (), p: int = 2,
) -> Operand:  # fmt: skip
    window = Window.over(b, x if p == 2 else magnitude(b, x, p), kernel_shape, strides, dilations, pads)
    window = window.padded(auto_pad)
    if ceil_mode and not auto_pad.startswith("SAME"):  # As padding, so that each mean has the same count.
        ends = [(path, path.reach(path.outputs(side, True)) - path.before - side) for path, side in window.sides]
        window = replace(window, paths=tuple(replace(path, after=max(end, 0)) for path, end in ends))
    count = math.prod(kernel_shape)
    if p == 2:
        return b.activate(_pooled(b, window, "l2", False, True), "linear", math.sqrt(count))
    return power(b, b.activate(_pooled(b, window, "average", False, True), "linear", count), 1 / p)
