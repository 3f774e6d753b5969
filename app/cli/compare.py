"""`nodelens compare`."""

from argparse import Namespace
from dataclasses import replace
from itertools import zip_longest

from app import exports
from app.cli import OK, loading
from app.cli.terminal import Terminal
from app.setup import Setup, network_name
from engine import inspection

RUNS = 10


def compare(call: Namespace, terminal: Terminal) -> int:
    one = loading.setup_of(call)
    other = _second(one, call)
    model = loading.described(one, terminal)
    other_model = model if other.network == one.network else loading.described(other, terminal)
    sample = loading.sample_for(model, call)
    if not isinstance(sample, dict):
        loading.require_pictures(other_model)
    with loading.compiled(model, one, terminal) as first, loading.compiled(other_model, other, terminal) as second:
        comparison = inspection.compare(first, second, sample, runs=call.runs or RUNS, progress=terminal.progress)
    if call.json:
        terminal.record(exports.comparison_record(comparison))
    else:
        _show(comparison, terminal)
    return OK


def _second(first: Setup, call: Namespace) -> Setup:
    given = {name: getattr(call, f"vs_{name}") for name in ("target", "device", "threads", "fast_math")}
    changes = {name: value for name, value in given.items() if value is not None}
    if call.vs_network is not None:
        first = first.on(network_name(call.vs_network), first)
    elif not changes:
        changes = {"target": "cl" if first.target in ("cpu", "neon") else "cpu"}
    if changes.get("target", first.target) != first.target:
        first = replace(first, device=None)  # A device belongs to one target.
    return replace(first, **changes)


def _show(comparison: inspection.Comparison, terminal: Terminal) -> None:
    sides = {"A": comparison.first, "B": comparison.second}
    if comparison.nodes:
        rows = [
            (
                node.name, node.type, f"{node.first_ms:.3f}", f"{node.second_ms:.3f}",
                f"{node.second_ms / node.first_ms:.2f}" if node.first_ms > 0 else "",
                f"{node.largest:.1e}", f"{node.relative:.1e}",
            )
            for node in comparison.nodes
        ]  # fmt: skip
        terminal.table(("node", "type", ">A ms", ">B ms", ">B/A", ">largest difference", ">relative"), rows)
        terminal.say("")
    if comparison.first.top or comparison.second.top:
        tops = [[(f"{best.score:.2%}", best.label) for best in side.top] for side in sides.values()]
        terminal.table((">A", "", ">B", ""), [(*a, *b) for a, b in zip_longest(*tops, fillvalue=("", ""))])
        terminal.say("")
    for letter, side in sides.items():
        terminal.say(f"{letter}: {side.network} on {side.device}: median {side.profile.total_ms:.3f} ms")
