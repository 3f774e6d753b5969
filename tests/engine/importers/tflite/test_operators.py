"""Each operator, and whole networks in each mode, against LiteRT's reference kernels."""

import re
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as s

import engine
from engine.importers.tflite.folding import FOLDED
from engine.importers.tflite.operators import BUILTINS
from engine.networks import describe
from tests.engine.importers.canonical import assert_canonical
from tests.engine.importers.onnx.making import kinds
from tests.engine.importers.tflite.making import MODES, RELU, SAME, VALID, Lite, noise
from tests.engine.importers.tflite.oracle import answer, layer_errors

EDGES = [[0, 0], [1, 2], [0, 1], [0, 0]]


def flattened(n, x):
    """As Keras does it for an open batch."""
    shape = n.op("SHAPE", x, options=s.ShapeOptionsT(s.TensorType.INT32), dtype="int32")
    batch = n.op("STRIDED_SLICE", shape, [0], [1], [1], options=s.StridedSliceOptionsT(shrinkAxisMask=1), dtype="int32")
    sides = n.op("PACK", batch, np.int32(-1), options=s.PackOptionsT(2), dtype="int32")
    return n.op("RESHAPE", x, sides, like=x)


def resized(kind, options):
    return lambda n, x: n.op(kind, x, [17, 7], options=options, like=x)


def unary(kind, options=None, positive=False):
    return lambda n, x: n.op(kind, n.op("EXP", x) if positive else x, options=options)


def binary(kind, options=None):
    return lambda n, x: n.op(kind, x, n.op("EXP", n.mean(x, keep=True)), options=options)


