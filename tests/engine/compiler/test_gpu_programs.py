"""What the built-in networks become on a large and on a small GPU."""

import pytest

from engine import nodes
from engine.compiler import compile_graph
from engine.kernels.gpu.convolution import Tiled
from tests.gpus import LARGE_GPU, SMALL_GPU, program_of
from tests.operators import RELU, Bench


@pytest.mark.parametrize("fast_math", [False, True])
@pytest.mark.parametrize(("name", "limit"), [("mobilenetv3_large_100", 50), ("efficientnet_b0", 70)])
def test_launches_with_the_preprocessing(name, limit, fast_math):
    assert len(program_of(name, LARGE_GPU, fast_math).kernels) < limit


@pytest.mark.parametrize("name", ["mobilenetv3_large_100", "resnet18", "deit_tiny_patch16_224"])
def test_a_small_gpu_gets_work_groups_that_fit_it(name):
    for kernel in program_of(name, SMALL_GPU, fast_math=True).kernels:
        assert kernel.group_size <= SMALL_GPU.max_group_size and " local" not in kernel.label
        assert kernel.build().sizes["local"] <= SMALL_GPU.local_bytes


def test_only_tensors_between_layers_are_float16():
    b = Bench()
    stream = b.add(b.inner(1, 8, 6, 6), nodes.Convolution(8))
    s = b.add(stream.branch(), nodes.Convolution(16), RELU)
    tap = b.add(s, nodes.Convolution(24)).tail
    b.out(b.add(s, nodes.Convolution(8)), nodes.Eltwise(), others=[stream])
    for kept, expected in (([], [False, True, True, False]), ([tap], [False, True, False, False])):
        program = compile_graph(s.graph, [s.tail, *kept], LARGE_GPU, fast_math=True)
        assert [kernel.target.view.half for kernel in program.kernels if isinstance(kernel, Tiled)] == expected


@pytest.mark.parametrize("fast_math", [False, True])
def test_attentions_memory_grows_with_the_tokens(fast_math):
    def arena(tokens):
        b = Bench()
        q, k, v = b.add(b.inner(1, 96, 1, tokens), nodes.Convolution(192)).split(3)
        graph = b.out(q, nodes.Attention(2), others=[k, v]).graph
        return compile_graph(graph, [q.tail], LARGE_GPU, fast_math=fast_math).arena(64)[1]

    assert arena(3200) <= 4 * arena(800)
