"""Pixels into frames, and OpenCV set up to decode them quietly."""

import os
from time import perf_counter, thread_time

# FFmpeg and OpenCV write a stream's whole address, password included, into their logs.
os.environ["OPENCV_FFMPEG_LOGLEVEL"] = "-8"
os.environ.pop("OPENCV_FFMPEG_DEBUG", None)
# Otherwise one stream that hangs while it opens blocks every other.
os.environ.setdefault("OPENCV_FFMPEG_IS_THREAD_SAFE", "1")

import cv2

from app.sources.base import Frame
from engine.tensor import Array

LARGEST_VIEW, SMALLEST_VIEW = 8192, 320

cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
cv2.setNumThreads(0)  # Its pool would take cores from the engine to save a fraction of a millisecond.


def shrunk(pixels: Array, longest: int) -> Array:
    """No longer than `longest` on either side."""
    scale = longest / max(pixels.shape[:2])
    size = [max(round(side * scale), 1) for side in pixels.shape[1::-1]]
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA) if scale < 1 else pixels


def still_frame(pixels: Array, name: str, started: float) -> Frame:
    """With halved views, since drawing a large photo straight to a small size would alias."""
    views = [cv2.cvtColor(shrunk(pixels, LARGEST_VIEW), cv2.COLOR_RGB2BGRA)]
    while (longest := max(views[-1].shape[:2])) > 2 * SMALLEST_VIEW:
        views.append(shrunk(views[-1], longest // 2))
    return Frame(pixels, tuple(views), name, started, (perf_counter() - started) * 1e3)


def read_frame(capture: cv2.VideoCapture, name: str) -> Frame | None:
    """The next frame. Its cost is this thread's work, which leaves out the wait for the camera."""
    before = thread_time()
    good, bgr = capture.read()
    if not good:
        return None
    pixels, view = cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), cv2.cvtColor(bgr, cv2.COLOR_BGR2BGRA)
    cost = thread_time() - before
    return Frame(pixels, (view,), name, perf_counter() - cost, cost * 1e3)


def frame_rate(capture: cv2.VideoCapture) -> float:
    """As stated, unless that cannot be true."""
    rate = capture.get(cv2.CAP_PROP_FPS)
    return rate if 0.1 <= rate <= 1000 else 25.0
