"""Writing files so that a kill or a full disk leaves the old content whole."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: str | Path, *, durable: bool = True) -> Iterator[Path]:
    """Yields a temporary path with the same suffix. Once the block has written it, it replaces `path`.

    `durable` also guards against a power cut, at the cost of waiting for the disk.
    """
    path = Path(path).resolve()
    if path.exists() and not path.is_file():
        yield path  # A pipe or a device has no content to keep, and must not be replaced by a file.
        return
    temporary = path.with_name(f".{os.urandom(6).hex()}.part{path.suffix}")
    try:
        yield temporary
        if durable:
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
