"""The families that read sound or images."""

from zhuyi.pretrained.families.bart import BART
from zhuyi.pretrained.families.base import Config, Family, Stored, Variant, activation, projections, renamed, under

WHISPER = Family(
    title="Whisper",
    stem="Whisper",
    prefix="model.",
    defaults={"d_model": 384, "encoder_layers": 4, "decoder_layers": 4, "encoder_ffn_dim": 1536}
    | {"decoder_ffn_dim": 1536, "encoder_attention_heads": 6, "decoder_attention_heads": 6, "dropout": 0.0}
    | {"activation_function": "gelu", "scale_embedding": False, "vocab_size": 51865, "num_mel_bins": 80}
    | {"max_source_positions": 1500, "max_target_positions": 448},
    fixed={"scale_embedding": False, "is_encoder_decoder": True},
    model_config=lambda config: {
        **BART.model_config({**config, "max_position_embeddings": 0}),
        **{"norm_first": True, "embedding_norm": False, "first_position": 0, "key_bias": False, "output_bias": False},
        **renamed(config, learnt_positions="max_target_positions", source_positions="max_source_positions"),
        **{"front": "sound", "frames": 2, "bands": config["num_mel_bins"], "padding_token": config.get("pad_token_id")},
    },
    context=lambda config: config["max_target_positions"],
    names=lambda config: {
        **BART.names(config),
        **{"front.first": "~encoder.conv1", "front.second": "~encoder.conv2", "@.norm": "~@.layer_norm"},
        **{"decoder.embedding": "~decoder.embed_tokens", "decoder.output": "proj_out"},
    },
    variants={"ForConditionalGeneration": Variant(("transcribe",))},
)


def _vit(config: Config) -> Config:
    return {
        **{"front": "patches", "positions": "none", "gated": False, "bias": True},
        **renamed(config, width="hidden_size", encoder_layers="num_hidden_layers", heads="num_attention_heads"),
        **renamed(config, feed_forward="intermediate_size", norm_epsilon="layer_norm_eps"),
        **renamed(config, image_size="image_size", cell_size="patch_size", dropout="hidden_dropout_prob"),
        "activation": activation(config, "hidden_act"),
    }


VIT = Family(
    title="ViT",
    stem="ViT",
    prefix="vit.",
    defaults={"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072}
    | {"hidden_act": "gelu", "layer_norm_eps": 1e-12, "image_size": 224, "patch_size": 16, "hidden_dropout_prob": 0.0},
    fixed={"num_channels": 3, "qkv_bias": True},
    model_config=_vit,
    context=lambda config: 1 + (config["image_size"] // config["patch_size"]) ** 2,
    names=lambda _: {
        "front.projection": "~embeddings.patch_embeddings.projection",
        "front.whole": Stored("~embeddings.cls_token", row=True),
        "front.places": Stored("~embeddings.position_embeddings", row=True),
        "encoder.norm": "~layernorm",
        **under(
            "encoder.blocks.#",
            "~encoder.layer.#",
            projections("self_attention", "attention", "attention.query attention.key attention.value output.dense")
            | {"self_norm": "layernorm_before", "feed_norm": "layernorm_after"}
            | {"feed_forward.input": "intermediate.dense", "feed_forward.output": "output.dense"},
        ),
    },
    variants={
        "ForImageClassification": Variant(
            ("classify",), {"head": "sequence"}, {"head.output": "classifier", "head.output_bias": "classifier.bias"}
        ),
        "Model": Variant(()),
    },
    tokenizer_files=(),
    idle=r"pooler\.|embeddings\.mask_token",
)
