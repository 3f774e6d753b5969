import numpy as np

from engine.nodes import Const, Dummy, Identity, Profile
from engine.tensor import U8, Spec
from tests.engine.nodes.running import noise, one_node, run

X = noise(2, 3)


def test_a_constant_is_its_value():
    np.testing.assert_array_equal(run(Const((2, 3)), value=X), X)


def test_markers_pass_their_input_through_for_nothing():
    for op in (Identity(), Profile("stem")):
        np.testing.assert_array_equal(run(op, X), X)
        assert one_node(op, X.shape).flops("node") == 0


def test_a_dummy_gives_zeros_and_marks_the_graph():
    np.testing.assert_array_equal(run(Dummy((1, 4)), X), np.zeros((1, 4), np.float32), strict=True)
    np.testing.assert_array_equal(run(Dummy(Spec((2,), U8)), X, X), np.zeros(2, np.uint8), strict=True)
    assert one_node(Dummy((1, 4)), X.shape).meaningless
    assert not one_node(Identity(), X.shape).meaningless
