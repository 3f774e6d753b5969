"""Attention as exporters write it, and the operators that transformers bring with them."""

import numpy as np
import pytest
from onnx import TensorProto

import engine
from tests.engine.importers.onnx.making import TARGETS, Net, assert_matches_peer, kinds


def imported(tmp_path, write, shape, target="reference", opset=17, dtype=TensorProto.FLOAT):
    n = Net(shape, opset)
    return kinds(assert_matches_peer(n.save(tmp_path, write(n, "x"), dtype=dtype), target))


def guarded(n, weights):
    return n.Where(n.IsNaN(weights), 0.0, weights)


@pytest.mark.parametrize("shape", [(2, 3, 7, 4), (3, 7, 4)])
@pytest.mark.parametrize(
    "weights",
    [
        lambda n, q, k: n.Softmax(n.MatMul(q, k)),
        lambda n, q, k: n.Softmax(n.Div(n.MatMul(q, k), 2.0), axis=-1),
        lambda n, q, k: guarded(n, n.Softmax(n.MatMul(n.Mul(q, 0.7), n.Mul(k, 0.7)))),
        lambda n, q, k: guarded(n, n.Softmax(n.Add(n.normal(3, 7, 7), n.Mul(n.MatMul(q, k), 0.5)))),
        lambda n, q, k: n.Softmax(n.Mul(n.Add(n.Add(n.MatMul(q, k), n.normal(7, 7)), n.normal(3, 7, 7)), 0.5)),
        lambda n, q, k: n.Softmax(n.Where(np.tri(7, dtype=bool), n.MatMul(q, k), -np.inf)),
        lambda n, q, k: n.Softmax(n.Add(n.MatMul(q, k), n.ReduceMean(k, axes=[-2]))),
    ],
)
def test_attention_becomes_one_node(tmp_path, shape, weights):
    def write(n, x):
        order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
        return n.MatMul(weights(n, x, n.Transpose(n.Tanh(x), perm=order)), n.Relu(x))

    found = imported(tmp_path, write, shape)
    assert "Attention" in found and "Softmax" not in found and "MatMul" not in found


def test_a_softmax_over_the_queries_is_not_attention(tmp_path):
    def write(n, x):
        return n.MatMul(guarded(n, n.Softmax(n.MatMul(x, n.Transpose(n.Tanh(x), perm=[0, 1, 3, 2])), axis=2)), x)

    assert "Attention" not in imported(tmp_path, write, (1, 8, 6, 5))


@pytest.mark.parametrize("target", TARGETS)
def test_windows_with_a_mask_each(tmp_path, target):
    def write(n, x):
        scores = n.Add(n.MatMul(x, n.Transpose(n.Tanh(x), perm=[0, 1, 3, 2])), n.normal(1, 3, 9, 9))
        masked = n.Add(n.Reshape(scores, [2, 2, 3, 9, 9]), -100.0 * (n.normal(1, 2, 1, 9, 9) > 0))
        return n.MatMul(n.Softmax(n.Reshape(masked, [4, 3, 9, 9])), x)

    assert "Attention" in imported(tmp_path, write, (4, 3, 9, 8), target)


def test_a_guard_that_can_meet_a_masked_query_is_kept(tmp_path):
    def write(n, x):
        mask = np.where(np.arange(5)[:, None] == np.full(5, 2), -np.inf, 0.0)
        return n.MatMul(guarded(n, n.Softmax(n.Add(n.MatMul(x, n.Transpose(x, perm=[0, 2, 1])), mask))), x)

    assert "Attention" not in imported(tmp_path, write, (2, 5, 4))


@pytest.mark.parametrize("mask", [(), (np.tri(6, dtype=bool),), (np.eye(6),)])
def test_the_attention_operator_becomes_one_node(tmp_path, mask):
    def write(n, x):
        return n.Attention(x, n.Tanh(x), n.Relu(x), *mask, q_num_heads=2, kv_num_heads=2)

    assert "Attention" in imported(tmp_path, write, (2, 6, 8), opset=23)


