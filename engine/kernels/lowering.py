"""From a graph to a program: passes, then a view or kernels for each group of nodes."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from engine import nodes
from engine.graph import Graph, Node
from engine.kernels import layers, reductions, schedules
from engine.kernels.base import Kernel
from engine.kernels.convolution import Layer
from engine.kernels.effects import Activate, Affine, Combine, Effects
from engine.kernels.elementwise import Dequantize, Interleave, Map, Pointwise, Quantize, Resample
from engine.kernels.machine import Machine
from engine.kernels.picture import Across, Cutter, Down
from engine.kernels.program import Program, Route
from engine.kernels.schedules import Sliding
from engine.kernels.views import View
from engine.kernels.windows import Pool
from engine.kernels.winograd import transforms_for
from engine.nodes.filters import Filter
from engine.passes.fuse import Fuser, Group
from engine.passes.simplify import simplify
from engine.profile import Step
from engine.tensor import PICTURE, Shape
from engine.weights import Weight

_PREPROCESSING = nodes.Crop | nodes.PictureResize | nodes.Normalize
# These choose where their output lies, so it cannot be put inside a concatenation.
_PLACED = (
    nodes.Input | nodes.Const | nodes.Dummy | nodes.Reshape | nodes.Flatten | nodes.Permute | nodes.Slice
    | nodes.Deconvolution | _PREPROCESSING
)  # fmt: skip


class Schedules(Protocol):
    """How a kind of device runs the layers that take its time."""

    def convolution(self, machine: Machine, layer: Layer, target: View) -> Sequence[Kernel]: ...

    def window(self, machine: Machine, sliding: Sliding) -> Sequence[Kernel]: ...


def lower(graph: Graph, kept: Collection[str], machine: Machine, chosen: Schedules = schedules) -> Program:
    simple, names = simplify(graph, kept)
    lowering = _Lowering(simple, machine, chosen)
    groups = lowering.fuse({names[name] for name in kept})
    stages, steps, rows = graph.stages(), [], []
    for group in groups:
        made = len(lowering.kernels)
        lowering.views[group.last.name] = lowering.group(group)
        if not isinstance(group.last.op, nodes.Input | nodes.Const | nodes.Crop):
            label = " + ".join(dict.fromkeys(kernel.label for kernel in lowering.kernels[made:])) or "no work"
            steps.append(Step.of(graph, stages, group.covers, group.last.name, label))
            rows += [len(steps)] * (len(lowering.kernels) - made)

    def host(chosen: Sequence[Node]) -> list[Step]:
        return [Step.of(graph, stages, [node.name for node in chosen], chosen[0].name, "host")] if chosen else []

    crops = [node for node in graph if isinstance(node.op, nodes.Crop)]
    entry = host([*crops, *(node for node in graph.inputs if node.spec != PICTURE or not crops)])
    whole = Route(0, [*entry, *steps, *host(graph.outputs)], np.array(rows, np.intp) - (not entry))
    feeds = {node.name: lowering.views[node.name] for node in graph.inputs if node.spec != PICTURE}
    read = {name: (lowering.views[names[name]], graph[name].spec.shape) for name in kept}
    program = Program(lowering.kernels, feeds, lowering.cutters, read, whole)
    if (name := graph.preprocessed()) is not None:
        row = next(row for row, step in enumerate(whole.steps) if step.name == name)
        first = int(np.searchsorted(whole.rows, row, "right"))
        feeds[name] = lowering.views[name]
        fed = replace(whole.steps[row], type="Input", kernel="host", flops=0)
        program.shortcuts[name] = Route(first, [fed, *whole.steps[row + 1 :]], whole.rows[first:] - row)
    return program


class _Lowering:
    def __init__(self, graph: Graph, machine: Machine, chosen: Schedules) -> None:
        self.graph, self.machine, self.schedules = graph, machine, chosen
        self.kernels: list[Kernel] = []
        self.views: dict[str, View] = {}
        self.cutters: list[tuple[str, Cutter]] = []
        self._homes: dict[str, tuple[Node, int, range]] = {}
        self._targets: dict[str, View] = {}
        for node in graph:
            if isinstance(node.op, nodes.Concatenate):
                for source, axis, places in self._parts(node):
                    if not isinstance(graph[source].op, _PLACED):
                        self._homes.setdefault(source, (node, axis, places))

    def fuse(self, kept: Collection[str]) -> list[Group]:
        fuser = Fuser(self.graph, kept, self._lanewise)
        fuser.fuse_effects()
        if not self.machine.gpu:
            fuser.fuse_prologues()
            fuser.fuse_windows(self._worth_fusing)
            fuser.fuse_means()
        # A picture's nodes come first, so that feeding its Normalize node skips the first kernels.
        early = {node.name for node in self.graph if node.spec == PICTURE or isinstance(node.op, nodes.PictureResize)}
        early.add(self.graph.preprocessed() or "")
        return sorted(fuser.groups.values(), key=lambda group: group.last.name not in early)

    def _lanewise(self, node: Node) -> bool:
        if type(node.op) is nodes.Convolution:
            inputs = self.graph[node.inputs[0]].spec.shape[1]
            return schedules.lanewise(self.machine, node.op.groups, inputs, node.op.channels)
        return isinstance(node.op, nodes.Pooling) and node.op.kernel is not None

    def _worth_fusing(self, producer: Node, window: Node) -> bool:
        """Not where that rules Winograd out, nor for groups: the deep layer before them is too costly to overlap."""
        assert isinstance(producer.op, nodes.Convolution)
        grouped = isinstance(window.op, nodes.Convolution) and window.op.groups < window.op.channels
        inputs = self.graph[producer.inputs[0]].spec.shape[1]
        return producer.op.groups == 1 and not grouped and not transforms_for(*producer.op.sweeps, inputs)

    def group(self, group: Group) -> View:
        """Appends the group's kernels, and returns its output."""
        node, name, machine = group.chief, group.last.name, self.machine
        if node is None:
            source = self.views[group.source].broadcast(group.last.spec.shape or (1,))
            return self._add(Map(machine, source, self._target(name, source), self._effects(group.after, group.source)))
        op, shape, after = node.op, node.spec.shape or (1,), self._effects(group.after, node.name)
        if self._lanewise(node):
            return self._window(group, node, after)
        if isinstance(op, nodes.Input | nodes.Crop):
            return View.dense(shape, node.spec.dtype.storage)
        if isinstance(op, nodes.Const):
            return View.of(node.weights["value"].reshape(*shape))
        if isinstance(op, nodes.Dummy):
            like = View.channels_last(shape, machine.lanes)
            zeros = View.of(Weight.zeros((like.storage.size // 4,)), node.spec.dtype.storage)
            return replace(like, storage=zeros.storage, element=zeros.element)
        source = self.views[group.source]
        match op:
            case nodes.Deconvolution():
                return self._deconvolution(node, op)
            case nodes.Convolution():
                self.kernels += self.schedules.convolution(machine, self._layer(group), self._target(name))
            case nodes.FullyConnected():
                layer = layers.connected_layer(node, self._reshaped(source, (shape[0], source.size // shape[0])), after)
                self.kernels += self.schedules.convolution(machine, layer, layers.as_pixels(self._target(name)))
            case nodes.Reshape() | nodes.Flatten():
                return self._reshaped(source, shape)
            case nodes.Permute():
                return source.permute(op.order or (0,))
            case nodes.Slice():
                return source.take(*op.selection(source.shape))
            case nodes.Concatenate():
                for part, axis, places in self._parts(node):
                    if self.views[part] != (home := self._target(name).take(axis, places)):
                        self._add(Map(machine, self.views[part], home, ()))
            case nodes.PictureResize():
                return self._picture(node, op)
            case nodes.Normalize():
                order = range(3)[:: -1 if op.bgr else 1]
                factors = np.array([op.scale, -np.multiply(op.mean, op.scale)])[:, order, None, None]
                affine = Affine(*(View.of(values).broadcast(shape) for values in factors))
                return self._add(Map(machine, source.take(1, order), View.dense(shape), (affine,)))
            case _:
                self._plain(node, source, self._target(name, source), after)
        return self._target(name)

    def _plain(self, node: Node, source: View, target: View, after: Effects) -> None:
        """The nodes that take any layout and leave their output in `target`."""
        common = self.machine, source, target, after
        match op := node.op:
            case nodes.Pooling():
                self._add(reductions.Reduce(*common, op.kind))
            case nodes.Mean():
                self._add(reductions.Reduce(*common, "average"))
            case nodes.Softmax():
                self._add(reductions.Softmax(*common, op.axis % len(source.shape)))
            case nodes.LayerNormalization():
                axis = op.axis % len(source.shape)
                self._add(reductions.LayerNorm(*common[:3], (self._affine(node, axis), *after), axis, op.epsilon))
            case nodes.Normalization():
                edges = [((op.size - 1) // 2, op.size // 2) if axis in op.axes else (0, 0) for axis in range(4)]
                pad = nodes.Pad(tuple(edges))
                padded = self._pad(pad, source, self._like(source, pad.shape(source.shape)))
                self._add(reductions.LocalResponse(self.machine, padded, target, after, op))
            case nodes.Pad():
                self._pad(op, source, target)
            case nodes.Resize():
                self._resample(source, target, [(axis, op.filter(source.shape, axis)) for axis in (3, 2)])
            case nodes.ChannelShuffle():
                self._add(Interleave(*common, op.groups))
            case nodes.Quantize():
                self._add(Quantize(*common, op.dtype))
            case nodes.Dequantize(dtype=dtype) if dtype is not None:
                self._add(Dequantize(*common, dtype))
            case _:
                raise NotImplementedError(f"node {node.name!r}: {op.type} has no kernel")

    def _add(self, kernel: Pointwise | Down) -> View:
        self.kernels.append(kernel)
        return kernel.target

    def _like(self, source: View | None, shape: Shape) -> View:
        """Channels are innermost unless `source` has them elsewhere."""
        planar = source is not None and len(shape) > 2 and source.strides[1] != 1
        return View.dense(shape) if planar else View.channels_last(shape, self.machine.lanes)

    def _target(self, name: str, source: View | None = None) -> View:
        """Where a step writes: inside the concatenation that will hold its output, if there is one."""
        nesting = []
        while name not in self._targets and name in self._homes:
            nesting.append(name)
            name, source = self._homes[name][0].name, None
        if name not in self._targets:
            shape, element = self.graph[name].spec.shape or (1,), self.graph[name].spec.dtype.storage
            self._targets[name] = self._like(source, shape) if element == "float32" else View.dense(shape, element)
        for inner in reversed(nesting):
            self._targets[inner], name = self._targets[name].take(*self._homes[inner][1:]), inner
        return self._targets[name]

    def _parts(self, node: Node) -> list[tuple[str, int, range]]:
        assert isinstance(node.op, nodes.Concatenate)
        axis = node.op.axis % len(node.spec.shape)
        ends = np.cumsum([0, *(self.graph[source].spec.shape[axis] for source in node.inputs)]).tolist()
        return [(source, axis, range(ends[i], ends[i + 1])) for i, source in enumerate(node.inputs)]

    def _effects(self, chain: Sequence[Node], passing: str) -> Effects:
        effects: list[Activate | Affine | Combine] = []
        for node in chain:
            if isinstance(node.op, nodes.Activation):
                effects.append(Activate(node.op.kind, *node.op.parameters, rough=self.machine.narrow is not None))
            elif isinstance(node.op, nodes.Eltwise):
                swapped = node.inputs[0] != passing
                other = self.views[node.inputs[not swapped]].broadcast(node.spec.shape or (1,))
                effects.append(Combine(node.op.kind, other, swapped))
            else:
                effects.append(self._affine(node, 1))
            passing = node.name
        return tuple(effects)

    def _affine(self, node: Node, axis: int) -> Affine:
        shape = node.spec.shape
        along = shape[axis], *[1] * (len(shape) - 1 - axis)
        return Affine(*(View.of(node.weights[role].reshape(*along)).broadcast(shape) for role in ("weight", "bias")))

    def _reshaped(self, source: View, shape: Shape) -> View:
        return source.reshape(shape) or self._add(Map(self.machine, source, View.dense(source.shape), ())).split(shape)

    def _channels_last(self, source: View) -> View:
        """A picture's few planes are read as they lie."""
        if source.strides[1] == 1 or source.shape[1] <= 4:
            return source
        return self._add(Map(self.machine, source, self._like(None, source.shape), ()))

    def _layer(self, group: Group) -> Layer:
        assert group.chief is not None
        before, after = self._effects(group.before, group.source), self._effects(group.after, group.chief.name)
        return layers.convolution_layer(group.chief, self._channels_last(self.views[group.source]), before, after)

    def _window(self, group: Group, node: Node, after: Effects) -> View:
        source = self._layer(group.producer) if group.producer else self._channels_last(self.views[group.source])
        target, mean = self._target(group.last.name), None
        if group.mean is not None:
            mean = self.views[group.mean.name] = self._target(group.mean.name)
        action: Layer | Pool
        if isinstance(node.op, nodes.Pooling):
            sweeps, action = node.op.sweeps(source.shape), Pool(node.op.kind, node.op.count_padding)
        else:
            assert isinstance(node.op, nodes.Convolution)
            sweeps, action = node.op.sweeps, layers.convolution_layer(node, View.dense(source.shape), (), after)
        self.kernels += self.schedules.window(self.machine, Sliding(source, target, *sweeps, action, after, mean))
        return target

    def _deconvolution(self, node: Node, op: nodes.Deconvolution) -> View:
        layer = layers.phases_layer(node, self._channels_last(self.views[node.inputs[0]]))
        phases = self._like(None, layer.shape)
        self.kernels += self.schedules.convolution(self.machine, layer, phases)
        (down, across), (batch, _, rows, columns), each = op.sweeps, layer.shape, op.channels // op.groups
        whole = self._like(None, (batch, op.channels, rows * down.stride, columns * across.stride))
        apart = phases.split((batch, op.groups, down.stride, across.stride, each, rows, columns))
        woven = whole.split((batch, op.groups, each, rows, down.stride, columns, across.stride))
        self._add(Map(self.machine, apart.permute((0, 1, 4, 5, 2, 6, 3)), woven, ()))
        for axis, sweep in enumerate(op.sweeps, 2):
            whole = whole.take(axis, range(sweep.before, sweep.before + node.spec.shape[axis]))
        return whole

    def _picture(self, node: Node, op: nodes.PictureResize) -> View:
        picture = node
        while picture.inputs:
            picture = self.graph[picture.inputs[0]]
        cutter = Cutter.of(op.framing, self.machine)
        self.cutters.append((picture.name, cutter))
        self.kernels.append(Across(self.machine, cutter))
        return self._add(Down(self.machine, cutter, View.dense(node.spec.shape)))

    def _pad(self, op: nodes.Pad, source: View, target: View) -> View:
        padded = [axis for axis, edge in enumerate(op.edges) if any(edge)]
        if op.mode != "constant" and padded:
            places = [op.sources(axis, source.shape[axis])[:, None] for axis in padded]
            self._resample(
                source, target, [(a, Filter(p, np.ones(p.shape))) for a, p in zip(padded, places, strict=True)]
            )
            return target
        inside = target
        for axis in padded:
            inside = inside.take(axis, range(op.edges[axis][0], op.edges[axis][0] + source.shape[axis]))
        self._add(Map(self.machine, View.of(np.array([op.value])).broadcast(target.shape), target, ()))
        self._add(Map(self.machine, source, inside, ()))
        return target

    def _resample(self, source: View, target: View, filters: Sequence[tuple[int, Filter]]) -> None:
        for done, (axis, table) in enumerate(filters, 1):
            shape = *source.shape[:axis], target.shape[axis], *source.shape[axis + 1 :]
            step = target if done == len(filters) else self._like(source, shape)
            tables = View.of(table.places, "int32"), View.of(table.weights)
            source = self._add(Resample(self.machine, source, step, (), axis, *tables))
