"""BERT: a post-norm encoder-only Transformer with learnt positions, and the heads that its relatives share."""

from typing import Any

from zhuyi.pretrained.families.base import (
    HEADLESS,
    Family,
    JsonConfig,
    TensorNames,
    Variant,
    nested,
    read_activation,
    sequence_classifier,
)

_DEFAULTS = {
    "vocab_size": 30522,
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "hidden_act": "gelu",
    "max_position_embeddings": 512,
    "type_vocab_size": 2,
    "layer_norm_eps": 1e-12,
    "hidden_dropout_prob": 0.1,
}

_BLOCK_NAMES = {
    "self_attention.query": "attention.self.query",
    "self_attention.key": "attention.self.key",
    "self_attention.value": "attention.self.value",
    "self_attention.output": "attention.output.dense",
    "self_norm": "attention.output.LayerNorm",
    "feed_forward.input": "intermediate.dense",
    "feed_forward.output": "output.dense",
    "feed_norm": "output.LayerNorm",
}
_TENSOR_NAMES = {
    "encoder.embedding": "{prefix}embeddings.word_embeddings",
    "encoder.positions": "{prefix}embeddings.position_embeddings",
    "encoder.types": "{prefix}embeddings.token_type_embeddings",
    "encoder.embedding_norm": "{prefix}embeddings.LayerNorm",
    **nested("encoder.blocks.{layer}", "{prefix}encoder.layer.{layer}", _BLOCK_NAMES),
}
_MASKED_LM_NAMES = {
    "head.hidden": "cls.predictions.transform.dense",
    "head.norm": "cls.predictions.transform.LayerNorm",
    "head.output": "cls.predictions.decoder",
    "head.output_bias": "cls.predictions.bias",
}
_CLASSIFIER_NAMES = {
    "head.hidden": "{prefix}pooler.dense",
    "head.output": "classifier",
    "head.output_bias": "classifier.bias",
}


def encoder_variants(
    masked_lm_names: TensorNames, classifier_names: TensorNames, classifier_activation: str
) -> dict[str, Variant]:
    """Return the variants of a BERT-like family, given the two heads in which such families differ.

    `ForPreTraining` is taken to be a masked language model, as in BERT. A family where it is not must replace that.
    """
    masked_lm = Variant(tasks=("fill",), model_config={"head": "words"}, tensor_names=masked_lm_names)
    return {
        "ForMaskedLM": masked_lm,
        "ForPreTraining": masked_lm,
        "ForSequenceClassification": sequence_classifier(classifier_names, classifier_activation),
        "ForTokenClassification": Variant(
            tasks=("tag",),
            model_config={"head": "tokens", "head_activation": None},
            tensor_names={"head.output": "classifier", "head.output_bias": "classifier.bias"},
            has_labels=True,
        ),
        "ForQuestionAnswering": Variant(
            tasks=("answer",),
            model_config={"head": "tokens", "head_activation": None, "labels": 2},  # An answer's start and end.
            tensor_names={"head.output": "qa_outputs", "head.output_bias": "qa_outputs.bias"},
        ),
        "Model": HEADLESS,
    }


def _model_config(config: JsonConfig) -> dict[str, Any]:
    activation = read_activation(config, "hidden_act")
    return {
        "width": config["hidden_size"],
        "encoder_layers": config["num_hidden_layers"],
        "heads": config["num_attention_heads"],
        "feed_forward": config["intermediate_size"],
        "activation": activation,
        "head_activation": activation,
        "gated": False,
        "bias": True,
        "positions": "learnt",
        "learnt_positions": config["max_position_embeddings"],
        "token_types": config["type_vocab_size"],
        "norm_first": False,
        "norm_epsilon": config["layer_norm_eps"],
        "embedding_norm": True,
        "embedding_scale": False,
        "dropout": config["hidden_dropout_prob"],
    }


BERT = Family(
    model_type="bert",
    title="BERT",
    class_prefix="Bert",
    variants=encoder_variants(_MASKED_LM_NAMES, _CLASSIFIER_NAMES, classifier_activation="tanh"),
    defaults=_DEFAULTS,
    supported_values={"position_embedding_type": "absolute", "is_decoder": False, "add_cross_attention": False},
    model_config=_model_config,
    tensor_prefix="bert.",
    tensor_names=lambda _: _TENSOR_NAMES,
    ignored_tensors=r"pooler\.|cls\.seq_relationship\.|embeddings\.(position|token_type)_ids",
    tensor_aliases={"cls.predictions.decoder.bias": "cls.predictions.bias"},
)
