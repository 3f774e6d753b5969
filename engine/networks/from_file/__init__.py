"""A classifier from an ONNX or TensorFlow Lite file: its graph, with a picture before it and scores after it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from engine import kinds, nodes
from engine.errors import InputError, PreprocessingNeeded
from engine.errors import UnfitPreprocessing as UnfitPreprocessing
from engine.graph import Graph as Graph
from engine.graph import Node
from engine.importers.edges import Edges, OpenSides
from engine.importers.onnx.file import OnnxFile as OnnxFile
from engine.importers.onnx.host_outputs import HostOutputs as HostOutputs
from engine.labels import Labels
from engine.networks.config import CONFIG, Config
from engine.networks.features import last_feature_map
from engine.networks.from_file import classifier
from engine.networks.from_file.levels import preprocessing_for
from engine.networks.from_file.source import Source
from engine.networks.model import Model
from engine.networks.preprocessing import PRESETS, InputSize, Overrides, sides
from engine.networks.preprocessing import Preprocessing as Preprocessing
from engine.networks.scores import append_scores, choose_activation, width_of


def file_model(
    path: Path, labels: Labels | None, input_size: InputSize | None, overrides: Overrides, activation: str | None
) -> Model:
    """A fault that affects only `classify`, such as no preprocessing, is not raised but kept as the `refusal`."""
    source = _source(path)
    refusal: InputError | None = None
    try:
        config = _config(path.parent, source.stated(), labels)
    except InputError as error:
        config, refusal = Config(), error
    size = config.size if input_size is None else sides(input_size)

    def translate(batches: Mapping[str, int]) -> Edges:
        return source.translate(classifier.OWN_NAMES, OpenSides(size, input_size is not None, batches))

    edges = translate({})
    model = replace(_bare(edges), open_batches=source.open_batches, for_batch=lambda lengths: _bare(translate(lengths)))
    try:
        batch, _, *fixed = classifier.picture_shape(edges.graph)
        output = classifier.scores_of(edges.graph, batch)
        activation = activation or choose_activation(edges.graph, output, batch, config.problem_type)
    except InputError as error:
        return replace(model, refusal=refusal or error)

    try:
        classes = config.named_classes(labels, width_of(output, batch))
    except InputError as error:
        if labels is not None:
            raise
        classes, refusal = Config().named_classes(None, width_of(output, batch)), error
    if size not in (None, tuple(fixed)):
        refusal = _other_size(path, config, *fixed)
    model = _with_scores(replace(model, batch=batch, classes=classes), output, activation, edges.log_softmaxes)
    preprocessing = preprocessing_for(path.name, edges.graph.inputs[0].spec.dtype, config.preprocessing, overrides)
    if refusal or not preprocessing.normalises:
        needed = PreprocessingNeeded(
            f"{path.name} does not say how its pictures are prepared, and a wrong guess gives plausible wrong answers: "
            f"give --preprocess {'|'.join(PRESETS)}, or --mean and --std, or put a config.json beside it"
        )
        return replace(model, refusal=refusal or needed)
    graph, framing, adapt = classifier.with_picture(model.graph, preprocessing)
    logits, features = (name if name in graph else "normalize" for name in (model.logits_name, model.features or ""))
    return replace(
        model, graph=graph, input_name="normalize", logits_name=logits, features=model.features and features,
        framing=framing, adapt=adapt,
    )  # fmt: skip


def _source(path: Path) -> Source:
    """By the file's content, else by its suffix. Each format's package is slow to import."""
    kind = kinds.kind_of(path)
    if kind == kinds.TFLITE or (kind != kinds.ONNX and path.suffix.lower() == ".tflite"):
        from engine.networks.from_file import tflite

        return tflite.source(path)
    from engine.networks.from_file import onnx

    return onnx.source(path)


def _config(folder: Path, own: Config, labels: Labels | None) -> Config:
    # A repository on the hub keeps its configs at the top, and its ONNX files in a folder of that name.
    above = folder.name == "onnx" and not (folder / CONFIG).exists()
    beside = Config.within(folder.parent if above else folder) or Config()
    # A ZipMap's keys may be plain numbers, which any names replace.
    numbers = all(name.isdecimal() for name in own.labels or ())
    return beside.joined(replace(own, labels=None) if labels is not None or (numbers and beside.labels) else own)


def _bare(edges: Edges) -> Model:
    graph = edges.graph
    inputs, outputs = {node.name: node.spec for node in graph.inputs}, tuple(node.name for node in graph.outputs)
    return Model(graph.name, graph, inputs, outputs, next(iter(inputs)), outputs[0], declared=edges.declared)


def _with_scores(model: Model, output: Node, activation: str, log_softmaxes: Mapping[str, tuple[Node, int]]) -> Model:
    graph = model.graph
    scores, logits = append_scores(graph, output, model.batch, activation, log_softmaxes)
    closed = graph.add(graph.unused("network.profile"), nodes.Profile("network"), [scores])
    probabilities = graph.add(graph.unused("probabilities"), nodes.Output(), [closed.name]).name
    features = last_feature_map(graph, logits)
    return replace(
        model, logits_name=logits, probabilities_name=probabilities, features=features, activation=activation
    )


def _other_size(path: Path, config: Config, height: int, width: int) -> InputError:
    assert config.size is not None
    return InputError(
        f"{config.source} states an input of {config.size[0]}x{config.size[1]}, but {path.name} takes "
        f"{height}x{width}: mend it, or give --input-size {height}x{width} if it does belong to this network"
    )
