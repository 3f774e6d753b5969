"""`nodelens compare`."""

from argparse import Namespace
from dataclasses import replace
from itertools import zip_longest

from app import exports
from app.cli import OK, loading
from app.cli.terminal import Terminal
from app.model.setup import Setup, network_name
from engine import inspection
from engine.errors import SizeFixed
from engine.labels import LabelCountError
from engine.networks import ACTIVATIONS, Model, PreprocessingNeeded

RUNS = 10
_NORMALISATION = ("preprocess", "mean", "std", "bgr")
_SHARED = (*_NORMALISATION, "crop", "input_size", "labels")


def compare(call: Namespace, terminal: Terminal) -> int:
    one = loading.setup_of(call)
    other = _second(one, call)
    if other.network == one.network:
        model = loading.described(one, terminal)
        other_model = model if other.preparation == one.preparation else loading.described(other, terminal)
    else:
        model, other_model = _two_networks(one, other, terminal)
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
    changes, own = (
        {name: value for name in names if (value := getattr(call, f"vs_{name}")) is not None}
        for names in (("target", "device", "threads", "fast_math"), ("labels", "preprocess", "activation"))
    )
    if call.vs_network is not None:
        first = first.on(network_name(call.vs_network), first)
    elif not changes and not own:
        changes = {"target": "cl" if first.target in ("cpu", "neon") else "cpu"}
    if changes.get("target", first.target) != first.target:
        first = replace(first, device=None)  # A device belongs to one target.
    if "preprocess" in own:
        first = first.without(*_NORMALISATION)
    return replace(first, **changes).prepared(**own)


def _two_networks(first: Setup, second: Setup, terminal: Terminal) -> list[Model]:
    """Gives each of the preprocessing and label options to the networks that it fits."""
    shared = {name: value for name, value in first.preparation.items() if name in _SHARED}
    setups = [first.without(*shared), second]
    for name in ("input_size", "labels", "crop"):
        if name in shared:
            setups = _where_it_fits(setups, name, shared[name], terminal)
    if normalisation := {name: value for name, value in shared.items() if name in _NORMALISATION}:
        # A network that states its own is left alone, if the other one needs these.
        needy = [isinstance(loading.described(setup, terminal).refusal, PreprocessingNeeded) for setup in setups]
        for side, setup in enumerate(setups):
            if (needy[side] or not any(needy)) and "preprocess" not in setup.preparation:
                setups[side] = setup.prepared(**normalisation)
    return [loading.described(setup, terminal) for setup in setups]


def _where_it_fits(setups: list[Setup], name: str, value: object, terminal: Terminal) -> list[Setup]:
    """Labels fit a network with that many classes, and a size one that is not fixed at another."""
    fitted, errors = [], []
    for setup in setups:
        changed = setup if name in setup.preparation else setup.prepared(**{name: value})
        try:
            loading.described(changed, terminal)
        except (LabelCountError, SizeFixed) as error:
            errors.append(error)
            changed = setup
        fitted.append(changed)
    if fitted == setups and errors:
        raise errors[0]
    return fitted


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
        reading = f"; {ACTIVATIONS[side.activation]}" if side.activation else ""
        terminal.say(f"{letter}: {side.network} on {side.device}: median {side.profile.total_ms:.3f} ms{reading}")
