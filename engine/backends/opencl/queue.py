"""The OpenCL driver: buffers, launches and their events."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from engine.backends.compute.driver import Place, Transfer, WorkGroupTooLargeError, choose_device, tick_of
from engine.backends.opencl import hardware, programs
from engine.backends.opencl.workers import SLOT_BYTES
from engine.cache import Cache
from engine.compiler.program import require_room
from engine.errors import TargetError
from engine.ir.sizes import round_up
from engine.kernels.common.kernel import Kernel
from engine.kernels.gpu.workgroups import WorkGroupKernel
from engine.options import Options, Progress
from engine.tensor import Array
from engine.weights import digest

_QUEUED, _START, _END = cl.profiling_info.QUEUED, cl.profiling_info.START, cl.profiling_info.END
_stamp: Any = cl.Event.get_profiling_info


class Launch(NamedTuple):
    function: Any
    items: tuple[int]
    group_size: tuple[int]
    scratch: Any


@cache
def _context(handle: Any) -> Any:
    """One for each device, for as long as the process lives: a driver takes long to make one."""
    return cl.Context([handle])


class OpenClDriver:
    def __init__(self, options: Options) -> None:
        found = hardware.find()
        self.device = choose_device([entry.device for entry in found], options.device)
        self.tick = 1.0
        with self._guard():
            handle = self._handle = found[self.device.index].handle
            self.identity = hardware.identity(handle)
            self.machine = hardware.machine(handle, options.threads)
            # Offsets and a GPU's indices have 32 bits.
            self.largest_block = min(handle.max_mem_alloc_size, 2**31 - 1)
            self._context = _context(handle)
            self._queue = cl.CommandQueue(self._context, handle, cl.command_queue_properties.PROFILING_ENABLE)

    def allocate(self, size: int) -> Any:
        with self._guard():
            return cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size)

    def load(self, kernels: Sequence[Kernel], store: Cache, progress: Progress) -> list[Launch]:
        names = [f"k{digest(kernel.identity)}" for kernel in kernels]
        launches, too_large = [], {}
        with self._guard():
            distinct = dict(zip(names, kernels, strict=True))
            built = programs.build_all(self._context, self.identity, distinct, store, progress)
            stride = round_up(max((entry.scratch for entry in built.values()), default=0) + SLOT_BYTES, 4096)
            scratch = None if self.machine.gpu else self._scratch(stride)
            for name, kernel in zip(names, kernels, strict=True):
                function = cl.Kernel(built[name].program, name)
                if isinstance(kernel, WorkGroupKernel):
                    most = function.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self._handle)
                    if kernel.group_size > most:
                        too_large[kernel.identity] = most
                    launches.append(Launch(function, (kernel.tasks,), (kernel.group_size,), None))
                else:
                    _point(function, len(kernel.arguments), Place(scratch, stride))
                    launches.append(Launch(function, (min(kernel.tasks, self.machine.workers),), (1,), scratch))
        if too_large:
            raise WorkGroupTooLargeError(too_large)
        return launches

    def bind(self, launch: Launch, places: Sequence[Place]) -> None:
        with self._guard():
            for number, place in enumerate(places):
                _point(launch.function, number, place)

    def run(self, uploads: Sequence[Transfer], launches: Sequence[Launch], downloads: Sequence[Transfer]) -> Array:
        queue, enqueue, stamps = self._queue, cl.enqueue_nd_range_kernel, [time.perf_counter_ns()]
        with self._guard():
            try:
                # An event keeps its array alive, and waits for the copy when it is dropped.
                sent = [cl.enqueue_copy(queue, b, x, dst_offset=at, is_blocking=False) for (b, at), x in uploads]
                if self.tick:
                    events = [
                        enqueue(queue, function, items, group_size) for function, items, group_size, _ in launches
                    ]
                else:
                    stamps.append(self._wait())
                    for function, items, group_size, _ in launches:
                        enqueue(queue, function, items, group_size)
                        stamps.append(self._wait())
                sent += [cl.enqueue_copy(queue, x, b, src_offset=at, is_blocking=False) for (b, at), x in downloads]
            finally:
                queue.finish()
            if not self.tick:
                return np.diff(stamps) / 1e6
            if not events:
                return np.zeros(1)
            # A kernel's time runs from the end of the one before, so that what a launch costs is in some row.
            stamps = [
                _stamp((sent if uploads else events)[0], _QUEUED),
                _stamp(events[0], _START),
            ]
            stamps += [_stamp(event, _END) for event in events]
        ticks: Array = np.array(stamps)
        return np.asarray(np.maximum(ticks[1:] - ticks[:-1], 0) * (self.tick / 1e6))

    def measure_tick(self) -> float:
        block, word = self.allocate(4), np.zeros(1, np.int32)

        def stamp() -> int:
            (event := cl.enqueue_copy(self._queue, block, word)).wait()
            return int(_stamp(event, _END))

        with self._guard():
            return tick_of(stamp)

    def close(self) -> None:
        """Buffers and programs are freed with their last reference."""

    def _scratch(self, stride: int) -> Any:
        require_room("scratch buffers", stride * self.machine.workers)
        block, slots = self.allocate(stride * self.machine.workers), range(self.machine.workers)
        self.run([(Place(block, slot * stride), np.zeros(SLOT_BYTES, np.uint8)) for slot in slots], (), ())
        return block

    def _wait(self) -> int:
        self._queue.finish()
        return time.perf_counter_ns()

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except cl.Error as error:
            said = str(error).strip()[:2000]
            raise TargetError(f"the OpenCL driver of {self.device.name} failed: {said}") from error


def _point(function: Any, number: int, place: Place) -> None:
    function.set_arg(2 * number, place.block)
    function.set_arg(2 * number + 1, np.uint32(place.offset))
