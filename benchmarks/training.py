"""One training step through `loss.backward()`: eager PyTorch beside `irc.torch.compile`.

python benchmarks/training.py [WORKLOAD ...] [--backends torch native] [--scale 1.3]
"""

import argparse
import statistics
import time

import torch
from workloads import WORKLOADS

import irc

_ROUND_SECONDS = 0.1


def stepper(function, tensors):
    def step():
        for tensor in tensors:
            tensor.grad = None
        function(*tensors).backward()
        return [tensor.grad for tensor in tensors if tensor.requires_grad]

    return step


def seconds_a_step(step):
    time.sleep(0.05)  # Lets the threads of the last engine stop spinning.
    step()
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < _ROUND_SECONDS:
        step()
        calls += 1
    return elapsed / calls


def measure(workload, backends, scale, rounds):
    """The median time of each engine. They take turns, and must agree with eager."""
    arrays = workload.inputs(scale)
    tensors = [torch.tensor(a, requires_grad=i >= workload.data) for i, a in enumerate(arrays)]
    functions = {name: irc.torch.compile(workload.in_torch, backend=name) for name in backends}
    steps = {n: stepper(f, tensors) for n, f in {"eager": workload.in_torch, **functions}.items()}
    expected = steps["eager"]()
    for name, step in steps.items():
        for got, want in zip(step(), expected, strict=True):
            if not (got - want).norm() <= 2e-3 * want.norm():
                raise SystemExit(f"{name} gave a wrong gradient")
    times = [[seconds_a_step(step) for step in steps.values()] for _ in range(rounds)]
    return dict(zip(steps, map(statistics.median, zip(*times))))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--backends", nargs="+", default=["torch", "native"])
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    results = []
    for name in args.workloads:
        results.append(measure(WORKLOADS[name], args.backends, args.scale, args.rounds))
        cells = [f"{engine} {seconds * 1e3:.4g} ms" for engine, seconds in results[-1].items()]
        print(f"{name}: {', '.join(cells)}", flush=True)
    for backend in args.backends:
        mean = statistics.geometric_mean(times["eager"] / times[backend] for times in results)
        print(f"{backend}: {mean:.2f}x eager's speed in the geometric mean")


if __name__ == "__main__":
    main()
