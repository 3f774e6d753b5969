"""Networks by name, repository, folder or ONNX file."""

import logging
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from engine.accessors.weights import get_weights_accessor
from engine.errors import InputError, OptionError, PreprocessingNeeded, SizeNeeded
from engine.networks import timm
from engine.networks.catalogue import BUILT_IN, DEFAULT, DOWNLOADS, name_of
from engine.networks.hub import DownloadError
from engine.networks.model import Model
from engine.networks.network import Network, Result
from engine.networks.options import MODEL_KEYWORDS, RUN_KEYWORDS, ModelOptions
from engine.networks.preprocessing import PRESETS
from engine.networks.scores import ACTIVATIONS, ActivationNeeded
from engine.networks.timm import download, is_downloaded
from engine.options import Options, Progress, quiet

__all__ = [
    "ACTIVATIONS", "BUILT_IN", "DEFAULT", "PRESETS", "ActivationNeeded", "DownloadError", "Model", "Network",
    "PreprocessingNeeded", "Result", "SizeNeeded", "describe", "download", "is_downloaded", "load",
]  # fmt: skip


def load(
    network: str | Path = DEFAULT,
    *,
    dummies: Iterable[str] = (),
    taps: Iterable[str] = (),
    progress: Progress = quiet,
    **keywords: Any,
) -> Network:
    """A built-in name, a repository on huggingface.co, a folder or an `.onnx` file, compiled for a device.

    `keywords` are the command's options, which are the fields of `Options` and of `ModelOptions`. `dummies` names
    nodes, stages or patterns to replace with a Dummy; `taps` names inner tensors to keep for `classify(read=...)`.
    """
    if unknown := keywords.keys() - {*RUN_KEYWORDS, *MODEL_KEYWORDS}:
        raise TypeError(f"load() got an unexpected keyword argument {min(unknown)!r}")
    options = Options(**{name: keywords.pop(name) for name in RUN_KEYWORDS if name in keywords})
    model = describe(network, dummies=dummies, progress=progress, **keywords)
    loaded = Network(model, options, taps=[taps] if isinstance(taps, str) else taps, progress=progress)
    if loaded.session.notice is not None:
        logging.getLogger("nodelens").warning("%s", loaded.session.notice)
    return loaded


def describe(
    network: str | Path = DEFAULT, *, dummies: Iterable[str] = (), progress: Progress = quiet, **keywords: Any
) -> Model:
    """The first half of `load`: the graph and its labels, with nothing compiled. `keywords` are `ModelOptions`."""
    name, path = name_of(os.fspath(network)), Path(os.path.expanduser(network))  # noqa: PTH111 - never raises
    given = ModelOptions(**keywords)
    data = given.data
    # A folder that happens to share a built-in name does not hide it; `./resnet18` is the folder.
    local = not (isinstance(network, str) and name in DOWNLOADS) and name != "" and os.path.exists(path)  # noqa: PTH110
    if local and data is not None:
        raise OptionError(f"{name} has its own weights: --data goes with a built-in name or timm/NAME")
    if local and path.is_dir():
        path = _onnx_file_in(path) or path
    if local and not path.is_dir() and path.suffix.lower() != ".safetensors":
        from engine.networks.from_onnx import onnx_model

        _refuse_typed_classes(name, given)
        model = onnx_model(path, given.labels, given.input_size, given, given.activation)
    else:
        if local:
            config, weights = timm.from_folder(path if path.is_dir() else path.parent)
            weights = weights if path.is_dir() else get_weights_accessor(path)
            name = (path if path.is_dir() else path.parent).resolve().name
        elif path.suffix.lower() in (".onnx", ".safetensors") or not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name):
            raise InputError(f"{name}: there is no such file or folder") if name else timm.unknown(name)
        elif data is not None:
            config, weights = timm.from_data(name, Path(data))
        else:
            config, weights = timm.from_hub(name, progress)
        if config.is_siglip:
            from engine.networks.siglip import siglip_model

            model = siglip_model(name, config, weights, given, progress)
        else:
            _refuse_typed_classes(name, given)
            model = timm.timm_model(name, config, weights, given.labels, given.input_size, given, given.activation)
    patterns = [dummies] if isinstance(dummies, str) else list(dummies)
    return replace(model, graph=model.graph.with_dummies(patterns)) if patterns else model


def _refuse_typed_classes(name: str, given: ModelOptions) -> None:
    if given.classes is not None or given.prompt is not None:
        raise OptionError(f"{name} has fixed classes: --class and --prompt go with --network siglip")


def _onnx_file_in(folder: Path) -> Path | None:
    """The folder's ONNX file, unless it has none or is a checkpoint that is read directly."""
    found = sorted([*folder.glob("[!.]*.onnx")] or folder.glob("onnx/[!.]*.onnx"))
    if not found or timm.is_checkpoint(folder):
        return None
    found = [file for file in found if file.name == "model.onnx"] or found
    if len(found) > 1:
        raise OptionError(f"{folder} holds {len(found)} ONNX files: name the one to use, such as {found[0]}")
    return found[0]
