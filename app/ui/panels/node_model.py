"""The node table's cells, and how they are painted."""

from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QObject, QPointF, QRectF, Qt
from PySide6.QtGui import QFont, QPainter
from PySide6.QtWidgets import QStyle, QStyledItemDelegate, QStyleOptionViewItem

from app.model.node_rows import COLUMNS, Row
from app.overlay import colours
from app.overlay.figures import milliseconds
from app.ui.parts import LEFT, RIGHT, rounded, shape_text, tip, write
from app.ui.theme import Role, colour, faded
from app.ui.tiles import Index

_NUMBERS = ("ms", "Share", "GFLOP/s")
_HINTS = {
    "Node": "Click a heading to sort, and again to reverse. A third click restores the running order.",
    "ms": "The median of the latest runs",
    "Share": "Of the whole frame",
    "GFLOP/s": "Operations by the node's definition, a multiply-add being two",
    "Fused in": "Nodes whose work this one's kernel does too",
}
_ROOT = QModelIndex()


class NodeModel(QAbstractTableModel):
    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.rows: list[Row] = []
        self.folded: set[str] = set()
        self.total_ms = self.slowest_ms = 1.0

    def show(self, rows: list[Row], total_ms: float) -> None:
        resized = len(rows) != len(self.rows)
        if resized:
            self.beginResetModel()
        self.rows, self.total_ms = rows, total_ms
        self.slowest_ms = max((row.ms for row in rows if row.step), default=0) or 1.0
        if resized:
            self.endResetModel()
        elif rows:
            self.dataChanged.emit(self.index(0, 0), self.index(len(rows) - 1, len(COLUMNS) - 1))

    def text(self, row: Row, column: str) -> str:
        step = row.step
        match column:
            case "Node":
                return row.name or "other"
            case "ms":
                return f"{row.ms:.3f}"
            case "Share":
                return f"{row.ms / self.total_ms:.1%}"
            case "GFLOP/s":
                return f"{row.gflops:.1f}" if row.flops else ""
            case "Output":
                return shape_text(row.shape)
            case "Fused in" if step:
                return ", ".join(name.removeprefix(step.name.rpartition(".")[0] + ".") for name in step.fused)
        if step is None:
            return ""
        return step.type if column == "Type" else step.kernel

    def rowCount(self, parent: Index = _ROOT) -> int:
        return 0 if parent.isValid() else len(self.rows)

    def columnCount(self, parent: Index = _ROOT) -> int:
        return len(COLUMNS)

    def data(self, index: Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        row = self.rows[index.row()]
        if role == Qt.ItemDataRole.ToolTipRole:
            return tip(summary(row.step.name, row) if row.step else "")
        return self.text(row, COLUMNS[index.column()]) if role == Qt.ItemDataRole.DisplayRole else None

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if orientation == Qt.Orientation.Vertical:
            return None
        name = COLUMNS[section]
        if role == Qt.ItemDataRole.TextAlignmentRole:
            return RIGHT if name in _NUMBERS else LEFT
        if role == Qt.ItemDataRole.ToolTipRole:
            return _HINTS.get(name)
        return name if role == Qt.ItemDataRole.DisplayRole else None


def summary(title: str, row: Row) -> str:
    """All that is known of a step, for where there is no room for the table's columns."""
    assert row.step is not None
    facts = [
        row.step.type,
        shape_text(row.shape),
        milliseconds(row.ms),
        f"{row.gflops:.1f} GFLOP/s" if row.flops else "",
    ]
    fused = f"\nFused in: {', '.join(row.step.fused)}" if row.step.fused else ""
    return f"{title}\n{' · '.join(filter(None, facts))}\nKernel: {row.step.kernel}{fused}"


class NodeDelegate(QStyledItemDelegate):
    """One call a cell, where Qt's own delegate would ask the model seven questions."""

    def __init__(self, model: NodeModel) -> None:
        super().__init__(model)
        self._model = model

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        model, column = self._model, COLUMNS[index.column()]
        row, box, font = model.rows[index.row()], QRectF(option.rect), option.font
        if option.state & QStyle.StateFlag.State_Selected:
            painter.fillRect(box, colour(Role.Highlight))
        elif row.step is None:
            painter.fillRect(box, colour(Role.AlternateBase))
        box.adjust(6, 0, -6, 0)
        if column == "Node":
            self._paint_mark(painter, QPointF(box.left() + 5, box.center().y()), row)
            box.adjust(16, 0, 6, 0)
        elif column == "Share" and row.step:
            bar = box.adjusted(0, 4, 0, -4)
            bar.setWidth(bar.width() * max(row.ms, 0) / model.slowest_ms)
            painter.fillRect(bar, faded(colours.of_type(row.step.type), 85))
        if row.step is None:
            font = QFont(font)
            font.setWeight(QFont.Weight.DemiBold)
        painter.setFont(font)
        tone = colour(Role.Text if column in ("Node", "ms", "Share") else Role.PlaceholderText)
        cut = Qt.TextElideMode.ElideMiddle if column == "Node" else Qt.TextElideMode.ElideRight
        write(painter, box, model.text(row, column), tone, RIGHT if column in _NUMBERS else LEFT, cut)

    def _paint_mark(self, painter: QPainter, at: QPointF, row: Row) -> None:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        if row.step:
            rounded(painter, QRectF(at.x() - 4, at.y() - 4, 8, 8), colours.of_type(row.step.type), 2)
        else:
            corners = ((-2, -4), (3, 0), (-2, 4)) if row.name in self._model.folded else ((-4, -2), (4, -2), (0, 3))
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(colour(Role.PlaceholderText))
            painter.drawPolygon([at + QPointF(*corner) for corner in corners])
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
