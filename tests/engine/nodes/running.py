"""One node on the reference backend, and one operator in ONNX Runtime."""

import numpy as np
from onnx import helper

from engine.graph import Graph
from engine.nodes import Input, Output
from engine.options import Options
from engine.session import Session
from engine.tensor import F32, Spec
from tests.engine.importers.onnx.making import Net, peer


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def floats(values):
    return np.array(values, np.float32)


def one_node(op, *shapes, dtype=F32, **weights):
    graph = Graph()
    names = [graph.add(f"x{i}", Input(Spec(shape, dtype))).name for i, shape in enumerate(shapes)]
    graph.add("node", op, names, weights)
    graph.add("y", Output(), ["node"])
    return graph


def run(op, *inputs, dtype=F32, **weights):
    """What the node computes, which must also be what it declares."""
    graph = one_node(op, *(x.shape for x in inputs), dtype=dtype, **weights)
    with Session(graph, Options("reference")) as session:
        y = session.compute({f"x{i}": x for i, x in enumerate(inputs)})["y"]
    graph["node"].spec.check(y, "the output")
    return y


def runtime(kind, x, *constants, opset=21, **attributes):
    n = Net(x.shape, opset, helper.np_dtype_to_tensor_dtype(x.dtype))
    model = n.model(getattr(n, kind)("x", *constants, **attributes))
    model.graph.output[0].ClearField("type")
    return peer(model.SerializeToString(), {"x": x})[0]


def assert_close(found, expected, tolerance=1e-5):
    assert found.shape == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
