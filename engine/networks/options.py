"""The options that say what a network is. Those of `engine.Options` say where it runs."""

from dataclasses import dataclass, fields
from pathlib import Path

from engine.errors import OptionError
from engine.labels import Labels
from engine.networks.preprocessing import InputSize, Overrides
from engine.networks.scores import ACTIVATIONS
from engine.options import Options


@dataclass(frozen=True)
class ModelOptions(Overrides):
    """With the preprocessing options of `Overrides`. None leaves the choice to the network's own files."""

    labels: Labels | None = None
    data: str | Path | None = None
    input_size: InputSize | None = None
    activation: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.activation not in (None, *ACTIVATIONS):
            raise OptionError(f"unknown activation {self.activation!r}: choose one of {', '.join(ACTIVATIONS)}")


MODEL_KEYWORDS = tuple(field.name for field in fields(ModelOptions))
RUN_KEYWORDS = tuple(field.name for field in fields(Options))
