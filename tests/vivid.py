"""Cameras against Linux's own V4L2 test driver. It loads and unloads `vivid`, so run it as root in a virtual machine.

pytest tests/vivid.py
"""

import os
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from app.sources.cameras import Camera, cameras, v4l2_capture
from tests.app.sources.watching import watching

# The driver's 75% colour bars.
BARS = 191 * np.array([(1, 1, 1), (1, 1, 0), (0, 1, 1), (0, 1, 0), (1, 0, 1), (1, 0, 0), (0, 0, 1), (0, 0, 0)])
CAPTURE, OUTPUT, METADATA, TOUCH = 0x1, 0x100, 0x20000, 0x80000
SMALL = 320, 180


def run(*command):
    subprocess.run(command, check=True)


def load(*node_types, multiplanar=1):
    run("modprobe", "-r", "vivid")
    each = {"num_inputs": 1, "input_types": 0, "multiplanar": multiplanar}
    options = [f"{name}={','.join([str(value)] * len(node_types))}" for name, value in each.items()]
    run("modprobe", "vivid", f"n_devs={len(node_types)}", f"node_types={','.join(map(str, node_types))}", *options)


def bars(frame):
    width, height = frame.size
    return frame.pixels[height - 10, width // 16 :: width // 8].astype(int)


def holders(index):
    return [link for link in Path("/proc/self/fd").iterdir() if os.path.realpath(link) == f"/dev/video{index}"]


@pytest.mark.parametrize("multiplanar", [1, 2])
def test_every_format_shows_the_colour_bars(multiplanar, monkeypatch):
    load(CAPTURE, multiplanar=multiplanar)
    offered = subprocess.run(["v4l2-ctl", "--list-formats"], capture_output=True, text=True, check=True).stdout
    names, errors = [name for name in v4l2_capture.FORMATS if f"'{name}'" in offered], {}
    for name in names:
        monkeypatch.setattr("app.sources.cameras.v4l2.FORMATS", [name])
        with watching(Camera(0, SMALL)) as watcher:
            found = bars(watcher.frame())
            assert watcher.source.format == name.strip()
        grey = name.startswith(("GREY", "Y1"))
        errors[name] = np.abs(found - ((BARS @ [0.2126, 0.7152, 0.0722])[:, None] if grey else BARS)).max()
    assert len(names) > 20 and {name: error for name, error in errors.items() if error > 8} == {}


def test_only_cameras_are_listed_with_the_drivers_own_sizes():
    load(OUTPUT | METADATA | TOUCH, CAPTURE | METADATA)
    (found,) = cameras()
    assert found.name == "vivid-001-vid-cap" and found.index > 0
    assert {(320, 180), (640, 360), (1280, 720), (3840, 2160)} <= set(found.sizes)
    with watching(Camera(None, SMALL)) as watcher:
        assert watcher.frame().size == SMALL
    with watching(Camera(0)) as watcher:
        watcher.is_told(f"There is no camera 0. The cameras are {found.index} (vivid-001-vid-cap)")


def test_the_rate_is_30():
    load(CAPTURE)
    with watching(Camera(0, (640, 360))) as watcher:
        watcher.frame()
        assert b"30.000 (30/1)" in subprocess.run(["v4l2-ctl", "--get-parm"], capture_output=True, check=True).stdout


def test_a_busy_camera_is_named_and_start_takes_the_next():
    load(CAPTURE, CAPTURE)
    with watching(Camera(0, SMALL)) as holder:
        holder.frame()
        with watching(Camera(0)) as watcher:
            watcher.is_told("another program is using it")
        with watching(Camera(None, SMALL)) as watcher:
            assert watcher.frame().name == "vivid-001-vid-cap"


def test_no_permission_names_the_group():
    load(CAPTURE)
    os.seteuid(65534)
    try:
        with watching(Camera()) as watcher:
            watcher.is_told(
                "Cannot use vivid-000-vid-cap: you have no permission for /dev/video0. Join the video group"
            )
    finally:
        os.seteuid(0)


def test_a_silent_camera_is_named_and_released_at_once():
    load(CAPTURE)
    run("v4l2-ctl", "--set-ctrl", "percentage_of_dropped_buffers=100")
    with watching(Camera(0, SMALL)) as watcher:
        watcher.is_told("sends no picture yet")
        run("v4l2-ctl", "--set-ctrl", "percentage_of_dropped_buffers=0")
        watcher.frame()
        run("v4l2-ctl", "--set-ctrl", "percentage_of_dropped_buffers=100")
        watcher.is_told("No signal")
        stopped = time.monotonic()
    print(f"released after {time.monotonic() - stopped:.2f} s")
    assert holders(0) == []


@pytest.mark.parametrize("fault", ["inject_v4l2_buf_flag_error", "inject_fatal_streaming_error"])
def test_it_goes_on_after_a_drivers_error(fault):
    load(CAPTURE)
    with watching(Camera(0, SMALL)) as watcher:
        watcher.frame()
        run("v4l2-ctl", "--set-ctrl", f"{fault}=1")
        time.sleep(1)
        assert np.abs(bars(watcher.fresh_frame()) - BARS).max() <= 8


def test_unplugging_one_camera_leaves_the_other_off():
    load(CAPTURE, CAPTURE)
    with watching(Camera(None, SMALL)) as watcher:
        watcher.frame()
        watcher.wait(lambda: watcher.source.device)
        with Path("/dev/video0").open("rb"):  # The driver plugs it in again when its last user closes it.
            run("v4l2-ctl", "--set-ctrl", "disconnect=1")
            watcher.is_told("No signal from vivid-000-vid-cap: it was unplugged")
            while not watcher.frames.empty():
                watcher.frames.get()
            time.sleep(3)
            assert watcher.frames.empty()
        assert watcher.frame().name == "vivid-000-vid-cap"
