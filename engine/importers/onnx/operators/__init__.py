"""What each of ONNX's operators becomes. Importing a family fills `OPERATORS`."""

from engine.importers.onnx.operators import (
    arithmetic,
    layers,
    logic,
    movement,
    products,
    reductions,
    resize,
    types,
    windows,
)
from engine.importers.onnx.operators.registry import OPERATORS

__all__ = [
    "OPERATORS",
    "arithmetic",
    "layers",
    "logic",
    "movement",
    "products",
    "reductions",
    "resize",
    "types",
    "windows",
]
