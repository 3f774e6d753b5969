"""Cameras: through V4L2 on Linux, through `rpicam-vid` for a Raspberry Pi's modules, and through OpenCV elsewhere."""

from app.sources.cameras.camera import Camera
from app.sources.cameras.device import USUAL_SIZES, CameraDevice, Size
from app.sources.cameras.listing import ask_permission, cameras

__all__ = ["USUAL_SIZES", "Camera", "CameraDevice", "Size", "ask_permission", "cameras"]
