"""Operators on constants, with which converters compute a Reshape's shape from an open batch."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from engine.importers.builder import FileTensor
from engine.importers.constants import Constant
from engine.importers.tflite.file import Operator
from engine.importers.tflite.operators import index_of

_LARGEST = 1024
"""Of the operands' sizes multiplied, which bounds any broadcast."""

_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "FLOOR_DIV": np.floor_divide,
    "CAST": lambda x: x,
    "RESHAPE": lambda x, shape=None, new_shape=(): x.reshape(new_shape if shape is None else shape),
    "EXPAND_DIMS": lambda x, axis: np.expand_dims(x, axis.item()),
    "PACK": lambda *parts, axis=0: np.stack(parts, axis),
    "CONCATENATION": lambda *parts, axis=0: np.concatenate(parts, axis),
    "GATHER": lambda x, indices, axis=0, batch_dims=0: x.take(indices, axis),
    "REDUCE_PROD": lambda x, axes, keep_dims=False: x.prod(tuple(axes.ravel()), keepdims=bool(keep_dims)),
    "STRIDED_SLICE": lambda x, *bounds, **masks: x[index_of(*map(Constant.of, bounds), **masks)],
    "BROADCAST_ARGS": lambda *shapes: np.broadcast_shapes(*map(tuple, shapes)),
}
FOLDED = ("SHAPE", *_ON_INTEGERS)


def folded(operator: Operator, inputs: Sequence[FileTensor | None], dtype: str) -> Constant | None:
    """The result, in that type, of an operator that reads only shapes and small integers."""
    if operator.kind == "SHAPE" and inputs[0] is not None:
        return Constant.of(np.array(inputs[0].shape, dtype))
    integers = [x for x in inputs if isinstance(x, Constant) and x.dtype.kind == "i"]
    if operator.kind not in _ON_INTEGERS or len(integers) < len(inputs):
        return None
    if math.prod(x.size for x in integers) > _LARGEST:
        return None
    with np.errstate(all="ignore"):
        values = _ON_INTEGERS[operator.kind](*(x.values for x in integers), **operator.options)
    return Constant.of(np.asarray(values).astype(dtype))
