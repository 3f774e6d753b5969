"""What schedules need to know of a device."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Machine:
    """An instruction set is a short description: lanes, registers, and how it multiplies."""

    lanes: int
    """Of float32 in a vector."""
    registers: int
    workers: int = 1
    by_element: bool = False
    """Whether a multiply-add can take one lane of a register, so that one load feeds several."""
    narrow: str | None = None
    """The 16-bit type that fast math multiplies in: `int16`, `float16`, or None for float32."""
    fused_pairs: bool = True
    """Whether a 16-bit multiply-add is one instruction, and needs no spare register."""
    near_cache: int = 32 * 1024
    own_cache: int = 512 * 1024
    """Bytes of the largest cache that a core has to itself."""
    gpu: bool = False
    """Whether tasks are many, tiny and without scratch."""

    def lanes_for(self, count: int) -> int:
        """The widest vector that `count` elements fill."""
        return min(self.lanes, 1 << count.bit_length() - 1)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, b: int) -> int:
    return ceil_div(a, b) * b


def even_parts(total: int, most: int) -> int:
    """The size of the fewest equal parts, of at most `most`, that cover `total`."""
    return ceil_div(total, ceil_div(total, max(most, 1)))
