"""Intel's OpenCL runtime for processors, which the extra `intel-opencl` installs. It runs on AMD's too."""

import os
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, files

_LIBRARIES = ("libintelocl.so", "intelocl64.dll")


@cache
def register() -> None:
    """Tell the ICD loader where it is, before the loader's first call. The ICD file in its wheel has a wrong path."""
    with suppress(PackageNotFoundError):
        ours = [os.path.normpath(file.locate()) for file in files("intel-opencl-rt") or () if file.name in _LIBRARIES]
        named = [name for name in os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep) if name]
        os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(dict.fromkeys([*named, *ours]))
