"""The overlay's canvas on a QPainter."""

from functools import cache

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QFont, QPainter, QPen

from app.overlay.canvas import Align, Colour, Font, Rect
from app.ui.parts import CENTRE, LEFT, RIGHT, rounded, sized, write

_ALIGNMENTS = {"left": LEFT, "centre": CENTRE, "right": RIGHT}


class QtCanvas:
    def __init__(self, painter: QPainter, font: QFont) -> None:
        self._painter, self._font = painter, font

    def fill(self, rect: Rect, colour: Colour, radius: float = 0) -> None:
        self._painter.setRenderHint(QPainter.RenderHint.Antialiasing, radius > 0)
        if radius > 0:
            rounded(self._painter, QRectF(*rect), _qcolor(colour), radius)
        else:
            self._painter.fillRect(QRectF(*rect), _qcolor(colour))

    def outline(self, rect: Rect, colour: Colour, radius: float = 0) -> None:
        self._painter.setRenderHint(QPainter.RenderHint.Antialiasing, radius > 0)
        self._painter.setPen(QPen(_qcolor(colour), 1))
        self._painter.setBrush(Qt.BrushStyle.NoBrush)
        pixels = QRectF(*rect).toRect()
        if radius > 0:
            self._painter.drawRoundedRect(QRectF(pixels).adjusted(0.5, 0.5, -0.5, -0.5), radius, radius)
        else:
            self._painter.drawRect(pixels)

    def text(
        self, rect: Rect, text: str, colour: Colour, font: Font, align: Align = "left", *, elide_middle: bool = False
    ) -> float:
        self._painter.setFont(sized(self._font, font.pixels, bold=font.bold))
        elide = Qt.TextElideMode.ElideMiddle if elide_middle else Qt.TextElideMode.ElideRight
        return write(self._painter, QRectF(*rect), text, _qcolor(colour), _ALIGNMENTS[align], elide)

    def text_width(self, text: str, font: Font) -> float:
        self._painter.setFont(sized(self._font, font.pixels, bold=font.bold))
        return self._painter.fontMetrics().horizontalAdvance(text)


@cache
def _qcolor(colour: Colour) -> QColor:
    return QColor(*colour)


def rect_of(box: QRectF) -> Rect:
    return Rect(box.left(), box.top(), box.width(), box.height())
