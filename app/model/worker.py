"""The engine worker: the methods that run in the engine's process."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from time import perf_counter

import numpy as np

import engine
from app.model.examples import example_of
from app.model.messages import MAPS_SHOWN, Answer, NetworkInfo, NodeInfo, Previews, Request, TensorView, Top
from app.model.setup import Setup
from app.model.tensor_views import attention_inputs, attention_view, view_of
from engine.accessors import Prediction
from engine.accessors.outputs import best
from engine.backends.base import Device
from engine.errors import GraphError, UnfitPreprocessing
from engine.graph import Graph, Node
from engine.inspection import Comparison, compare
from engine.inspection.heat import HeatMapper, heat_mapper
from engine.networks import PRESETS, describe, siglip
from engine.networks.head import Head
from engine.networks.locating import Checkpoint, locate
from engine.networks.scores import activation_op
from engine.networks.siglip.text import TextEncoder
from engine.nodes import Identity, Input
from engine.options import Progress
from engine.teaching import storage
from engine.teaching.lesson import Example, Lesson
from engine.tensor import PICTURE, Array, Box


class EngineWorker:
    """Holds one network and the last picture, so that a still picture crosses the pipe only once."""

    _network: engine.Network
    _kept: set[str | None]
    _teaching: bool

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._picture: Array = np.full((64, 64, 3), 128, np.uint8)
        self._heat_mapper: HeatMapper | None = None
        self._head: Head | None = None
        self._whole = False
        self._liveliest: dict[str, Array] = {}
        self._text_encoder: TextEncoder | None = None

    def devices(self) -> list[Device]:
        return engine.devices()

    def load(self, setup: Setup) -> NetworkInfo:
        """Also runs once, so that a network that fails is refused before it replaces one that works.

        What is returned describes the network as it is compiled, whatever head the set-up has.
        """
        lesson = storage.start_lesson(setup.network, self._progress) if setup.teaching else None
        network = self._network = self._open(setup.compiled)
        steps, model = network.classify(self._picture).profile.steps, network.model
        self._kept, self._teaching = {network.input_name, *model.heat_inputs, *setup.taps}, setup.teaching
        self.adjust(setup.head, setup.whole)
        nodes = {node.name: _info(network.graph, node) for node in network.graph}
        typed = None
        if model.least_logit is not None and (weights := model.graph[model.logits_name].weights):
            typed = Head(tuple(model.labels), weights["weight"].load(), weights["bias"].load())
        return NetworkInfo(
            network.name, network.device, network.labels, nodes, steps, model.heat_inputs, network.input_name,
            network.meaningless, network.activation, network.session.notice, typed, lesson,
        )  # fmt: skip

    def adjust(self, head: Head | None, whole: bool) -> None:
        """The parts of a set-up that need no compile."""
        self._head, self._whole, self._heat_mapper = head, whole, None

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
        mapped = request.maps if request.maps in self._kept else None
        graph, read = network.graph, {name for name in (shown, mapped) if name}
        if request.heat is not None:
            read.update(network.model.heat_inputs)
        of_heads = attention_inputs(graph, graph[shown]) if shown and request.heads else ()
        if heads := bool(of_heads) and self._kept.issuperset(of_heads):
            read |= {*of_heads, network.input_name}
        result = self._result(pixels[top:bottom, left:right], read, self._whole or request.region is not None)
        heat, problem = None, None
        if request.heat is not None:
            try:
                if self._heat_mapper is None:
                    self._heat_mapper = heat_mapper(
                        network.model.with_head(self._head) if self._head else network.model
                    )
                heat = self._heat_mapper(result.tensors, request.heat)
            except GraphError as error:
                problem = str(error)
        crop = Box(*(edge + shift for edge, shift in zip(result.crop, (left, top) * 2, strict=True)))
        view = None
        if shown is not None and heads:
            view = attention_view(graph, graph[shown], result.tensors, graph[network.input_name], request.point)
        elif shown is not None:
            view = view_of(graph, graph[shown], result.tensors[shown])
        maps = self._few_channels(view_of(graph, graph[mapped], result.tensors[mapped])) if mapped else None
        embedding = self._embedding(result) if self._teaching else None
        return Answer(
            result.top, result.probabilities, crop, result.profile.ms, result.profile.total_ms, heat, problem, view,
            maps, result.fit, embedding,
        )  # fmt: skip

    def top_five(self, picture: Array | str) -> Top:
        """Of another picture."""
        result = self._result(picture, (), self._whole)
        return Top(result.top, result.fit)

    def example(self, path: str, take: int) -> Example:
        pixels = engine.load_picture(path)
        result = self._result(pixels, (), self._whole)
        return example_of(self._embedding(result), take, pixels, result.crop)

    def save_lesson(self, lesson: Lesson, network: str, folder: Path, pictures: bool) -> None:
        storage.write_checkpoint(lesson, network, folder, pictures=pictures)

    def type_classes(self, setup: Setup, names: Sequence[str]) -> Head | None:
        """With no names, it gets the text tower ready for the first."""
        if self._text_encoder is None:
            checkpoint = locate(setup.network, setup.preparation.get("data"))
            assert isinstance(checkpoint, Checkpoint)
            self._text_encoder = siglip.text_encoder(checkpoint.config, checkpoint.weights)
        if not names:
            self._text_encoder.prepare(self._progress)
            return None
        return siglip.typed_head(self._text_encoder, names, setup.preparation.get("prompt"), self._progress)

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
        taps = [model.input_name, *setup.taps]
        if model.embedding is not None and (setup.teaching or model.least_logit is not None):
            taps.append(model.embedding)
        model = model.with_head(setup.head) if setup.head else model
        return engine.Network(model, setup, taps=taps, progress=self._progress)

    def _result(self, picture: Array | str, read: Collection[str], whole: bool) -> engine.Result:
        """With another head, the compiled one still runs, and its row of the profile has the time of both."""
        network, head, model = self._network, self._head, self._network.model
        wanted = [model.embedding] if model.embedding and (head or self._teaching) else []
        result = network.classify(picture, [*read, *wanted], whole=whole)
        if head is None:
            return result
        start = perf_counter()
        logits = head.logits(self._embedding(result)[None])
        scores = activation_op(model.activation).compute([logits], {})[0]
        top = [Prediction(index, head.names[index], score) for index, score in best(scores, 5)]
        profile, extra_ms = result.profile, (perf_counter() - start) * 1e3
        profile.ms[[model.logits_name in (step.name, *step.fused) for step in profile.steps]] += extra_ms
        profile = replace(profile, total_ms=profile.total_ms + extra_ms)
        return replace(result, top=top, probabilities=scores, profile=profile, fit=model.fit(logits))

    def _embedding(self, result: engine.Result) -> Array:
        return result.tensors[str(self._network.model.embedding)].ravel()

    def _few_channels(self, view: TensorView) -> TensorView:
        """Those that varied most in the first frame. Chosen anew for each frame, they would swap places."""
        spread = np.nan_to_num(view.statistics[:, 2] - view.statistics[:, 0])
        chosen = self._liveliest.setdefault(view.name, np.argsort(-spread)[:MAPS_SHOWN])
        return replace(view, statistics=view.statistics[chosen], levels=view.levels[chosen])


def _info(graph: Graph, node: Node) -> NodeInfo:
    shape = () if node.spec == PICTURE else node.spec.shape
    return NodeInfo(
        node.op.type, node.inputs, shape, isinstance(node.op, Identity | Input), attention_inputs(graph, node)
    )
