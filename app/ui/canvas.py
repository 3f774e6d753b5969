"""The overlay's canvas on a QPainter."""

from functools import cache

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QFont, QPainter, QPen

from app.overlay.canvas import Align, Colour, Font, Rect
from app.ui.parts import CENTRE, LEFT, RIGHT, rounded, sized, write

_ALIGNMENTS = {"left": LEFT, "centre": CENTRE, "right": RIGHT}
_ELIDE_MIDDLE, _ELIDE_RIGHT = Qt.TextElideMode.ElideMiddle, Qt.TextElideMode.ElideRight


class QtCanvas:
    def __init__(self, painter: QPainter, font: QFont) -> None:
        self._painter, self._font = painter, font
        self._current: Font | None = None
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)

    def fill(self, rect: Rect, colour: Colour, radius: float = 0) -> None:
        if radius > 0:
            rounded(self._painter, QRectF(*rect), _qcolor(colour), radius)
        else:
            self._painter.fillRect(int(rect.left), int(rect.top), int(rect.width), int(rect.height), _qcolor(colour))

    def outline(self, rect: Rect, colour: Colour, radius: float = 0) -> None:
        self._painter.setPen(QPen(_qcolor(colour), 1))
        self._painter.setBrush(Qt.BrushStyle.NoBrush)
        self._painter.drawRoundedRect(QRectF(QRectF(*rect).toRect()).adjusted(0.5, 0.5, -0.5, -0.5), radius, radius)

    def text(
        self, rect: Rect, text: str, colour: Colour, font: Font, align: Align = "left", *, elide_middle: bool = False
    ) -> float:
        self._set(font)
        elide = _ELIDE_MIDDLE if elide_middle else _ELIDE_RIGHT
        return write(self._painter, QRectF(*rect), text, _qcolor(colour), _ALIGNMENTS[align], elide)

    def text_width(self, text: str, font: Font) -> float:
        self._set(font)
        return self._painter.fontMetrics().horizontalAdvance(text)

    def _set(self, font: Font) -> None:
        if font != self._current:
            self._painter.setFont(sized(self._font, font.pixels, bold=font.bold))
            self._current = font


@cache
def _qcolor(colour: Colour) -> QColor:
    return QColor(*colour)


def rect_of(box: QRectF) -> Rect:
    return Rect(box.left(), box.top(), box.width(), box.height())
