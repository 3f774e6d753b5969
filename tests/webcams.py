"""Stand-ins for Linux's video nodes, answering V4L2's requests as `uvcvideo` does, and for `rpicam-vid`."""

import errno
import os
import shutil
import sys
import time
from dataclasses import dataclass, field
from types import SimpleNamespace

import cv2
import numpy as np

from app.sources.cameras import rpicam, v4l2
from app.sources.cameras import videodev as v
from tests.app.colour_net import painted

_SLOT = 2**23
USB_2 = {
    "YUYV": {(640, 480): 30, (1280, 720): 10, (1920, 1080): 5},
    "MJPG": {(640, 480): 30, (1280, 720): 30, (1920, 1080): 30},
}


def fail(number):
    raise OSError(number, os.strerror(number))


@dataclass
class Node:
    """`modes` has the highest rate of each format and size. `faults` are the contents of its next buffers."""

    name: str = "Desk & Co"
    port: str = "1-1"
    colours: tuple = ("green",)
    modes: dict = field(default_factory=lambda: USB_2)
    abilities: int = v.CAP_VIDEO_CAPTURE
    driver: str = "uvcvideo"
    busy: bool = False
    silent: bool = False
    denied: bool = False
    faults: list = field(default_factory=list)
    starts: int = 0
    streaming: int | None = None
    mode: tuple = ("YUYV", (640, 480))
    rate: int = 30

    def answer(self, descriptor, request, given):
        if request == v.QUERYCAP:
            given.driver, given.card, given.device_caps = self.driver.encode(), self.name.encode(), self.abilities
        elif request == v.ENUM_FMT:
            given.pixelformat = v.fourcc(_nth(self.modes, given.index))
        elif request == v.ENUM_FRAMESIZES:
            given.type = v.FRMSIZE_TYPE_DISCRETE
            given.sides[:2] = _nth(self.modes[v.fourcc_name(given.pixel_format)], given.index)
        elif request == v.S_FMT:
            if self.busy or self.streaming is not None:
                fail(errno.EBUSY)
            pix, name = given.fmt.pix, v.fourcc_name(given.fmt.pix.pixelformat)
            pix.width, pix.height = size = min(self.modes[name], key=lambda size: abs(size[0] - pix.width))
            pix.bytesperline, self.mode, self.rate = 2 * pix.width * (name != "MJPG"), (name, size), 5
        elif request == v.S_PARM:
            given.denominator = self.rate = min(given.denominator, self.modes[self.mode[0]][self.mode[1]])
        elif request == v.QUERYBUF:
            given.length, given.m.offset = _SLOT, 0
        elif request == v.STREAMON:
            self.starts, self.streaming, self._due = self.starts + 1, descriptor, 0
        elif request == v.DQBUF:
            if self.silent or time.monotonic() < self._due:
                fail(errno.EAGAIN)
            self._due = time.monotonic() + 1 / self.rate
            data, given.flags = self.faults.pop(0) if self.faults else (self.encoded(), 0)
            given.bytesused = os.pwrite(descriptor, data, 0)

    def encoded(self, *colours):
        picture = painted(*colours or self.colours, size=self.mode[1])
        if self.mode[0] == "MJPG":
            return cv2.imencode(".jpg", np.ascontiguousarray(picture[..., ::-1]))[1].tobytes()
        return cv2.cvtColor(picture, cv2.COLOR_RGB2YUV_YUYV).tobytes()


def _nth(entries, index):
    return list(entries)[index] if index < len(entries) else fail(errno.EINVAL)


