"""From what a user calls a network to its files."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from engine.accessors.weights import WeightsAccessor, get_weights_accessor
from engine.errors import InputError, OptionError
from engine.networks import timm
from engine.networks.catalogue import DOWNLOADS, name_of
from engine.networks.config import Config
from engine.options import Progress, quiet


class Checkpoint(NamedTuple):
    name: str
    config: Config
    weights: WeightsAccessor


def locate(network: str | Path, data: str | Path | None = None, progress: Progress = quiet) -> Checkpoint | Path:
    """A checkpoint, downloaded if need be, or the path of a file that holds its own graph."""
    name, path = name_of(os.fspath(network)), Path(os.path.expanduser(network))  # noqa: PTH111 - never raises
    # A folder that happens to share a built-in name does not hide it; `./resnet18` is the folder.
    if not (isinstance(network, str) and name in DOWNLOADS) and name != "" and os.path.exists(path):  # noqa: PTH110
        if data is not None:
            raise OptionError(f"{name} has its own weights: --data goes with a built-in name or timm/NAME")
        if path.is_dir():
            return _file_in(path) or Checkpoint(path.resolve().name, *timm.from_folder(path))
        if path.suffix.lower() != ".safetensors":
            return path
        return Checkpoint(path.parent.resolve().name, timm.from_folder(path.parent)[0], get_weights_accessor(path))
    if path.suffix.lower() in (".onnx", ".tflite", ".safetensors") or not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name):
        raise InputError(f"{name}: there is no such file or folder") if name else timm.unknown(name)
    return Checkpoint(name, *(timm.from_hub(name, progress) if data is None else timm.from_data(name, Path(data))))


def _file_in(folder: Path) -> Path | None:
    """The folder's ONNX file, or else its TensorFlow Lite file, unless it is a checkpoint that is read directly."""
    found = sorted([*folder.glob("[!.]*.onnx")] or [*folder.glob("onnx/[!.]*.onnx")] or folder.glob("[!.]*.tflite"))
    if not found or timm.is_checkpoint(folder):
        return None
    found = [file for file in found if file.stem == "model"] or found
    if len(found) > 1:
        kind = "ONNX" if found[0].suffix == ".onnx" else "TensorFlow Lite"
        raise OptionError(f"{folder} holds {len(found)} {kind} files: name the one to use, such as {found[0]}")
    return found[0]
