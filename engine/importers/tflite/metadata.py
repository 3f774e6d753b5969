"""What a file's metadata says of its first input and its classes.

The schema package lacks `metadata_schema.fbs`, so its few fields are read by their numbers. Label files are in a zip
archive that follows the model.
"""

import zipfile
import zlib
from typing import Any, NamedTuple

from flatbuffers import encode, number_types, packer
from flatbuffers.table import Table

from engine.errors import InputError
from engine.importers.tflite.file import DAMAGE, TfliteFile
from engine.text import MOST_TEXT_BYTES

_SUBGRAPHS = 3
_INPUTS, _OUTPUTS = 2, 3
_PROCESS_UNITS, _ASSOCIATED_FILES = 4, 6
_UNIT_TYPE, _UNIT_OPTIONS, _NORMALIZATION = 0, 1, 1
_MEAN, _STD = 0, 1
_FILE_NAME, _FILE_TYPE, _TENSOR_AXIS_LABELS = 0, 2, 2
_MOST_TABLES = 256
_ARCHIVE_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)


class Metadata(NamedTuple):
    mean: list[float] | None = None
    """In levels from 0 to 255, as `std` is."""
    std: list[float] | None = None
    labels: list[str] | None = None


def metadata_of(file: TfliteFile) -> Metadata:
    if not file.metadata:
        return Metadata()
    try:
        root = Table(file.metadata, encode.Get(packer.uoffset, file.metadata, 0))
        graphs = _tables([root], _SUBGRAPHS)[:1]
        units = _tables(_tables(graphs, _INPUTS)[:1], _PROCESS_UNITS)
        options = [_table(unit, _UNIT_OPTIONS) for unit in units if _byte(unit, _UNIT_TYPE) == _NORMALIZATION]
        mean, std = (_floats(options[0], field) if options else None for field in (_MEAN, _STD))
        files = _tables(_tables(graphs, _OUTPUTS), _ASSOCIATED_FILES)
        names = [_text(entry, _FILE_NAME) for entry in files if _byte(entry, _FILE_TYPE) == _TENSOR_AXIS_LABELS]
        return Metadata(mean, std, _labels(file, names[0]) if names else None)
    except (*DAMAGE, *_ARCHIVE_DAMAGE):
        raise InputError(f"{file.path}: its metadata is damaged: convert it again") from None


def _labels(file: TfliteFile, name: str) -> list[str] | None:
    """Metadata may name a file that was never packed."""
    if not zipfile.is_zipfile(file.path):
        return None
    with zipfile.ZipFile(file.path) as archive:
        if name not in archive.namelist():
            return None
        with archive.open(name) as packed:
            lines = packed.read(MOST_TEXT_BYTES).decode("utf-8-sig").rstrip().splitlines()
    return [line.strip() or str(index) for index, line in enumerate(lines)] or None


def _offset(table: Any, field: int) -> int:
    """Zero for a field that is left out."""
    return int(table.Offset(4 + 2 * field))


def _byte(table: Any, field: int) -> int:
    return int(table.GetSlot(4 + 2 * field, 0, number_types.Uint8Flags))


def _text(table: Any, field: int) -> str:
    return str(table.String(table.Pos + offset).decode()) if (offset := _offset(table, field)) else ""


def _floats(table: Any, field: int) -> list[float] | None:
    offset = _offset(table, field)
    return list(table.GetVectorAsNumpy(number_types.Float32Flags, offset).tolist()) or None if offset else None


def _table(table: Any, field: int) -> Any:
    return Table(table.Bytes, table.Indirect(table.Pos + _offset(table, field)))


def _tables(parents: list[Any], field: int) -> list[Any]:
    return [
        Table(parent.Bytes, parent.Indirect(parent.Vector(offset) + 4 * place))
        for parent in parents
        if (offset := _offset(parent, field))
        for place in range(min(parent.VectorLen(offset), _MOST_TABLES))
    ]
