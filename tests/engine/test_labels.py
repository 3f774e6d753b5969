import json

import pytest

from engine import InputError
from engine.labels import class_names

NAMES = ["tench, Tinca tinca", "great white shark", "3 toed sloth", "café"]
LINES = "\n".join(NAMES) + "\n"


@pytest.fixture
def names(tmp_path):
    def read(text, classes=4, name="labels.txt"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return class_names(tmp_path / name, classes)

    return read


def numbered(form, first=0):
    return "".join(form.format(number, name) + "\n" for number, name in enumerate(NAMES, first))


FORMS = {
    "plain": LINES,
    "no last line end": LINES.rstrip(),
    "windows": "\ufeff" + LINES.replace("\n", " \r\n") + "\r\n\r\n",
    "blank lines": "\n" + LINES.replace("\n", "\n\n"),
    "synsets": numbered("n0144076{} {}"),
    "synsets and tabs": numbered("n0144076{}\t{}"),
    "numbered": numbered("{}: {}"),
    "numbered from one": numbered("{}\t{}", 1),
    "json list": "\ufeff" + json.dumps(NAMES),
    "json by number": json.dumps(dict(reversed(list(enumerate(NAMES))))),
    "json by name": json.dumps({name: NAMES.index(name) for name in sorted(NAMES)}),
    "keras": json.dumps({number: ["n01440764", name] for number, name in enumerate(NAMES)}, indent=1),
    "config": json.dumps({"model_type": "x", "id2label": dict(enumerate(NAMES))}),
    "python dict": repr(dict(enumerate(NAMES))),
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_label_files_as_people_save_them(names, text):
    assert names(text) == NAMES


def test_names_that_only_look_numbered_stay_whole(names):
    assert names("10 euro\n20 euro\n5 euro\n", 3) == ["10 euro", "20 euro", "5 euro"]
    assert names("1 euro\n2 euro\n", 2) == ["1 euro", "2 euro"]
    assert names("0\n1\n", 2) == ["0", "1"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a\nb\nc\n", "3 labels, but the network has 4 classes"),
        ("", "0 labels"),
        ("a\n\nc\nd\n", "line 2: the label is empty"),
        ('["a",\n"b",]', "line 2: it is not valid JSON"),
        ('{"0": "a", "1": "b", "2": "c", "4": "d"}', "no label for class 3"),
        ('["a", null, "c", "d"]', "class 1 is not text"),
        (LINES.encode("utf-16"), "save it as UTF-8"),
        (LINES.encode("cp1252"), "save it as UTF-8"),
    ],
)
def test_a_wrong_file_is_reported(names, text, cause):
    with pytest.raises(InputError, match=rf"labels\.txt.*{cause}"):
        names(text)


def test_imagenet_with_and_without_a_background():
    plain = class_names("imagenet", 1000)
    assert (plain[0], plain[281], plain[967]) == ("tench", "tabby", "espresso")
    assert class_names("imagenet", 1001) == ["background", *plain]
    assert class_names(["__background__", *plain], 1000) == plain
    for labels, classes in (([*plain, "extra"], 1000), (["background", *plain[:-1]], 1001)):
        with pytest.raises(InputError):
            class_names(labels, classes)


def test_with_no_labels_classes_are_numbers(names):
    assert class_names(None, 3) == ["0", "1", "2"]
    assert names('["cat", " "]', 2) == ["cat", "1"]
