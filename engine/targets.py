"""The registry of targets. A new backend is a folder in `engine/backends` and an entry here."""

from typing import NamedTuple


class Target(NamedTuple):
    backend: str
    """The package in `engine.backends`."""
    title: str
    listed: bool = True
    """Whether its devices are offered to the user."""
    threaded: bool = False
    """Whether the window offers a count of threads for it."""
    tunable: bool = False
    alias_of: str | None = None


TARGETS = {
    "cpu": Target("cpu", "CPU", threaded=True),
    "neon": Target("cpu", "CPU", listed=False, threaded=True, alias_of="cpu"),
    "cl": Target("opencl", "OpenCL", tunable=True),
    "gles": Target("gles", "OpenGL ES", tunable=True),
    "reference": Target("reference", "NumPy reference", listed=False),
}
LISTED = [name for name, target in TARGETS.items() if target.listed]
