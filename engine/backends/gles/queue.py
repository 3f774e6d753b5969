"""The OpenGL ES driver: storage buffers, dispatches and their times."""

import ctypes
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from OpenGL import GLES3
from OpenGL.error import Error

from engine.backends.base import Device
from engine.backends.compute.driver import Place, Transfer, forced_schedules, tick_of
from engine.backends.gles import egl
from engine.backends.gles.clock import Clock
from engine.backends.gles.render import binding, render
from engine.cache import Cache
from engine.errors import TargetError
from engine.kernels.common.kernel import Kernel
from engine.kernels.common.machine import Gpu, Machine
from engine.kernels.gpu.workgroups import WorkGroupKernel
from engine.options import Progress
from engine.tensor import Array

gl: Any = GLES3  # Its stubs know neither arrays nor results by reference.
_STORAGE = gl.GL_SHADER_STORAGE_BUFFER
_UNITS = 4
"""The API does not tell how many compute units there are. A board has about this many."""


@dataclass
class Dispatch:
    program: int
    group_count: int
    bindings: list[int]
    query: int = 0
    blocks: dict[int, int] = field(default_factory=dict)
    uniform: Array = field(default_factory=lambda: np.zeros(0, np.int32))


def find() -> list[tuple[Device, Any]]:
    """Each device with its display: GPUs first, then software, and last those that fail."""
    found = []
    for display in egl.displays():
        try:
            with egl.Context(display).current():
                name = _text(gl.GL_RENDERER)
            found.append((name, "CPU" if name.startswith(("llvmpipe", "softpipe")) else "GPU", "", display))
        except Error as error:
            found.append(("OpenGL ES", "", f"its driver gives no OpenGL ES 3.1 context ({_said(error)})", display))
    found.sort(key=lambda entry: entry[1], reverse=True)
    return [(Device("gles", i, name, kind, problem or None), d) for i, (name, kind, problem, d) in enumerate(found)]


