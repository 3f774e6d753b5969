"""Real TensorFlow Lite classifiers, against LiteRT. `-m '' -s` prints the figures."""

import numpy as np
import pytest
from PIL import Image

import engine
from tests.engine.importers.tflite.oracle import answer, layer_errors

FLOAT = "mobilenet_v1_0.25_224_1_metadata_1"
EIGHT_BIT = "mobilenet_v1_0.25_128_quant", "mobilenet_v1_0.25_224_quant", "tf2_mobilenet_v2_1.0_224_ptq", "vww_96_int8"
ROBIN = "reference/images/n01558993.JPEG"


def prepared(photo, network):
    (spec,) = network.model.inputs.values()
    with Image.open(photo) as picture:
        levels = np.asarray(picture.convert("RGB").resize(spec.shape[1:3]), np.float32)[None]
    is_float = spec.dtype.numpy.kind == "f"
    return levels / 127.5 - 1 if is_float else (levels + np.iinfo(spec.dtype.numpy).min).astype(spec.dtype.numpy)


@pytest.mark.parametrize("name", [FLOAT, *EIGHT_BIT])
def test_a_real_file_classifies_and_agrees_with_the_reference_kernels(name, shared):
    with engine.load(path := shared / f"models/{name}.tflite", target="reference") as network:
        assert network.classify(shared / ROBIN).top[0].label.startswith("0" if "vww" in name else "robin")
        x = prepared(shared / ROBIN, network)
        if name == FLOAT:
            np.testing.assert_allclose(network.run(x), answer(path, x), rtol=0, atol=1e-5)
        else:
            errors = layer_errors(path, x)
            assert len(errors) >= 30 and max(errors.values()) <= 1


@pytest.mark.slow
@pytest.mark.parametrize("name", EIGHT_BIT)
def test_a_whole_network_is_as_near_to_the_reference_kernels_as_xnnpack(name, shared):
    """Both round once where those kernels round twice, so each is nearer on about half of the photos."""
    gaps = []
    with engine.load(path := shared / f"models/{name}.tflite") as network:
        for photo in sorted((shared / "reference/images").iterdir()):
            expected = answer(path, x := prepared(photo, network)).astype(int)
            gaps.append([np.abs(y - expected).max() for y in (network.run(x), answer(path, x, reference=False))])
    (ours, xnnpack), differences = np.mean(gaps, axis=0), np.subtract(*np.transpose(gaps))
    print(f"{name}: the largest difference in codes is {ours:.2f} on average; XNNPACK's is {xnnpack:.2f}")
    assert ours - xnnpack <= 3 * differences.std() / np.sqrt(len(gaps))
