"""Class names: ImageNet's, or those in a user's file."""

import ast
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from engine.errors import InputError
from engine.text import parse_json, read_text

# Found from this file: a user's own `assets` folder may come first on the import path.
IMAGENET = Path(__file__).parent.parent / "assets" / "labels" / "imagenet.txt"

Labels = str | Path | Sequence[str]
"""A file, the word "imagenet", or the names themselves."""

_SYNSET = re.compile(r"^n\d{8}[\s,:;]+(?=\S)")
_NUMBERED = re.compile(r"(\d{1,9})(?:\s*[:,;]\s*|\.?\s+)(.+)")
_BACKGROUND = re.compile(r"[\W_]*(background|dummy|bg|none|)[\W_]*", re.IGNORECASE)


def class_names(labels: Labels | None, classes: int) -> list[str]:
    """A name for each of a network's outputs; with no labels, their numbers."""
    if labels is None:
        return [str(index) for index in range(classes)]
    if isinstance(labels, str | Path):
        where = str(labels)
        names = _read(IMAGENET if labels == "imagenet" else labels, classes)
    else:
        where, names = "the list of labels", [str(name) for name in labels]
    if (len(names), classes) == (1000, 1001):
        if _BACKGROUND.fullmatch(names[0]):
            raise InputError(f"{where} has a background and 999 more labels, but the network has 1001 classes")
        return ["background", *names]
    if (len(names), classes) == (1001, 1000) and _BACKGROUND.fullmatch(names[0]):
        return names[1:]
    if len(names) != classes:
        raise InputError(f"{where} has {len(names)} labels, but the network has {classes} classes")
    return names


def names_in(content: Any, path: str | Path) -> list[str]:
    """From parsed JSON: a list, a mapping between numbers and names either way round, or a config with one."""
    if isinstance(content, Mapping):
        for key in ("label_names", "id2label", "labels", "classes"):
            if isinstance(content.get(key), list | Mapping):
                return names_in(content[key], path)
        if all(type(value) is int for value in content.values()):
            content = {index: name for name, index in content.items()}
        by_number = {str(key).strip(): value for key, value in content.items()}
        if missing := [index for index in range(len(content)) if str(index) not in by_number]:
            raise InputError(f"{path}: it has no label for class {missing[0]}")
        content = [by_number[str(index)] for index in range(len(content))]
    if not isinstance(content, list):
        raise InputError(f"{path}: labels in JSON must be a list, or an object from class numbers to names")
    # Keras pairs each name with its synset.
    names = [entry[-1] if isinstance(entry, list) and entry else entry for entry in content]
    if wrong := [index for index, name in enumerate(names) if not isinstance(name, str | int)]:
        raise InputError(f"{path}: the label of class {wrong[0]} is not text")
    return [_SYNSET.sub("", str(name).strip()) or str(index) for index, name in enumerate(names)]


def _read(path: str | Path, classes: int) -> list[str]:
    text = read_text(path)
    if re.match(r"\s*\{\s*\d", text):
        with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            return names_in(ast.literal_eval(text.strip()), path)  # A printed Python dict.
    if Path(path).suffix.lower() == ".json" or re.match(r'\s*(\{\s*"|\[\s*["\[])', text):
        return names_in(parse_json(text, path), path)
    lines = [line.strip() for line in text.rstrip().split("\n")]
    names = [line for line in lines if line]
    # A blank line may be a class with no name, unless the count is right without it.
    if names and len(names) not in (len(lines), classes):
        raise InputError(f"{path}, line {lines.index('') + 1}: the label is empty")
    return [_SYNSET.sub("", name) for name in _without_numbers(names)]


def _without_numbers(lines: list[str]) -> list[str]:
    """Lines such as `0: cat` in the order of their numbers, if those count up from 0 or 1."""
    found = {int(match[1]): match[2] for match in map(_NUMBERED.fullmatch, lines) if match}
    if lines and len(found) == len(lines) and min(found) <= 1 and max(found) - min(found) == len(lines) - 1:
        names = [found[number] for number in sorted(found)]
        if len(set(names)) > 0.9 * len(names):  # In "1 star, 2 stars, 3 stars" the numbers belong to the names.
            return names
    return lines
