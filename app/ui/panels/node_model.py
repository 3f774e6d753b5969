"""The node table's cells, and how they are painted."""

from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QObject, QPointF, QRectF, Qt
from PySide6.QtGui import QFont, QPainter
from PySide6.QtWidgets import QStyle, QStyledItemDelegate, QStyleOptionViewItem

from app.exports.report import size
from app.model.node_rows import COLUMNS, Row
from app.overlay import colours
from app.overlay.figures import milliseconds
from app.ui.parts import LEFT, RIGHT, TIMES, shape_text, tip, write
from app.ui.theme import Role, colour, faded
from app.ui.tiles import Index
from engine.profile import Step, beside

INDENT, MARK = 12, 22
"""In pixels: for each level, and before a name."""
NUMBERS = ("ms", "Share", "Spread", "Memory", "Weights", "GFLOP/s")
_HINTS = {
    "Node": "Click a heading to sort, and again to reverse. A third click restores the first order.",
    "ms": "In a typical one of the latest runs. A folded row has the time of all its repeats",
    "Share": "Of the whole frame",
    "Spread": "Milliseconds from the lower quartile of its runs to the upper",
    "dtype": "The type in which it computes",
    "Memory": "The tensor that it stores; for a group, the largest",
    "Weights": "As the file stores them",
    "GFLOP/s": "Operations by the node's definition, a multiply-add being two",
    "Fused in": "Nodes whose work this one's kernel does too",
}
_ROOT = QModelIndex()


class NodeModel(QAbstractTableModel):
    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.rows: list[Row] = []
        self.names: list[list[str]] = []
        """Each row's, as the lines in which it fits its column."""
        self.total_ms = self.slowest_ms = 1.0

    def show(self, rows: list[Row], total_ms: float) -> None:
        resized = len(rows) != len(self.rows)
        if resized:
            self.beginResetModel()
        self.rows, self.total_ms = rows, total_ms
        self.slowest_ms = max((row.ms for row in rows if row.step or not row.is_open), default=0) or 1.0
        if resized:
            self.endResetModel()
        elif rows:
            self.dataChanged.emit(self.index(0, 0), self.index(len(rows) - 1, len(COLUMNS) - 1))

    def text(self, row: Row, column: str) -> str:
        match column:
            case "Node":
                return f"{row.name}  {TIMES}{row.repeats}" if row.repeats > 1 else row.name
            case "ms" | "Spread":
                return f"{row.ms if column == 'ms' else row.spread_ms:.3f}"
            case "Share":
                return f"{row.ms / self.total_ms:.1%}"
            case "dtype":
                return row.dtype if "," not in row.dtype else "mixed"
            case "Memory" | "Weights":
                return str(size(row.output_bytes if column == "Memory" else row.weight_bytes))
            case "GFLOP/s":
                return f"{row.gflops:.1f}" if row.gflops else ""
        if (step := row.step) is None:
            return ""
        fused = ", ".join(beside(step.name, name) for name in step.fused)
        return {"Type": step.kind, "Fused in": fused, "Output": shape_text(step.shape), "Kernel": step.kernel}[column]

    def rowCount(self, parent: Index = _ROOT) -> int:
        return 0 if parent.isValid() else len(self.rows)

    def columnCount(self, parent: Index = _ROOT) -> int:
        return len(COLUMNS)

    def data(self, index: Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        row = self.rows[index.row()]
        if role == Qt.ItemDataRole.ToolTipRole:
            return tip(summary(row.step, row.ms / len(row.steps)) if row.step else " / ".join(row.key))
        return self.text(row, COLUMNS[index.column()]) if role == Qt.ItemDataRole.DisplayRole else None

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if orientation == Qt.Orientation.Vertical:
            return None
        name = COLUMNS[section]
        if role == Qt.ItemDataRole.TextAlignmentRole:
            return RIGHT if name in NUMBERS else LEFT
        if role == Qt.ItemDataRole.ToolTipRole:
            return _HINTS.get(name)
        return name if role == Qt.ItemDataRole.DisplayRole else None


def summary(step: Step, ms: float) -> str:
    """All that is known of a step, for where there is no room for the table's columns."""
    rate = f"{step.flops / ms / 1e6:.1f} GFLOP/s" if step.flops and ms > 0 else ""
    facts = step.kind, shape_text(step.shape), "" if step.on_host else step.dtype, milliseconds(ms), rate
    fused = f"\nFused in: {', '.join(step.fused)}" if step.fused else ""
    return f"{step.title}\n{' · '.join(filter(None, facts))}\nKernel: {step.kernel}{fused}"


def name_start(row: Row) -> int:
    return MARK + INDENT * (len(row.key) - 1)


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
        elif row.is_group and row.is_open:
            painter.fillRect(box, faded(colour(Role.AlternateBase), 255 // len(row.key)))
        box.adjust(name_start(row) if column == "Node" else 6, 0, 0 if column == "Node" else -6, 0)
        if column == "Node":
            self._paint_mark(painter, QPointF(box.left() - MARK / 2, box.center().y()), row)
        elif column == "Share" and (row.step or not row.is_open):
            bar = QRectF(box.left(), box.center().y() - 7, box.width(), 14)
            bar.setWidth(bar.width() * max(row.ms, 0) / model.slowest_ms)
            painter.fillRect(bar, faded(colours.of_type(row.step.type if row.step else ""), 85))
        if row.is_group and column in ("Node", "ms", "Share"):
            font = QFont(font)
            font.setWeight(QFont.Weight.DemiBold)
        painter.setFont(font)
        tone = colour(Role.Text if column in ("Node", "ms", "Share") else Role.PlaceholderText)
        if column != "Node":
            write(painter, box, model.text(row, column), tone, RIGHT if column in NUMBERS else LEFT)
            return
        name, height = model.names[index.row()], painter.fontMetrics().height()
        box.setTop(box.center().y() - len(name) * height / 2)
        box.setHeight(height)
        for place, line in enumerate(name):
            write(painter, box.translated(0, place * height), line, tone, LEFT, Qt.TextElideMode.ElideMiddle)

    def _paint_mark(self, painter: QPainter, at: QPointF, row: Row) -> None:
        if row.step:
            tones = colours.of_step(row.step)
            for band, tone in enumerate(tones):
                height = 10 / len(tones)
                painter.fillRect(QRectF(at.x() - 4, at.y() - 5 + band * height, 8, height), faded(tone, 255))
            return
        corners = ((-4, -2), (4, -2), (0, 3)) if row.is_open else ((-2, -4), (3, 0), (-2, 4))
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(colour(Role.PlaceholderText))
        painter.drawPolygon([at + QPointF(*corner) for corner in corners])
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
