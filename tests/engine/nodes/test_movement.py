import numpy as np
import pytest

from engine.errors import GraphError
from engine.nodes import ChannelShuffle, Concatenate, Flatten, Pad, Permute, Reshape, Slice, Split
from engine.tensor import U8
from tests.engine.nodes.running import floats, noise, one_node, run, runtime

X = noise(2, 6, 4, 5)


@pytest.mark.parametrize(
    ("op", "kind", "constants", "attributes"),
    [
        (Reshape((3, -1, 5)), "Reshape", [[3, -1, 5]], {}),
        *((Flatten(axis), "Flatten", [], {"axis": axis}) for axis in (0, 1, -1, 4)),
        (Permute((0, 2, 3, 1)), "Transpose", [], {"perm": [0, 2, 3, 1]}),
        (Slice(1, 2), "Slice", [[2], [99], [1]], {}),
        (Slice(-1, 1, -1, 2), "Slice", [[1], [-1], [3], [2]], {}),
        (Slice(2, step=-1), "Slice", [[-1], [-99], [2], [-1]], {}),
        (Split(1, 2, 5), "Slice", [[2], [5], [1]], {}),
        (Pad(((0, 1), (2, 0), (0, 0), (1, 3)), 1.5), "Pad", [[0, 2, 0, 1, 1, 0, 0, 3], 1.5], {}),
        *(
            (Pad(((0, 0), (1, 0), (3, 1), (2, 4)), mode=mode), "Pad", [[0, 1, 3, 2, 0, 0, 1, 4]], {"mode": mode})
            for mode in ("constant", "edge", "reflect", "wrap")
        ),
    ],
    ids=str,
)
def test_values_go_where_onnx_puts_them(op, kind, constants, attributes):
    np.testing.assert_array_equal(run(op, X), runtime(kind, X, *constants, **attributes), strict=True)
    assert one_node(op, X.shape).flops("node") == 0


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_concatenate(axis):
    parts = X, X.take([1], axis), -X
    np.testing.assert_array_equal(run(Concatenate(axis), *parts), runtime("Concat", *parts, axis=axis), strict=True)


def test_channel_shuffle_deals_the_groups_in_turn():
    x = floats(range(12)).reshape(1, 6, 1, 2)
    assert run(ChannelShuffle(2), x)[0, :, 0, 1].tolist() == [1, 7, 3, 9, 5, 11]
    assert run(ChannelShuffle(3), x)[0, :, 0, 0].tolist() == [0, 4, 8, 2, 6, 10]


def test_permute_keeps_the_type():
    assert run(Permute((1, 0)), np.uint8([[1, 2, 3]]), dtype=U8).tolist() == [[1], [2], [3]]


@pytest.mark.parametrize(
    ("op", "cause"),
    [
        (Reshape((7, -1)), "cannot become"),
        (Reshape((-1, -1)), "cannot become"),
        (Reshape((-2, -120)), "empty"),
        (Flatten(5), "outside"),
        (Permute((0, 1, 1, 2)), "no order"),
        (Slice(1, 3, 3), "empty"),
        (Slice(1, step=0), "must not be 0"),
        (Pad(((1, 1),)), "each axis"),
        (Pad(((0, -1),) * 4), "negative"),
        (Pad(((0, 0),) * 4, mode="mirror"), "no padding mode"),
        (ChannelShuffle(4), "do not divide"),
    ],
)
def test_a_wrong_node_is_refused(op, cause):
    with pytest.raises(GraphError, match=cause):
        one_node(op, X.shape)


def test_parts_must_agree_outside_the_axis():
    with pytest.raises(GraphError, match="differ outside axis 1"):
        one_node(Concatenate(), (1, 2, 3), (1, 2, 4))
