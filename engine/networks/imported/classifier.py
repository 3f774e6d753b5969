"""Making a classifier of a file's graph: a picture goes in at the front, and probabilities come out at the end."""

import re
from collections.abc import Callable, Mapping

import numpy as np

from engine import nodes
from engine.errors import InputError
from engine.graph import Graph, Node
from engine.networks.imported.builder import TO_NCHW, TO_NHWC, pruned
from engine.networks.preprocessing import Preprocessing
from engine.stream import Stream
from engine.tensor import F32, Array, Layout, Shape

OWN_NAMES = ("picture", "crop", "resize", "normalize", "preprocess.profile")
"""Of the nodes before the file's own."""

MOST_CLASSES = 1_000_000

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_SAME_VALUES = nodes.Identity | nodes.Reshape | nodes.Quantize | nodes.Dequantize
_MIXES = ("add", "average", "clip", "linear", "max")


def picture_shape(graph: Graph) -> Shape:
    """The one input, as NCHW. A graph that takes no picture is an `InputError`."""
    inputs = graph.inputs
    shape = inputs[0].spec.shape
    if _channels_last(inputs[0]):
        shape = tuple(shape[axis] for axis in TO_NCHW)
    if len(inputs) != 1 or len(shape) != 4 or shape[1] not in (1, 3):
        raise _no_classifier(graph, f"it takes {_listed(inputs)}, not one picture")
    if shape[0] != 1:
        raise InputError(f"{graph.name} takes {shape[0]} pictures at once: export it with a batch of 1, or an open one")
    return shape


def scores_of(graph: Graph) -> Node:
    """The output that has a score for each class. A graph with none is an `InputError`."""
    found = [node for node in graph.outputs if 1 < node.spec.size == max(node.spec.shape) <= MOST_CLASSES]
    found = [node for node in found if len(node.spec.shape) == 1 or node.spec.shape[0] == 1]
    if not found:
        raise _no_classifier(graph, f"it gives {_listed(graph.outputs)}, not a score for each class")
    named = [node for node in found if re.search("logit|prob|pred|class|score", node.name, re.IGNORECASE)]
    for chosen in (found, [node for node in found if _normalised(graph, node)], named):
        if len(chosen) == 1:
            return chosen[0]
    raise _no_classifier(graph, f"any of {_listed(found)} might hold the classes' scores: name that output `logits`")


def with_probabilities(graph: Graph, scores: Node, logits_of: Mapping[str, tuple[Node, int]]) -> tuple[str, str]:
    """Appends an output to which softmax has been applied exactly once. Returns its name and that of the logits."""
    s = Stream()
    s.graph, last = graph, _source(graph, scores)
    s.tail = logits = logits_of.get(last.name, (last,))[0].name
    normalised = logits == last.name and _normalised(graph, scores)
    if normalised and (isinstance(last.op, nodes.Softmax) or last.op == nodes.Activation("sigmoid")):
        logits = last.inputs[0]

    def append(op: nodes.Op, name: str) -> None:
        while name in graph:
            name += "_"
        s.add(op, name)

    if s.shape != (1, scores.spec.size):
        append(nodes.Reshape((1, scores.spec.size)), "scores")
    if not normalised:
        append(nodes.Softmax(), "softmax")
    append(nodes.Profile("network"), "network.profile")
    append(nodes.Output(), "probabilities")
    return s.tail, logits


def with_picture(graph: Graph, preprocessing: Preprocessing) -> tuple[Graph, nodes.Framing, Callable[[Array], Array]]:
    """The graph starting from a picture, and what turns the file's input into the tensor `normalize`."""
    (given,), (_, channels, height, width) = graph.inputs, picture_shape(graph)
    framing, normalize = preprocessing.stage(height, width)
    s = Stream(graph.name).picture(framing, normalize).stage("preprocess")
    if channels == 1:
        luma = _LUMA[:: -1 if normalize.bgr else 1]
        s.add(nodes.Convolution(1), f"{given.name}.to_grey", weight=luma.reshape(1, 3, 1, 1))
    if given.spec.dtype != F32:
        s.add(nodes.Quantize(given.spec.dtype), f"{given.name}.to_{given.spec.dtype.storage}")
    renamed = {given.name: s.tail}
    if last := _channels_last(given):
        renamed = {node.name: s.tail for node in graph.readers()[given.name] if node.op == nodes.Permute(TO_NCHW)}
        renamed[given.name] = s.add(nodes.Permute(TO_NHWC), f"{given.name}.to_nhwc").tail
    for node in graph:
        if node.name not in renamed:
            s.graph.add(node.name, node.op, [renamed.get(name, name) for name in node.inputs], node.weights)

    def adapt(x: Array) -> Array:
        x = x.transpose(TO_NCHW) if last else x
        return np.ascontiguousarray(x if channels == 3 else x.repeat(3, 1), np.float32)

    return pruned(s.graph, (node.name for node in graph.outputs)), framing, adapt


def _channels_last(node: Node) -> bool:
    return isinstance(node.op, nodes.Input) and node.op.layout is Layout.NHWC


def _source(graph: Graph, node: Node) -> Node:
    """The last node before an output that does more than rename, reshape or round."""
    found = node
    while isinstance(node.op, _SAME_VALUES):
        node = graph[node.inputs[0]]
        found = node if node.spec.dtype == F32 else found
    return found


def _normalised(graph: Graph, scores: Node) -> bool:
    """Whether they are probabilities: a softmax, an average of several, or a sigmoid for each class."""
    if _source(graph, scores).op == nodes.Activation("sigmoid"):
        return True
    pending, seen = [scores.name], set()
    while pending:
        op = (node := graph[pending.pop()]).op
        if node.name in seen or (isinstance(op, nodes.Softmax) and node.spec.shape[op.axis] >= scores.spec.size):
            continue
        mixes = isinstance(op, nodes.Activation | nodes.Eltwise | nodes.Pooling) and op.kind in _MIXES
        if not mixes and not isinstance(
            op, _SAME_VALUES | nodes.Permute | nodes.Slice | nodes.Mean | nodes.Concatenate
        ):
            return False
        seen.add(node.name)
        pending += node.inputs
    return True


def _listed(tensors: list[Node]) -> str:
    return ", ".join(f"{node.name!r} ({node.spec})" for node in tensors)


def _no_classifier(graph: Graph, why: str) -> InputError:
    return InputError(f"{graph.name} is no picture classifier: {why}. `nodelens profile` and `run` take it")
