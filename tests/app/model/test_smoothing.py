import numpy as np
import pytest

from app.model.smoothing import Smoother, is_unsure


def test_near_equals_do_not_trade_places_and_a_real_change_comes_through():
    smoother, leaders = Smoother(), set()
    for frame in range(60):
        smoother.add(np.array([0.5, 0.4, 0.1] if frame % 2 == 0 else [0.4, 0.5, 0.1]), frame / 30)
        leaders.add(smoother.order[0])
    assert leaders == {0} and smoother.unsure
    for frame in range(60, 75):
        smoother.add(np.array([0.0, 0.0, 1.0]), frame / 30)
    assert smoother.order[0] == 2 and not smoother.unsure


def test_the_pace_does_not_depend_on_the_frame_rate():
    def score(rate):
        smoother = Smoother()
        for frame in range(rate // 2 + 1):
            smoother.add(np.array([0.0, 1.0] if frame else [1.0, 0.0]), frame / rate)
        return smoother.scores[0]

    assert score(4) == pytest.approx(score(60))


def test_a_low_or_narrow_lead_is_not_sure():
    assert [is_unsure(s) for s in ([0.9, 0.05], [1.0], [0.25, 0.01], [0.5, 0.45], [np.nan])] == [False] * 2 + [True] * 3
