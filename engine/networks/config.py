"""What the files beside a network state: timm's or transformers' `config.json`, and `preprocessor_config.json`."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from engine.errors import InputError, OptionError
from engine.label_files import LABEL_KEYS, SYNSET, names_in
from engine.labels import Classes, LabelCountError, Labels
from engine.networks.image_processor import boolean, image_processor
from engine.networks.preprocessing import Overrides, Preprocessing, sides
from engine.nodes.filters import POLICIES
from engine.text import parse_json, read_text

CONFIG, PROCESSOR, TOKENIZER = "config.json", "preprocessor_config.json", "tokenizer.json"
_HARMLESS = (
    "num_classes", "drop_rate", "drop_path_rate", "drop_block_rate", "pretrained", "zero_init_last", "dynamic_img_size",
)  # fmt: skip
_PROBLEM_TYPES = (None, "single_label_classification", "multi_label_classification", "regression")


@dataclass(frozen=True)
class Config:
    """What is None has not been stated. timm's `test_*` values are not used."""

    source: str = CONFIG
    """The files that say all this, for messages."""
    architecture: str | None = None
    changes: tuple[str, ...] = ()
    """Settings that make the network differ from its plain architecture."""
    size: tuple[int, int] | None = None
    preprocessing: Preprocessing = Preprocessing()  # noqa: RUF009 - immutable
    labels: list[str] | None = None
    classes: int | None = None
    problem_type: str | None = None
    transformers: Mapping[str, Any] | None = None
    """The whole content, if it is a config of transformers."""

    @staticmethod
    def within(folder: Path) -> "Config | None":
        content, processor = (_read(folder / name) for name in (CONFIG, PROCESSOR))
        config = None if content is None else _parsed(folder / CONFIG, lambda: _config(content, folder / CONFIG))
        if processor is None:
            return config
        model_type = str((content or {}).get("model_type", ""))
        size, preprocessing = _parsed(folder / PROCESSOR, lambda: image_processor(processor, model_type))
        stated = Config(str(folder / PROCESSOR), size=size, preprocessing=preprocessing)
        return stated if config is None else config.joined(stated)

    @property
    def is_siglip(self) -> bool:
        return self.transformers is not None and self.transformers["model_type"] == "siglip"

    def joined(self, other: "Config") -> "Config":
        """All that both state. Where they contradict each other, it is an `InputError`."""
        mine, theirs = (c.preprocessing._asdict() | {"size": c.size, "labels": c.labels} for c in (self, other))
        for name, value in mine.items():
            if value is not None and theirs[name] is not None and not _agree(value, theirs[name]):
                values = "" if name == "labels" else f" ({value} against {theirs[name]})"
                raise InputError(f"{self.source} and {other.source} disagree on the {name}{values}: mend one of them")
        sources = [c.source for c in (self, other) if c != Config(c.source)]
        return replace(self.filled(other), source=" and ".join(sources) or self.source)

    def filled(self, defaults: "Config") -> "Config":
        stated: dict[str, Any] = {name: value for name, value in vars(self).items() if value}
        stated["preprocessing"] = self.preprocessing.over(defaults.preprocessing)
        return replace(defaults, **stated)

    def named_classes(self, labels: Labels | None, outputs: int) -> Classes:
        """By `labels`, else by the config. As in timm, 1000 unnamed classes are ImageNet's."""
        if labels is not None:
            return Classes.for_outputs(labels, outputs)
        try:
            if self.classes not in (None, outputs) and (self.classes, outputs) not in ((1000, 1001), (2, 1)):
                raise LabelCountError(f"it states {self.classes} classes, but the network has {outputs}")
            imagenet = "imagenet" if self.architecture and outputs in (1000, 1001) else None
            return Classes.for_outputs(self.labels or imagenet, outputs)
        except InputError as error:
            raise InputError(f"{self.source}: {error}: mend it, or give --labels") from None


def _agree(one: Any, other: Any) -> bool:
    if isinstance(one, str) or (isinstance(one, list) and isinstance(one[0], str)):
        return bool(one == other)
    return bool(np.allclose(one, other, rtol=5e-3, atol=0))


def _read(path: Path) -> Mapping[str, Any] | None:
    if not os.path.lexists(path):
        return None
    if not isinstance(content := parse_json(read_text(path), path), Mapping):
        raise InputError(f"{path}: it must hold a JSON object")
    return content


def _parsed(path: Path, parse: Callable[[], Any]) -> Any:
    try:
        return parse()
    except (AttributeError, TypeError, ValueError, LookupError, ArithmeticError, OptionError) as error:
        raise InputError(f"{path}: it cannot be used: {error}") from None


def _config(content: Mapping[str, Any], path: Path) -> Config:
    stated = {**content, **(content.get("pretrained_cfg") or {})}
    changes = [f"{key}={value}" for key, value in (content.get("model_args") or {}).items() if key not in _HARMLESS]
    changes = [change for change in changes if change not in ("in_chans=3", "global_pool=avg")]
    if (pool := content.get("global_pool") or "avg") != "avg":
        changes.append(f"global_pool={pool}")
    if (problem_type := content.get("problem_type")) not in _PROBLEM_TYPES:
        raise ValueError(f"problem_type {problem_type!r} is not one of {', '.join(map(str, _PROBLEM_TYPES[1:]))}")
    size = stated.get("input_size")
    if isinstance(size, list) and len(size) == 4:
        size = size[1:]
    # A fine-tuned checkpoint's `pretrained_cfg` still has the count of classes that it started from.
    classes = content.get("num_classes") or content.get("num_labels")
    return Config(
        str(path),
        str(stated["architecture"]) if stated.get("architecture") else None,
        tuple(changes),
        sides(size) if size else None,
        _preprocessing(stated),
        _labels(content, stated, path),
        int(classes) if classes else None,
        problem_type,
        content if "model_type" in content and not stated.get("architecture") else None,
    )


def _preprocessing(stated: Mapping[str, Any]) -> Preprocessing:
    mode, policy, crop = stated.get("crop_mode"), stated.get("interpolation"), stated.get("crop_pct")
    if mode and mode not in ("center", "squash"):
        raise ValueError(f"crop_mode {mode!r} is not center or squash")
    if policy and (policy := str(policy).lower()) not in POLICIES:
        raise ValueError(f"interpolation {policy!r} is not one of {', '.join(POLICIES)}")
    if crop is not None and not 0.05 <= float(crop) <= 1:
        raise ValueError(f"crop_pct must be from 0.05 to 1, not {crop}")
    scaled = Overrides(mean=stated.get("mean"), std=stated.get("std")).apply(Preprocessing())
    return Preprocessing(
        None if stated.get("mean") is None else scaled.mean,
        None if stated.get("std") is None else scaled.std,
        None if stated.get("bgr") is None else boolean(stated, "bgr"),
        None if crop is None else float(crop),
        policy or None,
        mode == "squash" if mode else None,
    )


def _labels(content: Mapping[str, Any], stated: Mapping[str, Any], path: Path) -> list[str] | None:
    for source in (content, stated):
        if any(isinstance(source.get(key), list | Mapping) and source[key] for key in LABEL_KEYS):
            names, descriptions = names_in(source, path), stated.get("label_descriptions")
            if isinstance(descriptions, Mapping):
                return [_described(name, descriptions.get(name)) for name in names]
            return names
    return None


def _described(name: str, description: object) -> str:
    """timm keeps readable names apart from synsets and numbers."""
    if description is None or not re.fullmatch(r"n?\d+", name):
        return name
    return f"{name} {description}" if SYNSET.fullmatch(name) else str(description)
