"""Pixels into frames, with the copies that are drawn."""

from time import perf_counter

import cv2

from app.sources.base import Frame
from engine.tensor import Array

LARGEST_VIEW, SMALLEST_VIEW = 8192, 320

cv2.setNumThreads(0)  # OpenCV's thread pool would take cores from the engine, to save a fraction of a millisecond.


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


def moving_frame(pixels: Array, name: str, seconds: float) -> Frame:
    """A frame whose decoding took that long and has just ended."""
    started = perf_counter() - seconds
    view = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGRA)
    return Frame(pixels, (view,), name, started, (perf_counter() - started) * 1e3)
