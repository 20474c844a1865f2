"""Train the tokenizers of a new model and encode its data. This needs no torch, so it runs while torch is imported."""

import functools
import importlib
import itertools
import math
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from zhuyi.config import autosize
from zhuyi.config.budget import Budget
from zhuyi.config.finetune import default_history
from zhuyi.config.run_options import NewRunOptions
from zhuyi.config.schema import format_duration
from zhuyi.config.settings import Settings
from zhuyi.config.tasks import TaskSpec
from zhuyi.data.batching import EncodedPairs, Sequences
from zhuyi.data.chat import Turns
from zhuyi.data.corpus import files_among
from zhuyi.data.files import size_of
from zhuyi.data.media import FeatureExtractor
from zhuyi.data.media.feature_extraction import cached_extractor, default_feature_extractor
from zhuyi.datasets.base import EncodingConfig
from zhuyi.datasets.chat import longest_history
from zhuyi.datasets.generate import has_one_example_per_line
from zhuyi.datasets.media import MediaDataset
from zhuyi.datasets.translate import training_masker
from zhuyi.errors import InputError, pluralize, warn
from zhuyi.languages import is_spaced
from zhuyi.runs.data import EncodedData, Mask, RunExamples
from zhuyi.storage.folder import Tokenizers
from zhuyi.storage.manifest import SourceProfile
from zhuyi.text.masking import SYMBOLS
from zhuyi.tokenization.sentencepiece import SentencePieceTokenizer, TrainableTokenizer
from zhuyi.tokenization.words import WordTokenizer

if TYPE_CHECKING:
    from zhuyi.inference.frozen_vit import FrozenViT

# Speeds on one core of an ordinary server.
_READ_BYTES_PER_SECOND = 4e6
_MASKED_READ_BYTES_PER_SECOND = 1.5e6  # A translator's pairs get placeholders too.
_SENTENCEPIECE_BYTES_PER_SECOND = 0.7e6
_TORCH_IMPORT_SECONDS = 3

_COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".xlsx", ".parquet")
_COMPRESSION_RATIO = 3
_BYTES_PER_MEDIA_FILE = 1000  # The text that takes as long to train on as one image or recording.

# How much text a tokenizer is trained on.
_MIN_SAMPLE_BYTES = 1e6
_MAX_SAMPLE_BYTES = 8e6
_WORD_SAMPLE_BYTES = 5e7  # Counting words is quick.
_CHUNK_CHARS = 500  # A tokenizer trains on only the start of a line, so documents are cut into chunks.


@dataclass(frozen=True)
class TokenizedData:
    """All that a model trained from scratch needs except its architecture. The models of a comparison share one."""

    task: TaskSpec
    data: EncodedData
    budget: Budget
    derived_settings: dict[str, Any]
    """The settings that follow from the data, such as vocabulary sizes. Fixed settings take precedence."""
    tokenizers: Tokenizers
    token_type: str
    """The value of `--tokens`: subwords, characters or words."""
    has_placeholders: bool
    """Whether protected spans, such as numbers and tags, were replaced by placeholder tokens."""
    labels: list[str]
    profile: SourceProfile
    image_encoder: "FrozenViT | None"
    feature_extractor: FeatureExtractor | None
    """Turns images or audio into vectors. It may still have those of the validation set cached."""


def tokenize_from_scratch(
    examples: RunExamples,
    fixed: Mapping[str, Any],
    options: NewRunOptions,
    image_encoder: "FrozenViT | None" = None,
    allow_placeholders: bool = True,
) -> TokenizedData:
    """Train tokenizers and encode the examples in a background thread, while this thread imports torch."""
    task = examples.task
    budget = Budget.given(options) or _default_budget(examples)
    token_type = options.tokens or _default_token_type(examples, fixed)
    has_placeholders = allow_placeholders and task.is_bilingual
    derived = _vocabulary_sizes(examples, fixed, token_type, budget)
    derived |= settings_from_data(examples, has_own_tokenizer=True, has_encoder=not task.is_decoder_only)
    settings = derived | dict(fixed)
    feature_extractor = cached_extractor(image_encoder or default_feature_extractor(Settings.draft(fixed)))

    def tokenize() -> TokenizedData:
        reads_trees = settings.get("encoder") == "tree"
        labels = examples.labels(reads_trees)
        held_out = examples.held_out()
        tokenizers = _train_tokenizers(examples, held_out, settings, token_type, budget, has_placeholders)
        config = EncodingConfig(
            tokenizers.source,
            tokenizers.target,
            settings["max_length"],
            template=Turns(tokenizers.source, settings.get("history") or 0),
            start_tokens=[tokenizers.source.line_end],
            labels=labels,
            reads_trees=reads_trees,
            feature_extractor=functools.partial(feature_extractor, limits=options.limit) if feature_extractor else None,
            masker=training_masker(tokenizers.source, examples.languages) if has_placeholders else None,
        )
        data = examples.split_and_encode(held_out, config)
        examples.notify(_describe_tokens(task, data.training, tokenizers, token_type, settings.get("lines")))
        if task.is_decoder_only and len(data.training) == 1:
            raise InputError(
                f"{examples.training.corpora[0].place(0)}: the text from here on has "
                f"{len(data.training.source.tokens):,} tokens, too few for one window of {config.max_length}. "
                "Give more text, or lower --set max_length."
            )
        return TokenizedData(
            task=task,
            data=data,
            budget=budget,
            derived_settings=derived,
            tokenizers=tokenizers,
            token_type=token_type,
            has_placeholders=has_placeholders,
            labels=labels,
            profile=examples.source_profile(data.trained_on, data.training, tokenizers.source),
            image_encoder=image_encoder,
            feature_extractor=feature_extractor,
        )

    with ThreadPoolExecutor(1) as pool:  # SentencePiece releases the GIL, so the two really overlap.
        tokenizing = pool.submit(tokenize)
        importlib.import_module("zhuyi.runs.from_scratch")
        return tokenizing.result()


