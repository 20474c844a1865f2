"""Fine-tuning a translator without forgetting: on a reviewer's corrections, or on any pairs beside `--replay`."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from zhuyi.config.metric import BLEU, Metric
from zhuyi.config.options import TranslateOptions
from zhuyi.console import shortened
from zhuyi.data.batching import EncodedPairs, Indices
from zhuyi.data.example import Example
from zhuyi.datasets import dataset_for
from zhuyi.datasets.augmentation import Pair
from zhuyi.errors import pluralize, warn
from zhuyi.inference.model import LoadedModel
from zhuyi.models.encoder_decoder import EncoderDecoder
from zhuyi.runtime.workers import Workers
from zhuyi.storage.manifest import Manifest
from zhuyi.storage.run_data import RunData
from zhuyi.tasks.job import GREEDY, TaskJob
from zhuyi.tasks.metrics import bleu_metric
from zhuyi.tasks.translate.anchors import Anchors
from zhuyi.tasks.translate.copying import CopyProbe
from zhuyi.tasks.translate.job import TranslationJob
from zhuyi.tasks.translate.stand_ins import InputBuilder, insert_stand_ins
from zhuyi.tasks.translate.task import Translator
from zhuyi.text import casing
from zhuyi.text.accelerators import find_accelerator
from zhuyi.text.lexicon import Lexicon
from zhuyi.text.masking import Masker
from zhuyi.text.pairs import mask_pair, without_accelerator
from zhuyi.text.segments import Message
from zhuyi.text.spans import apply_edits
from zhuyi.training.job import Validation
from zhuyi.training.step import Loss

_CORRECTED = Metric("corrected", "exact match", is_proportion=True)
# A token with less loss than this, and so a probability of over 0.8, is learnt. More would only disturb the rest.
_LEARNT_LOSS = 0.2
_MAX_BLEU_LOSS = 2.0  # Before a warning. Less may be chance, on a few hundred pairs.
_MAX_PLACES_SHOWN = 3

Scores = Mapping[str, Any]


class AnchoredJob(TranslationJob):
    """Fine-tunes a translator as usual, with a batch of anchors in each micro-batch."""

    def __init__(self, model: LoadedModel, base: LoadedModel, manifest: Manifest, data: RunData) -> None:
        super().__init__(model, manifest, data)
        self._anchors = _anchors_for(model, base, manifest, data)

    def loss(self, batch: Indices) -> Loss:
        loss = super().loss(batch)
        return loss._replace(objective=loss.objective + self._anchors.loss())

    def validate(self, workers: Workers) -> Validation:
        validation = super().validate(workers)
        return validation._replace(scores=validation.scores | self._anchors.drift(workers)._asdict())

    def report(self, before: Scores, after: Scores) -> list[str]:
        return [*super().report(before, after), _describe_drift(self._anchors, after)]


class CorrectionJob(TaskJob):
    """Learns each correction by heart, while anchors hold all else in place.

    The best model has the most corrections right. Among those that are about equal, it has the lowest validation
    loss, which is that of the corrections plus the divergence from the base.
    """

    def __init__(self, model: LoadedModel, base: LoadedModel, manifest: Manifest, data: RunData) -> None:
        data = dataclasses.replace(data, training=_encode_corrections(base, manifest, data))
        super().__init__(model, manifest, data)
        self.metric = _CORRECTED
        self._anchors = _anchors_for(model, base, manifest, data)
        self._missed: list[Example] = []
        """The corrections that the model got wrong at the last validation."""

    def loss(self, batch: Indices) -> Loss:
        losses, count = self._token_losses(batch)
        objective = (losses - _LEARNT_LOSS).relu().sum() + self._anchors.loss()
        return Loss(objective, losses.detach().sum(), count)

    def _token_losses(self, batch: Indices) -> tuple[Tensor, int]:
        """Return the cross-entropy of each target token, with zeros at padding, and the number of tokens."""
        model, rows = self.model, self.data.training
        source = model.padded(rows.source, batch, model.source.special_tokens)
        target = model.padded(rows.target, batch, model.target_special_tokens())
        return -cast(EncoderDecoder, self.module)(source, target), int((target.lengths - 1).sum())

    def validate(self, workers: Workers) -> Validation:
        corrections = self.data.corrections
        outputs = self._translate(corrections, {})  # As the user will, so that the count is true.
        self._missed = [
            example
            for example, output in zip(corrections, outputs, strict=True)
            if output.strip() != example.text("target").strip()
        ]
        drift = self._anchors.drift(workers)
        scores = {
            "loss": self._corrections_loss(workers) + self._anchors.weight * drift.divergence,
            "corrected": 1 - len(self._missed) / len(corrections),
            **drift._asdict(),
        }
        if validation := self.data.validation:
            bleu = bleu_metric(self.model.languages[1], [[example.text("target") for example in validation]])
            scores["bleu"] = bleu.corpus_score(self._translate(validation, GREEDY), None).score
        sample = f"{self._dataset.describe_input(corrections[0])} → {shortened(outputs[0])}"
        return Validation(scores, sample, examples=len(corrections))

    def _translate(self, examples: Sequence[Example], options: Mapping[str, Any]) -> list[str]:
        translator = Translator(self.model, TranslateOptions.parse(options))
        sources = [example.text("source") for example in examples]
        return [record["text"] for record in translator.records(sources, range(1, len(sources) + 1))]

    def _corrections_loss(self, workers: Workers) -> float:
        results = workers.map(torch.no_grad()(self._token_losses), self.batches(0))
        return sum(float(losses.sum()) for losses, _ in results) / sum(count for _, count in results)

    def report(self, before: Scores, after: Scores) -> list[str]:
        total = len(self.data.corrections)
        right_before, right_after = (round(scores["corrected"] * total) for scores in (before, after))
        if right_after < total:
            self._warn_of_missed(total - right_after)
        lines = [f"Corrections that come out exactly: {right_before:,} of {total:,} before, and {right_after:,} after."]
        if not self.data.validation:
            return [*lines, _describe_drift(self._anchors, after)]

        change = f"{BLEU.describe(before)} before, and {BLEU.value(after)} after"
        if before["bleu"] - after["bleu"] > _MAX_BLEU_LOSS:
            warn(f"Other text has suffered: {change}. Train for longer, or with a higher anchor_weight.")
        return [*lines, f"On {pluralize(len(self.data.validation), 'other pair')}: {change}."]

    def _warn_of_missed(self, count: int) -> None:
        places = ""
        if len(self._missed) == count:  # Else they are not those of the model that was kept.
            places = f", such as {'; '.join(example.place for example in self._missed[:_MAX_PLACES_SHOWN])}"
        warn(
            f"The model differs from {pluralize(count, 'correction')}{places}. More training may help, but access "
            "keys and protected spans follow rules, and are not learnt. With --memory, each comes back exactly."
        )


def _anchors_for(model: LoadedModel, base: LoadedModel, manifest: Manifest, data: RunData) -> Anchors:
    config = base.encoding_config(manifest.training_config.max_length)
    replay, _ = dataset_for(manifest.task).encode(data.replay, config)
    return Anchors(model, base, manifest, data.training, replay)


def _describe_drift(anchors: Anchors, scores: Scores) -> str:
    count = anchors.held_out_count
    return (
        f"Of {count:,} held-out anchors, {round(scores['changed_anchors'] * count):,} are translated differently, in "
        f"{scores['changed_tokens']:.0%} of all tokens. They are synthetic, and change more easily than real text."
    )


# From corrections to rows.


def _encode_corrections(model: LoadedModel, manifest: Manifest, data: RunData) -> EncodedPairs:
    """Encode the corrections as the segments that the model will be given when they are translated."""
    translator = Translator(model, TranslateOptions.parse({}))
    masker = Masker(model.lexicon, model.languages, model.has_placeholders)
    builder = InputBuilder(model, CopyProbe(model, masker), model.languages)
    targets = {}  # If a source has several, the last is the newest.
    for example in data.corrections:
        tag = translator.leading_tag(example.text("source"))
        prompt = f"{tag.strip()} " if tag else translator.prompt
        text = example.text("source").removeprefix(tag)
        for source, target in _split_pair(model, text.strip(), example.text("target").strip()):
            if pair := mask_pair(masker, *_in_usual_case(model, source, target)):
                [model_input] = builder.build([pair.source], [prompt])
                source = model_input.text
                target = pair.target if model.has_placeholders else insert_stand_ins(pair.target, model_input.spellings)
            targets[prompt + source] = target

    sources = model.source.encode_all(list(targets))
    rows = EncodedPairs.of(zip(sources, model.target.encode_all(list(targets.values())), strict=True))
    fits = np.maximum(rows.source.lengths, rows.target.lengths) <= manifest.training_config.max_length
    return rows.where(fits) if fits.any() else data.training


def _split_pair(model: LoadedModel, source: str, target: str) -> Iterator[Pair]:
    """Split a pair into pairs of segments: by sentences if both sides have as many, or else by lines, or not at all."""
    source_language, target_language = model.languages
    target_lexicon = Lexicon(model.target.encode, model.target.unknown, None, model.target.has_words)
    plain_target = target
    if accelerator := find_accelerator(source, model.lexicon):
        plain_target = without_accelerator(target, accelerator.marker, model.lexicon)
    for split in (True, False):
        sources = Message(source, model.languages, model.lexicon, split).segments
        # A single sentence may be translated as several.
        splits_target = split and len(sources) > 1
        targets = Message(plain_target, (target_language, source_language), target_lexicon, splits_target).segments
        if sources and len(sources) == len(targets):
            yield from ((ours.text, theirs.text) for ours, theirs in zip(sources, targets, strict=True))
            return
    yield source, target


def _in_usual_case(model: LoadedModel, source: str, target: str) -> Pair:
    """Recase a pair whose source is in capitals, as the pipeline does. That puts the output in capitals again."""
    edits = casing.recase_sentence(source, model.lexicon, model.languages[0])
    if not edits:
        return source, target
    return apply_edits(source, edits), casing.lower(target, model.languages[1])
