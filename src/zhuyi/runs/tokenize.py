"""For a model from scratch: tokenizers, and the data in them. It needs no torch, so it runs while that is imported."""

import itertools
import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from zhuyi.config.budget import Budget
from zhuyi.config.finetune import default_history
from zhuyi.config.presets import MEDIA_TASKS, PAIR_TASKS
from zhuyi.config.schema import format_duration
from zhuyi.data.batching import EncodedPairs, Vectors
from zhuyi.data.chat import Turns
from zhuyi.data.example import Example
from zhuyi.data.files import size_of
from zhuyi.data.filtering import Selection
from zhuyi.data.media import FeatureExtractor, Floats
from zhuyi.datasets import DATASETS
from zhuyi.datasets.base import EncodingConfig
from zhuyi.datasets.chat import longest_history
from zhuyi.datasets.generate import has_a_line_each
from zhuyi.datasets.media import MediaDataset
from zhuyi.datasets.translate import training_masker
from zhuyi.errors import InputError, pluralize, warn
from zhuyi.languages import Languages, is_spaced
from zhuyi.runs.data import RunExamples
from zhuyi.runs.saved_data import SavedData
from zhuyi.storage.folder import Tokenizers
from zhuyi.storage.manifest import SourceProfile
from zhuyi.storage.origin import Reading
from zhuyi.storage.run_data import RunData
from zhuyi.text.masking import SYMBOLS
from zhuyi.tokenization.base import Tokenizer
from zhuyi.tokenization.sentencepiece import OwnTokenizer, SentencePieceTokenizer
from zhuyi.tokenization.words import WordTokenizer

if TYPE_CHECKING:
    from zhuyi.inference.frozen_vit import FrozenViT

# Rates on one core of an ordinary server, in bytes of text a second.
_READING_RATE, _LEARNING_RATE = 4e6, 0.7e6
_IMPORT_SECONDS = 3
_WORDS_SAMPLE = 5e7  # Bytes. Counting words is quick.


@dataclass
class TokenizedData:
    tokenizers: Tokenizers
    training: EncodedPairs
    validation: list[Example]
    profile: SourceProfile
    fingerprints: NDArray[np.uint64]
    """Of the training examples."""
    tokens: str
    labels: list[str]
    placeholders: bool
    """Whether the text was masked."""


@dataclass
class RunInputs:
    """All that a new run needs but its architecture. The runs of a comparison share one."""

    task: str
    prepared: TokenizedData
    languages: Languages
    budget: Budget
    derived: dict[str, int]
    """The settings that the data was prepared with, unless others were fixed."""
    files: dict[str, str]
    """The digest of each file read."""
    reading: Reading
    dropped: bytes
    vit: "FrozenViT | None" = None
    feature_extractor: FeatureExtractor | None = None
    """What made the vectors of the images or the sound, and may still know those of validation."""
    reach: float | None = None
    """The training tokens that validation is sized for; by default those that the run itself expects."""

    def saved_data(self, validation: Sequence[Example]) -> SavedData:
        """Gather what a run keeps of it, with those of the validation examples that the run can afford."""
        encoded = RunData(self.prepared.training, validation, self.files)
        return SavedData.of(DATASETS[self.task], encoded, self.prepared.fingerprints, self.dropped, self.reading)


def warn_if_slow(files: Sequence[Path], budget: Budget, started: float) -> None:
    """Say so before the work if preparation looks like taking half of a time budget."""
    if not budget.seconds:
        return
    packed = (".gz", ".bz2", ".xz", ".xlsx", ".parquet")
    size = sum((size_of(path) or 0) * (3 if path.suffix.lower() in packed else 1) for path in files)
    learning = min(size / 2, _sample_bytes(budget)) / _LEARNING_RATE
    seconds = time.monotonic() - started + size / _READING_RATE + max(learning, _IMPORT_SECONDS)
    if seconds > budget.seconds / 2:
        warn(
            f"Preparation will take about {format_duration(seconds)}, over half of --time {budget}, and leave "
            f"little for training. Give it --time {format_duration(60 * math.ceil(seconds / 12))} or more."
        )


def _sample_bytes(budget: Budget) -> float:
    """How much text a tokenizer learns from: what a twentieth of the time allows, within bounds."""
    return min(8e6, max(1e6, (budget.seconds or math.inf) / 20 * _LEARNING_RATE))


def learn_tokenizers(
    texts: RunExamples,
    training: NDArray[np.bool_],
    settings: Mapping[str, Any],
    tokens: str,
    budget: Budget,
    symbols: str,
) -> Tokenizers:
    """Each of the `symbols` gets a token."""
    shared = settings["shared_vocabulary"]
    numbers = np.random.default_rng(0).permutation(np.flatnonzero(training))
    task, is_pair = texts.dataset.task, texts.dataset.task in PAIR_TASKS
    sampled = _WORDS_SAMPLE if tokens == "words" else _sample_bytes(budget) / (1 + (shared and is_pair))
    share = min(1.0, sampled / max(texts.sizes(None)))
    numbers = np.sort(numbers[: math.ceil(len(numbers) * share)])
    sources, targets = ([side[n] for n in numbers] for side in (texts.training.sources, texts.training.targets))
    if task in MEDIA_TASKS:
        examples = itertools.compress(texts.training.examples(training), np.isin(np.flatnonzero(training), numbers))
        sources, targets = [], [text for it in examples for text in cast(MediaDataset, texts.dataset).texts(it)]
    if task != "translate" and tokens != "words":  # A tokenizer learns from the start of each line.
        sources = [
            line[at : at + 500] for text in sources for line in text.split("\n") for at in range(0, len(line), 500)
        ]
    source_spaced, target_spaced = map(is_spaced, texts.languages)

    def learn(sample: list[str], side: str, spaced: bool) -> OwnTokenizer:
        size = settings[f"{side}_vocabulary"]
        if tokens == "words":
            return WordTokenizer.learn(sample, size, symbols).for_task(task)
        spaced = spaced and task != "generate"
        return SentencePieceTokenizer.learn(sample, size, tokens=tokens, spaced=spaced, symbols=symbols).for_task(task)

    if shared:
        both = learn(
            sources + targets * is_pair, "target", (source_spaced and bool(sources)) or (target_spaced and is_pair)
        )
        return Tokenizers(both, both)
    with ThreadPoolExecutor(1) as pool:
        source = pool.submit(learn, sources, "source", source_spaced)
        target = learn(targets, "target", target_spaced)
        return Tokenizers(source.result(), target)


