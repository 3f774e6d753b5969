"""The three 8-bit forms, as ONNX Runtime's quantiser writes them."""

import numpy as np
import pytest
from onnx import TensorProto
from onnxruntime import quantization as q

import engine
from engine.networks import describe
from tests.engine.importers.canonical import assert_canonical
from tests.engine.importers.onnx.making import Net, assert_matches_peer, kinds, peer
from tests.quantized import only_integers

RUNTIME = {"domain": "com.microsoft"}
X = np.random.default_rng(1).standard_normal((1, 3, 16, 16)).astype(np.float32)


class Samples(q.CalibrationDataReader):
    def __init__(self):
        self.feeds = iter([{"x": X}])

    def get_next(self):
        return next(self.feeds, None)


def network(folder):
    n = Net()
    x = n.MaxPool(n.Relu(n.conv("x", 3, 8, 3, name="stem")), kernel_shape=[2, 2], strides=[2, 2])
    y = n.conv(n.Pad(x, np.int64([0, 0, 1, 1, 0, 0, 1, 1])), 8, 8, 3, group=8)
    y = n.Mul(y, n.Sigmoid(n.conv(n.GlobalAveragePool(y), 8, 8)))
    x = n.Concat(n.Add(x, y), n.LeakyRelu(y, alpha=0.2), axis=1)
    tokens = n.Transpose(n.Reshape(n.AveragePool(x, kernel_shape=[2, 2]), np.int64([1, 16, 36])), perm=[0, 2, 1])
    x = n.Gemm(n.Flatten(n.MatMul(tokens, n.normal(16, 4))), n.normal(10, 144), n.normal(10), transB=1)
    return n.save(folder, n.Softmax(x))


def static(folder, form, signed, per_channel):
    codes = q.QuantType.QInt8 if signed else q.QuantType.QUInt8
    q.quantize_static(
        network(folder), folder / "8.onnx", Samples(), form, per_channel=per_channel, activation_type=codes,
        weight_type=q.QuantType.QInt8 if per_channel else codes, reduce_range=True,
    )  # fmt: skip
    return folder / "8.onnx"


def run(path, target="reference"):
    with engine.load(path, target=target) as loaded:
        return loaded.run(X)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("form", [q.QuantFormat.QDQ, q.QuantFormat.QOperator])
def test_both_static_forms_become_the_canonical_graph(form, signed, per_channel, tmp_path):
    path = static(tmp_path, form, signed, per_channel)
    np.testing.assert_allclose(run(path), peer(path, {"x": X})[0], rtol=0, atol=1.001 / 255)
    model = describe(path).for_batch({})
    assert assert_canonical(model.graph) == 5 and "Pad" not in kinds(model)
    assert model.graph["stem" if form == q.QuantFormat.QDQ else "stem_quant"].op.type == "Convolution"


@pytest.mark.parametrize("target", ["reference", "cpu", pytest.param("cl", marks=pytest.mark.slow)])
def test_the_dynamic_form_gives_the_same_answer(target, tmp_path):
    q.quantize_dynamic(network(tmp_path), path := tmp_path / "8.onnx", weight_type=q.QuantType.QUInt8)
    np.testing.assert_allclose(run(path, target), peer(path, {"x": X})[0], rtol=0, atol=1e-4)


@pytest.mark.parametrize("fused", [False, True])
def test_onnx_runtimes_dynamic_products(fused, tmp_path):
    n = Net((2, 5, 12))
    weight, bias = n.random.integers(-60, 60, (12, 7), np.int8), n.normal(7)
    scales, zeros = n.positive(7) / 100, n.random.integers(-3, 3, 7, np.int8)
    if fused:
        y = n.DynamicQuantizeMatMul("x", weight, scales, zeros, bias, **RUNTIME)
    else:
        codes, scale, zero = n.DynamicQuantizeLinear("x", outputs=3)
        y = n.MatMulIntegerToFloat(codes, weight, scale, scales, zero, zeros, bias, **RUNTIME)
    assert_matches_peer(n.save(tmp_path, y))


def test_a_weight_that_is_quantised_and_transposed_in_the_file_keeps_its_codes_and_takes_its_bias(tmp_path):
    n, coding = Net((1, 5, 12)), (0.03, np.int8(3))
    each = n.positive(7) / 100, np.zeros(7, np.int8)
    weight = n.Transpose(n.DequantizeLinear(n.QuantizeLinear(n.normal(7, 12), *each, axis=0), *each, axis=0))
    x = n.DequantizeLinear(n.Cast(n.QuantizeLinear("x", *coding), to=TensorProto.INT8), *coding)
    y = n.QuantizeLinear(n.Relu(n.Add(n.MatMul(x, weight), n.normal(7))), *coding)
    model = assert_matches_peer(n.save(tmp_path, n.DequantizeLinear(y, *coding)))
    assert assert_canonical(model.graph) == 1
    assert next(node for node in model.graph if node.op.type == "FullyConnected").op.bias


ZERO = np.uint8(120)
ON_CODES = {
    "pad with code 0": lambda n, x: n.Pad(x, np.int64([0, 0, 1, 0, 0, 0, 0, 2])),
    "clip": lambda n, x: n.Clip(x, np.uint8(100), np.uint8(140)),
    "split": lambda n, x: n.Split(x, np.int64([1, 2]), axis=1, outputs=2)[1],
    "two scales": lambda n, x: n.Concat(x, n.QuantizeLinear("x", 0.05, np.uint8(7)), axis=1),
    "nearest": lambda n, x: n.Resize(x, "", np.float32([1, 1, 2, 2])),
    "channels last": lambda n, x: n.QLinearGlobalAveragePool(x, 0.03, ZERO, 0.011, ZERO, channels_last=1, **RUNTIME),
    "where": lambda n, x: n.QLinearWhere(
        n.Less("x", 0.5), x, 0.03, ZERO, np.uint8([9]), 0.02, ZERO, 0.037, ZERO, **RUNTIME
    ),
}


@pytest.mark.parametrize("name", ON_CODES)
def test_an_operator_on_codes(name, tmp_path):
    n = Net()
    path = n.save(tmp_path, ON_CODES[name](n, n.QuantizeLinear("x", 0.03, ZERO)), dtype=TensorProto.UINT8)
    np.testing.assert_array_equal(run(path), peer(path, {"x": X})[0])


def test_the_logits_that_are_kept_are_those_after_the_last_quantize(tmp_path):
    n = Net()
    path = n.save(tmp_path, n.DequantizeLinear(n.QuantizeLinear(n.classifier(), 0.05), 0.05, name="rounded"))
    assert describe(path, preprocess="unit").logits_name == "rounded"


@pytest.mark.parametrize("shape", [(1, 37, 96), (2, 5, 6, 96), (3, 96)])
@pytest.mark.parametrize("shift", [0, 2, -9])
def test_a_dynamic_product_sums_codes_as_integers(shape, shift, tmp_path):
    """The shift moves the zero point from the middle toward each end."""
    n = Net(shape)
    codes, _, zero = n.DynamicQuantizeLinear(n.Add("x", float(shift)), outputs=3)
    sums = n.MatMulInteger(codes, n.random.integers(-60, 60, (96, 40), np.int8), zero, np.int8(0))
    path = n.save(tmp_path, n.Cast(sums, to=TensorProto.FLOAT))
    x = n.random.standard_normal(shape, np.float32)
    with only_integers(), engine.load(path) as network:
        np.testing.assert_array_equal(network.run(x), peer(path, {"x": x})[0])
        assert any("q8" in row.kernel for row in network.session.profile)
