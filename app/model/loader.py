"""Loads set-ups, each in a process of its own. The network in use keeps running until the next one is ready."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from app.model.monitor import Monitor
from app.model.process import WorkerProcess
from app.model.setup import Setup
from app.model.snapshot import Change, LoadedNetwork
from app.model.tasks import Task, TaskRunner
from app.model.worker import EngineWorker
from engine.errors import EngineError


@dataclass(frozen=True, eq=False)
class RunningNetwork:
    network: LoadedNetwork
    worker: WorkerProcess


Replaced = Callable[[LoadedNetwork | None, LoadedNetwork | None], None]
"""Called with the old network and the new one, with the monitor's lock held."""


class Loader:
    def __init__(self, monitor: Monitor, tasks: TaskRunner, on_replaced: Replaced) -> None:
        self._monitor, self._tasks, self._on_replaced = monitor, tasks, on_replaced
        self.running: RunningNetwork | None = None
        self.wanted = Setup()
        self._loading: Task | None = None

    @property
    def network(self) -> LoadedNetwork | None:
        running = self.running
        return running.network if running else None

    @property
    def loading(self) -> bool:
        return self._loading is not None

    def use(self, setup: Setup) -> None:
        """Loads it, unless it is in use or being loaded."""
        with self._monitor.lock:
            if self.network is not None and setup == self.network.setup:
                self._cancel()
                self.wanted = setup
                self._monitor.changed(Change.NETWORK)
            elif not (self.loading and setup == self.wanted):
                self.load(setup)

    def load(self, setup: Setup, *, tune: bool = False) -> None:
        """Cancels any load in progress."""

        def work(task: Task) -> None:
            info = task.worker().call(EngineWorker.load, replace(setup, enable_tuner=True) if tune else setup)
            with self._monitor.lock:
                old = self._replace(RunningNetwork(LoadedNetwork(setup, info), task.keep_worker()))
                self._loading = None
            if old is not None:
                old.worker.close()

        with self._monitor.lock:
            self._cancel()
            self.wanted = setup
            self._loading = self._tasks.start(f"{'Tuning' if tune else 'Loading'} {setup.title}", work, self._ended)
            self._monitor.changed(Change.NETWORK)

    def unload(self, only: RunningNetwork | None = None) -> None:
        """Ends the process of the network in use; with `only`, just if it is still that one."""
        with self._monitor.lock:
            old = self._replace(None) if only in (None, self.running) else None
        if old is not None:
            old.worker.close()

    def _cancel(self) -> None:
        if self._loading is not None:
            self._loading.cancel()
            self._loading = None

    def _replace(self, running: RunningNetwork | None) -> RunningNetwork | None:
        old, old_network = self.running, self.network
        self.running = running
        self._on_replaced(old_network, self.network)
        self._monitor.changed(Change.NETWORK)
        return old

    def _ended(self, task: Task, error: EngineError | None) -> None:
        if task is not self._loading:
            return
        failed, self._loading = self.wanted, None
        if self.network is not None:
            self.wanted = self.network.setup
        if error is not None:
            self._monitor.fail(error, failed)
        self._monitor.changed(Change.NETWORK)
