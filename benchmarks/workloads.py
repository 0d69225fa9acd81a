"""Training workloads for speed comparisons, each written for PyTorch and for JAX.

Each returns a scalar loss. Gradients are taken for every float argument but the data,
which comes first. `scale` stretches the sizes, so that nothing is tuned to one shape.
"""

# No `from __future__ import annotations`: TorchScript reads these annotations.
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Workload:
    in_torch: Callable[..., Tensor]
    in_jax: Callable[..., Any]
    shapes: Callable[[Callable[[int], int]], list[tuple[int, ...]]]
    data: int  # How many leading arguments take no gradient.
    loops: bool = False  # Inductor would unroll it, and compile for minutes.

    def inputs(self, scale: float) -> list[np.ndarray]:
        random = np.random.default_rng(0)
        shapes = self.shapes(lambda size: max(1, round(size * scale)))
        return [
            (random.standard_normal(s) / (1 if i < self.data else s[-1] ** 0.5)).astype("float32")
            for i, s in enumerate(shapes)
        ]


def small_mean(x: Tensor, w: Tensor) -> Tensor:
    return (x * w).mean(1).pow(2).mean()


def small_mean_jax(x, w):
    return ((x * w).mean(1) ** 2).mean()


def pendulum(pushes: Tensor, angle: Tensor, speed: Tensor, drag: Tensor) -> Tensor:
    for t in range(pushes.size(0)):
        speed = speed + 0.01 * (pushes[t] - torch.sin(angle) - drag * drag * speed)
        if bool(speed.pow(2).mean() > 0.25):
            speed = speed * 0.9
        angle = angle + 0.01 * speed
    return angle.pow(2).sum()


def pendulum_jax(pushes, angle, speed, drag):
    def step(state, push):
        angle, speed = state
        speed = speed + 0.01 * (push - jnp.sin(angle) - drag * drag * speed)
        speed = jnp.where((speed**2).mean() > 0.25, speed * 0.9, speed)
        return (angle + 0.01 * speed, speed), None

    return (jax.lax.scan(step, (angle, speed), pushes)[0][0] ** 2).sum()


def lstm(xs: Tensor, w_in: Tensor, w_state: Tensor, bias: Tensor) -> Tensor:
    h = xs.new_zeros([xs.size(1), w_state.size(1)])
    c = torch.zeros_like(h)
    outputs = []
    for t in range(xs.size(0)):
        i, f, g, o = (xs[t].mm(w_in.t()) + h.mm(w_state.t()) + bias).chunk(4, 1)
        c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
        h = torch.sigmoid(o) * torch.tanh(c)
        outputs.append(h)
    return torch.stack(outputs).pow(2).mean()


def lstm_jax(xs, w_in, w_state, bias):
    def step(state, x):
        h, c = state
        i, f, g, o = jnp.split(x @ w_in.T + h @ w_state.T + bias, 4, 1)
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    zeros = jnp.zeros((xs.shape[1], w_state.shape[1]))
    return (jax.lax.scan(step, (zeros, zeros), xs)[1] ** 2).mean()


def lstm_shapes(steps: int, batch: int, width: int) -> list[tuple[int, ...]]:
    return [(steps, batch, width), (4 * width, width), (4 * width, width), (4 * width,)]


def gelu_norm(target: Tensor, x: Tensor, bias: Tensor, gain: Tensor) -> Tensor:
    y = x + F.gelu(x + bias)
    return (F.layer_norm(y, [y.size(1)], gain, bias) * target).mean()


def norm_jax(y):
    return (y - y.mean(-1, keepdims=True)) * jax.lax.rsqrt(y.var(-1, keepdims=True) + 1e-5)


def gelu_norm_jax(target, x, bias, gain):
    y = x + jax.nn.gelu(x + bias, approximate=False)
    return ((norm_jax(y) * gain + bias) * target).mean()


