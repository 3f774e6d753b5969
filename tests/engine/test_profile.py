"""The profile accounts for every node and all the time, and looking inside a network costs few compiles."""

from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save_file

from engine import Graph, Options, Session, Stream, nodes
from engine.accessors.weights import get_weights_accessor
from engine.backends.cpu import jit
from engine.profile import RunProfile
from engine.tensor import Spec
from engine.weights import Quantization, Weight
from tests.operators import RELU, Bench
from tests.random_graphs import RandomGraph
from tests.targets import TARGETS

PICTURE = np.random.default_rng(0).integers(0, 256, (50, 70, 3), np.uint8)
WIDTHS = 8, 12, 20, 24


def classifier():
    b = Bench()

    def add(op, name):
        s.add(op, name, **{role: b.weight(role, shape) for role, shape in op.weight_shapes(s.shape).items()})

    s = Stream().picture(nodes.Framing(32, 32), nodes.Normalize(scale=(0.01,) * 3)).stage("preprocess")
    for i, width in enumerate(WIDTHS):
        add(nodes.Convolution(width, 3), f"conv{i}")
        add(nodes.BatchNormalization(), f"norm{i}")
        s.add(RELU, f"relu{i}")
    s.stage("body").add(nodes.Pooling("average"), "pool").add(nodes.Flatten(), "flatten")
    add(nodes.FullyConnected(10), "fc")
    return s.output().stage("head").graph


def profile(graph, target="cpu", feeds=None, taps=()):
    with Session(graph, Options(target), taps=taps) as session:
        session.compute(feeds or {"picture": PICTURE})
        return session.profile


@pytest.mark.parametrize("target", TARGETS)
def test_a_row_names_its_node_and_those_fused_into_it(target):
    rows = {row.name: row for row in profile(classifier(), target)}
    row = rows["conv1"]
    assert (row.type, row.fused, row.output, row.shape) == ("Convolution", ("norm1", "relu1"), "relu1", (1, 12, 28, 28))
    assert row.flops == 12 * 28 * 28 * (2 * 8 * 9 + 2)
    assert row.gflops == pytest.approx(row.flops / row.ms / 1e6)
    assert (rows["flatten"].kernel, rows["flatten"].ms) == ("no work", 0)


@pytest.mark.parametrize("target", [*TARGETS, "reference"])
def test_stages_and_rows_add_up(target):
    found = profile(classifier(), target)
    stages = found.stages()
    assert list(stages) == ["preprocess", "body", "head"]
    assert stages["body"] == pytest.approx(sum(row.ms for row in found if row.name[:-1] in ("conv", "norm", "relu")))
    assert sum(stages.values()) + found.overhead_ms == pytest.approx(found.total_ms)
    assert min(found.ms) >= 0 < min(stages.values())
    assert found.overhead_ms >= -0.01 * found.total_ms


@pytest.mark.parametrize("seed", range(10_000, 10_010))
def test_every_node_that_works_is_in_exactly_one_row(seed):
    case = RandomGraph(seed)
    found = profile(case.graph, feeds=case.feeds, taps=case.taps)
    named = [name for row in found for name in (row.name, *row.fused)]
    assert sorted(named) == sorted(n.name for n in case.graph if not isinstance(n.op, nodes.Profile | nodes.Const))
    assert sum(row.flops for row in found) == sum(map(case.graph.flops, case.graph.nodes))


@pytest.mark.parametrize("target", TARGETS)
def test_an_array_in_the_pictures_place_has_no_preprocessing(target):
    found = profile(classifier(), target, {"normalize": np.ones((1, 3, 32, 32), np.float32)})
    assert [(row.name, row.type) for row in found][:2] == [("normalize", "Input"), ("conv0", "Convolution")]


@pytest.mark.parametrize("target", TARGETS)
def test_a_dummy_takes_no_time_and_its_input_is_still_timed(target):
    rows = {row.name: row for row in profile(classifier().with_dummies(["*2"]), target)}
    for name in ("conv2", "norm2", "relu2"):
        assert (rows[name].type, rows[name].flops, rows[name].ms) == ("Dummy", 0, 0)
    assert rows["conv1"].ms > 0 and rows["conv3"].ms > 0


def test_a_row_is_titled_by_every_layer_that_it_holds():
    b = Bench()
    s = b.inner(1, 8, 12, 12)
    s.add(nodes.Convolution(16), "block.expand", weight=b.weight("weight", (16, 8, 1, 1))).add(RELU, "block.relu")
    s.add(nodes.DepthwiseConvolution(3), "block.dw", weight=b.weight("weight", (16, 1, 3, 3))).output()
    (row,) = (row for row in profile(s.graph, feeds=b.feeds) if row.flops)
    assert (row.name, row.title, row.kind) == (
        "block.expand",
        "block.expand + dw",
        "Convolution + DepthwiseConvolution",
    )


