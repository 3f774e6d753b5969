import os

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from engine import EngineError, GraphError, InputError, Layout, Options, Session, Stream
from engine.accessors import DummyAccessor, NumPyBinLoader, RandomAccessor, Source, get_weights_accessor
from engine.nodes import Convolution, FullyConnected

WEIGHTS = {"fc.weight": np.float32([[1, 2], [3, 4]]), "fc.bias": np.float32([0.5, -1])}
X, Y = np.float32([[10, 1]]), [[12.5, 33]]


def graph_of(weights, **given):
    return Stream(weights=weights).input((1, 2)).add(FullyConnected(2, bias=True), "fc", **given).output().graph


def answer(graph, target="reference", x=X):
    with Session(graph, Options(target)) as session:
        return session.compute({"input": x})["output"].tolist()


def save_npy(folder, weights=WEIGHTS):
    for name, values in weights.items():
        np.save(folder / f"{name}.npy", values)
    return folder


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64, ml_dtypes.bfloat16])
def test_safetensors_in_each_float_type(tmp_path, dtype):
    save_file({name: values.astype(dtype) for name, values in WEIGHTS.items()}, tmp_path / "w.safetensors")
    (tmp_path / "._w.safetensors").write_bytes(b"left by macOS")
    for data in (tmp_path, tmp_path / "w.safetensors"):
        assert answer(graph_of(get_weights_accessor(data))) == Y


def test_a_folder_of_npy_files(tmp_path):
    assert answer(graph_of(get_weights_accessor(save_npy(tmp_path)))) == Y


def test_npy_filters_in_nhwc(tmp_path):
    np.save(tmp_path / "conv.weight.npy", np.float32([[[[1, 10], [100, 1000]]]]))
    s = Stream(weights=get_weights_accessor(tmp_path, Layout.NHWC)).input((1, 2, 1, 2))
    graph = s.add(Convolution(1, (1, 2)), "conv").output().graph
    assert answer(graph, x=np.float32([[[[1, 2]], [[3, 4]]]])) == [[[[4231]]]]


def test_any_input_accessor_fills_a_weight(tmp_path):
    graph = graph_of(None, weight=NumPyBinLoader(save_npy(tmp_path) / "fc.weight.npy"), bias=Source(WEIGHTS["fc.bias"]))
    assert answer(graph) == answer(graph) == Y
    assert answer(graph_of(RandomAccessor(2, 2))) == [[24, 24]]
    assert answer(graph_of(DummyAccessor())) == [[0, 0]]


@pytest.mark.parametrize("save", [save_npy, lambda folder, w: save_file(w, folder / "model.safetensors")])
@pytest.mark.parametrize(
    ("bias", "cause"),
    [
        ({}, "no weight named fc.bias"),
        ({"fc.bias": np.float32([1] * 3)}, "shape"),
        ({"fc.bias": np.int32([1, 1])}, "32"),
    ],
)
def test_wrong_weights_are_refused_when_the_graph_is_built(tmp_path, save, bias, cause):
    save(tmp_path, {"fc.weight": WEIGHTS["fc.weight"], **bias})
    with pytest.raises(GraphError, match=f"node 'fc'.*{cause}"):
        graph_of(get_weights_accessor(tmp_path))


def test_a_folder_without_usable_weights_is_an_error_and_never_a_dummy(tmp_path):
    for name, cause in (
        ("model.pth", "pickled weights are never read"),
        ("a.safetensors", "damaged"),
        ("b.safetensors", "several"),
    ):
        (tmp_path / name).write_bytes(b"not weights")
        with pytest.raises(InputError, match=cause):
            get_weights_accessor(tmp_path)
    with pytest.raises(InputError, match="no such folder"):
        get_weights_accessor(tmp_path / "absent")


@pytest.mark.parametrize("save", [save_npy, lambda folder, w: save_file(w, folder / "model.safetensors")])
def test_changed_weights_are_never_served_from_the_cache(tmp_path, save):
    save(tmp_path, WEIGHTS)
    assert answer(graph_of(get_weights_accessor(tmp_path)), "cpu") == Y
    early, times = graph_of(get_weights_accessor(tmp_path)), {file: file.stat() for file in tmp_path.iterdir()}
    save(tmp_path, {name: 2 * values for name, values in WEIGHTS.items()})
    for file, status in times.items():
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert answer(graph_of(get_weights_accessor(tmp_path)), "cpu") == [[25, 66]]
    with pytest.raises(EngineError, match="changed after the graph was built"):
        answer(early)
