"""The log-probability that a language model gives each token of a text, however long."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from zhuyi.config.options import FileOptions, TaskOptions
from zhuyi.console import Notify
from zhuyi.data.batching import Sequences, batch_by_length
from zhuyi.data.example import Example
from zhuyi.data.windows import line_windows, windows
from zhuyi.datasets.generate import numbered_lines
from zhuyi.errors import warn
from zhuyi.inference.model import LoadedModel
from zhuyi.tokenization.base import SpecialTokens
from zhuyi.tokenization.sentencepiece import OwnTokenizer

_BATCH_TOKENS = 3000


def token_log_probabilities(
    model: LoadedModel, sequences: Sequence[Sequence[int]], options: TaskOptions
) -> list[NDArray[np.float64]]:
    """Of each token but the first, exactly once. Past the context, windows overlap by half."""
    room = max(2, min(model.context, options.limit.tokens))

    def cut(ids: Sequence[int]) -> Iterable[range]:
        if isinstance(model.source, OwnTokenizer):  # It has learnt from windows that begin with a line.
            return line_windows(list(ids), room, model.source.line_end, room // 2 + 1)
        return (window.places for window in windows(len(ids), room, room // 2))

    parts = [(number, places) for number, ids in enumerate(sequences) if ids[1:] for places in cut(ids)]
    rows = Sequences.of(sequences[number][places.start : places.stop] for number, places in parts)
    scored: dict[int, NDArray[np.float32]] = {}
    for batch in batch_by_length([rows.lengths], _BATCH_TOKENS):
        padded = model.padded(rows, batch, SpecialTokens())
        with torch.inference_mode(), model.running(options.ablate):
            scored |= dict(zip(batch.tolist(), model.module(None, padded).cpu().numpy(), strict=True))
    found = [np.zeros(max(0, len(ids) - 1)) for ids in sequences]
    for index, (number, places) in reversed(list(enumerate(parts))):  # An earlier window has more before a token.
        found[number][places.start : places.stop - 1] = scored[index][: len(places) - 1]
    return found


def read_texts(
    data: Sequence[Any], options: FileOptions, notify: Notify, checked: Callable[[Any, int, set[str]], str]
) -> list[Example]:
    """Each text, and each file as one."""
    flags: set[str] = set()
    texts = []
    for number, item in enumerate(data, 1):
        lines = next(numbered_lines([item], options, notify))[1] if isinstance(item, os.PathLike) else None
        texts.append(
            "".join(checked(line, number, flags) + "\n" for _, line in lines) if lines else checked(item, number, flags)
        )
    if flags:
        warn("Some bytes of the text do not decode (see --encoding), and were left out.")
    return [Example(str(number), 1, {"text": [text]}) for number, text in enumerate(texts)]
