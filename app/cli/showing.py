"""A report's tables on the terminal, sorted and cut as the options ask."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from app.cli.terminal import Terminal

if TYPE_CHECKING:
    from app.exports.report import Table

PROFILE_ORDERS = {
    "time": "ms", "name": "node", "type": "type", "spread": "spread", "gflops": "GFLOP/s", "memory": "memory",
    "weights": "weights",
}  # fmt: skip
"""The column that each value of `--sort` means."""
COMPARISON_ORDERS = {"time": "A ms", "name": "node", "type": "type", "change": "change", "error": "error"}


def table(shown: "Table", terminal: Terminal) -> None:
    if shown.rows:
        width = len(shown.heading)
        terminal.table(shown.heading, [(*row, *[""] * (width - len(row))) for row in (*shown.rows, *shown.footer)])
        terminal.say("")


def ranked(whole: "Table", orders: Mapping[str, str], order: str | None, top: int | None, terminal: Terminal) -> None:
    rows = (whole.sorted_by(orders[order]) if order else whole).rows
    more = [(f"({len(rows) - top} more)",)] if top and len(rows) > top else []
    table(whole._replace(rows=rows[:top], footer=[*more, *whole.footer]), terminal)
