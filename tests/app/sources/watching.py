"""A source with no window: what it delivers, and what it reports."""

import queue
import time
from contextlib import contextmanager

PATIENCE_S = 60


class Watcher:
    def __init__(self, source):
        self.source, self.frames, self.problems = source, queue.SimpleQueue(), []
        source.start(lambda _, frame: self.frames.put(frame), lambda _: self.problems.append(source.problem))

    def frame(self):
        try:
            return self.frames.get(timeout=PATIENCE_S)
        except queue.Empty:
            raise AssertionError(f"no frame came: {self.source.problem}") from None

    def fresh_frame(self):
        while not self.frames.empty():
            self.frames.get()
        return self.frame()

    def wait(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not (found := condition()):
            assert time.monotonic() < deadline, f"gave up; the source says {self.source.problem!r}"
            time.sleep(0.005)
        return found

    def is_told(self, words):
        return self.wait(lambda: words in (problem := self.source.problem or "") and problem)


@contextmanager
def watching(source):
    try:
        yield Watcher(source)
    finally:
        source.stop()
        source.thread.join(PATIENCE_S)
        assert not source.thread.is_alive()
