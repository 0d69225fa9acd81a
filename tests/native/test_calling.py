"""Calls into native code: arguments, variants, threads, signals and memory."""

import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from typing import Optional

import numpy as np
import pytest
import torch
from support.engines import assert_same
from support.native import native, run, unary

import irc
from irc.runtime.calling import MOST_SIGNATURES
from irc.runtime.native import backend


def centered(x):
    return (x - x.mean(0)).exp()


def expected(x):
    return np.exp(x - x.mean(0))


def test_arguments_of_any_layout():
    function, x = native(centered), np.random.default_rng(0).normal(size=(6, 6))
    unaligned = np.frombuffer(b"\0" + x.tobytes(), offset=1).reshape(6, 6)
    for given in (x, x.T, x[::-1], x.astype("f4"), x[:4], pickle.loads(pickle.dumps(x)), unaligned):
        np.testing.assert_allclose(function(given)[0], expected(given), rtol=1e-5)
    assert not function.fallbacks


def test_results_belong_to_the_caller_in_concurrent_calls():
    function = native(centered)
    inputs = list(np.random.default_rng(0).normal(size=(60, 400, 100)))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(function, inputs))
    for x, (result,) in zip(inputs, results):
        np.testing.assert_allclose(result, expected(x))


@pytest.fixture
def compilations(monkeypatch):
    made, compile_graph = [], backend.compile_graph
    monkeypatch.setattr(backend, "compile_graph", lambda *a: made.append(1) or compile_graph(*a))
    return made


def test_the_cache_is_bounded(compilations):
    function = unary("neg")
    for size in (0, 1, 0, *range(2, MOST_SIGNATURES + 2), 0):
        assert function(np.ones(size))[0].tolist() == [-1] * size
    assert len(compilations) == MOST_SIGNATURES + 3


def test_changing_numbers_do_not_compile_again(compilations):
    def scaled(x, step: int, rate: float):
        return x * rate / (step + 1)

    function = native(scaled)
    for step in range(40):
        assert function(np.ones(1), step, step / 2) == (step / 2 / (step + 1),)
    assert len(compilations) == 5


def test_the_latest_code_serves_only_its_own_numbers():
    def part(x, count: int, rate: float, scale: Optional[float], negate: bool):  # noqa: UP045
        return x[:count] * (-rate if negate else rate) * (1.0 if scale is None else scale)

    function, x = native(part), torch.arange(4.0)
    calls = [(2, 0.5, None, False), (2, 3.0, None, False), (3, 3.0, None, False)]
    calls += [(3, 3, None, False), (3, 3.0, 2.0, False), (3, 3.0, 2.0, True)]
    for args in calls * 2:
        assert_same(run(function, x, *args), [part(x, *args)])
    with pytest.raises(irc.Error, match="'count"):
        function(x.numpy(), 3.0, 3.0, 2.0, True)


@pytest.mark.parametrize("threads", [3, 8])
def test_every_kernel_can_be_shared_among_threads(threads):
    """The count is fixed on import, so it takes a process. There, no work is too small to share."""
    script = f"""if True:
        from test_arithmetic import *
        from test_calling import test_results_belong_to_the_caller_in_concurrent_calls
        from irc.runtime.native.scheduling import tiling, transposes
        fusion._PARALLEL_WORK = tiling._PARALLEL_WORK = transposes._PARALLEL_SIZE = 1
        for seed in range({threads}0, {threads}0 + 6):
            test_random_tensor_programs(seed)
        test_matmul((33, 2053), (2053, 70))
        test_convolution(F.conv2d, (3, 20, 17, 19), (24, 20, 3, 3), {{"padding": 1}})
        test_results_belong_to_the_caller_in_concurrent_calls()"""
    environment = os.environ | {
        "OMP_NUM_THREADS": str(threads),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_a_process_can_fork_and_exit_while_workers_run():
    script = """if True:
        import os, irc, numpy as np
        text = "graph(%x : Tensor):\\n  %y : Tensor = aten::exp(%x)\\n  return (%y)"
        function, x = irc.compile(irc.parse(text), "native"), np.zeros(1 << 20)
        function(x)
        if os.fork():
            os.wait()
        print(function(x)[0].sum(), flush=True)"""
    environment = os.environ | {"OMP_NUM_THREADS": "3"}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, timeout=120
    )
    assert (done.returncode, done.stdout.split()) == (0, [b"1048576.0"] * 2)


def forever(x):
    while bool(x.sum() > 0):
        x = x.sin() + 1
    return x


def forever_in_numpy(x):
    while bool(x.sum() > 0):
        x = x.lgamma().abs() + 1
    return x


@pytest.mark.parametrize("size", [1, 300_000])
@pytest.mark.parametrize("program", [forever, forever_in_numpy])
def test_ctrl_c_stops_an_endless_loop(program, size):
    function, x = native(program), np.ones(size)
    function(-x)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
        function(x)
    np.testing.assert_array_equal(function(-x)[0], -x)


def test_the_arena_is_given_back():
    def spread(x):
        outer = (x[:, None] * x).sin()
        return (outer - outer.mean()).abs().sum()

    def megabytes():
        return tracemalloc.get_traced_memory()[0] >> 20

    function = native(spread)
    tracemalloc.start()
    try:
        function(np.ones(4000))
        assert megabytes() > 100
        for _ in range(300):
            function(np.ones(3))
        assert megabytes() < 20
        function(np.ones(4000))
        del function
        gc.collect()
        assert megabytes() < 20
    finally:
        tracemalloc.stop()
