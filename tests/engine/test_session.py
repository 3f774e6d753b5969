"""A session gives the right answer or an error, whatever is done to it."""

import ctypes
import gc
import os
import platform
import signal
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

from engine import EngineError, GraphError, InputError, Options, Session, Stream, nodes
from engine.backends.cpu import jit
from engine.weights import Weight
from tests.operators import RELU, TOLERANCES, Bench, assert_close
from tests.targets import TARGETS

ROOT = Path(__file__).resolve().parents[2]


def network(side=12):
    b = Bench()
    s = b.add(b.input(1, 8, side, side), nodes.Convolution(32, 3, 1, 1, bias=True), RELU)
    b.add(s, nodes.DepthwiseConvolution(3, 1, 1), nodes.Convolution(32, 3, 1, 1), RELU, nodes.Convolution(5))
    return s.output().graph, b.feeds["in0"]


def answer(graph, x):
    with Session(graph, Options("reference")) as oracle:
        return oracle.compute({"in0": x})["output"]


GRAPH, X = network()
Y = answer(GRAPH, X)


def check(session, x=X, y=Y):
    assert_close(session.compute({"in0": x})["output"], y, TOLERANCES["float32"])


@pytest.fixture(params=TARGETS)
def options(request):
    return Options(request.param, threads=3)


@pytest.fixture
def session(options):
    with Session(GRAPH, options) as opened:
        yield opened


def test_wrong_inputs_are_refused_and_do_no_harm(session):
    swapped = X.astype(X.dtype.newbyteorder())
    for x in (X.astype(float), X.astype(np.int32), swapped, X[0], X[..., 1:], X.tolist(), None, X.astype(object)):
        with pytest.raises(InputError, match="input 'in0' must be"):
            session.compute({"in0": x})
    for feeds in ({}, {"other": X}, {"in0": X, "output": Y}):
        with pytest.raises(InputError, match="takes the inputs"):
            session.compute(feeds)
    check(session)


def test_an_input_may_lie_in_memory_in_any_way(session):
    odd = np.frombuffer(b"." + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    assert not odd.flags.aligned and not odd.flags.writeable
    for x in (odd, np.asfortranarray(X), np.flip(np.array(np.flip(X))), X.repeat(2, 3)[..., ::2]):
        check(session, x)
    same = np.broadcast_to(X[:, :1], X.shape)
    check(session, same, answer(GRAPH, same))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("masked", [False, True])
def test_a_value_that_is_not_finite_is_refused(session, value, masked):
    x = X.copy()
    x[0, -1, -1, -1] = value
    with pytest.raises(InputError, match="NaN or infinity"):
        session.compute({"in0": np.ma.masked_invalid(x) if masked else x})
    check(session)


def test_a_refused_call_leaves_nothing_of_its_inputs_behind(options):
    b = Bench()
    b.add(b.input(4, 4), nodes.Eltwise("add"), others=[b.input(4, 4)]).output()
    first, second = b.feeds.values()
    with Session(b.root.graph, options) as session:
        with pytest.raises(InputError, match="'in1' holds NaN"):
            session.compute({"in0": first, "in1": second * np.nan})
        assert_close(
            session.compute({"in0": second.T, "in1": second})["output"], second.T + second, TOLERANCES["float32"]
        )


def test_results_and_inputs_stay_the_callers(options):
    s = Stream().input((3,)).output("same").add(RELU, "relu").output()
    x = np.array([-1, 2, 3], np.float32)
    with Session(s.graph, options) as session:
        first = session.compute({"input": x})
        x[:] = 7
        assert session.read("same").tolist() == [-1, 2, 3]
        session.compute({"input": x})["output"][:] = 0
        assert session.read("output").tolist() == x.tolist() == [7, 7, 7]
    assert first["output"].tolist() == [0, 2, 3]


def test_threads_share_one_session(session):
    inputs = [X * np.float32(i + 1) for i in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(lambda x, y: [check(session, x, y) for _ in range(50)], inputs, [answer(GRAPH, x) for x in inputs])
        )


def test_threads_build_and_run_their_own_sessions(options, tmp_path, monkeypatch):
    def work(side):
        graph, x = network(side)
        with Session(graph, options) as session:
            for _ in range(10):
                check(session, x, answer(graph, x))

    monkeypatch.setenv("NODELENS_CACHE", str(tmp_path))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, [5, 5, 6]))


