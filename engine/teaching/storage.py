"""A lesson on disk: an ordinary timm checkpoint, and beside it the examples' embeddings."""

import json
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from engine.accessors.weights import SafetensorsAccessor
from engine.errors import InputError, OptionError
from engine.files import replacing
from engine.label_files import LABEL_KEYS
from engine.networks import describe
from engine.networks.config import CONFIG
from engine.networks.hub import WEIGHTS
from engine.networks.locating import Checkpoint, locate
from engine.options import Progress, quiet
from engine.teaching.learning import learn
from engine.teaching.lesson import BACKBONE, Example, Lesson, TaughtClass
from engine.tensor import Array
from engine.text import parse_json, read_text, reason

EXAMPLES = "examples.bin"
"""In the safetensors format. With that suffix, other programs might take it for the weights."""
VERSION = 1


class StoredLesson(NamedTuple):
    lesson: Lesson
    about: dict[str, Any]
    """What its writer noted beside it."""


def is_taught(folder: str | Path) -> bool:
    return Path(folder, EXAMPLES).is_file()


def start_lesson(network: str, progress: Progress = quiet) -> Lesson:
    """An empty one, or that of a network that was taught."""
    checkpoint = _backbone(network, progress)
    if is_taught(folder := checkpoint.weights.path.parent):
        lesson = read_lesson(folder / EXAMPLES).lesson
        if lesson.prior is not None and lesson.prior.shape[1] != _classifier(network).shape[1]:
            raise InputError(f"{folder / EXAMPLES} belongs to another network")
        return lesson
    return Lesson(prior=_classifier(network))


def check_output(folder: Path) -> None:
    """Only a new or empty folder, or an earlier lesson's, is written to."""
    try:
        if folder.exists() and not is_taught(folder) and any(not f.name.startswith(".") for f in folder.iterdir()):
            raise OptionError(f"will not write into {folder}: it holds other files. Choose a new folder")
    except OSError as error:
        raise OptionError(f"cannot write into {folder}: {error.strerror}") from None


def write_checkpoint(lesson: Lesson, network: str, folder: Path, *, pictures: bool = False, **about: Any) -> None:
    """The backbone `network` with the lesson's classes. With `pictures`, the examples' thumbnails are stored too."""
    if (learnt := learn(lesson)) is None:
        raise InputError("there is nothing to save until two classes have examples")
    check_output(folder)
    source, head, classifier = _backbone(network).weights.path, learnt.head, describe(network).logits_name
    with safe_open(source, "numpy") as stored:
        weights = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118 - no mapping
    weights |= {f"{classifier}.weight": head.weight, f"{classifier}.bias": head.bias}
    config = _relabelled(parse_json(read_text(source.with_name(CONFIG)), source.with_name(CONFIG)), head.names)
    contents = {
        CONFIG: json.dumps(config, indent=2).encode(),
        WEIGHTS: save(weights, {"format": "pt"}),
        EXAMPLES: lesson_bytes(lesson, pictures=pictures, **about),
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as files:  # None replaces its old file until all are written, and the examples go first.
            for name, content in contents.items():
                files.enter_context(replacing(folder / name)).write_bytes(content)
    except OSError as error:
        raise InputError(f"cannot write into {folder}: {error.strerror}") from None


def lesson_bytes(lesson: Lesson, *, pictures: bool = False, **about: Any) -> bytes:
    examples = [example for each in lesson.classes for example in each.examples]
    tensors: dict[str, Array] = {
        "embeddings": np.array([example.embedding for example in examples], np.float32),
        "takes": np.array([example.take for example in examples], np.int64),
    }
    if lesson.prior is not None:
        tensors["prior"] = lesson.prior
    for place, example in enumerate(examples if pictures else ()):
        if example.thumbnail is not None:
            tensors[f"thumbnail.{place}"] = np.ascontiguousarray(example.thumbnail)
    classes = [{"name": each.name, "examples": len(each.examples)} for each in lesson.classes]
    return save(tensors, {"lesson": json.dumps({"version": VERSION, "classes": classes, **about})})


def read_lesson(path: Path) -> StoredLesson:
    try:
        with safe_open(path, "numpy") as stored:
            about = json.loads(stored.metadata()["lesson"])
            tensors = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118 - no mapping
        if about["version"] > VERSION:
            raise InputError(f"{path}: a newer NodeLens wrote it")
        return StoredLesson(_lesson(about["classes"], tensors), about)
    except (SafetensorError, OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path}: its examples cannot be read ({reason(error)})") from None


def _lesson(classes: list[dict[str, Any]], tensors: dict[str, Array]) -> Lesson:
    rows = enumerate(zip(tensors["embeddings"], tensors["takes"].tolist(), strict=True))
    examples = [Example(embedding, take, tensors.get(f"thumbnail.{place}")) for place, (embedding, take) in rows]
    if sum(each["examples"] for each in classes) != len(examples) or not np.isfinite(tensors["embeddings"]).all():
        raise ValueError("it is damaged")
    rest = iter(examples)
    taught = (TaughtClass(str(each["name"]), tuple(islice(rest, each["examples"]))) for each in classes)
    return Lesson(tuple(taught), tensors.get("prior"))


def _backbone(network: str, progress: Progress = quiet) -> Checkpoint:
    found = locate(network, progress=progress)
    if isinstance(found, Path) or found.config.transformers or not isinstance(found.weights, SafetensorsAccessor):
        raise OptionError(f"{network} cannot be taught: that takes a timm checkpoint, such as {BACKBONE}")
    return found


def _classifier(network: str) -> Array:
    model = describe(network)
    return model.graph[model.logits_name].weights["weight"].load()


def _relabelled(config: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    def without_classes(settings: dict[str, Any]) -> dict[str, Any]:
        outdated = (*LABEL_KEYS, "label_descriptions", "num_classes", "problem_type", "custom_load", "tag")
        return {key: value for key, value in settings.items() if key not in outdated}

    nested = {key: without_classes(config[key]) for key in ("pretrained_cfg", "model_args") if config.get(key)}
    return without_classes(config) | {"num_classes": len(names), "label_names": list(names)} | nested
