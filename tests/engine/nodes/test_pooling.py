import numpy as np
import pytest

from engine.errors import GraphError
from engine.nodes import Mean, Pooling
from tests.engine.nodes.running import assert_close, floats, noise, one_node, run, runtime

X = noise(2, 3, 9, 8) - 2


@pytest.mark.parametrize("ceil", [False, True])
@pytest.mark.parametrize(
    ("kind", "count_padding"), [("max", False), ("average", False), ("average", True), ("l2", False), ("l2", True)]
)
@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "dilation"),
    [
        ((2, 2), (2, 2), (0, 0, 0, 0), (1, 1)),
        ((3, 3), (2, 2), (1, 1, 1, 1), (1, 1)),
        ((3, 2), (1, 3), (0, 1, 2, 0), (1, 1)),
        ((2, 3), (3, 2), (1, 0, 1, 2), (2, 2)),
        ((2, 2), (2, 3), (1, 1, 1, 1), (1, 1)),
    ],
)
def test_a_window(kernel, stride, padding, dilation, kind, count_padding, ceil):
    theirs = {"kernel_shape": kernel, "strides": stride, "pads": padding, "dilations": dilation, "ceil_mode": ceil}
    if kind == "max":
        expected = runtime("MaxPool", X, opset=22, **theirs)
    else:
        expected = runtime(
            "AveragePool", X * X if kind == "l2" else X, count_include_pad=count_padding, opset=22, **theirs
        )
    found = run(Pooling(kind, kernel, stride, padding, dilation, ceil, count_padding), X)
    assert_close(found, np.sqrt(expected) if kind == "l2" else expected)


@pytest.mark.parametrize(("kind", "expected"), [("max", 7), ("average", 2.5), ("l2", 15**0.5)])
def test_with_no_kernel_it_pools_the_whole_picture(kind, expected):
    assert_close(run(Pooling(kind), floats([[[[1, -1], [3, 7]]]])), [[[[expected]]]])


def test_the_stride_defaults_to_the_kernel():
    assert run(Pooling("max", (1, 2)), floats([[[[1, 2, 4, 3, 9]]]])).tolist() == [[[[2, 4]]]]


@pytest.mark.parametrize("axes", [(0,), (-1,), (1, 3), (0, 1, 2, 3)])
def test_mean(axes):
    assert_close(run(Mean(axes), X), runtime("ReduceMean", X, axes))


@pytest.mark.parametrize(
    ("op", "cause"),
    [
        (Pooling("median"), "not max, average or l2"),
        (Pooling("max", 2, padding=2), "less than the window"),
        (Pooling("max", 10), "does not fit"),
        (Mean((1, -3)), "twice"),
        (Mean((4,)), "outside"),
    ],
)
def test_a_wrong_node_is_refused(op, cause):
    with pytest.raises(GraphError, match=cause):
        one_node(op, X.shape)
