"""Two set-ups on one picture: their answers and, for one network, time and numerical difference node by node."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from engine.accessors import Prediction
from engine.graph import Graph
from engine.networks import Network
from engine.options import Progress, quiet
from engine.profile import RunProfile
from engine.session import Session
from engine.tensor import PICTURE, Array

WARM_UP = 2

Sample = Array | Mapping[str, Array]
"""An RGB picture, or the inputs of `Network.run` by name."""


@dataclass(frozen=True)
class Side:
    """What one set-up gave. The profile holds medians."""

    network: str
    device: str
    top: list[Prediction]
    """Empty for a network that is no classifier."""
    profile: RunProfile
    meaningless: bool
    activation: str | None


@dataclass(frozen=True)
class Difference:
    """A tensor that both plans hold, with the time of every step since the last such tensors."""

    name: str
    type: str
    output: str
    first_ms: float
    second_ms: float
    largest: float
    """The largest absolute difference between the two tensors."""
    relative: float
    """`largest` over the largest magnitude in the first tensor."""


@dataclass(frozen=True)
class Comparison:
    first: Side
    second: Side
    nodes: list[Difference]
    """Empty for two different networks."""


def compare(
    first: Network, second: Network, sample: Sample, *, runs: int = 10, progress: Progress = quiet
) -> Comparison:
    """Run the sample `runs` times on each network, in turns so that both meet the same load."""
    if isinstance(sample, Mapping) and first.model.batch > 1:
        sample = {name: x[:1] for name, x in sample.items()}
    rounds = []
    for done in range(WARM_UP + runs):
        progress("Timing both set-ups", done, WARM_UP + runs)
        rounds.append([_run(network, sample) for network in (first, second)])
    sides = []
    for network, results in zip((first, second), zip(*rounds[WARM_UP:], strict=True), strict=True):
        median = RunProfile.percentile([profile for _, profile in results])
        sides.append(
            Side(network.name, network.device, results[-1][0], median, network.meaningless, network.activation)
        )
    if _wiring(first.graph) != _wiring(second.graph):
        return Comparison(sides[0], sides[1], [])

    theirs = {step.output for step in sides[1].profile}
    shared = {s.output: s for s in sides[0].profile if s.output in theirs and first.graph[s.output].spec != PICTURE}
    times = [_times(first.graph, side.profile, shared) for side in sides]
    tensors = [_tensors(network, sample, shared, progress) for network in (first, second)]
    differences = [
        Difference(step.name, step.type, name, times[0][name], times[1][name], *_gap(*(t[name] for t in tensors)))
        for name, step in shared.items()
    ]
    return Comparison(sides[0], sides[1], differences)


def _run(network: Network, sample: Sample) -> tuple[list[Prediction], RunProfile]:
    if isinstance(sample, Mapping) and (network.model.probabilities_name is None or len(sample) != 1):
        network.run(sample)
        assert network.session.profile is not None
        return [], network.session.profile
    result = network.classify_tensor(*sample.values()) if isinstance(sample, Mapping) else network.classify(sample)
    return list(result.top), result.profile


def _wiring(graph: Graph) -> list[object]:
    return [(node.name, node.inputs, node.spec) for node in graph]


def _times(graph: Graph, profile: RunProfile, shared: Collection[str]) -> Counter[str]:
    """Adds each step's time to the first shared tensor that depends on it, or else to the last tensor."""
    readers, last = graph.readers(), ["", *shared][-1]
    boundary: dict[str, str] = {}
    for name in reversed(graph.nodes):
        if name in shared:
            boundary[name] = name
        else:
            boundary[name] = boundary[readers[name][0].name] if readers[name] else last
    times: Counter[str] = Counter()
    for node in profile:
        times.update({boundary[node.output]: node.ms})
    return times


def _tensors(network: Network, sample: Sample, names: Collection[str], progress: Progress) -> dict[str, Array]:
    """From a second plan: taps stop the reuse of memory, so they would change the times."""
    with Session(network.graph, network.session.options, taps=names, progress=progress) as session:
        feeds = network.feeds(sample) if isinstance(sample, Mapping) else {network.graph.inputs[0].name: sample}
        return session.compute(feeds, names)


def _gap(first: Array, second: Array) -> tuple[float, float]:
    with np.errstate(invalid="ignore"):
        largest = float(np.where(first == second, 0, np.abs(first.astype(np.float64) - second)).max())
    return largest, largest / (float(np.abs(first).max()) or 1.0)
