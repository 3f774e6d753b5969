import queue
import struct
import threading

import numpy as np
import pytest
from PIL import Image

import engine
from app.sources.address import shown_address
from app.sources.choice import choose_source
from app.sources.files import walk_pictures
from app.sources.frames import cv2, read_frame, still_frame
from app.sources.video import Video
from tests.checkpoints import blotches
from tests.streams import write_video


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("rtsp://cam.local:554/live/1", "rtsp://cam.local:554/live/1"),
        ("rtsp://ann:secret@cam.local/live", "rtsp://cam.local/live"),
        ("rtsp://ann:se/cr@et#@cam.local/live", "rtsp://cam.local/live"),
        ("http://cam.local/video?user=ann&pwd=secret", "http://cam.local/video"),
        ("http://cam.local/video?pwd=sec@ret", "http://…"),
        ("http://cam.local?pwd=sec@ret", "http://…"),
        ("rtsp://cam.local/user=ann_password=secret_channel=1", "rtsp://cam.local/…"),
    ],
)
def test_an_address_is_shown_without_its_password(url, shown):
    assert shown_address(url) == choose_source([url]).name == shown


def test_a_folder_is_walked_in_a_file_managers_order(tmp_path):
    for name in ("IMG10.JPG", "img9.heic", "._img9.heic", "notes.txt", "sub/a.png", ".trash/b.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [path.name for path in walk_pictures([tmp_path])] == ["img9.heic", "IMG10.JPG", "a.png"]


def test_a_captured_frame_has_the_pixels_of_the_same_file(tmp_path):
    Image.fromarray(blotches()).save(tmp_path / "p.png")
    capture = cv2.VideoCapture(str(write_video(tmp_path / "lossless.avi", [blotches()], codec="FFV1")))
    np.testing.assert_array_equal(read_frame(capture, "").pixels, engine.load_picture(tmp_path / "p.png"))


def test_a_large_photo_is_drawn_from_smaller_copies_and_classified_whole():
    frame = still_frame(np.zeros((30, 10_000, 3), np.uint8), "", 0)
    assert frame.size == (10_000, 30) and [view.shape[1] for view in frame.views] == [8192, 4096, 2048, 1024, 512]


@pytest.mark.parametrize(("name", "codec"), [("100%d é.avi", "MJPG"), ("clip.mp4", "mp4v")])
def test_a_video_gives_the_very_frame_that_is_sought(tmp_path, name, codec):
    pictures = [np.full((48, 64, 3), 8 * number, np.uint8) for number in range(30)]
    video = Video(write_video(tmp_path / f"v{name[-4:]}", pictures, 12, codec).rename(tmp_path / name))
    frames, threads = queue.SimpleQueue(), threading.active_count()
    video.pause(True)
    video.start(lambda source, frame: frames.put(frame), lambda source: None)
    for wanted, number in ((17, 17), (16, 16), (99, 29), (-5, 0)):
        video.seek(wanted)
        assert frames.get(timeout=30).pixels.mean() == pytest.approx(8 * number, abs=3.9) and video.position == number
    assert (video.rate, video.count) == (12, 30)
    video.stop()
    video.thread.join()
    assert threading.active_count() == threads


def test_a_phones_upright_video_is_turned(tmp_path):
    picture = np.zeros((48, 64, 3), np.uint8)
    picture[:, :32] = 255
    data = (path := write_video(tmp_path / "phone.mp4", [picture] * 3, codec="mp4v")).read_bytes()
    matrix = data.rindex(b"tkhd") + 44
    path.write_bytes(data[:matrix] + struct.pack(">5i", 0, 1 << 16, 0, -1 << 16, 0) + data[matrix + 20 :])
    video, frames = Video(path), queue.SimpleQueue()
    video.start(lambda source, frame: frames.put(frame), lambda source: None)
    pixels = frames.get(timeout=30).pixels
    video.stop()
    video.thread.join()
    assert pixels.shape == (64, 48, 3) and pixels[:28].min() > 200 and pixels[36:].max() < 50
