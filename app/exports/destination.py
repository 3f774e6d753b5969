"""Where an export may go, and getting it there whole."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from engine.errors import EngineError
from engine.files import replacing

Inputs = Iterable[str | Path]


class ExportError(EngineError):
    """A file that cannot or must not be written."""


def check_destination(path: str | Path, suffixes: Sequence[str], inputs: Inputs = ()) -> None:
    """Refuse a wrong suffix, a missing folder, or one of `inputs` under any name. Call it before long work."""
    path = Path(path)
    try:
        if suffixes and not path.name.lower().endswith(tuple(suffixes)):
            raise ExportError(f"cannot write {path}: its name must end in {', '.join(suffixes)}")
        if path.is_dir():
            raise ExportError(f"cannot write {path}: it is a folder")
        if not path.parent.is_dir():
            raise ExportError(f"cannot write {path}: there is no folder {path.parent}")
        for source in inputs if path.exists() else ():
            with suppress(OSError):
                if path.samefile(source):
                    raise ExportError(f"will not write {path}: it is one of the inputs")
    except OSError as error:
        raise ExportError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def exporting(path: str | Path, suffixes: Sequence[str], inputs: Inputs = ()) -> Iterator[Path]:
    """Yields a temporary path that takes the place of `path` once it is written."""
    check_destination(path, suffixes, inputs)
    try:
        with replacing(path) as temporary:
            yield temporary
    except OSError as error:
        raise ExportError(f"cannot write {path}: {error.strerror or error}") from None
