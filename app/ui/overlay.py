"""What is drawn over the picture: the top five, the strip of node times, and why there may be neither."""

from bisect import bisect_right
from itertools import accumulate

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QFont, QPainter, QPen

from app import colours
from app.pipeline import Result
from app.sources.live import Live
from app.ui.parts import CENTRE, RIGHT, lines, milliseconds, percent, rounded, sentence, sized, write
from app.ui.state import State
from app.ui.theme import faded

_PANEL = QColor(13, 15, 21, 220)
_WHITE, _GREY, _RED, _GREEN = "#ffffff", "#b4bccb", "#ff7b7b", "#5fd68a"
_LATE = 2.0
"""Seconds by which a prediction may trail the picture and still count as live."""


class Overlay:
    """Everything is measured in `unit`, the height of ordinary text, so one layout serves a desk and a hall."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.presenting = False
        self.hovered: int | None = None
        """The place of the class under the pointer."""
        self.top_box = self.strip_box = self._area = self._bar = QRectF()
        self.rows: list[QRectF] = []
        self._ends: list[float] = []
        self._unit = 13.0
        self._rates = ""

    def arrange(self, area: QRectF) -> None:
        width, height = area.width(), area.height()
        small = min(max(min(width / 62, height / 44), 12), 18)
        unit = self._unit = min(width / 50, height / 28) if self.presenting else small
        self._area, edge = area, 0.9 * (unit if self.presenting else small)
        left, top, wide = edge + 0.9 * unit, edge + 2.1 * unit, (18 if self.presenting else 16.5) * unit
        heights = [3.0, *[2.05] * 4] if self.presenting else [2.6, *[2.05] * 4]
        tops = list(accumulate(heights, initial=0.0))
        self.rows = [QRectF(left, top + y * unit, wide, high * unit) for y, high in zip(tops, heights, strict=False)]
        self.top_box = QRectF(edge, edge, wide + 1.8 * unit, (tops[-1] + 2.7) * unit)
        unit = self._strip_unit()
        self.strip_box = QRectF(edge, height - edge - 3.9 * unit, width - 2 * edge, 3.9 * unit)
        self._bar = self.strip_box.adjusted(0.8 * unit, 2.15 * unit, -0.8 * unit, -0.7 * unit)

    def measure(self) -> None:
        """Take new figures for the strip."""
        drawn, classified, latency = self._state.meter.rates()
        also = "" if classified > drawn * 0.93 else f", {classified:.0f} classified"
        self._rates = f"{drawn:.0f} fps{also} · {latency:.0f} ms latency" if drawn else ""

    def class_at(self, point: QPointF) -> int | None:
        result = self._state.pipeline.result
        rows = self.rows[: len(result.top)] if result else ()
        return next((place for place, box in enumerate(rows) if box.contains(point)), None)

    def step_at(self, point: QPointF) -> int | None:
        if not self._bar.adjusted(0, -4, 0, 8).contains(point):
            return None
        place = bisect_right(self._ends, point.x())
        return place if place < len(self._ends) else None

    def step_centre(self, place: int) -> QPointF:
        return QPointF(
            ((self._ends[place - 1] if place else self._bar.left()) + self._ends[place]) / 2, self._bar.center().y()
        )

    def paint(self, painter: QPainter, font: QFont, result: Result | None) -> None:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        pipeline = self._state.pipeline
        self._ends = []
        if result is not None:
            self._paint_top(painter, font, result)
            if self._state.settings.show_strip:
                self._paint_strip(painter, font)
        elif notice := self.notice():
            self._paint_notice(painter, font, notice, colours.WARNING if pipeline.problem else _GREY)

    def notice(self) -> str:
        """Why there is no prediction."""
        pipeline = self._state.pipeline
        if problem := pipeline.problem:
            return sentence(problem)
        if pipeline.source is None:
            return "Drop a picture, a folder or a video here."
        if pipeline.frame is None:
            return f"Opening {pipeline.source.name}…"
        if pipeline.loaded is None and (task := self._state.current_task()):
            text, done, total = task.progress
            return f"{text}… {done / total:.0%}" if total else f"{text}…"
        if pipeline.loaded is None:
            return "No network is loaded. Choose one above."
        return ""

    def verdict(self, result: Result) -> tuple[str, str]:
        """The heading of the top five, and its colour."""
        frame = self._state.pipeline.frame
        if result.loaded.outline.meaningless:
            return "Meaningless: Dummy in place", _RED
        if frame and result.steadied and frame.captured - result.frame.captured > _LATE:
            return f"{frame.captured - result.frame.captured:.0f} s behind", _RED
        if self.presenting and self._state.pipeline.loading:  # The status bar is out of sight.
            return f"Next: {self._state.pipeline.wanted.title}…", _GREY
        if result.unsure:
            return "Not sure", colours.WARNING
        return ("In the region" if result.request.region else result.loaded.setup.title), _GREY

    def _strip_unit(self) -> float:
        return self._unit * 0.62 if self.presenting else self._unit

    def _paint_top(self, painter: QPainter, font: QFont, result: Result) -> None:
        unit, rows = self._unit, self.rows[: len(result.top)]
        box = QRectF(self.top_box)
        box.setBottom(rows[-1].bottom() + 0.6 * unit)
        _panel(painter, box, unit, faded(_WHITE, 28))
        heading, tone = self.verdict(result)
        line = QRectF(rows[0].left(), box.top() + 0.5 * unit, rows[0].width(), 1.5 * unit)
        painter.setFont(sized(font, 0.8 * unit, bold=True))
        source = self._state.pipeline.source
        if source and source.moves and tone != _RED:
            live = isinstance(source, Live)
            word = ("FROZEN" if live else "PAUSED") if source.paused else "● LIVE" if live else ""
            line.setWidth(line.width() - write(painter, line, word, _GREY if source.paused else _GREEN, RIGHT) - unit)
        painter.setFont(sized(font, 0.88 * unit, bold=tone != _GREY))
        write(painter, line, heading, tone)
        for place, (prediction, row) in enumerate(zip(result.top, rows, strict=True)):
            hot = prediction.index == result.request.heat
            if hot or place == self.hovered:
                shade = row.adjusted(-0.45 * unit, 0, 0.45 * unit, 0.1 * unit)
                rounded(painter, shade, faded(_WHITE, 42 if hot else 22), 0.4 * unit)
            leads = place == 0 and tone == _GREY
            text = row.adjusted(0, 0, 0, -0.45 * unit)
            size = (1.5 if self.presenting else 1.25) if place == 0 else 1
            painter.setFont(sized(font, min(size, 1.25) * unit))
            score = percent(prediction.score)
            if result.steadied and prediction.score == prediction.score:
                score = f"{prediction.score:.0%}"  # A tenth of a percent would only flicker.
            taken = write(painter, text, score, _WHITE if leads else _GREY, RIGHT) + 0.6 * unit
            label, text = prediction.label.split(", ")[0], text.adjusted(0, 0, -taken, 0)
            painter.setFont(sized(font, size * unit, bold=leads))
            if (need := painter.fontMetrics().horizontalAdvance(label[:99])) > text.width():
                painter.setFont(sized(font, max(size * text.width() / need - 0.05, 0.9) * unit, bold=leads))
            write(painter, text, label, _GREY if tone == _RED else _WHITE)
            bar = QRectF(row.left(), row.bottom() - 0.5 * unit, row.width(), 0.3 * unit)
            rounded(painter, bar, faded(_WHITE, 36), 0.15 * unit)
            if prediction.score > 0:
                bar.setWidth(max(bar.width() * min(prediction.score, 1), bar.height()))
                fill = "#f48220" if hot else colours.ACCENT if tone == _GREY else "#8791a3"
                rounded(painter, bar, fill, 0.15 * unit)

    def _paint_strip(self, painter: QPainter, font: QFont) -> None:
        state, unit, bar = self._state, self._strip_unit(), self._bar
        profile, source = state.profile, state.pipeline.source
        if profile is None:
            return
        _panel(painter, self.strip_box, unit, faded(_WHITE, 28))
        times = profile.ms.clip(0)
        self._ends = (bar.left() + times.cumsum() * bar.width() / max(profile.total_ms, times.sum())).tolist()
        line = QRectF(bar.left(), self.strip_box.top() + 0.35 * unit, bar.width(), 1.6 * unit)
        painter.setFont(sized(font, unit, bold=True))
        line.setLeft(line.left() + write(painter, line, milliseconds(profile.total_ms), _WHITE) + unit)
        painter.setFont(sized(font, 0.92 * unit))
        if source and source.moving:
            line.setWidth(line.width() - write(painter, line, self._rates, _WHITE, RIGHT) - unit)
        chosen = state.selected_steps()
        named = chosen or [int(times.argmax())]
        name = state.selection.name if chosen and state.selection else f"slowest: {profile.steps[named[0]].name}"
        write(painter, line, f"{name} · {milliseconds(times[named].sum())}", _GREY, cut=Qt.TextElideMode.ElideMiddle)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
        left, marked = round(bar.left()), set(chosen)
        top, height = round(bar.top()), round(bar.height())
        rest = round(self._ends[-1])  # What is left of the bar is the overhead.
        painter.fillRect(rest, top, round(bar.right()) - rest, height, faded(_WHITE, 36))
        for place, end in enumerate(map(round, self._ends)):
            if end > left:
                fill = faded(colours.of_type(profile.steps[place].type), 255 if place in marked or not marked else 90)
                painter.fillRect(left, top, end - left - (end - left > 2), height, fill)
                left = end
        left = round(self._ends[named[0] - 1] if named[0] else bar.left())
        painter.fillRect(left, top + height + 2, max(round(self._ends[named[-1]]) - left - 1, 2), 2, _WHITE)

    def _paint_notice(self, painter: QPainter, font: QFont, text: str, tone: str) -> None:
        unit, text = self._unit, lines(text[:600])
        painter.setFont(sized(font, 1.1 * unit))
        room = QRectF(0, 0, min(self._area.width() - 6 * unit, 36 * unit), self._area.height())
        flags = CENTRE.value | Qt.TextFlag.TextWordWrap.value
        if painter.boundingRect(room, flags, text).width() > room.width():
            flags = CENTRE.value | Qt.TextFlag.TextWrapAnywhere.value
        box = painter.boundingRect(room, flags, text).adjusted(-1, 0, 1, 0)
        box.moveCenter(self._area.center())
        _panel(painter, box.adjusted(-1.4 * unit, -unit, 1.4 * unit, unit), unit, faded(tone, 150))
        painter.setPen(QColor(_WHITE))
        painter.drawText(box, flags, text)


def _panel(painter: QPainter, box: QRectF, unit: float, edge: QColor) -> None:
    painter.setPen(QPen(edge, 1))
    painter.setBrush(_PANEL)
    painter.drawRoundedRect(QRectF(box.toRect()).adjusted(0.5, 0.5, -0.5, -0.5), 0.7 * unit, 0.7 * unit)
