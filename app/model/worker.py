"""The engine worker: the methods that run in the engine's process."""

from contextlib import suppress

import numpy as np

import engine
from app.model.messages import Answer, NetworkInfo, NodeInfo, Previews, Request
from app.model.setup import Setup
from app.model.tensor_views import attention_inputs, attention_view, view_of
from engine.accessors import Prediction
from engine.backends.base import Device
from engine.errors import GraphError, UnfitPreprocessing
from engine.graph import Graph, Node
from engine.inspection import Comparison, compare
from engine.inspection.heat import HeatMapper, heat_mapper
from engine.networks import PRESETS, describe
from engine.nodes import Identity, Input
from engine.options import Progress
from engine.tensor import PICTURE, Array, Box


class EngineWorker:
    """Holds one network and the last picture, so that a still picture crosses the pipe only once."""

    _network: engine.Network
    _kept: set[str | None]

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._picture: Array = np.full((64, 64, 3), 128, np.uint8)
        self._heat_mapper: HeatMapper | None = None

    def devices(self) -> list[Device]:
        return engine.devices()

    def load(self, setup: Setup) -> NetworkInfo:
        """Also runs once, so that a network that fails is refused before it replaces one that works."""
        network = self._network = self._open(setup)
        steps = network.classify(self._picture).profile.steps
        seen, heat_inputs = network.input_name, network.model.heat_inputs
        self._kept = {seen, *heat_inputs, *setup.taps}
        nodes = {node.name: _info(network.graph, node) for node in network.graph}
        return NetworkInfo(
            network.name, network.device, network.labels, nodes, steps, heat_inputs, seen, network.meaningless,
            network.activation, network.session.notice,
        )  # fmt: skip

    def ping(self) -> None:
        """Shows that the process is alive."""

    def download(self, network: str) -> None:
        engine.download(network, self._progress)

    def classify(self, picture: Array | None, request: Request) -> Answer:
        """With no picture, the last one again."""
        network = self._network
        pixels = self._picture = self._picture if picture is None else picture
        left, top, right, bottom = request.region or (0, 0, pixels.shape[1], pixels.shape[0])
        shown = request.tensor if request.tensor in self._kept else None
        graph, read = (
            network.graph,
            {*([shown] if shown else []), *(network.model.heat_inputs if request.heat is not None else ())},
        )
        of_heads = attention_inputs(graph, graph[shown]) if shown and request.heads else ()
        if heads := bool(of_heads) and self._kept.issuperset(of_heads):
            read |= {*of_heads, network.input_name}
        result = network.classify(pixels[top:bottom, left:right], read)
        heat, problem = None, None
        if request.heat is not None:
            try:
                self._heat_mapper = self._heat_mapper or heat_mapper(network.model)
                heat = self._heat_mapper(result.tensors, request.heat)
            except GraphError as error:
                problem = str(error)
        crop = Box(*(edge + shift for edge, shift in zip(result.crop, (left, top) * 2, strict=True)))
        view = None
        if shown is not None and heads:
            view = attention_view(graph, graph[shown], result.tensors, graph[network.input_name], request.point)
        elif shown is not None:
            view = view_of(graph, graph[shown], result.tensors[shown])
        profile = result.profile
        return Answer(result.top, result.probabilities, crop, profile.ms, profile.total_ms, heat, problem, view)

    def top_five(self, picture: Array | str) -> list[Prediction]:
        """The top five of another picture."""
        return self._network.classify(picture).top

    def compare(self, first: Setup, second: Setup, picture: Array) -> Comparison:
        with self._open(first) as one, self._open(second) as other:
            return compare(one, other, picture, runs=20, progress=self._progress)

    def preview(self, setup: Setup, picture: Array | None) -> Previews:
        """What each usual preprocessing makes of the picture. One that does not suit the network gives nothing."""
        tops: dict[str, list[Prediction]] = {name: [] for name in PRESETS}
        labels = ["0"]
        for name in PRESETS:
            try:
                network = self._open(setup.prepared(preprocess=name))
            except UnfitPreprocessing:
                continue
            with network, suppress(engine.InputError):
                labels = network.labels
                tops[name] = [] if picture is None else network.classify(picture).top
        return Previews(labels, tops)

    def _open(self, setup: Setup) -> engine.Network:
        """`engine.load`, except that what cannot classify is refused before it is compiled."""
        model = describe(setup.network, dummies=setup.dummies, progress=self._progress, **setup.preparation)
        if model.refusal is not None:
            raise model.refusal
        return engine.Network(model, setup, taps=(model.input_name, *setup.taps), progress=self._progress)


def _info(graph: Graph, node: Node) -> NodeInfo:
    shape = () if node.spec == PICTURE else node.spec.shape
    return NodeInfo(
        node.op.type, node.inputs, shape, isinstance(node.op, Identity | Input), attention_inputs(graph, node)
    )