def test_attention_by_einsum_becomes_one_node(tmp_path):
    def write(n, x):
        weights = n.Softmax(n.Einsum(x, n.Tanh(x), equation="b i h d, b j h d -> b h i j"))
        return n.Einsum(weights, x, equation="bhij,bjhd->bihd")

    assert "Attention" in imported(tmp_path, write, (2, 5, 3, 4))


@pytest.mark.parametrize(
    ("equation", "others"),
    [
        ("abc->cb", []), ("bca", []), ("...c,cd->...d", [(4, 5)]), ("abc,abc->", [(2, 3, 4)]), ("abc,d", [(2,)]),
        ("abc,cd,eb->ade", [(4, 5), (2, 3)]), ("...bc,...cd", [(2, 4, 3)]), ("abc,abc->abc", [(2, 3, 4)]),
    ],
)  # fmt: skip
def test_einsum(tmp_path, equation, others):
    imported(tmp_path, lambda n, x: n.Einsum(x, *(n.normal(*shape) for shape in others), equation=equation), (2, 3, 4))


def whole(n, x):
    return n.Cast(n.Mul(x, 30.0), to=TensorProto.INT64)


def floats(n, x):
    return n.Cast(x, to=TensorProto.FLOAT)


@pytest.mark.parametrize("target", ["reference", "cpu"])
@pytest.mark.parametrize(
    "write",
    [
        lambda n, x: n.Where(n.And(n.Greater(x, 0.0), n.Not(n.LessOrEqual(x, n.Sin(x)))), n.Log(x), n.Cos(x)),
        lambda n, x: n.Where(n.IsNaN(n.Log(x)), n.normal(5), n.Ceil(x)),
        lambda n, x: floats(n, n.Xor(n.Cast(n.Floor(x), to=TensorProto.BOOL), n.normal(3, 1) > 0)),
        lambda n, x: floats(n, n.Div(n.Add(n.Mul(whole(n, x), 7), 49), [7, -49, 3, 1, -2])),
        lambda n, x: floats(n, n.ReduceSum(n.Where(n.Equal(whole(n, x), 0), 5, whole(n, x)), [1])),
        lambda n, x: n.Add(
            floats(n, n.ArgMax(n.Round(x), axis=1)), floats(n, n.ArgMin(x, axis=2, select_last_index=1))
        ),
        lambda n, x: n.Relu(n.GatherElements(n.Sin(x), n.TopK(n.Round(x), [2], outputs=2)[1], axis=2)),
        lambda n, x: n.Exp(n.TopK(x, [2], axis=1, largest=0, outputs=2)[0]),
        lambda n, x: n.Relu(n.Gather(n.normal(4, 5, 2), n.Sub(n.ArgMax(x, axis=2, keepdims=0), 2), axis=1)),
        lambda n, x: n.Tile(x, [2, 1, 3]),
    ],
)
def test_choices_and_integers_on_the_way(tmp_path, write, target):
    imported(tmp_path, write, (2, 3, 5), target)


def test_an_output_has_its_declared_type(tmp_path):
    imported(tmp_path, lambda n, x: n.Neg(whole(n, x)), (2, 3), dtype=TensorProto.INT64)


def test_an_integer_that_a_float_cannot_hold_is_refused(tmp_path):
    n = Net((1, 4))
    with pytest.raises(engine.GraphError, match="at most 16777216"):
        engine.load(n.save(tmp_path, floats(n, n.Add(whole(n, "x"), 2**24 + 3))))


def test_a_linear_layer_on_tokens_is_one_step(tmp_path):
    n = Net((1, 7, 16), opset=20)
    hidden = n.Gelu(n.Add(n.MatMul("x", n.normal(16, 32)), n.normal(32)))
    y = n.Add(n.Mul(n.Add(n.MatMul(hidden, n.normal(32, 16)), n.normal(16)), n.normal(16)), "x")
    assert_matches_peer(path := n.save(tmp_path, y), "cpu")
    with engine.load(path) as network:
        network.run(np.ones((1, 7, 16), np.float32))
        assert [step.type for step in network.session.profile if step.kernel not in ("host", "no work")] == [
            "FullyConnected"
        ] * 2
