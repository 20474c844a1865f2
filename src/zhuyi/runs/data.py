"""A run's examples: read, split for validation, encoded, and each one accounted for."""

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from zhuyi.config.finetune import LABELLING_TASKS
from zhuyi.config.options import FileOptions
from zhuyi.config.presets import MEDIA_TASKS
from zhuyi.console import Notify, shortened
from zhuyi.data import spool
from zhuyi.data.batching import EncodedPairs
from zhuyi.data.corpus import files_among, find_languages
from zhuyi.data.encodings import printable
from zhuyi.data.example import Example
from zhuyi.data.filtering import Selection, hold_out, warn_if_misaligned
from zhuyi.datasets.base import EncodingConfig, TaskDataset
from zhuyi.errors import InputError, pluralize, warn
from zhuyi.languages import Languages
from zhuyi.runs.large_corpus import encode_once
from zhuyi.storage.origin import DataFile, Reading, given_file_options
from zhuyi.storage.run_data import digests

Chosen = NDArray[np.bool_]


class Split(NamedTuple):
    training: EncodedPairs
    validation: list[Example]
    learnt: Chosen
    """Which of the training examples the rows are of."""


@dataclass
class RunExamples:
    """What was read for a run."""

    dataset: TaskDataset
    training: Selection
    validation: Selection | None
    languages: Languages
    notify: Notify
    files: list[Path]
    reading: Reading

    @property
    def selections(self) -> list[Selection]:
        return [self.training, self.validation] if self.validation else [self.training]

    def sizes(self, longest: int | None = 2000) -> tuple[int, int]:
        """Bytes of the training sources and targets, from a sample. Of a long one, a model reads only the start."""
        stride = max(1, len(self.training) // 10_000)
        sides = self.training.sources, self.training.targets
        source, target = (
            stride * sum(len(printable(text[:longest]).encode()) for text in side[::stride]) for side in sides
        )
        return source, target

    def held_out(self) -> Chosen:
        """Which training examples serve as validation: some, if none were given. The model's seed plays no part."""
        return (
            np.zeros(len(self.training), bool) if self.validation else hold_out(self.training, self.dataset.has_classes)
        )

    def outputs(self, of_nodes: bool) -> list[str]:
        """What a head must tell apart. Labels that only validation has are named."""
        if self.dataset.task not in LABELLING_TASKS:
            return []
        examples = list(self.training.examples(self.training.kept))
        known = {label for example in examples for label, _ in self.dataset.labels(example)}
        held = self.validation.examples(self.validation.kept) if self.validation else ()
        unknown: dict[str, str] = {}
        for label, place in (it for example in held for it in self.dataset.labels(example) if it[0] not in known):
            unknown.setdefault(label, f"{shortened(label, 40)!r} ({place})")
        if unknown:
            warn(
                f"Validation has {pluralize(len(unknown), 'label')} that training lacks, and that the model can never "
                f"give: {'; '.join(list(unknown.values())[:10])}."
            )
        outputs = self.dataset.outputs(examples, of_nodes)
        if len(outputs) == 1:
            raise InputError(
                f"All from {examples[0].place} on has the label {shortened(outputs[0], 40)!r}. A model needs two at "
                "least to tell apart."
            )
        if self.dataset.has_classes and len(outputs) > max(20, len(examples) / 2):
            warn(f"There are {len(outputs):,} labels among {len(examples):,} examples. Is that the right column?")
        return outputs

    def encode(
        self, selection: Selection, chosen: Chosen, encoding_config: EncodingConfig
    ) -> tuple[EncodedPairs, dict[int, str]]:
        """The rows, and the places of examples that were shortened. What gives none is dropped."""
        encoding_config = dataclasses.replace(encoding_config, augments=selection is self.training)
        if self.dataset.task == "translate" and chosen.sum() > spool.MAX_ITEMS_IN_MEMORY:
            rows, losses = encode_once(self.dataset, selection, chosen, encoding_config, self.notify)
        else:
            rows, losses = self.dataset.encode(selection.examples(chosen), encoding_config)
        numbers = np.flatnonzero(chosen)
        selection.drop({int(numbers[index]): fault for index, fault in losses.dropped.items()})
        return rows, losses.shortened

    def split(self, held: Chosen, encoding_config: EncodingConfig) -> Split:
        """With a report."""
        selection = self.training
        training, cut = self.encode(selection, selection.kept & ~held, encoding_config)
        if self.validation:
            # An example whose label is unknown gives no row, but must count as a mistake.
            if not encoding_config.labels:
                self.encode(self.validation, self.validation.kept, encoding_config)
            validation = list(self.validation.examples(self.validation.kept))
        else:
            self.encode(selection, held, encoding_config)
            if held.any() and not (held & selection.kept).any():  # All that were held out have proved too long.
                return self.split(self.held_out(), encoding_config)
            if not (len(training) and held.any()):
                warn(f"There are too few different {self.dataset.noun}s to hold any out, so validation uses them all.")
                training, cut = self.encode(selection, selection.kept, encoding_config)
                held = np.zeros_like(held)
            validation = list(selection.examples(selection.kept & (held if held.any() else ~held)))
        if not len(training):
            raise InputError(f"{selection.corpora[0].place(0)}: the text is too short to learn from.")
        split = Split(training, validation, selection.kept & ~held)
        self.report_losses(cut, encoding_config)
        self._report(split)
        return split

    def report_losses(self, cut: dict[int, str], encoding_config: EncodingConfig) -> None:
        noun = self.dataset.noun
        for selection, name in zip(self.selections, ("training", "validation"), strict=False):
            if selection.reasons:
                # A stray empty or long line is ordinary. Losing a tenth, or examples that were misread, is not.
                serious = len(selection.reasons) > len(selection) / 10 or any(c.problems for c in selection.corpora)
                message = f"Dropped {pluralize(len(selection.reasons), f'{name} {noun}')}: {selection.summary()}."
                first = next(selection.dropped())
                (warn if serious else self.notify)(f"{message} The first: {first['file']}, line {first['line']:,}.")
        if cut:
            warn(
                f"Only a part is learnt from of {pluralize(len(cut), noun)} {encoding_config.too_long}. "
                f"The first: {next(iter(cut.values()))}."
            )

    def _report(self, split: Split) -> None:
        noun, hashes = self.dataset.noun, self.training.fingerprints[self.training.kept]
        repeats, overlap = len(hashes) - len(np.unique(hashes)), 0
        if self.validation:
            seen = np.isin(self.validation.fingerprints, hashes)
            seen |= self.dataset.overlapping(self.validation.sources, self.training.sources, 0.5)
            overlap = int(seen[self.validation.kept].sum())
        origin = f"{overlap:,} also in training" if self.validation else "held out"
        self.notify(
            f"Training on {pluralize(int(split.learnt.sum()), noun)} ({pluralize(repeats, 'duplicate')} kept); "
            f"validating on {len(split.validation):,} ({origin})."
        )
        if overlap:
            warn(
                f"{overlap:,} of the {len(split.validation):,} validation {noun}s are in the training data too, "
                "which flatters the scores."
            )

    def dropped(self) -> bytes:
        """List the examples that were left out, as JSON Lines."""
        records = (record for selection in self.selections for record in selection.dropped())
        return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()

    def digests(self) -> dict[str, str]:
        """Hash each file that was read, and each image or recording that those list."""
        found = digests(self.files)
        if self.dataset.task in MEDIA_TASKS:
            listed = dict.fromkeys(name for selection in self.selections for name in selection.sources if name)
            found |= dict.fromkeys(listed, "") | digests(list(map(Path, listed)))
        return found


def read_run_examples(
    dataset: TaskDataset,
    files: Sequence[Any],
    valid: Sequence[Any],
    options: FileOptions,
    notify: Notify,
    given: Languages,
    likely: Languages = (None, None),
) -> RunExamples:
    """The `likely` languages choose a table's columns, and stand where nothing else tells."""
    asked = given if any(given) else likely
    corpora = dataset.corpora(files, options, notify, asked)
    found = find_languages(corpora, given)
    languages = found[0] or likely[0], found[1] or likely[1]
    if dataset.task in MEDIA_TASKS:  # There is one language, and the names of the files say nothing of it.
        if all(given) and given[0] != given[1]:
            raise InputError(f"A model learns to {dataset.task} in one language, but two are given.")
        languages = (given[0] or languages[1],) * 2
    held = dataset.corpora(valid, options, notify, languages) if valid else []
    validation = Selection(held, dataset.noun, dataset.fingerprints) if held else None
    reading = Reading(
        files=DataFile.of_all(files),
        valid=DataFile.of_all(valid),
        options=given_file_options(options),
        languages=given,
        likely_languages=likely,
    )
    training = Selection(corpora, dataset.noun, dataset.fingerprints)
    texts = RunExamples(dataset, training, validation, languages, notify, files_among([*files, *valid]), reading)

    for corpus in corpora:
        notify(f"Read {pluralize(len(corpus), dataset.noun)} from {corpus.name}.")
    first = int(texts.training.kept.argmax())
    sides = filter(None, (dataset.shown(texts.training.sources[first]), shortened(texts.training.targets[first])))
    direction = "Direction: {} → {}. ".format(*(code or "?" for code in languages)) * (dataset.task == "translate")
    notify(f"{direction}First {dataset.noun}: {' → '.join(sides)}")
    warn_if_misaligned([*corpora, *held])
    return texts
