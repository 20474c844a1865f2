"""The model of zhuyi's own for a task."""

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
"""The most that stand around the texts of a row."""


def build_model(
    settings: Settings, task: str, vocabularies: tuple[int, int], labels: int
) -> EncoderDecoder | EncoderModel:
    """Without its weights."""
    more = {"labels": labels, "learnt_positions": settings.max_length + SPECIAL_TOKENS} | _HEADS.get(task, {})
    more |= {"head": "tokens"} if settings.encoder == "tree" else {}  # Each node has a label.
    config = ModelConfig.of(settings, **more)
    return EncoderModel(config, vocabularies[0]) if task in _HEADS else EncoderDecoder(config, *vocabularies)
