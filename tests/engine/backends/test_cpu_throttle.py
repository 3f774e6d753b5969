from engine.backends.cpu.throttle import Throttle


def history(roster, stalled_share, seconds, start=100.0, frame=0.01):
    """The active threads in each frame, when any frame with a worker loses that share to naps."""
    counts = []
    for i in range(round(seconds / frame)):
        counts.append(roster.active)
        roster.record(start + i * frame, frame, frame * stalled_share * (roster.active > 1))
    return counts


def test_rare_stalls_rest_nobody():
    assert set(history(Throttle(2), 0.1, 2)) == {2}


def test_a_worker_that_keeps_stalling_is_seldom_tried():
    counts = history(Throttle(2), 0.5, 20)
    assert 0 < counts[1000:].count(2) < 30


def test_it_returns_once_its_core_is_free():
    roster = Throttle(4)
    history(roster, 0.5, 5)
    assert history(roster, 0, 8, start=105.0)[-1] == 4
