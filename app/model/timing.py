"""The times of a network's latest runs."""

from collections import deque

from app.model.messages import Answer
from app.model.snapshot import LoadedNetwork
from engine.profile import RunProfile

HISTORY = 45
"""Runs in a median."""


class RunHistory:
    def __init__(self) -> None:
        self._network: LoadedNetwork | None = None
        self._runs: deque[RunProfile] = deque(maxlen=HISTORY)

    def __len__(self) -> int:
        return len(self._runs)

    def restart(self, network: LoadedNetwork) -> None:
        self._network = network
        self._runs.clear()

    def add(self, answer: Answer) -> None:
        assert self._network is not None
        self._runs.append(RunProfile(self._network.info.steps, answer.ms, answer.total_ms))

    def runs_of(self, network: LoadedNetwork | None) -> list[RunProfile]:
        return list(self._runs) if network is self._network else []
