"""A video file, played at its own rate and round again from the start."""

from dataclasses import replace
from pathlib import Path
from time import perf_counter

import cv2

from app.sources.base import Source
from app.sources.frames import frame_rate, read_frame
from engine.errors import InputError

_HOPELESSLY_LATE = 0.25
"""Seconds. A player that is further behind starts its clock again instead of rushing to catch up."""


class Video(Source):
    moves = True

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).absolute()
        super().__init__(self.path.name)
        self.rate = 25.0
        self.count = 0
        """Frames in all, or 0 where the file does not say."""
        self.position = 0
        self._wanted: int | None = None

    @property
    def inputs(self) -> list[str]:
        return [str(self.path)]

    def seek(self, position: int) -> None:
        with self._wake:
            self._wanted = max(min(position, self.count - 1) if self.count else position, 0)
            self._wake.notify_all()

    def step(self, frames: int) -> None:
        """Pause, and move by that many frames."""
        self.pause(True)
        with self._wake:
            self.seek((self.position if self._wanted is None else self._wanted) + frames)

    def _produce(self) -> None:
        try:
            file = self.path.open("rb")
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from None
        # Given a name, FFmpeg would read `%d` in it as a pattern, and OpenCV cannot take one that is not Unicode.
        with file:
            capture = cv2.VideoCapture(file, cv2.CAP_FFMPEG, [])  # type: ignore[call-overload]
            try:
                capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # Phones store upright videos on their side.
                self.rate, self.count = frame_rate(capture), max(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)
                self._play(capture)
            finally:
                capture.release()

    def _play(self, capture: cv2.VideoCapture) -> None:
        following, due, stamp = 0, 0.0, 0.0
        while True:
            with self._wake:
                self._wake.wait_for(lambda: self._stopped or not self.paused or self._wanted is not None)
                wanted = self._wanted
            if self._stopped:
                return
            if wanted is not None and wanted != following:
                capture.set(cv2.CAP_PROP_POS_FRAMES, following := wanted)
            frame = read_frame(capture, self.name)
            if frame is None and following == 0:
                raise InputError(f"cannot play {self.path}: it is damaged, or no video")
            if frame is None:  # The end, which may come sooner than the file said.
                self.count = following
                self.seek(0 if wanted is None else following - 1)
                continue
            stamp, gap = (now := capture.get(cv2.CAP_PROP_POS_MSEC) / 1e3), now - stamp
            due += gap if 0 < gap < 10 and wanted is None else 1 / self.rate
            if self.paused or due < perf_counter() - _HOPELESSLY_LATE:
                due = perf_counter()
            with self._wake:
                self._wake.wait_for(lambda: self._stopped or self.paused, due - perf_counter())
                following += 1
                if self.paused and wanted is None:
                    continue  # The frame on screen is the one that the user paused on.
                self.position = following - 1
                if self._wanted == wanted:
                    self._wanted = None
            self._deliver(self, replace(frame, captured=perf_counter() - frame.capture_ms / 1e3))
