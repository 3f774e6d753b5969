import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import engine
from engine.inspection import compare
from tests import twins
from tests.checkpoints import blotches, write_checkpoint


@pytest.fixture
def network(tmp_path):
    with engine.load(write_checkpoint(tmp_path / "one"), target="reference") as net:
        yield net


def test_a_fused_plan_meets_a_plain_one_at_the_tensors_they_share_and_loses_no_time(network, tmp_path):
    with engine.load(tmp_path / "one") as fused:
        found = compare(network, fused, blotches(), runs=2)
    assert 10 < len(found.nodes) <= len(found.second.profile) < len(found.first.profile)
    assert max(node.relative for node in found.nodes) < 1e-2 and found.first.top[0].index == found.second.top[0].index
    assert sum(node.first_ms for node in found.nodes) == pytest.approx(found.first.profile.ms.sum())
    assert sum(node.second_ms for node in found.nodes) == pytest.approx(found.second.profile.ms.sum())


@pytest.mark.parametrize("preprocessed", [False, True])
def test_the_difference_begins_at_the_node_that_differs(network, tmp_path, preprocessed):
    file = write_checkpoint(tmp_path / "other") / "model.safetensors"
    weights = load_file(file)
    weights["conv_head.bias"] += 0.25
    save_file(weights, file)
    sample = {"input": np.ones((1, 3, 32, 32), np.float32)} if preprocessed else blotches()
    with engine.load(file.parent, target="reference") as other:
        first = next(node for node in compare(network, other, sample, runs=1).nodes if node.largest)
    assert first.name == "conv_head" and first.largest == pytest.approx(0.25, abs=1e-5)


def test_a_network_with_another_head_matches_layer_by_layer_and_its_logits_are_not_compared(network, tmp_path):
    with engine.load(write_checkpoint(tmp_path / "other", classes=9), target="reference") as other:
        found = compare(network, other, blotches(), runs=1)
        assert found.second.top == other.classify(blotches()).top != found.first.top
    nodes = {node.name: node for node in found.nodes}
    assert nodes["conv_head"].largest == 0 and nodes["classifier"].second_ms > 0 and not nodes["classifier"].compared


def test_unrelated_networks_give_both_answers_and_no_nodes(network, tmp_path):
    with engine.load(write_checkpoint(tmp_path / "other", "resnet18"), target="reference") as other:
        found = compare(network, other, blotches(), runs=1)
    assert found.nodes == [] and found.first.top and found.second.top


def compared(first, second):
    with engine.load(first) as one, engine.load(second) as other:
        found = compare(one, other, {"input": twins.INPUT}, runs=1)
    for side, name, alone in (
        (found.first, "first_ms", found.only_first),
        (found.second, "second_ms", found.only_second),
    ):
        accounted = sum(getattr(node, name) for node in found.nodes) + sum(row.ms for row in alone)
        assert accounted == pytest.approx(side.profile.ms.sum())
    return found


def test_files_whose_names_all_differ_match_by_structure(tmp_path):
    found = compared(twins.write_float(tmp_path / "a.onnx"), twins.write_float(tmp_path / "b.onnx", "other/"))
    nodes = {node.name: node for node in found.nodes}
    assert all((nodes[name].second_name, nodes[name].largest) == (f"other/{name}", 0) for name in twins.CONVOLUTIONS)
    assert not found.quantised and not found.only_first


@pytest.mark.parametrize(("prefix", "form"), [("", "QDQ"), ("renamed/", "QDQ"), ("", "QOperator")])
def test_of_an_8_bit_twin_the_layer_that_loses_most_comes_first(tmp_path, prefix, form):
    twin = twins.write_twin(twins.write_float(tmp_path / "b.onnx", prefix, "left"), tmp_path / "twin.onnx", form)
    found = compared(twins.write_float(tmp_path / "a.onnx", outlier="left"), twin)
    nodes = {node.name: node for node in found.nodes}
    assert found.quantised and found.by_loss()[0].name == "left"
    assert all(nodes[name].compared and nodes[name].second_ms > 0 for name in twins.CONVOLUTIONS)
    assert 0 < nodes["stem"].error < 0.02 < nodes["left"].added_error
    assert nodes["last"].added_error < nodes["last"].error


def test_an_unfused_8_bit_layer_still_computes_in_8_bits(tmp_path):
    twin = twins.write_twin(twins.write_float(tmp_path / "a.onnx"), tmp_path / "twin.onnx")
    with engine.load(twin, unfused=True) as network:
        network.run(twins.INPUT)
        rows = {row.name: row for row in network.session.profile}
    assert all(rows[name].dtype == "QASYMM8" for name in (*twins.CONVOLUTIONS, "sum"))
    assert [row.type for row in rows.values() if row.converts] == ["Quantize"]
    assert network.session.profile.conversion_ms == rows["input_QuantizeLinear"].ms
    assert (rows["left"].weight_bytes, rows["left"].output_bytes) == (8 * 8 * 9, 8 * 16 * 16)
