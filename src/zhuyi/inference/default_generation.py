"""How a model that was trained from scratch generates by default."""

from typing import Any

from zhuyi.config.generation import GenerationConfig
from zhuyi.config.settings import RankingConfig
from zhuyi.config.tasks import task_spec
from zhuyi.storage.manifest import Manifest
from zhuyi.tokenization.sentencepiece import END, PAD, START, UNKNOWN, TrainableTokenizer

_DEFAULT_BEAM = 5
_TRANSLATION_BEAM_THRESHOLD = 2.5  # In nats. Less begins to cost BLEU on validation sets.
_DEFAULT_TEMPERATURE = 0.8
_DEFAULT_MAX_TOKENS = 100
_LONG_MAX_TOKENS = 400  # For a language model whose tokens are characters, or which stops at the end of a line.


def default_generation_config(tokenizer: TrainableTokenizer, manifest: Manifest) -> GenerationConfig:
    """Return the generation settings of a model that was trained from scratch."""
    assert manifest.settings is not None
    ranking = manifest.settings.model_dump(include=set(RankingConfig.model_fields))
    if task_spec(manifest.task).is_decoder_only:
        return GenerationConfig.parse(ranking | _sampling_defaults(tokenizer, manifest))
    return GenerationConfig.parse(ranking | _beam_search_defaults(tokenizer, manifest))


def _sampling_defaults(tokenizer: TrainableTokenizer, manifest: Manifest) -> dict[str, Any]:
    """Return the settings of a language model. It samples, since its most likely text soon repeats itself."""
    stops_at_line_end = manifest.training_config.lines
    needs_many_tokens = stops_at_line_end or manifest.tokens == "characters"
    return {
        "start": tokenizer.line_end,
        "ends": [tokenizer.line_end] if stops_at_line_end else [],
        "banned": [PAD, START, UNKNOWN, END],
        "sampling": True,
        "temperature": _DEFAULT_TEMPERATURE,
        "max_tokens": _LONG_MAX_TOKENS if needs_many_tokens else _DEFAULT_MAX_TOKENS,
    }


def _beam_search_defaults(tokenizer: TrainableTokenizer, manifest: Manifest) -> dict[str, Any]:
    """Return the settings of an encoder-decoder."""
    assert manifest.source_profile is not None
    spec = task_spec(manifest.task)
    banned = [PAD, START, UNKNOWN]
    if not spec.is_dialogue:  # Other tasks answer line for line.
        for token in range(len(tokenizer)):
            text = tokenizer.decode([token])
            if "\n" in text or "\r" in text:
                banned.append(token)
    has_word_tokens = manifest.tokens != "characters" and tokenizer.spaced
    return {
        "start": START,
        "ends": [END],
        "banned": banned,
        "min_tokens": 1,
        "beam": _DEFAULT_BEAM,
        "ended_first": True,
        "beam_threshold": _TRANSLATION_BEAM_THRESHOLD if spec.is_bilingual else 0,
        "length_ratio": manifest.source_profile.length_ratio,
        "no_repeat": spec.no_repeat if has_word_tokens else 0,
    }
