"""Grad-CAM against its definition, with gradients by finite differences through ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

import engine
from engine.inspection import GradCam
from tests.checkpoints import PREPARATION, blotches, write_checkpoint

node = helper.make_node
POOL = [node("GlobalAveragePool", ["f"], ["p"]), node("Flatten", ["p"], ["v"])]
HEADS = {
    "linear": [*POOL, node("Gemm", ["v", "last"], ["y"])],
    "hidden layer": [
        *POOL, node("Gemm", ["v", "square", "bias"], ["h"]), node("HardSwish", ["h"], ["a"]),
        node("Gemm", ["a", "last"], ["y"]),
    ],
    "layer norm": [*POOL, node("LayerNormalization", ["v", "gain", "bias"], ["n"]), node("Gemm", ["n", "last"], ["y"])],
    "convolutions": [
        node("AveragePool", ["f"], ["p"], kernel_shape=[3, 4]), node("Conv", ["p", "filter", "bias"], ["c"]),
        node("Sigmoid", ["c"], ["s"]), node("Flatten", ["s"], ["v"]), node("Gemm", ["v", "last"], ["y"]),
    ],
    "mean": [node("ReduceMean", ["f"], ["v"], axes=[2, 3], keepdims=0), node("Gemm", ["v", "last"], ["y"])],
}  # fmt: skip


def by_definition(logit, features):
    """Selvaraju et al., equations 1 and 2, scaled to a maximum of 1."""
    gradient = np.zeros_like(features)
    for place in np.ndindex(features.shape):
        step = np.zeros_like(features)
        step[place] = 0.01
        gradient[place] = (logit(features + step) - logit(features - step)) / 0.02
    heat = np.maximum((gradient.mean((2, 3), keepdims=True) * features).sum(1)[0], 0)
    return heat / (heat.max() or 1)


@pytest.mark.parametrize("head", HEADS)
def test_each_kind_of_head(head, tmp_path):
    random = np.random.default_rng(0)
    shapes = {"last": (8, 5), "square": (8, 8), "filter": (8, 8, 1, 1), "gain": (8,), "bias": (8,)}
    used = {name for each in HEADS[head] for name in each.input}
    weights = [numpy_helper.from_array(random.normal(size=s).astype("f"), n) for n, s in shapes.items() if n in used]
    ends = [[helper.make_tensor_value_info(n, TensorProto.FLOAT, s)] for n, s in (("f", (1, 8, 3, 4)), ("y", (1, 5)))]
    graph = helper.make_graph(HEADS[head], "head", *ends, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), tmp_path / "h.onnx")
    oracle = onnxruntime.InferenceSession(tmp_path / "h.onnx")
    model = engine.networks.describe(tmp_path / "h.onnx")
    grad_cam = GradCam(model.graph, model.input_name, model.logits_name)
    features = random.normal(size=(1, 8, 3, 4)).astype("f")
    for index in range(5):
        expected = by_definition(lambda f, index=index: oracle.run(None, {"f": f})[0][0, index], features)
        np.testing.assert_allclose(grad_cam(features, index), expected, atol=3e-3)


def test_on_a_resnet_it_is_the_classifiers_weights_over_the_last_map(tmp_path):
    write_checkpoint(tmp_path, "resnet18", pretrained_cfg=PREPARATION | {"input_size": [3, 96, 96]})
    with engine.load(tmp_path, target="reference") as net:
        result = net.classify(blotches(), [net.features])
        features, index = result.tensors[net.features], result.top[0].index
        heat = GradCam(net.graph, net.features, net.logits_name)(features, index)
    expected = np.maximum(
        np.tensordot(load_file(tmp_path / "model.safetensors")["fc.weight"][index], features[0], 1), 0
    )
    assert heat.shape == (3, 3) and heat.max() == 1
    np.testing.assert_allclose(heat, expected / expected.max(), atol=1e-4)


def test_a_head_that_it_cannot_follow_is_refused(tmp_path):
    model = engine.networks.describe(write_checkpoint(tmp_path))
    with pytest.raises(engine.GraphError, match="no feature map"):
        GradCam(model.graph, None, model.logits_name)
    with pytest.raises(engine.GraphError, match="its head holds"):
        GradCam(model.graph, "conv_stem", model.logits_name)
