"""What PoCL, the OpenCL driver for processors, needs before it works."""

import ctypes
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

_DEVICE_WORDS = 256
"""The name of the processor lies within so many words of the start of PoCL's record of a device."""
_SKYLAKE, _HASWELL, _NEHALEM = map(ctypes.create_string_buffer, (b"skylake-avx512", b"haswell", b"nehalem"))


def from_pip(handle: Any) -> bool:
    return bool(handle.driver_version == "3.0-rc2")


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


def name_processor(handle: Any) -> None:
    """Pip's PoCL dates from 2022. It calls any newer processor `generic`, for which it then refuses to compile.

    It has no setting for the name, so the name in its record is replaced by that of an older, compatible processor.
    Memory is read through a file, where a word that is no address gives an error and not a crash.
    """
    if not (from_pip(handle) and handle.version.endswith("-generic")):
        return
    from numpy._core._multiarray_umath import __cpu_features__ as has  # type: ignore[import-not-found,unused-ignore]

    name = _SKYLAKE if has.get("AVX512BW") and has.get("AVX512VL") else _HASWELL if has.get("AVX2") else _NEHALEM
    with suppress(OSError), Path("/proc/self/mem").open("rb", 0) as memory:
        words = np.frombuffer(os.pread(memory.fileno(), 8 * _DEVICE_WORDS, handle.int_ptr), np.int64)
        for place, word in enumerate(words.tolist()):
            with suppress(OSError):
                if os.pread(memory.fileno(), 8, word) == b"generic\0":
                    # Never freed by Python: the driver may use it until the process ends.
                    ctypes.pythonapi.Py_IncRef(ctypes.py_object(name))
                    ctypes.c_void_p.from_address(handle.int_ptr + 8 * place).value = ctypes.addressof(name)
                    return
