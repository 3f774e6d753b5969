import time

import numpy as np

from engine import Options, Session, Stream, nodes
from engine.backends.cpu import plan, pool


def test_workers_are_woken_again_after_slow_work_on_the_inputs(monkeypatch):
    events, wake = [], pool.ThreadPool.wake
    monkeypatch.setattr(pool.ThreadPool, "wake", lambda self: (events.append("wake"), wake(self)))
    monkeypatch.setattr(plan, "require_finite", lambda *_: (time.sleep(0.005), events.append("checked")))
    with Session(Stream().input((8,)).add(nodes.Activation()).output().graph, Options(threads=2)) as session:
        session.compute({"input": np.ones(8, np.float32)})
    assert events == ["wake", "checked", "wake"]
