"""The picture, with zoom, pan and the choice of a region."""

from collections.abc import Sequence
from time import perf_counter

from PySide6.QtCore import QEvent, QPointF, QRectF, Qt
from PySide6.QtGui import (
    QColor,
    QHelpEvent,
    QImage,
    QMouseEvent,
    QPainter,
    QPaintEvent,
    QPen,
    QRegion,
    QResizeEvent,
    QTransform,
    QWheelEvent,
)
from PySide6.QtWidgets import QToolTip, QWidget

from app import colours
from app.messages import Answer
from app.pipeline import Change, Result
from app.sources.base import Frame
from app.sources.cameras import Camera
from app.ui.overlay import Overlay
from app.ui.parts import fitted, image_of, milliseconds, percent, rounded, sized, tip, write
from app.ui.state import Selection, State
from app.ui.theme import Role, colour, faded

MOST_ZOOM = 64
_SMALLEST_DRAG = 8


class PictureView(QWidget):
    def __init__(self, state: State) -> None:
        super().__init__()
        self._state = state
        self.overlay = Overlay(state)
        self.mirrored = False
        self.zoom = 1.0
        self._centre = QPointF(0.5, 0.5)
        """The point of the picture in the middle of the view, in fractions of its sides as they are shown."""
        self._pressed: QPointF | None = None
        self._pointer = QPointF()
        self._panning = False
        self._heat: tuple[Answer, QImage] | None = None
        self._marks: object = None
        self._source: object = None
        self._size: tuple[int, int] | None = None
        self.setAccessibleName("Picture and top five")
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setMouseTracking(True)
        self.setMinimumSize(360, 250)
        state.changed.connect(self._follow)
        state.measured.connect(self._measure)
        state.selected.connect(self._update_panels)

    def set_presenting(self, presenting: bool) -> None:
        self.overlay.presenting = presenting
        self.overlay.arrange(QRectF(self.rect()))
        self.update()

    def set_mirrored(self, mirrored: bool) -> None:
        self.mirrored = mirrored
        if isinstance(self._state.pipeline.source, Camera):
            self._state.settings.mirror_camera = mirrored
        self.update()

    def zoom_by(self, factor: float, about: QPointF | None = None) -> None:
        """The point of the picture under `about` stays where it is."""
        if (frame := self._state.pipeline.frame) is None:
            return
        middle, before = QRectF(self.rect()).center(), self.zoom
        self.zoom = min(max(before * factor, 1), MOST_ZOOM)
        self._pan(frame, (middle - (about or middle)) * (self.zoom / before - 1))

    def fit(self) -> None:
        self.zoom, self._centre = 1.0, QPointF(0.5, 0.5)
        self.update()

    def toggle_heat(self, place: int) -> None:
        """Of the class in that place of the top five."""
        pipeline = self._state.pipeline
        if (result := pipeline.result) and place < len(result.top):
            index = result.top[place].index
            self._state.ask(heat=None if pipeline.request.heat == index else index)

    def placement(self, frame: Frame) -> QTransform:
        """From the frame's pixels to the widget's."""
        box, (width, height) = self._box(frame), frame.size
        across, left = (-box.width(), box.right()) if self.mirrored else (box.width(), box.left())
        return QTransform(across / width, 0, 0, box.height() / height, left, box.top())

    def paintEvent(self, event: QPaintEvent) -> None:
        start, pipeline = perf_counter(), self._state.pipeline
        result, frame = pipeline.result, pipeline.frame
        with QPainter(self) as painter:
            bare = event.region()
            if frame is not None:
                bare = bare.subtracted(QRegion(self._box(frame).toRect().adjusted(2, 2, -2, -2)))
            _fill(painter, bare, QColor("black") if self.overlay.presenting else colour(Role.Shadow))
            if frame is not None:
                self._paint_picture(painter, frame, result)
                if pipeline.problem:
                    painter.fillRect(self._box(frame), QColor(0, 0, 0, 150))
            self.overlay.paint(painter, self.font(), result)
        if frame is not None and self.isVisible():
            self._state.meter.painted(frame, result, (perf_counter() - start) * 1e3)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.overlay.arrange(QRectF(self.rect()))

    def wheelEvent(self, event: QWheelEvent) -> None:
        self.zoom_by(1.0018 ** event.angleDelta().y(), event.position())

    def mousePressEvent(self, event: QMouseEvent) -> None:
        point, profile = event.position(), self._state.profile
        shifted = bool(event.modifiers() & Qt.KeyboardModifier.ShiftModifier)
        self._panning = shifted or event.button() != Qt.MouseButton.LeftButton
        if not self._panning and (place := self.overlay.class_at(point)) is not None:
            self.toggle_heat(place)
        elif not self._panning and profile and (step := self._step_at(point)) is not None:
            self._state.select(Selection(profile.steps[step].name))
        else:
            self._pressed = self._pointer = point

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        point, frame = event.position(), self._state.pipeline.frame
        if self._pressed is not None and frame is not None:
            self._pan(frame, point - self._pointer if self._panning else QPointF())
            self._pointer = point
            return
        self._hover(self.overlay.class_at(point))
        active = self.overlay.hovered is not None or self._step_at(point) is not None
        self.setCursor(Qt.CursorShape.PointingHandCursor if active else Qt.CursorShape.CrossCursor)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self._pointer = event.position()
        dragged, self._pressed, frame = self._dragged(), None, self._state.pipeline.frame
        if dragged is not None and frame is not None:
            box = self.placement(frame).inverted()[0].mapRect(dragged).toRect()
            box &= QRectF(0, 0, *frame.size).toRect()
            usable = min(dragged.width(), dragged.height()) >= _SMALLEST_DRAG and not box.isEmpty()
            self._state.ask(region=(box.left(), box.top(), box.right() + 1, box.bottom() + 1) if usable else None)
        self.update()

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        if self.overlay.class_at(event.position()) is None:
            self.fit()
        else:
            self.mousePressEvent(event)

    def leaveEvent(self, event: QEvent) -> None:
        self._hover(None)

    def event(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.ToolTip and isinstance(event, QHelpEvent):
            QToolTip.showText(event.globalPos(), tip(self.hint_at(QPointF(event.pos()))), self)
            return True
        return super().event(event)

    def hint_at(self, point: QPointF) -> str:
        result, profile = self._state.pipeline.result, self._state.profile
        if result and (place := self.overlay.class_at(point)) is not None:
            index, label, score = result.top[place]
            return f"{label}\nClass {index}, {percent(score)}\nClick for its heat map."
        if profile and (step := self._step_at(point)) is not None:
            node = profile.nodes[step]
            return f"{node.name}\n{node.type}, {milliseconds(node.ms)}"
        return ""

    def _step_at(self, point: QPointF) -> int | None:
        step = self.overlay.step_at(point)
        return step if step is not None and step < len(self._state.profile or ()) else None

    def _hover(self, place: int | None) -> None:
        if place != self.overlay.hovered:
            self.overlay.hovered = place
            self._update_panels()

    def _dragged(self) -> QRectF | None:
        return None if self._pressed is None or self._panning else QRectF(self._pressed, self._pointer).normalized()

    def _box(self, frame: Frame) -> QRectF:
        """Where the whole picture lies. It leaves no gap at an edge that it could cover."""
        area = QRectF(self.rect())
        size = fitted(*frame.size, area).size() * self.zoom

        def start(room: float, side: float, centre: float) -> float:
            return (room - side) / 2 if side <= room else min(max(room / 2 - centre * side, room - side), 0)

        left, top = (
            start(area.width(), size.width(), self._centre.x()),
            start(area.height(), size.height(), self._centre.y()),
        )
        return QRectF(QPointF(left, top), size)

    def _pan(self, frame: Frame, by: QPointF) -> None:
        size = self._box(frame).size()
        self._centre -= QPointF(by.x() / size.width(), by.y() / size.height())
        box = self._box(frame)
        offset = QRectF(self.rect()).center() - box.topLeft()
        self._centre = QPointF(offset.x() / box.width(), offset.y() / box.height())
        self.update()

    def _follow(self, change: Change) -> None:
        pipeline = self._state.pipeline
        source, frame, result = pipeline.source, pipeline.frame, pipeline.result
        if source is not self._source:
            self._source, self._size = source, None
            self.mirrored = isinstance(source, Camera) and self._state.settings.mirror_camera
        if Change.FRAME in change and frame and source and not (source.moves and frame.size == self._size):
            self._size = frame.size
            self.fit()
        # Most answers change only the two panels, and scaling the whole picture again would double the cost.
        marks = result and (result.answer.crop, result.answer if result.answer.heat is not None else None)
        whole = Change.FRAME | Change.SOURCE | Change.NETWORK | Change.REQUEST
        if change & (whole if result else whole | Change.TASKS) or marks != self._marks:
            self.update()
        elif Change.RESULT in change:
            self.update(self.overlay.top_box.toAlignedRect())
        self._marks = marks

    def _measure(self) -> None:
        result = self._state.pipeline.result
        self.overlay.measure()
        self.setAccessibleDescription(
            ", ".join(f"{p.label} {percent(p.score)}" for p in (result.top if result else ()))
        )
        self._update_panels()

    def _update_panels(self) -> None:
        for box in (self.overlay.top_box, self.overlay.strip_box):
            self.update(box.toAlignedRect())

    def _paint_picture(self, painter: QPainter, frame: Frame, result: Result | None) -> None:
        placement, whole = self.placement(frame), QRectF(0, 0, *frame.size)
        wanted = self._box(frame).width() * self.devicePixelRatioF()
        view = next((view for view in reversed(frame.views) if view.shape[1] >= wanted), frame.views[0])
        painter.setTransform(placement)
        # Far enough in, the pixels themselves are what one came to see.
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, self.zoom == 1 or wanted < 6 * view.shape[1])
        painter.drawImage(whole, image_of(view, QImage.Format.Format_RGB32))
        if result is not None and result.answer.heat is not None:
            if self._heat is None or self._heat[0] is not result.answer:
                layer = image_of(colours.heat_layer(result.answer.heat), QImage.Format.Format_RGBA8888)
                self._heat = result.answer, layer.convertToFormat(QImage.Format.Format_ARGB32_Premultiplied)
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
            painter.drawImage(_rectangle(result.answer.crop), self._heat[1])
        painter.resetTransform()
        region = self._state.pipeline.request.region
        if chosen := self._dragged() or (region and placement.mapRect(_rectangle(region))):
            around = QRegion(self._box(frame).toRect()).subtracted(QRegion(chosen.toRect()))
            _fill(painter, around, QColor(0, 0, 0, 130))
            _outline(painter, chosen, QColor(colours.ACCENT), 2)
        if result is not None:
            self._paint_crop(painter, placement.mapRect(_rectangle(result.answer.crop)), result)

    def _paint_crop(self, painter: QPainter, box: QRectF, result: Result) -> None:
        heat, caption = result.request.heat, "What the network sees"
        if heat is not None and result.answer.heat is not None:
            label = result.loaded.outline.labels[heat]
            caption = f"Why {label}" if result.answer.heat.any() else f"Nothing here speaks for {label}"
        elif not self._state.settings.show_crop:
            return
        _outline(painter, box.adjusted(-1, -1, 1, 1), QColor(0, 0, 0, 70), 1)
        _outline(painter, box, faded("white", 190), 1)
        size = self.overlay.rows[-1].height() * (0.3 if self.overlay.presenting else 0.43)
        painter.setFont(sized(self.font(), size))
        width = painter.fontMetrics().horizontalAdvance(caption[:80]) + size * 1.2
        tag = QRectF(box.right() - width - 5, max(box.top(), 0) + 5, width, size * 1.8)
        if width + 10 < box.width() and not tag.intersects(self.overlay.top_box):
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            rounded(painter, tag, QColor(13, 15, 21, 170), size / 3)
            write(painter, tag, caption, "white", Qt.AlignmentFlag.AlignCenter)


def _rectangle(edges: Sequence[float]) -> QRectF:
    return QRectF(QPointF(edges[0], edges[1]), QPointF(edges[2], edges[3]))


def _fill(painter: QPainter, region: QRegion, tone: QColor) -> None:
    painter.save()
    painter.setClipRegion(region)
    painter.fillRect(region.boundingRect(), tone)
    painter.restore()


def _outline(painter: QPainter, box: QRectF, tone: QColor, width: int) -> None:
    painter.setPen(QPen(tone, width))
    painter.setBrush(Qt.BrushStyle.NoBrush)
    painter.drawRect(box.toRect())
