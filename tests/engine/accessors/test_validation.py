import numpy as np
import pytest
from PIL import Image

from engine import InputError, Options, Session, Stream
from engine.accessors import ValidationInputAccessor, ValidationOutputAccessor, get_output_accessor
from engine.accessors.validation import read_list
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
    ],
)
def test_lists_as_people_save_them(listed, text):
    assert [entry[1:] for entry in read_list(listed(text))] == [("a.png", 0), ("my photo 2.png", 11), ("c.png", 7)]


@pytest.mark.parametrize("line", ["b.png", "b.png cat", "b.png -1", "b.png 1.5", "17", "b" * 5000 + " 1"], ids=len)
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
