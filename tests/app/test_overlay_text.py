import pytest

from app.overlay.content import Heading, TopFive, short_label
from app.overlay.drawing import Overlay
from engine import Prediction


class Typewriter:
    """A canvas whose letters are all as wide, and on which nothing may be cut."""

    def __init__(self):
        self.lines = []

    def fill(self, *_):
        pass

    outline = fill

    def text_width(self, text, font):
        return 0.6 * font.pixels * len(text)

    def text(self, rect, text, colour, font, align="left"):
        assert self.text_width(text, font) <= rect.width + 1, text
        self.lines.append(text)
        return self.text_width(text, font)


@pytest.mark.parametrize(
    "label", ["cat", "tiger, asleep", "a t-shirt, size 42", "W" * 70, "a person who is holding up a badge " * 4]
)
def test_the_winning_label_is_never_cut(label):
    canvas, top = Typewriter(), TopFive([Prediction(0, label, 1.0)], Heading(""))
    Overlay(1366, 768, 27, presenting=True, named=True).draw_top(canvas, top)
    assert "".join(canvas.lines).replace(" ", "") == "100.0%" + label.replace(" ", "")


def test_only_imagenets_synonyms_are_left_out():
    assert [short_label(label) for label in ("tench, Tinca tinca", "Smith, Ann")] == ["tench", "Smith, Ann"]
