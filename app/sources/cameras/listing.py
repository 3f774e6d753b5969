"""The cameras that are there."""

import sys
from itertools import count

from app.sources.cameras.device import CameraDevice

if sys.platform == "linux":
    from app.sources.cameras import rpicam, v4l2

    def cameras(also: int | None = None) -> list[CameraDevice]:
        """Listing switches none on. `also` is a number that the user named, listed even if it needs setting up."""
        nodes = v4l2.nodes(also)
        found: list[CameraDevice] = [node for node in nodes if node.driver not in rpicam.DRIVERS]
        # A Pi's modules take the numbers of the nodes behind them, so that the first is camera 0.
        taken = {camera.index for camera in found}
        found += rpicam.modules(index for index in count() if index not in taken)
        return sorted(found, key=lambda camera: camera.index)

    def why_absent(index: int | None) -> str:
        """What may explain a missing camera, as a sentence."""
        if rpicam.is_missing(v4l2.drivers()):
            return "A Raspberry Pi's camera module needs rpicam-vid: sudo apt install rpicam-apps."
        return f"/dev/video{index} is no camera." if index is not None and v4l2.exists(index) else ""

    def ask_permission() -> None:
        """Linux never asks."""

else:
    from app.sources.cameras import opencv

    def cameras(also: int | None = None) -> list[CameraDevice]:
        return opencv.cameras()

    def why_absent(index: int | None) -> str:
        return ""

    ask_permission = opencv.ask_permission
