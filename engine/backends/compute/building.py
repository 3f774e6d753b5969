"""The `build` of every backend that has a driver: the self-check, the tuner, and then the plan."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from engine.backends.base import Plan
from engine.backends.compute.driver import open_driver
from engine.backends.compute.fitting import plan_on
from engine.backends.compute.plan import QueuePlan
from engine.backends.compute.selfcheck import require_sound
from engine.compiler import tuner, tuner_file
from engine.compiler.schedules.candidates import Select, best_estimate
from engine.graph import Graph
from engine.options import Options, Progress, quiet
from engine.profile import Step
from engine.tensor import Array


def build(graph: Graph, kept: Collection[str], options: Options, progress: Progress) -> Plan:
    plan = _build(graph, kept, options, progress)
    if not options.fast_math:
        return plan
    return GuardedPlan(plan, lambda: _build(graph, kept, replace(options, fast_math=False, enable_tuner=False), quiet))


def _build(graph: Graph, kept: Collection[str], options: Options, progress: Progress) -> QueuePlan:
    with closing(open_driver(options)) as driver:
        findings, identity, name = require_sound(driver, options, progress), driver.identity, driver.device.name

    def build_with(select: Select, progress: Progress) -> QueuePlan:
        findings.apply(driver := open_driver(options))
        return plan_on(driver, graph, kept, options.fast_math, select, progress)

    path = Path(options.tuner_file).expanduser() if options.tuner_file else tuner_file.default_path()
    if options.enable_tuner:
        tuner.tune(build_with, graph, path, identity, progress)
    tuning = tuner_file.read(path, identity)
    tuned = tuner.TunedSelect(tuning.entries)
    plan = build_with(tuned if tuning.entries else best_estimate, progress)
    plan.device += "".join(f", {failed} off (failed the self-check)" for failed in findings.off)
    if tuning.outdated or tuned.outdated:
        plan.notice = (
            f"{name} needs tuning again: its results in {path} are for another version of NodeLens or of its "
            "driver. Use --enable-tuner, or Tune kernels in the window's Network menu"
        )
    return plan


class GuardedPlan:
    """A plan with fast math. At the first frame that float16 cannot hold, a float32 plan takes over and repeats it."""

    def __init__(self, plan: QueuePlan, in_float32: Callable[[], QueuePlan]) -> None:
        self._plan, self._in_float32 = plan, in_float32
        self.device, self.notice, self.profiling = plan.device, plan.notice, plan.profiling

    def run(self, feeds: Mapping[str, Array]) -> tuple[Sequence[Step], Array]:
        ran = self._plan.run(feeds)
        if self._plan.left_float16_range():
            narrow, self._plan = self._plan, self._in_float32()
            narrow.close()
            self.device = f"{self._plan.device}, float32"
            self.notice = "a tensor is too large or too small for float16, so fast math is off for this network"
            logging.getLogger("nodelens").warning("%s", self.notice)
            ran = self._plan.run(feeds)
        self.profiling = self._plan.profiling
        return ran

    def read(self, name: str) -> Array:
        return self._plan.read(name)

    def close(self) -> None:
        self._plan.close()
