"""A real network small enough to know by heart: it names the colour that fills most of the picture."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

COLOURS = {
    "red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255),
    "yellow": (255, 255, 0), "cyan": (0, 255, 255), "magenta": (255, 0, 255),
}  # fmt: skip


def write_network(folder, labels=tuple(COLOURS), *, config=True, first="detect", head="Identity", side=32):
    """Each channel answers to one colour and to no other, nor to grey. Two branches give the graph a fork."""
    signs = np.array(list(COLOURS.values()), np.float32) / 127.5 - 1
    weights = {
        "w": np.tile(signs[:, :, None, None], (1, 1, 4, 4)) / 16,
        "b": 0.5 - (signs > 0).sum(1),
        "left.w": np.eye(6)[:, :, None, None],
        "right.w": np.eye(6)[:, :, None, None] * 0.5,
        "fc.w": np.eye(6) * 8,
    }
    nodes = [
        helper.make_node("Conv", ["x", "w", "b"], ["t0"], first, strides=[4, 4]),
        helper.make_node("Relu", ["t0"], ["t1"], "relu"),
        helper.make_node("Conv", ["t1", "left.w"], ["t2"], "left"),
        helper.make_node("Conv", ["t1", "right.w"], ["t3"], "right"),
        helper.make_node("Add", ["t2", "t3"], ["t4"], "join"),
        helper.make_node("GlobalAveragePool", ["t4"], ["t5"], "pool"),
        helper.make_node("Flatten", ["t5"], ["t6"], "flatten"),
        helper.make_node(head, ["t6"], ["t7"], "head"),
        helper.make_node("Gemm", ["t7", "fc.w"], ["y"], "classifier"),
    ]
    graph = helper.make_graph(
        nodes,
        "colours",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 3, side, side])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 6])],
        [numpy_helper.from_array(np.asarray(value, np.float32), name) for name, value in weights.items()],
    )
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), folder / "colours.onnx")
    if config:
        stated = {"mean": [0, 0, 0], "std": [1, 1, 1], "crop_pct": 1.0, "label_names": list(labels)}
        (folder / "config.json").write_text(json.dumps(stated))
    return folder / "colours.onnx"


def painted(*names, size=(240, 180)):
    """Equal upright stripes of those colours."""
    stripes = np.array([COLOURS.get(name, (128, 128, 128)) for name in names], np.uint8)
    return np.ascontiguousarray(np.tile(stripes.repeat(size[0] // len(names), 0), (size[1], 1, 1)))


def write_picture(path, *names, **keywords):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(painted(*names, **keywords)).save(path, "PNG")
    return path
