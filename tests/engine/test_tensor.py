import numpy as np
import pytest

from engine import InputError, Layout, Options, TargetError, permute_shape, set_target_hint
from engine.tensor import Spec, Tensor, qasymm8, qs8, qs16


@pytest.mark.parametrize(
    ("nchw", "nhwc"), [((1, 3, 4, 5), (1, 4, 5, 3)), ((3, 4, 5), (4, 5, 3)), ((2, 7), (2, 7)), ((), ())]
)
def test_permute_shape(nchw, nhwc):
    assert permute_shape(nchw, Layout.NCHW, Layout.NHWC) == nhwc
    assert permute_shape(nhwc, Layout.NHWC, Layout.NCHW) == nchw
    assert permute_shape(nchw, Layout.NHWC, Layout.NHWC) == nchw


def test_target_hints():
    expected = [Options("neon"), Options("cl"), Options("cl", enable_tuner=True), Options("gles")]
    assert [set_target_hint(hint) for hint in range(4)] == expected
    with pytest.raises(TargetError, match="hint 4"):
        set_target_hint(4)


def test_quantised_types_say_what_a_code_means():
    assert (qs8(3).numpy, qs8(3).scale) == (np.int8, 0.125)
    assert (qs16(10).numpy, qs16(10).scale) == (np.int16, 1 / 1024)
    assert (qasymm8(0.5, 7).numpy, qasymm8(0.5, 7).scale, qasymm8(0.5, 7).offset) == (np.uint8, 0.5, 7)


@pytest.mark.parametrize(
    ("make", "arguments"),
    [(qs8, (8,)), (qs16, (-1,)), (qs8, (1.5,)), (qasymm8, (0, 0)), (qasymm8, (np.nan, 0)), (qasymm8, (1, 256))],
)
def test_impossible_types_are_refused(make, arguments):
    with pytest.raises(InputError):
        make(*arguments)


@pytest.mark.parametrize("array", [np.zeros((2, 2)), np.zeros(4, np.float32), [[0.0] * 2] * 2])
def test_a_tensor_takes_only_its_own_shape_and_type(array):
    with pytest.raises(InputError, match="named must be"):
        Tensor("named", Spec((2, 2))).array = array
