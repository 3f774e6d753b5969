"""The engine worker: the methods that run in the engine's process."""

import math
from contextlib import suppress

import numpy as np

import engine
from app.model.messages import Answer, NetworkInfo, NodeInfo, Previews, Request, TensorView
from app.model.setup import Setup
from engine.accessors import Prediction
from engine.backends.base import Device
from engine.errors import GraphError, UnfitPreprocessing
from engine.graph import Node
from engine.inspection import Comparison, compare
from engine.inspection.attention_heat import HeatMapper, heat_mapper
from engine.networks import PRESETS, describe
from engine.nodes import Identity, Input, Normalize
from engine.options import Progress
from engine.tensor import PICTURE, Array, Box, Shape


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
        seen, features = network.input_name, network.features
        self._kept = {seen, features, *setup.taps}
        nodes = {node.name: _info(node) for node in network.graph}
        return NetworkInfo(
            network.name, network.device, network.labels, nodes, steps, features, seen, network.meaningless,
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
        features = network.features if request.heat is not None else None
        result = network.classify(pixels[top:bottom, left:right], {name for name in (shown, features) if name})
        heat, problem = None, None
        if request.heat is not None:
            try:
                self._heat_mapper = self._heat_mapper or heat_mapper(network.model)
                heat = self._heat_mapper(result.tensors[str(features)], request.heat)
            except GraphError as error:
                problem = str(error)
        crop = Box(*(edge + shift for edge, shift in zip(result.crop, (left, top) * 2, strict=True)))
        view = None if shown is None else _view(network.graph[shown], result.tensors[shown], network.model.token_grid)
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


def _info(node: Node) -> NodeInfo:
    shape = () if node.spec == PICTURE else node.spec.shape
    return NodeInfo(node.op.type, node.inputs, shape, isinstance(node.op, Identity | Input))


def _view(node: Node, values: Array, grid: Shape | None) -> TensorView:
    """A transformer's tokens are laid out as their `grid` of patches, without the class token."""
    if grid is not None and values.shape[2:] == (1, 1 + math.prod(grid)):
        maps = values[..., 1:].reshape(-1, *grid)
    elif values.ndim == 4 and values.shape[2] * values.shape[3] > 1:
        maps = values.reshape(-1, *values.shape[2:])
    else:  # A vector is drawn as one map, in rows.
        width = max(side for side in range(1, int(values.size**0.5) + 1) if values.size % side == 0)
        maps = values.reshape(1, width, -1)
    maps = maps.astype(np.float32, copy=False)
    low, high = maps.min((1, 2), keepdims=True), maps.max((1, 2), keepdims=True)
    with np.errstate(all="ignore"):
        statistics = np.stack([low.ravel(), maps.mean((1, 2)), high.ravel()], 1)
        levels = ((maps - low) * np.where(high > low, 255 / (high - low), 0) + 0.5).astype(np.uint8)
    picture = None
    if isinstance(node.op, Normalize):
        rgb = maps[:: -1 if node.op.bgr else 1].transpose(1, 2, 0) / node.op.scale + node.op.mean
        picture = np.ascontiguousarray(np.rint(rgb).clip(0, 255), np.uint8)
    return TensorView(node.name, values.shape, statistics, levels, picture)
