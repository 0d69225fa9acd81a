"""Connectionist temporal classification: the likelihood of a transcript, over all its alignments.

An alignment walks through *states*: the labels, with a blank before, between and after them. At
each step it stays, moves on by one, or jumps over a blank between two different labels.
"""

from __future__ import annotations

import math
from typing import Any

from irc.ir.dtypes import DType
from irc.ir.types import tensor
from irc.ops.inference import of_rank, same, same_dtype
from irc.ops.losses import EACH, MEAN, REDUCTION, reduced, with_reductions
from irc.ops.registry import decomposition, rule
from irc.script import Rule, Tensor, aten, is_tensor, original

# The logarithm of an impossible event. With infinity, its derivatives would be NaN.
_NEVER = -1e30
_FIXED = ("targets", "input_lengths", "target_lengths")


def _schemas(name: str, before: str, after: str, results: str, for_lists: str = "") -> list[str]:
    return [
        f"aten::{name}{overload}({before}Tensor log_probs, Tensor targets, {kind} input_lengths, "
        f"{kind} target_lengths, {after}, bool zero_infinity=False) -> {results}"
        for overload, kind in ((for_lists, "int[]"), (".Tensor", "Tensor"))
    ]


def _as_lengths(lengths: Any, log_probs: Tensor) -> Tensor:
    if is_tensor(lengths):
        return lengths.flatten().to(log_probs.device, DType.Long)
    return aten.tensor(lengths, dtype=DType.Long, device=log_probs.device)


