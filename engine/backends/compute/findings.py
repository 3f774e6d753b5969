"""What the self-check has found out about a driver."""

from dataclasses import replace
from typing import Any, NamedTuple

from engine.backends.compute.driver import Driver
from engine.kernels.common.machine import Machine


class OptionalPath(NamedTuple):
    """Code that not every driver takes, and that has a portable form."""

    field: str
    """Of the `Machine`."""
    off: Any
    fast_math_only: bool


OPTIONAL_PATHS = {
    "kernel clock": OptionalPath("kernel_clock", False, False),
    "sub-groups": OptionalPath("subgroups", False, False),
    "launch bounds": OptionalPath("launch_bounds", False, False),
    "mapped staging": OptionalPath("mapped_staging", False, False),
    "integer dot products": OptionalPath("byte_dot", None, False),
    "float16": OptionalPath("fast_type", None, True),
    "float16 arithmetic": OptionalPath("half_arithmetic", False, True),
    "matrix units": OptionalPath("matrix_units", False, True),
}
"""A path may need those before it."""


def offered(machine: Machine, fast_math: bool) -> list[str]:
    paths = OPTIONAL_PATHS.items()
    return [
        name for name, path in paths if getattr(machine, path.field, None) and (fast_math or not path.fast_math_only)
    ]


def without(machine: Machine, names: tuple[str, ...]) -> Machine:
    return replace(machine, **{OPTIONAL_PATHS[name].field: OPTIONAL_PATHS[name].off for name in names})


class Findings(NamedTuple):
    tick: float = 1.0
    kernel_tick: float = 1.0
    units: int | None = None
    """The compute units, where they had to be measured."""
    off: tuple[str, ...] = ()
    """The optional paths that failed."""

    def apply(self, driver: Driver) -> None:
        driver.tick, driver.kernel_tick = self.tick, self.kernel_tick
        driver.machine = replace(without(driver.machine, self.off), workers=self.units or driver.machine.workers)
