"""Rewrites of the graph: what they remove, what stops them, and that the values stay."""

import numpy as np
import pytest

from engine import Options, Session, nodes
from engine.compiler.simplify import simplify
from tests.operators import RELU, TOLERANCES, Bench, assert_close

NORM = nodes.BatchNormalization()


def simplified(b, taps=()):
    """The simpler graph's nodes after its input, once it has given the values that the first one gives."""
    graph = b.root.graph
    kept = [*(node.name for node in graph.outputs), *taps]
    simple, names = simplify(graph, kept)
    renamed = [names[name] for name in kept]
    with (
        Session(graph, Options("reference"), taps=kept) as one,
        Session(simple, Options("reference"), taps=renamed) as two,
    ):
        expected, found = one.compute(b.feeds, kept), two.compute(b.feeds, renamed)
    for name in kept:
        assert_close(found[names[name]], expected[name], TOLERANCES["float32"], name)
    return list(simple)[1:]


def types(found):
    return [node.op.type for node in found]


@pytest.mark.parametrize(
    "layer",
    [
        nodes.Convolution(6, 3, groups=2),
        nodes.DepthwiseConvolution(multiplier=2),
        nodes.FullyConnected(5),
        nodes.Scale(),
    ],
    ids=lambda op: op.type,
)
def test_norms_and_scales_fold_into_the_layer_before_them(layer):
    b = Bench()
    b.out(b.add(b.input(2, 4, 5, 5), layer).stage("between"), NORM, nodes.Scale())
    (folded,) = simplified(b)
    assert folded.covers == tuple(n.name for n in b.root.graph if n.weights)


def test_a_tap_stops_a_fold():
    b = Bench()
    s = b.add(b.input(1, 4, 5, 5), nodes.Convolution(6))
    marker = s.stage("between").tail
    b.out(s, NORM)
    assert types(simplified(b, [marker])) == ["Convolution", "Scale"]


def test_a_second_reader_stops_a_fold():
    b = Bench()
    s = b.add(b.input(1, 4, 5, 5), nodes.Convolution(6))
    b.out(s.branch(), NORM)
    b.out(s, RELU)
    assert types(simplified(b)) == ["Convolution", "Scale", "Activation"]


def test_a_norm_is_not_folded_across_an_activation_or_into_a_deconvolution():
    b = Bench()
    b.out(b.input(1, 4, 5, 5), nodes.Deconvolution(4, 2), NORM, RELU, NORM)
    assert types(simplified(b)) == ["Deconvolution", "Scale", "Activation", "Scale"]


def test_a_very_long_chain_of_scales_folds_in_parts():
    b = Bench()
    s = b.input(1, 2)
    for _ in range(1500):
        s.add(nodes.Scale(), weight=np.float32([-1, 1]), bias=np.float32([0, 1]))
    s.output()
    assert len(simplified(b)) < 200


@pytest.mark.parametrize(
    ("op", "whole"),
    [
        (nodes.Mean((-1, 2)), True),
        (nodes.Pooling("average", (4, 5)), True),
        (nodes.Pooling("average", (4, 5), padding=(0, 0, 1, 0), count_padding=True), False),
        (nodes.Pooling("average", (4, 3), dilation=(1, 2)), False),
        (nodes.Mean((1, 2)), False),
    ],
)
def test_a_window_over_the_whole_picture_is_global_pooling(op, whole):
    b = Bench()
    b.out(b.input(1, 3, 4, 5), op)
    assert simplified(b)[0].op == (nodes.Pooling("average") if whole else op)


@pytest.mark.parametrize(("axis", "nested"), [(1, True), (-3, True), (2, False)])
def test_a_concatenation_builds_on_an_earlier_one(axis, nested):
    b = Bench()
    x = b.input(1, 2, 3, 3)
    y, z = b.add(x.branch(), RELU), b.add(x.branch(), nodes.Activation("abs"))
    first = b.out(x.branch(), nodes.Concatenate(1), others=[y])
    b.out(x.branch(), nodes.Concatenate(axis), others=[y, z])
    assert simplified(b)[-1].inputs == ((first.tail, z.tail) if nested else (x.tail, y.tail, z.tail))
