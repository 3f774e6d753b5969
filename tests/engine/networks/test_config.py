"""What the files beside a network state, and what happens where they contradict it or each other."""

import json

import numpy as np
import pytest
from onnx import TensorProto
from PIL import Image

import engine
from engine.networks import describe
from engine.nodes import Framing
from tests.checkpoints import blotches, write_checkpoint
from tests.engine.importers.onnx.making import Net

STATED = {"bgr": True, "crop_pct": 0.5, "crop_mode": "squash", "interpolation": "bilinear"}
HALF = {"mean": [0.5] * 3, "std": [0.5] * 3}


def write(folder, config=None, processor=None, shape=(1, 3, 16, 16), dtype=TensorProto.FLOAT):
    n = Net(shape, dtype=dtype)
    for name, content in (("config.json", config), ("preprocessor_config.json", processor)):
        if content is not None:
            (folder / name).write_text(json.dumps(content))
    return n.save(folder, n.head(n.Cast("x", to=TensorProto.FLOAT), 3))


def seen(path, **options):
    with engine.load(path, target="reference", taps="normalize", **options) as network:
        return network.classify(blotches(49, 75), ["normalize"]).tensors["normalize"][0]


@pytest.mark.parametrize(
    ("options", "dtype"),
    [
        ({"mean": 0.5, "std": 0.5}, TensorProto.FLOAT),
        ({"preprocess": "tf"}, TensorProto.FLOAT),
        ({}, TensorProto.UINT8),
    ],
)
@pytest.mark.parametrize("normalisation", [{}, HALF], ids=["unstated", "stated"])
def test_the_rest_of_a_config_holds_wherever_mean_and_std_come_from(tmp_path, options, dtype, normalisation):
    model = describe(write(tmp_path, STATED | normalisation, dtype=dtype), **options)
    assert model.framing == Framing(16, 16, 0.5, "bilinear", True) and model.graph["normalize"].op.bgr
    assert model.graph["normalize"].op.mean == ((127.5,) * 3 if options else (0,) * 3)


def test_bytes_cannot_hold_normalised_pixels(tmp_path):
    with pytest.raises(engine.OptionError, match=r"takes uint8.*--preprocess raw"):
        describe(write(tmp_path, dtype=TensorProto.UINT8), preprocess="imagenet")
    assert describe(write(tmp_path, dtype=TensorProto.INT8), mean=128, std=1).framing


@pytest.mark.parametrize(("stated", "bgr"), [("false", False), ("True", True), (0, False), (True, True), (None, False)])
def test_a_truth_value_may_be_quoted(tmp_path, stated, bgr):
    assert describe(write(tmp_path, HALF | {"bgr": stated})).graph["normalize"].op.bgr == bgr


@pytest.mark.parametrize("size", [[24, 40, 3], [3, 24, 40], [None, 24, 40, 3], [1, 3, 24, 40], [24, 40], "24x40"])
def test_an_input_size_may_have_its_channels_at_either_end(tmp_path, size):
    path = write(tmp_path, HALF | {"input_size": size}, shape=(1, 3, "H", "W"))
    assert describe(path).inputs["x"].shape == (1, 3, 24, 40)


@pytest.mark.parametrize(
    ("config", "processor", "cause"),
    [
        ({"input_size": [3, 32, 32]}, None, "states an input of 32x32, but net.onnx takes 16x16"),
        ({"num_classes": 1000}, None, "states 1000 classes, but the network has 10"),
        ({"bgr": "maybe"}, None, "bgr must be true or false"),
        ({"crop_pct": 87.5}, None, "crop_pct must be"),
        ({"problem_type": "multilabel"}, None, "problem_type"),
        ({}, {"image_mean": [0.4] * 3, "image_std": [0.5] * 3}, "disagree on the mean"),
        ({}, {"size": {"height": 24, "width": 24}}, "states an input of 24x24"),
        ({}, {"do_pad": True}, "do_pad is not supported"),
        ({}, {"size": 16, "crop_size": 24}, "a crop to 24x24 after a resize to 16x16"),
    ],
)
def test_a_config_that_cannot_be_right_stops_only_classify(tmp_path, config, processor, cause):
    with engine.load(write(tmp_path, HALF | config, processor), target="reference") as network:
        assert network.run(np.zeros((1, 3, 16, 16), np.float32)).shape == (1, 10)
        with pytest.raises(engine.InputError, match=cause):
            network.classify(blotches())


