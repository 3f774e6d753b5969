"""Smooths predictions over time, with hysteresis in their order, so that they can be read on live video."""

import math
from collections.abc import Sequence

import numpy as np

from engine.tensor import Array

TIME_CONSTANT = 0.3
"""In seconds, so that the smoothing does not depend on the frame rate."""
SURE_FROM, CLEAR_LEAD = 0.3, 0.1
_HYSTERESIS = 1.04
"""A class overtakes the one above it only when it leads by this factor."""


def is_unsure(scores: Sequence[float], slack: float = 0.0) -> bool:
    """Whether the best score is low, or barely ahead of the second."""
    best, second = [*scores, 0.0][:2]
    return not (best >= SURE_FROM + slack and best - second >= CLEAR_LEAD + slack)


class Smoother:
    def __init__(self) -> None:
        self._mean: Array | None = None
        self._time = 0.0
        self.order: list[int] = []
        self.scores: list[float] = []
        self.unsure = False

    def add(self, probabilities: Array, time: float, count: int = 5) -> None:
        fresh = np.nan_to_num(probabilities.ravel())
        if self._mean is None:
            self._mean, slack = fresh, 0.0
        else:
            self._mean += (fresh - self._mean) * -math.expm1(min(self._time - time, 0) / TIME_CONSTANT)
            slack = 0.03 if self.unsure else -0.03
        self._time = time
        standing = self._mean.copy()
        standing[self.order] *= _HYSTERESIS ** np.arange(len(self.order), 0, -1)
        self.order = np.argsort(-standing, kind="stable")[:count].tolist()
        self.scores = self._mean[self.order].tolist()
        self.unsure = is_unsure(self.scores, slack)
