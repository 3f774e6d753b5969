"""Files from huggingface.co, kept in its standard cache, which timm shares.

A file that is present is found without a connection, and without importing the hub's client, which is slow.
"""

import errno
import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from engine.errors import EngineError
from engine.options import Progress
from engine.text import reason

CONFIG, WEIGHTS = "config.json", "model.safetensors"
_PATIENCE_S = 4
_ABANDONED_S = 600


class DownloadError(EngineError):
    """Weights that are neither present nor to be had."""


def cache_folder() -> Path:
    """As the hub's client chooses it."""
    base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    home = os.environ.get("HF_HOME") or f"{base}/huggingface"
    hub = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"
    return Path(os.path.expandvars(hub)).expanduser()


def _root(repository: str) -> Path:
    return cache_folder() / f"models--{repository.replace('/', '--')}"


def present(repository: str) -> Path | None:
    """The folder that holds both of the repository's files, if they have been downloaded."""
    root = _root(repository)
    try:
        newest = root / "snapshots" / (root / "refs" / "main").read_text().strip()
    except (OSError, ValueError):
        newest = root
    # Another program may have fetched one file of a later revision.
    for folder in (newest, *root.glob("snapshots/*")):
        if all(os.path.isfile(folder / name) for name in (CONFIG, WEIGHTS)):  # noqa: PTH113 - never raises
            return folder
    return None


def intact(file: Path) -> bool:
    """Whether a cached file has the checksum by which the cache names it."""
    name = file.resolve().name
    with file.open("rb") as content:
        if len(name) == 40:
            return hashlib.sha1(b"blob %d\0%b" % (file.stat().st_size, content.read())).hexdigest() == name
        # Where links are not allowed, as often on Windows, the cache keeps no checksum.
        return len(name) != 64 or hashlib.file_digest(content, "sha256").hexdigest() == name


def fetch(repository: str, filename: str, progress: Progress, *, again: bool = False) -> Path:
    """Download one file. It enters the cache only when it is whole."""
    import huggingface_hub as hub
    from huggingface_hub.utils.tqdm import tqdm

    task = f"Downloading {repository.rpartition('/')[2]}"
    cancelled: list[BaseException] = []

    furthest = size = 0

    class Relay(tqdm):
        """The client may make two of these for one file: bytes received, and bytes written."""

        def __init__(self, *, initial: int = 0, **others: Any) -> None:
            super().__init__(disable=True)  # type: ignore[no-untyped-call]
            self.done = initial

        def update(self, n: float | None = 1) -> None:
            nonlocal furthest
            self.done += int(n or 0)
            furthest = min(max(furthest, self.done), size)
            try:
                if filename == WEIGHTS:
                    progress(task, furthest, size)
            except BaseException as error:
                cancelled.append(error)
                raise

    progress(task, 0, 0)
    try:
        # The download itself retries for half a minute where there is no network, so ask once first.
        size = hub.get_hf_file_metadata(hub.hf_hub_url(repository, filename), timeout=_PATIENCE_S).size or 0
        _drop_abandoned(repository)
        file = Path(
            hub.hf_hub_download(repository, filename, cache_dir=cache_folder(), force_download=again, tqdm_class=Relay)
        )
    except Exception as error:  # The client raises its own errors, its HTTP library's and the system's.
        raise cancelled[0] if cancelled else _failure(repository, filename, error) from None
    if cancelled:
        raise cancelled[0]
    if not intact(file):
        file.resolve().unlink()
        raise DownloadError(f"{repository}: {filename} was damaged on the way: try again")
    return file


def _drop_abandoned(repository: str) -> None:
    """A download that is killed leaves its part behind, and the client never takes it up again."""
    for part in _root(repository).glob("blobs/*.incomplete"):
        with suppress(OSError):
            if time.time() - part.stat().st_mtime > _ABANDONED_S:
                part.unlink()


def _failure(repository: str, filename: str, error: Exception) -> DownloadError:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404):
        return DownloadError(
            f"huggingface.co does not offer {filename} of {repository} (HTTP {status}): check the name, which "
            "ends in a tag as in timm/resnet34.a1_in1k, or give a folder of weights with --data"
        )
    if isinstance(error, OSError) and (error.filename or error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)):
        return DownloadError(
            f"cannot store {repository} in {cache_folder()}: {reason(error)}: set HF_HOME, or use --data"
        )
    return DownloadError(
        f"{repository} is not on this computer, and the download failed ({reason(error).splitlines()[0]}). "
        f"Run `nodelens download {repository}` where there is a connection, or give a folder of weights with --data"
    )