def test_an_option_settles_a_contradiction(tmp_path):
    path = write(tmp_path, HALF | {"input_size": [3, 32, 32], "num_classes": 5})
    assert describe(path, input_size=16, labels=list("abcdefghij")).refusal is None


def test_a_checkpoints_count_of_classes_is_checked(tmp_path):
    with pytest.raises(engine.InputError, match="states 1000 classes, but the network has 5"):
        describe(write_checkpoint(tmp_path, classes=5, num_classes=1000))


def prepared(scaled, resample, mean=0.5, std=0.5):
    left, top = ((side - 16) // 2 for side in scaled)
    levels = np.asarray(Image.fromarray(blotches(49, 75)).resize(scaled, resample))[top : top + 16, left : left + 16]
    return ((levels / 255 - mean) / std).transpose(2, 0, 1)


PROCESSORS = {
    "vit": ({"size": 16}, prepared((16, 16), Image.BILINEAR)),
    "deit": ({"size": 19, "crop_size": 16}, prepared((19, 19), Image.BICUBIC)),
    "resnet": ({"size": 16, "crop_pct": 0.8, "image_std": [0.2] * 3}, prepared((30, 20), Image.BICUBIC, std=0.2)),
    "mobilenet_v2": ({"size": {"shortest_edge": 23}, "crop_size": 16}, prepared((35, 23), Image.BILINEAR)),
    "mobilevit": ({"size": 18, "crop_size": 16, "resample": 2}, prepared((27, 18), Image.BILINEAR, 0, 1)[::-1]),
    "efficientnet": (
        {"size": 16, "rescale_factor": 1 / 127.5, "rescale_offset": True},
        prepared((16, 16), 3, 0.75, 0.125),
    ),
    "levit": ({"size": 16, "crop_size": 16, "do_normalize": False}, prepared((27, 18), Image.BICUBIC, 0, 1)),
    "poolformer": ({"size": 16, "crop_size": 16, "do_normalize": False}, prepared((26, 17), Image.BICUBIC, 0, 1)),
}


@pytest.mark.parametrize("model_type", PROCESSORS)
def test_a_preprocessor_config_is_followed_with_its_processors_defaults(tmp_path, model_type):
    processor, expected = PROCESSORS[model_type]
    path = write(tmp_path, {"model_type": model_type}, processor, (1, 3, "H", "W"))
    np.testing.assert_allclose(seen(path), expected, atol=1.01 * np.ptp(expected) / 200)


@pytest.mark.slow
@pytest.mark.torch
@pytest.mark.parametrize("model_type", PROCESSORS)
def test_transformers_prepares_the_same(tmp_path, model_type):
    auto = pytest.importorskip("transformers").AutoImageProcessor
    write(tmp_path, {"model_type": model_type}, PROCESSORS[model_type][0])
    theirs = auto.from_pretrained(tmp_path, backend="pil")(Image.fromarray(blotches(49, 75))).pixel_values[0]
    np.testing.assert_allclose(PROCESSORS[model_type][1], theirs, atol=1e-5)


@pytest.mark.parametrize("place", ["model.onnx", "mine.onnx", "onnx/model.onnx"])
def test_a_folder_stands_for_its_onnx_file(tmp_path, place):
    (tmp_path / "onnx").mkdir()
    expected = seen(path := write(tmp_path, {"model_type": "vit"}, {"size": 16}))
    path.rename(tmp_path / place)
    np.testing.assert_array_equal(seen(tmp_path), expected)


def test_a_folder_of_several_asks_which(tmp_path):
    write(tmp_path).rename(tmp_path / "other.onnx")
    with pytest.raises(engine.OptionError, match="2 ONNX files"):
        describe(write(tmp_path).parent)
