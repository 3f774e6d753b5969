"""The node table."""

from PySide6.QtCore import QModelIndex, Qt
from PySide6.QtGui import QAction, QCursor, QResizeEvent
from PySide6.QtWidgets import QHeaderView, QLineEdit, QPushButton, QTableView

from app.model.node_rows import COLUMNS, Arrangement
from app.model.snapshot import Selection
from app.ui.panels.base import Panel
from app.ui.panels.node_model import NodeDelegate, NodeModel
from app.ui.parts import Text, column, describe, row
from app.ui.state import State

_SAMPLES = (
    "blocks.10.0.conv_pwl", "00.000", "100.0% ", "GFLOP/s ", "DepthwiseConvolution", "bn1, act1, add, act",
    "1x1280x112x112", "x" * 26,
)  # fmt: skip
"""What each column must have room for."""


class NodesPanel(Panel):
    def __init__(self, state: State, node_actions: list[QAction]) -> None:
        super().__init__(state, "Node times")
        self.arrangement = Arrangement()
        self.model = NodeModel(self)
        self.search = QLineEdit(placeholderText="Search nodes", clearButtonEnabled=True)
        describe(self.search, "Search nodes", "By name, type, stage or kernel")
        self.grouped = QPushButton("By stage")
        self.grouped.setCheckable(True)
        self.grouped.setChecked(True)
        self.total = Text(muted=True)
        self.total.setToolTip("Overhead is the frame's median less its nodes' medians. It grows on a busy processor.")
        self.table = self._make_table()
        self.table.addActions(node_actions)
        self._shown: Selection | None = None
        self._following = False
        top, bottom = row(self.search, 1, self.grouped, margin=8), row(self.total, margin=7)
        self.setLayout(column(top, self.table, 1, bottom, spacing=0))
        self.search.textChanged.connect(self._rearrange)
        self.grouped.toggled.connect(self._rearrange)
        self.table.horizontalHeader().sectionClicked.connect(self.sort_by)
        self.table.selectionModel().currentRowChanged.connect(self._choose)
        self.table.doubleClicked.connect(self.fold)
        self.table.clicked.connect(self._fold_at_arrow)

    def refresh(self) -> None:
        profile, selection = self.state.snapshot.profile, self.state.snapshot.selection
        steps = [profile.steps[place] for place in self.state.snapshot.selected_steps()] if profile else []
        wanted = None
        if steps and selection is not None:
            wanted = selection if selection.is_stage else Selection(steps[0].name)
        moved = wanted is not None and selection != self._shown
        if moved and wanted is not None and not wanted.is_stage:
            self.model.folded -= {steps[0].stage}
        rows = self.arrangement.rows(profile, self.model.folded) if profile else []
        if self.table.underMouse() and not moved:  # Rows do not change places under the pointer.
            places = {(row.name, not row.step): place for place, row in enumerate(self.model.rows)}
            if places.keys() == {(row.name, not row.step) for row in rows}:
                rows.sort(key=lambda row: places[row.name, not row.step])
        self._following, self._shown = True, selection
        self.model.show(rows, profile.total_ms if profile else 1)
        place = next((place for place, row in enumerate(rows) if (row.name, not row.step) == wanted), -1)
        if place != self.table.currentIndex().row():
            self.table.setAutoScroll(moved)
            self.table.setCurrentIndex(self.model.index(place, 0))
            self.table.setAutoScroll(True)
        self._following = False
        if profile is None:
            self.total.say("")
            return
        nodes, total = round(float(profile.ms.sum()), 3), round(profile.total_ms, 3)
        self.total.say(f"Nodes {nodes:.3f} + overhead {total - nodes:.3f} = {total:.3f} ms")

    def start_search(self) -> None:
        self.search.setFocus()
        self.search.selectAll()

    def sort_by(self, section: int) -> None:
        """Numbers start with the largest. The third click restores the running order."""
        how, name = self.arrangement, COLUMNS[section]
        first = name in ("ms", "Share", "GFLOP/s", "Output")
        if how.order == name:
            how.order, how.descending = name if how.descending == first else None, not how.descending
        else:
            how.order, how.descending = name, first
        direction = Qt.SortOrder.DescendingOrder if how.descending else Qt.SortOrder.AscendingOrder
        self.table.horizontalHeader().setSortIndicator(section if how.order else -1, direction)
        self._rearrange()

    def fold(self, index: QModelIndex) -> None:
        if (chosen := self.model.rows[index.row()]).step is None:
            self.model.folded ^= {chosen.name}
            self.refresh()

    def resizeEvent(self, event: QResizeEvent) -> None:
        """The names take what is left beside the columns that fit whole."""
        room = self.width() - 12 - self.fontMetrics().horizontalAdvance(_SAMPLES[0]) - 24
        spare = room
        for section in range(1, len(COLUMNS)):
            if (room := room - self.table.columnWidth(section)) >= 0:
                spare = room
        self.table.setColumnWidth(0, self.fontMetrics().horizontalAdvance(_SAMPLES[0]) + 24 + max(spare, 0))

    def _make_table(self) -> QTableView:
        table = QTableView(showGrid=False, wordWrap=False)
        table.setTabKeyNavigation(False)
        describe(table, "Node table")
        table.setModel(self.model)
        table.setItemDelegate(NodeDelegate(self.model))
        table.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        table.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        table.setHorizontalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        table.setContextMenuPolicy(Qt.ContextMenuPolicy.ActionsContextMenu)
        table.verticalHeader().hide()
        table.verticalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Fixed)
        table.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 8)
        header = table.horizontalHeader()
        header.setHighlightSections(False)
        header.setSortIndicatorShown(True)
        header.setSortIndicator(-1, Qt.SortOrder.AscendingOrder)
        for section, sample in enumerate(_SAMPLES):
            table.setColumnWidth(section, self.fontMetrics().horizontalAdvance(sample) + 16)
        return table

    def _rearrange(self) -> None:
        self.arrangement.search, self.arrangement.grouped = self.search.text(), self.grouped.isChecked()
        self._following = True
        self.model.show([], 1)
        self.refresh()

    def _choose(self, index: QModelIndex) -> None:
        if index.isValid() and not self._following:
            chosen = self.model.rows[index.row()]
            self._shown = Selection(chosen.name, chosen.step is None)
            self.state.select(self._shown)

    def _fold_at_arrow(self, index: QModelIndex) -> None:
        if self.table.viewport().mapFromGlobal(QCursor.pos()).x() in range(22) and index.column() == 0:
            self.fold(index)