def with_form(fixed: Mapping[str, Any], texts: RunExamples, is_own: bool, has_encoder: bool) -> dict[str, Any]:
    """The settings, with those that follow from the form of the data."""
    task, examples = texts.dataset.task, texts.training.examples(texts.training.kept)
    found: dict[str, Any] = {}
    if task == "chat" and has_encoder:
        found["history"] = default_history(longest_history(examples))
    if task == "generate" and is_own:
        found["lines"] = has_a_line_each(examples)
    for name, need in (("history", "an encoder-decoder that chats"), ("lines", "a language model of zhuyi's own")):
        if fixed.get(name) is not None and name not in found:
            raise InputError(f"The setting {name} needs {need}, so it would have no effect.")
    return found | dict(fixed)


def usual_tokens(texts: RunExamples, fixed: Mapping[str, Any]) -> str:
    """With no spaces between words, a subword might straddle an entity's bounds, and is too rare to learn labels by."""
    if fixed.get("encoder") == "tree":
        return "words"
    only_reads = texts.dataset.task in ("fill", "tag", "classify")
    return "characters" if only_reads and not is_spaced(texts.languages[0]) else "subwords"


def prepare(
    texts: RunExamples,
    settings: Mapping[str, Any],
    tokens: str,
    budget: Budget,
    feature_extractor: Callable[[Path], Floats] | None,
    placeholders: bool,
) -> TokenizedData:
    reads_trees = settings.get("encoder") == "tree"
    task, labels, held = texts.dataset.task, texts.outputs(reads_trees), texts.held_out()
    learnt = texts.training.kept & ~held
    tokenizers = learn_tokenizers(
        texts, learnt if learnt.any() else held, settings, tokens, budget, SYMBOLS if placeholders else ""
    )
    template, opening = Turns(tokenizers.source, settings.get("history") or 0), [tokenizers.source.line_end]
    masker = training_masker(tokenizers.source, texts.languages) if placeholders else None
    encoding_config = EncodingConfig(
        *tokenizers, settings["max_length"], "", template, opening, (), labels, reads_trees, feature_extractor, masker
    )
    rows, validation, learnt = texts.split(held, encoding_config)

    if task in MEDIA_TASKS:
        sources, targets = rows.source.lengths, rows.target.lengths
        texts.notify(
            f"{pluralize(len(rows), 'text')} of {targets.mean():.0f} tokens (vocabulary {len(tokenizers.target):,}), "
            f"for sources of {sources.mean():.0f} positions (longest {sources.max()})."
        )
    elif task in PAIR_TASKS:
        sides = zip(("source", "target"), (rows.source, rows.target), tokenizers, strict=True)
        lengths = (
            f"{name} {side.lengths.mean():.0f} (longest {side.lengths.max()}, vocabulary {len(t):,})"
            for name, side, t in sides
        )
        texts.notify(f"Tokens a {'sentence' if task == 'translate' else 'text'}: {', '.join(lengths)}.")
    else:
        form = {True: " Each line is an example.", False: " It is running text.", None: ""}[settings.get("lines")]
        texts.notify(f"{len(rows.source.tokens):,} tokens ({tokens}; vocabulary {len(tokenizers.source):,}).{form}")
    if task == "generate" and len(rows) == 1:
        raise InputError(
            f"{texts.training.corpora[0].place(0)}: the text from here on has {len(rows.source.tokens):,} tokens, too "
            f"few for one window of {settings['max_length']}. Give more text, or lower --set max_length."
        )
    found = profile(texts.training, learnt, rows, tokenizers.source)
    return TokenizedData(
        tokenizers, rows, validation, found, texts.training.fingerprints[learnt], tokens, labels, placeholders
    )


def profile(selection: Selection, learnt: NDArray[np.bool_], rows: EncodedPairs, tokenizer: Tokenizer) -> SourceProfile:
    alphabet: set[str] = set()
    sample, stride = [], max(1, int(learnt.sum()) // 2000)
    for number, text in enumerate(
        () if isinstance(rows.source, Vectors) else itertools.compress(selection.sources, learnt)
    ):
        alphabet.update(text)
        if number % stride == 0:
            sample.append(text[:2000])
    return SourceProfile(
        alphabet="".join(sorted(alphabet)),
        longest=max(1, int(rows.source.lengths.max())),
        tokens_per_char=float(f"{(1 + sum(map(len, tokenizer.encode_all(sample)))) / (1 + sum(map(len, sample))):.3g}"),
        length_ratio=float(f"{min(1000, max(1, len(rows.target.tokens)) / max(1, rows.source.lengths.sum())):.3g}"),
    )
