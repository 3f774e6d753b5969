"""What a plan needs of an API."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from engine.backends.base import Device
from engine.cache import Cache
from engine.errors import TargetError
from engine.kernels.base import Kernel
from engine.kernels.machine import Machine
from engine.options import Progress
from engine.tensor import Array


class Place(NamedTuple):
    """In one of the driver's buffers, in bytes."""

    block: Any
    offset: int


Transfer = tuple[Place, Array]
"""With a contiguous array."""


class CrowdedError(TargetError):
    """A compiled kernel takes so many registers that its work-group must have at most `members`."""

    def __init__(self, members: int) -> None:
        super().__init__(f"a kernel does not fit the device with more than {members} work-items in a group")
        self.members = members


class Driver(Protocol):
    """One queue on one device. Its failures are `TargetError`s."""

    device: Device
    identity: str
    """The device's name and its driver's version."""
    machine: Machine
    largest_block: int
    tick: float
    """Nanoseconds in a unit of the device's clock; 0 if it has none, and each kernel is waited for instead."""

    def allocate(self, size: int) -> Any: ...

    def load(self, kernels: Sequence[Kernel], store: Cache, progress: Progress) -> list[Any]:
        """A launch for each kernel, which has yet to be bound."""

    def bind(self, launch: Any, places: Sequence[Place]) -> None:
        """Sets where a kernel's arguments lie."""

    def run(self, uploads: Sequence[Transfer], launches: Sequence[Any], downloads: Sequence[Transfer]) -> Array:
        """Does all that in order and waits. Returns the milliseconds of the uploads, and of each launch."""

    def measure_tick(self) -> float:
        """What `tick` is, by the wall clock."""

    def close(self) -> None: ...


def choose_device(devices: Sequence[Device], wanted: str | int | None) -> Device:
    """By index, by name or by a part of a name. With none, the first."""
    text = "0" if wanted is None else str(wanted).strip().lower()
    usable = [device for device in devices if not device.problem]
    if not usable:
        raise TargetError(devices[0].problem)
    exact = [device for device in devices if text in (str(device.index), device.name.lower())]
    for device in exact or [device for device in usable if text in device.name.lower() and not text.isdigit()]:
        if device.problem:
            raise TargetError(f"{device.name} cannot run: {device.problem}")
        return device
    names = ", ".join(f"{device.index} ({device.name})" for device in usable)
    raise TargetError(f"the {devices[0].target} target has no device {wanted!r}: it has {names}")
