"""A profile as the rows of a table: grouped, searched, cut to the slowest, sorted and collapsed."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from app.model.snapshot import Selection
from engine.profile import Step
from engine.profile.timing import Timing
from engine.profile.tree import Branch, by_block, by_type, tree

TREE, ROWS, BY_TYPE, BY_BLOCK, BY_STAGE = VIEWS = "Tree", "Flat list", "By type", "By block", "By stage"
Key = tuple[str, ...]


class Row(NamedTuple):
    """A group of steps, one step, or the same step of each folded repeat."""

    key: Key
    """The names from the top of the tree down to its own."""
    places: tuple[int, ...]
    steps: Sequence[Step]
    ms: float
    spread_ms: float
    """From the lower quartile to the upper, summed over its steps."""
    repeats: int
    is_group: bool
    is_open: bool

    @property
    def name(self) -> str:
        """A bare number keeps the name of its list, as in `blocks.2.0`."""
        first = max((level for level, part in enumerate(self.key) if not part[:1].isdigit()), default=0)
        return ".".join(self.key[first:])

    @property
    def step(self) -> Step | None:
        return None if self.is_group else self.steps[0]

    @property
    def gflops(self) -> float:
        return sum(step.flops for step in self.steps) / self.ms / 1e6 if self.ms > 0 else 0.0

    @property
    def output_bytes(self) -> int:
        """The largest, since tensors reuse each other's memory."""
        return max(step.output_bytes for step in self.steps)

    @property
    def weight_bytes(self) -> int:
        return sum(step.weight_bytes for step in self.steps)

    @property
    def dtype(self) -> str:
        return ", ".join(dict.fromkeys(step.dtype for step in self.steps if not step.on_host))


ORDERS: dict[str, Callable[[Row], Any]] = {
    "Node": lambda row: row.name.casefold(),
    "ms": lambda row: row.ms,
    "Share": lambda row: row.ms,
    "dtype": lambda row: row.dtype,
    "Memory": lambda row: row.output_bytes,
    "Weights": lambda row: row.weight_bytes,
    "Spread": lambda row: row.spread_ms,
    "GFLOP/s": lambda row: row.gflops,
    "Type": lambda row: row.step.kind if row.step else "",
    "Fused in": lambda row: " ".join(row.step.fused) if row.step else "",
    "Output": lambda row: math.prod(row.step.shape) if row.step else 0,
    "Kernel": lambda row: row.step.kernel if row.step else "",
}
COLUMNS = tuple(ORDERS)


@dataclass
class Arrangement:
    view: str = TREE
    search: str = ""
    order: str | None = None
    """A column, or None for the view's own order."""
    descending: bool = False
    top: int | None = None
    """How many of the slowest rows are kept; of totals, how many groups."""
    fold_repeats: bool = True
    empty_rows: bool = False
    toggled: set[tuple[str, Key]] = field(default_factory=set)
    """The groups, by view, that are not open or closed as they start."""
    _trees: tuple[Sequence[Step], dict[bool, list[Branch]]] = ((), {})

    def rows(self, profile: Timing) -> list[Row]:
        """A group's row sums the steps of it that the search finds."""
        words = self.search.casefold().split()
        branches = self._branches(profile)
        if words:
            found = {place for place, step in enumerate(profile.steps) if all(word in _text(step) for word in words)}
            branches = _pruned(branches, found)
        if self.top is not None:
            ranked = [b for top in branches for _, b in top.walk() if not b.children] if self.view == TREE else branches
            slowest = sorted(ranked, key=lambda branch: -branch.ms(profile))[: self.top]
            branches = _pruned(branches, {place for branch in slowest for place in branch.rows})
        return list(self._rows(profile, branches, ()))

    def toggle(self, key: Key) -> None:
        self.toggled ^= {(self.view, key)}

    def reveal(self, profile: Timing, place: int) -> None:
        """Opens the groups above that step."""
        while closed := [r for r in self.rows(profile) if r.is_group and not r.is_open and place in r.places]:
            self.toggle(closed[0].key)

    def selection(self, row: Row) -> Selection:
        if self.view == BY_STAGE and row.is_group and not self.search:
            return Selection(row.steps[0].stage, is_stage=True)
        if len(row.steps) == 1 and not row.is_group:
            return Selection(row.steps[0].name)
        return Selection(" / ".join(row.key), nodes=tuple(step.name for step in row.steps))

    def _branches(self, profile: Timing) -> Sequence[Branch]:
        steps = profile.steps

        def leaves(places: Sequence[int]) -> tuple[Branch, ...]:
            return tuple(Branch(steps[p].title, (p,)) for p in places if self.empty_rows or not steps[p].empty)

        if self.view == TREE:
            if self._trees[0] is not steps:
                self._trees = steps, {}
            if self.fold_repeats not in (trees := self._trees[1]):
                trees[self.fold_repeats] = tree(steps, fold=self.fold_repeats)
            return trees[self.fold_repeats]
        if self.view == ROWS:
            return leaves(range(len(steps)))
        if self.view == BY_STAGE:
            stages = {name: [p for p, step in enumerate(steps) if step.stage == name] for name in profile.stages()}
            groups = [Branch(name or "other", tuple(places)) for name, places in stages.items()]
        else:
            groups = by_type(profile) if self.view == BY_TYPE else by_block(profile)
        return [replace(group, children=children) for group in groups if (children := leaves(group.rows))]

    def _rows(self, profile: Timing, branches: Sequence[Branch], above: Key) -> Iterator[Row]:
        rows = []
        for branch in branches:
            key, places = (*above, branch.name), branch.rows
            starts_open = self.view in (TREE, BY_STAGE) or bool(self.search)
            spread = sum(profile.spreads[place].p75 - profile.spreads[place].p25 for place in places)
            row = Row(
                key, places, [profile.steps[place] for place in places], branch.ms(profile), spread, branch.repeats,
                bool(branch.children), starts_open != ((self.view, key) in self.toggled),
            )  # fmt: skip
            rows.append((row, branch))
        if (order := self.order or ("ms" if self.top and self.view != TREE else None)) is not None:
            rows.sort(key=lambda pair: ORDERS[order](pair[0]), reverse=self.descending or self.order is None)
        for row, branch in rows:
            yield row
            if row.is_open:
                yield from self._rows(profile, branch.children, row.key)


def _pruned(branches: Sequence[Branch], kept: set[int]) -> list[Branch]:
    return [
        replace(branch, rows=places, children=tuple(_pruned(branch.children, kept)))
        for branch in branches
        if (places := tuple(place for place in branch.rows if place in kept))
    ]


def _text(step: Step) -> str:
    return " ".join((step.name, step.kind, step.stage, step.kernel, step.dtype, *step.fused)).casefold()
