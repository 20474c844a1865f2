"""The families that read one text and write another."""

import dataclasses

from zhuyi.pretrained.families.base import (
    ACTIVATIONS,
    Config,
    Family,
    Names,
    Stored,
    Unsupported,
    Variant,
    activation,
    projections,
    renamed,
    under,
)

_WRITES = Variant(("translate", "summarize", "generate"))
_SHARED = {"encoder.embedding": "~shared", "decoder.output": "lm_head"}
_COPIES = {f"~{side}.embed_tokens.weight": "~shared.weight" for side in ("encoder", "decoder")}


def _bart(config: Config) -> Config:
    for key in ("attention_heads", "ffn_dim"):
        if config[f"decoder_{key}"] != config[f"encoder_{key}"]:
            raise Unsupported(f"decoder_{key}")
    return {
        **{"norm_first": False, "gated": False, "bias": True},
        **renamed(config, width="d_model", encoder_layers="encoder_layers", decoder_layers="decoder_layers"),
        **renamed(config, heads="encoder_attention_heads", feed_forward="encoder_ffn_dim", dropout="dropout"),
        **renamed(config, embedding_scale="scale_embedding"),
        "activation": activation(config, "activation_function"),
    }


_BART_FIXED = {"normalize_before": False, "add_final_layer_norm": False, "is_encoder_decoder": True}
BART = Family(
    title="BART",
    stem="Bart",
    prefix="model.",
    defaults={"d_model": 1024, "encoder_layers": 12, "decoder_layers": 12, "encoder_ffn_dim": 4096}
    | {"decoder_ffn_dim": 4096, "encoder_attention_heads": 16, "decoder_attention_heads": 16, "dropout": 0.1}
    | {"activation_function": "gelu", "scale_embedding": False, "max_position_embeddings": 1024}
    | {"vocab_size": 50265, "decoder_start_token_id": 2, "eos_token_id": 2, "forced_eos_token_id": 2}
    | {"num_labels": 3},
    fixed=_BART_FIXED | {"normalize_embedding": True, "static_position_embeddings": False},
    model_config=lambda config: {
        **_bart(config),
        **{"positions": "learnt", "first_position": 2, "embedding_norm": True},
        "learnt_positions": config["max_position_embeddings"] + 2,
    },
    names=lambda _: (
        _SHARED
        | {"@.positions": "~@.embed_positions", "@.embedding_norm": "~@.layernorm_embedding"}
        | {"decoder.output_bias": Stored("final_logits_bias", row=True)}
        | under(
            "@.blocks.#",
            "~@.layers.#",
            projections("self_attention", "self_attn", "q_proj k_proj v_proj out_proj")
            | projections("cross_attention", "encoder_attn", "q_proj k_proj v_proj out_proj")
            | {"self_norm": "self_attn_layer_norm", "cross_norm": "encoder_attn_layer_norm"}
            | {"feed_norm": "final_layer_norm", "feed_forward.input": "fc1", "feed_forward.output": "fc2"},
        )
    ),
    variants={
        "ForConditionalGeneration": _WRITES,
        "Model": _WRITES,
        "ForSequenceClassification": Variant(
            ("classify",),
            {"head": "sequence", "head_activation": "tanh"},
            under(
                "head", "classification_head", {"hidden": "dense", "output": "out_proj", "output_bias": "out_proj.bias"}
            ),
        ),
    },
    idle=r"(en|de)coder\.version",
    copies=_COPIES,
)

MARIAN = dataclasses.replace(
    BART,
    title="Marian",
    stem="Marian",
    defaults={**BART.defaults, "vocab_size": 58101, "decoder_start_token_id": 58100}
    | {"eos_token_id": 0, "forced_eos_token_id": 0},
    fixed=_BART_FIXED
    | {"normalize_embedding": False, "static_position_embeddings": True, "share_encoder_decoder_embeddings": True},
    model_config=lambda config: {
        **_bart(config),
        "positions": "sinusoidal",
        "in_halves": True,
        "padding_token": config["decoder_start_token_id"],
    },
    tokenizer_files=("source.spm",),
    variants={"MTModel": Variant(("translate",))},
    idle=r"(en|de)coder\.embed_positions\.weight",  # The sinusoids.
    stale_output=True,  # The converter from Marian's own format has saved an lm_head that it did not fill.
)


def _t5(config: Config) -> Config:
    kind = config["feed_forward_proj"]
    name = config.get("dense_act_fn") or ("gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-"))
    if name not in ACTIVATIONS:
        raise Unsupported("feed_forward_proj")
    return {
        **{"norm": "rms", "score": "dot", "positions": "buckets", "embedding_scale": False, "output_bias": False},
        **renamed(config, width="d_model", encoder_layers="num_layers", heads="num_heads", head_width="d_kv"),
        **renamed(config, feed_forward="d_ff", norm_epsilon="layer_norm_epsilon", dropout="dropout_rate"),
        **renamed(config, buckets="relative_attention_num_buckets", bucket_distance="relative_attention_max_distance"),
        "decoder_layers": config.get("num_decoder_layers") or config["num_layers"],
        "activation": ACTIVATIONS[name],
        "gated": kind.startswith("gated-"),
        # Older configs have one key for the tying and the scale. Newer ones always claim the tying.
        "output_scale": config.get("scale_decoder_outputs", config["tie_word_embeddings"] is not False),
    }


def _t5_feed_forward(config: Config, side: str, number: int) -> Names:
    parts = {"gate": "wi_0", "input": "wi_1" if _t5(config)["gated"] else "wi", "output": "wo"}
    inner = {"feed_norm": "layer_norm", **under("feed_forward", "DenseReluDense", parts)}
    return under(f"{side}.blocks.#", f"{side}.block.#.layer.{number}", inner)


T5 = Family(
    title="T5 and Flan-T5",
    stem="T5",
    prefix="",
    defaults={"d_model": 512, "d_kv": 64, "d_ff": 2048, "num_layers": 6, "num_heads": 8, "dropout_rate": 0.1}
    | {"relative_attention_num_buckets": 32, "relative_attention_max_distance": 128, "layer_norm_epsilon": 1e-6}
    | {"feed_forward_proj": "relu", "tie_word_embeddings": True, "n_positions": 512}
    | {"vocab_size": 32128, "decoder_start_token_id": 0, "eos_token_id": 1},
    fixed={"is_encoder_decoder": True},
    model_config=_t5,
    context=lambda config: config["n_positions"],
    names=lambda config: {
        **_SHARED,
        "@.norm": "@.final_layer_norm",
        "@.distances": "@.block.0.layer.0.SelfAttention.relative_attention_bias",
        **under(
            "@.blocks.#",
            "@.block.#.layer",
            projections("self_attention", "0.SelfAttention", "q k v o")
            | projections("cross_attention", "1.EncDecAttention", "q k v o")
            | {"self_norm": "0.layer_norm", "cross_norm": "1.layer_norm"},
        ),
        **_t5_feed_forward(config, "encoder", 1),
        **_t5_feed_forward(config, "decoder", 2),
    },
    tokenizer_files=("tokenizer.json", "spiece.model"),
    variants={"ForConditionalGeneration": _WRITES, "WithLMHeadModel": _WRITES},
    idle=r"decoder\.block\.0\.layer\.1\.EncDecAttention\.relative_attention_bias",
    copies=_COPIES,
)
