"""Scoring text of any length with a language model, in sliding windows."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from zhuyi.config.options import FileOptions, TaskOptions
from zhuyi.console import Notify
from zhuyi.data.batching import Sequences, batch_by_length
from zhuyi.data.example import Example, usable
from zhuyi.data.fields import read_examples
from zhuyi.data.formats import is_table
from zhuyi.data.lines import read_lines
from zhuyi.data.plain_text import TEXT_COLUMNS
from zhuyi.data.windows import line_windows, windows
from zhuyi.errors import warn
from zhuyi.inference.model import LoadedModel
from zhuyi.tokenization.base import SpecialTokens
from zhuyi.tokenization.sentencepiece import TrainableTokenizer

_BATCH_TOKENS = 3000
_MAX_CPU_BATCH_FEATURES = 2**21  # Tokens times the inner width. A larger batch only takes more memory.
_MIN_WINDOW = 2  # One token to read, and one to predict.


def token_log_probabilities(
    model: LoadedModel, sequences: Sequence[Sequence[int]], options: TaskOptions
) -> list[NDArray[np.float64]]:
    """Return the log-probability of every token but the first, for each sequence.

    A sequence that is longer than the model's context is scored in windows that overlap by half.
    """
    window_size = max(_MIN_WINDOW, min(model.context, options.limit.tokens))
    spans: list[tuple[int, range]] = []
    for index, ids in enumerate(sequences):
        if len(ids) > 1:
            spans += [(index, span) for span in _split_into_windows(model, ids, window_size)]
    rows = Sequences.of(sequences[index][span.start : span.stop] for index, span in spans)

    row_scores: dict[int, NDArray[np.float32]] = {}
    batch_tokens = _BATCH_TOKENS
    if model.network.is_on_cpu:
        batch_tokens = min(batch_tokens, _MAX_CPU_BATCH_FEATURES // model.config.feed_forward)
    for batch in batch_by_length([rows.lengths], batch_tokens):
        padded = model.padded(rows, batch, SpecialTokens())
        with torch.inference_mode(), model.running(options.ablate):
            scores = model.module(None, padded).cpu().numpy()
        row_scores.update(zip(batch.tolist(), scores, strict=True))

    results = [np.zeros(max(0, len(ids) - 1)) for ids in sequences]
    # Backwards, so that where windows overlap the earlier one counts: it gives a token more context.
    for row in reversed(range(len(spans))):
        index, span = spans[row]
        results[index][span.start : span.stop - 1] = row_scores[row][: len(span) - 1]
    return results


def _split_into_windows(model: LoadedModel, ids: Sequence[int], size: int) -> Iterable[range]:
    if isinstance(model.source, TrainableTokenizer):  # Such a model was trained on windows that begin with a line.
        return line_windows(list(ids), size, model.source.line_end, size // 2 + 1)
    return (window.positions for window in windows(len(ids), size, size // 2))


def read_texts(
    data: Sequence[Any], options: FileOptions, notify: Notify, check_text: Callable[[Any, int, set[str]], str]
) -> list[Example]:
    """Return one example for each item of `data`, which is a text or the path of a file that is read whole.

    `check_text(text, number, flags)` returns a text without its undecodable bytes, and flags it if it had any.
    """
    flags: set[str] = set()
    examples = []
    for index, item in enumerate(data):
        if isinstance(item, os.PathLike):
            lines = _read_file(Path(item), options, notify)
            text = "".join(check_text(line, index + 1, flags) + "\n" for line in lines)
        else:
            text = check_text(item, index + 1, flags)
        examples.append(Example(str(index), 1, {"text": [text]}))
    if flags:
        warn("Some bytes of the text do not decode (see --encoding), and were left out.")
    return examples


def _read_file(path: Path, options: FileOptions, notify: Notify) -> Sequence[str]:
    """Return the lines of a text file, or the texts of a table's usable rows."""
    if is_table(path):
        return [example.text("text") for example in usable(read_examples([path], options, notify, TEXT_COLUMNS))]
    return read_lines(path.expanduser(), options, notify)
