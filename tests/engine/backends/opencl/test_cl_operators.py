"""The operator suite on the first OpenCL device, with each kind of schedule.

By default every case runs once with the CPU's schedules and once with the GPU's; `-m slow` has the other pairings.
"""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import engine
from engine import Options, nodes
from engine.backends.compute import building
from engine.backends.compute.driver import SCHEDULES
from engine.backends.opencl import hardware, programs
from engine.networks import BUILT_IN
from tests import operators
from tests.engine.backends.compute.running import NAMES, ROOT, check, pick_at_random, quick_and_slow

THREADS = (1, 2, 5)
FORCED = ("gpu", "gpu-local")
MULTIPLYING = ("pointwise", "convolution", "first_convolution", "grouped", "inverted_residual", "fully_connected")

# PoCL has no cl_khr_fp16, but clang's _Float16 is the same arithmetic.
HALF = "#define half _Float16\n" + "".join(
    f"""
typedef _Float16 narrow{n} __attribute__((ext_vector_type({n})));
#define half{n} narrow{n}
#define convert_half{n}(x) __builtin_convertvector(x, narrow{n})
#undef convert_float{n}
#define convert_float{n}(x) __builtin_convertvector(x, float{n})
"""
    for n in (2, 4)
) + "".join(f"#undef as_half{n}\n#define as_half{n}(x) __builtin_astype(x, half{n})\n" for n in ("", 2, 4))  # fmt: skip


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


@pytest.fixture
def half(monkeypatch):
    """The GPU schedules in float16."""
    monkeypatch.setenv(SCHEDULES, "gpu-local")
    handle, machine = hardware.find()[0].handle, hardware.machine
    if "cl_khr_fp16" not in handle.extensions:
        monkeypatch.setattr(programs, "PRELUDE", HALF + programs.PRELUDE)
        monkeypatch.setattr(hardware, "machine", lambda *given: replace(machine(*given), fast_type="float16"))
        monkeypatch.setattr(building, "require_sound", lambda *_: 1.0)
    return Options("cl", fast_math=True)


@pytest.mark.parametrize("name", quick_and_slow(zip(MULTIPLYING), lambda name: name == "convolution"))
def test_float16(name, half, monkeypatch):
    pick_at_random(monkeypatch, name)
    assert any("f16" in label for label in check(name, half))


def test_float16_takes_activations_of_any_size(half):
    b = operators.Bench()
    for size in (1e-9, 1e-6, 1e-3, 3e4, 1e9):
        x = (b.random.standard_normal((1, 48, 5, 5)) * size).astype(np.float32)
        back = nodes.Activation("linear", 1 / size)
        b.out(b.input(*x.shape, values=x), nodes.Convolution(8, 3), nodes.Activation("leaky_relu", 0.5), back)
    b.check(half)


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_networks_in_float16(name, half):
    with engine.load(name, target="cl", fast_math=True) as ours, engine.load(name, target="reference") as oracle:
        for photo in (ROOT / "assets" / "photos").glob("*.jpg"):
            found, expected = ours.classify(photo), oracle.classify(photo)
            assert found.top[0].index == expected.top[0].index
            np.testing.assert_allclose(found.probabilities, expected.probabilities, rtol=0, atol=0.02)
