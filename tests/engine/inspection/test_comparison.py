import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import engine
from engine.inspection import compare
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


def test_two_networks_give_both_answers_and_no_nodes(network, tmp_path):
    with engine.load(write_checkpoint(tmp_path / "other", classes=9), target="reference") as other:
        found = compare(network, other, blotches(), runs=1)
        assert found.nodes == [] and found.second.top == other.classify(blotches()).top != found.first.top
