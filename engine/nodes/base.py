"""What every kind of node states."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from engine.errors import GraphError
from engine.tensor import F32, Array, Shape, Spec

Weights = Mapping[str, Array]


def require(condition: object, message: str) -> None:
    """Refuse a wrong graph. The graph adds the node's name."""
    if not condition:
        raise GraphError(message)


def resolve_axis(axis: int, rank: int) -> int:
    """A possibly negative axis as a position."""
    require(-rank <= axis < rank, f"axis {axis} is outside a tensor of rank {rank}")
    return axis % rank


@dataclass(frozen=True)
class Op:
    """A node's attributes, output shape, cost and meaning. It holds no weights and no connections."""

    arity: ClassVar[int | None] = 1
    """How many inputs it takes; None for one or more."""

    @property
    def type(self) -> str:
        return type(self).__name__

    def bind(self, *inputs: Spec) -> "Op":
        """This op with any attribute that it takes from its inputs filled in."""
        return self

    def infer(self, *inputs: Spec) -> Spec:
        """The output, or a `GraphError`."""
        for spec in inputs:
            require(spec.dtype == F32, f"it takes F32, not {spec.dtype}: put a Dequantize before it")
        return Spec(self.shape(*(spec.shape for spec in inputs)))

    def shape(self, *inputs: Shape) -> Shape:
        """The output's shape, for a node that works in float32."""
        return inputs[0]

    def weight_shapes(self, *inputs: Shape) -> dict[str, Shape]:
        """The weights that it needs, by torch's names for them."""
        return {}

    def flops(self, inputs: Sequence[Spec], output: Spec) -> int:
        """Operations by the definition, a multiply-add being two, whatever a kernel saves."""
        return output.size

    def compute(self, inputs: Sequence[Array], weights: Weights) -> Array:
        """The plain meaning, which every kernel is tested against."""
        raise NotImplementedError


@dataclass(frozen=True)
class Movement(Op):
    """A node that does no arithmetic."""

    def flops(self, inputs: Sequence[Spec], output: Spec) -> int:
        return 0
