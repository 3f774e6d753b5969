"""How pictures are prepared for a network: what its `config.json` states, and what the user overrides."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from engine.accessors.preprocessors import IMAGENET_MEAN, IMAGENET_STD, Channels, MeanStdPreprocessor, per_channel
from engine.errors import InputError, OptionError
from engine.labels import Labels, names_in
from engine.nodes import Framing, Normalize
from engine.tensor import Shape
from engine.text import parse_json, read_text

InputSize = int | str | Sequence[int]
"""One side, (height, width), or the same as text: "224", "240x320"."""


class PreprocessingNeeded(OptionError):
    """A network that does not say how its pictures are prepared."""


class SizeNeeded(OptionError):
    """A network that leaves its pictures' height and width open."""


class Preprocessing(NamedTuple):
    """`(x / 255 - mean) / std` of the central `crop`."""

    mean: Channels
    std: Channels
    bgr: bool = False
    crop: float = 0.875
    policy: str = "bicubic"
    squash: bool = False

    def stage(self, height: int, width: int) -> tuple[Framing, Normalize]:
        if not 0.05 <= self.crop <= 1:
            raise OptionError(f"the crop is the part of the short side to keep, from 0.05 to 1, not {self.crop}")
        framing = Framing(height, width, self.crop, self.policy, self.squash)
        return framing, MeanStdPreprocessor(self.mean, self.std, self.bgr).node


PRESETS = {
    "imagenet": Preprocessing(IMAGENET_MEAN, IMAGENET_STD),
    "tf": Preprocessing(0.5, 0.5),
    "caffe": Preprocessing((123.68 / 255, 116.779 / 255, 103.939 / 255), 1 / 255, bgr=True),
    "unit": Preprocessing(0.0, 1.0),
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

    def apply(self, stated: Preprocessing | None) -> Preprocessing | None:
        """None if neither the network nor the user says how to normalise."""
        base = stated
        if self.preprocess is not None:
            preset = PRESETS[self.preprocess]
            base = preset if stated is None else stated._replace(mean=preset.mean, std=preset.std, bgr=preset.bgr)
        given = {name: per_channel(v, name) for name, v in (("mean", self.mean), ("std", self.std)) if v is not None}
        if base is None and not given:
            return None
        # Both conventions are common, and a value above 1 tells them apart.
        levels = self.preprocess == "caffe" or any(max(values) > 1 for values in given.values())
        if levels and any(0 < max(values) < 1 for values in given.values()):
            raise OptionError("give mean and std on one scale: both from 0 to 1, or both in levels from 0 to 255")
        unit = 255 if levels else 1
        changes: dict[str, Any] = {name: [value / unit for value in values] for name, values in given.items()}
        changes |= {name: v for name, v in (("bgr", self.bgr), ("crop", self.crop)) if v is not None}
        return (base or Preprocessing(0.0, 1 / unit))._replace(**changes)


@dataclass(frozen=True)
class Config:
    """What a `config.json` in timm's form says. Its `test_*` values are not used."""

    architecture: str | None = None
    size: Shape | None = None
    preprocessing: Preprocessing | None = None
    labels: Labels | None = None
    changes: tuple[str, ...] = ()
    """Settings that make the network differ from its plain architecture."""

    @staticmethod
    def within(folder: Path) -> "Config | None":
        path = folder / "config.json"
        if not os.path.isfile(path):  # noqa: PTH113 - never raises
            return None
        content = parse_json(read_text(path), path)
        try:
            return _config(content, path)
        except (AttributeError, TypeError, ValueError, IndexError, OptionError) as error:
            raise InputError(f"{path}: it is not a config in timm's form ({error})") from None

    def labels_for(self, classes: int) -> Labels | None:
        """As in timm, 1000 unnamed classes are ImageNet's."""
        return self.labels or ("imagenet" if self.architecture and classes in (1000, 1001) else None)

    def filled(self, defaults: "Config") -> "Config":
        return replace(defaults, **{name: value for name, value in vars(self).items() if value})


def sides(size: InputSize) -> tuple[int, int]:
    """Height and width."""
    parts = re.split(r"\s*[x,\u00d7 ]\s*", size.strip().lower()) if isinstance(size, str) else size
    values = [str(part) for part in (parts if isinstance(parts, Sequence) else [parts])]
    if not 1 <= len(values) <= 4 or not all(re.fullmatch("[1-9][0-9]{0,8}", value) for value in values):
        raise OptionError(f"the input size must be one side, or height and width as in 240x320, not {size!r}")
    if values[:-2] not in ([], ["3"], ["1", "3"]):
        raise OptionError(f"the input size must be height and width, for one RGB picture, not {size!r}")
    return int(values[-2:][0]), int(values[-1])


_HARMLESS = ("num_classes", "drop_rate", "drop_path_rate", "drop_block_rate", "pretrained", "zero_init_last")


def _config(content: Mapping[str, Any], path: Path) -> Config:
    stated = {**content, **(content.get("pretrained_cfg") or {})}
    named = next((source for source in (content, stated) if source.get("label_names") or source.get("id2label")), None)
    labels = None if named is None else names_in(named, path)
    if labels and isinstance(descriptions := stated.get("label_descriptions"), Mapping):
        labels = [str(descriptions.get(name, name)) if re.fullmatch(r"n?\d+", name) else name for name in labels]
    preprocessing = None
    if stated.get("mean") is not None and stated.get("std") is not None:
        if (mode := stated.get("crop_mode") or "center") not in ("center", "squash"):
            raise ValueError(f"crop_mode {mode!r} is not center or squash")
        crop, policy = float(stated.get("crop_pct") or 0.875), str(stated.get("interpolation") or "bicubic")
        base = Preprocessing(0.0, 1.0, bool(stated.get("bgr")), crop, policy, mode == "squash")
        preprocessing = Overrides(mean=stated["mean"], std=stated["std"]).apply(base)
    changes = [f"{key}={value}" for key, value in (content.get("model_args") or {}).items() if key not in _HARMLESS]
    changes = [change for change in changes if change not in ("in_chans=3", "global_pool=avg")]
    if (pool := content.get("global_pool") or "avg") != "avg":
        changes.append(f"global_pool={pool}")
    size = sides(stated["input_size"][-2:]) if stated.get("input_size") else None
    architecture = str(stated["architecture"]) if stated.get("architecture") else None
    return Config(architecture, size, preprocessing, labels, tuple(changes))
