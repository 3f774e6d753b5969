"""The exact input, and any node's feature maps."""

import numpy as np
from PySide6.QtCore import QRectF, QSize, Qt
from PySide6.QtGui import QImage, QPainter, QPaintEvent, QResizeEvent
from PySide6.QtWidgets import QListView, QWidget

from app.model.messages import TensorView
from app.model.snapshot import Change, Selection
from app.overlay import colours
from app.ui.choosers import Chooser
from app.ui.panels.base import Panel
from app.ui.parts import Text, column, describe, fitted, image_of, row, shape_text
from app.ui.state import State
from app.ui.tiles import Tiles
from engine.tensor import Array

_RAMP = [0xFF000000 | r << 16 | g << 8 | b for r, g, b in colours.ramp(np.linspace(0, 1, 256)).tolist()]


class TensorsPanel(Panel):
    """Shows the selected node's result, or with none selected the network's input."""

    def __init__(self, state: State) -> None:
        super().__init__(state, "Tensors")
        self.view: TensorView | None = None
        self.node = Chooser("Node", "The node whose result is shown", 12, self._choose)
        self.whole, self.channel = Text(wrap=True), Text(muted=True, wrap=True)
        self.large, self.tiles = _Large(), _Maps()
        self._exact: str | None = None
        """A node that was chosen by name. For a row of the table, what is shown comes after all that is fused in."""
        self._asked: str | None = None
        self._splits = False
        self._offered: object = None
        facts = column(self.whole, self.channel, QWidget(), 1, spacing=8)
        top = column(self.node, row(self.large, facts, 1, spacing=12), margin=8, spacing=8)
        self.setLayout(column(top, self.tiles, 1, spacing=0))
        self.tiles.selectionModel().currentChanged.connect(self._show_channel)
        state.changed.connect(self._follow)

    def set_seen(self, seen: bool) -> None:
        super().set_seen(seen)
        if not seen and self._asked is not None and not self.state.model.closed:
            self._asked = None
            self.state.model.ask(tensor=None)
            if self._splits:  # A tap inside a fused step slows it, so it is removed when the panel is hidden.
                self._splits = False
                self.state.model.change(taps=())

    def refresh(self) -> None:
        state = self.state
        if state.snapshot.network is None:
            return
        info, steps = state.snapshot.network.info, state.snapshot.selected_steps()
        name = info.steps[steps[-1]].output if steps else info.input_name
        if state.snapshot.selection and state.snapshot.selection.name == self._exact:
            name = state.snapshot.selection.name
        if name not in info.nodes or not info.nodes[name].shape:
            name = info.input_name
        if self._offered != (info, name):
            self._offered = info, name
            inner = [n for n, node in info.nodes.items() if node.shape and (n == name or not node.marker)]
            entries = [(n, n, "") for n in inner if n != info.input_name]
            self.node.offer([("The network's input", info.input_name, ""), *entries], name)
        kept = (info.input_name, info.features, *state.snapshot.network.setup.taps)
        if name != self._asked and state.snapshot.network.setup.network == state.snapshot.wanted.network:
            self._asked = name
            state.model.ask(tensor=name)
            if name not in kept:
                self._splits = all(step.output != name for step in info.steps)
                state.model.change(taps=(name,))
        self._follow(Change.RESULT)

    def resizeEvent(self, event: QResizeEvent) -> None:
        side = min(self.width() - 190, self.height() * 2 // 5)
        self.large.setFixedSize(side, side)

    def _choose(self, name: str) -> None:
        self._exact = name
        self.state.select(Selection(name))
        self.refresh()

    def _follow(self, change: Change) -> None:
        if not (self.seen and Change.RESULT in change):
            return
        result = self.state.snapshot.result
        view = result.answer.tensor if result else None
        view = view if view and view.name == self._asked else None
        old, self.view = self.view, view
        self.tiles.levels = None if view is None else view.levels
        if (old and (old.name, old.shape)) != (view and (view.name, view.shape)):
            self.tiles.names.setStringList([f"Channel {place}" for place in range(len(view.levels) if view else 0)])
            if view and view.picture is None:  # The first channel is as likely as any to be dead.
                spread = np.nan_to_num(view.statistics[:, 2] - view.statistics[:, 0])
                self.tiles.setCurrentIndex(self.tiles.names.index(int(spread.argmax())))
        waiting = "Keeping this node's result…" if self.state.snapshot.loading else ""
        self.whole.say(f"{shape_text(view.shape)}\n{_figures(view.summary)}" if view else waiting)
        self.tiles.viewport().update()
        self._show_channel()

    def _show_channel(self) -> None:
        view, place = self.view, self.tiles.currentIndex().row()
        if view is None or place < 0:
            self.large.image = None if view is None or view.picture is None else image_of(view.picture).copy()
            self.channel.say("The picture after crop and resize. Its channels are below." if view else "")
        else:
            self.large.image = _coloured(view.levels[place])
            figures = f"Channel {place}\n{_figures(view.statistics[place].tolist())}"
            self.channel.say(figures if len(view.levels) > 1 else "")
        self.large.update()


def _figures(values: tuple[float, ...] | list[float]) -> str:
    return "\n".join(f"{name} {value:.4g}" for name, value in zip(("Minimum", "Mean", "Maximum"), values, strict=True))


def _coloured(levels: Array) -> QImage:
    image = image_of(levels, QImage.Format.Format_Indexed8).copy()
    image.setColorTable(_RAMP)
    return image


def _paint_fitted(painter: QPainter, image: QImage, box: QRectF) -> None:
    """Enlarged values stay square, so that what is seen is what was computed."""
    painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, image.width() > box.width())
    painter.drawImage(fitted(image.width(), image.height(), box), image)


class _Large(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.image: QImage | None = None
        describe(self, "The chosen map")

    def paintEvent(self, event: QPaintEvent) -> None:
        if self.image is not None:
            with QPainter(self) as painter:
                _paint_fitted(painter, self.image, QRectF(self.rect()))


class _Maps(Tiles):
    def __init__(self) -> None:
        super().__init__("Channels", QSize(66, 66))
        self.levels: Array | None = None
        self.setToolTip("Each channel from its own minimum (dark) to its maximum (light)")
        self.setWrapping(True)
        self.setViewportMargins(4, 4, 0, 0)
        self.setResizeMode(QListView.ResizeMode.Adjust)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)

    def paint_tile(self, painter: QPainter, box: QRectF, place: int) -> None:
        if self.levels is not None:
            _paint_fitted(painter, _coloured(self.levels[place]), box)