def test_closing_while_another_thread_runs(session):
    def work():
        while True:
            check(session)
            started.set()
            time.sleep(0)

    started = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(work)
        assert started.wait(60)
        session.close()
        with pytest.raises(EngineError, match="is closed"):
            running.result(60)
    session.close()
    with pytest.raises(EngineError, match="is closed"):
        session.read("output")


@pytest.mark.parametrize("threads", [7, 64, 256])
def test_more_threads_than_cores(threads):
    with Session(GRAPH, Options("cpu", threads=threads)) as session:
        for _ in range(10):
            check(session)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_is_refused_and_can_load_its_own(session):
    check(session)
    with session.turn(), warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        status = 1
        try:
            signal.alarm(60)
            with pytest.raises(EngineError, match="forked child"):
                check(session)
            session.close()
            with Session(GRAPH, Options("cpu", threads=2)) as own:
                check(own)
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    check(session)


def interrupt_often(target, times):
    """Ctrl+C at random moments, on arrays and on pictures. After each, the session must still be right."""
    b, random = Bench(), np.random.default_rng(0)
    s = b.root.branch().picture(nodes.Framing(24, 24, policy="nearest"), nodes.Normalize())
    graph = b.add(s, nodes.Convolution(32, 3), RELU, nodes.Convolution(32, 3), nodes.Convolution(4)).output().graph
    small, large = (random.integers(0, 256, (side, side, 3), np.uint8) for side in (9, 90))
    x = random.standard_normal((1, 3, 24, 24), np.float32)
    feeds = [{"picture": large}, {"picture": small}, {"normalize": -x}, {"normalize": np.asfortranarray(x)}]
    with Session(graph, Options("reference")) as oracle:
        expected = [oracle.compute(fed)["output"] for fed in feeds]
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    with Session(graph, Options(target, threads=3)) as session:
        for turn in range(times):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 5e-4))
                while True:
                    session.compute(feeds[random.integers(3)])
            except KeyboardInterrupt:
                assert_close(session.compute(feeds[turn % 4])["output"], expected[turn % 4], TOLERANCES["float32"])


def in_a_child(code, timeout=120):
    script = f"from tests.engine.test_session import *; {code}"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True, timeout=timeout)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
@pytest.mark.parametrize("times", [600, pytest.param(20_000, marks=pytest.mark.slow)])
def test_ctrl_c_in_mid_run(options, times):
    in_a_child(f"interrupt_often({options.target!r}, {times})", timeout=60 + times / 20)


def test_python_ends_with_a_session_open_and_in_use(options):
    opened = f"s = Session(GRAPH, Options({options.target!r}, threads=3)); check(s);"
    in_a_child(opened + "threading.Thread(target=lambda: [check(s) for _ in iter(int, 1)], daemon=True).start()")


@pytest.mark.parametrize("closed", [True, False], ids=["closed", "dropped"])
def test_no_thread_memory_or_file_is_left(options, closed):
    b, process = Bench(), psutil.Process()
    b.out(b.input(1, 16, 256, 256), RELU, nodes.Convolution(16, 3))

    def cycle():
        session = Session(b.root.graph, options)
        session.compute(b.feeds)
        if closed:
            session.close()
            kept.append(session)
        del session
        gc.collect()
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)  # It keeps tens of freed megabytes resident.
        return process.memory_info().rss, threading.active_count(), len(process.open_files())

    kept = []
    usage = [cycle() for _ in range(12)]
    assert usage[-1][1:] == usage[1][1:]
    assert usage[-1][0] - usage[3][0] < 16 * 2**20, "each session holds over 8 MiB"
    assert not [thread for thread in threading.enumerate() if thread.name == "engine"]


def test_a_cancelled_build_leaves_no_thread(options):
    def cancel(task, done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Session(GRAPH, options, progress=cancel)
    assert not [thread for thread in threading.enumerate() if thread.name == "engine"]


@pytest.mark.parametrize("kind", ["tensors", "weights"])
@pytest.mark.parametrize("target", TARGETS)
def test_too_much_memory_is_refused_before_any_work(target, kind, monkeypatch):
    def unread(name):
        return Weight((2**14, 2**14), name, lambda: pytest.fail("a weight was read"))

    s = Stream(weights=unread).input((1, 2**14) if kind == "weights" else (1, 64, 2048, 2048))
    for i in range(5):
        s.add(nodes.FullyConnected(2**14, bias=False) if kind == "weights" else RELU).output(f"out{i}")
    monkeypatch.delattr(jit, "compile_object")
    with pytest.raises(GraphError, match=f"its {kind} need .* over the limit of 4 GiB"):
        Session(s.graph, Options(target))
