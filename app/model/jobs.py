"""The long jobs that a user can ask for. Each runs as a task, in an engine process of its own."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from app.model.loader import RunningNetwork
from app.model.messages import NetworkInfo, Previews, Top
from app.model.process import WorkerEnded
from app.model.setup import Setup
from app.model.tasks import Task
from app.model.worker import EngineWorker
from engine.backends.base import Device
from engine.errors import EngineError
from engine.inspection import Comparison, Side
from engine.inspection.facts import NodeFacts
from engine.networks import BUILT_IN, is_downloaded
from engine.networks.catalogue import DOWNLOADS
from engine.tensor import Array


def find_devices(task: Task) -> list[Device]:
    return task.worker().call(EngineWorker.devices)


def find_missing(task: Task) -> frozenset[str]:
    """The built-in networks that need a download. An absent one costs the import of the hub's client."""
    return frozenset(name for name in DOWNLOADS if not is_downloaded(name))


def download_all(task: Task) -> None:
    for name in BUILT_IN:
        task.worker().call(EngineWorker.download, name)


def compare(first: Setup, second: Setup | Side, pixels: Array, task: Task) -> Comparison:
    """The second side may be a saved profile."""
    return task.worker().call(EngineWorker.compare, first, second, pixels)


def node_facts(running: RunningNetwork | None, names: Sequence[str], task: Task) -> list[NodeFacts]:
    """From the process of the network in use, which has its weights. None once that has been replaced."""
    try:
        return running.call(EngineWorker.facts, names) if running else []
    except WorkerEnded:
        return []


def preview(setup: Setup, pixels: Callable[[], Array | None], task: Task) -> Previews:
    """`pixels` is asked once the process has started, by when the first picture has usually been read."""
    worker = task.worker()
    return worker.call(EngineWorker.preview, setup, pixels())


def classify_files(
    setup: Setup, paths: Sequence[Path], task: Task
) -> Iterator[tuple[Path, NetworkInfo, Top | EngineError]]:
    info = task.worker().call(EngineWorker.load, setup)
    for done, path in enumerate(paths):
        task.report(f"Classifying {done + 1:,} of {len(paths):,}", done, len(paths))
        try:
            yield path, info, task.worker().call(EngineWorker.top_five, str(path))
        except WorkerEnded:
            raise
        except EngineError as error:
            yield path, info, error
