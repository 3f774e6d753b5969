import array
import mmap
import struct

import numpy as np
import pytest

from engine import InputError, Layout, Options, Session, Stream
from engine import tensor as types
from engine.accessors import Sink, Source, tensor_view
from engine.nodes import Activation, Dequantize, Quantize
from engine.tensor import PICTURE, Spec, Tensor

TYPES = {
    "U8": (types.U8, "B"), "S8": (types.S8, "b"), "U16": (types.U16, "H"), "S16": (types.S16, "h"),
    "U32": (types.U32, "I"), "S32": (types.S32, "i"), "F16": (types.F16, "e"), "F32": (types.F32, "f"),
    "QS8": (types.qs8(3), "b"), "QS16": (types.qs16(9), "h"), "QASYMM8": (types.qasymm8(0.5, 10), "B"),
}  # fmt: skip
every_type = pytest.mark.parametrize(("dtype", "code"), TYPES.values(), ids=TYPES)


@every_type
def test_a_view_shares_the_buffer(dtype, code):
    buffer = bytearray(struct.pack(f"6{code}", 1, 2, 3, 4, 5, 6))
    tensor = tensor_view(buffer, (2, 3), dtype)
    assert tensor.array.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert tensor.spec == Spec((2, 3), dtype)
    tensor.array[1, 0] = 9
    assert struct.unpack(f"6{code}", buffer) == (1, 2, 3, 9, 5, 6)


def test_a_view_is_read_only_if_its_buffer_is(tmp_path):
    (tmp_path / "raw").write_bytes(bytes(8))
    with (tmp_path / "raw").open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    for buffer in (bytes(8), mapped):
        tensor = tensor_view(buffer, (2,))
        assert not tensor.array.flags.writeable
        with pytest.raises(InputError, match="read-only"):
            Source(bytes(8)).push(tensor)
    with pytest.raises(InputError, match="read-only"):
        Sink(bytes(8)).pull(tensor)


def test_a_push_lands_inside_the_padding():
    memory = bytearray([99] * 15)
    Source(bytes([1, 2, 3, 4])).push(tensor_view(memory, (2, 2), types.U8, padding=[(1, 0), (1, 2)]))
    assert list(memory) == [99, 99, 99, 99, 99, 99, 1, 2, 99, 99, 99, 3, 4, 99, 99]


@every_type
@pytest.mark.parametrize("shape", [(), (5,), (2, 3), (2, 3, 4), (2, 3, 2, 4), (2, 1, 3, 2, 4)], ids=str)
def test_every_rank_and_type_goes_through_a_padded_tensor(dtype, code, shape):
    count = int(np.prod(shape))
    dense = struct.pack(f"{count}{code}", *range(1, count + 1))
    padding = [(1, 2)] * min(len(shape), 2)
    whole = np.pad(np.arange(1, count + 1).reshape(shape), [(0, 0)] * (len(shape) - 2) + padding) if shape else 1
    memory = bytearray(np.size(whole) * struct.calcsize(code))
    tensor = tensor_view(memory, shape, dtype, padding=padding)
    Source(dense).push(tensor)
    assert list(struct.unpack(f"{np.size(whole)}{code}", memory)) == np.ravel(whole).tolist()
    pulled = bytearray(len(dense))
    Sink(pulled).pull(tensor)
    assert pulled == dense


def test_a_feature_map_changes_layout_on_the_way():
    tensor = Tensor("map", Spec((1, 2, 1, 3), types.U8))
    Source(bytes([1, 4, 2, 5, 3, 6]), Layout.NHWC).push(tensor)
    assert tensor.array.tolist() == [[[[1, 2, 3]], [[4, 5, 6]]]]
    Sink(pulled := bytearray(6), Layout.NHWC).pull(tensor)
    assert list(pulled) == [1, 4, 2, 5, 3, 6]


@pytest.mark.parametrize(
    ("buffer", "cause"),
    [
        (bytearray(15), "15 bytes, but 2x2 F32 takes 16"),
        (bytearray(20), "20 bytes"),
        (np.zeros(4, np.int32), "holds int32, not float32"),
        (np.zeros(4, ">f4"), "holds >f4"),
        (np.zeros(8, np.float32)[::2], "dense"),
        (np.zeros((2, 2), np.float32).T, "row order"),
        ([0.0] * 4, "not list"),
    ],
)
def test_a_wrong_buffer_is_refused(buffer, cause):
    tensor = Tensor("t", Spec((2, 2)))
    for use in (Source(buffer).push, Sink(buffer).pull, lambda _: tensor_view(buffer, (2, 2))):
        with pytest.raises(InputError, match=cause):
            use(tensor)


def test_impossible_views_are_refused():
    for shape, padding in (((-1,), ()), ((4,), [(1, -1)]), ((4,), [(0, 0), (0, 0)])):
        with pytest.raises(InputError, match="cannot have shape"):
            tensor_view(bytes(16), shape, padding=padding)
    with pytest.raises(InputError, match="no fixed size"):
        Source(b"").push(Tensor("picture", PICTURE))


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_quantised_buffers_enter_and_leave_a_graph(target):
    result = array.array("b", bytes(4))
    s = Stream().input((1, 4), accessor=Source(bytes([10, 13, 4, 255])), dtype=types.qasymm8(0.5, 10))
    s.add(Dequantize()).add(Activation("linear", 1, 0.25)).add(Quantize(types.qs8(2))).output(accessor=Sink(result))
    with Session(s.graph, Options(target)) as session:
        session.run()
    assert result.tolist() == [1, 7, -11, 127]  # 0.25, 1.75 and -2.75 in quarters; 122.75 saturates.
