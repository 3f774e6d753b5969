"""How pictures are prepared for a network: what its files state, and what the user overrides."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from engine.accessors.preprocessors import IMAGENET_MEAN, IMAGENET_STD, Channels, MeanStdPreprocessor, per_channel
from engine.errors import OptionError
from engine.nodes import Framing, Normalize

InputSize = int | str | Sequence[int]
"""One side, (height, width), or the same as text: "224", "240x320"."""


class Preprocessing(NamedTuple):
    """`(x / 255 - mean) / std` of the central `crop`. What is None has not been stated."""

    mean: Channels | None = None
    std: Channels | None = None
    bgr: bool | None = None
    crop: float | None = None
    policy: str | None = None
    squash: bool | None = None
    round_down: bool | None = None

    @property
    def normalises(self) -> bool:
        return self.mean is not None and self.std is not None

    def over(self, defaults: "Preprocessing") -> "Preprocessing":
        return defaults._replace(**{name: value for name, value in self._asdict().items() if value is not None})

    def stage(self, height: int, width: int) -> tuple[Framing, Normalize]:
        assert self.mean is not None and self.std is not None
        crop = 0.875 if self.crop is None else self.crop
        if not 0.05 <= crop <= 1:
            raise OptionError(f"the crop is the part of the short side to keep, from 0.05 to 1, not {crop}")
        framing = Framing(height, width, crop, self.policy or "bicubic", bool(self.squash), bool(self.round_down))
        return framing, MeanStdPreprocessor(self.mean, self.std, bool(self.bgr)).node


PRESETS = {
    "imagenet": Preprocessing(IMAGENET_MEAN, IMAGENET_STD),
    "tf": Preprocessing(0.5, 0.5),
    "caffe": Preprocessing((123.68 / 255, 116.779 / 255, 103.939 / 255), 1 / 255, bgr=True),
    "unit": Preprocessing(0.0, 1.0),
    "raw": Preprocessing(0.0, 1 / 255),
}


@dataclass(frozen=True)
class Overrides:
    """The options that a user gave."""

    preprocess: str | None = None
    mean: Channels | None = None
    std: Channels | None = None
    bgr: bool | None = None
    crop: float | None = None

    def __post_init__(self) -> None:
        if self.preprocess is not None and self.preprocess not in PRESETS:
            raise OptionError(f"unknown preprocessing {self.preprocess!r}: choose one of {', '.join(PRESETS)}")

    def apply(self, stated: Preprocessing) -> Preprocessing:
        """Each option replaces only what it names. A preset's order of channels yields to one that is stated."""
        if self.preprocess is not None:
            preset = PRESETS[self.preprocess]
            stated = stated._replace(mean=preset.mean, std=preset.std).over(preset)
        given = {name: per_channel(v, name) for name, v in (("mean", self.mean), ("std", self.std)) if v is not None}
        # Both conventions are common, and a value above 1 tells them apart.
        levels = self.preprocess in ("caffe", "raw") or any(max(values) > 1 for values in given.values())
        if levels and any(0 < max(values) < 1 for values in given.values()):
            raise OptionError("give mean and std on one scale: both from 0 to 1, or both in levels from 0 to 255")
        unit = 255 if levels else 1
        mean, std = ([value / unit for value in given[name]] if name in given else None for name in ("mean", "std"))
        if given:
            stated = stated.over(Preprocessing(0.0, 1 / unit))
        return Preprocessing(mean, std, self.bgr, self.crop).over(stated)


def sides(size: InputSize) -> tuple[int, int]:
    """Height and width. The channels may come before or after them, and a batch of 1 first."""
    parts = re.split(r"\s*[x,\u00d7 ]\s*", size.strip().lower()) if isinstance(size, str) else size
    texts = [str(part) for part in (parts if isinstance(parts, Sequence) else [parts])]
    if not 1 <= len(texts) <= 4 or not all(re.fullmatch("[1-9][0-9]{0,8}", text) for text in texts):
        raise OptionError(f"the input size must be one side, or height and width as in 240x320, not {size!r}")
    match [int(text) for text in texts]:
        case [side]:
            return side, side
        case [height, width] | [1 | 3, height, width] | [1, 1 | 3, height, width]:
            return height, width
        case [height, width, 1 | 3] | [1, height, width, 1 | 3]:
            return height, width
    raise OptionError(f"the input size must be height and width, for one RGB or grey picture, not {size!r}")
