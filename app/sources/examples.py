"""Photos to teach from, sorted into classes by their folders."""

from collections.abc import Iterable
from pathlib import Path

from app.sources.files import subfolders, walk_pictures

Examples = dict[str, list[Path]]


def by_subfolder(folder: Path) -> Examples:
    """Each subfolder's pictures, at any depth. Empty subfolders are there too."""
    return {inner.name: list(walk_pictures([inner])) for inner in subfolders(folder)}


def by_folder(paths: Iterable[Path]) -> Examples:
    """A folder of class folders gives those classes, and a folder with only pictures is one class."""
    examples: Examples = {}
    for folder in filter(Path.is_dir, paths):
        inner = {name: files for name, files in by_subfolder(folder).items() if files}
        for name, files in (inner or {folder.name: list(walk_pictures([folder]))}).items():
            examples.setdefault(name, []).extend(files)
    return examples
