"""The schedules on other drivers: pip's PoCL, Mesa's Rusticl, and Oclgrind, which checks bounds and races."""

import shutil
from importlib.util import find_spec

import pytest

from tests.engine.backends.compute.running import NAMES, quick_and_slow, spawn

RUNNER = "tests.engine.backends.compute.running"
SMALL = ("pointwise", "depthwise", "fully_connected", "pooling")
CASES = quick_and_slow([(SMALL,), *(((name,),) for name in NAMES if name not in SMALL)], lambda names: names == SMALL)
LOCAL = {"NODELENS_SCHEDULES": "gpu-local"}
every_case = pytest.mark.parametrize("names", CASES, ids=lambda names: "small" if names == SMALL else names[0])


@pytest.mark.skipif(not find_spec("pocl_binary_distribution"), reason="pip has no PoCL for this system")
@pytest.mark.parametrize("name", quick_and_slow(zip(NAMES), lambda name: name == "shufflenet"))
def test_with_no_system_driver(name, tmp_path):
    done = spawn("-m", RUNNER, "0", name, OCL_ICD_VENDORS=str(tmp_path))
    assert done.returncode == 0, done.stderr


@every_case
def test_rusticl(names):
    done = spawn("-m", RUNNER, "llvmpipe", *names, RUSTICL_ENABLE="llvmpipe,swrast", **LOCAL)
    if "has no device 'llvmpipe'" in done.stderr:
        pytest.skip("needs Mesa's Rusticl (mesa-opencl-icd)")
    assert done.returncode == 0, done.stderr


def grind(*arguments):
    if not shutil.which("oclgrind"):
        pytest.skip("needs oclgrind")
    return spawn(*arguments, before=["oclgrind", "--data-races", "--max-errors", "3"])


@every_case
def test_oclgrind_finds_no_race_and_no_stray_access(names):
    done = grind("-m", RUNNER, "oclgrind", *names)
    assert (done.returncode, done.stderr) == (0, "")
    assert names != SMALL or all(kind in done.stdout for kind in (" local", "tiled", "reduce split", "depthwise"))


def test_oclgrind_would_find_a_missing_barrier(tmp_path):
    script = f"""
import os
from engine.backends.compute import building
from engine.kernels.gpu import teams
os.environ["NODELENS_CACHE"] = {str(tmp_path)!r}
building.require_sound, teams.barrier = lambda *_: 1.0, lambda k: None
from {RUNNER} import main
main("oclgrind", "fully_connected")
"""
    assert "data race" in grind("-c", script).stderr
