"""The threads that run frames. Workers are Python threads that park between frames, so idle costs nothing."""

import ctypes
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from engine.backends.cpu import runner
from engine.backends.cpu.compiler import Library
from engine.backends.cpu.memory import address, allocate
from engine.backends.cpu.placement import Placement
from engine.tensor import Array

_PATIENCE_S = 200e-6
"""How long a thread spins, for a task or for the next frame, before it gives its core up."""
_NAP_S = 20e-6
_tick_rates: list[float] = []


class Crew:
    """Runs a table of kernels. `owned` is what their code and arguments live in, which must outlast the workers."""

    def __init__(
        self, library: Library, table: Array, scratch: int, threads: int, cores: frozenset[int] | None, owned: object
    ) -> None:
        signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)
        self._start, self._resume, self._serve = (signature(library.address(n)) for n in ("start", "resume", "serve"))
        rate = _tick_rate(ctypes.CFUNCTYPE(ctypes.c_int64)(library.address("ticks")))
        self._ms_per_tick, self._steps = 1e3 / rate, len(table) - 1
        self._stamps = np.zeros(len(table), np.int64)
        scratches = allocate(scratch * threads)
        control = allocate(8 * (runner.CLAIMS + runner.APART * threads)).view(np.int64)
        control[[runner.TABLE, runner.STAMPS, runner.SCRATCH]] = list(map(address, (table, self._stamps, scratches)))
        control[[runner.STEPS, runner.WORKERS, runner.SCRATCH_STRIDE]] = self._steps, threads, scratch
        control[[runner.PATIENCE, runner.ORIGIN]] = int(rate * _PATIENCE_S), -1
        self._control, self._owned = address(control), (library, table, scratches, control, owned)
        self._open, self._process = True, os.getpid()
        self._bells = [threading.Lock() for _ in range(threads - 1)]
        self._workers = []
        for number, bell in enumerate(self._bells, 1):
            bell.acquire()
            self._workers.append(threading.Thread(target=self._work, args=(number, bell), name="engine", daemon=True))
            self._workers[-1].start()
        self._placement = Placement([worker.native_id or 0 for worker in self._workers], cores)

    def ring(self) -> None:
        """Wakes the workers. Doing so early hides the time that they take."""
        if self._bells:
            self._placement.spread()
        for bell in self._bells:
            if bell.locked():
                bell.release()

    def run(self, first: int) -> Array:
        """Runs the kernels from `first` on, and returns the milliseconds of each."""
        if self._placement.big:
            with self._placement.on_big_cores():
                self._frame(first)
        else:
            self._frame(first)
        return (self._stamps[first + 1 :] - self._stamps[first:-1]) * self._ms_per_tick

    def close(self) -> None:
        self._open = False
        if self._process == os.getpid():
            self.ring()
            for worker in self._workers:
                if worker is not threading.current_thread():
                    worker.join()

    def _frame(self, first: int) -> None:
        try:
            step = self._start(self._control, first)
            while step < self._steps:
                # A worker has lost its core in mid-task. A nap lets the system move it to this one.
                self._placement.gather()
                time.sleep(_NAP_S)
                self._placement.spread()
                step = self._resume(self._control, step)
        except BaseException:
            # After Ctrl+C the frame is still finished: workers are reading the caller's arrays.
            step = first
            while step < self._steps:
                with suppress(KeyboardInterrupt):
                    step = self._resume(self._control, step)
            raise

    def _work(self, number: int, bell: threading.Lock) -> None:
        while self._open and bell.acquire() and self._open:
            while self._serve(self._control, number):
                time.sleep(_NAP_S)


def _tick_rate(ticks: Callable[[], Any]) -> float:
    """The cycle counter's ticks in a second, measured once."""

    def reading() -> tuple[float, int]:
        tries = [(time.perf_counter(), ticks(), time.perf_counter()) for _ in range(8)]
        before, tick, after = min(tries, key=lambda sample: sample[2] - sample[0])
        return (before + after) / 2, tick

    if not _tick_rates:
        began, first = reading()
        time.sleep(0.002)
        ended, last = reading()
        _tick_rates.append((last - first) / (ended - began))
    return _tick_rates[0]
