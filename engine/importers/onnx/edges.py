"""A file's inputs and outputs, with the types and the order of axes that it declares."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import onnx
from onnx import helper

from engine.errors import GraphError, InputError, OptionError, SizeFixed, SizeNeeded
from engine.graph import Graph, Node
from engine.importers.builder import TO_NCHW, TO_NHWC, Computed, FileTensor, pruned
from engine.importers.constants import Constant
from engine.importers.onnx.file import OnnxFile
from engine.importers.onnx.host_outputs import HostOutputs
from engine.importers.onnx.operators.types import DATA_TYPES
from engine.importers.onnx.translation import Translation
from engine.importers.operators.movement import Parts
from engine.importers.quantization import canonical
from engine.nodes import Dequantize, Input, Output, Permute, Quantize
from engine.tensor import F16, F32, Array, Layout, Shape, Spec


class Edges(NamedTuple):
    graph: Graph
    declared: Callable[[Mapping[str, Array]], list[Any]]
    """From the graph's outputs by name to the file's, in order."""
    log_softmaxes: Mapping[str, tuple[Node, int]]


def translated(
    file: OnnxFile,
    host: HostOutputs,
    taken: Collection[str],
    size: tuple[int, int] | None,
    insist: bool,
    batches: Mapping[str, int],
) -> Edges:
    """The whole graph, with none of the `taken` names.

    `size` fills a height and width that the file leaves open; with `insist`, it must hold. An open batch is that of
    `batches`, by the input's name, or else 1.
    """
    translation = Translation(file, taken)
    b = translation.builder
    if not (inputs := _inputs(file)):
        raise InputError(f"{file.path}: it has no input")
    for given in inputs:
        b.name = str(given.name)
        if (dtype := DATA_TYPES.get(given.type.tensor_type.elem_type)) is None:
            translation.note(f"an input of type {_type_name(given)} is not supported", b.name)
            translation.values[given.name] = None
            continue
        try:
            shape, layout = _input_shape(given, size, insist, batches.get(given.name, 1))
            translation.values[given.name] = _input(translation, Spec(shape, dtype), layout)
        except (GraphError, OptionError) as error:
            raise type(error)(f"{file.path}: {error}") from None
    wanted = [output for output in file.model.graph.output if output.name not in host.made]
    known = {output.name for output in wanted}
    wanted += [helper.make_empty_tensor_value_info(name) for name in host.reads if name not in known]
    outputs: dict[str, str] = {}
    constants: dict[str, Array] = {}
    values = translation.translate(file.model.graph, [output.name for output in wanted])
    for given, x in zip(wanted, values, strict=True):
        try:
            if isinstance(x, Constant) and given.name not in known:
                constants[given.name] = x.values
            elif x is not None:
                outputs[given.name] = _output(translation, given, x).name
        except GraphError as error:
            translation.note(f"an output: {error}", given.name)
    translation.finish()
    if not outputs:
        raise InputError(f"{file.path}: none of its outputs depends on its input")

    types = translation.integers.types

    def declared(results: Mapping[str, Array]) -> list[Any]:
        found: dict[str, Any] = constants | {name: results[node] for name, node in outputs.items()}
        found |= {name: found[name].astype(dtype) for name, dtype in types.items() if name in outputs}
        if host.made:
            found |= host.compute({name: found[name] for name in host.reads})
        return [found[output.name] for output in file.model.graph.output]

    graph = pruned(b.graph, (node.name for node in (*b.graph.inputs, *b.graph.outputs)))
    return Edges(canonical(graph), declared, b.logits)


def open_batches(file: OnnxFile) -> frozenset[str]:
    """The inputs whose first side may have any length."""
    return frozenset(given.name for given in _inputs(file) if _stated_sides(given)[:1] == [-1])


def _inputs(file: OnnxFile) -> list[onnx.ValueInfoProto]:
    initialised = file.initialised
    return [given for given in file.model.graph.input if given.name not in initialised]


def _stated_sides(given: onnx.ValueInfoProto) -> list[int]:
    """-1 for a side that is open, as some exporters write it. With no shape at all, it is taken to be a picture."""
    stated = given.type.tensor_type
    sides = [max(side.dim_value, -1) if side.HasField("dim_value") else -1 for side in stated.shape.dim]
    return sides if stated.HasField("shape") else [-1] * 4


def _type_name(given: onnx.ValueInfoProto) -> str:
    names = {number: name for name, number in onnx.TensorProto.DataType.items()}
    if not given.type.HasField("tensor_type"):
        return str(given.type.WhichOneof("value")).removesuffix("_type")
    return str(names.get(given.type.tensor_type.elem_type, "unknown")).lower()


def _input_shape(
    given: onnx.ValueInfoProto, size: tuple[int, int] | None, insist: bool, batch: int
) -> tuple[Shape, Layout]:
    sides = _stated_sides(given)
    last = len(sides) == 4 and sides[3] in (1, 3) and sides[1] not in (1, 3)
    if sides and sides[0] < 0:
        sides[0] = batch
    if len(sides) == 4:
        sides[1] = 3 if sides[1] < 0 and not last else sides[1]
        for axis, side in zip((1, 2) if last else (2, 3), size or (), strict=False):
            if insist and sides[axis] not in (-1, side):
                fixed = "x".join(map(str, sides[1:3] if last else sides[2:]))
                raise SizeFixed(f"its input is fixed at {fixed}: leave out --input-size, or export it for that size")
            sides[axis] = side if sides[axis] < 0 else sides[axis]
    if min(sides, default=0) < 0:
        problem = f"it leaves the size of its input {given.name!r} open"
        if len(sides) == 4:
            raise SizeNeeded(f"{problem}: give --input-size, such as 224")
        raise GraphError(f"{problem}: export it with a fixed one")
    return tuple(sides), Layout.NHWC if last else Layout.NCHW


def _input(translation: Translation, spec: Spec, layout: Layout) -> Computed:
    b = translation.builder
    x = Computed.of(b.graph.add(b.name, Input(spec, layout)))
    if layout is Layout.NHWC:
        x = Computed(b.add(Permute(TO_NCHW), x.node, name=b.unused(f"{b.name}.to_nchw")), TO_NHWC)
    b.reserved.add(b.name)
    return replace(x, node=b.add(Dequantize(F16), x.node)) if spec.dtype == F16 else x


def _output(translation: Translation, given: onnx.ValueInfoProto, x: FileTensor) -> Node:
    b = translation.builder
    b.name, b.operator = b.unused(str(given.name)), ""
    if isinstance(x, Parts):
        raise GraphError("a sequence is not supported")
    if isinstance(x, Constant) and x.dtype not in (F32.numpy, F16.numpy):
        raise GraphError(f"a constant of type {x.dtype} is not supported")
    node, dtype = b.plain(x), DATA_TYPES.get(given.type.tensor_type.elem_type or onnx.TensorProto.FLOAT)
    if dtype == F16 and node.spec.dtype == F32:
        node = b.add(Quantize(F16), node, name=b.unused(f"{b.name}.to_half"))
    is_held = given.name in translation.integers.types
    if not is_held and (dtype is None or dtype.storage != node.spec.dtype.storage):
        raise GraphError(f"the type {_type_name(given)} is not supported")
    return b.graph.add(b.name, Output(), [node.name])
