"""What the tasks that write nothing share: running an encoder and its head over texts of any length."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from zhuyi.config.options import ClassifyOptions, TaskOptions
from zhuyi.data.batching import Indices, Sequences, batch_by_length
from zhuyi.data.windows import Window, windows
from zhuyi.datasets.classify import rooms
from zhuyi.errors import InputError
from zhuyi.inference.model import LoadedModel
from zhuyi.models.base import Padded
from zhuyi.models.encoder_only import EncoderModel
from zhuyi.tasks.base import Replay, Task
from zhuyi.tokenization.base import SpecialTokens, Tokens

Options = TypeVar("Options", bound=TaskOptions)
_BATCH_TOKENS = 2048
_CPU_FEATURES = 512 * 768  # Tokens times width. That keeps a core busy, and a larger batch only has more padding.
_TOKENS_AT_ONCE = 8 * _BATCH_TOKENS  # Their logits are held together.


class Row(NamedTuple):
    """What the model reads at once, special tokens included."""

    ids: list[int]
    second: int | None = None
    """Where the second text begins."""
    wanted: Sequence[int] = ()
    """The places to give logits for, unless the head gives them for the whole."""


def token_types(model: LoadedModel, seconds: Sequence[int | None], length: int) -> Tensor | None:
    """`[batch, length]`; None where all are of the first type."""
    kind = model.source.frame.second_type
    if not 0 < kind < model.module.config.token_types or all(second is None for second in seconds):
        return None
    starts = torch.tensor([length if second is None else second for second in seconds], device=model.module.device)
    return (torch.arange(length, device=starts.device) >= starts[:, None]) * kind


def batches_of(model: LoadedModel, rows: Sequence[Sequence[int]]) -> Iterator[tuple[list[int], Padded]]:
    """The rows' numbers and their tokens, those of like length together."""
    sequences = Sequences.of(rows)
    for batch in batch_by_length([sequences.lengths], _BATCH_TOKENS):
        yield batch.tolist(), model.padded(sequences, batch, SpecialTokens())


class EncoderTask(Task[Options]):
    def read(self, rows: Sequence[Row]) -> Iterator[tuple[int, Tensor]]:
        """Each row's number and logits, `[wanted, outputs]` or `[outputs]`, in no fixed order."""
        module = cast(EncoderModel, self.model.module)
        sequences = Sequences.of(row.ids for row in rows)

        @torch.inference_mode()
        def read(batch: Indices) -> Iterable[tuple[int, Tensor]]:
            numbers, text = batch.tolist(), self.model.padded(sequences, batch, SpecialTokens())
            states = module.states(
                text, token_types(self.model, [rows[n].second for n in numbers], text.tokens.shape[1])
            )
            if states.ndim == 2:
                return zip(numbers, module.class_logits(text, states).mean(0).float().cpu(), strict=True)
            chosen = [states[index, list(rows[number].wanted)] for index, number in enumerate(numbers)]
            return zip(numbers, module.head(torch.cat(chosen)).float().cpu().split(list(map(len, chosen))), strict=True)

        tokens = min(_BATCH_TOKENS, _CPU_FEATURES // module.config.width)
        tokens = tokens if module.device.type == "cpu" else _BATCH_TOKENS
        batches, count = self.model.batches(sequences.lengths, tokens), _TOKENS_AT_ONCE // tokens
        for start in range(0, len(batches), count):
            for found in self.model.run_each(read, batches[start : start + count], self.options.ablate):
                yield from found

    def row(self, first: Sequence[int], second: Sequence[int] | None = None, wanted: Sequence[int] = ()) -> Row:
        """`wanted` counts from the start of the last text."""
        ids, start = self.model.source.frame.around(first, second)
        return Row(ids, None if second is None else start, [start + place for place in wanted])

    def windows(self, length: int) -> list[Window]:
        room = self.model.room(self.options.limit)
        return windows(length, room, room // 4) if length else []

    def read_at(
        self, texts: Sequence[Sequence[int]], places: Sequence[Sequence[int]]
    ) -> Iterator[tuple[int, range, Tensor]]:
        """Logits at some places of each text, which ascend: its number, which of its places, and `[those, outputs]`."""
        rows, owners = [], []
        for number, (ids, wanted) in enumerate(zip(texts, places, strict=True)):
            for seen, own in self.windows(len(ids)):
                if which := range(*np.searchsorted(wanted, [own.start, own.stop])):
                    rows.append(self.row(ids[seen.start : seen.stop], None, [wanted[i] - seen.start for i in which]))
                    owners.append((number, which))
        return ((*owners[index], logits) for index, logits in self.read(rows))

    def traced(self, text: str, target: str | None) -> Tokens:
        refuse_target(self.model, target)
        return self.whole_or_first(text, self.model.room(self.options.limit))

    def traced_pair(self, text: str, pair: str | None, target: str | None) -> tuple[Tokens, Tokens | None]:
        if not pair:
            return self.traced(text, target), None
        refuse_target(self.model, target)
        lengths = [len(self.model.source.encode(part)) for part in (text, pair)]
        room, other = rooms(lengths[0], lengths[1], self.model.room(self.options.limit, texts=2))
        return self.whole_or_first(text, room), self.whole_or_first(pair, other, "--pair")


class Headless(EncoderTask[ClassifyOptions]):
    """An encoder with no head has no task, but its attention can be traced."""

    def records(self, *_: Any) -> NoReturn:
        raise InputError(f"{self.model.name} has no head.")

    def evaluate_examples(self, *_: Any) -> NoReturn:
        self.records()

    def replay(self, text: str, target: str | None) -> Replay:
        first, second = self.traced_pair(text, self.options.pair, target)
        return Replay(
            first.framed(self.model.source.frame, second),
            None,
            self.row(first.ids, second.ids if second else None).second,
        )


def refuse_target(model: LoadedModel, target: str | None) -> None:
    if target is not None:
        raise InputError(f"{model.name} writes no text, so it takes no --target.")
