"""What a frame asks of the queue, the cache of programs, and the limits of a device."""

import time

import numpy as np
import pytest

from engine import InputError, Options, Session, Stream, TargetError, nodes
from engine.backends.compute import building
from engine.backends.compute.driver import SCHEDULES, Place, Transfer, WorkGroupTooLargeError
from engine.backends.compute.findings import Findings
from engine.backends.opencl import programs
from engine.backends.opencl.queue import OpenClDriver
from tests import operators

CL = Options("cl")


@pytest.fixture
def bench():
    b = operators.Bench()
    b.out(b.inner(1, 8, 12, 12), nodes.Convolution(16, 3), operators.RELU, nodes.Pooling("average"), nodes.Flatten())
    return b


def spy(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or real(*given))
    return calls


def test_a_frame_is_recorded_once_with_one_upload_of_the_crop_and_one_download(monkeypatch):
    s = Stream().picture(nodes.Framing(16, 16, 0.875), nodes.Normalize((0, 0, 0), (1, 1, 1)))
    s.add(nodes.Pooling("average")).output()
    picture = np.full((100, 400, 3), 7, np.uint8)
    with Session(s.graph, CL, taps=["normalize"]) as session:
        records = spy(monkeypatch, OpenClDriver, "record")
        session.compute({"picture": picture})
        _, (pixels,), _, (results,) = records[0]
        assert pixels.memory.size < picture.size / 3 and results.memory.size < 256
        others = [spy(monkeypatch, OpenClDriver, name) for name in ("record", "bind", "write", "read", "time_launches")]
        builds = spy(monkeypatch, programs, "_build")
        session.compute({"picture": picture})
        assert not any(others)
        assert (session.read("normalize") == 7).all()
        assert (session.compute({"picture": np.full((900, 700, 3), 9, np.uint8)})["output"] == 9).all() and not builds


def test_a_device_that_shares_the_hosts_memory_is_given_no_copy():
    driver = OpenClDriver(CL)
    place = Place(driver.allocate(4096, exchanged=True), 64)
    (staging := driver.staging(place, 8))[:] = 5
    driver.record([Transfer(place, staging)], (), ())()
    driver.read(place, found := np.zeros(8, np.uint8))
    assert (found == 5).all() and np.shares_memory(staging, driver.staging(place, 8)) == driver._unified


def test_a_call_that_fails_ends_the_frame_with_its_status():
    driver = OpenClDriver(CL)
    place = Place(driver.allocate(64), 60)
    with pytest.raises(TargetError, match="failed: error -30"):
        driver.record([Transfer(place, np.zeros(8, np.uint8))], (), ())()


@pytest.mark.parametrize("findings", [None, Findings(off=("kernel clock",)), Findings(0.0, off=("kernel clock",))])
def test_times_fill_the_total_and_fences_are_named(bench, findings, monkeypatch):
    if findings:
        monkeypatch.setattr(building, "require_sound", lambda *_: findings)
    with Session(bench.root.graph, CL) as session:
        for _ in range(4):
            session.compute(bench.feeds)
            profile = session.profile
            assert profile.steps[0].kernel == profile.steps[-1].kernel == "host"
            assert all(node.ms > 0 for node in profile if node.kernel != "no work") and profile.overhead_ms >= 0
    assert ("timed by fences" in session.device) == (findings is not None and not findings.tick)


def test_only_an_occasional_frame_has_events_and_no_total_includes_them(bench, monkeypatch):
    monkeypatch.setattr(building, "require_sound", lambda *_: Findings(off=("kernel clock",)))
    real, timed, now = OpenClDriver.time_launches, [], time.perf_counter

    def slow(driver, launches):
        timed.append(frame)  # Each takes an hour by the clocks below.
        return real(driver, launches)

    monkeypatch.setattr(OpenClDriver, "time_launches", slow)
    for module in ("engine.session", "engine.backends.compute.plan"):
        monkeypatch.setattr(f"{module}.perf_counter", lambda: now() + 3600 * len(timed))
    with Session(bench.root.graph, CL) as session:
        for frame in range(40):  # noqa: B007
            session.compute(bench.feeds)
            assert session.profile.ms.sum() <= session.profile.total_ms < 1e6 < session.sampling_ms
    assert timed == [0, 2, 4, 8, 16, 32]


def test_fast_math_says_its_arithmetic(bench):
    options = Options("cl", fast_math=True)
    with Session(bench.root.graph, options) as session:
        assert (OpenClDriver(options).machine.fast_type or "float32") in session.device.split(", ")


def test_an_input_that_is_not_finite_is_refused(bench):
    with Session(bench.root.graph, CL) as session, pytest.raises(InputError, match="NaN or infinity"):
        session.compute({name: x * np.float32("nan") for name, x in bench.feeds.items()})


def test_only_what_the_cache_lacks_is_compiled(bench, monkeypatch, tmp_path):
    bench.check(CL)
    monkeypatch.setenv("NODELENS_CACHE", str(tmp_path))
    rendered = spy(monkeypatch, programs, "render")
    bench.check(CL)
    whole = len(rendered)
    bench.check(CL)
    assert len(rendered) == whole > 0
    bench.out(bench.input(5), operators.RELU)
    bench.check(CL)
    assert len(rendered) == whole + 1
    largest = max((tmp_path / "entries").iterdir(), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-9])
    bench.check(CL)
    assert len(rendered) == 2 * whole + 1


def test_a_work_group_that_the_compiled_kernel_cannot_have_is_made_smaller(bench, monkeypatch):
    monkeypatch.setenv(SCHEDULES, "gpu")
    load, most, refused = OpenClDriver.load, [64], []

    def strict(driver, kernels, *rest):
        if large := {kernel.identity: most[0] for kernel in kernels if kernel.group_size > most[0]}:
            refused.append(large)
            raise WorkGroupTooLargeError(large)
        return load(driver, kernels, *rest)

    monkeypatch.setattr(OpenClDriver, "load", strict)
    for limit in (64, 4):
        most[0] = limit
        bench.check(CL)
    assert len(refused) > 1
    most[0] = 0
    with pytest.raises(TargetError, match="only 0 work-items"):
        bench.check(CL)


def test_weights_over_the_largest_buffer_are_refused(bench, monkeypatch):
    monkeypatch.setattr(OpenClDriver, "largest_block", property(lambda _: 100, lambda *_: None), raising=False)
    with pytest.raises(TargetError, match=r"holds at most 0 MiB: use --target cpu"):
        bench.check(CL)
