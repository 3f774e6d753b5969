"""Times, scores and estimates as text."""

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from engine.teaching.learning import Estimate


def milliseconds(ms: float) -> str:
    decimals = next((decimals for least, decimals in ((100, 0), (10, 1), (0.1, 2)) if ms >= least), 3)
    return f"{ms:.{decimals}f} ms"


def percent(score: float, decimals: int = 1) -> str:
    return "?" if math.isnan(score) else f"{score:.{decimals}%}"


def estimate_text(estimate: "Estimate") -> str:
    if not estimate.tested:
        return "add more to test it"
    caveat = ", all from one take" if estimate.one_take else ""
    return f"{estimate.right} of {estimate.tested} right when held out{caveat}"


def alike_text(pair: tuple[str, str]) -> str:
    return f"“{pair[0]}” and “{pair[1]}” look alike: add examples that tell them apart."
