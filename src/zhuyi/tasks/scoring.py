"""`score`: the log-probability of each text, or of each pair's target."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from zhuyi.config.options import ScoreOptions
from zhuyi.console import say
from zhuyi.data.fields import read_examples
from zhuyi.data.formats import is_table
from zhuyi.data.lines import read_lines
from zhuyi.datasets.generate import TEXT_COLUMNS
from zhuyi.errors import InputError, warn
from zhuyi.inference.flags import FlagReport
from zhuyi.inference.generator import BATCH_TOKENS
from zhuyi.inference.likelihood import token_log_probabilities
from zhuyi.tasks.base import Record, sorted_flags
from zhuyi.tasks.generative import GenerativeTask
from zhuyi.tasks.references import read_pairs
from zhuyi.tasks.translate.masked_tokens import token_labels
from zhuyi.tokenization.base import SpecialTokens, Tokens


def score(task: GenerativeTask[Any], data: Sequence[Any], options: ScoreOptions) -> list[Record]:
    """A record for each line or pair. One that cannot be scored keeps its place, with None."""
    return (_score_texts if task.model.is_language_model else _score_pairs)(task, data, options)


def _read_texts(path: Path, options: ScoreOptions) -> list[tuple[int, str]]:
    """Return each line of a file, or each text of a table, with the number of its line."""
    if is_table(path):
        return [(example.line, example.text("text")) for example in read_examples([path], options, say, TEXT_COLUMNS)]
    return list(enumerate(read_lines(path, options, say), 1))


def _score_texts(task: GenerativeTask[Any], data: Sequence[Any], options: ScoreOptions) -> list[Record]:
    if not data:
        raise InputError("There is nothing to score: give a text, or a file with one on each line.")
    lines: list[tuple[int, Any]] = []
    for number, item in enumerate(data, 1):
        lines += _read_texts(Path(item).expanduser(), options) if isinstance(item, os.PathLike) else [(number, item)]
    flags: list[set[str]] = [set() for _ in lines]
    texts = [task.tokenize_input(text, number, marks) for (number, text), marks in zip(lines, flags, strict=True)]
    start = task.model.bos_tokens
    found = token_log_probabilities(task.model, [start + tokens.ids for tokens in texts], options)
    records: list[Record] = []
    for (number, _), tokens, values, marks in zip(lines, texts, found, flags, strict=True):
        marks.update(["in_pieces"] * (len(start) + len(tokens) > min(task.model.context, options.limit.tokens)))
        record = _record(task, tokens, values[len(start) - 1 :], options)
        records.append(record | {"line": number, "flags": sorted_flags(marks)})
    FlagReport(task.warns_of).add((record["line"], record["flags"]) for record in records)
    return records


def _score_pairs(task: GenerativeTask[Any], data: Sequence[Any], options: ScoreOptions) -> list[Record]:
    model, records = task.model, []
    frame = SpecialTokens(task.generator.target_frame.before[1:], task.generator.target_frame.after)
    for corpus in read_pairs(data, options, getattr(task, "languages", (None, None))):
        sources, targets = (
            ["" if index in corpus.problems else text.strip() for index, text in enumerate(side)]
            for side in (corpus.sources, corpus.targets)
        )
        pairs = task.encode_pairs(sources, targets)
        has_source, has_target = (np.array(list(map(bool, side)), bool) for side in (sources, targets))
        too_long = np.maximum(pairs.source.lengths, pairs.target.lengths) > model.max_unsplit_tokens(options.limit)
        usable, one_sided = has_source & has_target & ~too_long, has_source ^ has_target
        if one_sided.any():
            warn(f"{corpus.place(int(one_sided.argmax()))} has an empty side. Pairs like it get no score.")
        if too_long.any():
            first_too_long = corpus.place(int(too_long.argmax()))
            warn(f"{model.too_long_message(options.limit, first_too_long)} Pairs like it get no score.")
        kept, numbers = pairs.where(usable), usable.nonzero()[0]
        found: dict[int, NDArray[np.float32]] = {}
        for batch in kept.batches(BATCH_TOKENS / 2):
            with torch.inference_mode(), model.running(options.ablate):
                rows = zip(numbers[batch].tolist(), task.generator.score_batch(kept, batch), strict=True)
            found |= {number: row[: pairs.target.lengths[number] + frame.size()] for number, row in rows}
        for index, text in enumerate(targets):
            flags = ["unreadable"] * (index in corpus.problems) + ["too_long"] * bool(too_long[index])
            flags += ["empty_side"] * bool(one_sided[index])
            shown = options.by_token and index in found
            tokens = (
                task.locate_target(sources[index], text).with_special_tokens(frame) if shown else Tokens("", [], [])
            )
            record = _record(task, tokens, found.get(index, np.zeros(0)), options)
            records.append(record | {"line": corpus.lines[index], "flags": flags})
    return records


def _record(task: GenerativeTask[Any], tokens: Tokens, values: NDArray[Any], options: ScoreOptions) -> Record:
    record: Record = {"log_probability": float(values.sum()) if len(values) else None, "tokens": len(values)}
    if options.by_token:
        parts = zip(token_labels(task.model.target, tokens), tokens.offsets, values.tolist(), strict=True)
        record["by_token"] = [
            {"token": piece, "text": tokens.text[start:end], "start": start, "end": end, "log_probability": value}
            for piece, (start, end), value in parts
        ]
    return record
