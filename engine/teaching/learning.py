"""The nearest centred class mean, as a linear layer, and how well it does on examples that it has not seen."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engine.networks.head import Head
from engine.teaching.lesson import Lesson, TaughtClass
from engine.tensor import Array

_PLAIN_SHARE = 2.0
"""The weight of plain distance, against 1 for distance along the prior's directions. It keeps the differences that
the backbone's own classes ignore, such as those between two mugs."""
_LOGIT_SCALE = 12.0
"""Of a cosine. Held-out photos then score a little under their real accuracy."""
_FOLDS = 5
_ALIKE_FROM = 0.2
"""The share of two classes' held-out examples that are taken for the other."""
_NORMS_FROM = 256


@dataclass(frozen=True)
class Estimate:
    """How one class's examples fared when each was held out."""

    right: int = 0
    tested: int = 0
    one_take: bool = False
    """Whether parts of a single take had to test each other, which flatters them."""


@dataclass(frozen=True, eq=False)
class Learnt:
    head: Head
    estimates: dict[str, Estimate]
    alike: list[tuple[str, str]]


def learn(lesson: Lesson) -> Learnt | None:
    """None until two classes have examples."""
    if len(classes := lesson.shown) < 2:
        return None
    embeddings = [np.array([example.embedding for example in each.examples]) for each in classes]
    metric, names = _Metric(lesson.prior), tuple(each.name for each in classes)
    means = np.array([rows.mean(0) for rows in embeddings])
    everything = np.concatenate(embeddings)
    sample = everything[:: -(-len(everything) // _NORMS_FROM)] - means.mean(0)
    spread = float(np.sqrt((metric(sample) * sample).sum(1).mean())) or 1.0
    weight, bias = _nearest_mean(means, metric)
    confusions = _held_out(classes, embeddings, metric)
    tested = confusions.sum(1)
    estimates = {
        each.name: Estimate(int(confusions[place, place]), int(tested[place]), _is_one_take(each))
        for place, each in enumerate(classes)
    }
    products = metric(means - means.mean(0)) @ (means - means.mean(0)).T
    apart = products.diagonal()[:, None] + products.diagonal() - 2 * products
    mixed = (confusions + confusions.T) / np.maximum(tested[:, None] + tested, 1)
    is_alike = (mixed >= _ALIKE_FROM) | (apart <= (0.1 * spread) ** 2)
    alike = [(names[a], names[b]) for a, b in np.argwhere(np.triu(is_alike, 1))]
    scale = np.float32(_LOGIT_SCALE / spread)
    return Learnt(Head(names, weight * scale, bias * scale), estimates, alike)


class _Metric:
    """Multiplies rows by the matrix of the inner product."""

    def __init__(self, prior: Array | None) -> None:
        self._prior = None
        if prior is not None and (centred := prior - prior.mean(0)).any():
            self._prior = centred * np.float32(np.sqrt(centred.shape[1]) / np.linalg.norm(centred))

    def __call__(self, rows: Array) -> Array:
        return rows if self._prior is None else np.asarray(_PLAIN_SHARE * rows + rows @ self._prior.T @ self._prior)


def _nearest_mean(means: Array, metric: _Metric) -> tuple[Array, Array]:
    """The weight and bias that project a centred embedding on each centred mean, which ranks them as cosines do."""
    centre = means.mean(0)
    directions = metric(means - centre)
    weight = directions / np.sqrt(np.maximum((directions * (means - centre)).sum(1, keepdims=True), 1e-12))
    return weight, -weight @ centre


def _is_one_take(taught: TaughtClass) -> bool:
    return len(taught.examples) > 1 and len({example.take for example in taught.examples}) == 1


def _folds(taught: TaughtClass) -> Array:
    """Each example's fold. A single take is cut in time, and a single example is never held out."""
    count = len(taught.examples)
    if count == 1:
        return np.array([-1])
    if _is_one_take(taught):
        return np.arange(count) * 2 // count
    return np.unique([example.take for example in taught.examples], return_inverse=True)[1] % _FOLDS


def _held_out(classes: Sequence[TaughtClass], embeddings: Sequence[Array], metric: _Metric) -> Array:
    """For each class, how many of its examples were taken for each class."""
    folds, confusions = [_folds(each) for each in classes], np.zeros((len(classes),) * 2, int)
    for fold in range(_FOLDS):
        held = [of_class == fold for of_class in folds]
        means = np.array([rows[~out].mean(0) for rows, out in zip(embeddings, held, strict=True)])
        weight, bias = _nearest_mean(means, metric)
        for counts, rows, out in zip(confusions, embeddings, held, strict=True):
            np.add.at(counts, (rows[out] @ weight.T + bias).argmax(1), 1)
    return confusions
