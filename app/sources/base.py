"""What every source is: a thread that delivers frames until it is stopped."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter

from engine.errors import EngineError
from engine.tensor import Array


@dataclass(frozen=True, eq=False)
class Frame:
    pixels: Array
    """RGB, exactly as the network gets them."""
    views: tuple[Array, ...]
    """For drawing: BGRA copies, each half the size of the one before."""
    name: str
    captured: float
    """By `perf_counter`, before it was decoded."""
    capture_ms: float

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[1], self.pixels.shape[0]


class Source:
    """Subclasses give `_produce`, which runs in the source's thread."""

    moves = False

    def __init__(self, name: str) -> None:
        self.name = name
        """Fit to be shown: it never holds a password."""
        self.problem: str | None = None
        """Why there is no current frame."""
        self.paused = False
        self._stopped = False
        self._wake = threading.Condition()
        self._deliver: Callable[[Source, Frame | None], None] = lambda source, frame: None
        self._changed: Callable[[Source], None] = lambda source: None
        self.thread = threading.Thread(target=self._run, name="source", daemon=True)

    @property
    def moving(self) -> bool:
        return self.moves and not self.paused

    @property
    def inputs(self) -> list[str]:
        """The files that it reads, which no export may replace."""
        return []

    def start(self, deliver: Callable[["Source", Frame | None], None], changed: Callable[["Source"], None]) -> None:
        self._deliver, self._changed = deliver, changed
        self.thread.start()

    def pause(self, paused: bool) -> None:
        with self._wake:
            self.paused = paused and self.moves
            self._wake.notify_all()
        self._changed(self)

    def stop(self) -> None:
        """Returns at once. The thread ends when its current read does."""
        with self._wake:
            self._stopped = True
            self._wake.notify_all()

    def _produce(self) -> None:
        raise NotImplementedError

    def _run(self) -> None:
        try:
            self._produce()
        except EngineError as error:
            self._report(str(error))

    def _report(self, problem: str | None) -> None:
        if problem != self.problem:
            self.problem = problem
            self._changed(self)

    def _sleep_until(self, moment: float) -> None:
        with self._wake:
            self._wake.wait_for(lambda: self._stopped, moment - perf_counter())
