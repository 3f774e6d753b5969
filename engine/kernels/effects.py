"""Element-wise work that any kernel can do to a value on its way in or out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from engine.kernels.functions import ACTIVATIONS
from engine.kernels.language import Int, Value
from engine.kernels.views import View


@dataclass(frozen=True)
class Activate:
    kind: str
    a: float
    b: float
    rough: bool = False


@dataclass(frozen=True)
class Combine:
    """With another tensor, broadcast to this one's shape. `swapped` makes that the left operand."""

    kind: str
    other: View
    swapped: bool = False


@dataclass(frozen=True)
class Affine:
    scale: View
    shift: View


Effects = tuple[Activate | Combine | Affine, ...]


def apply(effects: Effects, x: Value, place: Sequence[Int], axis: int = 1) -> Value:
    """`x` is the vector at `place`, along `axis`."""
    k, lanes = x.builder, x.type.lanes
    for effect in effects:
        if isinstance(effect, Activate):
            x = ACTIVATIONS[effect.kind](x, effect.a, effect.b, effect.rough)
        elif isinstance(effect, Affine):
            x = k.fma(x, effect.scale.load(k, place, lanes, axis), effect.shift.load(k, place, lanes, axis))
        else:
            other = effect.other.load(k, place, lanes, axis)
            x = k.combine(effect.kind, other, x) if effect.swapped else k.combine(effect.kind, x, other)
    return x


def operands(effects: Effects) -> list[View]:
    """The tensors that are read beside the one that passes through."""
    return [view for effect in effects for view in vars(effect).values() if isinstance(view, View)]


def mapped(effects: Effects, change: Callable[[View], View]) -> Effects:
    """With each of those tensors seen another way."""

    def one(effect: Activate | Combine | Affine) -> Activate | Combine | Affine:
        if isinstance(effect, Affine):
            return Affine(change(effect.scale), change(effect.shift))
        return replace(effect, other=change(effect.other)) if isinstance(effect, Combine) else effect

    return tuple(map(one, effects))


def cost(effects: Effects) -> int:
    """Roughly, in operations for each vector."""
    costly = ("elu", "erf", "exp", "gelu", "gelu_tanh", "log", "sigmoid", "silu", "softplus", "tanh")
    return sum(14 if isinstance(effect, Activate) and effect.kind in costly else 2 for effect in effects)