def pair_energy(charges: Tensor, positions: Tensor) -> Tensor:
    r = ((positions[:, None] - positions[None]).pow(2).sum(2) + 0.1).sqrt()
    return (charges[:, None] * charges[None] * torch.exp(-r) / r).mean()


def pair_energy_jax(charges, positions):
    r = jnp.sqrt(((positions[:, None] - positions[None]) ** 2).sum(2) + 0.1)
    return (charges[:, None] * charges[None] * jnp.exp(-r) / r).mean()


def bert_layer(x: Tensor, qkv: Tensor, out: Tensor, up: Tensor, down: Tensor) -> Tensor:
    batch, length, width = x.size()
    q, k, v = F.linear(x, qkv).view(batch, length, 3, -1, 64).permute(2, 0, 3, 1, 4).unbind(0)
    mixed = torch.softmax(q @ k.transpose(2, 3) / 8.0, 3) @ v
    y = F.layer_norm(x + F.linear(mixed.transpose(1, 2).reshape(x.size()), out), [width])
    return (F.layer_norm(y + F.linear(F.gelu(F.linear(y, up)), down), [width]) * x).mean()


def bert_layer_jax(x, qkv, out, up, down):
    q, k, v = (x @ qkv.T).reshape(*x.shape[:2], 3, -1, 64).transpose(2, 0, 3, 1, 4)
    mixed = jax.nn.softmax(q @ k.swapaxes(2, 3) / 8.0, 3) @ v
    y = norm_jax(x + mixed.swapaxes(1, 2).reshape(x.shape) @ out.T)
    return (norm_jax(y + jax.nn.gelu(y @ up.T, approximate=False) @ down.T) * x).mean()


def resnet_block(x: Tensor, first: Tensor, second: Tensor) -> Tensor:
    y = F.batch_norm(F.conv2d(x, first, padding=1), None, None, training=True).relu()
    y = F.batch_norm(F.conv2d(y, second, padding=1), None, None, training=True)
    return (x + y).relu().pow(2).mean()


def resnet_block_jax(x, first, second):
    def layer(y, weight):
        y = jax.lax.conv(y, weight, (1, 1), "SAME")
        mean, variance = y.mean((0, 2, 3), keepdims=True), y.var((0, 2, 3), keepdims=True)
        return (y - mean) * jax.lax.rsqrt(variance + 1e-5)

    return (jax.nn.relu(x + layer(jax.nn.relu(layer(x, first)), second)) ** 2).mean()


def as_indices(noise: Tensor, count: int) -> Tensor:
    return (noise.abs() * 65536.0).long() % count


def as_indices_jax(noise, count):
    return (jnp.abs(noise) * 65536.0).astype(int) % count


def word_model(noise: Tensor, table: Tensor, hidden: Tensor, head: Tensor) -> Tensor:
    words = as_indices(noise, table.size(0))
    context = F.embedding(words[:, 1:], table).flatten(1)
    return F.cross_entropy(F.linear(torch.tanh(F.linear(context, hidden)), head), words[:, 0])


def word_model_jax(noise, table, hidden, head):
    words = as_indices_jax(noise, len(table))
    logits = jnp.tanh(table[words[:, 1:]].reshape(len(words), -1) @ hidden.T) @ head.T
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), words[:, :1], 1).mean()


def graph_net(noise: Tensor, nodes: Tensor, weight: Tensor) -> Tensor:
    source, target = as_indices(noise, nodes.size(0)).unbind(0)
    messages = nodes[source] * torch.sigmoid(nodes[source] - nodes[target])
    gathered = torch.zeros_like(nodes).index_add(0, target, messages)
    return F.softplus(gathered @ weight).mean()


def graph_net_jax(noise, nodes, weight):
    source, target = as_indices_jax(noise, len(nodes))
    messages = nodes[source] * jax.nn.sigmoid(nodes[source] - nodes[target])
    return jax.nn.softplus(jnp.zeros_like(nodes).at[target].add(messages) @ weight).mean()


