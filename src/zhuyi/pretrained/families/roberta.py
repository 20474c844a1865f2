"""RoBERTa and XLM-R: BERT's body with other heads, and positions that count from after the pad token's id."""

import dataclasses
from typing import Any

from zhuyi.pretrained.families.base import JsonConfig
from zhuyi.pretrained.families.bert import BERT, encoder_variants

_MASKED_LM_NAMES = {
    "head.hidden": "lm_head.dense",
    "head.norm": "lm_head.layer_norm",
    "head.output": "lm_head.decoder",
    "head.output_bias": "lm_head.bias",
}
_CLASSIFIER_NAMES = {
    "head.hidden": "classifier.dense",
    "head.output": "classifier.out_proj",
    "head.output_bias": "classifier.out_proj.bias",
}


def _model_config(config: JsonConfig) -> dict[str, Any]:
    return {**BERT.model_config(config), "first_position": config["pad_token_id"] + 1, "head_activation": "gelu"}


ROBERTA = dataclasses.replace(
    BERT,
    model_type="roberta",
    title="RoBERTa",
    class_prefix="Roberta",
    variants=encoder_variants(_MASKED_LM_NAMES, _CLASSIFIER_NAMES, classifier_activation="tanh"),
    defaults={**BERT.defaults, "vocab_size": 50265, "pad_token_id": 1},
    model_config=_model_config,
    tensor_prefix="roberta.",
    tensor_aliases={"lm_head.decoder.bias": "lm_head.bias"},
    context_length=lambda config: config["max_position_embeddings"] - config["pad_token_id"] - 1,
)

XLM_ROBERTA = dataclasses.replace(ROBERTA, model_type="xlm-roberta", title="XLM-R", class_prefix="XLMRoberta")
