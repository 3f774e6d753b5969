"""The interface that a backend implements over a compute API, and the helpers that such drivers share."""

import os
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, cast

from engine.backends import backend
from engine.backends.base import Device
from engine.cache import Cache
from engine.errors import TargetError
from engine.ir.views import Storage
from engine.kernels.common.kernel import Kernel
from engine.kernels.common.machine import Machine
from engine.options import Options, Progress
from engine.tensor import Array

SCHEDULES = "NODELENS_SCHEDULES"
"""The variable that forces the GPU schedules on any device: one of `FORCED`."""
FORCED = ("gpu", "gpu-local", "gpu-matrix")
"""As the device is; as if its local memory were fast; and as if it had matrix units too."""

_PAUSE_S = 0.03
_users: dict[str, int] = {}


class Place(NamedTuple):
    """In one of the driver's buffers, in bytes."""

    block: Any
    offset: int


class Transfer(NamedTuple):
    """Bytes that a frame uploads or downloads."""

    place: Place
    memory: Array
    """From `Driver.staging`."""


class WorkGroupTooLargeError(Exception):
    """Compiled kernels take so many registers that their work-groups must be smaller."""

    def __init__(self, limits: dict[str, int]) -> None:
        self.limits = limits
        """The most work-items, by each kernel's identity."""


class Driver(Protocol):
    """One queue on one device. Its failures are `TargetError`s."""

    device: Device
    identity: str
    """The device's name and its driver's version."""
    machine: Machine
    largest_block: int
    tick: float
    """Nanoseconds in a unit of its events' clock; 0 if it has none, and each kernel is waited for instead."""
    kernel_tick: float
    """Likewise for the clock that kernels read, if `machine.kernel_clock`."""
    knows_units: bool
    """Whether `machine.workers` comes from the driver. Otherwise the self-check measures it."""

    def allocate(self, size: int, *, exchanged: bool = False) -> Any:
        """`exchanged` marks a buffer that each frame uploads to or downloads from."""

    def staging(self, place: Place, size: int) -> Array:
        """The host memory that is quickest to transfer: pinned, or the buffer's own where the device shares it."""

    def write(self, place: Place, values: Array) -> None:
        """Copies a contiguous array, and waits."""

    def read(self, place: Place, values: Array) -> None: ...

    def load(self, kernels: Sequence[Kernel], store: Cache, progress: Progress) -> list[Any]:
        """A launch for each kernel, which has yet to be bound."""

    def bind(self, launch: Any, places: Sequence[Place]) -> None:
        """Sets where a kernel's arguments lie, and last its time stamps if it reads the clock."""

    def record(
        self, uploads: Sequence[Transfer], launches: Sequence[Any], downloads: Sequence[Transfer]
    ) -> Callable[[], None]:
        """A function that does all that in order, with no profiling, and waits. It holds until the next `bind`."""

    def time_launches(self, launches: Sequence[Any]) -> Array:
        """Runs them with events or fences, and returns the milliseconds of each."""

    def measure_tick(self) -> float:
        """Measures `tick` against the wall clock."""

    def close(self) -> None: ...


def block_of(storage: Storage) -> int:
    """Which buffer holds it: 0 for the tensors, 1 for the constants, and 2 for a picture."""
    if storage.weight is not None:
        return 1
    return 0 if storage.size else 2


def open_driver(options: Options) -> Driver:
    """A backend that uses `compute.building` has a function of this name in its package."""
    return cast(Driver, cast(Any, backend(options.target)).open_driver(options))


def forced_schedules() -> str:
    if (forced := os.environ.get(SCHEDULES, "")) not in ("", *FORCED):
        raise TargetError(f"{SCHEDULES} must be one of {', '.join(FORCED)}, not {forced!r}")
    return forced


def require_unforked(api: str) -> None:
    """A fork does not copy a driver's threads, so the child would wait for ever."""
    if _users.setdefault(api, os.getpid()) != os.getpid():
        raise TargetError(f"{api} cannot be used after a fork of a process that has used it: spawn the child instead")


def tick_of(stamp: Callable[[], int]) -> float:
    """Nanoseconds in a unit of the clock that `stamp` reads. Apple silicon has been reported not to count in them."""
    stamps, walls = [], []
    for pause in (0, 0, _PAUSE_S):
        time.sleep(pause)
        walls.append(time.perf_counter_ns())
        stamps.append(stamp())
        walls.append(time.perf_counter_ns())
    ticks, least, most = stamps[-1] - stamps[-2], walls[-2] - walls[-3], walls[-1] - walls[-4]
    if ticks <= 1:
        return 0.0
    return 1.0 if 0.9 * least < ticks < 1.1 * most else (least + most) / 2 / ticks


def choose_device(devices: Sequence[Device], wanted: str | int | None) -> Device:
    """By index, by name or by a part of a name. With none, the first."""
    text = "0" if wanted is None else str(wanted).strip().lower()
    usable = [device for device in devices if not device.problem]
    if not usable:
        raise TargetError(f"{devices[0].name} cannot run: {devices[0].problem}")
    exact = [device for device in devices if text in (str(device.index), device.name.lower())]
    for device in exact or [device for device in usable if text in device.name.lower() and not text.isdigit()]:
        if device.problem:
            raise TargetError(f"{device.name} cannot run: {device.problem}")
        return device
    names = ", ".join(f"{device.index} ({device.name})" for device in usable)
    raise TargetError(f"the {devices[0].target} target has no device {wanted!r}: it has {names}")
