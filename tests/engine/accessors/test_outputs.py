import io

import numpy as np
import pytest
from PIL import Image

from engine import InputError, Layout
from engine import accessors as a
from engine.tensor import F32, S32, Spec, Tensor, qasymm8


def tensor(values, dtype=F32, layout=Layout.NCHW):
    array = np.array(values, dtype.numpy)
    return Tensor("out", Spec(array.shape, dtype), layout, array)


def test_top_n_gives_index_label_and_score_for_each_of_a_batch():
    top = a.TopNPredictionsAccessor(list("abcd"), 2)
    assert not top.access(tensor([[1, 4, 2, 3], [9, 0, 9, 8]]))
    assert top.predictions == [(1, "b", 4), (3, "d", 3)]
    assert top.batch[1] == [(0, "a", 9), (2, "c", 9)]


@pytest.mark.parametrize(
    ("scores", "order"),
    [(range(7), [6, 5, 4, 3, 2]), ([2, 3], [1, 0]), ([np.nan, 1, -np.inf, np.inf], [3, 1, 2, 0])],
    ids=["five by default", "fewer classes", "NaN last"],
)
def test_top_n_order(scores, order):
    top = a.get_output_accessor()
    top.access(tensor(scores))
    assert [(p.index, p.label) for p in top.predictions] == [(index, str(index)) for index in order]


def test_top_n_reads_quantised_scores_as_numbers():
    top = a.TopNPredictionsAccessor()
    top.access(tensor([4, 14], qasymm8(0.5, 10)))
    assert top.predictions == [(1, "1", 2), (0, "0", -3)]


def test_top_n_reports_labels_that_do_not_fit():
    with pytest.raises(InputError, match=r"2 labels.* 3 classes"):
        a.TopNPredictionsAccessor(["a", "b"]).access(tensor([1, 2, 3]))


@pytest.mark.parametrize(
    ("values", "percent"),
    [
        ([1, 2, np.inf, np.nan], 75),
        ([1.00009, 1.99991, np.inf, 0], 75),
        ([1.00011, 2, -np.inf, 0], 25),
        ([np.nan] * 4, 0),
    ],
)
def test_the_numpy_accessor_reports_the_share_within_1e_4_and_nan_never_matches(tmp_path, values, percent):
    np.save(tmp_path / "y.npy", np.float32([[1, 2, np.inf, np.nan]]))
    accessor = a.get_npy_output_accessor(tmp_path / "y.npy", (1, 4), F32)
    assert not accessor.access(tensor([values]))
    assert accessor.percent == percent


def test_the_numpy_accessor_checks_shape_and_type(tmp_path):
    np.save(path := tmp_path / "y.npy", np.zeros((1, 4), np.float32))
    for make in (
        lambda: a.NumPyAccessor(path, (1, 5)),
        lambda: a.NumPyAccessor(path, (1, 4), S32),
        lambda: a.NumPyAccessor(path).access(tensor([[0] * 4] * 2)),
    ):
        with pytest.raises(InputError, match=r"y\.npy"):
            make()


@pytest.mark.parametrize("fortran", [False, True])
def test_a_saved_tensor_loads_in_numpy(tmp_path, fortran):
    a.SaveNumPyAccessor(tmp_path / "y.npy", fortran).access(tensor([[1, 2], [3, 4]], S32))
    saved = np.load(tmp_path / "y.npy")
    assert (saved.tolist(), saved.dtype, np.isfortran(saved)) == ([[1, 2], [3, 4]], np.int32, fortran)


def test_every_value_is_printed(capsys):
    a.PrintAccessor().access(tensor([[1, 2], [3, 4]], S32))
    assert capsys.readouterr().out == "out: 2x2 S32\n[[1 2]\n [3 4]]\n"
    a.PrintAccessor(text := io.StringIO()).access(tensor([7] * 5000, S32))
    assert text.getvalue().count("7") == 5000


@pytest.mark.parametrize(("maximum", "answers"), [(1, [False]), (2, [True, False]), (0, [True] * 3)])
def test_ppm_files_are_numbered_from_zero(tmp_path, maximum, answers):
    writer = a.PPMWriter(tmp_path / "frame", maximum)
    assert [writer.access(tensor([[[[i, 300]], [[1.6, -5]], [[2, 9]]]])) for i in range(len(answers))] == answers
    assert len(list(tmp_path.iterdir())) == len(answers)
    for i in range(len(answers)):
        assert np.asarray(Image.open(tmp_path / f"frame{i}.ppm")).tolist() == [[[i, 2, 2], [255, 0, 9]]]


def test_ppm_files_from_nhwc_and_grey(tmp_path):
    for given, pixels in (
        (tensor([[[[1, 2, 3]]]], layout=Layout.NHWC), [[[1, 2, 3]]]),
        (tensor([[5], [6]]), [[[5, 5, 5]], [[6, 6, 6]]]),
    ):
        a.PPMWriter(tmp_path / "p").access(given)
        assert np.asarray(Image.open(tmp_path / "p0.ppm")).tolist() == pixels
    with pytest.raises(InputError, match="no picture"):
        a.PPMWriter(tmp_path / "p").access(tensor(np.zeros((1, 2, 4, 4))))
