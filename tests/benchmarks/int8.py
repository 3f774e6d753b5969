"""Fast math beside the peers' calibrated int8: speed, and agreement with timm on the reference photos.

    python -m tests.benchmarks.int8 FOLDER [NAME...]

ONNX Runtime's quantiser makes the int8 file, by channel, calibrated on a quarter of the same photos. Both peers run it.
"""

import argparse
import logging
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from onnxruntime import quantization

import engine
from engine.backends.cores import usable_cores
from engine.networks import BUILT_IN
from engine.nodes import Softmax
from tests.benchmarks.peers import PEERS, race

REFERENCE = Path(__file__).parents[3] / "shared" / "reference"


class Photos(quantization.CalibrationDataReader):
    def __init__(self, inputs):
        self.feeds = ({"input": x} for x in inputs)

    def get_next(self):
        return next(self.feeds, None)


def agreement(run, inputs, logits):
    found, expected = (Softmax().compute([x], {}) for x in (np.concatenate([run(x).copy() for x in inputs]), logits))
    return f"{100 * np.mean(found.argmax(1) == expected.argmax(1)):.1f}% | {np.abs(found - expected).max():.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("networks", nargs="*", default=list(BUILT_IN))
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    photos = [REFERENCE / "images" / line.split()[0] for line in (REFERENCE / "list.txt").read_text().splitlines()]
    print("| Network | Fast math | Same top-1 | Largest change | Faster int8 peer | Same top-1 | Largest change |")
    print("|---|---|---|---|---|---|---|")
    for name in arguments.networks:
        with engine.load(name, taps=["normalize"]) as net:
            inputs = [net.classify(photo, ["normalize"]).tensors["normalize"] for photo in photos]
        with tempfile.TemporaryDirectory() as folder, engine.load(name, fast_math=True) as net:
            path, unsigned = Path(folder, "int8.onnx"), quantization.QuantType.QUInt8
            quantization.quantize_static(
                arguments.folder / f"{name}.onnx", path, Photos(inputs[::4]), per_channel=True, activation_type=unsigned
            )
            runs = {peer: PEERS[peer](path, usable_cores().threads, None) for peer in ("onnxruntime", "openvino")}
            times = race({label: partial(run, inputs[0]) for label, run in (runs | {"ours": net.run}).items()})
            best, logits = min(runs, key=times.get), np.load(REFERENCE / "logits" / f"{name}.npy")
            ours, theirs = (agreement(run, inputs, logits) for run in (net.run, runs[best]))
        print(f"| {name} | {times['ours']:.2f} ms | {ours} | {times[best]:.2f} ms, {best} | {theirs} |", flush=True)


if __name__ == "__main__":
    main()
