"""Finding pictures. Suffixes choose the files of a folder; the loader then knows each by its content."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from engine.pictures import SUFFIXES

ASSETS = Path(__file__).parents[2] / "assets"
PICTURE_SUFFIXES = tuple(sorted(SUFFIXES))
VIDEO_SUFFIXES = (
    ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".wmv", ".flv", ".ogv",
    ".3gp", ".mjpeg", ".mjpg", ".y4m",
)  # fmt: skip


def samples() -> list[Path]:
    return [ASSETS / "photos" / name for name in ("coffee.jpg", "chelsea.jpg", "camera.jpg")]


def walk_pictures(paths: Iterable[str | Path]) -> Iterator[Path]:
    """Each file as given, and each folder's pictures at any depth, in the order of a file manager."""
    for path in paths:
        if not os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises on a name that is too long
            yield Path(path)
        for top, folders, files in os.walk(path):
            folders[:] = _listed(folders)
            yield from (Path(top, name) for name in _listed(files) if name.lower().endswith(PICTURE_SUFFIXES))


def _listed(names: list[str]) -> list[str]:
    """Without hidden names, such as the `._` files of macOS, and with `2` before `10`."""
    shown = (name for name in names if not name.startswith("."))
    return sorted(shown, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold()))
