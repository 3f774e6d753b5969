import numpy as np

from engine import Options, Session, Stream, nodes
from tests.cpu_harness import instruction_set, schedule


def test_one_very_large_token_costs_the_others_no_precision():
    random = np.random.default_rng(0)
    x, weight = (
        random.standard_normal((1, 1027, 1, 9), np.float32),
        random.standard_normal((24, 1027, 1, 1), np.float32),
    )
    x[..., 4] *= 1000
    s = Stream().input(x.shape, "x").add(nodes.Convolution(24), "fc", weight=weight).output("y")
    with (
        instruction_set("AVX-512 tiles"),
        schedule(lambda candidates: candidates[0]),
        Session(s.graph, Options(fast_math=True)) as session,
    ):
        found = session.compute({"x": x})["y"][0, :, 0]
    expected = weight[:, :, 0, 0] @ x[0, :, 0]
    assert [row.dtype for row in session.profile if row.name == "fc"] == ["S16"]
    assert (np.abs(found - expected).max(0) < 2e-3 * np.abs(expected).max(0)).all()
