"""The OpenCL backend: the CPU's register tiles on a CPU device, and work-group schedules on any other."""

import os
from collections.abc import Collection

# Nothing here uses pyopencl's own caches, and it fails where it cannot make their folder. It reads this on import.
os.environ.setdefault("PYOPENCL_NO_CACHE", "1")

from engine.backends.base import Device, Plan
from engine.backends.compute import building, selfcheck
from engine.backends.opencl import hardware
from engine.backends.opencl.queue import OpenClDriver
from engine.graph import Graph
from engine.options import Options, Progress


def devices() -> list[Device]:
    return [found.device for found in hardware.find()]


def build(graph: Graph, kept: Collection[str], options: Options, progress: Progress) -> Plan:
    return building.build(OpenClDriver, graph, kept, options, progress)


def answer_check(question: str) -> None:
    selfcheck.answer(question, OpenClDriver, building.unchecked)
