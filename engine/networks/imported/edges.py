"""A file's inputs and outputs, with the types and the order of axes that it declares."""

from dataclasses import replace

import onnx

from engine.errors import GraphError, InputError, OptionError
from engine.graph import Graph, Node
from engine.networks.imported.builder import TO_NCHW, TO_NHWC, Operand, Value, pruned
from engine.networks.imported.constants import Constant
from engine.networks.imported.operators.movement import Parts
from engine.networks.imported.operators.types import DATA_TYPES
from engine.networks.imported.translation import Translation
from engine.networks.preprocessing import SizeNeeded
from engine.nodes import Dequantize, Input, Output, Permute, Quantize
from engine.tensor import F16, F32, Layout, Shape, Spec


def translated(translation: Translation, size: tuple[int, int] | None, insist: bool) -> Graph:
    """The whole graph. `size` fills a height and width that the file leaves open; with `insist`, it must hold."""
    b, file = translation.builder, translation.file
    declared = [given for given in file.model.graph.input if given.name not in file.constants]
    if not declared:
        raise InputError(f"{file.path}: it has no input")
    for given in declared:
        b.name = str(given.name)
        if (dtype := DATA_TYPES.get(given.type.tensor_type.elem_type)) is None:
            translation.note(f"an input of type {_type_name(given)} is not supported", b.name)
            translation.values[given.name] = None
            continue
        try:
            shape, layout = _input_shape(given, size, insist)
            translation.values[given.name] = _input(translation, Spec(shape, dtype), layout)
        except (GraphError, OptionError) as error:
            raise type(error)(f"{file.path}: {error}") from None
    for given, x in zip(file.model.graph.output, translation.translate(file.model.graph), strict=True):
        try:
            if x is not None:
                _output(translation, given, x)
        except GraphError as error:
            translation.note(f"an output: {error}", given.name)
    translation.finish()
    return pruned(b.graph, (node.name for node in (*b.graph.inputs, *b.graph.outputs)))


def has_open_batch(translation: Translation, graph: Graph) -> bool:
    """Whether the file takes any number of pictures, and gives each its own row of every output."""
    file = translation.file
    edges = [given for given in (*file.model.graph.input, *file.model.graph.output) if given.name not in file.constants]
    fixed = any(side.dim_value > 0 for given in edges for side in given.type.tensor_type.shape.dim[:1])
    rows = all(len(node.spec.shape) > 1 and node.spec.shape[0] == 1 for node in graph.outputs)
    return rows and not fixed and not translation.builder.mixes_batch


def _type_name(given: onnx.ValueInfoProto) -> str:
    names = {number: name for name, number in onnx.TensorProto.DataType.items()}
    if not given.type.HasField("tensor_type"):
        return str(given.type.WhichOneof("value")).removesuffix("_type")
    return str(names.get(given.type.tensor_type.elem_type, "unknown")).lower()


def _input_shape(given: onnx.ValueInfoProto, size: tuple[int, int] | None, insist: bool) -> tuple[Shape, Layout]:
    stated = given.type.tensor_type
    # Some exporters write -1 for a side that is open. With no shape at all, it is taken to be a picture.
    sides = [side.dim_value if side.HasField("dim_value") else -1 for side in stated.shape.dim]
    sides = sides if stated.HasField("shape") else [-1] * 4
    last = len(sides) == 4 and sides[3] in (1, 3) and sides[1] not in (1, 3)
    if sides and sides[0] < 0:
        sides[0] = 1
    if len(sides) == 4:
        sides[1] = 3 if sides[1] < 0 and not last else sides[1]
        for axis, side in zip((1, 2) if last else (2, 3), size or (), strict=False):
            if insist and sides[axis] not in (-1, side):
                fixed = "x".join(map(str, sides[1:3] if last else sides[2:]))
                raise OptionError(f"its input is fixed at {fixed}: leave out --input-size, or export it for that size")
            sides[axis] = side if sides[axis] < 0 else sides[axis]
    if min(sides, default=0) < 0:
        problem = f"it leaves the size of its input {given.name!r} open"
        if len(sides) == 4:
            raise SizeNeeded(f"{problem}: give --input-size, such as 224")
        raise GraphError(f"{problem}: export it with a fixed one")
    return tuple(sides), Layout.NHWC if last else Layout.NCHW


def _input(translation: Translation, spec: Spec, layout: Layout) -> Value:
    b = translation.builder
    x = Value.of(b.graph.add(b.name, Input(spec, layout)))
    if layout is Layout.NHWC:
        x = Value(b.add(Permute(TO_NCHW), x.node, name=b.unused(f"{b.name}.to_nchw")), TO_NHWC)
    b.reserved.add(b.name)
    return replace(x, node=b.add(Dequantize(F16), x.node)) if spec.dtype == F16 else x


def _output(translation: Translation, given: onnx.ValueInfoProto, x: Operand) -> Node:
    b = translation.builder
    b.name, b.operator = b.unused(str(given.name)), ""
    if isinstance(x, Parts):
        raise GraphError("a sequence is not supported")
    if isinstance(x, Constant) and x.dtype not in (F32.numpy, F16.numpy):
        raise GraphError(f"a constant of type {x.dtype} is not supported")
    node, dtype = b.plain(x), DATA_TYPES.get(given.type.tensor_type.elem_type or onnx.TensorProto.FLOAT)
    if dtype == F16 and node.spec.dtype == F32:
        node = b.add(Quantize(F16), node, name=b.unused(f"{b.name}.to_half"))
    if dtype is None or dtype.storage != node.spec.dtype.storage:
        raise GraphError(f"the type {_type_name(given)} is not supported")
    return b.graph.add(b.name, Output(), [node.name])
