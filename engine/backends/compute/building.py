"""From a graph and a driver to a plan."""

from collections.abc import Collection

from engine.backends.compute.driver import Driver
from engine.backends.compute.plan import QueuePlan
from engine.backends.compute.selfcheck import require_sound
from engine.graph import Graph
from engine.kernels.lowering import lower
from engine.options import Options, Progress, quiet


def build(driver: Driver, graph: Graph, kept: Collection[str], options: Options, progress: Progress) -> QueuePlan:
    """The plan takes the driver over."""
    try:
        driver.tick = require_sound(driver, options, progress)
        return _plan(driver, graph, kept, options, progress)
    except BaseException:
        driver.close()
        raise


def unchecked(driver: Driver, graph: Graph) -> QueuePlan:
    """For the self-check."""
    return _plan(driver, graph, [node.name for node in graph.outputs], Options(), quiet)


def _plan(driver: Driver, graph: Graph, kept: Collection[str], options: Options, progress: Progress) -> QueuePlan:
    notes = [driver.device.name, *[driver.machine.narrow or "float32"] * options.fast_math]
    notes += ["timed by fences"] * (not driver.tick)
    outputs = [node.name for node in graph.outputs if node.name in kept]
    return QueuePlan(driver, lower(graph, kept, driver.machine), outputs, ", ".join(notes), progress)
