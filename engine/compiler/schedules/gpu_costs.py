"""The GPU's cost model: the cycles of a launch, from its work and the device's count of compute units.

A unit is bound by its instructions, its first cache, its share of the memory system, or the waits of its work-groups.
The rates are those of one unit, so they carry over to a small GPU, where the first three decide.
"""

from typing import NamedTuple

from engine.compiler.schedules.gpu_work import Work
from engine.ir.builder import WARP
from engine.ir.sizes import ceil_div, round_up
from engine.kernels.common.machine import Gpu
from engine.kernels.gpu.workgroups import UNIT_REGISTERS, groups_with_registers

_WORK_ITEMS, _WORK_GROUPS, _MOST_REGISTERS = 2048, 32, 255
"""What a unit holds at once, and a work-item."""
_QUEUEING = 3000
"""Cycles by which the host takes longer to queue a launch than the device takes to start it."""
_LOCAL_MEMORIES = 4
"""A unit's local memory, in units of what one work-group may have."""


class Rates(NamedTuple):
    """Cycles for each. The first six are for a warp, while the unit has enough warps to overlap them."""

    arithmetic: float = 0.32
    indexing: float = 0.094
    matrix: float = 1.3
    global_access: float = 1.1
    line: float = 0.6
    local_access: float = 0.82
    byte: float = 0.0081
    lone_instruction: float = 1.5
    """Where a warp waits only for itself."""
    lone_access: float = 5.4
    round_trip: float = 170.0
    serial_read: float = 25.0
    barrier: float = 40.0
    work_group: float = 58.0
    spill: float = 1.0
    """Slowing, for each share of a work-item's registers that does not fit."""
    overlap: float = 1.4
    """The norm by which the bounds combine: 1 adds them, and infinity takes the largest."""
    launch: float = 4000.0


RATES = Rates()


def cycles(machine: Gpu, groups: int, size: int, w: Work) -> float:
    r, warps, per_unit = RATES, ceil_div(size, WARP), ceil_div(groups, machine.workers)
    room = min(_MOST_REGISTERS, UNIT_REGISTERS // round_up(size, 4 * WARP))
    by_registers = groups_with_registers(size, max(w.registers, 64))
    by_local_memory = _LOCAL_MEMORIES * machine.local_bytes // (w.local_bytes + 1024)
    resident = max(1, min(by_registers, by_local_memory, _WORK_ITEMS // (warps * WARP), _WORK_GROUPS))
    local_access = r.local_access if machine.fast_local else r.global_access + 4 * r.line
    bounds = (
        per_unit * warps * (w.arithmetic * r.arithmetic + w.indexing * r.indexing + w.matrix * r.matrix),
        per_unit * warps * (w.global_accesses * r.global_access + w.lines * r.line + w.local_accesses * local_access),
        per_unit * w.bytes * r.byte,
        max(1, per_unit / resident)
        * (
            (w.arithmetic / 2 + w.indexing + 8 * w.matrix) * r.lone_instruction
            + (w.global_accesses + w.local_accesses) * r.lone_access
            + w.round_trips * r.round_trip
            + w.serial_reads * r.serial_read
            + w.barriers * r.barrier
        ),
    )
    busy = sum(bound**r.overlap for bound in bounds) ** (1 / r.overlap)
    return float(_QUEUEING + r.launch + per_unit * r.work_group + busy * (1 + r.spill * max(0, w.registers / room - 1)))
