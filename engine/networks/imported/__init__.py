"""Networks from ONNX files."""

from dataclasses import replace
from pathlib import Path

from engine.errors import InputError
from engine.labels import Labels, class_names
from engine.networks.imported import classifier
from engine.networks.imported.edges import has_open_batch, translated
from engine.networks.imported.file import OnnxFile
from engine.networks.imported.translation import Translation
from engine.networks.model import Model, last_feature_map
from engine.networks.preprocessing import (
    PRESETS,
    Config,
    InputSize,
    Overrides,
    Preprocessing,
    PreprocessingNeeded,
    sides,
)
from engine.tensor import U8

_LEVELS = Preprocessing(0.0, 1 / 255)
"""A network that takes bytes takes the picture's own."""


def onnx_model(path: Path, labels: Labels | None, input_size: InputSize | None, overrides: Overrides) -> Model:
    """What only `classify` would miss, such as the preprocessing, is no error yet: it is the model's `refusal`."""
    translation = Translation(OnnxFile(path), classifier.OWN_NAMES)
    refusal: InputError | None = None
    try:
        config = Config.within(path.parent) or Config()
    except InputError as error:
        config, refusal = Config(), error
    size = config.size if input_size is None else input_size
    graph = translated(translation, None if size is None else sides(size), insist=input_size is not None)
    given, outputs = graph.inputs, tuple(node.name for node in graph.outputs)
    model = Model(path.name, graph, {node.name: node.spec for node in given}, outputs, given[0].name, outputs[0])
    try:
        classifier.picture_shape(graph)
        scores = classifier.scores_of(graph)
    except InputError as error:
        return replace(model, refusal=error)

    model = replace(model, open_batch=has_open_batch(translation, graph))
    probabilities, logits = classifier.with_probabilities(graph, scores, translation.builder.logits)
    classes = scores.spec.size
    names = class_names(labels, classes)
    if labels is None:
        try:
            names = class_names(config.labels_for(classes), classes)
        except InputError as error:
            refusal = InputError(f"{path.parent / 'config.json'}: {error}: mend it, or give --labels")
    features = last_feature_map(graph, logits)
    model = replace(model, logits_name=logits, probabilities_name=probabilities, features=features, labels=names)
    preprocessing = overrides.apply(_LEVELS if given[0].spec.dtype == U8 else config.preprocessing)
    if refusal or preprocessing is None:
        needed = PreprocessingNeeded(
            f"{path.name} does not say how its pictures are prepared, and a wrong guess gives plausible wrong answers: "
            f"give --preprocess {'|'.join(PRESETS)}, or --mean and --std, or put a config.json beside it"
        )
        return replace(model, refusal=refusal or needed)
    graph, framing, adapt = classifier.with_picture(graph, preprocessing)
    logits, features = (name if name in graph else "normalize" for name in (logits, features or ""))
    return replace(
        model, graph=graph, input_name="normalize", logits_name=logits, features=model.features and features,
        framing=framing, adapt=adapt,
    )  # fmt: skip
