"""Read a run's examples, split off the validation set, encode them, and report what was dropped."""

import dataclasses
import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from zhuyi.config.options import FileOptions
from zhuyi.config.tasks import TaskSpec
from zhuyi.console import Notify, shortened
from zhuyi.data import spool
from zhuyi.data.batching import EncodedPairs, Vectors
from zhuyi.data.corpus import files_among, find_languages
from zhuyi.data.encodings import printable
from zhuyi.data.example import Example
from zhuyi.data.filtering import Selection, hold_out, warn_if_misaligned
from zhuyi.datasets import dataset_for
from zhuyi.datasets.base import EncodingConfig, TaskDataset
from zhuyi.errors import InputError, pluralize, warn
from zhuyi.languages import Languages, require_language
from zhuyi.runs.large_corpus import encode_cached
from zhuyi.storage.manifest import SourceProfile
from zhuyi.storage.origin import DataFile, DataProvenance, given_file_options
from zhuyi.storage.run_data import digests
from zhuyi.text.language_tags import with_given_variants
from zhuyi.tokenization.base import Tokenizer

if TYPE_CHECKING:
    from zhuyi.inference.model import LoadedModel

Mask = NDArray[np.bool_]
"""One flag for each example of a `Selection`."""
Fingerprints = NDArray[np.uint64]

_SIZE_SAMPLE = 10_000  # Examples from which the size of the text is estimated.
_PROFILE_SAMPLE = 2000  # Examples from which the tokens per character are estimated.
_MAX_SAMPLED_CHARS = 2000  # A model reads only the start of a long text.
_MAX_LENGTH_RATIO = 1000  # The most that `SourceProfile` accepts.
_MAX_LABEL_CHARS = 40  # In a message.
_MAX_LABELS_SHOWN = 10
_MANY_LABELS = 20
_OVERLAP_SHARE = 0.5  # A validation text counts as seen if more than this share of its parts is in training.


@dataclass(frozen=True)
class EncodedData:
    """A run's data after tokenization: the training rows, the validation examples, and where they came from."""

    dataset: TaskDataset
    training: EncodedPairs
    validation: list[Example]
    """All that could serve. The plan may choose fewer."""
    trained_on: Mask
    """Which of the training examples that were read are in `training`."""
    fingerprints: Fingerprints
    """One for each example in `training`."""
    languages: Languages
    file_digests: dict[str, str]
    reading: DataProvenance
    dropped: bytes
    """The examples that were left out, as JSON Lines."""
    corrections: Sequence[Example] = ()
    """The training examples, if the run must learn each exactly."""
    replay: Sequence[Example] = ()
    """A sample of the base model's data."""

    @property
    def example_count(self) -> int:
        """The number of training examples. An example may give several rows, or share one with others."""
        return len(self.fingerprints)