ON_CODES = {
    "strided": lambda n, x: n.conv(x, 4, 6, 3, 2, fused=RELU),
    "dilated": lambda n, x: n.conv(x, 4, 6, 3, padding=VALID, dilation=2),
    "grouped": lambda n, x: n.conv(x, 2, 6, 3),
    "multiplier": lambda n, x: n.depthwise(x, 4, 2, multiplier=2),
    "padded": lambda n, x: n.conv(n.op("PAD", x, EDGES, like=x), 4, 6, 3, 2, VALID),
    "padded alone": lambda n, x: n.op("PAD", x, EDGES, like=x),
    "padded maximum": lambda n, x: n.pool("MAX_POOL_2D", n.op("PAD", x, EDGES, like=x), 3, 2, VALID),
    "average": lambda n, x: n.pool("AVERAGE_POOL_2D", x, 3, 2, SAME),
    "maximum": lambda n, x: n.pool("MAX_POOL_2D", x, 3, 2, SAME),
    "dense on a map": lambda n, x: n.dense(x, 480, 7, fused=RELU),
    "dense on pixels": lambda n, x: n.dense(x, 4, 7, keep=True),
    "dense on tokens": lambda n, x: n.dense(n.op("RESHAPE", x, [1, 20, 24], like=x), 24, 7, keep=True, fused=RELU),
    "flattened": lambda n, x: n.dense(flattened(n, x), 480, 7),
    "joined": lambda n, x: n.op("CONCATENATION", x, n.conv(x, 4, 3), options=s.ConcatenationOptionsT(-1)),
    "subtracted": lambda n, x: n.op("SUB", x, n.conv(x, 4, 4), options=s.SubOptionsT(), scale=0.03),
    "requantised": lambda n, x: n.op("QUANTIZE", x, scale=0.013, zero=99),
    "leaky": unary("LEAKY_RELU", s.LeakyReluOptionsT(0.2)),
    "relu6": unary("RELU6"),
    "transposed": lambda n, x: n.conv(n.op("TRANSPOSE", x, [0, 1, 3, 2], like=x), 10, 5),
    "sliced": lambda n, x: n.conv(n.op("SLICE", x, [0, 1, 2, 1], [-1, 5, -1, 2], like=x), 2, 5),
}
ON_FLOATS = {
    **{name: make for name, make in ON_CODES.items() if name != "requantised"},
    **{
        kind: unary(kind)
        for kind in [
            "ABS",
            "COS",
            "ELU",
            "FLOOR",
            "NEG",
            "RELU",
            "RELU_0_TO_1",
            "RELU_N1_TO_1",
            "ROUND",
            "SIN",
            "SQUARE",
            "TANH",
        ]
    },
    **{kind: unary(kind, positive=True) for kind in ("LOG", "RSQRT", "SQRT")},
    **{kind: binary(kind) for kind in ("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE")},
    "DIV": binary("DIV", s.DivOptionsT()),
    "GELU": unary("GELU", s.GeluOptionsT(True)),
    "L2": unary("L2_NORMALIZATION", s.L2NormOptionsT()),
    "LOG_SOFTMAX": unary("LOG_SOFTMAX"),
    "beta": unary("SOFTMAX", s.SoftmaxOptionsT(0.5)),
    "POW": lambda n, x: n.op("POW", x, 2.0),
    "PRELU": lambda n, x: n.op("PRELU", x, [[[0.1, 0.2, -0.3, 2]]]),
    "SUM": lambda n, x: n.op("SUM", x, [-1, 1], options=s.ReducerOptionsT()),
    "REDUCE_MAX": lambda n, x: n.op("REDUCE_MAX", x, [1, 2], options=s.ReducerOptionsT(True)),
    "PADV2": lambda n, x: n.op("PADV2", x, EDGES, -2.5),
    "MIRROR_PAD": lambda n, x: n.op("MIRROR_PAD", x, EDGES, options=s.MirrorPadOptionsT()),
    "SQUEEZE": lambda n, x: n.op("SQUEEZE", n.mean(x, keep=True), options=s.SqueezeOptionsT([1, 2])),
    "EXPAND_DIMS": lambda n, x: n.op("EXPAND_DIMS", x, np.int32(-1)),
    "old RESHAPE": lambda n, x: n.op("RESHAPE", x, options=s.ReshapeOptionsT([1, -1, 5])),
    "TILE": lambda n, x: n.op("TILE", x, [1, 2, 1, 3]),
    "BROADCAST_TO": lambda n, x: n.op("BROADCAST_TO", n.mean(x, keep=True), [1, 2, 3, 4]),
    "GATHER": lambda n, x: n.op("GATHER", x, [3, 0, 1], options=s.GatherOptionsT(3)),
    "SPLIT": lambda n, x: n.op("SPLIT", np.int32(3), x, options=s.SplitOptionsT(2), outputs=2)[1],
    "SPLIT_V": lambda n, x: n.op("SPLIT_V", x, [3, -1], np.int32(1), options=s.SplitVOptionsT(2), outputs=2)[1],
    "UNPACK": lambda n, x: n.op("UNPACK", x, options=s.UnpackOptionsT(4, 3), outputs=4)[2],
    "PACK": lambda n, x: n.op("PACK", x, n.op("ABS", x), options=s.PackOptionsT(2, 2)),
    "STRIDED_SLICE": lambda n, x: n.op(
        "STRIDED_SLICE", x, [0, 9, -1, 1], [1, 0, 0, 0], [1, -2, 1, 2], options=s.StridedSliceOptionsT(1, 10, 0, 0, 4)
    ),
    "BATCH_MATMUL": lambda n, x: n.op("BATCH_MATMUL", x, n.op("ABS", x), options=s.BatchMatMulOptionsT(adjY=True)),
    "SPACE_TO_DEPTH": unary("SPACE_TO_DEPTH", s.SpaceToDepthOptionsT(2)),
    "DEPTH_TO_SPACE": lambda n, x: n.op("DEPTH_TO_SPACE", n.conv(x, 4, 8), options=s.DepthToSpaceOptionsT(2)),
    **{
        f"{kind} {mode}": resized(kind, options(**{mode: True} if mode else {}))
        for kind, options in (
            ("RESIZE_BILINEAR", s.ResizeBilinearOptionsT),
            ("RESIZE_NEAREST_NEIGHBOR", s.ResizeNearestNeighborOptionsT),
        )
        for mode in ("", "alignCorners", "halfPixelCenters")
    },
}


def both(path, target="reference"):
    with engine.load(path, target=target) as network:
        x = noise(*network.model.inputs.values())
        ours, theirs = network.run(x), answer(path, x)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype) and np.ptp(theirs.astype(float)) > 0
    return ours.astype(float), theirs.astype(float), x


