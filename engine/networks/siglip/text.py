"""Texts to embeddings. Each is cached, and the text tower exists only while some are missing."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from engine.accessors.weights import WeightsAccessor
from engine.cache import Cache
from engine.errors import InputError
from engine.networks.siglip.towers import Tower
from engine.options import Progress
from engine.session import Session
from engine.stream import Stream
from engine.tensor import Array, Spec
from engine.text import reason
from engine.weights import Weight

_BATCH = 4
"""Texts that share each load of a weight."""


class TextEncoder:
    def __init__(self, tower: Tower, weights: WeightsAccessor, tokenizer: Path) -> None:
        self._tower, self._weights, self._tokenizer = tower, weights, tokenizer
        self._length, self.features = weights.shape("text.pos_embed")[0], weights.shape("text.head.bias")[0]

    def tokens(self, texts: Sequence[str]) -> Array:
        """A row for each. The token that ends a text also pads it, and a text that is too long is cut before that."""
        from tokenizers import Tokenizer

        try:
            tokenizer = Tokenizer.from_file(self._tokenizer).compile()
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read {self._tokenizer}: {reason(error)}") from None
        rows = np.empty((len(texts), self._length), np.intp)
        for row, text in zip(rows, texts, strict=True):
            *words, end = tokenizer.encode(text).ids
            words = words[: self._length - 1]
            row[: len(words)], row[len(words) :] = words, end
        return rows

    def embeddings(self, texts: Sequence[str], progress: Progress) -> Array:
        """A row for each, not normalised. They are computed on the CPU in float32, whatever runs the pictures."""
        store, stamp = Cache(), self._read("text.head.weight").fingerprint
        found = {text: store.get(("text embedding", stamp, text)) for text in texts}
        if missing := [text for text, values in found.items() if values is None]:
            for text, values in zip(missing, self._compute(missing, progress), strict=True):
                found[text] = values.view(np.uint8)
                store.put(("text embedding", stamp, text), values.view(np.uint8))
        return np.array([found[text] for text in texts]).view(np.float32)

    def _compute(self, texts: Sequence[str], progress: Progress) -> Array:
        tokens, table = self.tokens(texts), self._read("text.token_embedding.weight").load()
        if tokens.max() >= len(table):
            raise InputError(f"{self._tokenizer} does not belong to {self._weights.path}: it has more tokens")
        s = Stream("text tower", self._weights).input((_BATCH, self._tower.width, 1, self._length), "tokens")
        self._tower.embed_text(s, self.features)
        results = []
        with Session(s.output("embeddings").graph, progress=progress) as session:
            for first in range(0, len(texts), _BATCH):
                progress("Reading the classes", first, len(texts))
                rows = tokens.take(range(first, first + _BATCH), 0, mode="clip")
                results.append(session.compute({"tokens": table[rows].transpose(0, 2, 1)[:, :, None]})["embeddings"])
        return np.concatenate(results)[: len(texts)]

    def _read(self, name: str) -> Weight:
        return Weight.read(name, Spec(self._weights.shape(name)), self._weights)
