"""A profile as the rows of a table: searched, sorted, and grouped by stage."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

from engine.profile import RunProfile, Step
from engine.tensor import Shape


class Row(NamedTuple):
    """A step, or with no `step` the heading of a stage."""

    name: str
    ms: float
    flops: int
    step: Step | None = None

    @property
    def gflops(self) -> float:
        return self.flops / self.ms / 1e6 if self.ms > 0 else 0.0

    @property
    def shape(self) -> Shape:
        return self.step.shape if self.step else ()


ORDERS: dict[str, Callable[[Row], Any]] = {
    "Node": lambda row: row.name.casefold(),
    "ms": lambda row: row.ms,
    "Share": lambda row: row.ms,
    "GFLOP/s": lambda row: row.gflops,
    "Type": lambda row: row.step.type if row.step else "",
    "Fused in": lambda row: " ".join(row.step.fused) if row.step else "",
    "Output": lambda row: math.prod(row.shape),
    "Kernel": lambda row: row.step.kernel if row.step else "",
}
COLUMNS = tuple(ORDERS)


@dataclass
class Arrangement:
    search: str = ""
    order: str | None = None
    """A column, or None for the order in which the steps run."""
    descending: bool = False
    grouped: bool = True

    def rows(self, profile: RunProfile, folded: Collection[str] = ()) -> list[Row]:
        """A stage's row sums the steps of it that the search finds."""
        words = self.search.casefold().split()
        found = [
            Row(step.name, ms, step.flops, step)
            for step, ms in zip(profile.steps, profile.ms.tolist(), strict=True)
            if not words or all(word in _text(step) for word in words)
        ]
        stages: dict[str, list[Row]] = {}
        for row in found:
            stages.setdefault(row.step.stage if row.step else "", []).append(row)
        if not self.grouped:
            return self._sorted(found)
        heads = [Row(name, sum(r.ms for r in rows), sum(r.flops for r in rows)) for name, rows in stages.items()]
        opened = {name: [] if name in folded and not words else rows for name, rows in stages.items()}
        return [row for head in self._sorted(heads) for row in (head, *self._sorted(opened[head.name]))]

    def _sorted(self, rows: list[Row]) -> list[Row]:
        return rows if self.order is None else sorted(rows, key=ORDERS[self.order], reverse=self.descending)


def _text(step: Step) -> str:
    return " ".join((step.name, step.type, step.stage, step.kernel, *step.fused)).casefold()
