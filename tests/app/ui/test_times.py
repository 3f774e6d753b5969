"""The engineer's work: where the time goes, what it would be without a node, and how two set-ups differ."""

import re
from dataclasses import replace

import numpy as np
import pytest
from PySide6.QtCore import QPoint, Qt

from app.model.node_rows import COLUMNS
from app.model.snapshot import Selection
from engine.profile import RunProfile

Key, CTRL = Qt.Key, Qt.KeyboardModifier.ControlModifier


def test_the_table_adds_up_and_is_grouped_sorted_and_searched(start, red, staged):
    user = start(red, setup=staged)
    panel, profile = user.window.nodes, user.now.profile
    model, header = panel.model, panel.table.horizontalHeader()

    def cells(column, stages=False):
        places = [place for place, row in enumerate(model.rows) if (row.step is None) == stages]
        return [model.index(place, COLUMNS.index(column)).data() for place in places]

    assert cells("Node", stages=True) == [name or "other" for name in profile.stages()]
    assert cells("Node") == [s.name for s in profile]
    nodes, _, total = map(float, re.findall(r"-?\d+\.\d+", panel.total.text()))
    assert (nodes, total) == pytest.approx((profile.ms.sum(), profile.total_ms), abs=5e-4)
    run = user.now.result.answer
    assert 0 < run.ms.sum() <= run.total_ms  # The steps are timed by the cycle counter, the whole by the wall clock.
    for stages in (False, True):
        assert sum(map(float, cells("ms", stages))) == pytest.approx(nodes, abs=5e-4 * len(profile))
    head = cells("Node").index("conv_head")
    assert (cells("Type")[head], cells("Output")[head]) == ("Convolution", "1\u00d71024\u00d71\u00d71")
    assert "act2" in cells("Fused in")[head] and cells("Kernel")[head] == profile.steps[head].kernel
    assert float(cells("GFLOP/s")[head]) == pytest.approx(profile.nodes[head].gflops, abs=0.06)

    user.click_row("stem", stage=True)
    panel.table.doubleClicked.emit(panel.table.currentIndex())
    assert "conv_stem" not in cells("Node")
    user.click(panel.grouped)
    heading = QPoint(header.sectionViewportPosition(1) + 20, 8)
    for order in (sorted(profile.ms, reverse=True), sorted(profile.ms), list(profile.ms)):
        user.click(header.viewport(), heading)
        assert [row.ms for row in model.rows] == order

    user.press(Key.Key_F, CTRL)
    user.qtbot.keyClicks(panel.search, "BLOCKS.1 conv_dw")  # Its space and digit are not the window's keys.
    assert cells("Node") and all(name.startswith("blocks.1.") for name in cells("Node"))
    assert user.now.request.heat is None


def test_the_overhead_is_what_the_rows_leave_of_the_total(start, red):
    user = start(red)
    steps, ms = user.now.profile.steps, np.zeros(len(user.now.profile))
    ms[:2] = 1.25, 0.5
    user.state.snapshot = replace(user.now, profile=RunProfile(steps, ms, 2.0))
    user.window.nodes.refresh()
    assert user.window.nodes.total.text() == "Nodes 1.750 + overhead 0.250 = 2.000 ms"


def test_a_node_selected_in_the_strip_table_or_graph_is_selected_in_all(start, red):
    user = start(red)
    window, steps = user.window, user.now.profile.steps
    graph, table = window.graph.view, window.nodes

    def in_table():
        return table.model.rows[table.table.currentIndex().row()].name

    slowest = int(user.now.profile.ms.argmax())
    user.click(user.view, user.step_spot(slowest))
    assert in_table() == steps[slowest].name and user.now.selected_steps() == [slowest]
    assert steps[slowest].name in user.view.hint_at(user.step_spot(slowest))

    user.click_row(steps[-1].name)
    user.press(Key.Key_2, CTRL)
    box = graph.box_of(len(steps) - 1)
    assert graph.viewport().rect().contains(box.toRect())
    wake = user.screen(graph.viewport())[int(box.center().y()), int(box.left()) - 3]
    assert wake[2] > wake[0] + 80
    assert any(len(level.boxes) + len(level.wires) > 1 for level in graph.levels)

    user.click(graph.viewport(), graph.box_of(len(steps) - 2).center())
    user.press(Key.Key_Up)
    user.press(Key.Key_1, CTRL)
    assert user.now.selection == Selection(steps[-3].name) and in_table() == steps[-3].name


def test_a_dummy_for_a_stage_or_a_node_marks_predictions_until_it_is_undone(start, red, staged):
    user = start(red, setup=staged)
    before, banner = user.now.result.top, user.window.dummy
    assert not user.commands.dummy.isEnabled()
    user.click_row("blocks.2", stage=True)
    user.press(Key.Key_D, CTRL)
    steps = user.settle().network.info.steps
    assert {step.type for step in steps if step.stage == "blocks.2"} <= {"Dummy"}
    assert "Meaningless" in user.verdict and re.search(r"Without blocks\.2, .* ms instead of .* ms", banner.text.text())
    user.click_row("conv_stem")
    user.commands.dummy.trigger()
    assert user.settle().network.info.nodes["conv_stem"].type == "Dummy" and "instead of" in banner.text.text()
    user.click(banner.undo)
    assert user.settle().top == before and "Meaningless" not in user.verdict and not banner.isVisible()


def test_two_setups_are_compared_on_one_frame(start, stream, staged):
    user = start(stream.url)
    panel = user.window.comparison
    user.press(Key.Key_5, CTRL)
    assert panel.other.setup.fast_math
    user.click(panel.button)
    first = user.wait(lambda: panel.comparison)
    assert user.now.source.paused and [card.top[0][0].text() for card in panel.cards] == ["green", "green"]
    assert panel.table.topLevelItemCount() == len(first.nodes) > 3 and max(n.relative for n in first.nodes) < 0.01
    assert panel.table.topLevelItem(0).text(0) == first.nodes[0].name
    panel.table.sortByColumn(1, Qt.SortOrder.DescendingOrder)
    slowest = max(first.nodes, key=lambda node: node.first_ms)
    user.click(panel.table.viewport(), panel.table.visualItemRect(panel.table.topLevelItem(0)).center())
    assert user.now.selection == Selection(slowest.name)

    panel.other.chosen.emit(staged)
    user.click(panel.button)
    user.wait(lambda: panel.comparison is not first)
    assert panel.table.topLevelItemCount() == 0 and "Different networks" in panel.verdict.text()
    assert panel.cards[1].top[0][0].text() == panel.comparison.second.top[0].label != "green"
