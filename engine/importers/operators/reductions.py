"""Operators that reduce whole axes, and softmax."""

import math
from collections.abc import Sequence

from engine.importers.builder import Computed, FileTensor, GraphBuilder
from engine.importers.operators.arithmetic import combine, power
from engine.importers.operators.registry import Flag, Numbers, numbers, operator
from engine.nodes import Dequantize, Mean, Pooling, Quantize, Softmax
from engine.nodes.base import resolve_axis
from engine.tensor import S32


def _spatial(x: Computed, axes: Sequence[int]) -> bool:
    return len(x.shape) == 4 and sorted(map(x.axis, axes)) == [2, 3]


def mean(b: GraphBuilder, x: FileTensor, axes: Sequence[int]) -> Computed:
    x = b.value(x)
    if not axes:
        return x
    return b.apply(Pooling("average") if _spatial(x, axes) else Mean(tuple(sorted(map(x.axis, axes)))), x)


def total(b: GraphBuilder, x: FileTensor, axes: Sequence[int]) -> Computed:
    return b.activate(mean(b, x, axes), "linear", math.prod(x.shape[axis] for axis in axes))


def largest(b: GraphBuilder, x: FileTensor, axes: Sequence[int]) -> Computed:
    x = b.value(x)
    if _spatial(x, axes):
        return b.apply(Pooling("max"), x)
    for axis in axes:
        pooled = b.run(Pooling("max", (x.shape[axis], 1)), b.around(x, axis))
        x = b.reshape(pooled, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    return x


def norm(b: GraphBuilder, x: FileTensor, axes: Sequence[int], p: int = 2) -> FileTensor:
    return power(b, total(b, magnitude(b, x, p), axes), 1 / p)


def magnitude(b: GraphBuilder, x: FileTensor, p: int) -> FileTensor:
    """`abs(x) ** p`"""
    return power(b, b.activate(x, "abs") if p % 2 else x, p)


_REDUCTIONS = {"ReduceMean": mean, "ReduceSum": total, "ReduceMax": largest, "ReduceL2": norm}


@operator(*_REDUCTIONS)
def reduction(
    b: GraphBuilder, x: FileTensor, axes: Numbers | None = None, *, keepdims: Flag = 1, noop_with_empty_axes: Flag = 0
) -> FileTensor:
    rank = len(x.shape)
    chosen = {resolve_axis(axis, rank) for axis in numbers(axes, "axes")}
    over = sorted(chosen or (() if noop_with_empty_axes else range(rank)))
    result: FileTensor = _REDUCTIONS[b.operator](b, x, over)  # type: ignore[operator]
    return result if keepdims else b.reshape(result, (side for i, side in enumerate(x.shape) if i not in over))


@operator("GlobalAveragePool", "GlobalMaxPool")
def global_pool(b: GraphBuilder, x: FileTensor) -> Computed:
    return (largest if b.operator == "GlobalMaxPool" else mean)(b, x, range(2, len(x.shape)))


@operator("GlobalLpPool")
def global_norm(b: GraphBuilder, x: FileTensor, *, p: int = 2) -> FileTensor:
    return norm(b, x, range(2, len(x.shape)), p)


@operator("Softmax", "LogSoftmax")
def softmax(b: GraphBuilder, x: FileTensor, *, axis: int | None = None) -> Computed:
    return softmax_as_of(b, x, axis, b.opset)


def softmax_as_of(b: GraphBuilder, x: FileTensor, axis: int | None, opset: int) -> Computed:
    x, shape, old = b.value(x), x.shape, opset < 13
    axis = resolve_axis((1 if old else -1) if axis is None else axis, len(shape))
    if old:  # Before opset 13 it works on all the axes from `axis` on, flattened into one.
        long = [i for i in range(axis, len(shape)) if shape[i] > 1]
        if len(long) > 1:
            x = b.reshape(x, (*shape[:axis], -1))
        elif long:
            (axis,) = long
    if b.operator != "LogSoftmax":
        return b.reshape(b.apply(Softmax(x.axis(axis)), x), shape)
    return b.reshape(log_softmax(b, x, axis), shape)


def log_softmax(b: GraphBuilder, x: Computed, axis: int) -> Computed:
    """`x - max - log(1 + rest)`. Summing the maximum's own 1 with the rest would round a small rest away."""
    shifted = combine(b, "sub", x, largest(b, x, [axis]))
    below = b.activate(shifted, "hard_sigmoid", -1e30, 0)
    count = b.apply(Dequantize(S32), b.apply(Quantize(S32), total(b, below, [axis])))
    ties = b.activate(count, "linear", -1, x.shape[axis] - 1)
    rest = combine(b, "add", total(b, combine(b, "mul", b.activate(shifted, "exp"), below), [axis]), ties)
    result = combine(b, "sub", shifted, b.activate(b.activate(rest, "log"), "softplus"))
    b.logits[result.node.name] = x.node, x.axis(axis)
    return result
