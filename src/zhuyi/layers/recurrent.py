"""Recurrent layers, on PyTorch's fused kernels."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

Hidden = tuple[Tensor, ...]
"""A layer's state, each part `[batch, width]`: its last output, and for an LSTM also its cell."""

_CELLS: dict[str, tuple[type[nn.RNN | nn.GRU | nn.LSTM], Callable[..., Tensor | Hidden]]] = {
    "rnn": (nn.RNN, torch.rnn_tanh_cell),
    "gru": (nn.GRU, torch.gru_cell),
    "lstm": (nn.LSTM, torch.lstm_cell),
}


class RecurrentLayer(nn.Module):
    """One RNN, GRU or LSTM layer in one direction."""

    def __init__(self, cell: str, input_width: int, width: int) -> None:
        super().__init__()
        kernel, self._step = _CELLS[cell]
        self.kernel = kernel(input_width, width, batch_first=True)
        self.parts = 2 if cell == "lstm" else 1

    def forward(self, inputs: Tensor, hidden: Hidden | None = None) -> tuple[Tensor, Hidden]:
        """Return outputs `[batch, length, width]` and the final state. With no `hidden`, the state starts at zero."""
        if hidden is not None and inputs.shape[1] == 1:  # The kernel for sequences repacks its weights at each call.
            new_hidden = _from_torch(self._step(inputs.squeeze(1), _to_torch(hidden), *self.kernel.all_weights[0]))
            return new_hidden[0].unsqueeze(1), new_hidden
        initial = None if hidden is None else _to_torch(tuple(part[None].contiguous() for part in hidden))
        outputs, last = self.kernel(inputs, initial)
        return outputs, tuple(part[0] for part in _from_torch(last))


def _to_torch(hidden: Hidden) -> Tensor | Hidden:
    return hidden if len(hidden) > 1 else hidden[0]


def _from_torch(state: Tensor | Hidden) -> Hidden:
    return (state,) if isinstance(state, Tensor) else state


def flip(states: Tensor, lengths: Tensor) -> Tensor:
    """Reverse each sequence of `[batch, length, width]`, and leave its padding at the end."""
    positions = torch.arange(states.shape[1], device=states.device)
    order = torch.where(positions < lengths[:, None], lengths[:, None] - 1 - positions, positions)
    return _gather_states(states, order).view_as(states)


def _gather_states(states: Tensor, positions: Tensor) -> Tensor:
    """Return the states at `positions` `[batch, count]`, as `[batch * count, width]`."""
    row_starts = torch.arange(len(states), device=states.device)[:, None] * states.shape[1]
    return states.flatten(0, 1).index_select(0, (row_starts + positions).flatten())


class RecurrentEncoderLayer(nn.Module):
    """A layer over whole padded sequences, in one direction or two, which share the width.

    Each direction meets the padding last, so that it reaches no real state. Packed sequences would
    do that too, but they lose the fused kernel on a CPU.
    """

    def __init__(self, cell: str, width: int, directions: int) -> None:
        super().__init__()
        self.directions = nn.ModuleList(RecurrentLayer(cell, width, width // directions) for _ in range(directions))

    def forward(self, states: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return outputs `[batch, length, width]`, and the directions' last outputs concatenated: `[batch, width]`."""
        outputs, last_outputs = [], []
        for backward, layer in enumerate(self.directions):
            output, _ = layer(flip(states, lengths) if backward else states)
            outputs.append(flip(output, lengths) if backward else output)
            last_outputs.append(_gather_states(output, lengths[:, None] - 1))
        return torch.cat(outputs, -1), torch.cat(last_outputs, -1)
