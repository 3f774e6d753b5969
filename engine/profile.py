"""Where a run's time went."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from engine.graph import Graph
from engine.tensor import Array, Shape


@dataclass(frozen=True)
class Step:
    """A row of the profile: one node, and those that were fused into it."""

    name: str
    type: str
    fused: tuple[str, ...]
    output: str
    """The node whose tensor the step stores. Tapping it changes no fusion."""
    shape: Shape
    kernel: str
    flops: int
    stage: str
    on_host: bool = field(default=False, kw_only=True)
    """Whether it is the host's work on the inputs or outputs, and not a kernel's."""
    dtype: str = field(default="F32", kw_only=True)
    """The type in which it computes, such as F32, F16 or QASYMM8."""

    @classmethod
    def of(cls, graph: Graph, stages: dict[str, str], covers: Sequence[str], output: str, kernel: str) -> "Step":
        anchor = graph[covers[0]]
        output = output if output in graph else covers[-1]
        flops = sum(map(graph.flops, covers))
        shape = graph[output].spec.shape
        return cls(anchor.name, anchor.op.type, tuple(covers[1:]), output, shape, kernel, flops, stages[anchor.name])


@dataclass(frozen=True)
class NodeTime(Step):
    ms: float

    @property
    def gflops(self) -> float:
        return self.flops / self.ms / 1e6 if self.ms > 0 else 0.0


class Profiling(NamedTuple):
    """What node times cost where they come from an occasional timed frame."""

    frame_ms: float
    """How much longer such a frame takes."""
    uncounted_ms: float
    """What the latest run spent on that, which its total leaves out."""


@dataclass(frozen=True, eq=False)
class RunProfile:
    """The time of each step, and of the whole run by the wall clock. Iterating gives `nodes`."""

    steps: Sequence[Step]
    ms: Array
    total_ms: float

    @cached_property
    def nodes(self) -> list[NodeTime]:
        return [NodeTime(**vars(step), ms=ms) for step, ms in zip(self.steps, self.ms.tolist(), strict=True)]

    def __iter__(self) -> Iterator[NodeTime]:
        return iter(self.nodes)

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def overhead_ms(self) -> float:
        """The part of the total that lies in no step."""
        return self.total_ms - float(self.ms.sum())

    def stages(self) -> dict[str, float]:
        """Milliseconds in each stage, in running order."""
        totals: dict[str, float] = {}
        for node in self.nodes:
            totals[node.stage] = totals.get(node.stage, 0.0) + node.ms
        return totals

    @staticmethod
    def percentile(runs: Sequence["RunProfile"], percent: float = 50) -> "RunProfile":
        """That percentile of each step and of the total, over runs of one plan on one kind of input."""
        ms = np.percentile([run.ms for run in runs], percent, axis=0)
        return RunProfile(runs[0].steps, ms, float(np.percentile([run.total_ms for run in runs], percent)))
