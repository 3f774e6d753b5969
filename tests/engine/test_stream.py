import numpy as np
import pytest

from engine import Graph, GraphError, Layout, Options, Session, Stream
from engine import nodes as n
from engine.accessors import DummyAccessor
from engine.graph import MOST_NODES
from engine.tensor import U8, Spec


def start():
    return Stream(weights=DummyAccessor()).input((1, 6, 4, 4))


def test_branches_split_and_join():
    s = Stream().input((1, 3))
    first, rest = s.split([1, 2], "parts")
    rest.add(n.Activation("linear", 10)).add(n.Concatenate(), "joined", first).add(n.Eltwise("add"), None, s).output()
    with Session(s.graph, Options("reference")) as session:
        assert session.compute({"input": np.float32([[1, 2, 3]])})["output"].tolist() == [[21, 32, 4]]
    assert (s.tail, first.tail, s.branch("joined").shape) == ("input", "parts.0", (1, 3))


def test_weights_come_by_name_unless_they_are_given():
    supply = {"fc.weight": np.float32([[2]]), "fc.bias": np.float32([100])}
    s = Stream(weights=supply.__getitem__).input((1, 1))
    s.add(n.FullyConnected(1, bias=True), "fc", bias=np.float32([1])).output()
    with Session(s.graph, Options("reference")) as session:
        assert session.compute({"input": np.float32([[3]])})["output"].tolist() == [[7]]


def test_unnamed_nodes_never_clash_with_named_ones():
    s = start().add(n.Activation(), "activation2").add(n.Activation()).add(n.Activation())
    assert len(s.graph) == 4


WRONG = {
    "groups": (lambda s: s.add(n.Convolution(8, groups=4), "bad"), "4 groups"),
    "no groups": (lambda s: s.add(n.Convolution(6, groups=0), "bad"), "0 groups"),
    "no channels": (lambda s: s.add(n.Convolution(0), "bad"), "empty"),
    "kernel": (lambda s: s.add(n.Convolution(8, 5), "bad"), ""),
    "stride": (lambda s: s.add(n.Pooling("max", 2, 0), "bad"), ""),
    "shuffle": (lambda s: s.add(n.ChannelShuffle(4), "bad"), ""),
    "reshape": (lambda s: s.add(n.Reshape((5, 5)), "bad"), ""),
    "permute": (lambda s: s.add(n.Permute((0, 1, 1, 2)), "bad"), ""),
    "activation": (lambda s: s.add(n.Activation("rectify"), "bad"), "rectify"),
    "broadcast": (lambda s: s.add(n.Eltwise("add"), "bad", s.branch().add(n.Convolution(5))), "broadcast"),
    "concatenate": (lambda s: s.add(n.Concatenate(), "bad", s.branch().add(n.Pooling("max", 2))), ""),
    "too few inputs": (lambda s: s.add(n.Eltwise("add"), "bad"), "takes 2"),
    "two graphs": (lambda s: s.add(n.Eltwise("add"), "bad", start()), "different graphs"),
    "type": (lambda s: s.add(n.Quantize(U8)).add(n.Convolution(4), "bad"), "Dequantize"),
    "name": (lambda s: s.add(n.Activation(), "bad").add(n.Activation(), "bad"), "another node"),
    "split": (lambda s: s.split(4, "bad"), "6 does not split"),
    "split in none": (lambda s: s.split(0, "bad"), "does not split"),
    "split axis": (lambda s: s.split(2, "bad", axis=4), "axis 4"),
    "weight shape": (lambda s: s.add(n.Convolution(2), "bad", weight=np.zeros((2, 6), np.float32)), "shape"),
    "weight type": (lambda s: s.add(n.Convolution(2), "bad", weight=np.zeros((2, 6, 1, 1))), "float64"),
    "surplus weight": (lambda s: s.add(n.Convolution(2), "bad", bias=np.zeros(2, np.float32)), "unknown weight: bias"),
    "missing weight": (lambda s: Stream().input((1, 2)).add(n.FullyConnected(2), "bad"), "missing weight"),
    "absent name": (lambda s: Stream(weights={}.__getitem__).input((1, 2)).add(n.FullyConnected(2), "bad"), "missing"),
    "no input": (lambda s: Stream().add(n.Activation(), "bad"), "takes 1"),
    "empty input": (lambda s: s.input((1, 0), "bad"), "empty"),
    "fractional input": (lambda s: s.input((1, 2.5), "bad"), "whole"),
    "huge tensor": (lambda s: s.input((1, 3, 10**5, 10**5), "bad"), "limit"),
    "huge weight": (lambda s: s.add(n.FullyConnected(10**7), "bad"), "limit"),
    "layout": (lambda s: s.input((4, 4), "bad", layout=Layout.NHWC), ""),
    "own output": (lambda s: s.graph.add("bad", n.Activation(), ["bad"]), "cycle"),
    "absent source": (lambda s: s.graph.add("bad", n.Activation(), ["nowhere"]), "nowhere"),
}


@pytest.mark.parametrize(("build", "cause"), WRONG.values(), ids=WRONG)
def test_a_wrong_node_is_refused_by_name_as_it_is_added(build, cause):
    with pytest.raises(GraphError, match=f"node 'bad.*{cause}"):
        build(start())


def test_a_cycle_is_refused_with_its_nodes():
    declared = [("in", n.Input(Spec((1,))), [], {}), ("a", n.Eltwise("add"), ["in", "b"], {})]
    with pytest.raises(GraphError, match=r"cycle: (a -> b -> a|b -> a -> b)"):
        Graph.of([*declared, ("b", n.Activation(), ["a"], {})])


def test_a_graph_with_no_output_is_refused():
    with pytest.raises(GraphError, match="no output"):
        Session(start().graph, Options("reference"))


def test_the_number_of_nodes_is_limited():
    s = start()
    with pytest.raises(GraphError, match=f"at most {MOST_NODES} nodes"):
        for _ in range(MOST_NODES):
            s.add(n.Activation())
    assert len(s.graph) == MOST_NODES
