"""The operator suite on the first OpenCL device, with each kind of schedule.

By default every case runs once with the CPU's schedules and once with the GPU's; `-m slow` has the other pairings.
"""

from itertools import product

import numpy as np
import pytest

import engine
from engine import Options, Session, nodes
from engine.backends.compute.driver import SCHEDULES
from engine.networks import BUILT_IN
from tests import operators
from tests.engine.backends.compute.running import NAMES, ROOT, check, pick_at_random, quick_and_slow

THREADS = (1, 2, 5)
FORCED = ("gpu", "gpu-local")


def in_turn(values):
    return lambda name, value: value == values[NAMES.index(name) % len(values)]


@pytest.mark.parametrize(("name", "threads"), quick_and_slow(product(NAMES, THREADS), in_turn(THREADS)))
def test_own_schedules(name, threads):
    check(name, Options("cl", threads=threads))


@pytest.mark.parametrize(("name", "forced"), quick_and_slow(product(NAMES, FORCED), in_turn(FORCED)))
def test_gpu_schedules(name, forced, monkeypatch):
    monkeypatch.setenv(SCHEDULES, forced)
    labels = check(name, Options("cl"))
    assert not any(label.startswith(("direct", "winograd")) for label in labels)


@pytest.mark.parametrize(
    ("name", "seed"), quick_and_slow(product(NAMES, range(3)), lambda *row: row in (("winograd", 0), ("grouped", 0)))
)
def test_any_gpu_schedule(name, seed, monkeypatch):
    monkeypatch.setenv(SCHEDULES, "gpu-local")
    pick_at_random(monkeypatch, seed)
    check(name, Options("cl"))


@pytest.fixture(params=["gpu-local", "gpu-matrix"])
def half(request, monkeypatch):
    """The GPU schedules with fast math, without matrix units and with them."""
    monkeypatch.setenv(SCHEDULES, request.param)
    return Options("cl", fast_math=True)


@pytest.mark.parametrize("name", quick_and_slow(zip(NAMES), lambda name: name in ("convolution", "transformer")))
def test_float16(name, half, monkeypatch):
    pick_at_random(monkeypatch, name)
    labels = check(name, half)
    assert name not in ("convolution", "transformer") or any("16 " in label for label in labels)


@pytest.mark.parametrize("size", [1e-9, 1e-6, 1, 1e5, 1e9])
@pytest.mark.parametrize("terms", [4, 48], ids=["stored", "multiplied"])
def test_a_tensor_that_float16_cannot_hold_is_computed_in_float32(size, terms, half):
    b = operators.Bench()
    x = b.random.standard_normal((1, terms, 7, 7)).astype(np.float32)
    layers = [nodes.Convolution(8, 3), nodes.Activation("leaky_relu", 0.5), nodes.Convolution(4)]
    b.out(b.input(*x.shape, values=x * np.float32(size)), *layers[: 3 if terms == 4 else 2])
    with Session(b.root.graph, Options("reference")) as oracle, Session(b.root.graph, half) as session:
        session.compute({"in0": x})
        session.compute({"in0": 0 * x})
        assert session.notice is None and "float16" in session.device
        (found,), (expected,) = (each.compute(b.feeds).values() for each in (session, oracle))
        operators.assert_close(found / size, expected / size, operators.TOLERANCES[operators.arithmetic_of(session)])
        assert ("float32" in session.device) == (session.notice is not None) == (size != 1)


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_networks_in_float16(name, half):
    with engine.load(name, target="cl", fast_math=True) as ours, engine.load(name, target="reference") as oracle:
        for photo in (ROOT / "assets" / "photos").glob("*.jpg"):
            found, expected = ours.classify(photo), oracle.classify(photo)
            assert found.top[0].index == expected.top[0].index
            np.testing.assert_allclose(found.probabilities, expected.probabilities, rtol=0, atol=0.02)
