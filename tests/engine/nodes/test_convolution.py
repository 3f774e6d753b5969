import numpy as np
import pytest

from engine.errors import GraphError
from engine.nodes import Convolution, Deconvolution, DepthwiseConvolution, FullyConnected
from tests.engine.nodes.running import assert_close, floats, noise, one_node, run, runtime

X = noise(2, 6, 9, 8)

# Ours, then the same in ONNX's words.
WINDOWS = [
    ({"kernel": 1}, {}),
    ({"kernel": 3, "padding": 1}, {"pads": [1, 1, 1, 1]}),
    ({"kernel": (3, 2), "stride": (2, 3)}, {"strides": [2, 3]}),
    ({"kernel": 3, "padding": (2, 1), "dilation": (2, 1)}, {"pads": [2, 1, 2, 1], "dilations": [2, 1]}),
    ({"kernel": (2, 5), "padding": (0, 1, 2, 3), "stride": 2}, {"pads": [0, 1, 2, 3], "strides": [2, 2]}),
    ({"kernel": 1, "padding": 2, "stride": 3}, {"pads": [2, 2, 2, 2], "strides": [3, 3]}),
]


def sides(ours):
    return np.broadcast_to(ours["kernel"], 2).tolist()


@pytest.mark.parametrize("groups", [1, 2, 6])
@pytest.mark.parametrize(("ours", "theirs"), WINDOWS)
def test_convolution(ours, theirs, groups):
    weight, bias = noise(12, 6 // groups, *sides(ours)), noise(12)
    found = run(Convolution(12, groups=groups, bias=True, **ours), X, weight=weight, bias=bias)
    assert_close(found, runtime("Conv", X, weight, bias, group=groups, **theirs))


@pytest.mark.parametrize("multiplier", [1, 3])
@pytest.mark.parametrize(("ours", "theirs"), WINDOWS)
def test_depthwise_convolution(ours, theirs, multiplier):
    weight = noise(6 * multiplier, 1, *sides(ours))
    found = run(DepthwiseConvolution(multiplier=multiplier, **ours), X, weight=weight)
    assert_close(found, runtime("Conv", X, weight, group=6, **theirs))


@pytest.mark.parametrize("groups", [1, 3])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [*WINDOWS, ({"kernel": 3, "stride": 3, "output_padding": (2, 1)}, {"strides": [3, 3], "output_padding": [2, 1]})],
)
def test_deconvolution(ours, theirs, groups):
    weight, bias = noise(6, 9 // groups, *sides(ours)), noise(9)
    found = run(Deconvolution(9, groups=groups, bias=True, **ours), X, weight=weight, bias=bias)
    assert_close(found, runtime("ConvTranspose", X, weight, bias, group=groups, **theirs))


def test_a_deconvolution_has_the_stated_side():
    graph = one_node(Deconvolution(1, 4, 2, 1), (1, 1, 5, 7), weight=noise(1, 1, 4, 4))
    assert graph["node"].spec.shape[2:] == ((5 - 1) * 2 + 4 - 2, (7 - 1) * 2 + 4 - 2)


def test_fully_connected_flattens_channels_first():
    x, weight = floats([[[[1, 2]], [[3, 4]]]]), floats([[1, 10, 100, 1000], [0, 0, 0, -1]])
    assert run(FullyConnected(2), x, weight=weight, bias=floats([0.5, 0])).tolist() == [[4321.5, -4]]
    assert run(FullyConnected(2, bias=False), x, weight=weight).tolist() == [[4321, -4]]


@pytest.mark.parametrize(
    ("op", "weight", "multiplications"),
    [
        (Convolution(4, 3, 2, 1, groups=2), (4, 3, 3, 3), 4 * 4 * 4 * 3 * 9),
        (DepthwiseConvolution(3, padding=1), (6, 1, 3, 3), 6 * 8 * 8 * 9),
        (Deconvolution(4, 2, 2), (6, 4, 2, 2), 6 * 8 * 8 * 4 * 4),
        (FullyConnected(5, bias=False), (5, 384), 5 * 384),
    ],
)
def test_the_cost_counts_a_multiply_add_as_two(op, weight, multiplications):
    assert one_node(op, (1, 6, 8, 8), weight=noise(*weight)).flops("node") == 2 * multiplications


@pytest.mark.parametrize(
    ("op", "shape", "cause"),
    [
        (Convolution(4, groups=4), X.shape, "4 groups do not divide 6"),
        (Convolution(4, 11), X.shape, "does not fit"),
        (Convolution(4, stride=0), X.shape, "at least 1"),
        (Convolution(4, padding=-1), X.shape, "must not be negative"),
        (Convolution(4, padding=(1, 1, 1)), X.shape, "one, two or four"),
        (Convolution(4), (6, 9, 8), "rank 4"),
        (Convolution(4), X.shape, "missing weight"),
        (Deconvolution(4, padding=9), X.shape, "empty"),
        (FullyConnected(4), (6,), "a batch"),
    ],
)
def test_a_wrong_node_is_refused_by_name(op, shape, cause):
    with pytest.raises(GraphError, match=f"'node'.*{cause}"):
        one_node(op, shape)
