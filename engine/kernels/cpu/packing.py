"""Packs an operand B that is computed at run time, as `Microkernel.pack` does a constant one."""

import math
from dataclasses import dataclass

from engine.ir.builder import Builder
from engine.ir.views import View
from engine.kernels.common.kernel import Kernel
from engine.kernels.cpu.microkernel import Microkernel
from engine.weights import Weight


@dataclass(frozen=True)
class PackB(Kernel):
    """A task is one panel of one group."""

    operation = "pack"
    microkernel: Microkernel
    source: View
    """As (groups..., outputs, K), with any number of axes for the groups."""
    bias: View
    """As (groups, outputs)."""
    target: View
    """As (groups, words)."""

    @staticmethod
    def of(microkernel: Microkernel, source: View, bias: Weight | None = None) -> "PackB":
        assert not microkernel.precision.scaled
        shape = math.prod(source.shape[:-2]), microkernel.outputs
        biases = View.of(Weight.zeros((1,))).broadcast(shape) if bias is None else View.of(bias.reshape(*shape))
        return PackB(microkernel.machine, microkernel, source, biases, View.dense((shape[0], microkernel.size)))

    @property
    def tasks(self) -> int:
        return self.target.shape[0] * self.microkernel.panels

    def emit(self, k: Builder) -> None:
        microkernel, lanes = self.microkernel, self.microkernel.lanes
        group, panel = k.unravel(k.task, self.target.shape[0], microkernel.panels)
        groups = k.unravel(group, *self.source.shape[:-2])
        for vectors in microkernel.widths(k, panel):
            matrix = microkernel.matrix(self.target.buffer(k, group), panel, vectors)
            with k.loop(vectors) as vector:
                channel = microkernel.channel(k, panel, vector)
                with k.loop(microkernel.steps) as step:
                    row = self.source.load(k, (*groups, channel, step), lanes, len(groups))
                    matrix.store((step * vectors + vector) * lanes, row)
                # Float32 never reads the row of scales, which lies before that of the biases.
                bias_row = microkernel.steps + 1
                matrix.store((bias_row * vectors + vector) * lanes, self.bias.load(k, (group, channel), lanes))
