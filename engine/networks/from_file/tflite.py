"""A TensorFlow Lite file, with the labels and normalisation of its metadata."""

import math
from functools import partial
from pathlib import Path

from engine.errors import InputError
from engine.importers.tflite.file import TfliteFile
from engine.importers.tflite.metadata import metadata_of
from engine.importers.tflite.translation import open_batches, translated
from engine.networks.config import Config
from engine.networks.from_file.source import Source
from engine.networks.preprocessing import Preprocessing


def source(path: Path) -> Source:
    file = TfliteFile(path)
    return Source(partial(translated, file), open_batches(file), partial(_stated, file))


def _stated(file: TfliteFile) -> Config:
    (mean, std, labels), name = metadata_of(file), f"the metadata of {file.path.name}"
    if mean is None or std is None:
        return Config(name, labels=labels)
    if not {len(mean), len(std)} <= {1, 3} or not all(map(math.isfinite, mean + std)) or min(std) <= 0:
        raise InputError(f"{name} has a mean of {mean[:4]} and a deviation of {std[:4]}, which cannot be used")
    return Config(name, preprocessing=Preprocessing([x / 255 for x in mean], [x / 255 for x in std]), labels=labels)
