import random
from itertools import pairwise

from app.model.graph_layout import BOX_WIDTH, lay_out


def test_every_edge_arrives_and_no_wire_runs_through_a_box():
    chance = random.Random(0)
    edges = [set(chance.sample(range(max(n - 9, 0), n), min(n, chance.randint(1, 3)))) for n in range(300)]
    levels, above = lay_out(edges), {}
    assert sorted(step for level in levels for step in level.boxes) == list(range(300))
    for level in levels:
        for step, middle in level.boxes.items():
            assert {source for _, end, source in level.links if end == middle} == edges[step]
        assert all(start == above[source] for start, _, source in level.links)
        assert all(b - a > BOX_WIDTH for a, b in pairwise(sorted(level.boxes.values())))
        assert all(wire > max(level.boxes.values()) + BOX_WIDTH / 2 for wire in level.wires.values())
        above = level.boxes | level.wires


def test_a_residual_block_keeps_its_trunk_straight():
    levels = lay_out([set(), {0}, {0}, {2}, {3}, {4, 1}])
    assert {levels[depth].boxes[step] for depth, step in enumerate((0, 2, 3, 4, 5))} == {BOX_WIDTH / 2}
    assert levels[2].wires == levels[3].wires == {1: levels[1].boxes[1]}