@dataclass
class RunExamples:
    """The training and validation examples of a run as they were read, with a record of each one dropped."""

    task: TaskSpec
    dataset: TaskDataset
    training: Selection
    validation: Selection | None
    """None if no validation data was given. Some training examples are then held out."""
    languages: Languages
    notify: Notify
    files: list[Path]
    reading: DataProvenance
    replay: Selection | None = None
    """The base model's data, if that was given."""

    @property
    def selections(self) -> list[Selection]:
        return [self.training, self.validation] if self.validation else [self.training]

    def kept_examples(self) -> Iterator[Example]:
        """Iterate over the training examples that have not been dropped."""
        return self.training.examples(self.training.kept)

    def text_bytes(self, max_chars: int | None = _MAX_SAMPLED_CHARS) -> tuple[int, int]:
        """Estimate the bytes of the training sources and targets, counting at most `max_chars` of each text."""
        stride = max(1, len(self.training) // _SIZE_SAMPLE)

        def estimate(texts: Sequence[str]) -> int:
            return stride * sum(len(printable(text[:max_chars]).encode()) for text in texts[::stride])

        return estimate(self.training.sources), estimate(self.training.targets)

    def held_out(self) -> Mask:
        """Choose the training examples to validate on, if no validation data was given. The seed plays no part."""
        if self.validation:
            return np.zeros(len(self.training), bool)
        return hold_out(self.training, self.dataset.has_classes)

    def labels(self, reads_trees: bool) -> list[str]:
        """List the labels that the head must predict. With `reads_trees`, those of inner nodes count too."""
        if not self.task.has_labels:
            return []
        examples = list(self.kept_examples())
        self._warn_of_unseen_labels(examples)
        labels = self.dataset.label_names(examples, reads_trees)
        if len(labels) == 1:
            raise InputError(
                f"Every example from {examples[0].place} on has the label "
                f"{shortened(labels[0], _MAX_LABEL_CHARS)!r}. Training needs at least two labels."
            )
        if self.dataset.has_classes and len(labels) > max(_MANY_LABELS, len(examples) / 2):
            warn(f"There are {len(labels):,} labels among {len(examples):,} examples. Is that the right column?")
        return labels

    def _warn_of_unseen_labels(self, training: Sequence[Example]) -> None:
        """Warn of labels that occur in the validation set and not in training."""
        if not self.validation:
            return
        known = {label for example in training for label, _ in self.dataset.labels(example)}
        unseen: dict[str, str] = {}
        for example in self.validation.examples(self.validation.kept):
            for label, place in self.dataset.labels(example):
                if label not in known:
                    unseen.setdefault(label, f"{shortened(label, _MAX_LABEL_CHARS)!r} ({place})")
        if unseen:
            shown = "; ".join(itertools.islice(unseen.values(), _MAX_LABELS_SHOWN))
            warn(
                f"Validation has {pluralize(len(unseen), 'label')} that training lacks, and that the model can never "
                f"predict: {shown}."
            )

    def encode(
        self, selection: Selection, chosen: Mask, config: EncodingConfig, augments: bool = True
    ) -> tuple[EncodedPairs, dict[int, str]]:
        """Encode the chosen examples, and drop from the selection those that give no row.

        Returns the rows, and the place of each example that was truncated.
        """
        config = dataclasses.replace(config, augments=augments and selection is self.training)
        if self.task.is_bilingual and chosen.sum() > spool.MAX_ITEMS_IN_MEMORY:
            rows, left_out = encode_cached(self.dataset, selection, chosen, config, self.notify)
        else:
            rows, left_out = self.dataset.encode(selection.examples(chosen), config)
        indices = np.flatnonzero(chosen)
        selection.drop({int(indices[position]): reason for position, reason in left_out.dropped.items()})
        return rows, left_out.truncated

    def split_and_encode(self, held_out: Mask, config: EncodingConfig) -> EncodedData:
        """Split off the validation set, encode the training set, and print what was dropped.

        Validation examples are encoded only to drop those that the model cannot read.
        """
        training = self.training
        rows, truncated = self.encode(training, training.kept & ~held_out, config)
        if self.validation:
            # An example with an unknown label gives no row, but must stay to count as a mistake.
            if not config.labels:
                self.encode(self.validation, self.validation.kept, config)
            validation = list(self.validation.examples(self.validation.kept))
        else:
            self.encode(training, held_out, config)
            if held_out.any() and not (held_out & training.kept).any():  # All were too long, so choose others.
                return self.split_and_encode(self.held_out(), config)
            if len(rows) and held_out.any():
                validation = list(training.examples(training.kept & held_out))
            else:
                warn(f"There are too few different {self.dataset.noun}s to hold any out, so validation uses them all.")
                rows, truncated = self.encode(training, training.kept, config)
                held_out = np.zeros_like(held_out)
                validation = list(self.kept_examples())
        if not len(rows):
            raise InputError(f"{training.corpora[0].place(0)}: the text is too short to learn from.")

        trained_on = training.kept & ~held_out
        self.report_dropped(truncated, config)
        self._report_split(int(trained_on.sum()), len(validation))
        return self.encoded(rows, validation, trained_on)

    def encoded(self, rows: EncodedPairs, validation: list[Example], trained_on: Mask) -> EncodedData:
        """Combine the rows of the examples in `trained_on` with the record of where they came from."""
        return EncodedData(
            dataset=self.dataset,
            training=rows,
            validation=validation,
            trained_on=trained_on,
            fingerprints=self.training.fingerprints[trained_on],
            languages=self.languages,
            file_digests=self.file_digests(),
            reading=self.reading,
            dropped=self.dropped_lines(),
        )

    def report_dropped(self, truncated: dict[int, str], config: EncodingConfig) -> None:
        """Print how many examples were dropped or truncated, why, and where the first one is."""
        noun = self.dataset.noun
        for selection, name in zip(self.selections, ("training", "validation"), strict=False):
            if not selection.reasons:
                continue
            first = next(selection.dropped())
            message = (
                f"Dropped {pluralize(len(selection.reasons), f'{name} {noun}')}: {selection.summary()}. "
                f"The first: {first['file']}, line {first['line']:,}."
            )
            # A stray empty or long line is ordinary. Losing a tenth, or examples that were misread, is not.
            if len(selection.reasons) > len(selection) / 10 or any(corpus.problems for corpus in selection.corpora):
                warn(message)
            else:
                self.notify(message)
        if truncated:
            warn(
                f"Truncated {pluralize(len(truncated), noun)} over max_length={config.max_length} tokens. "
                f"The first: {next(iter(truncated.values()))}."
            )

    def _report_split(self, training_count: int, validation_count: int) -> None:
        """Print the sizes of the two sets, and warn if they overlap."""
        noun = self.dataset.noun
        fingerprints = self.training.fingerprints[self.training.kept]
        duplicates = len(fingerprints) - len(np.unique(fingerprints))
        overlap = 0
        origin = "held out"
        if self.validation:
            seen = np.isin(self.validation.fingerprints, fingerprints)
            seen |= self.dataset.find_overlap(self.validation.sources, self.training.sources, _OVERLAP_SHARE)
            overlap = int(seen[self.validation.kept].sum())
            origin = f"{overlap:,} also in training"
        self.notify(
            f"Training on {pluralize(training_count, noun)} ({pluralize(duplicates, 'duplicate')} kept); "
            f"validating on {validation_count:,} ({origin})."
        )
        if overlap:
            warn(
                f"{overlap:,} of the {validation_count:,} validation {noun}s are in the training data too, "
                "which inflates the scores."
            )

    def dropped_lines(self) -> bytes:
        """List the examples that were left out, as JSON Lines."""
        records = (record for selection in self.selections for record in selection.dropped())
        return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()

    def file_digests(self) -> dict[str, str]:
        """Hash each file that was read, and each image or recording that those list. A missing one gets ""."""
        result = digests(self.files)
        if self.task.reads_media:
            listed = {name: "" for selection in self.selections for name in selection.sources if name}
            result |= listed
            result |= digests([Path(name) for name in listed])
        return result

    def source_profile(self, trained_on: Mask, rows: EncodedPairs, tokenizer: Tokenizer) -> SourceProfile:
        """Summarize the training sources, so that an unfamiliar input can be flagged later."""
        alphabet: set[str] = set()
        sample = []
        if not isinstance(rows.source, Vectors):
            stride = max(1, int(trained_on.sum()) // _PROFILE_SAMPLE)
            for index, text in enumerate(itertools.compress(self.training.sources, trained_on)):
                alphabet.update(text)
                if index % stride == 0:
                    sample.append(text[:_MAX_SAMPLED_CHARS])
        sample_tokens = sum(map(len, tokenizer.encode_all(sample)))
        sample_chars = sum(map(len, sample))
        length_ratio = max(1, len(rows.target.tokens)) / max(1, rows.source.lengths.sum())
        return SourceProfile(
            alphabet="".join(sorted(alphabet)),
            longest=max(1, int(rows.source.lengths.max())),
            tokens_per_char=_three_digits((1 + sample_tokens) / (1 + sample_chars)),
            length_ratio=_three_digits(min(_MAX_LENGTH_RATIO, length_ratio)),
        )

    def extended_profile(self, model: "LoadedModel", trained_on: Mask, rows: EncodedPairs) -> SourceProfile | None:
        """Extend a trained model's source profile to these examples. A pretrained model has no profile."""
        if model.profile is None:
            return None
        return model.profile | self.source_profile(trained_on, rows, model.source)


def _three_digits(value: float) -> float:
    return float(f"{value:.3g}")


def read_run_examples(
    task: TaskSpec,
    sources: Sequence[Any],
    validation_sources: Sequence[Any],
    options: FileOptions,
    notify: Notify,
    given_languages: Languages,
    default_languages: Languages = (None, None),
    replay_sources: Sequence[Any] = (),
) -> RunExamples:
    """Read the training and validation examples, detect their languages, and print what was read.

    A script or region in `given_languages` chooses among a table's columns of one language.
    `default_languages`, those of a base model, choose a table's columns and apply where detection fails.
    """
    dataset = dataset_for(task.name)
    source, target = (name and require_language(name) for name in given_languages)
    given_tags = with_given_variants((source, target), given_languages)
    corpora = dataset.corpora(sources, options, notify, given_tags if any(given_tags) else default_languages)
    detected = find_languages(corpora, (source, target))
    languages = detected[0] or default_languages[0], detected[1] or default_languages[1]
    if task.reads_media:  # There is one language, and the file names in the source column say nothing of it.
        if source and target and source != target:
            raise InputError(f"A model learns to {task.name} in one language, but two are given.")
        language = source or languages[1]
        languages = language, language

    tags = with_given_variants(languages, given_tags)
    validation_corpora = dataset.corpora(validation_sources, options, notify, tags) if validation_sources else []
    replay_corpora = dataset.corpora(replay_sources, options, notify, tags) if replay_sources else []
    examples = RunExamples(
        task=task,
        dataset=dataset,
        validation=Selection(validation_corpora, dataset.noun, dataset.fingerprints) if validation_corpora else None,
        training=Selection(corpora, dataset.noun, dataset.fingerprints),
        replay=Selection(replay_corpora, dataset.noun, dataset.fingerprints) if replay_corpora else None,
        languages=languages,
        notify=notify,
        files=files_among([*sources, *validation_sources, *replay_sources]),
        reading=DataProvenance(
            files=DataFile.of_all(sources),
            valid=DataFile.of_all(validation_sources),
            replay=DataFile.of_all(replay_sources),
            options=given_file_options(options),
            languages=given_tags,
            likely_languages=default_languages,
        ),
    )
    _report_examples(examples)
    warn_if_misaligned([*corpora, *validation_corpora, *replay_corpora])
    return examples


def _report_examples(examples: RunExamples) -> None:
    """Print each file's count and the first example, so that a wrong column or direction shows at once."""
    dataset = examples.dataset
    training = examples.training
    for corpus in training.corpora:
        examples.notify(f"Read {pluralize(len(corpus), dataset.noun)} from {corpus.name}.")

    first = int(training.kept.argmax())
    sides = [dataset.describe_source(training.sources[first]), shortened(training.targets[first])]
    message = f"First {dataset.noun}: {' → '.join(side for side in sides if side)}"
    if examples.task.is_bilingual:
        source, target = examples.languages
        message = f"Direction: {source or '?'} → {target or '?'}. {message}"
    examples.notify(message)
