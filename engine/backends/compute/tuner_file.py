"""The tuner's results: JSON, by device and driver, and then by layer."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from engine.errors import InputError
from engine.files import replacing

VERSION = 1
_MOST_BYTES = 64 * 2**20


class Result(NamedTuple):
    choice: str
    """The digest of the winning kernels."""
    label: str
    tried: int
    """How many of the layer's choices have been timed."""


def default_path() -> Path:
    from platformdirs import user_data_path

    return user_data_path("nodelens", appauthor=False) / "tuner.json"


def read(path: Path, device: str) -> dict[str, Result]:
    return {layer: Result(**result) for layer, result in _devices(path).get(device, {}).items()}


def write(path: Path, device: str, results: dict[str, Result]) -> None:
    """Adds to what the file holds by now. A kill leaves either the old file or the new one."""
    devices = _devices(path)
    devices.setdefault(device, {}).update({layer: result._asdict() for layer, result in results.items()})
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as temporary:
            temporary.write_text(json.dumps({"version": VERSION, "devices": devices}, indent=1), "utf-8")
    except OSError as error:
        raise InputError(f"cannot write the tuner file {path}: {error.strerror}") from None


def _devices(path: Path) -> dict[str, dict[str, Any]]:
    """A file that is not understood is refused, so that it is never written over."""
    remedy = "delete it, or name another with --tuner-file"
    try:
        with path.open("rb") as file:
            text = file.read(_MOST_BYTES)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise InputError(f"cannot read the tuner file {path}: {error.strerror}") from None
    if not text.strip():
        return {}
    try:
        content = json.loads(text)
        if content["version"] != VERSION:
            raise InputError(f"the tuner file {path} has version {content['version']!r}, not {VERSION}: {remedy}")
        results = [Result(**result) for layers in content["devices"].values() for result in layers.values()]
        if all(list(map(type, result)) == [str, str, int] and result.tried > 0 for result in results):
            return dict(content["devices"])
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        pass
    raise InputError(f"{path} is not a tuner file, or is damaged: {remedy}")
