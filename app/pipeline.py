"""Source, engine, results. Each runs at its own pace, and the newest frame wins."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Flag, auto
from time import perf_counter

from app.analyst import Analyst
from app.child import Child, ChildEnded
from app.messages import Answer, Outline, Request
from app.setup import Setup
from app.sources.base import Frame, Source
from app.steady import Steadier, is_unsure
from app.tasks import Task
from engine.accessors import Prediction
from engine.errors import EngineError
from engine.profile import RunProfile
from engine.tensor import Array

HISTORY = 45
"""Runs in a median."""
STILL_RUNS, STILL_SECONDS = 15, 0.6
"""A still is run again for a steady profile, until either is reached. Then nothing runs."""
_DRAWING_SECONDS = 0.12
"""Those runs wait until the answer is drawn, which would take one of their cores."""


class Change(Flag):
    SOURCE = auto()
    FRAME = auto()
    RESULT = auto()
    PROFILE = auto()
    NETWORK = auto()
    REQUEST = auto()
    TASKS = auto()
    FAILURE = auto()
    ALBUM = auto()


@dataclass(frozen=True, eq=False)
class Loaded:
    setup: Setup
    outline: Outline
    child: Child
    runs: deque[RunProfile] = field(default_factory=lambda: deque(maxlen=HISTORY))


@dataclass(frozen=True, eq=False)
class Result:
    frame: Frame
    loaded: Loaded
    request: Request
    answer: Answer
    top: list[Prediction]
    """Steadied while the source moves; otherwise the answer's own."""
    unsure: bool
    steadied: bool
    since: float
    """When it could first have been computed: the capture, or a later change of network or request."""


@dataclass(frozen=True)
class Failure:
    error: EngineError
    setup: Setup | None = None
    """The one that could not be loaded."""


