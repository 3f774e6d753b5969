"""The device's timestamps. They are called by address: PyOpenGL takes this for a desktop extension, and complains."""

from ctypes import CFUNCTYPE, POINTER, c_int, c_uint, c_uint64, c_void_p, cast
from typing import Any

from engine.backends.compute.calls import CallList
from engine.backends.gles import egl

_TIMESTAMP, _COUNTER_BITS, _RESULT = 0x8E28, 0x8864, 0x8866


class Clock:
    EXTENSION = "GL_EXT_disjoint_timer_query"

    def __init__(self) -> None:
        self._about = _function(b"glGetQueryivEXT", c_uint, c_uint, POINTER(c_int))
        self._result = _function(b"glGetQueryObjectui64vEXT", c_uint, c_uint, POINTER(c_uint64))

    def counts(self) -> bool:
        """A driver may have the extension and no timestamps."""
        self._about(_TIMESTAMP, _COUNTER_BITS, bits := c_int())
        return bits.value > 0

    def note_in(self, calls: CallList, query: int) -> None:
        """The time at which all that is queued by now will be done."""
        calls.add(egl.function(b"glQueryCounterEXT"), query, _TIMESTAMP)

    def read(self, query: int) -> int:
        self._result(query, _RESULT, ticks := c_uint64())
        return ticks.value


def _function(name: bytes, *arguments: Any) -> Any:
    return cast(c_void_p(egl.function(name)), CFUNCTYPE(None, *arguments))
