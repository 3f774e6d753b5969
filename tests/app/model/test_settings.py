import json
from pathlib import Path

import pytest

from app.model.settings import Settings
from app.model.setup import Setup


@pytest.mark.parametrize(
    "content",
    [
        b"", b"\xff{", b"[]", b'{"version": "1"}', b"[" * 100_000,
        b'{"version": 1, "theme": 3, "recent": [1], "setup": {"threads": "x", "colour": 1, "target": "tpu"}}',
    ],
    ids=range(6),
)  # fmt: skip
def test_damaged_settings_give_the_defaults(tmp_path, content):
    (path := tmp_path / "settings.json").write_bytes(content)
    settings = Settings.load(path)
    assert (settings.theme, settings.recent, settings.last_setup()) == ("system", [], Setup())


def test_a_newer_versions_file_is_left_alone(tmp_path):
    (path := tmp_path / "settings.json").write_text(content := json.dumps({"version": 99, "theme": "light"}))
    Settings.load(path).save()
    assert path.read_text() == content


@pytest.mark.parametrize("fault", [OSError(28, "No space left on device"), SystemExit])
def test_a_save_that_stops_halfway_leaves_the_old_settings(tmp_path, monkeypatch, fault):
    Settings(theme="light", path=(path := tmp_path / "settings.json")).save()

    def half(file, text, encoding):
        file.write_bytes(text[:20].encode())
        assert Settings.load(path).theme == "light"  # What a kill at this moment would leave.
        raise fault

    monkeypatch.setattr(Path, "write_text", half)
    with pytest.raises(SystemExit):
        Settings(theme="dark", path=path).save()
        raise SystemExit
    assert Settings.load(path).theme == "light" and list(tmp_path.iterdir()) == [path]


def test_only_what_can_be_loaded_again_is_remembered():
    settings = Settings()
    settings.remember_setup(Setup("cl", 1, network="resnet18", dummies=("fc",), enable_tuner=True))
    settings.remember_setup(Setup(network="resnet50", preparation={"data": "weights"}))
    assert settings.last_setup() == Setup("cl", 1, network="resnet18")
    for source in ("rtsp://cam.local/a", "rtsp://ann:secret@cam.local/b", "http://cam.local/c?token=secret"):
        settings.remember(source)
    assert settings.recent == ["rtsp://cam.local/a"]


def test_the_released_file_opens_whole(shared, tmp_path):
    released = json.loads(text := (shared / "released/0.1.0/settings.json").read_text())
    (path := tmp_path / "settings.json").write_text(text)
    (settings := Settings.load(path)).save()
    assert json.loads(path.read_text()).items() >= released.items()
    assert settings.last_setup() == Setup(network="resnet18", threads=1, fast_math=True)
