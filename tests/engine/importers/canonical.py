"""The form in which importers hand 8-bit layers to the compiler."""

import numpy as np

from engine.nodes import Activation, Const, Dequantize, Quantize
from engine.nodes.convolution import Linear


def assert_canonical(graph):
    """Each layer lies between a Dequantize and a Quantize, and its weight is whole codes. Returns how many have one."""
    readers, count = graph.readers(), 0
    for node in graph:
        if node.spec.dtype.storage != "float32" or node.op.type in ("Input", "Output", "Const", "Dequantize"):
            continue
        sources = [graph[name] for name in node.inputs]
        if isinstance(node.op, Activation) and not isinstance(sources[0].op, Dequantize):
            continue
        assert all(isinstance(source.op, Dequantize | Const) for source in sources), node.name
        (after,) = readers[node.name]
        (after,) = readers[after.name] if isinstance(after.op, Activation) else [after]
        assert isinstance(after.op, Quantize) and after.spec.dtype.name.startswith("QASYMM8"), node.name
        if isinstance(node.op, Linear):
            weight, count = node.weights["weight"], count + 1
            scales, zero_points = weight.quantization
            codes = weight.load().reshape(len(scales), -1) / scales[:, None] + zero_points[:, None]
            assert len(scales) == weight.shape[0] and np.abs(codes - np.rint(codes).clip(-128, 127)).max() < 1e-3
    return count
