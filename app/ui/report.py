"""`--quit-after` and `--report`: what the window really did."""

import json
import sys
from pathlib import Path
from time import perf_counter

import numpy as np
from PySide6.QtCore import QObject, Qt, QTimer

from app.exports import ExportError, profile_record
from app.exports.destination import exporting
from app.exports.tables import VERSION, Record, top_record
from app.pipeline import Failure
from app.ui.window import Window
from engine.text import printable

_BEAT_MS = 10


class Recorder(QObject):
    """A stall is the time between two beats of a timer, counted from the event loop's first turn."""

    def __init__(self, window: Window, quit_after: float | None, path: Path | None) -> None:
        super().__init__(window)
        self.status = 0
        self._window, self._state = window, window.state
        self._quit_after, self._path = quit_after, path
        self._beat: float | None = None
        self._started = self._hopeful = perf_counter()
        self._stall = 0.0
        self._failure: str | None = None
        self._state.failed.connect(self._hear)
        window.closing.connect(self._finish)
        self._timer = QTimer(self, interval=_BEAT_MS, timerType=Qt.TimerType.PreciseTimer)
        self._timer.timeout.connect(self._tick)
        self._timer.start()

    def record(self) -> Record:
        state, meter = self._state, self._state.meter
        loaded, result = state.pipeline.loaded, state.pipeline.result
        profile = state.pipeline.profile(loaded)
        seconds = perf_counter() - meter.first if meter.first else 0.0
        record = {
            "version": VERSION,
            "network": loaded.outline.name if loaded else None,
            "device": loaded.outline.device if loaded else None,
            "seconds": seconds,
            "first_prediction_s": meter.first - self._started if meter.first else None,
            "drawn_fps": meter.drawn / (seconds or 1),
            "classified_fps": meter.classified / (seconds or 1),
            "latency_p95_ms": float(np.percentile(meter.latencies, 95)) if meter.latencies else None,
            "longest_stall_ms": self._stall * 1e3,
            "top": top_record(result.top) if result else [],
            "nodes": [],
        }
        if loaded and profile:
            record |= profile_record(profile, loaded.outline.name, loaded.outline.device)
        if result is None:
            record["error"] = self._problem() or "the window closed before its first prediction"
        return record

    def _hear(self, failure: Failure) -> None:
        self._failure = str(failure.error)

    def _problem(self) -> str | None:
        return self._failure or self._state.pipeline.problem

    def _tick(self) -> None:
        now, first = perf_counter(), self._state.meter.first
        self._stall, self._beat = max(self._stall, now - (self._beat or now)), now
        if not self._problem():
            self._hopeful = now
        # With a fault in place of a first prediction, the time counts from the fault, so that a script never hangs.
        if self._quit_after is not None and now - (first or self._hopeful) > self._quit_after:
            self._window.close()

    def _finish(self) -> None:
        self._timer.stop()
        record = self.record()
        problem = record.get("error") if self._state.meter.first is None else None
        try:
            if self._path is not None:
                with exporting(self._path, (), self._state.inputs()) as temporary:
                    temporary.write_text(json.dumps(record) + "\n", encoding="utf-8")
        except ExportError as error:
            problem = str(error)
        if problem:
            self.status = 1
            print(f"nodelens: {printable(problem)}", file=sys.stderr)
