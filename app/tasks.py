"""Long work that shows progress and can be cancelled."""

import threading
from collections.abc import Callable

from app.child import Child, ChildEnded
from engine.errors import EngineError


class Task:
    """Runs `work` in a thread. `ended` is called last, with the error if there was one and it was not cancelled."""

    def __init__(
        self,
        title: str,
        work: Callable[["Task"], None],
        changed: Callable[[], None],
        ended: Callable[["Task", EngineError | None], None],
    ) -> None:
        self.title = title
        """Empty for work that the user need not see."""
        self.progress = title, 0, 0
        self.cancelled = False
        self._changed = changed
        self._child: Child | None = None
        self._lock = threading.Lock()
        self.thread = threading.Thread(target=self._run, args=(work, ended), name="task", daemon=True)

    def child(self) -> Child:
        """The task's own engine process, started on first use."""
        if self._child is None:
            child = Child()
            child.progress = self.report
            with self._lock:
                self._child = child
        if self.cancelled:
            raise ChildEnded("cancelled")
        return self._child

    def keep_child(self) -> Child:
        """Take the process over, so that it outlives the task."""
        child = self.child()
        with self._lock:
            if self.cancelled:
                raise ChildEnded("cancelled")
            self._child = None
        return child

    def report(self, text: str, done: int, total: int) -> None:
        self.progress = text, done, total
        self._changed()

    def cancel(self) -> None:
        with self._lock:
            self.cancelled = True
            if self._child is not None:
                self._child.kill()
        self._changed()

    def _run(self, work: Callable[["Task"], None], ended: Callable[["Task", EngineError | None], None]) -> None:
        failure = None
        try:
            work(self)
        except EngineError as error:
            failure = error
        except OSError as error:
            failure = EngineError(f"{self.title or 'Background work'} failed: {error}")
        finally:
            if self._child is not None:
                self._child.close()
            ended(self, None if self.cancelled else failure)
