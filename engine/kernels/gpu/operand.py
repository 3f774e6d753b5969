"""Operand B of a product on a GPU: packed if it is constant, and read in place if it is computed."""

from dataclasses import dataclass

import numpy as np

from engine.ir.builder import INDEX, Builder, Int, Value
from engine.ir.sizes import ceil_div
from engine.ir.views import View, part_start, vector_starts
from engine.kernels.common.machine import Machine
from engine.kernels.common.precision import Precision
from engine.kernels.common.problems import ConvProblem
from engine.tensor import Array

_STEP = 4


@dataclass(frozen=True)
class OperandB:
    """K is read in steps of up to four input channels, and N in vectors. The last of each overlaps the one before."""

    values: View
    """Packed as (taps, steps, channels of a step, vectors, lanes), whatever the tile; or as (output channels, K)."""
    bias: View
    scale: View | None
    """Float16 weights are divided by this, so that each channel's largest is 1."""
    precision: Precision
    groups: int
    inputs: int
    outputs: int
    lanes: int

    @staticmethod
    def of(machine: Machine, problem: ConvProblem) -> "OperandB":
        lanes, precision = machine.lanes_for(problem.outputs), problem.precision
        if isinstance(problem.weight, View):
            values, scale = problem.weight.split((problem.shape[1], problem.terms)), None
        else:
            values = _packed(problem, lanes)
            scale = View.constant("peaks", (problem.shape[1],), _peaks, problem.weight) if precision.scaled else None
        sizes = problem.groups, problem.inputs, problem.outputs, lanes
        return OperandB(values, View.of(problem.bias), scale, precision, *sizes)

    @property
    def step_size(self) -> int:
        return min(_STEP, self.inputs)

    @property
    def steps(self) -> int:
        """For each tap."""
        return ceil_div(self.inputs, self.step_size)

    @property
    def vectors(self) -> int:
        """Of all groups."""
        return self.groups * ceil_div(self.outputs, self.lanes)

    def channel(self, k: Builder, vector: Int) -> Int:
        """A vector's first output channel."""
        group, own = k.unravel(vector, self.groups, self.vectors // self.groups)
        return group * self.outputs + part_start(k, own, self.lanes, self.outputs)

    def load(self, k: Builder, element: str, tap: Int, step: Int, row: Int, vector: Int) -> Value:
        """The weights for input channel `row` of a step. They are zero where the step before had that channel."""
        if len(self.values.shape) > 2:
            weight = self.values.load(k, (tap, step, row, vector), self.lanes, 4)
            return weight.bits_as(self.precision.b_type).to(element)
        first = part_start(k, step, self.step_size, self.inputs)
        weight = self.values.load(k, (self.channel(k, vector), first + row), self.lanes, 0)
        if self.inputs % self.step_size == 0:
            return weight
        return k.select(k.value(first + row, INDEX) < step * self.step_size, 0.0, weight)


def _peaks(weight: Array) -> Array:
    return np.asarray(np.maximum(np.abs(weight).max((1, 2, 3), keepdims=True), 1e-35))


def _packed(problem: ConvProblem, lanes: int) -> View:
    step_size = min(_STEP, problem.inputs)

    def pack(weight: Array) -> Array:
        inputs = (vector_starts(problem.inputs, step_size)[:, None] + np.arange(step_size)).ravel()
        own = (vector_starts(problem.outputs, lanes)[:, None] + np.arange(lanes)).ravel()
        outputs = (np.arange(problem.groups)[:, None] * problem.outputs + own).ravel()
        scaled = weight / _peaks(weight) if problem.precision.scaled else weight
        packed = scaled[outputs].transpose(2, 3, 1, 0).take(inputs, 2)
        last_step, overlap = len(inputs) - step_size, -problem.inputs % step_size
        packed[:, :, last_step : last_step + overlap] = 0
        return np.asarray(packed)

    taps, vectors = problem.axis_h.kernel * problem.axis_w.kernel, problem.groups * ceil_div(problem.outputs, lanes)
    shape = taps, ceil_div(problem.inputs, step_size), step_size, vectors, lanes
    recipe = "tiled", problem.groups
    return View.constant(recipe, shape, pack, problem.constant_weight, element=problem.precision.b_type)
