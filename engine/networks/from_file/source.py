"""What the classifier needs from a file of any format."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from engine.importers.edges import Edges, OpenSides
from engine.networks.config import Config


class Source(NamedTuple):
    translate: Callable[[Collection[str], OpenSides], Edges]
    """From the names that its nodes may not take."""
    open_batches: frozenset[str]
    stated: Callable[[], Config]
    """What it says of itself."""
