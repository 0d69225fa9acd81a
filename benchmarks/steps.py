"""Time one forward and backward step of irc beside PyTorch and JAX, in one run.

    python benchmarks/steps.py [WORKLOAD ...] [--backend native] [--scale 1.3] [--peers eager jax]

Each engine runs in a process of its own, so that thread pools do not fight, and the engines
take turns over several rounds. Every engine's gradients are checked against eager PyTorch.
The last line is the geometric mean of (fastest peer's time / irc's time).

It needs JAX, and Inductor needs a C++ compiler.
"""

from __future__ import annotations

import argparse
import json
import math
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

PEERS = ["eager", "torchscript", "inductor", "jax"]
ROUNDS = 5
ROUND_SECONDS = 0.1


def build_step(engine: str, name: str, scale: float) -> Callable[[], Any]:
    import jax
    import torch
    from workloads import WORKLOADS

    workload = WORKLOADS[name]
    arrays = workload.inputs(scale)
    if engine == "jax":
        positions = tuple(range(workload.data, len(arrays)))
        jitted = jax.jit(jax.value_and_grad(workload.in_jax, positions))
        on_device = jax.device_put(arrays)
        return lambda: jax.block_until_ready(jitted(*on_device))[1]
    if engine in PEERS:
        wrap = {"torchscript": torch.jit.script, "inductor": torch.compile}.get(engine, lambda f: f)
        program = wrap(workload.in_torch)
        tensors = [torch.tensor(a, requires_grad=i >= workload.data) for i, a in enumerate(arrays)]
        return lambda: torch.autograd.grad(program(*tensors), tensors[workload.data :])

    import irc

    graph = torch.jit.script(workload.in_torch).inlined_graph
    wrt = [value.debugName() for value in graph.inputs()][workload.data :]
    gradient = irc.differentiate(irc.parse(str(graph)), wrt=wrt)
    joint = irc.compile(gradient.joint, backend=engine)
    order = [1 + json.loads(gradient.to_json())["grads"].index(name) for name in wrt]
    seed = np.ones((), "float32")

    def step() -> list[np.ndarray]:
        results = joint(*arrays, seed)
        return [results[i] for i in order]

    return step


def serve(pipe: Connection, engine: str) -> None:
    while request := pipe.recv():
        if request == "time":
            calls, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < ROUND_SECONDS:
                step()  # noqa: F821
                calls += 1
            pipe.send(elapsed / calls)
            continue
        try:
            import jax  # noqa: F401  Imports are not part of the time to the first result.
            import torch  # noqa: F401

            start = time.perf_counter()
            step = build_step(engine, *request)
            step()
            first = time.perf_counter() - start
            grads = [step() for _ in range(5)][-1]
            pipe.send((first, [np.array(g) for g in grads]))
        except Exception as error:
            pipe.send((math.nan, f"{type(error).__name__}: {error}"[:120]))


def measure(pipes: dict[str, Connection], name: str, scale: float) -> dict[str, float]:
    """Seconds a step for each engine that gets the gradients right."""
    from workloads import WORKLOADS

    built = {}
    for engine, pipe in pipes.items():
        if engine == "inductor" and WORKLOADS[name].loops:
            continue  # It unrolls the loop and compiles for minutes.
        pipe.send((name, scale))
        built[engine] = pipe.recv()
    rounds: dict[str, list[float]] = {}
    for engine, (_, grads) in built.items():
        if isinstance(grads, str):
            print(f"  {engine} failed: {grads}")
        elif all(map(agrees, grads, built["eager"][1])):
            rounds[engine] = []
        else:
            print(f"  {engine} gave wrong gradients")
    for _ in range(ROUNDS):
        for engine, times in rounds.items():
            time.sleep(0.15)  # Lets the last engine's threads stop spinning.
            pipes[engine].send("time")
            times.append(pipes[engine].recv())
    medians = {engine: statistics.median(times) for engine, times in rounds.items()}
    cells = [f"{e} {t * 1e3:.4g} ms (first {built[e][0]:.2f} s)" for e, t in medians.items()]
    print(f"{name}: " + ", ".join(cells), flush=True)
    return medians


def agrees(got: np.ndarray, want: np.ndarray) -> bool:
    return got.shape == want.shape and np.linalg.norm(got - want) <= 2e-3 * np.linalg.norm(want)


def main() -> int:
    from workloads import WORKLOADS

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--backend", default="native")
    parser.add_argument("--peers", nargs="+", default=PEERS, choices=PEERS)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--at-least", type=float, default=0.0, help="fail below this mean")
    args = parser.parse_args()

    context = multiprocessing.get_context("spawn")
    pipes = {}
    for engine in dict.fromkeys(["eager", *args.peers, args.backend]):
        pipes[engine], far_end = context.Pipe()
        context.Process(target=serve, args=(far_end, engine)).start()
        far_end.close()
    ratios = {}
    try:
        for name in args.workloads:
            times = measure(pipes, name, args.scale)
            own = times.pop(args.backend, math.inf)
            ratios[name] = min(times.values()) / own
    finally:
        for pipe in pipes.values():
            pipe.send(None)
    mean = math.prod(ratios.values()) ** (1 / len(ratios))
    print(f"{mean:.2f}x the fastest peer: " + " ".join(f"{n} {r:.2f}" for n, r in ratios.items()))
    return int(mean == 0 or mean < args.at_least)


if __name__ == "__main__":
    sys.exit(main())
