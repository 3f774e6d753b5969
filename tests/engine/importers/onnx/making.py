"""Small ONNX files, written node by node as exporters write them, and ONNX Runtime's answers for them."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import engine

TARGETS = ("reference", "cpu", "cl")


class Net:
    """`net.Relu(x)` appends a node and gives its output's name. An input that is no name becomes an initialiser."""

    def __init__(self, shape=(1, 3, 16, 16), opset=17, dtype=TensorProto.FLOAT):
        self.opset, self.nodes, self.weights = opset, [], []
        self.inputs = [helper.make_tensor_value_info("x", dtype, shape)]
        self.random = np.random.default_rng(0)

    def __getattr__(self, kind):
        def append(*inputs, name=None, outputs=1, **attributes):
            made = [f"t{len(self.nodes)}_{i}" for i in range(outputs)]
            sources = [x if isinstance(x, str) else self.constant(x) for x in inputs]
            self.nodes.append(helper.make_node(kind, sources, made, name or f"{kind}{len(self.nodes)}", **attributes))
            return made[0] if outputs == 1 else made

        return append

    def constant(self, values):
        array = np.asarray(values)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def normal(self, *shape):
        return self.random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))

    def positive(self, *shape):
        return self.random.uniform(0.5, 1.5, shape)

    def conv(self, x, inputs, outputs, kernel=1, group=1, **attributes):
        weight = self.normal(outputs, inputs // group, kernel, kernel)
        return self.Conv(x, weight, self.normal(outputs) / 4, group=group, **attributes)

    def head(self, x, channels, classes=10):
        pooled = self.Flatten(self.GlobalAveragePool(x))
        return self.Gemm(pooled, self.normal(classes, channels) * 3, self.normal(classes), transB=1, name="fc")

    def classifier(self, classes=10):
        return self.head(self.Relu(self.conv("x", 3, 8, 3, name="stem"), name="act"), 8, classes)

    def model(self, *outputs, dtype=TensorProto.FLOAT):
        declared = [helper.make_tensor_value_info(name, dtype, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", self.inputs, declared, self.weights)
        domains = {node.domain: 1 for node in self.nodes} | {"": self.opset}
        return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid(*d) for d in domains.items()])

    def save(self, folder, *outputs, dtype=TensorProto.FLOAT, **options):
        onnx.save(self.model(*outputs, dtype=dtype), folder / "net.onnx", **options)
        return folder / "net.onnx"


def peer(path, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options).run(None, feeds)


def noise(spec):
    return np.random.default_rng(1).standard_normal(spec.shape).astype(spec.dtype.numpy)


def assert_matches_peer(path, target="reference", tolerance=1e-4, **options):
    """Within `tolerance` of the largest value of each output. Returns the model."""
    with engine.load(path, target=target, **options) as network:
        feeds = {name: noise(spec) for name, spec in network.model.inputs.items()}
        found = network.run(feeds)
    for ours, theirs in zip(found if isinstance(found, list) else [found], peer(path, feeds), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert np.isfinite(theirs).all()
        print(f"{np.abs(ours - theirs).max() / np.abs(theirs).max():.1e} of the largest value")
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max())
    return network.model


def kinds(model):
    """The nodes that the file became: an activation's or a pool's kind, else the type."""
    computed = [node for node in model.graph if node.op.type not in ("Input", "Output", "Profile")]
    return [getattr(node.op, "kind", node.op.type) for node in computed]
