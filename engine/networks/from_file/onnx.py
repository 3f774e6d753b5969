"""An ONNX file, with what it says of itself: its classes' names, and ONNX's own `Image.*` properties."""

import ast
import json
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from engine.errors import InputError
from engine.importers.onnx.edges import open_batches, translated
from engine.importers.onnx.file import OnnxFile
from engine.importers.onnx.host_outputs import HostOutputs
from engine.label_files import LABEL_KEYS, names_in
from engine.networks.config import Config
from engine.networks.from_file.source import Source
from engine.networks.preprocessing import PRESETS, Preprocessing

_RANGES = {"nominalrange_0_255": PRESETS["raw"], "normalized_0_1": PRESETS["unit"], "normalized_1_1": PRESETS["tf"]}
_BLUE_FIRST = {"bgr8": True, "rgb8": False}


def source(path: Path) -> Source:
    file = OnnxFile(path)
    host = HostOutputs(file)
    return Source(
        partial(translated, file, host), open_batches(file), partial(_stated, path.name, file.metadata, host.labels)
    )


def _stated(name: str, metadata: Mapping[str, str], zip_map_labels: list[str] | None) -> Config:
    """Keys and the `Image.*` values are read in any case, as ONNX specifies."""
    entries = {key.lower(): value for key, value in metadata.items()}
    preprocessing = _RANGES.get(entries.get("image.nominalpixelrange", "").lower(), Preprocessing())
    bgr = _BLUE_FIRST.get(entries.get("image.bitmappixelformat", "").lower())
    listed = (_names(entries[key], name) for key in LABEL_KEYS if key in entries)
    labels = zip_map_labels or next(filter(None, listed), None)
    return Config(f"the metadata of {name}", preprocessing=preprocessing._replace(bgr=bgr), labels=labels)


def _names(text: str, source: str) -> list[str] | None:
    """JSON, or a printed Python dict as Ultralytics writes it. Any other text under such a key is passed over."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(InputError, SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            return names_in(parse(text), source)
    return None
