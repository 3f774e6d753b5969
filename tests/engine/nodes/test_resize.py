import numpy as np
import pytest
from PIL import Image

from engine.errors import GraphError
from engine.nodes import Resize
from engine.nodes.filters import COORDINATES, ROUNDINGS
from tests.engine.nodes.running import assert_close, floats, noise, one_node, run, runtime

X = noise(1, 2, 12, 9)
SIZES = [(29, 20), (5, 4), (7, 13), (1, 1)]
MODES = {"nearest": "nearest", "bilinear": "linear", "bicubic": "cubic"}


def pillow(x, size, resample):
    return np.array([[Image.fromarray(plane).resize(size[::-1], resample) for plane in x[0]]])


def onnx_resize(policy, scales, sizes, **attributes):
    return runtime("Resize", X, "", scales, sizes, mode=MODES[policy], **attributes)


def test_the_side_is_truncated_and_width_comes_first():
    assert one_node(Resize("nearest", 1.5, 0.3), X.shape)["node"].spec.shape == (1, 2, 3, 13)


@pytest.mark.parametrize("size", SIZES)
def test_the_defaults_sample_at_pixel_centres(size):
    assert_close(run(Resize("nearest", size=size), X), pillow(X, size, Image.Resampling.NEAREST))
    assert_close(run(Resize("bilinear", size=size), X), onnx_resize("bilinear", "", [1, 2, *size]))
    assert_close(run(Resize("bicubic", size=size), X), pillow(X, size, Image.Resampling.BICUBIC))
    assert_close(run(Resize("bilinear", size=size, antialias=True), X), pillow(X, size, Image.Resampling.BILINEAR))


@pytest.mark.parametrize("size", SIZES)
def test_area_is_the_mean_of_what_each_output_covers(size):
    fine = X.repeat(size[0], 2).repeat(size[1], 3).astype(np.float64)
    assert_close(run(Resize("area", size=size), X), fine.reshape(1, 2, size[0], 12, size[1], 9).mean((3, 5)))


def test_edges_clamp():
    assert run(Resize("bilinear", 2), floats([[[[0, 4]]]])).tolist() == [[[[0, 1, 3, 4]]]]


@pytest.mark.parametrize("coordinates", COORDINATES)
@pytest.mark.parametrize("scales", [(2.25, 1.40625), (0.625, 0.75)])
@pytest.mark.parametrize(
    ("policy", "ours", "theirs"),
    [
        *(("nearest", {"rounding": rounding}, {"nearest_mode": rounding}) for rounding in ROUNDINGS),
        ("bilinear", {}, {}),
        ("bicubic", {"cubic": -0.75}, {}),
        ("bicubic", {"exclude_outside": True}, {"exclude_outside": 1, "cubic_coeff_a": -0.5}),
    ],
)
def test_the_coordinate_modes_of_onnx(policy, ours, theirs, scales, coordinates):
    op = Resize(policy, *scales[::-1], coordinates=coordinates, antialias=False, exact_scale=True, **ours)
    expected = onnx_resize(policy, [1, 1, *scales], "", coordinate_transformation_mode=coordinates, **theirs)
    assert_close(run(op, X), expected)


@pytest.mark.parametrize(
    ("op", "cause"),
    [
        (Resize("lanczos"), "not one of"),
        (Resize(coordinates="corner"), "not one of"),
        (Resize(scale_width=0.1), "empty"),
        (Resize(scale_width=float("nan")), "finite"),
        (Resize(scale_height=float("inf")), "finite"),
    ],
)
def test_a_wrong_node_is_refused(op, cause):
    with pytest.raises(GraphError, match=cause):
        one_node(op, X.shape)
