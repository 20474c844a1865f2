"""DistilBERT: BERT's architecture without token types, under other names."""

from typing import Any

from zhuyi.pretrained.families.base import Family, JsonConfig, nested, read_activation
from zhuyi.pretrained.families.bert import encoder_variants

_DEFAULTS = {
    "vocab_size": 30522,
    "dim": 768,
    "n_layers": 6,
    "n_heads": 12,
    "hidden_dim": 3072,
    "activation": "gelu",
    "max_position_embeddings": 512,
    "dropout": 0.1,
}

_BLOCK_NAMES = {
    "self_attention.query": "attention.q_lin",
    "self_attention.key": "attention.k_lin",
    "self_attention.value": "attention.v_lin",
    "self_attention.output": "attention.out_lin",
    "self_norm": "sa_layer_norm",
    "feed_forward.input": "ffn.lin1",
    "feed_forward.output": "ffn.lin2",
    "feed_norm": "output_layer_norm",
}
_TENSOR_NAMES = {
    "encoder.embedding": "{prefix}embeddings.word_embeddings",
    "encoder.positions": "{prefix}embeddings.position_embeddings",
    "encoder.embedding_norm": "{prefix}embeddings.LayerNorm",
    **nested("encoder.blocks.{layer}", "{prefix}transformer.layer.{layer}", _BLOCK_NAMES),
}
_MASKED_LM_NAMES = {
    "head.hidden": "vocab_transform",
    "head.norm": "vocab_layer_norm",
    "head.output": "vocab_projector",
    "head.output_bias": "vocab_projector.bias",
}
_CLASSIFIER_NAMES = {
    "head.hidden": "pre_classifier",
    "head.output": "classifier",
    "head.output_bias": "classifier.bias",
}


def _model_config(config: JsonConfig) -> dict[str, Any]:
    activation = read_activation(config, "activation")
    return {
        "width": config["dim"],
        "encoder_layers": config["n_layers"],
        "heads": config["n_heads"],
        "feed_forward": config["hidden_dim"],
        "activation": activation,
        "head_activation": activation,
        "gated": False,
        "bias": True,
        "positions": "learnt",
        "learnt_positions": config["max_position_embeddings"],
        "norm_first": False,
        "norm_epsilon": 1e-12,
        "embedding_norm": True,
        "embedding_scale": False,
        "dropout": config["dropout"],
    }


DISTILBERT = Family(
    model_type="distilbert",
    title="DistilBERT",
    class_prefix="DistilBert",
    variants=encoder_variants(_MASKED_LM_NAMES, _CLASSIFIER_NAMES, classifier_activation="relu"),
    defaults=_DEFAULTS,
    supported_values={},
    model_config=_model_config,
    tensor_prefix="distilbert.",
    tensor_names=lambda _: _TENSOR_NAMES,
    ignored_tensors=r"embeddings\.position_ids",
)
