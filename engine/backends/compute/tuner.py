"""Times each layer's other schedules, and keeps those that win every heat.

Layers are timed inside whole frames, where the caches hold what they really will. In round `n` every layer tries its
`n`th choice at once, so that a round costs one build, however deep the network.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic

import numpy as np

from engine.backends.compute import tuner_file
from engine.backends.compute.choosing import Pick
from engine.backends.compute.plan import QueuePlan
from engine.backends.compute.tuner_file import Result
from engine.errors import OptionError
from engine.graph import Graph
from engine.kernels.base import Kernel
from engine.kernels.schedules import Choice
from engine.options import Progress
from engine.tensor import PICTURE, Array
from engine.weights import digest

BUDGET = "NODELENS_TUNER_SECONDS"
_BUDGET_S = 120
_CANDIDATES = 8
_HEATS, _FRAMES = 3, 7
_GAIN, _LEAST_GAIN_MS = 0.03, 0.001

Make = Callable[[Pick, Progress], QueuePlan]


@dataclass
class Picker:
    """Gives each layer its known winner, or the choice of rank `trial` if that has yet to be timed."""

    results: Mapping[str, Result]
    trial: int = _CANDIDATES
    picked: list[tuple[str, list[Kernel]]] = field(default_factory=list)
    untried: dict[str, int] = field(default_factory=dict)
    """The next rank to try, for each layer that has one."""

    def __call__(self, choices: list[Choice]) -> list[Kernel]:
        kernels, choices = choices[0].make(), choices[:_CANDIDATES]
        layer = _digest(kernels)
        known = self.results.get(layer, Result(layer, "", 1))
        if known.tried < len(choices):
            self.untried[layer] = known.tried
        if self.untried.get(layer) == self.trial:
            kernels = choices[self.trial].make()
        elif known.choice != layer:
            kernels = next((made for choice in choices[1:] if _digest(made := choice.make()) == known.choice), kernels)
        self.picked.append((layer, kernels))
        return kernels


class _OutOfTimeError(Exception):
    pass


def tune(make: Make, graph: Graph, path: Path, device: str, progress: Progress) -> None:
    """Each round is saved as it ends, and a later call goes on from there."""
    budget, start, rank = _budget(), monotonic(), 1
    results, feeds = tuner_file.read(path, device), _feeds(graph)
    tuner_file.write(path, device, {})

    def tick(*_: object) -> None:
        if (spent := (monotonic() - start) / budget) >= 1:
            raise _OutOfTimeError
        progress("Tuning", int(100 * max(spent, (rank - 1) / (_CANDIDATES - 1))), 100)

    with suppress(_OutOfTimeError):
        while True:
            with closing(make(holders := Picker(results), tick)) as holder:
                if not holders.untried:
                    break
                rank = min(holders.untried.values())
                with closing(make(rivals := Picker(results, rank), tick)) as rival:
                    wins = _contest([(holder, holders), (rival, rivals)], graph, feeds, tick)
            best = {layer: kernels for layer, kernels in holders.picked if holders.untried.get(layer) == rank}
            best |= {layer: kernels for layer, kernels in rivals.picked if layer in best and layer in wins}
            decided = {layer: Result(_digest(kernels), kernels[0].label, rank + 1) for layer, kernels in best.items()}
            results |= decided
            tuner_file.write(path, device, decided)


def _contest(
    sides: list[tuple[QueuePlan, Picker]], graph: Graph, feeds: Mapping[str, Array], tick: Callable[[], None]
) -> set[str]:
    """The layers in which the second side is faster in every heat. If its answers differ, it wins none."""
    times: list[dict[str, Array]] = [defaultdict(lambda: np.zeros(1 + _HEATS * _FRAMES)) for _ in sides]
    for frame in range(1 + _HEATS * _FRAMES):
        for (plan, picker), own in zip(sides, times, strict=True):
            tick()
            ms = plan.time_kernels(feeds)
            for layer, kernels in picker.picked:
                if id(kernels[0]) in ms:  # Else it did not fit the device, and was replaced.
                    own[layer][frame] += sum(ms[id(kernel)] for kernel in kernels)
    for node in graph.outputs:
        held, found = (np.nan_to_num(plan.read(node.name).astype(np.float64)) for plan, _ in sides)
        if not np.allclose(found, held, 0, 0.02 * np.abs(held).max()):
            return set()

    def wins(layer: str) -> bool:
        # On a busy machine a median can win by chance, so the best time has to win too.
        old, new = (np.percentile(own[layer][1:].reshape(_HEATS, _FRAMES), (0, 50), 1) for own in times)
        return bool((old - new > np.maximum(_GAIN * old, _LEAST_GAIN_MS)).all())

    return set(filter(wins, times[0].keys() & times[1].keys()))


def _feeds(graph: Graph) -> dict[str, Array]:
    random = np.random.default_rng(0)
    return {
        node.name: random.integers(0, 256, (720, 1280, 3), np.uint8)
        if node.spec == PICTURE
        else np.asarray(random.uniform(0, 2, node.spec.shape), node.spec.dtype.numpy)
        for node in graph.inputs
    }


def _budget() -> float:
    text = os.environ.get(BUDGET) or str(_BUDGET_S)
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise OptionError(f"{BUDGET} must be a positive number, not {text!r}")


def _digest(kernels: list[Kernel]) -> str:
    return digest(*(kernel.identity for kernel in kernels))
