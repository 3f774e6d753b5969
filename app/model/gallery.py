"""Classifies all the open photos in the background, in an engine process of its own, and keeps their true classes."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from app.model.loader import Loader
from app.model.messages import FileAnswer
from app.model.monitor import Monitor
from app.model.photos import NONE, UNREADABLE, Photos, no_answers
from app.model.setup import Setup
from app.model.smoothing import is_unsure
from app.model.snapshot import Change, labelling_setup
from app.model.tasks import Task, TaskRunner
from app.model.truth import Click, ClickedTruth, listed_truth, true_classes
from app.model.worker import EngineWorker
from engine.errors import EngineError

MOST_THUMBNAIL_BYTES = 100 * 2**20
_QUEUED = 200
_PUBLISH_S, _PUBLISH_S_A_PHOTO = 0.2, 2e-5
"""Between two snapshots while answers come in. The window sorts and lays out all the photos for each."""


class Gallery:
    """The work starts when the grid is shown. It waits until `quiet()`, so that it disturbs no measurement."""

    def __init__(
        self, monitor: Monitor, tasks: TaskRunner, loader: Loader, quiet: Callable[[], bool], store: Path | None
    ) -> None:
        self._monitor, self._tasks, self._loader, self._quiet = monitor, tasks, loader, quiet
        self._clicked = ClickedTruth(store)
        self._task: Task | None = None
        self.open((), None)

    def open(self, given: Sequence[str], paths: Sequence[Path] | None) -> None:
        """For a new source. `given` is what the user named, and `paths` is None until its pictures have been found."""
        with self._monitor.lock:
            self._stop()
            if paths is None:
                self.given, self.state = given, Photos(in_grid=any(map(os.path.isdir, given)))
            found = paths or ()
            self._whole_paths = [os.path.abspath(path) for path in found]  # noqa: PTH100 - a third of pathlib's time
            self._listed: dict[int, int | str] = {}
            self._setup: Setup | None = None
            self._answers, self._errors = no_answers(len(found)), dict[int, str]()
            self._thumbnails, self._thumbnail_bytes = [b""] * len(found), 0
            self._in_sight: Sequence[int] = ()
            self._replan = False
            if found:
                self._try(self._clicked.load)
            in_grid = self.state.in_grid and (paths is None or len(found) > 1)
            self._publish(paths=found, names=self._names(), labels=(), in_grid=in_grid, **self._truth(()))
            self.follow_network()

    def follow_network(self) -> None:
        """With the monitor's lock held. Answers are dropped as soon as their set-up is."""
        network = self._loader.network
        setup, labels = labelling_setup(network), network.info.labels if network else ()
        if setup != self._setup:
            self._stop()
            self._setup, self._answers, self._errors = setup, no_answers(len(self.state.paths)), {}
            changes = self._truth(labels) if labels != self.state.labels else {}
            query = replace(self.state.query, of_class=None, confusion=None) if changes else self.state.query
            self._publish(labels=labels, query=query, **changes)
        classifies = network is not None and bool(labels) and not network.info.meaningless
        if setup and classifies and self.state.in_grid and self._task is None and (self._answers["best"] == NONE).any():
            self._task = self._tasks.start("", partial(self._work, setup), self._ended)
            self._publish()

    def show_grid(self, shown: bool) -> None:
        with self._monitor.lock:
            if shown != self.state.in_grid and (not shown or len(self.state.paths) > 1):
                self._publish(in_grid=shown)
                self.follow_network()

    def set_explaining(self, explaining: bool) -> None:
        with self._monitor.lock:
            if explaining != self.state.explaining:
                self._publish(explaining=explaining)

    def find(self, **changes: Any) -> None:
        """Changes those fields of the `Query`."""
        with self._monitor.lock:
            self._publish(query=replace(self.state.query, **changes))

    def want(self, places: Sequence[int]) -> None:
        """Those in sight are classified first."""
        with self._monitor.lock:
            if places != self._in_sight:
                self._in_sight = places
                self._replan |= bool(self._waiting_in_sight())

    def set_truth(self, places: Sequence[int], classes: Sequence[int] | None) -> None:
        """A class for each place. None forgets what was clicked there."""
        changes = {
            self._whole_paths[place]: None if classes is None else Click(self.state.labels[classes[row]], classes[row])
            for row, place in enumerate(places)
        }
        self._try(partial(self._clicked.set, changes))
        with self._monitor.lock:
            self._publish(**self._truth(self.state.labels))

    def read_list(self, file: str) -> None:
        def read() -> None:
            self._listed = listed_truth(file, self._whole_paths)

        self._try(read)
        with self._monitor.lock:
            self._publish(**self._truth(self.state.labels))

    def _try(self, do: Callable[[], None]) -> None:
        try:
            do()
        except EngineError as error:
            self._monitor.fail(error)

    def _names(self) -> list[str]:
        """Only within a folder that was opened do subfolders name classes."""
        folders = [Path(name).absolute() for name in self.given if os.path.isdir(name)]  # noqa: PTH112 - never raises
        roots = [os.path.join(os.path.normpath(f.parent if folders[1:] else f), "") for f in folders]  # noqa: PTH118
        return [
            next((path[len(root) :] for root in roots if path.startswith(root)), path.rpartition(os.sep)[2])
            for path in self._whole_paths
        ]

    def _truth(self, labels: Sequence[str]) -> dict[str, Any]:
        clicks = self._clicked.clicks
        clicked = {place: clicks[path] for place, path in enumerate(self._whole_paths) if path in clicks}
        names = self.state.names if labels else self._whole_paths
        truth, unknown = true_classes(labels, names, self._listed, clicked)
        return {"truth": truth, "unknown": unknown}

    def _publish(self, **changes: Any) -> None:
        self.state = replace(
            self.state, answers=self._answers.copy(), errors=dict(self._errors), thumbnails=tuple(self._thumbnails),
            classifying=self._task is not None, **changes,
        )  # fmt: skip
        self._monitor.changed(Change.PHOTOS)

    def _stop(self) -> None:
        if self._task is not None:
            self._task.cancel()
            self._task = None

    def _waiting_in_sight(self) -> list[int]:
        return [
            place for place in self._in_sight if place < len(self._answers) and self._answers["best"][place] == NONE
        ]

    def _work(self, setup: Setup, task: Task) -> None:
        lock, queue, published = self._monitor.lock, deque[int](), 0.0

        def wait() -> bool:
            lock.wait_for(lambda: task.cancelled or self._quiet())
            return not task.cancelled

        with lock:
            if not wait():
                return
        worker = task.worker()
        worker.call(EngineWorker.load_in_background, setup)
        while True:
            with lock:
                if not wait():
                    return
                paths = None
                if self._replan or not queue:
                    waiting = np.flatnonzero(self._answers["best"] == NONE)[:_QUEUED].tolist()
                    queue, self._replan = deque(dict.fromkeys([*self._waiting_in_sight(), *waiting])), False
                    paths = [str(self.state.paths[place]) for place in queue]
                if not queue:
                    return
            answer = worker.call(EngineWorker.next_file, paths)
            with lock:
                if not task.cancelled:
                    self._keep(queue.popleft(), answer)
                    if perf_counter() > published + max(_PUBLISH_S, _PUBLISH_S_A_PHOTO * len(self._answers)):
                        published = perf_counter()
                        self._publish()

    def _keep(self, place: int, answer: FileAnswer) -> None:
        if answer.top is None:
            self._answers[place], self._errors[place] = (UNREADABLE, 0, False), answer.error
            return
        top, fit = answer.top
        self._answers[place] = top[0].index, top[0].score, is_unsure([p.score for p in top]) or (fit or 0) < 0
        if not self._thumbnails[place] and self._thumbnail_bytes < MOST_THUMBNAIL_BYTES:
            self._thumbnails[place] = answer.thumbnail
            self._thumbnail_bytes += len(answer.thumbnail)

    def _ended(self, task: Task, error: EngineError | None) -> None:
        if task is self._task:
            self._task = None
            self._publish()
        if error is not None:
            self._monitor.fail(error)
