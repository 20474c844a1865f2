"""BERT and its kin."""

import dataclasses

from zhuyi.pretrained.families.base import Config, Family, Names, Variant, activation, projections, renamed, under

_SHAPE = {"norm_first": False, "gated": False, "bias": True, "positions": "learnt"}
_SHAPE |= {"embedding_scale": False, "embedding_norm": True}
_EMBEDDINGS = under(
    "encoder",
    "~embeddings",
    {"embedding": "word_embeddings", "positions": "position_embeddings"}
    | {"types": "token_type_embeddings", "embedding_norm": "LayerNorm"},
)


def _head(output: str, hidden: str = "", norm: str = "", bias: str = "") -> Names:
    names = {"hidden": hidden, "norm": norm, "output": output, "output_bias": bias or f"{output}.bias"}
    return {f"head.{ours}": theirs for ours, theirs in names.items() if theirs}


def _variants(words: Names, sequence: Names, pooling: str) -> dict[str, Variant]:
    return {
        "ForMaskedLM": (masked := Variant(("fill",), {"head": "words"}, words)),
        "ForPreTraining": masked,
        "ForSequenceClassification": Variant(("classify",), {"head": "sequence", "head_activation": pooling}, sequence),
        "ForTokenClassification": Variant(("tag",), {"head": "tokens", "head_activation": None}, _head("classifier")),
        "ForQuestionAnswering": Variant(
            ("answer",), {"head": "tokens", "head_activation": None, "labels": 2}, _head("qa_outputs")
        ),
        "Model": Variant(()),
    }


def _bert(config: Config) -> Config:
    return {
        **_SHAPE,
        **dict.fromkeys(["activation", "head_activation"], activation(config, "hidden_act")),
        **renamed(config, width="hidden_size", encoder_layers="num_hidden_layers", heads="num_attention_heads"),
        **renamed(config, feed_forward="intermediate_size", norm_epsilon="layer_norm_eps"),
        **renamed(config, learnt_positions="max_position_embeddings", token_types="type_vocab_size"),
        **renamed(config, dropout="hidden_dropout_prob"),
    }


BERT = Family(
    title="BERT",
    stem="Bert",
    prefix="bert.",
    defaults={"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072}
    | {"hidden_act": "gelu", "layer_norm_eps": 1e-12, "max_position_embeddings": 512, "type_vocab_size": 2}
    | {"hidden_dropout_prob": 0.1, "vocab_size": 30522},
    fixed={"position_embedding_type": "absolute", "is_decoder": False, "add_cross_attention": False},
    model_config=_bert,
    names=lambda _: (
        _EMBEDDINGS
        | under(
            "encoder.blocks.#",
            "~encoder.layer.#",
            projections("self_attention", "attention", "self.query self.key self.value output.dense")
            | {"self_norm": "attention.output.LayerNorm", "feed_norm": "output.LayerNorm"}
            | {"feed_forward.input": "intermediate.dense", "feed_forward.output": "output.dense"},
        )
    ),
    variants=_variants(
        _head(
            "cls.predictions.decoder",
            "cls.predictions.transform.dense",
            "cls.predictions.transform.LayerNorm",
            "cls.predictions.bias",
        ),
        _head("classifier", "~pooler.dense"),
        "tanh",
    ),
    idle=r"pooler\.|cls\.seq_relationship\.|embeddings\.(position|token_type)_ids",
    copies={"cls.predictions.decoder.bias": "cls.predictions.bias"},
)

ROBERTA = dataclasses.replace(
    BERT,
    title="RoBERTa",
    stem="Roberta",
    prefix="roberta.",
    defaults={**BERT.defaults, "vocab_size": 50265, "pad_token_id": 1},
    model_config=lambda config: {
        **_bert(config),
        "first_position": config["pad_token_id"] + 1,
        "head_activation": "gelu",
    },
    context=lambda config: config["max_position_embeddings"] - config["pad_token_id"] - 1,
    variants=_variants(
        _head("lm_head.decoder", "lm_head.dense", "lm_head.layer_norm", "lm_head.bias"),
        _head("classifier.out_proj", "classifier.dense"),
        "tanh",
    ),
    copies={"lm_head.decoder.bias": "lm_head.bias"},
)

XLM_ROBERTA = dataclasses.replace(ROBERTA, title="XLM-R", stem="XLMRoberta")

DISTILBERT = Family(
    title="DistilBERT",
    stem="DistilBert",
    prefix="distilbert.",
    defaults={"dim": 768, "n_layers": 6, "n_heads": 12, "hidden_dim": 3072, "activation": "gelu", "dropout": 0.1}
    | {"max_position_embeddings": 512, "vocab_size": 30522},
    fixed={},
    model_config=lambda config: {
        **_SHAPE,
        **dict.fromkeys(["activation", "head_activation"], activation(config, "activation")),
        **renamed(config, width="dim", encoder_layers="n_layers", heads="n_heads", feed_forward="hidden_dim"),
        **renamed(config, learnt_positions="max_position_embeddings", dropout="dropout"),
        "norm_epsilon": 1e-12,
    },
    names=lambda _: (
        _EMBEDDINGS
        | under(
            "encoder.blocks.#",
            "~transformer.layer.#",
            projections("self_attention", "attention", "q_lin k_lin v_lin out_lin")
            | {"self_norm": "sa_layer_norm", "feed_norm": "output_layer_norm"}
            | {"feed_forward.input": "ffn.lin1", "feed_forward.output": "ffn.lin2"},
        )
    ),
    variants=_variants(
        _head("vocab_projector", "vocab_transform", "vocab_layer_norm"), _head("classifier", "pre_classifier"), "relu"
    ),
    idle=r"embeddings\.position_ids",
)
