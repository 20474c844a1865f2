"""Build the model for a task that is trained from scratch."""

from typing import Any

from zhuyi.config.model import ModelConfig
from zhuyi.config.settings import Settings
from zhuyi.models.encoder_decoder import EncoderDecoder
from zhuyi.models.encoder_only import EncoderModel

SPECIAL_TOKENS = 3
"""The maximum number of special tokens in one input, as in `[CLS] a [SEP] b [SEP]`."""


def build_model(
    settings: Settings, head: str | None, vocabularies: tuple[int, int], labels: int
) -> EncoderDecoder | EncoderModel:
    """Build a model with uninitialised weights. An encoder-only model needs the `head` of its `TaskSpec`."""
    overrides: dict[str, Any] = {"labels": labels, "learnt_positions": settings.max_length + SPECIAL_TOKENS}
    if head is None:
        return EncoderDecoder(ModelConfig.of(settings, **overrides), *vocabularies)
    overrides["head"] = "tokens" if settings.encoder == "tree" else head  # Each node of a tree has a label.
    if head == "words":
        overrides["head_activation"] = "gelu"
    return EncoderModel(ModelConfig.of(settings, **overrides), vocabularies[0])
