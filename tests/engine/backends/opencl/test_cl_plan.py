"""What a frame asks of the queue, the cache of programs, and the limits of a device."""

import numpy as np
import pytest

from engine import InputError, Options, Session, Stream, TargetError, nodes
from engine.backends.compute import building
from engine.backends.compute.driver import SCHEDULES, WorkGroupTooLargeError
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


def test_a_frame_is_one_upload_of_the_crop_one_wait_and_one_download(monkeypatch):
    s = Stream().picture(nodes.Framing(16, 16, 0.875), nodes.Normalize((0, 0, 0), (1, 1, 1)))
    s.add(nodes.Pooling("average")).output()
    picture = np.full((100, 400, 3), 7, np.uint8)
    with Session(s.graph, CL, taps=["normalize"]) as session:
        session.compute({"picture": picture})
        runs, binds = spy(monkeypatch, OpenClDriver, "run"), spy(monkeypatch, OpenClDriver, "bind")
        builds = spy(monkeypatch, programs, "_build")
        session.compute({"picture": picture})
        ((_, ((_, pixels),), _, ((_, result),)),) = runs
        assert pixels.dtype == np.uint8 and pixels.size < picture.size / 3 and result.nbytes == 12 and not binds
        assert (session.read("normalize") == 7).all()
        assert (session.compute({"picture": np.full((900, 700, 3), 9, np.uint8)})["output"] == 9).all() and not builds


@pytest.mark.parametrize("tick", [1.0, 0.0])
def test_times_fill_the_total_and_fences_are_named(bench, tick, monkeypatch):
    monkeypatch.setattr(building, "require_sound", lambda *_: tick)
    with Session(bench.root.graph, CL) as session:
        session.compute(bench.feeds)
    profile = session.profile
    assert session.device.endswith("timed by fences") == (not tick)
    assert profile.steps[0].kernel == profile.steps[-1].kernel == "host"
    assert all(node.ms > 0 for node in profile if node.kernel != "no work") and profile.overhead_ms >= 0


def test_fast_math_says_its_arithmetic(bench):
    options = Options("cl", fast_math=True)
    with Session(bench.root.graph, options) as session:
        assert session.device.split(", ")[-1] == (OpenClDriver(options).machine.fast_type or "float32")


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
