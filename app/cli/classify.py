"""`nodelens classify`."""

import glob
import os
from argparse import Namespace
from collections import deque
from collections.abc import Iterator
from contextlib import closing

import numpy as np

from app import exports
from app.cli import FAILED, OK, loading
from app.cli.terminal import OutputLost, Terminal
from app.exports.tables import Record
from app.sources.files import walk_pictures, why_empty
from engine.accessors import NumPyAccessor
from engine.accessors.base import arranged
from engine.errors import InputError, OptionError
from engine.networks import ACTIVATIONS, Model, Network, Result
from engine.pictures import load_pictures
from engine.tensor import Array, Layout, Spec, Tensor


def classify(call: Namespace, terminal: Terminal) -> int:
    setup = loading.setup_of(call)
    files = [file for name in call.files for file in _files(name)]
    inputs = loading.files_read(setup, call.expect, *files)
    if call.export is not None:
        loading.check_export(call.export, exports.PREDICTION_SUFFIXES, inputs)
    if call.annotate is not None:
        from app.exports.picture import PICTURE_SUFFIXES

        if len(files) != 1 or loading.is_npy(files[0]):
            raise OptionError("--annotate takes the name to write, and one picture file goes before it")
        loading.check_export(call.annotate, PICTURE_SUFFIXES, inputs)
    elif call.heat:
        raise OptionError("--heat draws on the picture that --annotate writes: give both")
    model = loading.described(setup, terminal)
    if model.probabilities_name is None or not all(map(loading.is_npy, files)):
        loading.require_pictures(model)
    expected = None if call.expect is None else Expectation(call.expect, call.tolerance, model)
    status = OK

    def records(network: Network) -> Iterator[Record]:
        nonlocal status
        with closing(load_pictures(file for file in files if not loading.is_npy(file))) as pictures:
            for done, file in enumerate(files):
                if len(files) > 1:
                    terminal.progress("Classifying", done, len(files))
                try:
                    record = _answer(call, network, file, _sample(call, network, file, pictures), expected)
                except InputError as error:
                    record = exports.error_record(file, error)
                if "error" in record or (expected and record["expect"]["percent"] < 100):
                    status = FAILED
                try:
                    _show(record, call.json, terminal)
                except OutputLost as lost:  # The export is still wanted when `head` has read enough.
                    if call.export is None:
                        raise
                    status = status if lost.by_choice else FAILED
                yield record

    with loading.compiled(model, setup, terminal) as network:
        if call.export is None:
            deque(records(network), 0)
        else:
            exports.write_predictions(call.export, records(network), inputs, typed=model.least_logit is not None)
    return status


def _files(name: str) -> list[str]:
    """A folder's pictures, a pattern's matches (Windows' shells expand none), or the name as it was given."""
    loading.refuse_address(name)
    if os.path.isdir(name):  # noqa: PTH112 - never raises
        return [str(path) for path in walk_pictures([name])] or [name]
    return [name] if os.path.lexists(name) else sorted(glob.glob(name)) or [name]  # noqa: PTH207 - may be absolute


def _sample(call: Namespace, network: Network, file: str, pictures: Iterator[Array | InputError]) -> loading.Sample:
    if loading.is_npy(file):
        return loading.read_npy(file, network.model, call.npy_layout, batch_item=True)
    if isinstance(picture := next(pictures), InputError):
        empty = os.path.isdir(file)  # noqa: PTH112 - never raises
        raise InputError(f"{file}: {why_empty(file)}" if empty else picture)
    return picture


def _answer(
    call: Namespace, network: Network, file: str, sample: loading.Sample, expected: "Expectation | None"
) -> Record:
    read = [network.logits_name] if expected else []
    try:
        if isinstance(sample, dict):
            result = network.classify_tensor(next(iter(sample.values())), read)
        else:
            result = network.classify(sample, read, whole=call.whole)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    if call.annotate is not None and not isinstance(sample, dict):
        _annotate(call, network, sample)
    record = exports.prediction_record(
        file, network.name, network.device, result.top, activation=network.activation, fit=result.fit
    )
    return record | {"expect": expected.check(network, result)} if expected else record


class Expectation:
    """An `.npy` of logits, or of probabilities if its values lie from 0 to 1 and, after a softmax, sum to one."""

    def __init__(self, file: str, tolerance: float, model: Model) -> None:
        self._accessor = NumPyAccessor(file, tolerance=tolerance)
        values = self._accessor.expected
        # A network with one score has two classes, and that score is the second one's.
        outputs = model.graph[model.logits_name].spec.size // model.batch
        sizes = {len(model.labels), 1 if outputs == 1 else len(model.labels)}
        self._spec = Spec(values.shape if values.size in sizes else (1, len(model.labels)))
        arranged(values, Layout.NCHW, Tensor("the network's output", self._spec), file)
        sums_to_one = abs(values.sum(dtype=float) - 1) < 1e-2
        within = values.min() >= 0 and values.max() <= 1 + 1e-2
        as_given = model.activation == "none" or (model.activation == "sigmoid" and values.size > 1)
        self._probabilities = bool(within and (sums_to_one or as_given)) or values.size != outputs

    def check(self, network: Network, result: Result) -> Record:
        accessor, size = self._accessor, self._spec.size
        values = result.probabilities[-size:] if self._probabilities else result.tensors[network.logits_name]
        accessor.access(Tensor(network.logits_name, self._spec, array=values.reshape(self._spec.shape)))
        return {
            "compared": "probabilities" if self._probabilities else "logits",
            "percent": accessor.percent,
            "tolerance": accessor.tolerance,
            "largest_difference": accessor.largest_difference if np.isfinite(accessor.largest_difference) else None,
        }


def _show(record: Record, as_json: bool, terminal: Terminal) -> None:
    if "error" in record:
        terminal.complain(record["error"])
    if as_json:
        terminal.record(record)
    elif "top" in record:
        lines = [f"{best['score']:8.2%}  {best['index']:5}  {best['label']}" for best in record["top"]]
        if record.get("nothing_fits"):
            lines.insert(0, "  Nothing fits. These are only the least unlikely:")
        if found := record.get("expect"):
            largest = "not finite" if found["largest_difference"] is None else f"{found['largest_difference']:.3g}"
            percent = int(found["percent"] * 100) / 100  # Rounded down: 100% means all.
            lines += [f"  {percent:g}% of the {found['compared']} match within {found['tolerance']:g}"]
            lines[-1] += f"; the largest difference is {largest}"
        reading = ACTIVATIONS[record["activation"]]
        terminal.say(f"{record['file']}  ({record['network']} on {record['device']}; {reading})", *lines)


def _annotate(call: Namespace, network: Network, picture: Array) -> None:
    """From a second run, because the first one's times hold the warm-up."""
    from app.exports.picture import write_picture
    from engine.inspection.heat import heat_mapper

    cam = heat_mapper(network.model) if call.heat else None
    result = network.classify(picture, network.model.heat_inputs if cam else [], whole=call.whole)
    heat = cam(result.tensors, result.top[0].index) if cam else None
    write_picture(
        call.annotate, picture, result.top, title=f"{network.name} on {network.device}", crop=result.crop,
        profile=result.profile, heat=heat, heat_class=result.top[0] if cam else None,
        nothing_fits=result.nothing_fits,
    )  # fmt: skip
