"""The present set-up against another, on the same frame."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QFrame, QPushButton, QTreeWidget, QTreeWidgetItem

from app.model import jobs
from app.model.setup import Setup
from app.model.snapshot import Change, Selection
from app.overlay.figures import milliseconds, percent
from app.ui.choosers import SetupChoosers
from app.ui.panels.base import Panel
from app.ui.parts import RIGHT, Text, button_for, column, describe, row, tip
from app.ui.state import State
from engine.inspection import Comparison, Difference, Side
from engine.text import printable

_INVITATION = "A is the set-up in the toolbar. Choose B above, then compare them on this frame."


class ComparePanel(Panel):
    def __init__(self, state: State) -> None:
        super().__init__(state, "Compare")
        self.comparison: Comparison | None = None
        self._cancel: Callable[[], None] = lambda: None
        self._chosen = False
        self.other = other = SetupChoosers(state, self)
        other.chosen.connect(self._choose)
        self.button = QPushButton("Compare")
        self.button.clicked.connect(self.compare)
        self.live = QCheckBox("Run B beside A on the picture (B)")
        self.live.clicked.connect(self.toggle_beside)
        self.verdict = Text(_INVITATION, muted=True, wrap=True)
        self.cards = _Card("A"), _Card("B")
        self.table = QTreeWidget()
        self.table.setRootIsDecorated(False)
        self.table.setUniformRowHeights(True)
        self.table.setSortingEnabled(True)
        describe(self.table, "Differences node by node")
        self.table.setHeaderLabels(["Node", "A ms", "B ms", "Difference"])
        self.table.headerItem().setToolTip(3, "The largest difference between the results, over A's largest value")
        for section, width in enumerate((150, 62, 62, 70)):
            self.table.setColumnWidth(section, width)
            if section:
                self.table.headerItem().setTextAlignment(section, RIGHT)
        self.table.sortByColumn(0, Qt.SortOrder.AscendingOrder)
        self.table.setHeaderHidden(True)
        self.table.itemClicked.connect(self._select)
        first = row(Text("B"), other.network, 3, other.target, 2)
        second = row(other.threads, 1, button_for(other.fast_math, with_text=True), self.button, 1)
        cards = row(self.cards[0], 1, self.cards[1], 1)
        self.setLayout(
            column(column(first, second, self.live, cards, self.verdict, margin=8), self.table, 1, spacing=0)
        )
        state.changed.connect(self._follow)

    def refresh(self) -> None:
        """Until the user chooses, B is A with fast math the other way."""
        wanted = self.state.snapshot.wanted.plain
        if self._chosen or self.state.snapshot.beside:
            return
        if (other := replace(wanted, fast_math=not wanted.fast_math)) != self.other.setup:
            self.other.show(other)

    def toggle_beside(self) -> None:
        self.refresh()
        self.state.model.use_beside(None if self.state.model.snapshot().beside else self.other.setup)

    def compare(self) -> None:
        self.state.model.pause(True)  # A running stream would share the cores with what is being timed.
        now = self.state.snapshot
        if now.network is None or now.frame is None or (pixels := now.pixels) is None:
            return
        self._cancel()
        self.refresh()
        work = partial(jobs.compare, replace(now.network.setup, taps=()), self.other.setup, pixels)
        self._cancel = self.state.model.run("Comparing", work, partial(self._show, name=now.frame.name))

    def _follow(self, change: Change) -> None:
        if change & (Change.NETWORK | Change.SOURCE):
            now = self.state.snapshot
            self.live.setChecked(now.beside is not None)
            self.button.setEnabled(bool(self.state.snapshot.network and now.frame and not now.problem))

    def _choose(self, setup: Setup) -> None:
        self._chosen = True
        self.other.show(setup)
        if self.state.snapshot.beside is not None:
            self.state.model.use_beside(setup)

    def _select(self, item: QTreeWidgetItem) -> None:
        if isinstance(item, _Item):
            self.state.select(Selection(item.node.name))

    def _show(self, comparison: Comparison, name: str) -> None:
        self.comparison = comparison
        for card, side in zip(self.cards, (comparison.first, comparison.second), strict=True):
            card.show_side(side)
        ratio = comparison.first.profile.total_ms / comparison.second.profile.total_ms
        speed = f"{'B' if ratio > 1 else 'A'} is {max(ratio, 1 / ratio):.2f} times as fast."
        worst = max(comparison.nodes, key=_gap, default=None)
        if worst is None:
            gap = "Different networks have no nodes to compare."
        else:
            gap = f"They differ most at {worst.name}." if _gap(worst) else "Their results are identical."
        self.verdict.say(f"On {name}, {speed} {gap}")
        self.table.clear()
        self.table.setHeaderHidden(worst is None)
        self.table.addTopLevelItems([_Item(place, node) for place, node in enumerate(comparison.nodes)])


def _gap(node: Difference) -> float:
    return math.inf if math.isnan(node.relative) else node.relative


class _Item(QTreeWidgetItem):
    """The names sort in running order."""

    def __init__(self, place: int, node: Difference) -> None:
        gap = f"{node.relative:.1e}" if node.relative else "0"
        super().__init__([printable(node.name), f"{node.first_ms:.3f}", f"{node.second_ms:.3f}", gap])
        self.node = node
        self.keys = place, node.first_ms, node.second_ms, _gap(node)
        self.setToolTip(0, tip(f"{node.name}\n{node.type}, largest absolute difference {node.largest:.3g}"))
        for section in (1, 2, 3):
            self.setTextAlignment(section, RIGHT)

    def __lt__(self, other: QTreeWidgetItem) -> bool:
        section = self.treeWidget().sortColumn()
        return isinstance(other, _Item) and self.keys[section:] < other.keys[section:]


class _Card(QFrame):
    """One side's device, time and top five."""

    def __init__(self, letter: str) -> None:
        super().__init__()
        self._letter = letter
        self.setObjectName("card")
        self.title, self.network, self.device = Text(), Text(muted=True), Text(muted=True)
        self.title.setStyleSheet("font-weight: 600")
        self.top = [(Text(), Text(muted=True)) for _ in range(5)]
        rows = [row(label, 1, score) for label, score in self.top]
        for _, score in self.top:
            score.setAlignment(RIGHT)
            score.setFixedWidth(score.fontMetrics().horizontalAdvance("100.0%") + 2)
        self.setLayout(column(self.title, self.network, self.device, *rows, margin=8, spacing=1))
        self.hide()

    def show_side(self, side: Side) -> None:
        self.title.say(f"{self._letter} · {milliseconds(side.profile.total_ms)}")
        self.network.say("Meaningless: Dummy" if side.meaningless else side.network)
        self.device.say(side.device)
        self.setToolTip(tip(f"{side.network}\n{side.device}"))
        for place, (label, score) in enumerate(self.top):
            label.say(side.top[place].label if place < len(side.top) else "")
            score.say(percent(side.top[place].score) if place < len(side.top) else "")
        self.show()
