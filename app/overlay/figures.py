"""Times and scores as text."""

import math


def milliseconds(ms: float) -> str:
    decimals = next((decimals for least, decimals in ((100, 0), (10, 1), (0.1, 2)) if ms >= least), 3)
    return f"{ms:.{decimals}f} ms"


def percent(score: float, decimals: int = 1) -> str:
    return "?" if math.isnan(score) else f"{score:.{decimals}%}"