class Pipeline:
    """Any thread may read the attributes, each of which is replaced whole. `listener` is called from any thread."""

    def __init__(self) -> None:
        self.listener: Callable[[Change], None] = lambda change: None
        self.source: Source | None = None
        self.frame: Frame | None = None
        self.loaded: Loaded | None = None
        self.wanted = Setup()
        self.request = Request()
        self.result: Result | None = None
        self.tasks: tuple[Task, ...] = ()
        self.failures: deque[Failure] = deque()
        self.closed = False
        self._wake = threading.Condition()
        self._loading: Task | None = None
        self._threads: list[threading.Thread] = []
        self._asked = 0.0
        self._done: tuple[object, ...] = ()
        self._steadier = Steadier()
        self.keep_track(worker := threading.Thread(target=self._work, name="inference", daemon=True))
        worker.start()

    @property
    def loading(self) -> bool:
        return self._loading is not None

    @property
    def problem(self) -> str | None:
        """Why there is nothing current to show. A frozen frame stays true whatever becomes of its camera."""
        source = self.source
        return source.problem if source and not (source.paused and self.frame) else None

    @property
    def idle(self) -> bool:
        return self._job() in (None, self._done)

    def open(self, source: Source) -> None:
        with self._wake:
            if self.source is not None:
                self.source.stop()
            self.source, self.frame, self.result = source, None, None
            self.request = replace(self.request, region=None, heat=None)
            self.keep_track(source.thread)
            source.start(self._deliver, self._source_changed)
        self.listener(Change.SOURCE | Change.FRAME | Change.RESULT | Change.REQUEST)

    def ask(self, request: Request) -> None:
        with self._wake:
            if request != self.request:
                self.request, self._asked = request, perf_counter()
                self._wake.notify_all()
        self.listener(Change.REQUEST)

    def load(self, setup: Setup, *, tune: bool = False) -> None:
        """The present network goes on until this one is ready. A later call cancels an earlier one."""

        def work(task: Task) -> None:
            outline = task.child().call(Analyst.load, replace(setup, enable_tuner=True) if tune else setup)
            with self._wake:
                old = self._replace(Loaded(setup, outline, task.keep_child()))
                self._loading = None
            self.listener(Change.NETWORK | Change.RESULT | Change.REQUEST)
            if old is not None:
                old.child.close()

        with self._wake:
            if self._loading is not None:
                self._loading.cancel()
            self.wanted = setup
            self._loading = self.start(f"{'Tuning' if tune else 'Loading'} {setup.title}", work)
        self.listener(Change.NETWORK)

    def stay(self) -> None:
        """Give up whatever is being loaded."""
        with self._wake:
            if self._loading is not None and self.loaded is not None:
                self._loading.cancel()
                self._loading, self.wanted = None, self.loaded.setup
        self.listener(Change.NETWORK)

    def start(self, title: str, work: Callable[[Task], None]) -> Task:
        task = Task(title, work, lambda: self.listener(Change.TASKS), self._ended)
        with self._wake:
            task.cancelled = self.closed
            self.tasks += (task,)
            self.keep_track(task.thread)
            task.thread.start()
        self.listener(Change.TASKS)
        return task

    def fail(self, error: EngineError, setup: Setup | None = None) -> None:
        self.failures.append(Failure(error, setup))
        self.listener(Change.FAILURE)

    def profile(self, loaded: Loaded | None) -> RunProfile | None:
        """The medians of its latest runs."""
        with self._wake:
            runs = list(loaded.runs) if loaded else []
        return RunProfile.percentile(runs) if runs else None

    def pixels(self) -> Array | None:
        """What is being classified: the frame, or its chosen region."""
        with self._wake:
            frame, region = self.frame, self.request.region
        if frame is None or region is None:
            return frame.pixels if frame else None
        return frame.pixels[region[1] : region[3], region[0] : region[2]]

    def keep_track(self, thread: threading.Thread) -> None:
        """Have `close` wait for a thread that is about to start."""
        self._threads = [*(other for other in self._threads if other.is_alive()), thread]

    def close(self, patience: float = 0.7) -> bool:
        """Whether every thread ended in time. One that a camera or the network blocks cannot be interrupted."""
        self.listener = lambda change: None
        with self._wake:
            patience, self.closed = 0 if self.closed else patience, True
            for task in self.tasks:
                task.cancel()
            if self.source is not None:
                self.source.stop()
            old = self._replace(None)
        if old is not None:
            old.child.close()
        deadline = perf_counter() + patience
        for thread in self._threads:
            thread.join(max(deadline - perf_counter(), 0))
        return not any(thread.is_alive() for thread in self._threads)

    def _replace(self, loaded: Loaded | None) -> Loaded | None:
        old, self.loaded, self._asked = self.loaded, loaded, perf_counter()
        if not (old and loaded and old.outline.labels == loaded.outline.labels):
            self.request = replace(self.request, heat=None)
        if loaded is None:
            self.result = None
        self._wake.notify_all()
        return old

    def _ended(self, task: Task, error: EngineError | None) -> None:
        with self._wake:
            self.tasks = tuple(other for other in self.tasks if other is not task)
            failed = self.wanted if task is self._loading else None
            if failed is not None:
                self._loading, self.wanted = None, self.loaded.setup if self.loaded else failed
            if error is not None:
                self.fail(error, failed)
        self.listener(Change.TASKS | Change.NETWORK if failed else Change.TASKS)

    def _deliver(self, source: Source, frame: Frame | None) -> None:
        with self._wake:
            if source is not self.source:
                return
            change, old, self.frame = Change.FRAME, self.frame, frame
            if not (source.moves and frame and old and frame.size == old.size):
                self.request = replace(self.request, region=None, heat=None)
                self.result = None
                change |= Change.REQUEST | Change.RESULT | Change.SOURCE
            self._wake.notify_all()
        self.listener(change)

    def _source_changed(self, source: Source) -> None:
        with self._wake:
            if self.problem:
                self.result = None
                if self.frame is not None and source is self.source:
                    self._done = self._job(even_if_stale=True) or ()
            self._wake.notify_all()
        self.listener(Change.SOURCE | Change.RESULT)

    def _job(self, even_if_stale: bool = False) -> tuple[Frame, Loaded, Request, bool] | None:
        frame, loaded, source = self.frame, self.loaded, self.source
        if frame and loaded and source and (even_if_stale or not self.problem):
            return frame, loaded, self.request, source.moving
        return None

    def _work(self) -> None:
        sent: tuple[object, ...] = ()
        while True:
            with self._wake:
                self._wake.wait_for(lambda: self.closed or not self.idle)
                if self.closed or (job := self._job()) is None:
                    return
                source, since = self.source, max(job[0].captured, self._asked)
            frame, loaded, request, moving = job
            try:
                pixels, sent = None if sent == (frame, loaded) else frame.pixels, (frame, loaded)
                answer = loaded.child.call(Analyst.classify, pixels, request)
                if self._publish(source, job, answer, since) and not moving:
                    self._time_again(job)
            except EngineError as error:
                self._give_up(loaded, error)
            with self._wake:
                self._done = job
            if not moving:
                self.listener(Change.PROFILE)

    def _publish(
        self, source: Source | None, job: tuple[Frame, Loaded, Request, bool], answer: Answer, since: float
    ) -> bool:
        frame, loaded, request, moving = job
        with self._wake:
            if source is not self.source or loaded is not self.loaded or self.problem:
                return False
            if not moving and frame is not self.frame:
                return False
            last, top = self.result, answer.top
            unsure = is_unsure([prediction.score for prediction in top])
            if not (last and last.loaded is loaded and last.request.region == request.region):
                loaded.runs.clear()
                last = None
            if moving:
                steadier = self._steadier = self._steadier if last and last.steadied else Steadier()
                steadier.add(answer.probabilities, frame.captured, len(top))
                labels, unsure = loaded.outline.labels, steadier.unsure
                top = [
                    Prediction(i, labels[i], score) for i, score in zip(steadier.order, steadier.scores, strict=True)
                ]
            self.result = Result(frame, loaded, request, answer, top, unsure, moving, since)
            loaded.runs.append(RunProfile(loaded.outline.steps, answer.ms, answer.total_ms))
        self.listener(Change.RESULT if last else Change.RESULT | Change.PROFILE)
        return True

    def _time_again(self, job: tuple[Frame, Loaded, Request, bool]) -> None:
        _, loaded, request, _ = job
        with self._wake:
            if len(loaded.runs) < STILL_RUNS:
                self._wake.wait_for(lambda: self.closed or self._job() != job, _DRAWING_SECONDS)
        deadline = perf_counter() + STILL_SECONDS
        while len(loaded.runs) < STILL_RUNS and perf_counter() < deadline and self._job() == job:
            answer = loaded.child.call(Analyst.classify, None, Request(request.region))
            with self._wake:
                loaded.runs.append(RunProfile(loaded.outline.steps, answer.ms, answer.total_ms))

    def _give_up(self, loaded: Loaded, error: EngineError) -> None:
        with self._wake:
            if loaded is not self.loaded:
                return  # Its process was ended on purpose.
            self.result = None
            if ended := isinstance(error, ChildEnded):
                self._replace(None)
        if ended:
            loaded.child.close()
        self.fail(error)
        self.listener(Change.NETWORK | Change.RESULT if ended else Change.RESULT)
