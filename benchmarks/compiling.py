"""Time differentiation itself, beside TorchScript and JAX.

    python benchmarks/compiling.py [--seed 1]

irc and TorchScript read text and print text. JAX traces a function to a jaxpr and prints nothing.
Each timed call gets a new random program. Times are processor seconds, the best of three.
"""

import argparse
import gc
import random
import time

import jax
import torch

import irc

MATRIX = "Float(16, 16, strides=[16, 1], requires_grad=1, device=cpu)"
# What every peer can differentiate: each op's operand count, and the op in JAX.
OPS = {
    "mul": (2, jax.lax.mul),
    "div": (2, jax.lax.div),
    "mm": (2, jax.lax.dot),
    "sin": (1, jax.lax.sin),
    "tanh": (1, jax.lax.tanh),
    "neg": (1, jax.lax.neg),
}


def random_program(size, rng):
    """Step i makes value i + 2, from the value before it and perhaps a recent one."""
    names = rng.choices(list(OPS), k=size)
    return [
        (name, (i + 1, rng.randint(max(i - 8, 0), i))[: OPS[name][0]])
        for i, name in enumerate(names)
    ]


def as_text(program):
    body = (
        f"  %h{i} : {MATRIX} = aten::{name}({', '.join(f'%h{j}' for j in operands)})\n"
        for i, (name, operands) in enumerate(program, 2)
    )
    header = f"graph(%h0 : {MATRIX}, %h1 : {MATRIX}):\n"
    return f"{header}{''.join(body)}  return (%h{len(program) + 1})\n"


def by_irc(program, text):
    gradient = irc.differentiate(irc.parse(text))
    return str(gradient.forward), str(gradient.backward)


def by_torchscript(program, text):
    gradient = torch._C._jit_differentiate(torch._C.parse_ir(text))
    return str(gradient.f), str(gradient.df)


def by_jax(program, text):
    def function(*values):
        values = list(values)
        for name, operands in program:
            values.append(OPS[name][1](*(values[j] for j in operands)))
        return values[-1]

    matrix = jax.ShapeDtypeStruct((16, 16), "float32")
    return jax.make_jaxpr(lambda a, b, seed: jax.vjp(function, a, b)[1](seed))(*[matrix] * 3)


# With the largest size at which each is timed. TorchScript takes quadratic time.
ENGINES = {"irc": (by_irc, 100_000), "JAX": (by_jax, 10_000), "TorchScript": (by_torchscript, 1000)}


def seconds(engine, size, rng):
    program = random_program(size, rng)
    text = as_text(program)
    gc.collect()
    start = time.process_time()
    engine(program, text)
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    rng = random.Random(parser.parse_args().seed)
    for engine, _ in ENGINES.values():
        seconds(engine, 50, rng)  # Loads rules and fills caches.
    gc.freeze()
    print("| Nodes |", " | ".join(ENGINES), "|")
    for size in (100, 1000, 10_000, 100_000):
        cells = [
            f"{min(seconds(engine, size, rng) for _ in range(3)):.3f} s" if size <= most else ""
            for engine, most in ENGINES.values()
        ]
        print(f"| {size:,} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
