"""Where and how a graph runs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from engine.errors import TargetError
from engine.targets import TARGETS

MOST_THREADS = 256

Progress = Callable[[str, int, int], None]
"""Told what is being done, how much is done, and the whole. It may raise to cancel the work."""


def quiet(task: str, done: int, total: int) -> None:
    """The `Progress` that shows nothing."""


@dataclass(frozen=True)
class Options:
    """A set-up. `neon` is Arm's name for `cpu`; `reference` is the plain NumPy oracle."""

    target: str = "cpu"
    device: str | int | None = None
    threads: int | None = None
    fast_math: bool = False
    enable_tuner: bool = False
    tuner_file: str | Path | None = None
    unfused: bool = False
    """Whether each layer runs on its own, and so has its own row in the profile."""

    def __post_init__(self) -> None:
        if not isinstance(self.target, str) or self.target not in TARGETS:
            raise TargetError(f"unknown target {self.target!r}: choose one of {', '.join(TARGETS)}")
        if self.threads is not None and not (isinstance(self.threads, int) and 1 <= self.threads <= MOST_THREADS):
            raise TargetError(f"threads must be a whole number from 1 to {MOST_THREADS}, not {self.threads!r}")


def set_target_hint(hint: int) -> Options:
    """The set-up that Arm's examples number: 0 NEON, 1 OpenCL, 2 OpenCL with the tuner, 3 GLES."""
    hints = {0: Options("neon"), 1: Options("cl"), 2: Options("cl", enable_tuner=True), 3: Options("gles")}
    if hint not in hints:
        raise TargetError(f"unknown target hint {hint!r}: choose 0 (NEON), 1 (OpenCL), 2 (tuned) or 3 (GLES)")
    return hints[hint]
