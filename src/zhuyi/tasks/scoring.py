"""Scoring given text: the log-probability of each text, or of each pair's target."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from zhuyi.config.options import ScoreOptions
from zhuyi.console import say
from zhuyi.data.batching import EncodedPairs
from zhuyi.data.corpus import Corpus
from zhuyi.data.fields import read_examples
from zhuyi.data.formats import is_table
from zhuyi.data.lines import read_lines
from zhuyi.data.plain_text import TEXT_COLUMNS
from zhuyi.errors import InputError, warn
from zhuyi.inference.flags import FlagReport
from zhuyi.inference.likelihood import token_log_probabilities
from zhuyi.inference.model import BATCH_TOKENS
from zhuyi.tasks.base import Record, sorted_flags
from zhuyi.tasks.generative import GenerativeTask
from zhuyi.tasks.references import read_pairs
from zhuyi.tasks.translate.masked_tokens import token_labels
from zhuyi.tokenization.base import SpecialTokens, Tokens


def score(task: GenerativeTask[Any], data: Sequence[Any], options: ScoreOptions) -> list[Record]:
    """Return a record for each line or pair. One that cannot be scored has None as its log-probability."""
    if task.model.is_language_model and not task.spec.is_bilingual:
        return _score_texts(task, data, options)
    corpora = read_pairs(data, options, getattr(task, "variants", (None, None)))
    return [record for corpus in corpora for record in _score_corpus(task, corpus, options)]


def _read_texts(data: Sequence[Any], options: ScoreOptions) -> list[tuple[int, Any]]:
    """Return each given text, each line of a file and each text of a table, with its number there."""
    texts: list[tuple[int, Any]] = []
    for number, item in enumerate(data, 1):
        if not isinstance(item, os.PathLike):
            texts.append((number, item))
            continue
        path = Path(item).expanduser()
        if is_table(path):
            texts += [
                (example.line, example.text("text")) for example in read_examples([path], options, say, TEXT_COLUMNS)
            ]
        else:
            texts += enumerate(read_lines(path, options, say), 1)
    return texts


def _score_texts(task: GenerativeTask[Any], data: Sequence[Any], options: ScoreOptions) -> list[Record]:
    """Score texts with a language model."""
    if not data:
        raise InputError("There is nothing to score: give a text, or a file with one on each line.")
    lines = _read_texts(data, options)
    all_flags: list[set[str]] = [set() for _ in lines]
    texts = [task.tokenize_input(text, number, flags) for (number, text), flags in zip(lines, all_flags, strict=True)]
    start_tokens = task.model.bos_tokens
    all_scores = token_log_probabilities(task.model, [start_tokens + tokens.ids for tokens in texts], options)

    window = min(task.model.context, options.limit.tokens)
    records: list[Record] = []
    for (number, _), tokens, scores, flags in zip(lines, texts, all_scores, all_flags, strict=True):
        if len(start_tokens) + len(tokens) > window:
            flags.add("in_pieces")
        # The scores begin at the second token. Those of any further start tokens do not count.
        record = _record(task, tokens, scores[len(start_tokens) - 1 :], options)
        records.append(record | {"line": number, "flags": sorted_flags(flags)})
    FlagReport(task.warns_of).add((record["line"], record["flags"]) for record in records)
    return records


def _score_corpus(task: GenerativeTask[Any], corpus: Corpus, options: ScoreOptions) -> list[Record]:
    """Score the targets of a corpus."""
    model = task.model
    sources = ["" if index in corpus.problems else text.strip() for index, text in enumerate(corpus.sources)]
    targets = ["" if index in corpus.problems else text.strip() for index, text in enumerate(corpus.targets)]
    pairs = task.encode_pairs(sources, targets)
    has_source = np.array([source != "" for source in sources], bool)
    has_target = np.array([target != "" for target in targets], bool)
    has_empty_side = has_source != has_target
    too_long = np.maximum(pairs.source.lengths, pairs.target.lengths) > model.max_unsplit_tokens(options.limit)
    if has_empty_side.any():
        warn(f"{corpus.place(int(has_empty_side.argmax()))} has an empty side. Pairs like it get no score.")
    if too_long.any():
        first_too_long = corpus.place(int(too_long.argmax()))
        warn(f"{model.too_long_message(options.limit, first_too_long)} Pairs like it get no score.")
    scores = _target_scores(task, pairs, has_source & has_target & ~too_long, options)

    records = []
    for index, (source, target) in enumerate(zip(sources, targets, strict=True)):
        flags = set()
        if index in corpus.problems:
            flags.add("unreadable")
        if too_long[index]:
            flags.add("too_long")
        if has_empty_side[index]:
            flags.add("empty_side")
        tokens = Tokens("", [], [])
        if options.by_token and index in scores:
            tokens = task.locate_target(source, target).with_special_tokens(_scored_special_tokens(task))
        record = _record(task, tokens, scores.get(index, np.zeros(0)), options)
        records.append(record | {"line": corpus.lines[index], "flags": sorted_flags(flags)})
    return records


def _target_scores(
    task: GenerativeTask[Any], pairs: EncodedPairs, is_usable: NDArray[np.bool_], options: ScoreOptions
) -> dict[int, NDArray[Any]]:
    """Map the index of each usable pair to the log-probabilities of its target's tokens."""
    usable_pairs = pairs.where(is_usable)
    indices = np.flatnonzero(is_usable)
    if task.model.is_language_model:  # A source is a prompt, which its target continues.
        rows = {index: [*pairs.source[index], *pairs.target[index]] for index in indices.tolist()}
        all_scores = token_log_probabilities(task.model, list(rows.values()), options)
        return {index: row[-len(pairs.target[index]) :] for index, row in zip(rows, all_scores, strict=True)}
    special_count = _scored_special_tokens(task).size()
    scores = {}
    for batch in usable_pairs.batches(BATCH_TOKENS / 2):
        with torch.inference_mode(), task.model.running(options.ablate):
            padded_scores = task.generator.score_batch(usable_pairs, batch)
        for index, row in zip(indices[batch].tolist(), padded_scores, strict=True):
            scores[index] = row[: pairs.target.lengths[index] + special_count]
    return scores


def _scored_special_tokens(task: GenerativeTask[Any]) -> SpecialTokens:
    """Return the special tokens of a target that the decoder predicts: all but the start token."""
    if task.model.is_language_model:
        return SpecialTokens()
    special_tokens = task.generator.target_special_tokens
    return SpecialTokens(special_tokens.before[1:], special_tokens.after)


def _record(task: GenerativeTask[Any], tokens: Tokens, scores: NDArray[Any], options: ScoreOptions) -> Record:
    record: Record = {"log_probability": float(scores.sum()) if len(scores) else None, "tokens": len(scores)}
    if options.by_token:
        labels = token_labels(task.model.target, tokens)
        record["by_token"] = [
            {"token": label, "text": tokens.text[start:end], "start": start, "end": end, "log_probability": value}
            for label, (start, end), value in zip(labels, tokens.offsets, scores.tolist(), strict=True)
        ]
    return record
