"""What the overlay says."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from engine.accessors.outputs import Prediction
from engine.profile import RunProfile
from engine.tensor import Array


class Verdict(Enum):
    NORMAL = auto()
    UNSURE = auto()
    INVALID = auto()
    """The predictions are meaningless, or too old for the picture."""


class Heading(NamedTuple):
    text: str
    verdict: Verdict = Verdict.NORMAL


def heading(title: str, *, meaningless: bool, unsure: bool) -> Heading:
    if meaningless:
        return Heading("Meaningless: Dummy in place", Verdict.INVALID)
    return Heading("Not sure", Verdict.UNSURE) if unsure else Heading(title)


def crop_caption(heat: Array | None, label: str) -> str:
    """`label` is the class that the heat map is for."""
    if heat is None:
        return "What the network sees"
    return f"Why {label}" if heat.any() else f"Nothing here speaks for {label}"


@dataclass(frozen=True)
class TopFive:
    predictions: Sequence[Prediction]
    heading: Heading
    badge: str = ""
    """The state of a moving source."""
    live: bool = False
    """Whether the badge is highlighted."""
    smoothed: bool = False
    heat_class: int | None = None
    hovered_row: int | None = None


@dataclass(frozen=True)
class Strip:
    """The strip of node times."""

    profile: RunProfile
    rates: str = ""
    selected: Sequence[int] = ()
    selection_name: str = ""
