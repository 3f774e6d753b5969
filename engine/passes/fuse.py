"""Gathers nodes into the groups that run as one step. No kept tensor is fused across."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from engine import nodes
from engine.graph import Graph, Node

ELEMENTWISE = nodes.Activation | nodes.Eltwise | nodes.Scale
_TAKES_EFFECTS = ELEMENTWISE | nodes.FullyConnected | nodes.Pooling | nodes.Mean | nodes.LayerNormalization
MOST_EFFECTS = 12
"""In one step. Each is emitted for every vector of a tile, and LLVM's time grows faster than the code."""


@dataclass(eq=False)
class Group:
    """`source` passes through `before`, the `chief` and `after`. A group with no chief is element-wise."""

    source: str
    chief: Node | None
    before: list[Node] = field(default_factory=list)
    after: list[Node] = field(default_factory=list)
    producer: "Group | None" = None
    """The convolution that gives `source`, band by band."""
    mean: Node | None = None
    """The global average of the output, summed as that is written."""

    @property
    def last(self) -> Node:
        last = self.after[-1] if self.after else self.chief
        assert last is not None
        return last

    @property
    def covers(self) -> list[str]:
        members = [self.chief, *self.before, *self.after, self.mean]
        own = [name for node in members if node is not None for name in node.covers]
        return self.producer.covers + own if self.producer else own


class Fuser:
    def __init__(self, graph: Graph, kept: Collection[str], lanewise: Callable[[Node], bool]) -> None:
        self._graph, self._lanewise = graph, lanewise
        self._private = {name for name, readers in graph.readers().items() if len(readers) == 1 and name not in kept}
        self.groups: dict[str, Group] = {}
        """By their outputs, in an order in which they can run."""

    def _dense(self, group: Group) -> bool:
        return group.chief is not None and type(group.chief.op) is nodes.Convolution and not self._lanewise(group.chief)

    def fuse_effects(self) -> None:
        """Bias, residual and activation go into the step that gives their input."""
        places = {name: place for place, name in enumerate(self._graph.nodes)}
        for node in self._graph:
            if not isinstance(node.op, ELEMENTWISE):
                self.groups[node.name] = Group(node.inputs[0] if node.inputs else "", node)
                continue
            whole = [name for name in node.inputs if self._graph[name].spec == node.spec]
            hosts = [name for name in whole if name in self._private and _takes_effects(self.groups[name])]
            group = (
                self.groups.pop(max(hosts, key=places.__getitem__)) if hosts else Group([*whole, *node.inputs][0], None)
            )
            group.after.append(node)
            self.groups[node.name] = group

    def fuse_prologues(self) -> None:
        """A gate, or a norm and activation, is applied as the convolution after it stages its input."""
        for group in list(self.groups.values()):
            if self._dense(group) and group.source in self._private:
                feeder = self.groups[group.source]
                if feeder.chief is None and self._graph[feeder.source].spec == feeder.last.spec:
                    del self.groups[group.source]
                    group.source, group.before = feeder.source, feeder.after

    def fuse_windows(self, worthwhile: Callable[[Node, Node], bool]) -> None:
        """A convolution runs inside the tasks of the depthwise layer or the pooling that reads it."""
        for group in list(self.groups.values()):
            if group.chief is not None and self._lanewise(group.chief) and group.source in self._private:
                feeder = self.groups[group.source]
                if feeder.chief is not None and self._dense(feeder) and worthwhile(feeder.chief, group.chief):
                    group.producer = self.groups.pop(group.source)

    def fuse_means(self) -> None:
        """Squeeze-and-excite's mean is summed by the window that writes its input."""
        for name, group in list(self.groups.items()):
            if group.chief is not None and group.chief.op == nodes.Pooling("average") and not group.after:
                host = self.groups.get(group.source)
                if host and host.chief and self._lanewise(host.chief) and host.mean is None:
                    host.mean = self.groups.pop(name).chief


def _takes_effects(group: Group) -> bool:
    return len(group.after) < MOST_EFFECTS and (
        group.chief is None or type(group.chief.op) is nodes.Convolution or isinstance(group.chief.op, _TAKES_EFFECTS)
    )
