"""The one form that every quantised file takes: `Dequantize -> float op [-> Activation] -> Quantize` for each layer.

While a file is translated, codes that are only rearranged stay as floats, so that patterns see through them.
`canonical` then gives each 8-bit layer its own Dequantize and Quantize. Neither step changes any value.
"""

import math
from dataclasses import replace

from engine.graph import Graph, Node
from engine.importers.builder import Computed, FileTensor, GraphBuilder
from engine.nodes import Activation, ChannelShuffle, Dequantize, Pad, Permute, Quantize, Reshape, Slice
from engine.nodes.base import require
from engine.tensor import S8, U8, DataType, qasymm8, qasymm8_signed

_ASYMMETRIC = {U8.storage: qasymm8, S8.storage: qasymm8_signed}


def is_8_bit(dtype: DataType) -> bool:
    return dtype.storage in _ASYMMETRIC


def scaled(codes: DataType, scale: float, zero_point: int) -> DataType:
    """The type of such integers with that scale and zero point."""
    if not is_8_bit(codes) or not 0 < scale < math.inf:
        return replace(codes, scale=scale, offset=zero_point)
    require(zero_point - (0 if codes.storage == U8.storage else -128) in range(256), "its zero point is no code")
    return _ASYMMETRIC[codes.storage](scale, zero_point)


def quantized(b: GraphBuilder, x: FileTensor, dtype: DataType, name: str = "") -> Computed:
    x = b.value(x)
    if x.node.op == Dequantize(dtype) and (codes := b.sources(x.node)[0]).spec.dtype == dtype and is_8_bit(dtype):
        return replace(x, node=codes)
    return replace(x, node=b.add(Quantize(dtype), x.node, name=name and b.unused(name)))


def dequantized(b: GraphBuilder, x: Computed, dtype: DataType, name: str = "") -> Computed:
    if x.node.op == Quantize(dtype) and _coded_as(b.graph, source := b.sources(x.node)[0]) == dtype:
        return replace(x, node=source)
    return replace(x, node=b.add(Dequantize(dtype), x.node, name=name and b.unused(name)))


def canonical(graph: Graph) -> Graph:
    """With no rearrangement between an 8-bit layer and its Dequantize or its Quantize."""
    if not any(map(_gives_codes, graph)):
        return graph
    return _with_coded_inputs(_with_coded_outputs(graph))


def _gives_codes(node: Node) -> bool:
    return isinstance(node.op, Quantize) and is_8_bit(node.op.dtype)


def _rearranges(node: Node) -> bool:
    op = node.op
    return isinstance(op, Reshape | Permute | Slice | ChannelShuffle) or (isinstance(op, Pad) and op.value == 0)


def _coded_as(graph: Graph, node: Node) -> DataType | None:
    """The 8-bit type of the codes that a float tensor holds, if it is only a rearrangement of dequantised ones."""
    while _rearranges(node):
        node = graph[node.inputs[0]]
    dtype = node.op.dtype if isinstance(node.op, Dequantize) else None
    return dtype if dtype is not None and dtype.name.startswith("QASYMM8") else None


def _round_trip(graph: Graph, old: Graph, name: str, dtype: DataType) -> str:
    """Appends a Quantize and a Dequantize of that tensor, with names that `old` lacks."""
    codes = graph.add(graph.unused(old.unused(f"{name}.quantize")), Quantize(dtype), [name])
    return graph.add(graph.unused(old.unused(f"{name}.dequantize")), Dequantize(dtype), [codes.name]).name


def _with_coded_outputs(old: Graph) -> Graph:
    """Reshapes and permutes that follow a layer are moved after its activation and its Quantize."""
    readers, chains = old.readers(), {}
    for last in filter(_gives_codes, old):
        chain, layer = list[Node](), old[last.inputs[0]]
        while isinstance(layer.op, Reshape | Permute | Activation) and len(readers[layer.name]) == 1:
            chain.insert(0, layer)
            layer = old[layer.inputs[0]]
        reads_codes = any(_coded_as(old, old[name]) for name in (layer.name, *layer.inputs))
        if reads_codes and any(map(_rearranges, chain)) and not _coded_as(old, chain[-1]):
            chains[last.name] = chain
    graph, moved = Graph(old.name), {node.name for chain in chains.values() for node in chain}
    for node in old:
        if chain := chains.get(node.name, []):
            (tail,) = chain[0].inputs
            for link in (link for link in chain if not _rearranges(link)):
                tail = graph.add(link.name, link.op, [tail]).name
            tail = _round_trip(graph, old, tail, node.spec.dtype)
            for link in filter(_rearranges, chain):
                tail = graph.add(link.name, link.op, [tail]).name
            graph.add(node.name, node.op, [tail])
        elif node.name not in moved:
            graph.nodes[node.name] = node
    return graph


def _with_coded_inputs(old: Graph) -> Graph:
    """Rearranged codes are quantised again before an 8-bit layer reads them."""
    readers, layers = old.readers(), set[str]()
    rearranged = {node.name: dtype for node in old if _rearranges(node) and (dtype := _coded_as(old, node))}
    for node in reversed(old.nodes.values()):
        later = [reader for reader in readers[node.name] if reader.name in layers]
        ends_in_codes = any(map(_gives_codes, readers[node.name])) or any(isinstance(n.op, Activation) for n in later)
        if not isinstance(node.op, Dequantize) and (ends_in_codes or (later and node.name in rearranged)):
            layers.add(node.name)
    graph, renamed = Graph(old.name), dict[str, str]()
    for node in old:
        if node.name in layers:
            for name in node.inputs:
                if name in rearranged and name not in renamed:
                    renamed[name] = _round_trip(graph, old, name, rearranged[name])
            node = replace(node, inputs=tuple(renamed.get(name, name) for name in node.inputs))
        graph.nodes[node.name] = node
    return graph
