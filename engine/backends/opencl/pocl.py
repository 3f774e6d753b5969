"""What PoCL, the OpenCL driver for processors, needs before it works."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory


@cache
def prepare() -> object:
    """Returns what has to live as long as the process."""
    # Else it compiles each kernel twice: for its binary, and again at its first launch.
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    # It unpacks binaries into a folder of its own, and without one lists no device.
    with suppress(OSError, RuntimeError):
        caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        folder = Path(os.environ.get("POCL_CACHE_DIR") or Path(caches, "pocl"))
        if (
            os.access(existing := next(p for p in (folder, *folder.parents) if p.exists()), os.W_OK)
            and existing.is_dir()
        ):
            return None
    with suppress(OSError):
        temporary = TemporaryDirectory(prefix="nodelens-pocl-", ignore_cleanup_errors=True)
        os.environ["POCL_CACHE_DIR"] = temporary.name
        return temporary
    return None
