"""Build the model for a task that is trained from scratch."""

from typing import Any

from zhuyi.config.model import ModelConfig
from zhuyi.config.settings import Settings
from zhuyi.models.encoder_decoder import EncoderDecoder
from zhuyi.models.encoder_only import EncoderModel

_HEADS: dict[str, dict[str, Any]] = {
    "fill": {"head": "words", "head_activation": "gelu"},
    "classify": {"head": "sequence"},
    "tag": {"head": "tokens"},
    "answer": {"head": "tokens", "labels": 2},
}
SPECIAL_TOKENS = 3
"""The maximum number of special tokens in one input, as in `[CLS] a [SEP] b [SEP]`."""


def build_model(
    settings: Settings, task: str, vocabularies: tuple[int, int], labels: int
) -> EncoderDecoder | EncoderModel:
    """Build a model for the task from its settings. Its weights are not initialised."""
    overrides = {"labels": labels, "learnt_positions": settings.max_length + SPECIAL_TOKENS} | _HEADS.get(task, {})
    if settings.encoder == "tree":  # Each node has a label.
        overrides["head"] = "tokens"
    config = ModelConfig.of(settings, **overrides)
    return EncoderModel(config, vocabularies[0]) if task in _HEADS else EncoderDecoder(config, *vocabularies)