def sinkhorn(targets: Tensor, points: Tensor) -> Tensor:
    cost = (points[:, None] - targets[None]).pow(2).sum(2)
    rows, columns = torch.zeros_like(cost[:, 0]), torch.zeros_like(cost[0])
    for _ in range(20):
        rows = -torch.logsumexp(columns[None] - cost, 1)
        columns = -torch.logsumexp(rows[:, None] - cost, 0)
    return (torch.exp(rows[:, None] + columns[None] - cost) * cost).sum()


def sinkhorn_jax(targets, points):
    cost = ((points[:, None] - targets[None]) ** 2).sum(2)

    def step(state, _):
        rows = -jax.nn.logsumexp(state[1][None] - cost, 1)
        return (rows, -jax.nn.logsumexp(rows[:, None] - cost, 0)), None

    start = jnp.zeros_like(cost[:, 0]), jnp.zeros_like(cost[0])
    rows, columns = jax.lax.scan(step, start, length=20)[0]
    return (jnp.exp(rows[:, None] + columns[None] - cost) * cost).sum()


def heat_flow(heat: Tensor, conductance: Tensor) -> Tensor:
    for _ in range(50):
        wide = F.pad(heat, [1, 1, 1, 1])
        around = wide[2:, 1:-1] + wide[:-2, 1:-1] + wide[1:-1, 2:] + wide[1:-1, :-2]
        heat = heat + (0.1 + conductance * conductance) * (around - 4.0 * heat)
    return heat.pow(2).sum()


def heat_flow_jax(heat, conductance):
    def step(heat, _):
        wide = jnp.pad(heat, 1)
        around = wide[2:, 1:-1] + wide[:-2, 1:-1] + wide[1:-1, 2:] + wide[1:-1, :-2]
        return heat + (0.1 + conductance * conductance) * (around - 4.0 * heat), None

    return (jax.lax.scan(step, heat, length=50)[0] ** 2).sum()


WORKLOADS = {
    "small_mean": Workload(small_mean, small_mean_jax, lambda s: [(s(8), 16)] * 2, 1),
    "pendulum": Workload(
        pendulum, pendulum_jax, lambda s: [(s(1000), 16), (16,), (16,), (16,)], 1, True
    ),
    "lstm_small": Workload(lstm, lstm_jax, lambda s: lstm_shapes(s(100), 4, s(32)), 1, True),
    "gelu_norm": Workload(
        gelu_norm, gelu_norm_jax, lambda s: [(s(4096), 768)] * 2 + [(768,)] * 2, 1
    ),
    "pair_energy": Workload(pair_energy, pair_energy_jax, lambda s: [(s(1000),), (s(1000), 3)], 1),
    "lstm_large": Workload(lstm, lstm_jax, lambda s: lstm_shapes(s(50), 32, s(256)), 1, True),
    "bert_layer": Workload(
        bert_layer,
        bert_layer_jax,
        lambda s: [(8, s(128), 256), (768, 256), (256, 256), (1024, 256), (256, 1024)],
        1,
    ),
    "resnet_block": Workload(
        resnet_block,
        resnet_block_jax,
        lambda s: [(s(16), 64, 28, 28), (64, 64, 3, 3), (64, 64, 3, 3)],
        1,
    ),
    "word_model": Workload(
        word_model,
        word_model_jax,
        lambda s: [(s(512), 5), (s(4000), 32), (128, 128), (s(4000), 128)],
        1,
    ),
    "graph_net": Workload(
        graph_net, graph_net_jax, lambda s: [(2, s(40000)), (s(5000), 64), (64, 64)], 1
    ),
    "sinkhorn": Workload(sinkhorn, sinkhorn_jax, lambda s: [(s(256), 2)] * 2, 1, True),
    "heat_flow": Workload(heat_flow, heat_flow_jax, lambda s: [(s(128), s(128))] * 2, 1, True),
}
