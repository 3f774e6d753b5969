"""Cameras, against stand-ins for the drivers. `tests/vivid.py` has the same cases against Linux's own driver."""

import ctypes
import sys
import time

import numpy as np
import psutil
import pytest

from app.sources.cameras import Camera, camera, cameras, opencv
from tests.app.colour_net import COLOURS, painted
from tests.app.sources.watching import watching

if sys.platform != "linux":
    pytest.skip("V4L2 is Linux's", allow_module_level=True)

from app.sources.cameras import videodev as v
from tests.webcams import USB_2, Computer, Node

METADATA, OUTPUT = 0x800000, 0x2


@pytest.fixture
def computer(tmp_path, monkeypatch):
    monkeypatch.setattr(camera, "RETRY_AFTER_S", 0.02)
    return Computer(tmp_path / "dev", monkeypatch)


def colour_of(frame):
    (name,) = [name for name, rgb in COLOURS.items() if np.abs(frame.pixels.astype(int) - rgb).max() < 8]
    return name


def test_the_structures_have_the_headers_sizes():
    sizes = {v.Capability: 104, v.FormatDescription: 64, v.FrameSize: 44, v.Format: 208, v.Buffer: 88, v.Plane: 64}
    sizes |= {v.StreamParameters: 204, v.RequestBuffers: 20}
    assert {kind: ctypes.sizeof(kind) for kind in sizes} == sizes


@pytest.mark.parametrize("size", [(640, 480), (1280, 720), (1920, 1080)])
def test_a_usb_webcam_is_granted_30_frames_a_second(computer, size):
    node = computer.plug(0)
    with watching(Camera(None, size)) as watcher:
        assert (frame := watcher.frame()).size == size and colour_of(frame) == "green"
        assert (node.rate, watcher.source.format) == (30, "MJPG")


@pytest.mark.parametrize(
    ("modes", "mode"),
    [
        ({"MJPG": {(1280, 720): 15}, "YUYV": {(1280, 720): 30}}, ("YUYV", (1280, 720))),
        ({"MJPG": {(640, 480): 30}, "YUYV": {(1280, 720): 10}}, ("YUYV", (1280, 720))),
        ({"H264": {(1280, 720): 30}, "YUYV": {(320, 240): 30, (800, 600): 20}}, ("YUYV", (800, 600))),
    ],
)
def test_the_mode_is_the_nearest_in_size_and_then_in_rate(computer, modes, mode):
    node = computer.plug(0, Node(modes=modes))
    with watching(Camera()) as watcher:
        assert colour_of(watcher.frame()) == "green" and node.mode == mode


