"""From a graph to a plan: the driver's self-check, the tuner, and schedules that fit what the driver compiled."""

from collections.abc import Callable, Collection
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from engine.backends.compute import tuner, tuner_file
from engine.backends.compute.choosing import Pick, first, lower_with, varied
from engine.backends.compute.driver import CrowdedError, Driver
from engine.backends.compute.plan import QueuePlan
from engine.backends.compute.selfcheck import require_sound
from engine.backends.compute.source import most_passes
from engine.errors import TargetError
from engine.graph import Graph
from engine.kernels.gpu.teams import Gpu, Teamwork
from engine.kernels.program import Program
from engine.kernels.schedules import Choice
from engine.options import Options, Progress, quiet

_LLVMPIPE_PASSES = 65535
"""Mesa's llvmpipe ends a kernel's loops after this many passes, and says nothing."""


def build(
    open_driver: Callable[[Options], Driver], graph: Graph, kept: Collection[str], options: Options, progress: Progress
) -> QueuePlan:
    with closing(open_driver(options)) as driver:
        tick, identity = require_sound(driver, options, progress), driver.identity

    def make(pick: Pick, progress: Progress) -> QueuePlan:
        driver = open_driver(options)
        driver.tick = tick
        return _plan(driver, graph, kept, options.fast_math, pick, progress)

    path = Path(options.tuner_file).expanduser() if options.tuner_file else tuner_file.default_path()
    if options.enable_tuner:
        tuner.tune(make, graph, path, identity, progress)
    results = tuner_file.read(path, identity)
    return make(tuner.Picker(results) if results else first, progress)


def unchecked(driver: Driver, graph: Graph) -> QueuePlan:
    """For the self-check."""
    return _plan(driver, graph, [node.name for node in graph.outputs], False, varied(), quiet)


def _plan(
    driver: Driver, graph: Graph, kept: Collection[str], fast_math: bool, pick: Pick, progress: Progress
) -> QueuePlan:
    """The plan takes the driver over."""
    notes = [driver.device.name, *["GPU schedules"] * (driver.machine.gpu and driver.device.kind == "CPU")]
    notes += [driver.machine.narrow or "float32"] * fast_math
    notes += ["timed by fences"] * (not driver.tick)
    outputs = [node.name for node in graph.outputs if node.name in kept]
    limits: dict[str, int] = {}
    with ExitStack() as cleanup:
        cleanup.callback(driver.close)
        while True:
            try:
                program = lower_with(graph, kept, driver.machine, lambda choices: pick(_fitting(choices, limits)))
                _require_short_loops(driver, program, graph.name)
                plan = QueuePlan(driver, program, outputs, ", ".join(notes), progress)
            except CrowdedError as error:
                limits.update(error.limits)
            except _NoneFitsError as error:
                assert isinstance(driver.machine, Gpu)
                if not 0 < (most := error.args[0]) < driver.machine.largest_team:
                    raise TargetError(f"{driver.device.name} takes only {most} work-items in a group") from None
                driver.machine = replace(driver.machine, largest_team=most)
            else:
                cleanup.pop_all()
                return plan


class _NoneFitsError(Exception):
    """With the size of work-group that would."""


def _fitting(choices: list[Choice], limits: dict[str, int]) -> list[Choice]:
    """Without the choices that the driver has found too large."""
    if not limits:
        return choices
    made = [(choice, kernel) for choice in choices for kernel in choice.make() if isinstance(kernel, Teamwork)]
    most = min((limits[kernel.identity] for _, kernel in made if kernel.identity in limits), default=None)
    if fitting := [choice for choice, kernel in made if most is None or kernel.members <= most]:
        return fitting
    raise _NoneFitsError(most)


def _require_short_loops(driver: Driver, program: Program, name: str) -> None:
    if "llvmpipe" in driver.device.name and any(most_passes(k.build()) > _LLVMPIPE_PASSES for k in program.kernels):
        raise TargetError(f"{name} has a sum that is too long for {driver.device.name}: use --target cpu")
