"""SigLIP as a classifier of typed classes: the picture's embedding against that of each class's sentence."""

from collections import Counter

import numpy as np

from engine import nodes
from engine.accessors.weights import WeightsAccessor
from engine.errors import GraphError, InputError, OptionError
from engine.labels import IMAGENET, Classes
from engine.networks.config import TOKENIZER, Config
from engine.networks.model import Model
from engine.networks.options import ModelOptions
from engine.networks.preprocessing import sides
from engine.networks.scores import append_scores
from engine.networks.siglip.text import TextEncoder
from engine.networks.siglip.towers import RULES, Tower
from engine.networks.transformers import RenamedWeights
from engine.options import Progress
from engine.stream import Stream
from engine.weights import Weight

EVERYDAY = IMAGENET.with_name("everyday.txt")
PROMPT = "a photo of {}."
MOST_CLASSES = 5000


def text_encoder(config: Config, weights: WeightsAccessor) -> TextEncoder:
    tower = Tower.of(config.transformers or {}, "text_config", config.source)
    return TextEncoder(tower, RenamedWeights(weights, RULES), weights.path.with_name(TOKENIZER))


def siglip_model(name: str, config: Config, weights: WeightsAccessor, given: ModelOptions, progress: Progress) -> Model:
    classes, size = _classes(given), config.size or (224, 224)
    if given.input_size is not None and sides(given.input_size) != size:
        raise OptionError(f"{name} takes only {size[0]}x{size[1]}: leave out --input-size")
    framing, normalize = given.apply(config.preprocessing).stage(*size)
    s = Stream(name, RenamedWeights(weights, RULES)).picture(framing, normalize).stage("preprocess")
    try:
        Tower.of(config.transformers or {}, "vision_config", config.source).embed_picture(s)
    except GraphError as error:
        raise GraphError(f"cannot build siglip: {error}") from None
    sentences = [(given.prompt or PROMPT).replace("{}", each) for each in classes.names]
    _compare(s, Weight.of(text_encoder(config, weights).embeddings(sentences, progress)))
    activation = given.activation or "softmax"
    s.tail, logits = append_scores(s.graph, s.graph[s.tail], 1, activation, {})
    s.stage("head").output("probabilities")
    inputs = {"input": s.graph["normalize"].spec}
    return Model(
        name, s.graph, inputs, (logits,), "normalize", logits, "probabilities", None, classes, activation, framing
    )


def _compare(s: Stream, texts: Weight) -> None:
    """The logits are cosines, with a learnt scale and shift."""
    count, width = texts.shape
    length = s.branch().add(nodes.Activation("square"), "embedding.square").add(nodes.Mean((1,)), "embedding.mean")
    length.add(nodes.Activation("linear", width), "embedding.sum").add(nodes.Activation("sqrt"), "embedding.length")
    weight = Weight.derive(
        "unit texts", texts.shape, lambda rows, scale: rows / np.linalg.norm(rows, axis=1)[:, None] * np.exp(scale),
        texts, s.weight("logit_scale", (1,)),
    )  # fmt: skip
    bias = Weight.derive("for each class", (count,), lambda shift: shift.repeat(count), s.weight("logit_bias", (1,)))
    s.add(nodes.Eltwise("div"), "embedding.unit", length).add(
        nodes.FullyConnected(count), "classes", weight=weight, bias=bias
    )


def _classes(given: ModelOptions) -> Classes:
    if given.classes is None:
        classes = Classes.of(EVERYDAY if given.labels is None else given.labels, None)
    else:
        typed = [given.classes] if isinstance(given.classes, str) else given.classes
        names = [" ".join(str(each).split()) for each in typed]
        classes = Classes(names, [""] * len(names))
    if not all(classes.names):
        raise OptionError("a class is empty")
    if not 2 <= len(classes.names) <= MOST_CLASSES:
        raise OptionError(
            f"siglip chooses among 2 to {MOST_CLASSES} classes, not {len(classes.names)}: "
            "to look for one thing, add a class such as 'something else'"
        )
    if repeated := [name for name, count in Counter(map(str.casefold, classes.names)).items() if count > 1]:
        raise OptionError(f"the class {repeated[0]!r} is given twice, which would halve its score")
    try:
        "".join([*classes.names, given.prompt or ""]).encode()
    except UnicodeEncodeError:
        raise InputError("a class or the prompt is not valid text in this terminal's encoding") from None
    return classes
