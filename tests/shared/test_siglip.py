"""SigLIP against transformers' own tokens, embeddings and logits. `-m '' -s` prints the figures."""

import numpy as np
import pytest
from PIL import Image

import engine
from engine.networks import timm
from engine.networks.siglip import text_encoder
from engine.options import quiet


@pytest.fixture
def phrases(shared):
    return (shared / "reference/siglip/phrases.txt").read_text(encoding="utf-8").splitlines()


def is_tall(file):
    with Image.open(file) as picture:
        return picture.height > picture.width


def test_tokens_and_text_embeddings(shared, phrases):
    encoder, folder = text_encoder(*timm.from_hub("siglip", quiet)), shared / "reference/siglip"
    np.testing.assert_array_equal(encoder.tokens(phrases), np.load(folder / "tokens.npy"))
    expected = np.load(folder / "texts.npy")
    np.testing.assert_allclose(encoder.embeddings(phrases, quiet), expected, rtol=0, atol=1e-5 * np.abs(expected).max())


ROUNDING = pytest.mark.xfail(strict=True, reason="16-bit arithmetic moves one probability by 0.018")


@pytest.mark.parametrize(
    ("count", "tall", "options"),
    [
        (3, False, {}),
        *(pytest.param(100, False, o, marks=pytest.mark.slow) for o in ({}, {"target": "cl"})),
        pytest.param(100, False, {"fast_math": True}, marks=[pytest.mark.slow, ROUNDING]),
        pytest.param(100, True, {}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_probabilities(shared, phrases, count, tall, options):
    folder = shared / "reference"
    files = [folder / "images" / name for name in (folder / "list.txt").read_text().split()[::2][:100]]
    chosen = [i for i, file in enumerate(files) if is_tall(file) == tall][:count]
    powers = np.exp(np.load(folder / "siglip/logits.npy")[chosen].astype(float))
    with engine.load("siglip", classes=phrases, prompt="{}", **options) as network:
        ours = np.array([network.classify(files[i]).probabilities for i in chosen])
    apart = np.abs(ours - powers / powers.sum(1, keepdims=True)).max()
    print(f"\non {network.device}: probabilities within {apart:.4f}")
    assert apart <= 0.01
