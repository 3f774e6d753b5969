"""The window and an exported picture draw the overlay with the same code."""

import numpy as np
from PIL import Image
from PySide6.QtGui import QFont, QImage, QPainter

from app.exports.canvas import PillowCanvas
from app.exports.picture import write_picture
from app.overlay.canvas import Rect
from app.overlay.content import Strip, TopFive, heading
from app.overlay.drawing import Overlay
from app.ui.canvas import QtCanvas
from engine import Prediction
from engine.profile import RunProfile, Step

SIZE = 640, 480
TOP = [
    Prediction(index, f"<b>class {index}</b>, or so", score) for index, score in enumerate((0.4, 0.35, 0.2, 0.05, 0))
]
STEPS = [Step(kind, kind, (), kind, (1,), "", 0, "") for kind in ("Resize", "Convolution", "Pooling")]


def draw(canvas):
    overlay = Overlay(*SIZE, 13)
    overlay.draw_crop(canvas, Rect(300, 40, 300, 300), "What the network sees")
    overlay.draw_top(canvas, TopFive(TOP, heading("net", meaningless=False, unsure=True), heat_class=1))
    overlay.draw_strip(canvas, Strip(RunProfile(STEPS, np.array([0.5, 2, 1]), 4.0)))


def test_both_canvases_give_the_same_picture_but_for_the_glyphs(qapp):
    draw(PillowCanvas(exported := Image.new("RGB", SIZE, "grey"), 1))
    shown = QImage(*SIZE, QImage.Format.Format_RGBX8888)
    shown.fill("grey")
    with QPainter(shown) as painter:
        draw(QtCanvas(painter, QFont("DejaVu Sans")))
    window = np.frombuffer(shown.constBits(), np.uint8).reshape(*SIZE[::-1], 4)[..., :3].astype(int)
    drawn, apart = (np.abs(window - other).max(2) > 24 for other in (128, np.asarray(exported)))
    assert drawn.mean() > 0.2 and apart.sum() < 0.15 * drawn.sum()


def test_an_export_says_not_sure_as_the_window_does(tmp_path, monkeypatch):
    texts = []
    monkeypatch.setattr(PillowCanvas, "text", lambda canvas, rect, text, *rest, **named: texts.append(text) or 0)
    write_picture(tmp_path / "p.png", np.zeros((9, 9, 3), np.uint8), TOP, title="net")
    assert texts[:3] == ["Not sure", "40.0%", "<b>class 0</b>, or so"]
