"""Lists of pictures and their classes, as people and spreadsheets write them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from engine.errors import InputError, OptionError
from engine.label_files import SYNSET
from engine.pictures import SUFFIXES
from engine.tables import DELIMITERS, Line, cells_of, heading, lines_of, whole_number
from engine.text import read_text

_PICTURE_NAME = rf".+?(?i:{'|'.join(map(re.escape, sorted(SUFFIXES)))})"
# With only spaces between the fields, either may hold spaces too, so the name ends at its suffix or at the number.
_SPACED = [
    re.compile(rf'"?(?P<name>{_PICTURE_NAME})"?\s+"?(?P<label>[0-9.]+)"?'),
    re.compile(rf'"?(?P<name>{_PICTURE_NAME})"?\s+"?(?P<label>.+?)"?'),
    re.compile(r'"?(?P<name>.*[^\s,;"])"?[\s,;]+"?(?P<label>[0-9]{1,9}(\.0+)?|n\d{8})"?'),
]
_FILE_HEADING = re.compile(r"(image|img|picture|photo|file)s?(file)?(name|path|id)?|(file)?path|name")
_CLASS_HEADING = re.compile(r"(true)?(label|class|category|target|synset|wnid|truth|groundtruth)s?(name|id|idx|index)?")
_MOST_TITLE_LINES = 5
_LONGEST_LINE = 4096


class Example(NamedTuple):
    line: int
    """0 for a picture that is in no list."""
    name: str
    label: int | str
    """A class number, or a class's name or synset."""


class _Columns(NamedTuple):
    delimiter: str
    file: int
    label: int


def read_list(file: str | Path, start: int = 0, end: int | None = None) -> list[Example]:
    """The entries in that range. Blank lines and headings are no entries."""
    lines, columns = _after_the_heading(lines_of(read_text(file)))
    examples = []
    for number, text in lines:
        name, label = _fields(text, columns) or ("", "")
        index = whole_number(label)
        if not name or not label or (index is None and re.fullmatch(r"[-+.,\d]+", label)):
            raise InputError(f"{file}, line {number}: expected a file name and a class, not {text[:80]!r}")
        examples.append(Example(number, name, label if index is None else index))
    if not examples:
        raise InputError(f"{file}: the list is empty")
    return in_range(examples, file, start, end)


def folder_label(name: str) -> int | str:
    """The class that a folder's name means: a number, a name, or a synset, as in `n02085620-Chihuahua`."""
    if name.isascii() and name.isdigit():
        return int(name)
    return synset[0] if (synset := SYNSET.match(name)) else name


def in_range(examples: Sequence[Example], file: str | Path, start: int = 0, end: int | None = None) -> list[Example]:
    """The entries from `start` to `end`, counted from 0, both included."""
    last = len(examples) - 1
    end = last if end is None else end
    if not 0 <= start <= end <= last:
        raise OptionError(f"{file}: the range {start},{end} is not within its entries, which run from 0 to {last}")
    return list(examples[start : end + 1])


def _after_the_heading(lines: Sequence[Line]) -> tuple[Sequence[Line], _Columns | None]:
    """The lines below any title and row of headings, and the columns that those name."""
    for place, line in enumerate(lines[:_MOST_TITLE_LINES]):
        for delimiter in DELIMITERS + " ":
            titles = [heading(cell) for cell in cells_of(line.text, delimiter)]
            files = [column for column, title in enumerate(titles) if _FILE_HEADING.fullmatch(title)]
            labels = [column for column, title in enumerate(titles) if _CLASS_HEADING.fullmatch(title)]
            if files and labels:
                # With a file name and then a class, each line can be read on its own, whatever parts its fields.
                plain = delimiter == " " or (files[0], labels[0], len(titles)) == (0, 1, 2)
                return lines[place + 1 :], None if plain else _Columns(delimiter, files[0], labels[0])
        if re.search(rf"{_PICTURE_NAME}\b", line.text[:_LONGEST_LINE]):
            # Above the first picture, lines that are no entries are titles, or headings in other words.
            return (lines if any(_fields(above.text, None) for above in lines[:place]) else lines[place:]), None
    return lines, None


def _fields(text: str, columns: _Columns | None) -> tuple[str, str] | None:
    if len(text) > _LONGEST_LINE:
        return None
    if columns is not None:
        cells = cells_of(text, columns.delimiter)
        return (cells[columns.file], cells[columns.label]) if len(cells) > max(columns[1:]) else None
    for delimiter in DELIMITERS:
        cells = cells_of(text, delimiter)
        if len(cells) > 1 and re.fullmatch(_PICTURE_NAME, cells[0]):
            return cells[0], cells[1] if len(cells) == 2 else ", ".join(cells[1:])
        if len(cells) == 2 and re.fullmatch(_PICTURE_NAME, cells[1]):
            return cells[1], cells[0]
    matches = (form.fullmatch(text.rstrip(DELIMITERS + " ")) for form in _SPACED)
    return next(((match["name"], match["label"]) for match in matches if match), None)
