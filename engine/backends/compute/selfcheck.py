"""Checks each version of a driver once against the reference. A child process does it, since a driver may abort."""

import json
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from engine import nodes
from engine.backends import reference
from engine.backends.base import Plan
from engine.backends.compute.driver import Driver, open_driver
from engine.backends.compute.fitting import plan_on
from engine.cache import Cache
from engine.compiler.schedules.candidates import covering
from engine.errors import TargetError
from engine.graph import Graph
from engine.options import Options, Progress, quiet
from engine.stream import Stream

_TIMEOUT_S = 600
_POLL_S = 0.1
_CHILD = """
import importlib.machinery, importlib.util, sys
if "engine" not in sys.modules:
    spec = importlib.machinery.PathFinder.find_spec("engine", [sys.argv[1]])
    sys.modules["engine"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["engine"])
from engine.backends.compute.selfcheck import run_check
run_check(sys.argv[2])
"""
_passed: dict[object, float] = {}


def require_sound(driver: Driver, options: Options, progress: Progress) -> float:
    """Returns the driver's `tick`. Only a pass is cached, so that a repaired system is checked again."""
    key = "self-check", driver.identity, replace(driver.machine, workers=1), _is_narrow(driver, options)
    if key not in _passed:
        store = Cache()
        _passed[key] = float(store.fetch(key, lambda: str(_ask(driver, options, progress)).encode()))
    return _passed[key]


def _ask(driver: Driver, options: Options, progress: Progress) -> float:
    device = driver.device
    question = json.dumps({"target": device.target, "device": device.index, "fast_math": options.fast_math})
    # The child imports the engine from this very folder, and -P keeps the user's other modules out.
    command = [sys.executable, "-P", "-c", _CHILD, str(Path(__file__).parents[3]), question]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    said, cause = "", f"it gave no answer in {_TIMEOUT_S} s"
    with subprocess.Popen(command, text=True, errors="replace", **pipes) as child:  # type: ignore[call-overload]
        try:
            for _ in range(round(_TIMEOUT_S / _POLL_S)):
                progress("Checking the driver", 0, 1)
                try:
                    output, said = child.communicate(timeout=_POLL_S)
                except subprocess.TimeoutExpired:
                    continue
                # A driver may print too.
                answers = [json.loads(line[7:]) for line in output.splitlines() if line.startswith("answer ")]
                if answers and "tick" in answers[0]:
                    return float(answers[0]["tick"])
                cause = answers[0]["problem"] if answers else _crash_text(child.returncode)
                break
        finally:
            child.kill()
    lines = [f"{device.name} failed its self-check: {cause}", *said.strip().splitlines()[-4:]]
    raise TargetError("\n".join([*lines, "Choose another device (`nodelens devices` lists them), or --target cpu"]))


def _crash_text(status: int) -> str:
    return f"the driver crashed ({signal.strsignal(-status) if status < 0 else f'exit status {status}'})"


def _is_narrow(driver: Driver, options: Options) -> bool:
    return options.fast_math and driver.machine.fast_type is not None


def run_check(question: str) -> None:
    """The child process's part."""
    try:
        driver = open_driver(options := Options(**json.loads(question)))
        driver.tick = driver.measure_tick()
        graph = _graph(driver.machine.gpu)
        plan = plan_on(driver, graph, [node.name for node in graph.outputs], options.fast_math, covering(), quiet)
        _compare(graph, plan, 1e-2 if _is_narrow(driver, options) else 1e-4)
        verdict: dict[str, object] = {"tick": driver.tick}
    except TargetError as error:
        verdict = {"problem": str(error)}
    print(f"\nanswer {json.dumps(verdict)}", flush=True)


def _graph(gpu: bool) -> Graph:
    """A small network that takes each kind of schedule. A CPU has fewer kinds, and takes longer to compile each."""
    random = np.random.default_rng(0)
    s = Stream("self-check").picture(nodes.Framing(16, 16, 0.875), nodes.Normalize((120,) * 3, (0.02,) * 3))
    s.output("seen")
    middle = [nodes.Convolution(32), nodes.Convolution(32, 3, 1, 1, groups=4), nodes.Pooling("max", 2)] if gpu else []
    for op in (
        nodes.Convolution(32, 3, 2, 1), nodes.Activation("hard_swish"), nodes.DepthwiseConvolution(3, 1, 1), *middle,
        nodes.Convolution(32, 3, 1, 1), nodes.Activation("silu"), nodes.Pooling("average"), nodes.Flatten(),
        nodes.FullyConnected(40), nodes.Softmax(),
    ):  # fmt: skip
        shapes = op.weight_shapes(s.shape).items()
        weights = {
            r: random.standard_normal(shape, np.float32) / float(np.prod(shape[1:])) ** 0.5 for r, shape in shapes
        }
        s.add(op, None, **weights)
    return s.output().graph


def _compare(graph: Graph, plan: Plan, tolerance: float) -> None:
    outputs = [node.name for node in graph.outputs]
    oracle = reference.ReferencePlan(graph, outputs)
    picture = np.random.default_rng(0).integers(0, 256, (37, 45, 3), np.uint8)
    plan.run({graph.inputs[0].name: picture})
    oracle.run({graph.inputs[0].name: picture})
    # A level that lies on a half may round either way, so the network is given the device's own pixels.
    right = np.abs(plan.read("seen") - oracle.read("seen")).max() < 0.03
    oracle.run({graph.preprocessed() or "": plan.read("seen")})
    found, expected = plan.read(outputs[-1]), oracle.read(outputs[-1])
    if not (right and np.abs(found - expected).max() <= tolerance * expected.max()):
        raise TargetError("it computes wrong answers")