def warn_if_preparation_is_slow(task: TaskSpec, sources: Sequence[Any], options: NewRunOptions, started: float) -> None:
    """Warn, before any work, if reading and tokenizing are likely to take over half of a time budget."""
    budget = Budget.given(options)
    if budget is None or not budget.seconds:
        return
    text_bytes = 0
    for path in files_among([*sources, *options.valid]):
        ratio = _COMPRESSION_RATIO if path.suffix.lower() in _COMPRESSED_SUFFIXES else 1
        text_bytes += (size_of(path) or 0) * ratio
    reading_seconds = text_bytes / (_MASKED_READ_BYTES_PER_SECOND if task.is_bilingual else _READ_BYTES_PER_SECOND)
    tokenizer_seconds = min(text_bytes / 2, _sample_bytes(budget)) / _SENTENCEPIECE_BYTES_PER_SECOND
    seconds = time.monotonic() - started + reading_seconds + max(tokenizer_seconds, _TORCH_IMPORT_SECONDS)
    if seconds > budget.seconds / 2:
        suggested_minutes = math.ceil(5 * seconds / 60)  # Preparation then takes a fifth.
        warn(
            f"Preparation will take about {format_duration(seconds)}, over half of --time {budget}, and leave "
            f"little for training. Give it --time {format_duration(60 * suggested_minutes)} or more."
        )


def settings_from_data(examples: RunExamples, has_own_tokenizer: bool, has_encoder: bool) -> dict[str, Any]:
    """Derive the dialogue `history` and the language model's `lines` from the data, for a model that has them."""
    settings: dict[str, Any] = {}
    if examples.task.is_dialogue and has_encoder:
        settings["history"] = default_history(longest_history(examples.kept_examples()))
    if examples.task.is_decoder_only and has_own_tokenizer:
        settings["lines"] = has_one_example_per_line(examples.kept_examples())
    return settings


def _default_budget(examples: RunExamples) -> Budget:
    """Choose a time budget in proportion to the size of the data, and print it."""
    text_bytes = sum(examples.text_bytes())
    if examples.task.reads_media:
        text_bytes += _BYTES_PER_MEDIA_FILE * len(examples.training)
    budget = autosize.choose_budget(text_bytes)
    examples.notify(f"No budget given: training for up to {budget}. --time, --epochs or --steps sets one.")
    return budget


def _default_token_type(examples: RunExamples, fixed: Mapping[str, Any]) -> str:
    """Choose between subwords, characters and words."""
    if fixed.get("encoder") == "tree":
        return "words"
    # With no spaces between words, a subword may cross an entity's boundary, and is too rare to learn labels from.
    if examples.task.is_encoder_only and not is_spaced(examples.languages[0]):
        return "characters"
    return "subwords"


def _vocabulary_sizes(
    examples: RunExamples, fixed: Mapping[str, Any], token_type: str, budget: Budget
) -> dict[str, Any]:
    """Choose the settings `source_vocabulary` and `target_vocabulary`."""
    source_bytes, target_bytes = examples.text_bytes()
    if token_type == "words":
        size = autosize.MAX_WORD_VOCABULARY
    elif examples.task.has_labels:
        size = autosize.labelling_vocabulary(source_bytes)
    else:
        if not examples.task.is_encoder_decoder:
            target_bytes = 0
        return autosize.vocabulary_sizes(source_bytes, target_bytes, budget, fixed["shared_vocabulary"])
    return {"source_vocabulary": size, "target_vocabulary": size}


