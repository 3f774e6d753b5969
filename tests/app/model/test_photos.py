"""Which photos a query finds, and where their true classes come from."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from app.model.photos import ANSWER, NONE, UNREADABLE, Photos, Query
from app.model.truth import Click, ClickedTruth, listed_truth, true_classes
from engine import InputError
from engine.labels import class_names

NAMES = ["a.jpg", "b.jpg", "c.jpg", "d.jpg", "late.jpg", "broken.jpg"]
ANSWERS = [(0, 0.9, False), (1, 0.6, False), (1, 0.2, True), (2, 0.7, False), (NONE, 0, False), (UNREADABLE, 0, False)]
PHOTOS = Photos(
    paths=[*map(Path, NAMES)], names=NAMES, labels=["zebra", "Horse", "ant"], answers=np.array(ANSWERS, ANSWER),
    truth=np.array([0, 0, 0, 1, 2, NONE]),
)  # fmt: skip


@pytest.mark.parametrize(
    ("query", "places"),
    [
        (Query(mark="Wrong"), [1, 2, 3]),
        (Query(mark="Right"), [0]),
        (Query(mark="Not sure"), [2]),
        (Query(mark="No true class"), [5]),
        (Query(mark="Unreadable"), [5]),
        (Query(scores=(0, 0.65)), [1, 2]),
        (Query(of_class=2), [3, 4]),
        (Query(confusion=(0, 1)), [1, 2]),
        (Query(search="HORSE c.j"), [2]),
        (Query(order="By answer"), [3, 1, 2, 0, 4, 5]),
        (Query(order="By true class"), [4, 3, 0, 1, 2, 5]),
        (Query(order="Lowest score"), [2, 1, 3, 0, 4, 5]),
        (Query(order="Highest score"), [0, 3, 1, 2, 4, 5]),
        (Query(order="Wrong first"), [3, 1, 2, 0, 4, 5]),
    ],
)
def test_a_query_finds_and_orders(query, places):
    assert replace(PHOTOS, query=query).shown.tolist() == places


def test_only_photos_with_an_answer_and_a_true_class_are_judged():
    assert [PHOTOS[place].right for place in range(6)] == [True, False, False, False, None, None]
    assert PHOTOS.confusions(5) == [(0, 1, 2), (1, 2, 1)] and PHOTOS.done == 5


def test_stepping_keeps_to_the_photos_shown():
    wrong = replace(PHOTOS, query=Query(mark="Wrong", order="Lowest score"))
    assert [wrong.neighbour(*move) for move in ((2, 1), (2, -1), (3, 1), (0, 1))] == [1, 2, 3, 2]


def test_a_click_comes_before_a_list_and_that_before_a_subfolder():
    labels = class_names("imagenet", 1000)
    names = [str(Path(name)) for name in ("tench/1", "tench/2", "tench/3", "val/n01443537/4", "crane/5", "pets/6", "7")]
    clicks = {0: Click(labels[517], 517), 6: Click("Goldfish", 3)}
    truth, unknown = true_classes(labels, names, {0: 5, 1: "tiger shark"}, clicks)
    assert truth.tolist() == [517, 3, 0, 1, NONE, NONE, 1] and unknown == ["crane", "pets"]
    assert true_classes(["background", *labels], ["1"], {0: 0}, {})[0].tolist() == [1]


def test_a_subfolders_number_is_a_class_number_unless_it_can_only_be_a_name():
    names = [str(Path(folder, "a.jpg")) for folder in "12"]
    assert true_classes(["1", "2", "3"], names, {}, {})[0].tolist() == [1, 2]
    assert true_classes(["1", "2"], names, {}, {})[0].tolist() == [0, 1]


def test_a_list_tells_photos_of_one_name_apart_by_their_folders(tmp_path):
    photos = [str(tmp_path / name) for name in ("a/1.jpg", "b/1.jpg", "b/2.jpg")]
    (file := tmp_path / "list.csv").write_text("file,class\nb\\1.jpg,cat\n1.jpg,dog\nelse/2.jpg,7\n")
    assert listed_truth(str(file), photos) == {1: "cat", 2: 7}
    with pytest.raises(InputError, match="names none of the open photos"):
        listed_truth(str(file), photos[:0])


def test_two_windows_keep_each_others_clicks(tmp_path):
    one, other, later = (ClickedTruth(tmp_path / "new" / "truth.json") for _ in range(3))
    odd = os.fsdecode(b"caf\xe9.jpg") if os.name == "posix" else "café.jpg"
    one.set({"a": Click("cat", 0), odd: Click("cat", 0)})
    other.set({"b": Click("dog", 1), "a": None})
    later.load()
    assert later.clicks == {odd: ("cat", 0), "b": ("dog", 1)}


@pytest.mark.parametrize("content", ['{"version": 1, "photos": {"a": ["ca', json.dumps({"version": 2, "photos": {}})])
def test_a_file_that_is_not_understood_is_reported_and_kept(tmp_path, content):
    (path := tmp_path / "truth.json").write_text(content)
    store = ClickedTruth(path)
    with pytest.raises(InputError, match="their file is now"):
        store.set({"b": Click("dog", 1)})
    assert sorted(file.read_text() == content for file in tmp_path.iterdir()) == [False, True]
    assert json.loads(path.read_text())["photos"] == {"b": ["dog", 1]}


def test_a_click_that_cannot_be_written_is_reported_and_goes_with_the_next(tmp_path):
    (blocked := tmp_path / "folder").touch()
    store = ClickedTruth(blocked / "truth.json")
    with pytest.raises(InputError, match="cannot keep your true classes"):
        store.set({"a": Click("cat", 0)})
    assert store.clicks == {"a": ("cat", 0)}
    blocked.unlink()
    store.set({"b": Click("dog", 1)})
    assert json.loads((blocked / "truth.json").read_text())["photos"].keys() == {"a", "b"}
