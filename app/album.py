"""Thumbnails and top labels for the pictures that are in sight, so that a folder's size costs nothing."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import engine
from app.analyst import Analyst
from app.child import ChildEnded
from app.pipeline import Change, Pipeline
from app.setup import Setup
from app.sources.frames import shrunk
from engine.errors import EngineError
from engine.tensor import Array

THUMBNAIL = 192
MOST_KEPT = 300


@dataclass(frozen=True, eq=False)
class Glance:
    thumbnail: Array | None
    label: str = ""
    error: str = ""
    setup: Setup | None = None
    """That gave the label."""


class Album:
    """Works only while the pipeline rests, so it neither delays the shown picture nor disturbs its times."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._glances: OrderedDict[Path, Glance] = OrderedDict()
        self._wanted: Sequence[Path] = ()
        self._wake = threading.Condition()
        self._stopped = False
        pipeline.keep_track(thread := threading.Thread(target=self._work, name="album", daemon=True))
        thread.start()

    def glance(self, path: Path) -> Glance | None:
        """Without its label if another set-up gave that."""
        found = self._glances.get(path)
        return replace(found, label="") if found and found.setup != self._setup() else found

    def want(self, paths: Sequence[Path]) -> None:
        """Call it again whenever the pipeline may have come to rest."""
        with self._wake:
            self._wanted = paths[:MOST_KEPT]
            self._wake.notify()

    def forget(self) -> None:
        with self._wake:
            self._glances, self._wanted = OrderedDict(), ()

    def stop(self) -> None:
        with self._wake:
            self._stopped = True
            self._wake.notify()

    def _setup(self) -> Setup | None:
        loaded = self._pipeline.loaded
        return replace(loaded.setup, taps=()) if loaded else None

    def _next(self) -> Path | None:
        setup = self._setup()
        for path in self._wanted if self._pipeline.idle else ():
            if (found := self._glances.get(path)) is None or (found.setup != setup and not found.error):
                return path
        return None

    def _work(self) -> None:
        while True:
            with self._wake:
                while not self._stopped and (path := self._next()) is None:
                    self._wake.wait()
                if self._stopped or path is None:
                    return
            glance = self._look(path)
            with self._wake:
                self._glances[path] = glance
                self._glances.move_to_end(path)
                if len(self._glances) > MOST_KEPT:
                    self._glances.popitem(last=False)
            self._pipeline.listener(Change.ALBUM)

    def _look(self, path: Path) -> Glance:
        setup, loaded = self._setup(), self._pipeline.loaded
        try:
            pixels = engine.load_picture(path)
        except EngineError as error:
            return Glance(None, error=str(error))
        label = ""
        if loaded is not None and not loaded.outline.meaningless:
            try:
                label = loaded.child.call(Analyst.glance, pixels)[0].label
            except ChildEnded:
                setup = setup if loaded is self._pipeline.loaded else None
            except EngineError:
                label = "?"
        return Glance(shrunk(pixels, THUMBNAIL), label, setup=setup)