def _sample_bytes(budget: Budget) -> float:
    """Return how much text SentencePiece trains on: what it manages in a twentieth of the budget, within bounds."""
    affordable = (budget.seconds or math.inf) / 20 * _SENTENCEPIECE_BYTES_PER_SECOND
    return min(_MAX_SAMPLE_BYTES, max(_MIN_SAMPLE_BYTES, affordable))


def _train_tokenizers(
    examples: RunExamples,
    held_out: Mask,
    settings: Mapping[str, Any],
    token_type: str,
    budget: Budget,
    has_placeholders: bool,
) -> Tokenizers:
    """Train the source and target tokenizers, or one for both, on a sample of the training text."""
    task = examples.task
    symbols = SYMBOLS if has_placeholders else ""
    if token_type == "words":
        max_bytes = _WORD_SAMPLE_BYTES
    elif settings["shared_vocabulary"] and task.is_encoder_decoder:
        max_bytes = _sample_bytes(budget) / 2  # One tokenizer trains on both sides.
    else:
        max_bytes = _sample_bytes(budget)
    sources, targets = _sample_texts(examples, held_out, max_bytes)
    if not task.is_bilingual and token_type != "words":
        sources = _chunked(sources)
    source_spaced, target_spaced = map(is_spaced, examples.languages)

    def train(texts: list[str], size: int, spaced: bool) -> TrainableTokenizer:
        if token_type == "words":
            return WordTokenizer.learn(texts, size, symbols).for_task(task.name)
        spaced = spaced and not task.is_decoder_only
        tokenizer = SentencePieceTokenizer.learn(texts, size, tokens=token_type, spaced=spaced, symbols=symbols)
        return tokenizer.for_task(task.name)

    if settings["shared_vocabulary"]:
        texts = sources
        spaced = source_spaced and bool(sources)
        if task.is_encoder_decoder:
            texts = sources + targets
            spaced = spaced or target_spaced
        shared = train(texts, settings["target_vocabulary"], spaced)
        return Tokenizers(shared, shared)
    with ThreadPoolExecutor(1) as pool:
        source = pool.submit(train, sources, settings["source_vocabulary"], source_spaced)
        target = train(targets, settings["target_vocabulary"], target_spaced)
        return Tokenizers(source.result(), target)


def _sample_texts(examples: RunExamples, held_out: Mask, max_bytes: float) -> tuple[list[str], list[str]]:
    """Draw a fixed random sample of the training sources and targets, with about `max_bytes` on the larger side."""
    training = examples.training
    candidates = training.kept & ~held_out
    if not candidates.any():
        candidates = held_out
    candidate_indices = np.flatnonzero(candidates)
    share = min(1.0, max_bytes / max(examples.text_bytes(max_chars=None)))
    shuffled = np.random.default_rng(0).permutation(candidate_indices)
    indices = np.sort(shuffled[: math.ceil(len(shuffled) * share)])

    if examples.task.reads_media:  # The sources are file names, and one file may have several texts.
        dataset = cast(MediaDataset, examples.dataset)
        sample = itertools.compress(training.examples(candidates), np.isin(candidate_indices, indices))
        return [], [text for example in sample for text in dataset.texts(example)]
    return [training.sources[index] for index in indices], [training.targets[index] for index in indices]


def _chunked(documents: Sequence[str]) -> list[str]:
    lines = (line for document in documents for line in document.split("\n"))
    return [line[start : start + _CHUNK_CHARS] for line in lines for start in range(0, len(line), _CHUNK_CHARS)]


def _describe_tokens(
    task: TaskSpec, rows: EncodedPairs, tokenizers: Tokenizers, token_type: str, by_line: bool | None
) -> str:
    """Describe the lengths of the encoded data and the sizes of the vocabularies in one line."""
    if task.reads_media:
        positions = rows.source.lengths
        return (
            f"{pluralize(len(rows), 'text')} of {rows.target.lengths.mean():.0f} tokens "
            f"(vocabulary {len(tokenizers.target):,}), "
            f"for sources of {positions.mean():.0f} positions (longest {positions.max()})."
        )
    if task.is_encoder_decoder:
        unit = "sentence" if task.is_bilingual else "text"
        source = _describe_side(rows.source, tokenizers.source)
        target = _describe_side(rows.target, tokenizers.target)
        return f"Tokens per {unit}: source {source}, target {target}."
    description = f"{len(rows.source.tokens):,} tokens ({token_type}; vocabulary {len(tokenizers.source):,})."
    if by_line is not None:
        description += " Each line is an example." if by_line else " It is running text."
    return description


def _describe_side(sequences: Sequences, tokenizer: TrainableTokenizer) -> str:
    lengths = sequences.lengths
    return f"{lengths.mean():.0f} (longest {lengths.max()}, vocabulary {len(tokenizer):,})"
