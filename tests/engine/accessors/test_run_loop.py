import numpy as np
import pytest

from engine import Accessor, GraphError, Layout, Options, Session, Stream
from engine.accessors import ArrayAccessor, DummyAccessor
from engine.nodes import Activation, Eltwise, FullyConnected

pytestmark = pytest.mark.parametrize("target", ["reference", "cpu", "cl"])


class Counter(Accessor):
    """Fills with 1, 2, 3 and so on, `last` times."""

    def __init__(self, log, last):
        self.log, self.last, self.count = log, last, 0

    def reset(self):
        self.count = 0

    def access(self, tensor):
        self.count += 1
        self.log.append(tensor.name)
        tensor.array[...] = self.count
        return self.count <= self.last


class Keeper(Accessor):
    """Logs what it sees, and says no from the value `last` on."""

    def __init__(self, log, last=np.inf):
        self.log, self.last = log, last

    def access(self, tensor):
        self.log.append(tensor.array.item())
        return tensor.array.item() < self.last


def tenfold(target, source, sink, inner=None, weight=None):
    s = Stream().input((1, 1), "in", source)
    s.add(FullyConnected(1, bias=False), "fc", weight=weight or np.float32([[5]])).attach(inner)
    return Session(s.add(Activation("linear", 2)).output("out", sink).graph, Options(target))


def test_an_input_that_says_no_ends_the_loop_before_computing(target):
    with tenfold(target, Counter(log := [], 2), Keeper(log)) as session:
        assert session.run() == 2
    assert log == ["in", 10, "in", 20, "in"]


def test_an_output_that_says_no_ends_the_loop_after_that_pass(target):
    with tenfold(target, Counter(log := [], 99), Keeper(log, 30)) as session:
        assert session.run() == 3
    assert log == ["in", 10, "in", 20, "in", 30]


def test_an_inner_tensor_is_seen_unfused_and_every_reader_sees_the_last_pass(target):
    with tenfold(target, Counter([], 99), Keeper(log := []), inner=Keeper(log, 10)) as session:
        session.run()
    assert log == [5, 10, 10, 20]


def test_weights_are_read_once_and_a_second_run_is_like_the_first(target):
    with tenfold(target, DummyAccessor(3), Keeper(log := []), weight=Counter(log, 1)) as session:
        assert [session.run(), session.run()] == [3, 3]
    assert log == ["fc.weight", 0, 0, 0, 0, 0, 0]


def test_an_input_with_no_accessor_is_named(target):
    with tenfold(target, None, None) as session, pytest.raises(GraphError, match="input 'in' has no accessor"):
        session.run()


def test_several_inputs_and_outputs_with_a_batch_and_both_layouts(target):
    x, y = np.random.default_rng(0).normal(size=(2, 2, 3, 4, 5)).astype(np.float32)
    s = Stream().input((2, 3, 4, 5), "x", ArrayAccessor(x))
    other = s.branch().input((2, 4, 5, 3), "y", ArrayAccessor(y.transpose(0, 2, 3, 1)), layout=Layout.NHWC)
    s.add(Eltwise("sub"), "gap", other).output("first").add(Activation("abs")).output("last", layout=Layout.NHWC)
    with Session(s.graph, Options(target)) as session:
        assert session.run() == 1
        assert (session.read("first") == x - y).all()
        assert (session.read("last") == np.abs(x - y).transpose(0, 2, 3, 1)).all()
