"""What each kind of camera gives."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from app.sources.live import Packet

Size = tuple[int, int]
"""Width and height."""

RATE = 30
USUAL_SIZES = ((640, 480), (1280, 720), (1920, 1080))
"""Offered for a camera that takes any size, or does not say which."""
POLL_S = 0.1
BUSY = "another program is using it"


class Capture(Protocol):
    format: str

    def read(self) -> Packet | None:
        """The next frame, or None if no sound one comes within `POLL_S`. A lost camera is a `SignalError`."""


@dataclass(frozen=True)
class CameraDevice(ABC):
    index: int
    """Its number for `--camera`, which may change when it is plugged in again."""
    name: str
    identity: str
    """Stays the same when it is plugged into the same port again, and differs between cameras of one model."""
    sizes: tuple[Size, ...] = USUAL_SIZES

    @abstractmethod
    def open(self, size: Size) -> AbstractContextManager[Capture]:
        """Switch it on, at the nearest size that it has. A failure is a `SignalError` that names the cause."""

    def nearest(self, size: Size) -> Size:
        return min(self.sizes or [size], key=lambda offered: distance(offered, size))


def distance(one: Size, other: Size) -> int:
    return abs(one[0] - other[0]) + abs(one[1] - other[1])
