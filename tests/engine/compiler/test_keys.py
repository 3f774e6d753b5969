"""Tuner files hold these keys and parameters, so a change to them would lose what users have tuned."""

from engine import nodes
from engine.compiler import compile_graph
from engine.kernels.common.machine import Machine
from tests.gpus import LARGE_GPU
from tests.operators import RELU, Bench


def first_candidates(machine, fast_math):
    b, found = Bench(), {}
    s = b.add(b.inner(1, 16, 12, 12), nodes.Convolution(32, 3), RELU, nodes.Pooling("max", 2))
    b.out(s, nodes.Softmax(1))

    def select(key, candidates):
        found[key] = candidates[0].schedule
        assert len({str(candidate.schedule) for candidate in candidates}) == len(candidates)
        return candidates[0].make()

    compile_graph(s.graph, [node.name for node in s.graph.outputs], machine, fast_math=fast_math, select=select)
    return {key: list(schedule) for key, schedule in found.items()}


CONV = (
    "conv src=1x16x12x12:2304x1x192x16 dst=1x32x10x10 groups=1 h=k3s1d1p0,0 w=k3s1d1p0,0 a={0} b={0} pre=none post=relu"
)
POOL = "window max src=1x32x10x10:3200x1x320x32 dst=1x32x5x5 h=k2s2d1p0,0 w=k2s2d1p0,0 post=none"


def test_on_a_cpu():
    assert first_candidates(Machine(8, 16, 2, fast_type="int16"), False) == {
        f"cpu2 {CONV.format('float32')}": ["algorithm", "precision", "band", "pixels", "vectors"],
        f"cpu2 {POOL}": ["algorithm", "band"],
    }


def test_on_a_gpu():
    tile = ["pixels", "vectors", "group_m", "group_n", "split_k", "steps", "staged", "split_taps", "matrix"]
    fused = POOL.replace("1x32x10x10:3200x1x320x32", f"({CONV.format('float16')})")
    softmax = "softmax src=1x32x5x5:800x1x160x32 dst=1x32x5x5:800x1x160x32 axes=1 post=none"
    assert first_candidates(LARGE_GPU, True) == {
        f"gpu-matrix {fused}": ["algorithm", "precision", *tile, "patch_h", "patch_w"],
        f"gpu-matrix {softmax}": ["algorithm", "lines", "split_k"],
    }
