"""Recurrent layers, their cells, and packed sequences. A layer becomes a loop over time.

A *step* function takes the input's share of the gates, the state's share, the hidden state and
the cell state, which only an LSTM has, and gives the two new states.
"""

from __future__ import annotations

from typing import Any

from irc.ir.dtypes import DType
from irc.ops.indexing import as_ints
from irc.ops.registry import decomposition
from irc.ops.windows import counting
from irc.script import Scalar, Tensor, aten


def _tanh_step(fed: Tensor, recurred: Tensor, hidden: Tensor, cell: None) -> Any:
    return (fed + recurred).tanh(), None


def _relu_step(fed: Tensor, recurred: Tensor, hidden: Tensor, cell: None) -> Any:
    return (fed + recurred).relu(), None


def _gru_step(fed: Tensor, recurred: Tensor, hidden: Tensor, cell: None) -> Any:
    fed_reset, fed_update, fed_new = fed.chunk(3, -1)
    recurred_reset, recurred_update, recurred_new = recurred.chunk(3, -1)
    reset, update = (fed_reset + recurred_reset).sigmoid(), (fed_update + recurred_update).sigmoid()
    new = (fed_new + reset * recurred_new).tanh()
    return (hidden - new) * update + new, None


def _lstm_step(fed: Tensor, recurred: Tensor, hidden: Tensor, cell: Tensor) -> Any:
    admit, keep, new, emit = (fed + recurred).chunk(4, -1)
    cell = keep.sigmoid() * cell + admit.sigmoid() * new.tanh()
    return emit.sigmoid() * cell.tanh(), cell


def _one_step(step: Any, input: Tensor, hidden: Tensor, cell: Tensor, *weights: Tensor) -> Any:
    w_ih, w_hh, b_ih, b_hh = weights
    return step(aten.linear(input, w_ih, b_ih), aten.linear(hidden, w_hh, b_hh), hidden, cell)


def _leading_replaced(state: Tensor, rows: Tensor) -> Tensor:
    return None if state is None else aten.cat([rows, state[rows.size(0) :]])


def _over_time(step: Any, input: Tensor, sizes: Any, state: Any, weights: Any, back: bool) -> Any:
    """One direction of one layer. A packed input has `sizes`: the sequences left at each time."""
    w_ih, w_hh, b_ih, b_hh, projection = weights
    hidden, cell = state
    all_fed = aten.linear(input, w_ih, b_ih)
    times = all_fed.unbind(0) if sizes is None else all_fed.split_with_sizes(sizes)
    outputs = []
    for fed in times[::-1] if back else times:
        active = hidden if sizes is None else hidden[: fed.size(0)]
        memory = cell if sizes is None or cell is None else cell[: fed.size(0)]
        active, memory = step(fed, aten.linear(active, w_hh, b_hh), active, memory)
        if projection is not None:
            active = aten.linear(active, projection)
        outputs.append(active)
        if sizes is None:
            hidden, cell = active, memory
        else:
            hidden, cell = _leading_replaced(hidden, active), _leading_replaced(cell, memory)
    outputs = outputs[::-1] if back else outputs
    return aten.stack(outputs) if sizes is None else aten.cat(outputs), hidden, cell


def _layers(step: Any, input: Tensor, sizes: Any, states: Any, params: Any, *options: Any) -> Any:
    """The output, then the lists of the last hidden and cell states."""
    has_biases, num_layers, dropout, train, bidirectional = options
    directions = 2 if bidirectional else 1
    share = len(params) // (num_layers * directions)
    hiddens, cells = [], []
    for layer in range(num_layers):
        if layer > 0:
            input = aten.dropout(input, dropout, train)
        outputs = []
        for direction in range(directions):
            index = layer * directions + direction
            at = index * share
            biases = (params[at + 2], params[at + 3]) if has_biases else (None, None)
            projects = states[1] is not None and share % 2 == 1
            weights = (
                params[at],
                params[at + 1],
                *biases,
                params[at + share - 1] if projects else None,
            )
            state = states[0][index], None if states[1] is None else states[1][index]
            output, hidden, cell = _over_time(step, input, sizes, state, weights, direction == 1)
            outputs.append(output)
            hiddens.append(hidden)
            if cell is not None:
                cells.append(cell)
        input = aten.cat(outputs, -1) if bidirectional else outputs[0]
    return input, hiddens, cells


_OPTIONS = (
    "Tensor[] params, bool has_biases, int num_layers, float dropout, bool train, "
    "bool bidirectional"
)
_CELL_WEIGHTS = "Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? b_hh=None"


