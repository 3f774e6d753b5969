"""ONNX's own backend tests, through the importer. A case passes or is refused, and is never wrong."""

import re
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator

import engine
from engine.importers.onnx.operators import OPERATORS

ALL_INPUTS_ARE_DATA = ("Add", "Sub", "Mul", "Div", "Max", "Min", "Sum", "Mean", "Concat")
CODES = ("uint8", "int8", "uint16", "int16")

OUT_OF_SCOPE = re.compile(
    r"training_mode$|training_dropout(_default)?$|pow(_example|_bcast_array|_types_.*)?$"
    r"|^test_attention.*(past|nonpad|padded_kv|qk_matmul|window)"
)
"""Training, a different exponent for each element, and what only a text decoder's attention has."""
BEYOND_FLOAT32 = re.compile(r"logsoftmax_small_log_probability_float32.*_expanded")
"""These files take the logarithm of 1 + 3e-8, which float32 rounds away. ONNX's evaluator gives their answer."""

QUICK = """
    add_bcast averagepool_2d_ceil averagepool_2d_pads_count_include_pad batchnorm_example clip concat_3d_axis_1
    conv_with_strides_and_asymmetric_padding convtranspose_pads dequantizelinear flatten_axis2 gelu_default_2
    gemm_all_attributes globalaveragepool hardsigmoid layer_normalization_4d_axis_negative_1 lrn maxpool_2d_dilations
    quantizelinear reduce_mean_keepdims_random constant_pad resize_upsample_scales_linear slice_neg_steps
    softmax_axis_1 split_variable_parts_2d_opset18 transpose_all_permutations_3
""".split()  # noqa: SIM905
"""One for each kind of node, since OpenCL takes about a second to compile a case."""


@cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name.removeprefix("test_"): case for case in load_model_tests(kind="node")}


def arrays(values):
    return [numpy_helper.to_array(x) if isinstance(x, TensorProto) else x for x in values]


def is_tensor(x):
    return isinstance(x, np.ndarray | np.generic)


def in_scope(case):
    """One of our operators on float32, or to or from quantised codes, up to rank 4 and not empty."""
    (node, *others), (inputs, outputs) = case.model.graph.node, map(arrays, case.data_sets[0])
    if others or node.op_type not in OPERATORS or node.domain or "_expanded" in case.name:
        return False
    if OUT_OF_SCOPE.search(case.name):
        return False
    types = ("float32", *CODES) if re.search("uantizeLinear|QLinear|Integer", node.op_type) else ("float32",)
    types += ("int32",) * node.op_type.endswith("Integer")
    return all(is_tensor(x) and x.dtype.name in types and x.ndim <= 4 and x.size for x in (inputs[0], *outputs))


def refusal(case, folder, target):
    """The message that refuses a case, or None once its answers have been checked."""
    model, (inputs, expected) = onnx.ModelProto(), map(arrays, case.data_sets[0])
    model.CopyFrom(case.model)
    feeds = {}
    for declared, x in zip(model.graph.input, inputs, strict=True):
        if not feeds or model.graph.node[0].op_type in ALL_INPUTS_ARE_DATA or not is_tensor(x):
            feeds[declared.name] = np.asarray(x) if is_tensor(x) else x
        else:
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(x), declared.name))
    onnx.save(model, path := folder / f"{case.name}.onnx")
    if BEYOND_FLOAT32.search(case.name):
        expected = ReferenceEvaluator(model).run(None, feeds)
    try:
        with engine.load(path, target=target) as network:
            found = network.run(feeds)
    except engine.EngineError as error:
        return str(error)
    for ours, theirs in zip(found if len(expected) > 1 else [found], expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), case.name
        np.testing.assert_allclose(ours, theirs, rtol=case.rtol, atol=case.atol, err_msg=case.name)
    return None


@pytest.mark.parametrize("target", ["reference", *(pytest.param(t, marks=pytest.mark.slow) for t in ("cpu", "cl"))])
def test_every_case_passes_or_is_out_of_scope_and_refused(target, tmp_path):
    refused, wrong = {}, {}
    for name, case in cases().items():
        try:
            if message := refusal(case, tmp_path, target):
                refused[name] = message
        except AssertionError as error:
            wrong[name] = str(error)
    scope = {name for name, case in cases().items() if in_scope(case)}
    print(f"{len(cases())} cases: {len(scope)} in scope, {len(cases()) - len(refused)} run, {len(refused)} refused")
    assert not wrong
    assert not {name: refused[name] for name in scope & refused.keys()}


@pytest.mark.parametrize("target", ["cpu", "cl"])
@pytest.mark.parametrize("name", QUICK)
def test_a_case_of_each_kind_passes(name, target, tmp_path):
    assert refusal(cases()[name], tmp_path, target) is None


def test_the_manual_lists_exactly_these_operators():
    manual = (Path(__file__).parents[4] / "docs" / "networks.md").read_text(encoding="utf-8")
    table = manual.partition("### Operators")[2].partition("\n\n|")[2].partition("\n\n")[0]
    listed = {name for row in table.splitlines()[2:] for name in row.split("|")[2].strip().split(", ")}
    assert listed == {*(name.removeprefix("com.microsoft.") for name in OPERATORS), "Constant", "If"}