@pytest.mark.parametrize("name", ON_FLOATS)
def test_an_operator_on_floats(name, tmp_path):
    n = Lite()
    ours, theirs, _ = both(n.save(tmp_path, ON_FLOATS[name](n, n.conv(n.x, 3, 4))))
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5 * np.abs(theirs).max())


@pytest.mark.parametrize("mode", ["uint8", "int8"])
@pytest.mark.parametrize("name", ON_CODES)
def test_an_8_bit_layer_is_canonical_and_within_one_code(name, mode, tmp_path):
    n = Lite(mode)
    path = n.save(tmp_path, ON_CODES[name](n, n.conv(n.x, 3, 4)))
    *_, x = both(path)
    assert max(layer_errors(path, x).values()) <= 1
    assert_canonical(describe(path).for_batch({}).graph)


@pytest.mark.parametrize("target", ["cpu", pytest.param("cl", marks=pytest.mark.slow)])
@pytest.mark.parametrize("mode", ["float32", "int8"])
def test_a_network_on_every_target(mode, target, tmp_path):
    n = Lite(mode)
    ours, theirs, _ = both(n.save(tmp_path, n.classifier()), target)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1 if mode == "int8" else 1e-5)


@pytest.mark.parametrize("mode", MODES)
def test_a_network_in_every_mode(mode, tmp_path):
    n = Lite(mode)
    ours, theirs, x = both(path := n.save(tmp_path, n.classifier()))
    # LiteRT rounds a dynamic-range file's activations to 8 bits, and we do not.
    np.testing.assert_allclose(ours, theirs, rtol=0, atol={"dynamic": 5e-3, "uint8": 1, "int8": 1}.get(mode, 1e-5))
    model = describe(path).for_batch({})
    assert "Pad" not in kinds(model) and kinds(model).count("Permute") == kinds(model).count("Reshape") == 1
    assert model.graph["depthwise"].op.padding == (0, 0, 1, 1) and model.graph["stem/Relu6"].op.type == "Convolution"
    assert (model.graph["logits"].weights["weight"].quantization is None) == mode.startswith("float")
    if mode.endswith("int8"):
        assert assert_canonical(model.graph) == 5 and max(layer_errors(path, x).values()) <= 1


def test_pytorchs_padding_of_a_maximum_is_absorbed(tmp_path):
    n = Lite()
    padded = n.op("PADV2", n.conv(n.x, 3, 4, fused=RELU), EDGES, -np.inf)
    ours, theirs, _ = both(path := n.save(tmp_path, n.pool("MAX_POOL_2D", padded, 3, 2, VALID)))
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5)
    assert "Pad" not in kinds(describe(path))


def test_plain_bytes_are_cast_to_floats(tmp_path):
    n = Lite()
    n.graph.tensors[n.x].type = s.TensorType.UINT8
    ours, theirs, _ = both(n.save(tmp_path, n.conv(n.op("CAST", n.x), 3, 4)))
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5 * np.abs(theirs).max())


def test_an_open_batch_and_size_are_filled(tmp_path):
    n = Lite("int8", (1, 1, 1, 3), open_sides=(0, 1, 2))
    path = n.save(tmp_path, n.dense(flattened(n, n.mean(n.conv(n.x, 3, 4), keep=True)), 4, 3))
    with pytest.raises(engine.networks.SizeNeeded):
        describe(path)
    x = np.random.default_rng(0).integers(-128, 128, (2, 6, 8, 3), np.int8)
    with engine.load(path, target="reference", input_size="6x8") as network:
        np.testing.assert_allclose(network.run(x), answer(path, x), rtol=0, atol=1)


def test_the_manual_lists_exactly_these_operators():
    manual = (Path(__file__).parents[4] / "docs" / "networks.md").read_text(encoding="utf-8")
    table = manual.partition("### Built-in operators")[2].partition("\n\n|")[2].partition("\n\n")[0]
    listed = {name for row in table.splitlines()[2:] for name in re.findall(r"\w+", row.split("|")[2])}
    assert listed == {*BUILTINS, *FOLDED}
