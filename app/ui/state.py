"""What the widgets share, and the one place where the workers' news enters Qt's thread."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any, NamedTuple, TypeVar

from PySide6.QtCore import QObject, Qt, Signal

from app.album import Album
from app.analyst import Analyst
from app.meter import Meter
from app.pipeline import Change, Loaded, Pipeline
from app.settings import Settings
from app.setup import Setup, network_name
from app.sources.base import Source
from app.sources.cameras import Camera, CameraDevice, ask_permission
from app.sources.choice import choose_source
from app.tasks import Task
from engine.backends.base import Device
from engine.errors import EngineError
from engine.networks import BUILT_IN, is_downloaded
from engine.profile import RunProfile

T = TypeVar("T")

MEASURE_EVERY = 0.5
"""Seconds between two refreshes of the times, while the source moves. Faster figures cannot be read."""


class Selection(NamedTuple):
    name: str
    is_stage: bool = False


class State(QObject):
    changed = Signal(object)
    """With every `Change` since the last time."""
    measured = Signal()
    selected = Signal()
    failed = Signal(object)
    said = Signal(str)
    devices_found = Signal()
    downloads_found = Signal()
    _poked = Signal()

    def __init__(self, pipeline: Pipeline, settings: Settings, start: Setup) -> None:
        super().__init__()
        self.pipeline, self.settings, self.start = pipeline, settings, start
        self.album, self.meter = Album(pipeline), Meter()
        self.loaded: Loaded | None = None
        """The pipeline's, as of the latest signal, so that it always matches `profile`."""
        self.profile: RunProfile | None = None
        self.selection: Selection | None = None
        self.devices: list[Device] = []
        self.missing: set[str] = set()
        """The built-in networks that need a download."""
        self._whole: tuple[Setup, float] | None = None
        self._answered: Setup | None = None
        self._before_camera: Sequence[str] = ()
        self._looked_for_devices = False
        self._measured_at = 0.0
        self._pending = Change(0)
        self._finished: deque[Callable[[], None]] = deque()
        self._lock = threading.Lock()
        self._poked.connect(self._dispatch, Qt.ConnectionType.QueuedConnection)
        pipeline.listener = self._hear
        self._hear(~Change(0))
        self.look_for_downloads()

    def open(self, names: Sequence[str]) -> None:
        """Pictures, folders, a video or a stream. With nothing, the sample photos."""
        try:
            source = choose_source(names)
        except EngineError as error:
            self.pipeline.fail(error)
            return
        self._before_camera = names
        self.show(source)
        if len(names) == 1:
            self.settings.remember(names[0])
            self.settings.save()

    def show(self, source: Source) -> None:
        self.album.forget()
        self.pipeline.open(source)

    def start_camera(self, wanted: CameraDevice | int | None = None) -> None:
        ask_permission()
        self.show(Camera(wanted, self.settings.camera_size, self.pipeline.source))

    def stop_camera(self) -> None:
        self.open(self._before_camera)

    def ask(self, **changes: Any) -> None:
        self.pipeline.ask(replace(self.pipeline.request, **changes))

    def use(self, setup: Setup) -> None:
        """Load it, unless it is there or on its way."""
        pipeline = self.pipeline
        if pipeline.loaded and setup == pipeline.loaded.setup:
            pipeline.stay()
        elif not (pipeline.loading and setup == pipeline.wanted):
            pipeline.load(setup)

    def answer(self, setup: Setup) -> None:
        """Use a preprocessing, labels or a size that the user chose here, and remember them once they have worked."""
        self._answered = setup
        self.use(setup)

    def change(self, **changes: Any) -> None:
        self.use(replace(self.pipeline.wanted, **changes))

    def with_network(self, setup: Setup, network: str) -> Setup:
        network = network_name(network)
        return setup if network == setup.network else self.settings.answered(setup.on(network, self.start))

    def use_network(self, network: str) -> None:
        self.use(self.with_network(self.pipeline.wanted, network))

    def next_network(self, by: int) -> None:
        """Among those that need no download."""
        wanted = self.pipeline.wanted.network
        ready = [
            *(name for name in BUILT_IN if name not in self.missing or name == wanted),
            *sorted(self.settings.networks),
        ]
        if ready:
            self.use_network(ready[(ready.index(wanted) + by) % len(ready) if wanted in ready else 0])

    def select(self, selection: Selection | None) -> None:
        if selection != self.selection:
            self.selection = selection
            self.selected.emit()

    def selected_steps(self) -> list[int]:
        if not (self.loaded and self.selection):
            return []
        outline, (name, is_stage) = self.loaded.outline, self.selection
        if is_stage:
            return [place for place, step in enumerate(outline.steps) if step.stage == name]
        return [outline.step_of[name]] if name in outline.step_of else []

    def replaceable(self) -> list[str]:
        """The selected nodes that a Dummy can stand in for, with all that was fused into them."""
        if not self.loaded or self.loaded.setup.network != self.pipeline.wanted.network:
            return []
        nodes, steps = self.loaded.outline.nodes, self.loaded.outline.steps
        names = [name for place in self.selected_steps() for name in (steps[place].name, *steps[place].fused)]
        return [name for name in names if not nodes[name].marker and nodes[name].type not in ("Crop", "Dummy")]

    def replace_with_dummy(self) -> None:
        if not (self.loaded and self.selection and (names := self.replaceable())):
            return
        if self.profile and not self.loaded.setup.dummies:
            self._whole = self.loaded.setup.plain, self.profile.total_ms
        if self.selection.is_stage and self.selection.name and self.selection.name not in self.loaded.outline.nodes:
            names = [self.selection.name]
        self.change(dummies=tuple(dict.fromkeys([*self.pipeline.wanted.dummies, *names])))

    def whole_ms(self) -> float | None:
        """The frame time that the present set-up had before its first Dummy."""
        return self._whole[1] if self._whole and self.loaded and self.loaded.setup.plain == self._whole[0] else None

    def run(self, title: str, work: Callable[[Task], T], done: Callable[[T], None]) -> Task:
        """`work` in a thread, then `done` in Qt's, unless it failed or was cancelled."""

        def both(task: Task) -> None:
            result = work(task)
            self._finished.append(lambda: None if task.cancelled else done(result))

        return self.pipeline.start(title, both)

    def current_task(self) -> Task | None:
        """The newest that the user should see."""
        return next((task for task in reversed(self.pipeline.tasks) if task.title and not task.cancelled), None)

    def look_for_devices(self) -> None:
        """Starting every driver takes a core for a moment, so it waits until somebody reaches for the list."""
        if not self._looked_for_devices:
            self._looked_for_devices = True
            self.run("", lambda task: task.child().call(Analyst.devices), self._found)

    def look_for_downloads(self) -> None:
        """In a thread, since a network that is absent costs the import of the hub's client."""

        def found(missing: set[str]) -> None:
            self.missing = missing
            self.downloads_found.emit()

        self.run("", lambda task: {name for name in BUILT_IN if not is_downloaded(name)}, found)

    def inputs(self) -> list[str]:
        """Every file in use, which no export may replace."""
        pipeline = self.pipeline
        setups = [pipeline.wanted, self.start, *([self.loaded.setup] if self.loaded else [])]
        return [*(pipeline.source.inputs if pipeline.source else ()), *(n for setup in setups for n in setup.inputs)]

    def close(self) -> None:
        self.settings.save()
        self.album.stop()
        self.pipeline.close()

    def _hear(self, change: Change) -> None:
        with self._lock:
            waiting, self._pending = self._pending, self._pending | change
        if not waiting:
            self._poked.emit()

    def _dispatch(self) -> None:
        with self._lock:
            change, self._pending = self._pending, Change(0)
        pipeline = self.pipeline
        if pipeline.closed:
            return
        if pipeline.loaded is not self.loaded:
            self._adopt(pipeline.loaded)
            change |= Change.NETWORK | Change.PROFILE
        due = Change.RESULT in change and perf_counter() > self._measured_at + MEASURE_EVERY
        if measure := due or Change.PROFILE in change:
            self.profile, self._measured_at = pipeline.profile(self.loaded), perf_counter()
        self.changed.emit(change)
        if measure:
            self.measured.emit()
        while pipeline.failures:
            self.failed.emit(pipeline.failures.popleft())
        while self._finished:
            self._finished.popleft()()

    def _adopt(self, loaded: Loaded | None) -> None:
        old, self.loaded = self.loaded, loaded
        if not (old and loaded and old.setup.network == loaded.setup.network):
            self.selection = None
        if loaded is not None:
            if loaded.setup == self._answered:
                self.settings.remember_answers(loaded.setup)
            self.settings.remember_setup(loaded.setup)
            self.missing.discard(loaded.setup.network)
            self.settings.save()

    def _found(self, devices: list[Device]) -> None:
        self.devices = devices
        self.devices_found.emit()
