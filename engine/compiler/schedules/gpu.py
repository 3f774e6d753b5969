"""The candidate schedules of a problem on a GPU: its tiles and work-groups."""

import math
from collections.abc import Iterator
from functools import cache, lru_cache, partial
from itertools import product

from engine.compiler.schedules import gpu_costs as costs
from engine.compiler.schedules.candidates import Candidate, Schedule
from engine.ir.sizes import ceil_div, even_parts
from engine.ir.views import View
from engine.kernels.common.kernel import Kernel
from engine.kernels.common.machine import Gpu
from engine.kernels.common.precision import Precision
from engine.kernels.common.problems import ConvProblem, WindowProblem
from engine.kernels.common.reductions import Linewise, Reduce
from engine.kernels.gpu.convolution import Tile, Tiled
from engine.kernels.gpu.depthwise import TiledWindow
from engine.kernels.gpu.operand import OperandB
from engine.kernels.gpu.reductions import GroupReduce
from engine.kernels.gpu.workgroups import LOCAL_PADDING, FlatLaunch

_GROUP_SIZES = (64, 128, 32, 256)
"""The likeliest first. Each is a multiple of any GPU's subgroup size, or half of the largest."""
_RANK_PENALTY = 0.1
"""The share by which each later group size is assumed to be slower."""
_FLOAT16_STEPS = 8
"""Steps along K after which a float16 accumulator is flushed."""


def convolution_candidates(machine: Gpu, problem: ConvProblem, target: View) -> Iterator[Candidate]:
    assert not problem.prologue
    b = cache(lambda: OperandB.of(machine, problem))

    def make(tile: Tile) -> list[Kernel]:
        return [Tiled(machine, problem.source, target, b(), problem.axis_h, problem.axis_w, problem.epilogue, tile)]

    pixels, vectors = target.size // target.shape[1], ceil_div(problem.outputs, machine.lanes_for(problem.outputs))
    taps, precision = problem.axis_h.kernel * problem.axis_w.kernel, problem.precision
    for cycles, tile in _tiles(machine, precision, pixels, problem.groups, vectors, taps, problem.inputs):
        yield Candidate(
            cycles, {"algorithm": "tiled", "precision": precision.name, **tile._asdict()}, partial(make, tile)
        )


def window_candidates(machine: Gpu, problem: WindowProblem) -> Iterator[Candidate]:
    def make(pixels: int, size: int) -> list[Kernel]:
        return [FlatLaunch(machine, TiledWindow.of(machine, problem, pixels), size)]

    width = problem.target.shape[3]
    for pixels, (rank, size) in product({min(width, p) for p in (1, 2, 4, 7)}, enumerate(_group_sizes(machine))):
        items = problem.target.size // width // 4 * ceil_div(width, pixels)
        cycles = costs.elapsed(machine, items, costs.window_item(problem, pixels)) * (1 + _RANK_PENALTY * rank)
        yield Candidate(
            cycles, {"algorithm": "window", "pixels": pixels, "group_size": size}, partial(make, pixels, size)
        )


def launch_candidates(machine: Gpu, kernel: Kernel) -> Iterator[Candidate]:
    """For a kernel that every device shares, whose tasks are single vectors on a GPU."""

    def flat(size: int) -> list[Kernel]:
        return [FlatLaunch(machine, kernel, size)]

    def split(lines: int, parts: int) -> list[Kernel]:
        assert isinstance(kernel, Reduce | Linewise)
        return [GroupReduce(machine, kernel, lines, parts)]

    length, line_counts = 1, [1]
    if isinstance(kernel, Reduce | Linewise):
        length = math.prod(kernel.source.shape[axis] for axis in kernel.axes)
        # For coalesced loads, a group takes several lines unless a line is contiguous.
        if all(kernel.source.strides[axis] != 1 for axis in kernel.axes):
            line_counts = sorted({min(count, _next_power_of_two(kernel.tasks)) for count in (4, 16)})
    for rank, size in enumerate(_group_sizes(machine)):
        cycles = costs.elapsed(machine, kernel.tasks, costs.line_item(length, 1)) * (1 + _RANK_PENALTY * rank)
        yield Candidate(cycles, {"algorithm": "flat", "group_size": size}, partial(flat, size))
        for lines in line_counts:
            # A kernel reduces at most three vectors for each work-item.
            if 1 < (parts := size // lines) <= length and 3 * 16 * size + LOCAL_PADDING <= machine.local_bytes:
                cycles = costs.elapsed(machine, kernel.tasks * parts, costs.line_item(length, parts))
                schedule: Schedule = {"algorithm": "group reduce", "lines": lines, "split_k": parts}
                yield Candidate(cycles, schedule, partial(split, lines, parts))


@lru_cache(maxsize=1024)
def _tiles(
    machine: Gpu, precision: Precision, pixels: int, groups: int, group_vectors: int, taps: int, inputs: int
) -> list[tuple[float, Tile]]:
    """Each convolution group has `inputs` channels, and `group_vectors` vectors of outputs."""
    all_vectors, all_steps, found = groups * group_vectors, ceil_div(inputs, 4), {}
    shapes = (1, 1), (2, 1), (4, 1), (8, 1), (4, 2), (8, 2)
    for (rows, vectors), size, widest, split_k in product(shapes, _group_sizes(machine)[:3], (4, 16), (1, 4, 16)):
        group_n = min(widest, size, _next_power_of_two(ceil_div(all_vectors, vectors)))
        # Staged inputs, and an item's two vectors, must belong to one convolution group.
        one_group = groups == 1 or group_vectors % (group_n * vectors) == 0
        if split_k > min(all_steps, size // group_n) or rows > pixels or (vectors > 1 and not one_group):
            continue
        group_m = min(size // (group_n * split_k), _next_power_of_two(ceil_div(pixels, rows)))
        steps = ceil_div(all_steps, split_k)
        tiles = [
            Tile(rows, vectors, group_m, group_n, split_k, even_parts(steps, _FLOAT16_STEPS if precision.scaled else 1))
        ]
        if machine.fast_local and one_group and inputs >= 8:
            tiles.append(tiles[0]._replace(steps=even_parts(steps, max(1, 4 // split_k)), staged=True))
        for tile in tiles:
            if tile.local_bytes <= machine.local_bytes or (split_k == 1 and not tile.staged):
                group_count = ceil_div(pixels, group_m * rows) * ceil_div(all_vectors, group_n * vectors)
                items = group_count * max(tile.group_size, 32)
                found[tile] = costs.elapsed(machine, items, costs.tiled_item(tile, taps, steps))
    return [(cycles, tile) for tile, cycles in found.items()]


def _group_sizes(machine: Gpu) -> list[int]:
    largest = 1 << machine.max_group_size.bit_length() - 1
    return list(dict.fromkeys(min(size, largest) for size in _GROUP_SIZES))


def _next_power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()
