"""Lines of text as a spreadsheet saves them."""

import csv
import re
from typing import NamedTuple

DELIMITERS = "\t;,"


class Line(NamedTuple):
    number: int
    """From 1."""
    text: str


def lines_of(text: str) -> list[Line]:
    """Without blank lines, empty rows and Excel's `sep=` line."""
    lines = (Line(number, line.strip()) for number, line in enumerate(text.split("\n"), 1))
    return [line for line in lines if not re.fullmatch(r'([\s,;]|"")*|"?sep=.?"?', line.text)]


def cells_of(text: str, delimiter: str) -> list[str]:
    """Stripped, and without the empty ones at the end."""
    try:
        cells = [cell.strip() for cell in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:
        return [text]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def whole_number(cell: str) -> int | None:
    """Spreadsheets may add ".0"."""
    match = re.fullmatch(r"([0-9]{1,9})([.,]0+)?", cell)
    return int(match[1]) if match else None


def heading(cell: str) -> str:
    """A column's title in lower case, with nothing between its words."""
    return re.sub(r"[\W_]", "", cell.lower())