@pytest.mark.parametrize("target", [*TARGETS, "reference"])
def test_memory_of_each_row_and_of_the_whole(target):
    graph = classifier()
    found = profile(graph, target)
    assert found.weight_bytes == sum(weight.load().nbytes for node in graph for weight in node.weights.values())
    assert next(row for row in found if row.output == "relu1").output_bytes == 4 * 12 * 28 * 28
    assert 4 * (20 * 26 * 26 + 24 * 24 * 24) <= found.arena_bytes < 4 * sum(node.spec.size for node in graph) // 2


def test_an_8_bit_weight_counts_a_byte_for_each_value_and_a_constant_goes_to_its_reader():
    codes = Quantization(np.ones(6, np.float32), np.zeros(6, np.int32))
    graph = Graph()
    graph.add("x", nodes.Input(Spec((1, 5))))
    weight = replace(Weight.of(np.ones((6, 5), np.float32)), quantization=codes)
    graph.add("fc", nodes.FullyConnected(6, bias=False), ["x"], {"weight": weight})
    graph.add("shift", nodes.Const((1, 6)), [], {"value": np.ones((1, 6), np.float32)})
    graph.add("add", nodes.Eltwise("add"), ["fc", "shift"])
    graph.add("y", nodes.Output(), ["add"])
    for target in ("cpu", "reference"):
        assert profile(graph, target, {"x": np.ones((1, 5), np.float32)}).weight_bytes == 6 * 5 + 4 * 6


@pytest.mark.parametrize("target", TARGETS)
def test_unfused_has_a_row_for_every_layer_and_the_same_answer_and_still_reuses_memory(target):
    b = Bench()
    s = b.add(b.inner(1, 8, 12, 12), *[nodes.Convolution(8), nodes.BatchNormalization(), RELU] * 4)
    b.add(s, nodes.DepthwiseConvolution(3), nodes.Pooling("average")).output()
    with Session(s.graph, Options(target, unfused=True)) as unfused, Session(s.graph, Options(target)) as fused:
        (found,), (expected,) = unfused.compute(b.feeds).values(), fused.compute(b.feeds).values()
    np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())
    assert [(row.name, row.fused) for row in unfused.profile] == [(node.name, ()) for node in s.graph]
    assert unfused.profile.arena_bytes < sum(row.output_bytes for row in unfused.profile) / 2


@pytest.mark.parametrize("feeds", [None, {"normalize": np.ones((1, 3, 32, 32), np.float32)}])
def test_unfused_takes_a_picture_or_an_array(feeds):
    with Session(classifier(), Options(unfused=True)) as session:
        session.compute(feeds or {"picture": PICTURE})
    assert {"normalize", "conv1", "norm1", "relu1"} <= {row.name for row in session.profile}


def test_percentiles_are_taken_row_by_row():
    steps = profile(classifier(), "reference").steps[:2]
    runs = [RunProfile(steps, np.array(ms), total) for *ms, total in [(1, 9, 11), (2, 4, 7), (6, 5, 12)]]
    middle = RunProfile.percentile(runs)
    assert ([row.ms for row in middle], middle.total_ms, middle.overhead_ms) == ([2, 5], 11, 4)


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """Has an entry for each compile since the classifier was first built."""
    seen, compile_object = [], jit.compile_object
    monkeypatch.setenv("NODELENS_CACHE", str(tmp_path))
    profile(classifier())
    monkeypatch.setattr(jit, "compile_object", lambda *given: seen.append(1) or compile_object(*given))
    return seen


def test_a_new_size_of_picture_compiles_nothing(compiles):
    with Session(classifier()) as session:
        for size in [(1, 1), (720, 1280), (33, 500)]:
            session.compute({"picture": np.zeros((*size, 3), np.uint8)})
    assert not compiles


def test_tapping_what_rows_leave_compiles_nothing(compiles):
    profile(classifier(), taps=[row.output for row in profile(classifier()) if row.kernel != "host"])
    assert not compiles


@pytest.mark.parametrize("tap", ["conv1", "norm1"])
def test_a_tap_inside_a_step_compiles_only_that_step_and_the_next(compiles, tap):
    profile(classifier(), taps=[tap])
    assert 1 <= len(compiles) <= 3


def test_float16_weights_count_as_their_file_stores_them(tmp_path):
    save_file({"fc.weight": np.ones((6, 5), np.float16), "fc.bias": np.ones(6, np.float32)}, tmp_path / "w.safetensors")
    s = Stream(weights=get_weights_accessor(tmp_path)).input((1, 5), "x").add(nodes.FullyConnected(6), "fc")
    assert profile(s.output().graph, "cpu", {"x": np.ones((1, 5), np.float32)}).weight_bytes == 2 * 30 + 4 * 6
