"""The threads that run frames. Workers are Python threads that park between frames, so idle costs nothing."""

import ctypes
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from engine.backends.cpu import runner
from engine.backends.cpu.compiler import Library
from engine.backends.cpu.memory import address, allocate
from engine.backends.cpu.placement import Placement
from engine.backends.cpu.roster import Roster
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
        self._steps, self._times, self._roster = len(table) - 1, np.zeros(len(table) - 1), Roster(threads)
        scratches = allocate(scratch * threads)
        control = allocate(8 * (runner.CLAIMS + runner.APART * threads)).view(np.int64)
        control[[runner.TABLE, runner.TIMES, runner.SCRATCH]] = list(map(address, (table, self._times, scratches)))
        control[[runner.STEPS, runner.WORKERS, runner.SCRATCH_STRIDE]] = self._steps, threads, scratch
        control[[runner.PATIENCE, runner.ORIGIN, runner.ACTIVE]] = int(rate * _PATIENCE_S), -1, threads
        control.view(np.float64)[runner.MS_PER_TICK] = 1e3 / rate
        self._words, self._control, self._owned = control, address(control), (library, table, scratches, owned)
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
            _release(self._bells[: self._roster.active - 1])

    def run(self, first: int) -> Array:
        """Runs the kernels from `first` on, and returns the milliseconds of each, until the next run."""
        if self._placement.big:
            with self._placement.on_big_cores():
                self._frame(first)
        else:
            self._frame(first)
        return self._times[first:]

    def close(self) -> None:
        self._open = False
        if self._process == os.getpid():
            _release(self._bells)
            for worker in self._workers:
                if worker is not threading.current_thread():
                    worker.join()

    def _frame(self, first: int) -> None:
        began, stalled = time.perf_counter(), 0.0
        try:
            step = self._start(self._control, first)
            while step < self._steps:
                # A worker has lost its core in mid-task. A nap lets the system move it to this one.
                stalled -= time.perf_counter() - _PATIENCE_S
                self._placement.gather()
                time.sleep(_NAP_S)
                self._placement.spread()
                stalled += time.perf_counter()
                step = self._resume(self._control, step)
        except BaseException:
            # After Ctrl+C the frame is still finished: workers are reading the caller's arrays.
            step = first
            while step < self._steps:
                with suppress(KeyboardInterrupt):
                    step = self._resume(self._control, step)
            raise
        if self._bells and self._roster.record(now := time.perf_counter(), now - began, stalled):
            self._words[runner.ACTIVE] = self._roster.active

    def _work(self, number: int, bell: threading.Lock) -> None:
        while self._open and bell.acquire() and self._open:
            while self._serve(self._control, number):
                time.sleep(_NAP_S)


def _release(bells: Sequence[threading.Lock]) -> None:
    for bell in bells:
        if bell.locked():
            bell.release()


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
