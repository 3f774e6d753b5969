"""Kernels that run as work-groups, and reductions within a work-group."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from engine.ir.builder import ALIGNMENT, Builder, Int, Value, Variable
from engine.ir.sizes import ceil_div
from engine.kernels.common.kernel import Kernel

LOCAL_PADDING = 3 * ALIGNMENT
"""The most bytes that aligning a kernel's arrays in local memory adds."""


@dataclass(frozen=True)
class WorkGroupKernel(Kernel):
    """Runs as `group_count` work-groups of `group_size` work-items each."""

    @property
    def group_size(self) -> int:
        raise NotImplementedError

    @property
    def group_count(self) -> int:
        raise NotImplementedError

    @property
    def tasks(self) -> int:
        return self.group_count * self.group_size


@dataclass(frozen=True)
class FlatLaunch(WorkGroupKernel):
    """Runs a kernel of independent tasks, with a work-item for each, in work-groups of `size`."""

    kernel: Kernel
    size: int

    @property
    def label(self) -> str:
        return self.kernel.label

    @property
    def group_size(self) -> int:
        return self.size

    @property
    def group_count(self) -> int:
        return ceil_div(self.kernel.tasks, self.size)

    def emit(self, k: Builder) -> None:
        with k.when(self.kernel.tasks == self.tasks or k.task < self.kernel.tasks):
            self.kernel.emit(k)


def group_reduce(k: Builder, op: str, values: Sequence[Value], parts: int, stride: int) -> Callable[[], list[Value]]:
    """Reduces each value across `parts` work-items, whose local ids are `stride` apart.

    Every work-item must call this. Only those that need the results call the function that it returns.
    """
    if parts == 1:
        return lambda: list(values)
    lanes, group_size = values[0].type.lanes, parts * stride
    shared = k.allocate("float32", len(values) * group_size * lanes, "local")
    for i, value in enumerate(values):
        shared.store((k.local_id() + i * group_size) * lanes, value)
    k.barrier()

    def row(part: Int) -> list[Value]:
        first = k.local_id() % stride + part * stride
        return [shared.load((first + i * group_size) * lanes, lanes) for i in range(len(values))]

    def totals() -> list[Value]:
        running = [Variable(value) for value in row(0)]
        with k.loop(parts, 1) as part:
            for total, value in zip(running, row(part), strict=True):
                total.value = k.combine(op, value, total.value)
        return [total.value for total in running]

    return totals
