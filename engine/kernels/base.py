"""What every kernel is, and how one walks over a tensor."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property

from engine.kernels.language import Builder, Int
from engine.kernels.machine import Machine, ceil_div, even_parts
from engine.kernels.views import Storage, View, part_start
from engine.tensor import Shape

# Less work than this, in vector operations, is done sooner than another core can hear of it.
_SMALLEST_TASK = 1000
_TASKS_PER_WORKER = 4


@dataclass(frozen=True)
class Kernel:
    """Exact shapes and a schedule. Its fields say all about its code, so that is emitted only if the cache lacks it.

    Its work is cut into tasks that may run in any order, at once.
    """

    machine: Machine

    @property
    def label(self) -> str:
        """For the profile: the algorithm, its type and its tile."""
        return type(self).__name__.lower()

    @property
    def tasks(self) -> int:
        raise NotImplementedError

    def emit(self, k: Builder) -> None:
        """The code for task `k.task`."""
        raise NotImplementedError

    @cached_property
    def _mentions(self) -> list[Storage]:
        return list(_storages(self))

    @cached_property
    def arguments(self) -> list[Storage]:
        return list(dict.fromkeys(self._mentions))

    @cached_property
    def identity(self) -> str:
        """Equal for kernels with the same code."""
        return f"{self!r} {[self.arguments.index(storage) for storage in self._mentions]}"

    def build(self) -> Builder:
        k = Builder(self.arguments)
        self.emit(k)
        return k


def _storages(part: object) -> Iterator[Storage]:
    if isinstance(part, View):
        yield part.storage
    elif isinstance(part, tuple):
        for item in part:
            yield from _storages(item)
    elif is_dataclass(part) and not isinstance(part, Machine):
        for field in fields(part):
            yield from _storages(getattr(part, field.name))


def share(machine: Machine, items: int, work: int) -> int:
    """How many tasks for `items` that together take `work` vector operations."""
    if machine.gpu:
        return items
    each = min(_TASKS_PER_WORKER, work // (_SMALLEST_TASK * machine.workers))
    return min(items, max(1, each * machine.workers or work // _SMALLEST_TASK))


@contextmanager
def each_item(k: Builder, items: Int, tasks: int) -> Iterator[Int]:
    """This task's share of the items."""
    if isinstance(items, int) and items == tasks:
        yield k.task
    elif tasks == 1:
        with k.loop(items) as item:
            yield item
    else:
        each, more = items // tasks, items % tasks
        first, stop = (task * each + k.min(task, more) for task in (k.task, k.task + 1))
        with k.loop(stop, first) as item:
            yield item


@dataclass(frozen=True)
class Grid:
    """Every place of a tensor, in the order of its memory, with vectors along its innermost axis."""

    shape: Shape
    order: Shape
    lanes: int
    run: int
    """Vectors in an item."""
    tasks: int

    @staticmethod
    def over(view: View, machine: Machine, cost: int = 1, *, axis: int | None = None, scalar: bool = False) -> "Grid":
        """`cost` is the operations for each vector. `axis` names the vectors' axis, if the layout is not to."""
        shape = view.shape
        order = sorted(range(len(shape)), key=lambda a: (a == axis, shape[a] > 1, -abs(view.strides[a])))
        lanes = 1 if scalar else machine.lanes_for(shape[order[-1]])
        vectors = ceil_div(shape[order[-1]], lanes)
        run = 1 if machine.gpu else even_parts(vectors, _SMALLEST_TASK // (4 * cost))
        lines = view.size // shape[order[-1]]
        tasks = share(machine, lines * ceil_div(vectors, run), lines * vectors * (cost + 2))
        return Grid(shape, tuple(order), lanes, run, tasks)

    @property
    def axis(self) -> int:
        return self.order[-1]

    @contextmanager
    def each(self, k: Builder) -> Iterator[list[Int]]:
        side = self.shape[self.axis]
        vectors = ceil_div(side, self.lanes)
        sizes = [*(self.shape[axis] for axis in self.order[:-1]), ceil_div(vectors, self.run)]
        with each_item(k, math.prod(sizes), self.tasks) as item:
            *outer, part = k.unravel(item, *sizes)
            first = part_start(k, part, self.run, vectors)
            with k.loop(self.run) as vector:
                inner = part_start(k, first + vector, self.lanes, side)
                place = dict(zip(self.order, [*outer, inner], strict=True))
                yield [place[axis] for axis in range(len(self.shape))]
