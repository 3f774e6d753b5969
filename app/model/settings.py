"""What the window remembers, as one small JSON file."""

import json
import os
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from platformdirs import user_config_path

from app.model.setup import Setup
from app.sources.address import is_address, shown_address
from engine.errors import TargetError
from engine.files import replacing
from engine.networks import BUILT_IN
from engine.networks.catalogue import DOWNLOADS, SIGLIP
from engine.networks.config import CONFIG, PROCESSOR

VERSION = 1
MOST_RECENT = 10
_SETUP_TYPES = {"network": (str,), "target": (str,), "device": (str, int), "threads": (int,), "fast_math": (bool,)}


def settings_file() -> Path:
    return user_config_path("nodelens", appauthor=False) / "settings.json"


@dataclass
class Settings:
    """With no `path`, nothing is read or kept."""

    theme: str = "system"
    mirror_camera: bool = True
    show_crop: bool = True
    show_strip: bool = True
    movable_panels: bool = False
    resolution: str = "1280x720"
    geometry: str = ""
    docks: str = ""
    recent: list[str] = field(default_factory=list)
    networks: list[str] = field(default_factory=list)
    """The user's own, newest first."""
    preprocessing: dict[str, str] = field(default_factory=dict)
    """This and the next three hold the user's answers for networks that state none, by each network's `_stamp`."""
    labels: dict[str, str] = field(default_factory=dict)
    sizes: dict[str, str] = field(default_factory=dict)
    activations: dict[str, str] = field(default_factory=dict)
    classes: list[str] = field(default_factory=list)
    """Those typed for SigLIP. With none, it has the everyday things."""
    setup: dict[str, Any] = field(default_factory=dict)
    path: Path | None = None

    @classmethod
    def load(cls, path: Path) -> "Settings":
        """A damaged value is replaced by its default. A newer version's file is neither read nor replaced."""
        settings = cls(path=path)
        try:
            stored = json.loads(path.read_bytes())
            if stored["version"] > VERSION:
                return cls()
        except (OSError, ValueError, KeyError, TypeError, RecursionError):
            return settings
        for name, default in asdict(cls()).items():
            value = stored.get(name)
            items = value.values() if isinstance(value, dict) else value
            texts = items if isinstance(value, dict | list) else ()
            if name != "path" and type(value) is type(default) and (name == "setup" or {*map(type, texts)} <= {str}):
                setattr(settings, name, value)
        return settings

    def save(self) -> None:
        """A home that is read-only or full keeps the old settings, and is no reason to trouble the user."""
        if self.path is None:
            return
        content = {"version": VERSION} | {name: value for name, value in asdict(self).items() if name != "path"}
        with suppress(OSError):
            self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with replacing(self.path, durable=False) as temporary:
                temporary.write_text(json.dumps(content, indent=1), encoding="utf-8")

    @property
    def camera_size(self) -> tuple[int, int]:
        sides = re.fullmatch(r"([1-9][0-9]{0,4})x([1-9][0-9]{0,4})", self.resolution)
        return (int(sides[1]), int(sides[2])) if sides else (1280, 720)

    def remember(self, source: str) -> None:
        """Put a file, folder or stream first among the recent ones, unless its address may hold a password."""
        if not is_address(source):
            self.recent = first(str(Path(source).absolute()), self.recent)
        elif shown_address(source) == source:
            self.recent = first(source, self.recent)

    def remember_setup(self, setup: Setup) -> None:
        """For a set-up that has loaded. One with options that are not stored, such as `--data`, is not kept."""
        sized = {"input_size"} if _stamp(setup.network) in self.sizes else set()
        if setup.preparation.keys() <= {"labels", "preprocess", "activation", "classes", *sized}:
            self.setup = {name: getattr(setup, name) for name in _SETUP_TYPES}
        if setup.network not in DOWNLOADS:
            self.networks = first(setup.network, self.networks)

    def last_setup(self) -> Setup:
        try:
            return Setup(**{key: v for key, v in self.setup.items() if type(v) in _SETUP_TYPES.get(key, ())})
        except TargetError:
            return Setup()

    def remember_answers(self, setup: Setup) -> None:
        """Keep the answers that the user gave in the window for this network."""
        if setup.network in BUILT_IN:
            setup = setup.without("input_size")
        kept = {"preprocess": self.preprocessing, "labels": self.labels}
        for name, answers in (kept | {"input_size": self.sizes, "activation": self.activations}).items():
            answers.pop(_stamp(setup.network), None)
            if value := setup.preparation.get(name):
                answers[_stamp(setup.network)] = str(value)

    def answered(self, setup: Setup) -> Setup:
        """With those answers, unless the set-up has its own."""
        given, stamp = setup.preparation, _stamp(setup.network)
        labels = self.labels.get(stamp, "")
        if "labels" not in given and (labels == "imagenet" or os.path.isfile(labels)):  # noqa: PTH113 - never raises
            setup = setup.prepared(labels=labels)
        if setup.network == SIGLIP.name and self.classes and not setup.preparation.keys() & {"classes", "labels"}:
            setup = setup.prepared(classes=self.classes)
        if stamp in self.preprocessing and not given.keys() & {"preprocess", "mean", "std"}:
            setup = setup.prepared(preprocess=self.preprocessing[stamp])
        if stamp in self.sizes and "input_size" not in given:
            setup = setup.prepared(input_size=self.sizes[stamp])
        if stamp in self.activations and "activation" not in given:
            setup = setup.prepared(activation=self.activations[stamp])
        return setup


def _stamp(network: str) -> str:
    """The name, with the sizes and times of its files: a new export or config may need other answers."""
    path, stamp = Path(network), network
    files = [path, path.parent / CONFIG, path.parent / PROCESSOR] if path.is_absolute() else []
    if files and (inside := sorted([*path.glob("*.onnx"), *path.glob("onnx/*.onnx"), *path.glob("*.tflite")])):
        files += [*inside, path / CONFIG, path / PROCESSOR]
    for file in files:
        with suppress(OSError):
            stamp += f"|{file.stat().st_size}|{file.stat().st_mtime_ns}"
    return stamp


def first(item: str, items: list[str]) -> list[str]:
    return [item, *(other for other in items if other != item)][:MOST_RECENT]
