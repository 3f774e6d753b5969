"""Outputs that only pick from the scores, such as ArgMax, TopK and ZipMap. The host computes them after a run."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper

from engine.errors import GraphError
from engine.importers.onnx.file import OnnxFile
from engine.tensor import Array
from engine.text import reason

_PICKING = ("ArgMax", "ArgMin", "TopK", "ZipMap")
_AFTER_PICKING = (
    *_PICKING, "ArrayFeatureExtractor", "LabelEncoder", "Cast", "Gather", "GatherElements", "Identity", "Reshape",
    "Flatten", "Squeeze", "Unsqueeze", "Slice", "Concat",
)  # fmt: skip


class HostOutputs:
    """The nodes that select from the scores, and the light nodes after them. `reads` are their computed inputs."""

    def __init__(self, file: OnnxFile) -> None:
        self._file = file
        self._nodes: list[NodeProto] = []
        self.made: set[str] = set()
        literals = {
            node.output[0]: node for node in file.model.graph.node if node.op_type == "Constant" and node.output
        }
        for node in file.model.graph.node:
            if node.op_type in _PICKING or self.made.intersection(node.input):
                self._nodes.append(node)
                self.made.update(filter(None, node.output))
        if any(node.op_type not in _AFTER_PICKING for node in self._nodes):
            self._nodes, self.made = [], set()
        needed = [*dict.fromkeys(name for node in self._nodes for name in node.input if name and name not in self.made)]
        self._nodes[:0] = [literals[name] for name in needed if name in literals]
        self._stored = [name for name in needed if name in file.initialised]
        self.reads = [name for name in needed if name not in literals and name not in file.initialised]

    @property
    def labels(self) -> list[str] | None:
        """The names that a ZipMap gives the scores."""
        keys = [_keys(node) for node in self._nodes if node.op_type == "ZipMap"]
        return [str(key) for key in keys[0]] if len(keys) == 1 and keys[0] else None

    def compute(self, tensors: Mapping[str, Array]) -> dict[str, Any]:
        """From the tensors in `reads`, each of the file's outputs that is in `made`."""
        names = [output.name for output in self._file.model.graph.output if output.name in self.made]
        try:
            values = self._evaluator.run(None, {**self._constants, **tensors}, intermediate=True)
        except Exception as error:  # It raises whatever NumPy does.
            raise GraphError(f"{self._file.path}: {', '.join(names)} cannot be computed ({reason(error)})") from None
        for node in self._nodes:
            if node.op_type == "ZipMap":
                rows = np.atleast_2d(values[node.input[0]]).tolist()
                values[node.output[0]] = [dict(zip(_keys(node), row, strict=False)) for row in rows]
        return {name: values[name] for name in names}

    @cached_property
    def _constants(self) -> dict[str, Array]:
        file = self._file
        return {
            name: onnx.numpy_helper.to_array(file.texts[name]) if name in file.texts else file.constants[name].values
            for name in self._stored
        }

    @cached_property
    def _evaluator(self) -> Any:
        from onnx.reference import ReferenceEvaluator

        # The evaluator has no ZipMap, so that passes its scores on, and `compute` names them.
        nodes = [helper.make_node("Identity", n.input, n.output) if n.op_type == "ZipMap" else n for n in self._nodes]
        given = [helper.make_empty_tensor_value_info(name) for name in (*self.reads, *self._stored)]
        opsets = {entry.domain: entry.version for entry in self._file.model.opset_import} | {"": self._file.opset}
        return ReferenceEvaluator(helper.make_graph(nodes, "outputs", given, []), opsets)


def _keys(zip_map: NodeProto) -> list[str | int]:
    found = [value for attribute in zip_map.attribute for value in (*attribute.strings, *attribute.ints)]
    return [key.decode(errors="replace") if isinstance(key, bytes) else key for key in found]