def test_bad_buffers_are_passed_over(computer):
    node = computer.plug(0, Node(mode=("MJPG", (1280, 720))))
    red = node.encoded("red")
    node.faults = [(b"", 0), (b"", 0x40), (red, 0x40), (bytes(600) + red[600:], 0), (red[: len(red) // 2], 0)]
    with watching(Camera()) as watcher:
        assert colour_of(watcher.frame()) == "green" and node.starts == 1


def test_a_silent_camera_is_named_and_is_released_at_stop(computer, monkeypatch):
    monkeypatch.setattr(camera, "SLOW_START_S", 0.1)
    monkeypatch.setattr(camera, "REOPEN_AFTER_S", 3600)
    node = computer.plug(0, Node(silent=True))
    with watching(Camera()) as watcher:
        watcher.is_told("Desk & Co is switched on, but sends no picture")
        node.silent = False
        watcher.frame()
        node.silent = True
        watcher.is_told("No signal from Desk & Co")
    assert node.starts == 1 and node.streaming is None


@pytest.mark.parametrize("choice", ["first", "number", "menu"])
def test_a_twin_is_never_switched_on(computer, choice):
    computer.plug(0, Node(port="1-1"))
    twin = computer.plug(2, Node(port="1-2", colours=("red",)))
    with watching(Camera({"first": None, "number": 0, "menu": cameras()[0]}[choice])) as watcher:
        watcher.frame()
        watcher.wait(lambda: watcher.source.device)
        mine = computer.unplug(0)
        watcher.is_told("same port")
        computer.plug(0, computer.unplug(2))  # The twin even takes its number.
        time.sleep(0.3)
        computer.plug(4, mine)
        assert colour_of(watcher.fresh_frame()) == "green" and twin.starts == 0


@pytest.mark.parametrize(
    ("node", "words"),
    [
        (Node(busy=True), "Cannot use Desk & Co: another program is using it"),
        (Node(denied=True), "no permission for /dev/video0. Join the video group"),
        (Node(modes={"H264": {(640, 480): 30}, "Z16 ": {}}), "its formats cannot be read (H264, Z16)"),
    ],
)
@pytest.mark.parametrize("wanted", [None, 0])
def test_the_real_cause_is_said(computer, node, words, wanted):
    computer.plug(0, node)
    computer.plug(1, Node(abilities=METADATA, denied=node.denied), place=1)
    with watching(Camera(wanted)) as watcher:
        assert "\n" not in watcher.is_told(words)


def test_a_camera_starts_once_it_is_free(computer):
    node = computer.plug(0, Node(busy=True))
    with watching(Camera(0)) as watcher:
        watcher.is_told("another program")
        node.busy = False
        assert watcher.frame() and watcher.source.problem is None


def test_an_absent_number_lists_those_there_are(computer):
    with watching(Camera(1)) as watcher:
        watcher.is_told("No camera is plugged in")
        node = computer.plug(2)
        computer.plug(1, Node(abilities=METADATA), place=1)
        watcher.is_told("There is no camera 1. The cameras are 2 (Desk & Co). /dev/video1 is no camera.")
    assert node.starts == 0


def test_start_takes_the_first_that_works(computer, monkeypatch):
    monkeypatch.setattr(camera, "NEXT_AFTER_S", 1)
    abilities = OUTPUT, METADATA, v.CAP_VIDEO_CAPTURE | v.CAP_VIDEO_M2M, v.CAP_VIDEO_CAPTURE | v.CAP_IO_MC
    others = [computer.plug(index, Node(abilities=each)) for index, each in enumerate(abilities)]
    computer.plug(4, Node("Busy", "1-4", busy=True))
    computer.plug(5, Node("Silent", "1-5", silent=True))
    computer.plug(6, Node("Good", "1-6", ("blue",), {"YUYV": {(320, 240): 30, (352, 288): 30}}))
    listed = [(each.index, each.name, each.sizes) for each in cameras()]
    assert listed == [
        (4, "Busy", (*USB_2["MJPG"],)),
        (5, "Silent", (*USB_2["MJPG"],)),
        (6, "Good", ((320, 240), (352, 288))),
    ]
    with watching(Camera()) as watcher:
        assert colour_of(watcher.frame()) == "blue" and watcher.source.name == "Good"
    assert not any(node.starts for node in others)


@pytest.fixture
def pi(computer):
    computer.plug(0, Node("unicam-image", driver="unicam", silent=True))
    computer.plug(14, Node("bcm2835-isp-capture0", driver="bcm2835-isp", silent=True))
    return computer


def test_a_pis_modules_are_listed_by_name_and_read_through_rpicam(pi):
    pi.install_rpicam()
    pi.plug(1)
    listed = [(each.index, each.name, len(each.sizes)) for each in cameras()]
    assert listed == [
        (0, "Camera Module 3 (imx708_wide)", 3),
        (1, "Desk & Co", 3),
        (2, "Global Shutter Camera (imx296)", 2),
    ]
    children = psutil.Process().children()
    for wanted, size, colour in ((None, (1920, 1080), "red"), (2, (1280, 720), "blue")):
        with watching(Camera(wanted, (1920, 1080))) as watcher:
            assert {(frame.size, colour_of(frame)) for frame in (watcher.frame() for _ in range(3))} == {(size, colour)}
    assert psutil.Process().children() == children


def test_a_pi_says_what_is_wrong(pi):
    with watching(Camera()) as watcher:
        watcher.is_told("sudo apt install rpicam-apps")
        pi.install_rpicam().with_name("busy").touch()
        watcher.is_told("Cannot use Camera Module 3 (imx708_wide): another program is using it")


def test_through_opencv_a_failed_read_does_not_end_the_camera(monkeypatch):
    asked, reads = [], [opencv.cv2.error(), (False, None), (True, painted("red"))]

    class Capture:
        def __init__(self, index, api):
            self.isOpened, self.release, self.get = lambda: True, lambda: asked.append("release"), lambda name: 0

        def set(self, name, value):
            asked.append(value)

        def read(self):
            time.sleep(0.01)
            if isinstance(outcome := reads.pop(0) if reads[1:] else reads[0], Exception):
                raise outcome
            return outcome

    monkeypatch.setattr(opencv.cv2, "VideoCapture", Capture)
    monkeypatch.setattr(camera.listing, "cameras", lambda also: [opencv.OpenCvCamera(0, "FaceTime", "0x1")])
    with watching(Camera()) as watcher:
        assert colour_of(watcher.frame()) == "blue"
    assert asked == [1280, 720, 30, opencv.cv2.VideoWriter.fourcc(*"MJPG"), "release"]