def _states(targets: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """The class of each state, in a row for each transcript. Blanks fill up the short ones."""
    state = aten.arange(int(lengths.max()) * 2 + 1, device=lengths.device)
    if targets.dim() == 1:
        starts = lengths.cumsum(0) - lengths
    else:
        starts = aten.arange(lengths.size(0), device=lengths.device) * targets.size(1)
    is_label = (state % 2 == 1) & (state < lengths.unsqueeze(1) * 2)
    places = aten.where(is_label, starts.unsqueeze(1) + state // 2 + 1, 0)
    classes = aten.cat([lengths.new_full([1], blank), targets.flatten().to(lengths)])
    return classes.gather(0, places.flatten()).reshape(places.size())


def _shifted(rows: Tensor, count: int, filler: Any) -> Tensor:
    """Each row moved to the right, or to the left if `count` is negative."""
    return aten.constant_pad_nd(rows, [max(count, 0), max(-count, 0)], filler).narrow(
        1, max(-count, 0), rows.size(1)
    )


def _stepped(scores: Tensor, states: Tensor, direction: int) -> Tensor:
    """The scores of the states, summed over those from which one step leads to each."""
    may_jump = states != _shifted(states, 2 * direction, -1)
    jumped = aten.where(may_jump, _shifted(scores, 2 * direction, _NEVER), _NEVER)
    return scores.logaddexp(_shifted(scores, direction, _NEVER)).logaddexp(jumped)


def _emissions(log_probs: Tensor, states: Tensor) -> Tensor:
    return log_probs.gather(2, states.expand([log_probs.size(0), -1, -1])).clamp_min(_NEVER)


def _only(state: Tensor, states: Tensor, like: Tensor) -> Tensor:
    """Scores that are certain of one state in each row."""
    elsewhere = aten.arange(states.size(1), device=states.device) != state.unsqueeze(1)
    return like.new_zeros(states.size()).masked_fill(elsewhere, _NEVER)


def _prefixes(emissions: Tensor, states: Tensor, steps: Tensor, lengths: Tensor) -> Any:
    """For each time and state, the log probability of all walks that lead there. Also that of all
    complete walks. A step from the first state reaches just those in which a walk may start."""
    scores = _only(aten.zeros_like(lengths), states, emissions)
    rows = []
    for time in range(emissions.size(0)):
        moved = _stepped(scores, states, 1) + emissions[time]
        scores = aten.where(steps.unsqueeze(1) > time, moved, scores)
        rows.append(scores)
    return aten.stack(rows), _stepped(scores, states, 1).gather(1, lengths.unsqueeze(1) * 2)


def _suffixes(emissions: Tensor, states: Tensor, steps: Tensor, lengths: Tensor) -> Tensor:
    """For each time and state, the log probability of all walks that go on from there."""
    scores = _only(lengths * 2, states, emissions)
    rows = []
    for time in reversed(range(emissions.size(0))):
        onward = _stepped(scores, states, -1)
        scores = aten.where(steps.unsqueeze(1) > time, onward + emissions[time], scores)
        rows.append(onward)
    return aten.stack(rows[::-1])


def _with_infinity(scores: Tensor) -> Tensor:
    return scores.masked_fill(scores < _NEVER / 2, -math.inf)


# `V` spares these samples the finite differences: see `ctc_loss_backward`.
_SCORES = "(T(5, 2, 4) + V(0.0)).log_softmax(2)"
_FULL = f"{_SCORES}, L([[1, 1], [3, 2]])"


@rule(
    *_schemas("_ctc_loss", "", "int blank=0", "(Tensor, Tensor)"),
    typing=lambda self, *_: tuple(tensor(self.type.dtype, of_rank(rank)) for rank in (1, 3)),
    results=1,
    fixed=_FIXED,
    samples=f"{_FULL}, [5, 5], [2, 2]; {_FULL}, L([5, 5]), L([2, 2])",
)
def ctc_loss_with_prefixes(*operands: Any) -> Rule:
    losses, prefixes = original()

    def backward(grad: Tensor) -> Tensor:
        return aten._ctc_loss_backward(grad, *operands[:4], losses, prefixes, *operands[4:])

    return (losses, prefixes), backward


@ctc_loss_with_prefixes.decomposition
def by_recurrence(
    log_probs: Tensor, targets: Tensor, steps: Any, lengths: Any, blank: int, zero_infinity: bool
) -> tuple[Tensor, Tensor]:
    steps, lengths = _as_lengths(steps, log_probs), _as_lengths(lengths, log_probs)
    if bool((steps > log_probs.size(0)).any()):
        raise ValueError("an input length of ctc_loss exceeds the number of time steps")
    states = _states(targets, lengths, blank)
    prefixes, total = _prefixes(_emissions(log_probs, states), states, steps, lengths)
    return -_with_infinity(total[:, 0]), _with_infinity(prefixes).transpose(0, 1).contiguous()


# One label in one step, so that the saved results are known.
_SINGLE = "T(1), V([[[-1.0, -2.0]]]), L([[1]]), {0}, {0}, V([2.0]), V([[[-1.0, -2.0, -inf]]]), 0"


@decomposition(
    *_schemas(
        "_ctc_loss_backward",
        "Tensor grad, ",
        "Tensor neg_log_likelihood, Tensor log_alpha, int blank",
        "Tensor",
    ),
    typing=lambda grad, log_probs, *_: same(log_probs),
    fixed=(*_FIXED, "neg_log_likelihood", "log_alpha"),
    samples=f"{_SINGLE.format([1])}; {_SINGLE.format('L([1])')}",
)
def ctc_loss_backward(
    grad: Tensor,
    log_probs: Tensor,
    targets: Tensor,
    steps: Any,
    lengths: Any,
    losses: Tensor,
    saved_prefixes: Tensor,
    blank: int,
    zero_infinity: bool,
) -> Tensor:
    """PyTorch adds the probabilities to the true gradient, which a `log_softmax` before the loss
    cancels. The prefixes are computed again, since parts of PyTorch's are uninitialized."""
    steps, lengths = _as_lengths(steps, log_probs), _as_lengths(lengths, log_probs)
    states = _states(targets, lengths, blank)
    emissions = _emissions(log_probs, states)
    prefixes, total = _prefixes(emissions, states, steps, lengths)
    impossible = losses.isinf().unsqueeze(1)
    time = aten.arange(log_probs.size(0), device=log_probs.device)
    unused = (time.unsqueeze(1) >= steps).unsqueeze(2)
    through = prefixes + _suffixes(emissions, states, steps, lengths) - total
    visits = through.masked_fill(unused | impossible, _NEVER).exp()
    expected = aten.zeros_like(log_probs).scatter_add(2, states.expand_as(visits), visits)
    slope = (log_probs.exp() - expected).masked_fill(impossible, 0.0 if zero_infinity else math.nan)
    return grad.unsqueeze(1) * slope.masked_fill(unused, 0)


@decomposition(
    *_schemas("ctc_loss", "", f"int blank=0, {REDUCTION}", "Tensor", ".IntList"),
    typing=same_dtype,
    fixed=_FIXED,
    samples=with_reductions(f"{_SCORES}, L([[1, 1, 2], [3, 0, 0]]), [5, 3], [3, 1], 0, {{}}")
    + f"; {_SCORES}, L([0, 1]), L([4, 5]), L([0, 2]), 3; {_FULL}, [2, 4], [2, 2], 0, 1, True; "
    f"{_FULL}, [2, 0], [2, 0], 0, 0; {_SCORES}[:, 0], L([1, 2]), L(4), L(2), 0, 0",
)
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    steps: Any,
    lengths: Any,
    blank: int,
    reduction: int,
    zero_infinity: bool,
) -> Tensor:
    batched = log_probs.dim() == 3
    scores = log_probs if batched else log_probs.unsqueeze(1)
    if is_tensor(steps):
        steps, lengths = _as_lengths(steps, scores), _as_lengths(lengths, scores)
    labels = targets.to(scores.device, DType.Long)
    losses = aten._ctc_loss(scores, labels, steps, lengths, blank, zero_infinity)[0]
    if zero_infinity:
        losses = losses.masked_fill(losses.isposinf(), 0)
    if reduction == MEAN:
        losses = losses / _as_lengths(lengths, scores).clamp_min(1)
    return losses[0] if reduction == EACH and not batched else reduced(losses, reduction)
