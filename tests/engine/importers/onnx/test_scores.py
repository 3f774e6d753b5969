"""Which activation an ONNX file's output gets, and the ways in which real classifiers end."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import engine
from engine.inspection import GradCam
from tests.checkpoints import blotches, write_checkpoint
from tests.engine.importers.onnx.making import TARGETS, Net, peer
from tests.engine.importers.onnx.test_classifier import PICTURE, UNIT, WHOLE, classify, softmax

GROUPS = np.eye(3)[np.arange(10) % 3]
NAMES = [f"class {letter}" for letter in "abcdefghij"]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def read(path, **options):
    with engine.load(path, target="reference", **WHOLE, **options) as network:
        return network.activation, network.classify(PICTURE).probabilities


def configure(path, **content):
    path.with_name("config.json").write_text(json.dumps(content))
    return path


def part(n, x, start, stop):
    return n.Slice(x, [start], [stop], [1])


PROBABILITIES = {
    "sigmoid": lambda n, x: n.Sigmoid(x),
    "clipped": lambda n, x: n.Clip(n.Sigmoid(x), 1e-7, 1 - 1e-7),
    "gathered": lambda n, x: n.Gather(n.Sigmoid(x), [7, 0, 2], axis=1),
    "joined": lambda n, x: n.Concat(n.Sigmoid(x), n.Softmax(n.Neg(x)), axis=1),
    "averaged": lambda n, x: n.Mean(n.Sigmoid(x), n.Sigmoid(n.Neg(x)), n.Sigmoid(n.Mul(x, 2.0))),
    "weighted": lambda n, x: n.Add(n.Mul(n.Softmax(x), 0.3), n.Mul(n.Softmax(n.Neg(x)), 0.7)),
    "grouped": lambda n, x: n.MatMul(n.Softmax(x), GROUPS),
    "parts summed": lambda n, x: n.Add(part(n, p := n.Softmax(x), 0, 5), part(n, p, 5, 10)),
    "complement": lambda n, x: n.Concat(n.Sub(1.0, p := n.Sigmoid(x)), p, axis=1),
    "multiplied": lambda n, x: n.Mul(n.Sigmoid(x), n.Softmax(x)),
    "normalised": lambda n, x: n.Div(p := n.Softplus(x), n.ReduceSum(p, [1])),
    "sigmoid in pieces": lambda n, x: n.Reciprocal(n.Add(n.Exp(n.Neg(x)), 1.0)),
    "shifted tanh": lambda n, x: n.Add(n.Mul(n.Tanh(x), 0.5), 0.5),
    "hard sigmoid": lambda n, x: n.HardSigmoid(x),
    "by pixel": lambda n, x: n.Flatten(n.GlobalMaxPool(n.Sigmoid(n.conv("x", 3, 6)))),
    "quantised": lambda n, x: n.DequantizeLinear(n.QuantizeLinear(n.Sigmoid(x), 1 / 255), 1 / 255),
}
LOGITS = {
    "small": lambda n, x: n.Mul(x, 1e-3),
    "rectified": lambda n, x: n.Relu(x),
    "relu6": lambda n, x: n.Clip(x, 0.0, 6.0),
    "gated": lambda n, x: n.Mul(x, n.Sigmoid(n.Neg(x))),
    "after a hidden sigmoid": lambda n, x: n.MatMul(n.Sigmoid(x), n.normal(10, 4) * 4),
    "after a hidden softmax": lambda n, x: n.MatMul(n.Softmax(x), n.normal(10, 4) * 4),
    "beside probabilities": lambda n, x: n.Concat(n.Sigmoid(x), x, axis=1),
    "pooled": lambda n, x: n.Flatten(n.GlobalAveragePool(n.Relu(n.conv("x", 3, 6)))),
}


@pytest.mark.parametrize("name", [*PROBABILITIES, *LOGITS])
def test_the_range_of_the_output_decides(tmp_path, name):
    n = Net()
    path = n.save(tmp_path, (PROBABILITIES | LOGITS)[name](n, n.classifier()))
    activation, found = read(path)
    output = peer(path, {"x": UNIT})[0][0]
    assert activation == ("softmax" if name in LOGITS else "none")
    np.testing.assert_allclose(found, softmax(output) if name in LOGITS else output, atol=1e-6)


@pytest.mark.parametrize(("activation", "apply"), [("none", np.array), ("softmax", softmax), ("sigmoid", sigmoid)])
@pytest.mark.parametrize("ending", ["Identity", "Sigmoid", "LogSoftmax"])
def test_an_option_overrules_it(tmp_path, ending, activation, apply):
    n = Net()
    path = n.save(tmp_path, getattr(n, ending)(n.classifier()))
    np.testing.assert_allclose(read(path, activation=activation)[1], apply(peer(path, {"x": UNIT})[0][0]), atol=1e-5)


def test_multi_label_logits_each_get_a_sigmoid(tmp_path):
    n = Net()
    path = n.save(tmp_path, n.Gemm(n.Flatten(n.GlobalAveragePool("x")), np.zeros((3, 3)), [-4.0, -9, -9]))
    activation, found = read(configure(path, problem_type="multi_label_classification"))
    assert activation == "sigmoid" and found.tolist() == pytest.approx([0.017986, 0.000123, 0.000123], abs=1e-6)


def test_a_checkpoint_follows_its_problem_type_and_may_have_one_score(tmp_path):
    for classes in (7, 1):
        folder = write_checkpoint(tmp_path / str(classes), classes=classes, problem_type="multi_label_classification")
        with engine.load(folder, target="reference") as network:
            result = network.classify(blotches(), [network.logits_name])
        np.testing.assert_allclose(result.probabilities[-classes:], sigmoid(result.tensors["classifier"][0]), atol=1e-6)
    with pytest.raises(engine.ActivationNeeded, match="one number"):
        engine.load(write_checkpoint(tmp_path / "bare", classes=1))


@pytest.mark.parametrize(
    ("ending", "classes", "problem_type", "cause"),
    [
        (lambda n, x: n.Mul(n.Softmax(x), 100.0), 10, None, "come from probabilities, but reach 100.*\n.*--activation"),
        (lambda n, x: x, 1, None, "one number.*\n.*--activation"),
        (lambda n, x: n.Softmax(x), 10, "multi_label_classification", "ends in a softmax, but its config"),
        (lambda n, x: x, 10, "regression", "no classifier"),
    ],
)
def test_an_unclear_output_is_asked_about(tmp_path, ending, classes, problem_type, cause):
    n = Net()
    path = configure(n.save(tmp_path, ending(n, n.classifier(classes))), problem_type=problem_type)
    with engine.load(path, target="reference", **WHOLE) as network:
        assert network.run(UNIT).shape == (1, classes)
        with pytest.raises(engine.InputError, match=cause):
            network.classify(PICTURE)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("labels", "names"), [(None, "01"), (["cat"], ["not cat", "cat"]), (list("ab"), "ab")])
def test_one_sigmoid_gives_both_classes(tmp_path, labels, names, target):
    n = Net()
    path = n.save(tmp_path, n.Squeeze(n.Sigmoid(n.classifier(1)), [1]))
    yes = peer(path, {"x": UNIT})[0].item()
    with engine.load(path, target=target, labels=labels, **WHOLE) as network:
        result = network.classify(PICTURE, ["act"])
        cam = GradCam(network.graph, "act", network.logits_name)
    assert {best.label: best.score for best in result.top} == pytest.approx(
        {names[0]: 1 - yes, names[1]: yes}, abs=1e-5
    )
    np.testing.assert_array_equal(*(cam.gradient(result.tensors["act"], i) * (2 * i - 1) for i in (0, 1)))


def declare(n, folder, **types):
    model = n.model()
    model.graph.output.extend(helper.make_value_info(name, kind) for name, kind in types.items())
    onnx.save(model, folder / "net.onnx")
    return folder / "net.onnx"


def tensor(kind):
    return helper.make_tensor_type_proto(kind, None)


@pytest.mark.parametrize("with_scores", [True, False])
def test_argmax_and_topk_may_stand_beside_the_scores(tmp_path, with_scores):
    n = Net(("N", 3, 16, 16))
    scores = n.Softmax(n.classifier())
    (values, places), best = n.TopK(scores, [3], outputs=2), n.Cast(n.ArgMax(scores, axis=1), to=TensorProto.INT32)
    outputs = {best: tensor(TensorProto.INT32), values: tensor(TensorProto.FLOAT), places: tensor(TensorProto.INT64)}
    expected = peer(declare(n, tmp_path, **{scores: tensor(TensorProto.FLOAT)}), {"x": UNIT})[0][0]
    path = declare(n, tmp_path, **outputs, **({scores: tensor(TensorProto.FLOAT)} if with_scores else {}))
    with engine.load(path, **WHOLE) as network:
        np.testing.assert_allclose(network.classify(PICTURE).probabilities, expected, atol=1e-6)
        for x in (UNIT, np.concatenate([UNIT, -UNIT])):
            for ours, theirs in zip(network.run(x), peer(path, {"x": x}), strict=True):
                assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
                np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_a_file_as_custom_vision_writes_it(tmp_path):
    def write(prepare):
        n = Net(("None", 3, 16, 16), opset=7)
        return n, n.Softmax(n.head(n.Relu(n.conv(prepare(n), 3, 8, 3)), 8))

    n, scores = write(lambda n: "x")
    x = UNIT[:, ::-1] * 255 * 0.02 + np.float32([-2, -1, 0])[:, None, None]
    expected = peer(n.save(tmp_path, scores), {"x": x})[0][0]
    n, scores = write(lambda n: n.ImageScaler("x", scale=0.02, bias=[-2.0, -1.0, 0.0]))
    loss = n.ZipMap(scores, classlabels_strings=NAMES, domain="ai.onnx.ml")
    label = n.ArrayFeatureExtractor(np.array(NAMES, object), n.ArgMax(scores, axis=1), domain="ai.onnx.ml")
    mapping = helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.STRING, tensor(TensorProto.FLOAT)))
    model = onnx.load(path := declare(n, tmp_path, **{label: tensor(TensorProto.STRING), loss: mapping}))
    helper.set_model_props(model, {"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "NominalRange_0_255"})
    onnx.save(model, path)
    with engine.load(path, crop=1.0) as network:
        result, (found, (named,)) = network.classify(PICTURE), network.run(np.float32(UNIT[:, ::-1] * 255))
    np.testing.assert_allclose(result.probabilities, expected, atol=1e-5)
    assert result.top[0].label == found.item() == NAMES[expected.argmax()]
    assert named == pytest.approx(dict(zip(NAMES, expected, strict=True)), abs=1e-5)


@pytest.mark.parametrize("stored", [repr(dict(enumerate(NAMES))), json.dumps(NAMES)], ids=["ultralytics", "json"])
def test_names_in_the_metadata_are_shown_unless_a_config_contradicts_them(tmp_path, stored):
    n = Net()
    helper.set_model_props(model := n.model(n.classifier()), {"names": stored, "classes": "10"})
    onnx.save(model, path := tmp_path / "net.onnx")
    assert all(best.label == NAMES[best.index] for best in classify(path, **WHOLE).top)
    with pytest.raises(engine.InputError, match=r"config\.json and the metadata of net\.onnx disagree on the labels"):
        classify(configure(path, label_names=NAMES[::-1]), **WHOLE)
    assert classify(path, labels=list("0123456789"), **WHOLE).top[0].label.isdigit()
