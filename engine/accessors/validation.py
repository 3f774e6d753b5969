"""Accuracy over a list of `name label` lines."""

import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from engine.accessors.inputs import PictureWriter
from engine.accessors.outputs import best, class_scores
from engine.accessors.preprocessors import Preprocessor
from engine.errors import InputError, OptionError
from engine.pictures import load_pictures
from engine.tensor import Accessor, Array, Tensor
from engine.text import read_text

# The label is the last field, so a name may hold spaces. Spreadsheets add commas, quotes and ".0".
_LINE = re.compile(r'(?P<name>.*[^\s,;])[\s,;]+"?(?P<label>[0-9]{1,9})(\.0+)?"?')


class Example(NamedTuple):
    line: int
    name: str
    label: int


def read_list(file: str | Path, start: int = 0, end: int | None = None) -> list[Example]:
    """The entries from `start` to `end`, counted from 0, both included. Blank lines are no entries."""
    examples = []
    for number, text in enumerate(read_text(file).split("\n"), 1):
        if line := text.strip().rstrip(",; \t"):
            match = _LINE.fullmatch(line) if len(line) < 4096 else None
            if not match:
                raise InputError(f"{file}, line {number}: expected a file name and a class number, not {line[:80]!r}")
            name = match["name"]
            name = name[1:-1].replace('""', '"') if name[0] == name[-1] == '"' else name
            examples.append(Example(number, name, int(match["label"])))
    if not examples:
        raise InputError(f"{file}: the list is empty")
    last = len(examples) - 1
    end = last if end is None else end
    if not 0 <= start <= end <= last:
        raise OptionError(f"{file}: the range {start},{end} is not within its entries, which run from 0 to {last}")
    return examples[start : end + 1]


class ValidationInputAccessor(Accessor):
    """Gives each listed picture in turn, decoding ahead. Names are within `folder`, else beside the list."""

    def __init__(
        self,
        file: str | Path,
        folder: str | Path | None = None,
        preprocessor: Preprocessor | None = None,
        bgr: bool | None = None,
        start: int = 0,
        end: int | None = None,
        *,
        crop: float = 1.0,
    ) -> None:
        self.file = file
        self.examples = read_list(file, start, end)
        self.folder = Path(file).parent if folder is None else Path(folder)
        if not self.folder.is_dir():
            raise InputError(f"{self.folder}: there is no such folder of pictures")
        self._writer = PictureWriter(bgr, preprocessor, crop)
        self.reset()

    def reset(self) -> None:
        self.current = self.examples[0]
        self.unreadable: list[tuple[Example, InputError]] = []
        """The entries that were passed over, and why."""
        self._pictures: Iterator[Array] | None = None

    def pictures(self) -> Generator[Array, None, None]:
        """Each readable picture. `current` is its entry."""
        with closing(load_pictures(self._path(example.name) for example in self.examples)) as loaded:
            for example in self.examples:
                self.current, picture = example, next(loaded)
                if isinstance(picture, InputError):
                    self.unreadable.append((example, picture))
                else:
                    yield picture
                del picture  # A huge one goes before the next is decoded.

    def access(self, tensor: Tensor) -> bool:
        self._pictures = self._pictures or self.pictures()
        picture = next(self._pictures, None)
        if picture is not None:
            self._writer.write(picture, tensor)
        return picture is not None

    def check(self, classes: int) -> None:
        """Refuse a list with a class that the network does not have."""
        for line, _, label in self.examples:
            if label >= classes:
                raise InputError(f"{self.file}, line {line}: class {label} is not from 0 to {classes - 1}")

    def _path(self, name: str) -> Path:
        path = self.folder / name
        # A list made on Windows.
        return self.folder / name.replace("\\", "/") if "\\" in name and not path.exists() else path


class ValidationOutputAccessor(Accessor):
    """Counts how often the label of `source`'s current picture is the best class, and among the best five."""

    def __init__(self, source: ValidationInputAccessor) -> None:
        self.source = source
        self.reset()

    def reset(self) -> None:
        self.images = self.top1 = self.top5 = 0

    def count(self, classes: Sequence[int]) -> None:
        """Score the best classes for the current picture, best first."""
        label = self.source.current.label
        self.images += 1
        self.top1 += label in classes[:1]
        self.top5 += label in classes[:5]

    def access(self, tensor: Tensor) -> bool:
        scores = class_scores(tensor)[0]
        if not self.images:
            self.source.check(len(scores))
        self.count([index for index, score in best(scores, 5) if score == score])
        return True
