"""Packs an operand B that is computed at run time, as `Microkernel.pack` does a constant one."""

from dataclasses import dataclass

from engine.ir.builder import Builder
from engine.ir.views import View
from engine.kernels.common.kernel import Kernel
from engine.kernels.common.problems import ConvProblem
from engine.kernels.cpu.microkernel import Microkernel


@dataclass(frozen=True)
class PackB(Kernel):
    """A task is one panel of one group."""

    operation = "pack"
    microkernel: Microkernel
    source: View
    """As (output channels, K)."""
    bias: View
    target: View
    """As (groups, words)."""

    @staticmethod
    def of(problem: ConvProblem, microkernel: Microkernel) -> "PackB":
        assert isinstance(problem.weight, View) and not microkernel.precision.scaled
        source = problem.weight.split((problem.shape[1], problem.terms))
        target = View.dense((problem.groups, microkernel.size))
        return PackB(microkernel.machine, microkernel, source, View.of(problem.bias), target)

    @property
    def tasks(self) -> int:
        return self.target.shape[0] * self.microkernel.panels

    def emit(self, k: Builder) -> None:
        microkernel, lanes = self.microkernel, self.microkernel.lanes
        group, panel = k.unravel(k.task, self.target.shape[0], microkernel.panels)
        for vectors in microkernel.widths(k, panel):
            matrix = microkernel.matrix(self.target.buffer(k, group), panel, vectors)
            with k.loop(vectors) as vector:
                channel = group * microkernel.outputs + microkernel.channel(k, panel, vector)
                with k.loop(microkernel.steps) as step:
                    matrix.store((step * vectors + vector) * lanes, self.source.load(k, (channel, step), lanes, 0))
                # Float32 never reads the row of scales, which lies before that of the biases.
                bias_row = microkernel.steps + 1
                matrix.store((bias_row * vectors + vector) * lanes, self.bias.load(k, [channel], lanes, 0))
