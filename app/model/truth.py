"""Each photo's true class: from the user's click, else from a list, else from the name of its subfolder."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from app.model.photos import NONE
from engine.accessors.picture_lists import folder_label, read_list
from engine.errors import InputError
from engine.files import replacing
from engine.labels import Classes
from engine.tensor import Array
from engine.text import reason

VERSION = 1


class Click(NamedTuple):
    label: str
    number: int
    """Tells classes of one name apart. Another network's class is found by the name."""


class _MovedAside(InputError):
    """The stored file could not be understood, and its place is free."""


class ClickedTruth:
    """By each photo's whole path. Every change is written at once. With no `path`, nothing is read or kept."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self.clicks: dict[str, Click] = {}
        self._unsaved: dict[str, Click | None] = {}

    def load(self) -> None:
        """Another window may have added some. A file that cannot be understood is moved aside, and reported."""
        if (path := self._path) is None:
            return
        try:
            try:
                self.clicks = _parsed(path.read_bytes())
            except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
                aside = path.rename(path.with_name(f"{path.stem}-{os.urandom(4).hex()}{path.suffix}"))
                self._unsaved = {**self.clicks, **self._unsaved}
                raise _MovedAside(f"cannot understand the stored true classes, so their file is now {aside}") from None
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            raise InputError(f"cannot read the true classes in {path}: {reason(error)}") from None
        finally:
            self._apply()

    def set(self, changes: Mapping[str, Click | None]) -> None:
        """None forgets one. After an error the change still holds, and is written with the next one."""
        self._unsaved |= changes
        self._apply()
        if self._path is None:
            return
        try:
            self.load()
        except _MovedAside:
            self._write(self._path)
            raise
        self._write(self._path)

    def _write(self, path: Path) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with replacing(path) as temporary:
                temporary.write_text(json.dumps({"version": VERSION, "photos": self.clicks}), encoding="utf-8")
        except OSError as error:
            raise InputError(
                f"cannot keep your true classes in {path}: {reason(error)}. "
                "Use Photos > Export true classes before you quit"
            ) from None
        self._unsaved = {}

    def _apply(self) -> None:
        self.clicks = {photo: click for photo, click in (self.clicks | self._unsaved).items() if click is not None}


def _parsed(content: bytes) -> dict[str, Click]:
    stored = json.loads(content)
    if stored["version"] != VERSION:
        raise ValueError
    return {photo: Click(str(label), int(number)) for photo, (label, number) in stored["photos"].items()}


def listed_truth(file: str, photos: Sequence[str]) -> dict[int, int | str]:
    """The class that a list gives each place. An entry means the one photo whose path ends with it."""
    by_name = defaultdict(list)
    for place, photo in enumerate(photos):
        by_name[Path(photo).name].append(place)
    found = {}
    for _, name, label in read_list(file):
        parts = PurePosixPath(name.replace("\\", "/")).parts or ("",)
        places = by_name[parts[-1]]
        if len(places) > 1:
            places = [place for place in places if Path(photos[place]).parts[-len(parts) :] == parts]
        if len(places) == 1:
            found[places[0]] = label
    if not found:
        raise InputError(f"{file} names none of the open photos")
    return found


def true_classes(
    labels: Sequence[str], names: Sequence[str], listed: Mapping[int, int | str], clicked: Mapping[int, Click]
) -> tuple[Array, list[str]]:
    """Each photo's class, and the given names that mean no single class. `names` are paths within the folder."""
    classes, truth = Classes.of(labels, None), np.full(len(names), NONE, np.int32)
    unknown: dict[str, None] = {}
    given: list[Sequence[int | str]] = []
    for place, name in enumerate(names if labels else ()):
        folders = name.split(os.sep)[:-1]  # noqa: PTH206 - a tenth of pathlib's time
        given.append([listed[place]] if place in listed else [*map(folder_label, folders[:1]), *folders[1:]])
    numbers = {word for words in given for word in words if isinstance(word, int)}
    # As in `nodelens validate`: numbers past the last class may be the classes' names.
    are_names = max(numbers, default=0) >= len(labels) and all(classes.find(str(number)) for number in numbers)
    skips_background = len(labels) == 1001 and max(numbers, default=0) < 1000

    @cache
    def find(word: int | str) -> int:
        if isinstance(word, int) and not are_names:
            return word + skips_background if 0 <= word < len(labels) else NONE
        found = classes.find(str(word))
        return found[0] if len(found) == 1 else NONE

    for place, words in enumerate(given):
        if (click := clicked.get(place)) is not None:
            is_own = 0 <= click.number < len(labels) and labels[click.number] == click.label
            truth[place] = click.number if is_own else find(click.label)
        else:
            truth[place] = next((index for index in map(find, words) if index != NONE), NONE)
        if (click or words) and truth[place] == NONE:
            unknown[click.label if click else str(words[-1])] = None
    return truth, list(unknown)
