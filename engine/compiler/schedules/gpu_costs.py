"""The GPU's cost model. It has to make a fair first choice, and rank the best among the few that are tuned."""

from engine.ir.sizes import ceil_div, round_up
from engine.kernels.common.machine import Machine
from engine.kernels.common.problems import WindowProblem
from engine.kernels.gpu.convolution import Tile

_FULL_OCCUPANCY = 384
"""Work-items that a compute unit needs to hide its latencies."""
# Cycles to load a vector from each kind of memory, and for a barrier, where a multiply-add takes one.
_GLOBAL, _CACHED, _LOCAL, _BARRIER = 12, 5, 2, 20


def elapsed(machine: Machine, items: int, item_cycles: float) -> float:
    """Until the device is fully occupied, more work-items take no more time."""
    return item_cycles * max(1.0, items / (machine.workers * _FULL_OCCUPANCY))


def tiled_item(t: Tile, taps: int, steps: int) -> float:
    """The cycles of a work-item that has `steps` along K for each tap."""
    # What the work-items of a group read in common comes from global memory only once.
    step = 16 * t.pixels * t.vectors + _GLOBAL * (t.pixels / t.group_n + 4 * t.vectors / t.group_m)
    loads = t.pixels + 4 * t.vectors
    step += loads * _LOCAL + 2 * _BARRIER / t.steps if t.staged else loads * _CACHED
    epilogue = t.pixels * t.vectors * (_GLOBAL + 8 + _LOCAL * t.split_k) + (_BARRIER if t.split_k > 1 else 0)
    penalty = 1.15 if t.pixels * t.vectors > 8 else 1  # A tile of many registers lowers the occupancy.
    return penalty * (taps * (round_up(steps, t.steps) * step + 4 * t.pixels) + epilogue + 30)


def window_item(problem: WindowProblem, pixels: int) -> float:
    axis_h, axis_w = problem.axis_h, problem.axis_w
    loads = min(axis_w.input_extent(pixels), pixels * axis_w.kernel) + axis_w.kernel
    return axis_h.kernel * (_CACHED * loads + 4 * pixels * axis_w.kernel) + _GLOBAL * pixels + 30


def line_item(length: int, parts: int) -> float:
    """The cycles of one of `parts` work-items that together read a line of `length` vectors."""
    reduction = parts * _LOCAL + _BARRIER if parts > 1 else 0
    return ceil_div(length, parts) * _GLOBAL + reduction