class Computer:
    """Its `/dev` and its sysfs lie in a folder, and the nodes' files are their buffers."""

    def __init__(self, folder, monkeypatch):
        self._folder, self._monkeypatch, self._nodes, self._open = folder, monkeypatch, {}, {}
        folder.mkdir()
        monkeypatch.setattr(v4l2, "DEVICES", folder)
        monkeypatch.setattr(v4l2, "SYSFS", folder / "class")
        monkeypatch.setattr(v4l2, "os", SimpleNamespace(**vars(os) | {"open": self._os_open, "close": self._close}))
        monkeypatch.setattr(v, "fcntl", SimpleNamespace(ioctl=self._ioctl))
        monkeypatch.setattr(rpicam, "PROGRAM", str(folder / "rpicam-vid"))

    def plug(self, index, node=None, place=0, **changes):
        self._nodes[f"video{index}"] = node = node or Node(**changes)
        entry, interface = self._folder / "class" / f"video{index}", self._folder / node.port / f"{node.port}:1.0"
        for folder in (entry, interface):
            folder.mkdir(parents=True, exist_ok=True)
        (entry / "device").symlink_to(interface)
        (entry / "name").write_text(f"{node.name}\n")
        (entry / "index").write_text(f"{place}\n")
        with (self._folder / f"video{index}").open("wb") as file:
            file.truncate(_SLOT)
        return node

    def unplug(self, index):
        (self._folder / f"video{index}").unlink()
        shutil.rmtree(self._folder / "class" / f"video{index}")
        return self._nodes.pop(f"video{index}")

    def install_rpicam(self):
        (program := self._folder / "rpicam-vid").write_text(f"#!{sys.executable}\n{RPICAM_VID}")
        program.chmod(0o755)
        return program

    def _os_open(self, path, flags):
        if (node := self._nodes.get(path.name)) is None or node.denied:
            fail(errno.EACCES if node else errno.ENOENT)
        self._open[descriptor := os.open(path, flags)] = node
        return descriptor

    def _close(self, descriptor):
        if (node := self._open.pop(descriptor)).streaming == descriptor:
            node.streaming = None
        os.close(descriptor)

    def _ioctl(self, descriptor, code, given):
        if not any(node is self._open[descriptor] for node in self._nodes.values()):
            fail(errno.ENODEV)
        self._open[descriptor].answer(descriptor, code & 0xFF, given)


# After Raspberry Pi's manual and the source of rpicam-apps: its list, its errors, its default timeout of five seconds,
# rows that are padded to 128 bytes, and full-range BT.601. Camera 0 sees red, and camera 1 blue.
RPICAM_VID = r'''
import argparse, pathlib, sys, time
parser = argparse.ArgumentParser()
for name in ("list-cameras", "nopreview", "flush"):
    parser.add_argument(f"--{name}", action="store_true")
for name, default in dict(camera=0, timeout=5000, width=640, height=480, framerate=30, codec="h264", output="").items():
    parser.add_argument(f"--{name}", type=type(default), default=default)
call = parser.parse_args()
if call.list_cameras:
    print("""Available cameras
-----------------
0 : imx708_wide [4608x2592 10-bit RGGB] (/base/axi/pcie@120000/rp1/i2c@88000/imx708@1a)
    Modes: 'SRGGB10_CSI2P' : 1536x864 [120.13 fps - (768, 432)/3072x1728 crop]
                             2304x1296 [56.03 fps - (0, 0)/4608x2592 crop]

1 : imx296 [1456x1088] (/base/soc/i2c0mux/i2c@1/imx296@1a)
    Modes: 'SBGGR10_CSI2P' : 1456x1088 [60.38 fps - (0, 0)/1456x1088 crop]
""")
    sys.exit()
print("[0:01:02.345678901] [812]  INFO Camera camera_manager.cpp:325 libcamera v0.3.2", file=sys.stderr)
if pathlib.Path(__file__).with_name("busy").exists():
    print("ERROR: *** failed to acquire camera /base/soc/i2c0mux/i2c@1/imx296@1a ***", file=sys.stderr)
    sys.exit(255)
assert (call.codec, call.output, call.nopreview, call.timeout) == ("yuv420", "-", True, 0)
luma, (y, u, v) = -(-call.width // 128) * 128 * call.height, [(76, 85, 255), (29, 255, 107)][call.camera]
while True:
    sys.stdout.buffer.write(bytes([y]) * luma + bytes([u]) * (luma // 4) + bytes([v]) * (luma // 4))
    sys.stdout.buffer.flush()
    time.sleep(1 / call.framerate)
'''
