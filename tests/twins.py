"""A small residual network as an ONNX file, and its 8-bit twin from ONNX Runtime's quantiser."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

INPUT = np.random.default_rng(1).uniform(0, 1, (1, 3, 16, 16)).astype(np.float32)
CONVOLUTIONS = "stem", "left", "right", "last"


def write_float(path, prefix="", outlier=None):
    """The layer `outlier` gets one huge weight on a dead channel, which ruins a scale for the whole tensor."""
    random, weights, nodes = np.random.default_rng(0), [], []

    def add(kind, name, *inputs, **attributes):
        nodes.append(helper.make_node(kind, inputs, [f"{prefix}{name}.out"], f"{prefix}{name}", **attributes))
        return nodes[-1].output[0]

    def convolution(name, source, inputs=8):
        weight = random.normal(0, (9 * inputs) ** -0.5, (8, inputs, 3, 3)).astype(np.float32)
        weight[0] = -np.abs(weight[0])
        if name == outlier:
            weight[1, 0, 1, 1] = 30
        weights.append(numpy_helper.from_array(weight, f"{name}.weight"))
        return add("Conv", name, source, weights[-1].name, pads=[1] * 4)

    x = add("Relu", "stem.relu", convolution("stem", f"{prefix}input", 3))
    y = convolution("right", add("Relu", "left.relu", convolution("left", x)))
    y = add("Relu", "last.relu", convolution("last", add("Relu", "sum.relu", add("Add", "sum", x, y))))
    y = add("Flatten", "flatten", add("GlobalAveragePool", "pool", y))
    edges = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)]
        for name, shape in ((f"{prefix}input", INPUT.shape), (y, (1, 8)))
    ]
    graph = helper.make_graph(nodes, "twin", *edges, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def write_twin(source, path, form="QDQ"):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        feeds = iter([{onnx.load(source).graph.input[0].name: INPUT}])

        def get_next(self):
            return next(self.feeds, None)

    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(source, path, Reader(), quantization.QuantFormat[form], activation_type=unsigned)
    return path
