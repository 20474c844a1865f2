"""The Vision Transformer (ViT): a pre-norm encoder over image patches and a class token."""

from typing import Any

from zhuyi.pretrained.families.base import (
    HEADLESS,
    Family,
    JsonConfig,
    StoredAs,
    TensorNames,
    Variant,
    nested,
    read_activation,
)

_DEFAULTS = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "hidden_act": "gelu",
    "image_size": 224,
    "patch_size": 16,
    "layer_norm_eps": 1e-12,
    "hidden_dropout_prob": 0.0,
}

_BLOCK_NAMES = {
    "self_norm": "layernorm_before",
    "self_attention.query": "attention.attention.query",
    "self_attention.key": "attention.attention.key",
    "self_attention.value": "attention.attention.value",
    "self_attention.output": "attention.output.dense",
    "feed_norm": "layernorm_after",
    "feed_forward.input": "intermediate.dense",
    "feed_forward.output": "output.dense",
}
_TENSOR_NAMES: TensorNames = {
    "front.projection": "{prefix}embeddings.patch_embeddings.projection",
    "front.whole": StoredAs("{prefix}embeddings.cls_token", unsqueezed=True),
    "front.places": StoredAs("{prefix}embeddings.position_embeddings", unsqueezed=True),
    **nested("encoder.blocks.{layer}", "{prefix}encoder.layer.{layer}", _BLOCK_NAMES),
    "encoder.norm": "{prefix}layernorm",
}

_IMAGE_CLASSIFIER = Variant(
    tasks=("classify",),
    model_config={"head": "sequence"},
    tensor_names={"head.output": "classifier", "head.output_bias": "classifier.bias"},
    has_labels=True,
)


def _model_config(config: JsonConfig) -> dict[str, Any]:
    return {
        "front": "patches",
        "image_size": config["image_size"],
        "patch_size": config["patch_size"],
        "width": config["hidden_size"],
        "encoder_layers": config["num_hidden_layers"],
        "heads": config["num_attention_heads"],
        "feed_forward": config["intermediate_size"],
        "activation": read_activation(config, "hidden_act"),
        "gated": False,
        "bias": True,
        "positions": "none",  # The front end adds them.
        "norm_epsilon": config["layer_norm_eps"],
        "dropout": config["hidden_dropout_prob"],
    }


VIT = Family(
    model_type="vit",
    title="ViT",
    class_prefix="ViT",
    variants={"ForImageClassification": _IMAGE_CLASSIFIER, "Model": HEADLESS},
    defaults=_DEFAULTS,
    supported_values={"num_channels": 3, "qkv_bias": True},
    model_config=_model_config,
    tensor_prefix="vit.",
    tensor_names=lambda _: _TENSOR_NAMES,
    ignored_tensors=r"pooler\.|embeddings\.mask_token",
    context_length=lambda config: 1 + (config["image_size"] // config["patch_size"]) ** 2,
    tokenizer_files=(),
    can_finetune=False,  # It serves frozen, as the encoder of a captioning model.
)
