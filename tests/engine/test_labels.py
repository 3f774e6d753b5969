import csv
import io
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


def table(rows, **form):
    csv.writer(text := io.StringIO(), **form).writerows(rows)
    return text.getvalue()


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
    "python list": repr(NAMES),
    "name, number": table((NAMES[i], i) for i in (2, 0, 3, 1)),
    "name; number from one": table(((NAMES[i], i + 1.0) for i in (2, 0, 3, 1)), delimiter=";"),
    "name and number": "".join(f"{NAMES[i]} {i}\n" for i in (2, 0, 3, 1)),
    "number, name unquoted": numbered("{},{}"),
    "all quoted": table(enumerate(NAMES), quoting=csv.QUOTE_ALL),
    "quoted with trailing commas": numbered('"{1}",,'),
    "trailing commas": numbered("{1},"),
    "heading": table([["Class name"], *zip(NAMES)]),
    "headings": table([("label", "id"), *((NAMES[i], i) for i in (3, 2, 1, 0))]),
    "headings in German, below a title": "sep=;\nKlassen;\n;\nNummer;Bezeichnung\n" + numbered("{};{}"),
    "more columns": table([("count", "name", "index", "note"), *((7, NAMES[i], i, "x") for i in (1, 0, 3, 2))]),
    "pandas": table([("", "name", "id"), *((row, NAMES[i], i) for row, i in enumerate((1, 0, 3, 2)))]),
    "pandas series": table([("", 0), *enumerate(NAMES)]),
    "synset column": table([("wnid", "name"), *(("n01440764", name) for name in NAMES)]),
    "title": "My classes,\n" + table(enumerate(NAMES)),
    "one row": table([NAMES]),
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
        ("label\na\nb\nc\n", "line 1: 'label' looks like a heading"),
        ("a,0\nb,1\nc,2\nd,4\n", "no label for class 3"),
        ("a,0\n,1\nc,2\nd,3\n", "line 2: the label is empty"),
        ("a,0\nb,1\nc,1\nd,2\n", "several labels for class 1"),
        ("a,0\nb,1\nc\nd,3\n", "line 3: it lacks the class number"),
        (b"\x89PNG\r\n\x1a\n\0\0", "it is a picture"),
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
