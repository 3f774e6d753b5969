"""Cameras and streams: sources that can stall or vanish, and are opened again until they come back."""

import sys
import threading
from dataclasses import dataclass
from time import perf_counter

import cv2
from cv2_enumerate_cameras import enumerate_cameras

from app.sources.address import shown_address
from app.sources.base import Source
from app.sources.frames import frame_rate, read_frame

RESOLUTIONS = ("640x480", "1280x720", "1920x1080")
STALLED_AFTER = 1.2
RETRY_AFTER = 0.4
_CAMERA_API = {"darwin": cv2.CAP_AVFOUNDATION, "win32": cv2.CAP_DSHOW}.get(sys.platform, cv2.CAP_V4L2)


class Live(Source):
    moves = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.format = ""
        """What really arrives, such as `MJPG`."""
        self._latest: float | None = None

    def _open(self) -> cv2.VideoCapture:
        raise NotImplementedError

    def _absent(self) -> str:
        raise NotImplementedError

    def pause(self, paused: bool) -> None:
        """A frame that is already stale cannot be frozen, or its old predictions would come back."""
        super().pause(paused and self.problem is None and self._latest is not None)

    def _produce(self) -> None:
        # A read can block for many seconds, so a second thread notices the silence.
        watchdog = threading.Thread(target=self._watch, name="watchdog", daemon=True)
        watchdog.start()
        while not self._stopped:
            capture = self._open()
            try:
                self._read(capture)
            finally:
                capture.release()
            self._report(self._absent() if self._latest is None else self._silent())
            self._sleep_until(perf_counter() + RETRY_AFTER)
        watchdog.join()

    def _read(self, capture: cv2.VideoCapture) -> None:
        code = (int(capture.get(cv2.CAP_PROP_FOURCC)) & 0xFFFFFFFF).to_bytes(4, "little")
        self.format = code.decode().upper() if code.isalnum() else ""
        # An address may lead to a whole file, which would otherwise race by.
        interval = 1 / frame_rate(capture) if capture.get(cv2.CAP_PROP_FRAME_COUNT) > 0 else 0
        due = perf_counter()
        while not self._stopped and (frame := read_frame(capture, self.name)):
            self._latest = perf_counter()
            self._report(None)
            if not self.paused:  # A frozen source still reads, so that it goes on from the present.
                self._deliver(self, frame)
            self._sleep_until(due := max(due + interval, self._latest))

    def _watch(self) -> None:
        while not self._stopped:
            self._sleep_until(perf_counter() + 0.2)
            if self._latest is not None and perf_counter() - self._latest > STALLED_AFTER:
                self._report(self._silent())

    def _silent(self) -> str:
        return f"No signal from {self.name}. Reconnecting…"


class Stream(Live):
    def __init__(self, url: str) -> None:
        super().__init__(shown_address(url))
        self._url = url.encode(errors="replace").decode()

    def _open(self) -> cv2.VideoCapture:
        # Each further decoding thread would hold back a frame.
        limits = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, 5000, cv2.CAP_PROP_READ_TIMEOUT_MSEC, 3000, cv2.CAP_PROP_N_THREADS, 1]
        return cv2.VideoCapture(self._url, cv2.CAP_FFMPEG, limits)

    def _absent(self) -> str:
        return f"Cannot open {self.name}. Check the address, the password and the network. Trying again…"


@dataclass(frozen=True)
class CameraInfo:
    index: int
    name: str


def cameras() -> list[CameraInfo]:
    """The cameras that are plugged in. Listing them switches none on."""
    return sorted((CameraInfo(c.index, c.name) for c in enumerate_cameras(_CAMERA_API)), key=lambda c: c.index)


def ask_permission() -> None:
    """macOS asks its user only when the main thread opens a camera. It asks before it looks at the index."""
    if sys.platform == "darwin":
        cv2.VideoCapture(99, _CAMERA_API).release()


class Camera(Live):
    """With no index, the first camera there is."""

    def __init__(
        self, index: int | None = None, size: tuple[int, int] = (1280, 720), after: Source | None = None
    ) -> None:
        super().__init__("the camera" if index is None else f"camera {index}")
        self.index = index
        self._size = size
        self._before = after.thread if isinstance(after, Camera) else None

    def _open(self) -> cv2.VideoCapture:
        if self._before is not None:  # It may still hold this very camera, at another resolution.
            self._before.join(1)
            self._before = None
        present = cameras()
        if self._latest is not None:
            # A camera that is plugged in again may get another number, and its old one may go to another camera.
            same = [camera.index for camera in present if camera.name == self.name]
            if same and self.index not in same:
                self.index = same[0]
            elif not same and any(camera.index == self.index for camera in present):
                return cv2.VideoCapture()
        elif found := next((camera for camera in present if self.index in (None, camera.index)), None):
            self.index, self.name = found.index, found.name or self.name
        if not 0 <= (self.index or 0) < 100:  # OpenCV reads the hundreds as a choice of driver.
            return cv2.VideoCapture()
        capture = cv2.VideoCapture(self.index or 0, _CAMERA_API)
        # Uncompressed 720p does not fit through USB 2 at 30 frames a second. DirectShow wants the format last.
        capture.set(cv2.CAP_PROP_FRAME_WIDTH, self._size[0])
        capture.set(cv2.CAP_PROP_FRAME_HEIGHT, self._size[1])
        capture.set(cv2.CAP_PROP_FPS, 30)
        capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
        return capture

    def _absent(self) -> str:
        return f"Cannot open {self.name}: it is not plugged in, in use elsewhere, or not permitted. Trying again…"
