"""A comparison's table, layer by layer, and a card for each of its sides."""

from collections.abc import Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QTreeWidget, QTreeWidgetItem

from app.exports import report
from app.exports.origin import origin_text
from app.exports.report import Cell, Number
from app.overlay.content import short_label
from app.overlay.figures import milliseconds, percent
from app.ui.parts import RIGHT, Text, broken, column, describe, row, tip
from engine.inspection import Comparison, Side
from engine.text import printable

_CARD_TEXT = 175
"""The width of a card's text in a panel of the usual width."""
_HINTS = {
    "B is": "Only where the difference is beyond the noise",
    "A spread": "From the lower quartile of its runs to the upper",
    "relative": "The largest difference between the results, over A's largest value",
    "error": "The root mean square of the difference, over that of A's result",
    "added error": "The error, less the largest among its inputs",
}


class Differences(QTreeWidget):
    """The columns of an exported comparison. Those that answer the question come first, since few fit."""

    def __init__(self) -> None:
        super().__init__()
        self.setRootIsDecorated(False)
        self.setSortingEnabled(True)
        self.setHeaderHidden(True)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.header().setStretchLastSection(False)
        describe(self, "Differences node by node")

    def show_comparison(self, comparison: Comparison) -> None:
        table = report.difference_table(comparison)
        own = [title.lstrip(">") for title in table.heading]
        first = ["node", "A ms", "B ms", "added error" if comparison.quantised and "added error" in own else "B is"]
        titles = list(dict.fromkeys([*first, *own]))
        rows = [dict(zip(own, cells, strict=True)) for cells in table.rows]
        for title, side, kind, ms, kernel in report.unmatched_table(comparison).rows:
            note = f"only in {side}"
            rows.append({"node": title, "type": kind, f"{side} ms": ms, f"{side} kernel": kernel, "B is": note})
        names = {node.title: node.name for node in comparison.only_first} | {n.title: n.name for n in comparison.nodes}
        self.clear()
        self.setColumnCount(len(titles))
        self.setHeaderLabels([title[0].upper() + title[1:] for title in titles])
        self.setHeaderHidden(not rows)
        self.sortByColumn(0, Qt.SortOrder.AscendingOrder)
        for section, title in enumerate(titles):
            self.headerItem().setToolTip(section, _HINTS.get(title.replace("B spread", "A spread"), ""))
            if f">{title}" in table.heading:
                self.headerItem().setTextAlignment(section, RIGHT)
            texts = sorted({str(cells.get(title, "")) for cells in rows}, key=len)[-8:]
            self.setColumnWidth(section, max(map(self.fontMetrics().horizontalAdvance, [title, *texts])) + 18)
        room = self.width() - 12 - sum(map(self.columnWidth, range(1, len(first))))
        self.setColumnWidth(0, max(room, 140))
        items = [Item(place, names.get(str(r["node"])), [r.get(t, "") for t in titles]) for place, r in enumerate(rows)]
        for item in items:
            item.setText(0, broken(item.text(0), self.fontMetrics(), self.columnWidth(0) - 12))
        self.addTopLevelItems(items)


class Item(QTreeWidgetItem):
    """The names sort in the order in which the rows came."""

    def __init__(self, place: int, node: str | None, cells: Sequence[Cell]) -> None:
        super().__init__([printable(str(cell)) for cell in cells])
        self.node = node
        self._keys = [(place, ""), *((c.value, "") if isinstance(c, Number) else (-1, c) for c in cells[1:])]
        self.setToolTip(0, tip(str(cells[0])))
        for section, cell in enumerate(cells):
            if isinstance(cell, Number):
                self.setTextAlignment(section, RIGHT)

    def __lt__(self, other: QTreeWidgetItem) -> bool:
        section = self.treeWidget().sortColumn()
        return isinstance(other, Item) and self._keys[section] < other._keys[section]


class Card(QFrame):
    """One side's device, time, spread and best classes."""

    def __init__(self, letter: str) -> None:
        super().__init__()
        self._letter = letter
        self.setObjectName("card")
        self.title, self.spread = Text(), Text(muted=True, wrap=True)
        self.title.setStyleSheet("font-weight: 600")
        self.spread.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.top = [(Text(), Text(muted=True)) for _ in range(5)]
        rows = [row(label, 1, score) for label, score in self.top]
        for _, score in self.top:
            score.setAlignment(RIGHT)
            score.setFixedWidth(score.fontMetrics().horizontalAdvance("100.0%") + 2)
        self.setLayout(column(self.title, self.spread, 1, *rows, margin=7, spacing=0))
        self.hide()

    def show_side(self, side: Side) -> None:
        timing, (low, high, _) = side.profile, side.profile.spread
        saved = "" if side.origin is None else f"Saved by {origin_text(side.origin) or 'an earlier version'}"
        notes = [milliseconds(timing.total_ms), "saved" if saved else "", "unfused" if side.unfused else ""]
        self.title.say(" · ".join([self._letter, *filter(None, notes)]))
        name = broken(printable(side.network), self.fontMetrics(), _CARD_TEXT)
        facts = [
            "Meaningless: Dummy" if side.meaningless else name,
            side.device,
            f"Half: {low:.2f} to {high:.2f} ms" if low < high else "",
        ]
        self.spread.say("\n".join(filter(None, [*facts, f"Transfers: {milliseconds(timing.transfer_ms)}"])))
        self.setToolTip(tip(f"{side.network}\n{side.device}\n{saved}".strip()))
        for place, (label, score) in enumerate(self.top):
            label.say(short_label(side.top[place].label) if place < len(side.top) else "")
            score.say(percent(side.top[place].score) if place < len(side.top) else "")
            for text in (label, score):
                text.setVisible(place < len(side.top))
        self.show()
