import numpy as np
import pytest
from PIL import Image

from engine import InputError, Options, Session, Stream
from engine.accessors import ValidationInputAccessor, ValidationOutputAccessor, get_output_accessor
from engine.accessors.picture_lists import read_list
from engine.labels import Classes
from engine.nodes import Flatten

CLEAN = "a.png 0\nmy photo 2.png 11\nc.png 7\n"


@pytest.fixture
def listed(tmp_path):
    def write(text):
        (tmp_path / "list.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "list.txt"

    return write


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n") + "\r\n \r\n",
        CLEAN.replace("\n", "\r"),
        "a.png\t0\nmy photo 2.png\t11 \n\n  c.png   7\n",
        'a.png,0\n"my photo 2.png","11"\nc.png;7.0;;\n,,\n',
        "file label\n" + CLEAN,
        'sep=;\nMy test set;;\n;;\nBild;Klasse;\na.png;0;\n"my photo 2.png";11;\nc.png;7;\n',
        "Label,File name\n0,a.png\n11,my photo 2.png\n7,c.png\n",
        ",path,note,class_id\n0,a.png,,0\n1,my photo 2.png,blurred,11\n2,c.png,,7\n",
    ],
)
def test_lists_as_people_save_them(listed, text):
    assert [entry[1:] for entry in read_list(listed(text))] == [("a.png", 0), ("my photo 2.png", 11), ("c.png", 7)]


@pytest.mark.parametrize("line", ["b.png", "b.png -1", "b.png 1.5", "17", "b" * 5000 + " 1"], ids=len)
def test_a_bad_line_is_named_by_its_number(listed, line):
    with pytest.raises(InputError, match=r"list\.txt, line 3"):
        read_list(listed(f"a.png 0\n\n{line}\n"))


@pytest.mark.parametrize(("text", "cause"), [("\n", "empty"), (CLEAN.encode("utf-16"), "UTF-8"), (b"\xe9 1", "UTF-8")])
def test_unusable_lists_name_the_cause(listed, text, cause):
    with pytest.raises(InputError, match=cause):
        read_list(listed(text))


def test_a_range_counts_from_zero_and_includes_both_ends(listed):
    file = listed(CLEAN)
    for span, labels in (((0, 0), [0]), ((1, 2), [11, 7]), ((2, None), [7])):
        assert [entry.label for entry in read_list(file, *span)] == labels
    for span in ((0, 3), (2, 1), (-1, 1), (3, None)):
        with pytest.raises(InputError, match="from 0 to 2"):
            read_list(file, *span)


def session_over(file):
    """The six scores are the picture's own levels, so each answer is known: class 5 is best, and 0 is sixth."""
    Image.fromarray(np.uint8([[[10, 30, 50], [20, 40, 60]]])).save(file.parent / "a.png")
    source = ValidationInputAccessor(file)
    counts = get_output_accessor(source)
    s = Stream().input((1, 3, 1, 2), accessor=source).add(Flatten()).output(accessor=counts)
    return Session(s.graph, Options("reference")), source, counts


def test_counts_over_a_list_and_again_after_a_reset(listed):
    session, source, counts = session_over(listed("a.png 5\nabsent.png 5\na.png 1\na.png 0\nlist.txt 2\na.png 5\n"))
    assert isinstance(counts, ValidationOutputAccessor)
    for _ in range(2):
        assert session.run() == 4
        assert (counts.images, counts.top1, counts.top5) == (4, 2, 3)
        assert [(entry.line, entry.name) for entry, _ in source.unreadable] == [(2, "absent.png"), (5, "list.txt")]
    counts.reset()
    assert (counts.images, counts.top1, counts.top5) == (0, 0, 0)


def test_a_class_that_the_network_lacks_is_named(listed):
    with pytest.raises(InputError, match="line 2: class 6 is not from 0 to 5"):
        session_over(listed("a.png 5\na.png 6\n"))[0].run()


def test_a_list_made_on_windows(listed, tmp_path):
    (tmp_path / "sub").mkdir()
    session, _, counts = session_over(listed("sub\\..\\a.png 5\r\n"))
    session.run()
    assert counts.top1 == 1


def test_a_missing_folder_is_an_error(listed, tmp_path):
    with pytest.raises(InputError, match="no such folder"):
        ValidationInputAccessor(listed(CLEAN), tmp_path / "absent")


def counted(listed, lines, answers, labels, classes, offset=None):
    """The counts when each picture's best class is the one in `answers`."""
    source = ValidationInputAccessor(listed("".join(f"{i}.png,{label}\n" for i, label in enumerate(lines))))
    counts = ValidationOutputAccessor(source, offset=offset)
    counts.prepare(Classes.of(labels, classes))
    for example, answer in zip(source.examples, answers, strict=True):
        source.current = example
        counts.count([answer])
    return counts


@pytest.mark.parametrize(
    ("lines", "answers", "labels", "classes"),
    [
        (["n01440764", "Great_White shark", "967", '"tabby"'], [0, 2, 967, 281], "imagenet", 1000),
        (["n01440764", "espresso"], [1, 968], "imagenet", 1001),
        (["n01440764", "espresso"], [0, 967], None, 1000),
        (["n01443537", "Tinca tinca", "tench, Tinca tinca"], [0, 1, 1], ["n01443537 fish", "tench, Tinca tinca"], 2),
        (["n01440764", "n01443537"], [1, 0], ["goldfish", "tench"], 2),
        (["30", "50", "30"], [1, 0, 1], ["50", "30"], 2),
    ],
)
def test_a_list_may_have_names_and_synsets(listed, lines, answers, labels, classes):
    counts = counted(listed, lines, answers, labels, classes)
    assert (counts.top1, counts.shift) == (len(lines), None)


@pytest.mark.parametrize(
    ("line", "cause"), [("dgo", "no class 'dgo'. Is it 'dog'"), ("crane", "may be class 0 or 2"), (3, "count from 1")]
)
def test_a_class_that_cannot_be_found_is_named(listed, line, cause):
    with pytest.raises(InputError, match=f"line 1: .*{cause}"):
        counted(listed, [line], [0], ["crane", "dog", "crane"], 3)


TRUTH = list(range(3, 900, 23))


@pytest.mark.parametrize("by", [1, -1])
def test_a_shift_that_would_explain_the_result_is_found(listed, by):
    counts = counted(listed, [label + by for label in TRUTH], TRUTH, None, 1000)
    assert (counts.top1, counts.shift) == (0, (-by, len(TRUTH)))
    mended = counted(listed, [label + by for label in TRUTH], TRUTH, None, 1000, -by)
    assert (mended.top1, mended.shift) == (len(TRUTH), None)
    assert counted(listed, [label + by for label in TRUTH], TRUTH, None, 1000, 0).shift is None


def test_a_poor_or_biased_network_is_no_shift(listed):
    assert counted(listed, TRUTH, TRUTH[::-1], None, 1000).shift is None
    assert counted(listed, [0, 0, 0, 1], [1, 1, 1, 1], None, 3).shift is None


@pytest.mark.parametrize(("lines", "offset"), [(TRUTH, 1), ([0, *TRUTH], 1), ([label + 1 for label in TRUTH], 0)])
def test_a_background_class_is_allowed_for(listed, lines, offset):
    counts = counted(listed, lines, [label + offset for label in lines], None, 1001)
    assert (counts.top1, counts.top5, counts.offset, counts.shift) == (len(lines), len(lines), offset, None)
