"""NodeLens's graph engine."""

from engine.backends import devices
from engine.errors import EngineError, GraphError, InputError, TargetError
from engine.graph import Graph
from engine.options import Options
from engine.session import Session
from engine.stream import Stream

__all__ = [
    "EngineError",
    "Graph",
    "GraphError",
    "InputError",
    "Options",
    "Session",
    "Stream",
    "TargetError",
    "devices",
]
