"""The data of fine-tuning that must not forget: corrections, of which none is held out, and old data to replay."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from zhuyi.config.finetune import FinetuneConfig
from zhuyi.data.example import Example
from zhuyi.data.filtering import hold_out
from zhuyi.datasets.base import EncodingConfig
from zhuyi.errors import InputError, pluralize, warn
from zhuyi.runs.data import EncodedData, RunExamples

_MAX_CORRECTIONS = 1000  # More pairs are taken for a new corpus, from which the model should generalize.
_DEFAULT_ANCHOR_WEIGHT = 2.0  # Tuned on validation data. With more, a short run leaves corrections unlearnt.
_MIN_REPLAY_SAMPLE = 5000  # A short run sees no more. A larger corpus gets as many old pairs as it has new ones.
_MAX_REPLAY_SAMPLE = 100_000
_MIN_REPLAY_TO_HOLD_OUT = 2000  # Fewer may be earlier corrections, each of which is needed as an anchor.


def anchor_settings(examples: RunExamples, fixed: Mapping[str, Any], is_same_direction: bool) -> dict[str, Any]:
    """Choose the settings `corrections` and `anchor_weight`, or neither for ordinary fine-tuning.

    `is_same_direction` says whether the base already translates between the examples' languages.
    """
    is_requested = bool(examples.replay or fixed.get("corrections") or fixed.get("anchor_weight"))
    if not is_same_direction:
        if is_requested:
            raise InputError(
                "--replay and the settings corrections and anchor_weight are for an encoder-decoder base that already "
                "translates between the languages of the new pairs."
            )
        return {}

    corrections = fixed.get("corrections")
    if corrections is None:
        corrections = int(examples.training.kept.sum()) <= _MAX_CORRECTIONS
    if not corrections and not is_requested:
        return {}
    return {"corrections": corrections, "anchor_weight": fixed.get("anchor_weight") or _DEFAULT_ANCHOR_WEIGHT}


def encode_run_data(examples: RunExamples, config: EncodingConfig, tuning: FinetuneConfig | None) -> EncodedData:
    """Split and encode the data of a run: as corrections if `tuning` says so, and with a sample of any old data."""
    are_corrections = bool(tuning and tuning.corrections)
    if are_corrections:
        data = _encode_corrections(examples, config)
    else:
        data = examples.split_and_encode(examples.held_out(), config)

    replay, held_out = _sample_replay(examples, holds_out=are_corrections and not data.validation)
    if examples.replay:
        examples.notify(f"Replaying {len(replay):,} of the {pluralize(len(examples.replay), 'old pair')}.")
    return dataclasses.replace(data, validation=data.validation or held_out, replay=replay)


def _encode_corrections(examples: RunExamples, config: EncodingConfig) -> EncodedData:
    """Encode all training examples. Validation examples that are corrected too would hide what is forgotten."""
    training = examples.training
    rows, truncated = examples.encode(training, training.kept, config, augments=False)
    validation = []
    if selection := examples.validation:
        examples.encode(selection, selection.kept, config)
        corrected = set(training.sources)
        is_other = np.array([source not in corrected for source in selection.sources], bool)
        validation = list(selection.examples(selection.kept & is_other))
        if overlap := int((selection.kept & ~is_other).sum()):
            warn(f"Validation leaves out {pluralize(overlap, 'pair')} whose source is among the corrections.")

    examples.report_dropped(truncated, config)
    corrections = list(examples.kept_examples())
    examples.notify(
        f"Learning {pluralize(len(corrections), 'correction')}, and keeping the base's other translations. "
        "To adapt it to a new domain instead: --set corrections=false"
    )
    data = examples.encoded(rows, validation, training.kept)
    return dataclasses.replace(data, corrections=corrections)


def _sample_replay(examples: RunExamples, holds_out: bool) -> tuple[list[Example], list[Example]]:
    """Draw a fixed sample of the old pairs whose sources the run does not have, and if asked, others to validate on."""
    replay = examples.replay
    if replay is None:
        return [], []
    taken = {source for selection in examples.selections for source in selection.sources}
    usable = replay.kept & np.array([source not in taken for source in replay.sources], bool)
    held_out = np.zeros_like(usable)
    if holds_out and usable.sum() >= _MIN_REPLAY_TO_HOLD_OUT:
        held_out = usable & hold_out(replay)

    size = min(_MAX_REPLAY_SAMPLE, max(_MIN_REPLAY_SAMPLE, len(examples.training)))
    chosen = np.zeros_like(usable)
    chosen[np.random.default_rng(0).permutation(np.flatnonzero(usable & ~held_out))[:size]] = True
    return list(replay.examples(chosen)), list(replay.examples(held_out))
