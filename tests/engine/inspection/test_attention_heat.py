"""A transformer's heat map, against finite differences of the whole last block."""

import numpy as np
import pytest

import engine
from engine import nodes
from engine.inspection.heat import heat_mapper
from tests.checkpoints import PREPARATION, blotches, write_checkpoint


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    sized = PREPARATION | {"input_size": [3, 32, 48]}
    return write_checkpoint(tmp_path_factory.mktemp("vit"), "deit_tiny_patch16_224", pretrained_cfg=sized)


def logit(model, tokens, index, head, token, change):
    """From the last block's input, with one attention weight of the class token multiplied by `1 + change`."""
    values = {"blocks.10.profile": tokens.astype(np.float64)}
    for node in model.graph:
        if node.inputs and all(source in values for source in node.inputs):
            inputs = [values[source] for source in node.inputs]
            values[node.name] = node.op.compute(inputs, {role: w.load() for role, w in node.weights.items()})
            if isinstance(node.op, nodes.Attention):
                alone = np.zeros_like(inputs[2])
                alone[0, 64 * head : 64 * head + 64, 0, token] = inputs[2][0, 64 * head : 64 * head + 64, 0, token]
                values[node.name] = values[node.name] + change * node.op.compute([*inputs[:2], alone], {})
    return values[model.logits_name][0, index] - values[model.logits_name].mean()


def test_relevance_is_each_weight_times_its_derivative(folder):
    with engine.load(folder) as network:
        tensors = network.classify(blotches(), network.model.heat_inputs).tensors
    tokens = tensors["blocks.10.profile"]
    mapper = heat_mapper(network.model)
    found = mapper.relevance(tensors, 3)
    for head, token in ((0, 0), (1, 4), (2, 6)):
        up, down = (logit(network.model, tokens, 3, head, token, change) for change in (1e-3, -1e-3))
        assert found[head, token] == pytest.approx((up - down) / 2e-3, abs=1e-3 * float(np.abs(found).max()))
    assert mapper(tensors, 3).shape == (2, 3) and mapper(tensors, 3).max() == 1


def test_with_a_dummy_there_is_a_message(folder):
    with pytest.raises(engine.GraphError, match="while a Dummy is in place"):
        heat_mapper(engine.networks.describe(folder, dummies=["blocks.11"]))
