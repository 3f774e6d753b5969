"""What each of ONNX's operators becomes. Importing a family fills `OPERATORS`."""

from engine.networks.imported.operators import arithmetic, layers, movement, reductions, resize, types, windows
from engine.networks.imported.operators.registry import OPERATORS

__all__ = ["OPERATORS", "arithmetic", "layers", "movement", "reductions", "resize", "types", "windows"]
