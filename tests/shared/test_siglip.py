"""SigLIP against transformers' own tokens, embeddings and logits. `-m '' -s` prints the figures."""

import numpy as np
import pytest

import engine
from engine.networks import timm
from engine.networks.siglip import text_encoder
from engine.options import quiet


@pytest.fixture
def phrases(shared):
    return (shared / "reference/siglip/phrases.txt").read_text(encoding="utf-8").splitlines()


def test_tokens_and_text_embeddings(shared, phrases):
    encoder, folder = text_encoder(*timm.from_hub("siglip", quiet)), shared / "reference/siglip"
    np.testing.assert_array_equal(encoder.tokens(phrases), np.load(folder / "tokens.npy"))
    expected = np.load(folder / "texts.npy")
    np.testing.assert_allclose(encoder.embeddings(phrases, quiet), expected, rtol=0, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("count", "options"),
    [
        (3, {}),
        *(pytest.param(100, o, marks=pytest.mark.slow) for o in ({}, {"fast_math": True}, {"target": "cl"})),
    ],
    ids=str,
)
def test_probabilities(shared, phrases, count, options):
    folder = shared / "reference"
    powers = np.exp(np.load(folder / "siglip/logits.npy")[:count].astype(float))
    with engine.load("siglip", classes=phrases, prompt="{}", **options) as network:
        files = (folder / "list.txt").read_text().split()[::2][:count]
        ours = np.array([network.classify(folder / "images" / file).probabilities for file in files])
    apart = np.abs(ours - powers / powers.sum(1, keepdims=True)).max()
    print(f"\non {network.device}: probabilities within {apart:.4f}")
    assert apart <= 0.01
