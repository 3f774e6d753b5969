"""`nodelens profile`."""

from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack
from time import perf_counter

from app import exports
from app.cli import OK, loading
from app.cli.terminal import Terminal
from engine.networks import Network, PreprocessingNeeded
from engine.profile import RunProfile, Step

WARM_UP = 3
FEWEST_RUNS, MOST_RUNS, BUDGET_S = 10, 500, 2.0
"""With no `--runs`, as many are timed as fit the budget."""


def profile(call: Namespace, terminal: Terminal) -> int:
    setup = loading.setup_of(call)
    inputs = loading.files_read(setup, call.file)
    for path in call.export:
        loading.check_export(path, exports.PROFILE_SUFFIXES, inputs)
    model = loading.described(setup, terminal)
    if call.file is not None and not loading.is_npy(call.file) and isinstance(model.refusal, PreprocessingNeeded):
        model = loading.described(setup.prepared(preprocess="imagenet"), terminal)  # Each choice takes the same time.
    sample = loading.sample_for(model, call)
    models = [loading.with_dummies(model, call.dummy), model] if call.dummy else [model]
    with ExitStack() as stack:
        networks = [stack.enter_context(loading.compiled(each, setup, terminal)) for each in models]
        timed = _timed(networks, sample, call.runs, terminal)
    name, device = networks[0].name, networks[0].device
    sampling_ms = networks[0].session.sampling_ms
    warm_up, runs = timed[0][:WARM_UP], timed[0][WARM_UP:]
    median, slow = RunProfile.percentile(runs), RunProfile.percentile(runs, 95)
    whole_ms = RunProfile.percentile(timed[-1][WARM_UP:]).total_ms
    for path in call.export:
        exports.write_profile(path, median, name, device, inputs)

    if call.json:
        record = exports.profile_record(median, name, device)
        for node, p95 in zip(record["nodes"], slow, strict=True):
            node["p95_ms"] = p95.ms
        record |= {"p95_ms": slow.total_ms, "runs": len(runs), "warm_up_ms": [run.total_ms for run in warm_up]}
        record |= {"stages": median.stages(), "meaningless": networks[0].meaningless, "sampling_ms": sampling_ms}
        terminal.record(record | ({"dummies": call.dummy, "whole_ms": whole_ms} if call.dummy else {}))
        return OK
    _tables(median, slow, terminal)
    terminal.say(
        f"{name} on {device}: median {median.total_ms:.3f} ms, p95 {slow.total_ms:.3f} ms, over {len(runs)} runs",
        f"Warm-up, not counted: {', '.join(f'{run.total_ms:.2f}' for run in warm_up)} ms",
    )
    if sampling_ms is not None:
        terminal.say(
            f"Node times are shares from an occasional timed frame, which takes {sampling_ms:.2f} ms longer. "
            "The total leaves that out."
        )
    if call.dummy:
        terminal.say(
            f"That is without {', '.join(call.dummy)}, so predictions are meaningless. "
            f"The whole network takes {whole_ms:.3f} ms ({whole_ms - median.total_ms:+.3f} ms)."
        )
    return OK


def _timed(
    networks: Sequence[Network], sample: loading.Sample, runs: int | None, terminal: Terminal
) -> list[list[RunProfile]]:
    """Each network's runs, the warm-up first. They take turns, so that all meet the same load."""
    timed: list[list[RunProfile]] = [[] for _ in networks]
    rounds = WARM_UP + (runs or FEWEST_RUNS)
    while len(timed[0]) < rounds:
        terminal.progress("Timing", len(timed[0]), rounds)
        start = perf_counter()
        for network, profiles in zip(networks, timed, strict=True):
            (network.run if isinstance(sample, dict) else network.classify)(sample)  # type: ignore[arg-type]
            assert network.session.profile is not None
            profiles.append(network.session.profile)
        if runs is None and len(timed[0]) == WARM_UP:
            rounds = WARM_UP + min(max(FEWEST_RUNS, int(BUDGET_S / (perf_counter() - start))), MOST_RUNS)
    return timed


def _fused(step: Step) -> str:
    """Without the block's name, which they share with the step."""
    block = step.name[: max(step.name.rfind("."), step.name.rfind("/")) + 1]
    return " ".join(name.removeprefix(block) for name in step.fused)


def _tables(median: RunProfile, slow: RunProfile, terminal: Terminal) -> None:
    def time(ms: float) -> tuple[str, str]:
        return f"{ms:.3f}", f"{ms / median.total_ms:.1%}"

    rows = [
        (
            node.name, node.type, "x".join(map(str, node.shape)) if all(node.shape) else "", *time(node.ms),
            f"{p95.ms:.3f}", f"{node.gflops:.1f}" if node.flops else "", node.kernel, _fused(node),
        )
        for node, p95 in zip(median, slow, strict=True)
    ]  # fmt: skip
    rows += [("(overhead)", "", "", *time(median.overhead_ms), "", "", "", "")]
    rows += [("(total)", "", "", *time(median.total_ms), f"{slow.total_ms:.3f}", "", "", "")]
    terminal.table(("node", "type", "output", ">median ms", ">share", ">p95 ms", ">GFLOP/s", "kernel", "fused"), rows)
    terminal.say("")
    if len(stages := median.stages()) > 1:
        terminal.table(("stage", ">ms", ">share"), [(name or "(none)", *time(ms)) for name, ms in stages.items()])
        terminal.say("")
