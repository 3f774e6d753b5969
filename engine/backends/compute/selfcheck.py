"""Checks each version of a driver once against the reference. A child process does it, since a driver may abort."""

import json
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from engine.backends.compute.driver import Driver
from engine.backends.compute.findings import Findings, offered
from engine.cache import Cache
from engine.errors import TargetError
from engine.options import Options, Progress

_TIMEOUT_S = 600
_POLL_S = 0.1
_CHILD = """
import importlib.machinery, importlib.util, sys
if "engine" not in sys.modules:
    spec = importlib.machinery.PathFinder.find_spec("engine", [sys.argv[1]])
    sys.modules["engine"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["engine"])
from engine.backends.compute.trial import run_trial
run_trial(sys.argv[2])
"""
_passed: dict[object, Findings] = {}


def require_sound(driver: Driver, options: Options, progress: Progress) -> Findings:
    """Only a pass is cached, so that a repaired system is checked again."""
    paths = offered(driver.machine, options.fast_math)
    key = "self-check", driver.identity, replace(driver.machine, workers=1), *paths
    if key not in _passed:
        stored = Cache().fetch(key, lambda: json.dumps(_check(driver, options, paths, progress)).encode())
        *measured, off = json.loads(stored)
        _passed[key] = Findings(*measured, tuple(off))  # type: ignore[call-arg]
    return _passed[key]


def _check(driver: Driver, options: Options, paths: list[str], progress: Progress) -> Findings:
    """With every optional path. If that fails, with none, and then adding each one that passes."""
    try:
        return _ask(driver, options, [], progress)
    except TargetError:
        if not paths:
            raise
    findings = _ask(driver, options, paths, progress)
    for path in paths:
        if off := [name for name in findings.off if name != path]:
            with suppress(TargetError):
                findings = _ask(driver, options, off, progress)
    return findings


def _ask(driver: Driver, options: Options, off: list[str], progress: Progress) -> Findings:
    device = driver.device
    question = json.dumps({"target": device.target, "device": device.index, "fast_math": options.fast_math, "off": off})
    # The child imports the engine from this very folder, and -P keeps the user's other modules out.
    command = [sys.executable, "-P", "-c", _CHILD, str(Path(__file__).parents[3]), question]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    said, cause = "", f"it gave no answer in {_TIMEOUT_S} s"
    with subprocess.Popen(command, text=True, errors="replace", **pipes) as child:  # type: ignore[call-overload]
        try:
            for _ in range(round(_TIMEOUT_S / _POLL_S)):
                progress("Checking the driver", 0, 1)
                try:
                    output, said = child.communicate(timeout=_POLL_S)
                except subprocess.TimeoutExpired:
                    continue
                # A driver may print too.
                answers = [json.loads(line[7:]) for line in output.splitlines() if line.startswith("answer ")]
                if answers and "findings" in answers[0]:
                    return Findings(*answers[0]["findings"])
                cause = answers[0]["problem"] if answers else _crash_text(child.returncode)
                break
        finally:
            child.kill()
    lines = [f"{device.name} failed its self-check: {cause}", *said.strip().splitlines()[-4:]]
    raise TargetError("\n".join([*lines, "Choose another device (`nodelens devices` lists them), or --target cpu"]))


def _crash_text(status: int) -> str:
    return f"the driver crashed ({signal.strsignal(-status) if status < 0 else f'exit status {status}'})"
