import csv
import json
from pathlib import Path

import engine
from tests.app.colour_net import write_picture


def test_the_picture_the_folder_and_the_profile_are_exported(start, tmp_path):
    for colour in ("blue", "red"):
        write_picture(tmp_path / "in" / f"{colour}.png", colour)
    (tmp_path / "in" / "empty.png").touch()
    user = start(tmp_path / "in")
    commands = user.commands

    user.export(commands.export_picture, tmp_path / "seen")
    picture = engine.load_picture(tmp_path / "seen.png")
    assert picture[300, 320].tolist() == [0, 0, 255] and picture[20, 100, 2] < 100

    user.export(commands.export_predictions, tmp_path / "all.csv")
    with (tmp_path / "all.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["label"] for row in rows if row["rank"] == "1"] == ["blue", "red"] and "empty" in rows[5]["error"]
    user.export(commands.export_predictions, tmp_path / "all.json")
    assert len(json.loads((tmp_path / "all.json").read_text())["predictions"]) == 3

    user.export(commands.export_profile, tmp_path / "times.json")
    assert json.loads((tmp_path / "times.json").read_text())["total_ms"] == user.now.profile.total_ms
    user.export(commands.export_trace, tmp_path / "perfetto.json")
    assert "detect" in [event["name"] for event in json.loads((tmp_path / "perfetto.json").read_text())["traceEvents"]]


def test_an_export_never_replaces_an_input(start, red, colours, tmp_path):
    other, config = write_picture(tmp_path / "other.png", "blue"), Path(colours.network).with_name("config.json")
    user = start(red, other)
    for action, path in ((user.commands.export_picture, other), (user.commands.export_profile, config)):
        before = path.read_bytes()
        user.pick(action, path)
        user.is_told("one of the inputs")
        assert path.read_bytes() == before
        user.click(user.window.error.dismiss)


def test_a_cancelled_export_leaves_the_old_file_and_nothing_else(start, red, tmp_path):
    user = start(*[red] * 20_000)
    (out := tmp_path / "out").mkdir()
    (out / "all.csv").write_text("old")
    user.pick(user.commands.export_predictions, out / "all.csv")
    user.wait(lambda: "of 20,000" in user.window.status.task.text())
    user.click(user.window.status.cancel)
    user.wait(lambda: not user.model._tasks.running)
    assert [path.read_text() for path in out.iterdir()] == ["old"] and not user.error
