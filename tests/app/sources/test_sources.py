import numpy as np
import pytest

from app.sources.address import shown_address
from app.sources.choice import choose_source
from app.sources.files import walk_pictures
from app.sources.frames import still_frame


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


def test_a_large_photo_is_drawn_from_smaller_copies_and_classified_whole():
    frame = still_frame(np.zeros((30, 10_000, 3), np.uint8), "", 0)
    assert frame.size == (10_000, 30) and [view.shape[1] for view in frame.views] == [8192, 4096, 2048, 1024, 512]