class GlesDriver:
    def __init__(self, device: Device, display: Any) -> None:
        self.device, self.tick, self._context = device, 0.0, egl.Context(display)
        with self._current():
            self.identity = f"{self.device.name} | {_text(gl.GL_VERSION)}"
            self.largest_block = min(_limit(gl.GL_MAX_SHADER_STORAGE_BLOCK_SIZE), 2**31 - 1)
            self._max_group_count = _limit(gl.GL_MAX_COMPUTE_WORK_GROUP_COUNT, 0)
            largest = min(
                _limit(gl.GL_MAX_COMPUTE_WORK_GROUP_INVOCATIONS), _limit(gl.GL_MAX_COMPUTE_WORK_GROUP_SIZE, 0)
            )
            # On Mali, the commonest, shared memory is only global memory, and the API does not tell which it is.
            self.machine: Machine = Gpu(
                4, 64, _UNITS, max_group_size=largest, fast_local=forced_schedules() == "gpu-local",
                local_bytes=_limit(gl.GL_MAX_COMPUTE_SHARED_MEMORY_SIZE),
            )  # fmt: skip
            self._clock = Clock() if Clock.EXTENSION in _text(gl.GL_EXTENSIONS).split() else None
            self._origin = self._query()

    def allocate(self, size: int) -> Any:
        with self._current():
            block = int(gl.glGenBuffers(1))
            gl.glBindBuffer(_STORAGE, block)
            gl.glBufferData(_STORAGE, size, None, gl.GL_DYNAMIC_COPY)
        return block

    def load(self, kernels: Sequence[Kernel], store: Cache, progress: Progress) -> list[Dispatch]:
        """The cache keeps the source. Drivers keep what they compile from it."""
        launches, programs = [], dict[object, int]()
        for done, kernel in enumerate(kernels):
            assert isinstance(kernel, WorkGroupKernel)
            progress("Compiling", done, len(kernels))
            bindings = [binding(storage) for storage in kernel.arguments]
            with self._current():
                if (key := ("glsl", kernel.identity, *bindings)) not in programs:
                    programs[key] = self._program(store.fetch(key, partial(lambda k: render(k).encode(), kernel)))
                launches.append(Dispatch(programs[key], kernel.group_count, bindings, self._query()))
        return launches

    def bind(self, launch: Dispatch, places: Sequence[Place]) -> None:
        launch.blocks = {slot: place.block for slot, place in zip(launch.bindings, places, strict=True)}
        launch.uniform = np.array([0, 0, *(place.offset // 4 for place in places)], np.int32)

    def run(self, uploads: Sequence[Transfer], launches: Sequence[Dispatch], downloads: Sequence[Transfer]) -> Array:
        stamps = [time.perf_counter_ns()]
        with self._current():
            for (block, offset), array in uploads:
                gl.glBindBuffer(_STORAGE, block)
                gl.glBufferSubData(_STORAGE, offset, array.nbytes, ctypes.c_void_p(array.ctypes.data))
            stamps.append(self._mark(self._origin))
            for launch in launches:
                self._dispatch(launch)
                stamps.append(self._mark(launch.query))
            gl.glMemoryBarrier(gl.GL_BUFFER_UPDATE_BARRIER_BIT)
            for (block, offset), array in downloads:
                gl.glBindBuffer(_STORAGE, block)
                mapped = gl.glMapBufferRange(_STORAGE, offset, array.nbytes, gl.GL_MAP_READ_BIT)
                ctypes.memmove(array.ctypes.data, mapped, array.nbytes)
                gl.glUnmapBuffer(_STORAGE)
            ms = np.diff(stamps) / 1e6
            if self._clock and self.tick and launches:
                ticks = [self._clock.read(query) for query in (self._origin, *(launch.query for launch in launches))]
                ms[1:] = np.maximum(np.diff(ticks), 0) * (self.tick / 1e6)
        return ms

    def measure_tick(self) -> float:
        with self._current():
            if (clock := self._clock) is None or not clock.counts():
                return 0.0

            def stamp() -> int:
                clock.note(self._origin)
                return clock.read(self._origin)

            return tick_of(stamp)

    def close(self) -> None:
        self._context.close()

    def _dispatch(self, launch: Dispatch) -> None:
        gl.glUseProgram(launch.program)
        for slot, name in launch.blocks.items():
            gl.glBindBufferBase(_STORAGE, slot, name)
        for first in range(0, launch.group_count, self._max_group_count):
            launch.uniform[0] = first
            gl.glUniform1iv(0, len(launch.uniform), launch.uniform)
            gl.glDispatchCompute(min(launch.group_count - first, self._max_group_count), 1, 1)
        gl.glMemoryBarrier(gl.GL_SHADER_STORAGE_BARRIER_BIT)

    def _mark(self, query: int) -> int:
        """Has the device note the time, or else waits for it. Returns the wall clock."""
        if self._clock and self.tick:
            self._clock.note(query)
        else:
            fence = gl.glFenceSync(gl.GL_SYNC_GPU_COMMANDS_COMPLETE, 0)
            while gl.glClientWaitSync(fence, gl.GL_SYNC_FLUSH_COMMANDS_BIT, 10**9) == gl.GL_TIMEOUT_EXPIRED:
                pass
            gl.glDeleteSync(fence)
        return time.perf_counter_ns()

    def _query(self) -> int:
        return int(np.ravel(gl.glGenQueries(1))[0])

    def _program(self, source: bytes) -> int:
        shader, program = gl.glCreateShader(gl.GL_COMPUTE_SHADER), gl.glCreateProgram()
        gl.glShaderSource(shader, source.decode())
        gl.glCompileShader(shader)
        gl.glAttachShader(program, shader)
        gl.glLinkProgram(program)
        if not gl.glGetProgramiv(program, gl.GL_LINK_STATUS):
            log = gl.glGetShaderInfoLog(shader) or gl.glGetProgramInfoLog(program)
            raise TargetError(f"the OpenGL ES driver of {self.device.name} refused a shader: {log[:2000]!r}")
        gl.glDeleteShader(shader)
        return int(program)

    @contextmanager
    def _current(self) -> Iterator[None]:
        try:
            with self._context.current():
                yield
        except Error as error:
            raise TargetError(f"the OpenGL ES driver of {self.device.name} failed: {_said(error)}") from error


def _text(name: int) -> str:
    return bytes(gl.glGetString(name)).decode(errors="replace")


def _limit(name: int, *index: int) -> int:
    value = ctypes.c_int64()
    (gl.glGetInteger64i_v if index else gl.glGetInteger64v)(name, *index, value)
    return value.value


def _said(error: Exception) -> str:
    return " ".join(str(error).split())[:300]