def _declare(name: str, step: Any, gates: int) -> None:
    has_cell = name == "lstm"
    state, results = "Tensor[] hx" if has_cell else "Tensor hx", ["Tensor"] * (1 + has_cell)
    returned = f"({', '.join(['Tensor', *results])})"

    def sample_state(*leading: int) -> str:
        return f"[T(*{leading}, 2), T(*{leading}, 2)]" if has_cell else f"T(*{leading}, 2)"

    def sample_weights(width: int) -> str:
        return f"T({2 * gates}, {width}), T({2 * gates}, 2)"

    biased = f"{sample_weights(3)}, T({2 * gates}), T({2 * gates})"
    deep = ", ".join(map(sample_weights, (3, 3, 4, 4)))
    projected = "; T(2, 1, 3), [T(1, 1, 1), T(1, 1, 2)], [T(8, 3), T(8, 1), T(1, 2)], False, 1"

    def run(input: Tensor, sizes: Any, hx: Any, params: Any, *options: Any) -> Any:
        states = (hx[0], hx[1]) if has_cell else (hx, None)
        output, hiddens, cells = _layers(step, input, sizes, states, params, *options)
        if has_cell:
            return output, aten.stack(hiddens), aten.stack(cells)
        return output, aten.stack(hiddens)

    @decomposition(
        f"aten::{name}.input(Tensor input, {state}, {_OPTIONS}, bool batch_first) -> {returned}",
        random=True,
        samples=f"T(3, 2, 3), {sample_state(1, 2)}, [{biased}], True, 1, 0.0, True, False, False;"
        f"T(1, 2, 3), {sample_state(4, 1)}, [{deep}], False, 2, 0.5, False, True, True"
        + f"{projected}, 0.0, False, False, False"
        * has_cell,
    )
    def padded(input: Tensor, hx: Any, params: list[Tensor], *options: Any) -> Any:
        batch_first = options[5]
        found = run(input.transpose(0, 1) if batch_first else input, None, hx, params, *options[:5])
        return found[0].transpose(0, 1) if batch_first else found[0], *found[1:]

    @decomposition(
        f"aten::{name}.data(Tensor data, Tensor batch_sizes, {state}, {_OPTIONS}) -> {returned}",
        random=True,
        fixed=("batch_sizes",),
        samples=f"T(5, 3), L([2, 2, 1]), {sample_state(2, 2)}, [{biased}, {biased}], True, 1, 0.0,"
        "False, True",
    )
    def packed(data: Tensor, batch_sizes: Tensor, hx: Any, params: Any, *options: Any) -> Any:
        return run(data, as_ints(batch_sizes), hx, params, *options)

    @decomposition(
        f"aten::{name}_cell(Tensor input, {state}, {_CELL_WEIGHTS}) -> ({', '.join(results)})",
        samples=f"T(2, 3), {sample_state(2)}, {biased}; T(1, 3), {sample_state(1)}, "
        + sample_weights(3),
    )
    def cell(input: Tensor, hx: Any, *weights: Tensor) -> Any:
        if has_cell:
            return _one_step(step, input, hx[0], hx[1], *weights)
        return _one_step(step, input, hx, None, *weights)[0]


_declare("rnn_tanh", _tanh_step, 1)
_declare("rnn_relu", _relu_step, 1)
_declare("gru", _gru_step, 3)
_declare("lstm", _lstm_step, 4)


# Packed sequences: time by time, the elements of the sequences that have not ended yet


def _occupied(batch_sizes: Tensor, batch: int, like: Tensor) -> Tensor:
    """Where the packed rows lie among the (time, batch) rows of the padded form."""
    running = counting(batch, batch_sizes) < batch_sizes.unsqueeze(1)
    return running.flatten().nonzero().flatten().to(like.device, DType.Long)


@decomposition(
    "aten::_pack_padded_sequence(Tensor input, Tensor lengths, bool batch_first)"
    " -> (Tensor, Tensor)",
    results=1,
    fixed=("lengths",),
    samples="T(4, 3, 2), L([3, 3, 1]), False; T(2, 3), L([3, 2]), True",
)
def pack(input: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    if bool((lengths[1:] > lengths[:-1]).any()) or int(lengths[-1]) < 1:
        raise RuntimeError("the lengths must be positive, and sorted in decreasing order")
    padded = input.transpose(0, 1) if batch_first else input
    batch_sizes = (counting(int(lengths[0]), lengths).unsqueeze(1) < lengths).sum([1])
    rows = _occupied(batch_sizes, padded.size(1), input)
    return padded.flatten(0, 1).index_select(0, rows), batch_sizes


@decomposition(
    "aten::_pad_packed_sequence(Tensor data, Tensor batch_sizes, bool batch_first, "
    "Scalar padding_value, int total_length) -> (Tensor, Tensor)",
    results=1,
    fixed=("batch_sizes",),
    samples="T(5, 2), L([2, 2, 1]), False, 0.0, 0; T(3), L([2, 1]), True, 1.5, 4",
)
def unpack(data: Tensor, batch_sizes: Tensor, batch_first: bool, fill: Scalar, total: int) -> Any:
    times, batch = max(batch_sizes.size(0), total), int(batch_sizes[0])
    rows = data.new_full([times * batch] + data.size()[1:], fill)
    padded = rows.index_copy(0, _occupied(batch_sizes, batch, data), data)
    padded = padded.unflatten(0, [times, batch])
    lengths = (counting(batch, batch_sizes).unsqueeze(1) < batch_sizes).sum([1])
    return padded.transpose(0, 1) if batch_first else padded, lengths


@decomposition(
    "aten::pad_sequence(Tensor[] sequences, bool batch_first=False, float padding_value=0., "
    'str padding_side="right") -> Tensor',
    samples="[T(2, 3), T(4, 3)]; [T(3), T(1), T(0)], True, 1.5, 'left'",
)
def pad_sequence(sequences: list[Tensor], batch_first: bool, fill: float, side: str) -> Tensor:
    longest = max([sequence.size(0) for sequence in sequences])
    padded = []
    for sequence in sequences:
        missing = longest - sequence.size(0)
        amounts = [missing, 0] if side == "left" else [0, missing]
        padded.append(aten.constant_pad_nd(sequence, [0, 0] * (sequence.dim() - 1) + amounts, fill))
    return aten.stack(padded, 0 if batch_first else 1)
