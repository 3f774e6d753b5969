"""Backends by target. Each is imported only when it is asked for."""

from importlib import import_module
from typing import cast

from engine.backends.base import Backend, Device

_MODULES = {"cpu": "cpu", "neon": "cpu", "cl": "opencl", "gles": "gles", "reference": "reference"}


def backend(target: str) -> Backend:
    return cast(Backend, import_module(f"{__name__}.{_MODULES[target]}"))


def devices() -> list[Device]:
    """Every device of every target. A target with none gives one entry whose `problem` says how to get it."""
    return [device for target in ("cpu", "cl", "gles") for device in backend(target).devices()]
