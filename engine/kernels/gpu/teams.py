"""Work-groups in the kernel language, and what schedules need to know of a GPU."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from engine.kernels.base import Kernel
from engine.kernels.language import INDEX, Builder, Instruction, Int, Value, Variable
from engine.kernels.machine import Machine, ceil_div


@dataclass(frozen=True)
class Gpu(Machine):
    """`workers` counts its compute units. Every limit comes from the driver."""

    largest_team: int = 1
    local_bytes: int = 0
    fast_local: bool = False
    """Whether local memory is the unit's own, and not just a part of the global memory."""


@dataclass(frozen=True)
class Teamwork(Kernel):
    """Runs as `teams` work-groups of `members` work-items each."""

    @property
    def members(self) -> int:
        raise NotImplementedError

    @property
    def teams(self) -> int:
        raise NotImplementedError

    @property
    def tasks(self) -> int:
        return self.teams * self.members


@dataclass(frozen=True)
class Gathered(Teamwork):
    """A kernel whose tasks know nothing of each other, in work-groups of `size`."""

    kernel: Kernel
    size: int

    @property
    def label(self) -> str:
        return self.kernel.label

    @property
    def members(self) -> int:
        return self.size

    @property
    def teams(self) -> int:
        return ceil_div(self.kernel.tasks, self.size)

    def emit(self, k: Builder) -> None:
        with k.when(self.kernel.tasks == self.tasks or k.task < self.kernel.tasks):
            self.kernel.emit(k)


def team(k: Builder) -> Value:
    return k.pure("team", INDEX)


def member(k: Builder) -> Value:
    return k.pure("member", INDEX)


def barrier(k: Builder) -> None:
    """Every member must come here. Each then sees what the others have put in local memory."""
    k.code.append(Instruction("barrier", None))


def pool(k: Builder, op: str, values: Sequence[Value], parts: int, others: int) -> Callable[[], list[Value]]:
    """Members form `parts` rows of `others`. Returns how to get `op` of each value over a member's whole column."""
    if parts == 1:
        return lambda: list(values)
    lanes, members = values[0].type.lanes, parts * others
    shared = k.allocate("float32", len(values) * members * lanes, "local")
    for i, value in enumerate(values):
        shared.store((member(k) + i * members) * lanes, value)
    barrier(k)

    def row(part: Int) -> list[Value]:
        first = member(k) % others + part * others
        return [shared.load((first + i * members) * lanes, lanes) for i in range(len(values))]

    def totals() -> list[Value]:
        running = [Variable(value) for value in row(0)]
        with k.loop(parts, 1) as part:
            for total, value in zip(running, row(part), strict=True):
                total.value = k.combine(op, value, total.value)
        return [total.value for total in running]

    return totals
