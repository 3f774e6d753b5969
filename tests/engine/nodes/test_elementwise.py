import numpy as np
import pytest

from engine.errors import GraphError
from engine.nodes import Activation, Dequantize, Eltwise, Quantize
from engine.nodes.elementwise import ACTIVATIONS
from engine.tensor import F16, S8, S16, S32, U8, U16, U32, DataType, qasymm8, qs8, qs16
from tests.engine.nodes.running import assert_close, floats, noise, one_node, run, runtime

X = np.concatenate([np.linspace(-8, 8, 65), [-80, -20, 20, 80]]).astype(np.float32)

CASES = [
    (Activation("abs"), lambda: runtime("Abs", X)),
    (Activation("clip", -1, 2.5), lambda: runtime("Clip", X, -1.0, 2.5)),
    (Activation("clip", b=2), lambda: runtime("Clip", X, "", 2.0)),
    (Activation("cos"), lambda: runtime("Cos", X)),
    (Activation("floor"), lambda: runtime("Floor", X)),
    (Activation("round"), lambda: runtime("Round", X)),
    (Activation("sin"), lambda: runtime("Sin", X)),
    (Activation("elu"), lambda: runtime("Elu", X)),
    (Activation("elu", 0.3), lambda: runtime("Elu", X, alpha=0.3)),
    (Activation("erf"), lambda: runtime("Erf", X)),
    (Activation("exp"), lambda: runtime("Exp", X)),
    (Activation("gelu"), lambda: runtime("Gelu", X)),
    (Activation("gelu_tanh"), lambda: runtime("Gelu", X, approximate="tanh")),
    (Activation("hard_sigmoid"), lambda: runtime("HardSigmoid", X, alpha=1 / 6)),
    (Activation("hard_sigmoid", 0.2, 0.4), lambda: runtime("HardSigmoid", X, beta=0.4)),
    (Activation("hard_swish"), lambda: runtime("HardSwish", X)),
    (Activation("leaky_relu"), lambda: runtime("LeakyRelu", X)),
    (Activation("leaky_relu", 2), lambda: runtime("LeakyRelu", X, alpha=2.0)),
    (Activation("linear", 2, -1), lambda: runtime("Sub", X + X, 1.0)),
    (Activation("log"), lambda: runtime("Log", X)),
    (Activation(), lambda: runtime("Relu", X)),
    (Activation("relu6"), lambda: runtime("Clip", X, 0.0, 6.0)),
    (Activation("replace_nan", 2), lambda: np.nan_to_num(X, nan=2)),
    (Activation("sigmoid"), lambda: runtime("Sigmoid", X)),
    (Activation("silu"), lambda: X * runtime("Sigmoid", X)),
    (Activation("softplus"), lambda: runtime("Softplus", X)),
    (Activation("sqrt"), lambda: runtime("Sqrt", X)),
    (Activation("square"), lambda: runtime("Pow", X, 2.0)),
    (Activation("tanh"), lambda: runtime("Tanh", X)),
    (Activation("tanh", 3, 0.5), lambda: 3 * runtime("Tanh", X / 2)),
]


@pytest.mark.parametrize(("op", "expected"), CASES, ids=[op.kind for op, _ in CASES])
def test_activation(op, expected):
    assert_close(run(op, X), expected())


def test_only_nan_is_replaced():
    assert Activation("replace_nan", 2).compute([np.array([np.nan, -np.inf, 1])], {}).tolist() == [2, -np.inf, 1]


def test_every_activation_has_a_case():
    assert {op.kind for op, _ in CASES} == set(ACTIVATIONS)


@pytest.mark.parametrize("kind", ["add", "sub", "mul", "div", "max", "min"])
@pytest.mark.parametrize("shapes", [((2, 3, 4, 5),) * 2, ((1, 3, 1, 1), (2, 3, 4, 5)), ((4, 1), (3, 1, 5)), ((5,), ())])
def test_eltwise(kind, shapes):
    left, right = noise(*shapes[0]), np.asarray(noise(*shapes[1], seed=1))
    assert_close(run(Eltwise(kind), left, right), runtime(kind.title(), left, right))


def test_asymmetric_codes():
    x, dtype = noise(1000) * 8, qasymm8(0.1, 131)
    codes = run(Quantize(dtype), x)
    np.testing.assert_array_equal(codes, runtime("QuantizeLinear", x, 0.1, np.uint8(131)))
    assert_close(run(Dequantize(), codes, dtype=dtype), runtime("DequantizeLinear", codes, 0.1, np.uint8(131)))


@pytest.mark.parametrize("dtype", [U8, S8, U16, S16, U32, S32])
def test_integers_round_to_even_and_saturate(dtype):
    limits = np.iinfo(dtype.numpy)
    codes = run(Quantize(dtype), floats([0.5, 1.5, 2.5, 2.51, 1e20, -1e20, np.inf, np.nan]))
    assert codes.tolist() == [0, 2, 2, 3, limits.max, limits.min, limits.max, limits.min]


@pytest.mark.parametrize(
    ("dtype", "codes", "back"),
    [(qs8(4), [25, -8, 127], [1.5625, -0.5, 7.9375]), (qs16(8), [402, -128, 2560], [1.5703125, -0.5, 10])],
)
def test_fixed_point(dtype, codes, back):
    found = run(Quantize(dtype), floats([1.57, -0.5, 10]))
    assert (found.tolist(), run(Dequantize(), found, dtype=dtype).tolist()) == (codes, back)


def test_half_precision():
    halves = run(Quantize(F16), floats([1 + 2**-11, 1 + 3 * 2**-11, 1e6]))
    assert run(Dequantize(), halves, dtype=F16).tolist() == [1, 1 + 2**-9, np.inf]


@pytest.mark.parametrize(
    ("op", "shapes", "cause"),
    [
        (Activation("swish"), [(2,)], "not one of"),
        (Eltwise("pow"), [(2,), (2,)], "not one of"),
        (Eltwise(), [(2,), (3,)], "do not broadcast"),
        (Eltwise(), [(2,)], "takes 2"),
        (Quantize(DataType("codes", "uint8", 0)), [(2,)], "must be positive"),
        (Dequantize(U8), [(2,)], "reads U8"),
    ],
)
def test_a_wrong_node_is_refused(op, shapes, cause):
    with pytest.raises(GraphError, match=cause):
        one_node(op, *shapes)


def test_arithmetic_on_codes_asks_for_a_dequantize():
    with pytest.raises(GraphError, match="put a Dequantize"):
        one_node(Activation(), (2,), dtype=U8)
