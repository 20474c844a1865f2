"""The language models."""

from zhuyi.pretrained.families.base import (
    Config,
    Family,
    Stored,
    Unsupported,
    Variant,
    activation,
    projections,
    renamed,
    under,
)

_WRITES = Variant(("generate",))

GPT2 = Family(
    title="GPT-2",
    stem="GPT2",
    prefix="transformer.",
    defaults={"n_embd": 768, "n_layer": 12, "n_head": 12, "n_inner": None, "n_positions": 1024, "resid_pdrop": 0.1}
    | {"activation_function": "gelu_new", "layer_norm_epsilon": 1e-5, "scale_attn_weights": True}
    | {"vocab_size": 50257, "bos_token_id": 50256, "eos_token_id": 50256},
    fixed={"scale_attn_by_inverse_layer_idx": False, "add_cross_attention": False},
    model_config=lambda config: {
        **{"gated": False, "bias": True, "positions": "learnt", "embedding_scale": False, "output_bias": False},
        **renamed(config, width="n_embd", decoder_layers="n_layer", heads="n_head", learnt_positions="n_positions"),
        **renamed(config, norm_epsilon="layer_norm_epsilon", dropout="resid_pdrop"),
        "feed_forward": config["n_inner"] or 4 * config["n_embd"],
        "activation": activation(config, "activation_function"),
        "score": "scaled_dot" if config["scale_attn_weights"] else "dot",
    },
    context=lambda config: config["n_positions"],
    names=lambda _: (
        {"decoder.embedding": "~wte", "decoder.positions": "~wpe", "decoder.norm": "~ln_f"}
        | {"decoder.output": "lm_head"}
        | under(
            "decoder.blocks.#",
            "~h.#",
            {
                "self_norm": "ln_1",
                "self_attention.query": Stored("attn.c_attn", transposed=True, third=0),
                "self_attention.key": Stored("attn.c_attn", transposed=True, third=1),
                "self_attention.value": Stored("attn.c_attn", transposed=True, third=2),
                "self_attention.output": Stored("attn.c_proj", transposed=True),
                "feed_norm": "ln_2",
                "feed_forward.input": Stored("mlp.c_fc", transposed=True),
                "feed_forward.output": Stored("mlp.c_proj", transposed=True),
            },
        )
    ),
    variants={"LMHeadModel": _WRITES, "Model": _WRITES},
    idle=r"h\.\d+\.attn\.(masked_)?bias",
)


def _llama(config: Config) -> Config:
    key = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
    rotation = config.get(key) or {}
    if rotation.get("rope_type", rotation.get("type", "default")) != "default":
        raise Unsupported(key)
    if rotation.get("partial_rotary_factor", 1) != 1:
        raise Unsupported(key)
    if config["mlp_bias"] != config["attention_bias"]:
        raise Unsupported("mlp_bias" if config["mlp_bias"] else "attention_bias")
    return {
        **{"norm": "rms", "in_halves": True, "embedding_scale": False, "output_bias": False, "dropout": 0},
        **renamed(config, width="hidden_size", decoder_layers="num_hidden_layers", heads="num_attention_heads"),
        **renamed(config, feed_forward="intermediate_size", norm_epsilon="rms_norm_eps", bias="attention_bias"),
        **renamed(config, head_width="head_dim", key_value_heads="num_key_value_heads"),
        "activation": activation(config, "hidden_act"),
        "rope_theta": rotation.get("rope_theta", config["rope_theta"]),
        "padding_token": pad if (pad := config.get("pad_token_id")) in range(config["vocab_size"]) else None,
    }


LLAMA = Family(
    title="Llama",
    stem="Llama",
    prefix="model.",
    defaults={"hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32, "intermediate_size": 11008}
    | {"hidden_act": "silu", "rms_norm_eps": 1e-6, "max_position_embeddings": 2048, "rope_theta": 10_000}
    | {"head_dim": None, "num_key_value_heads": None, "attention_bias": False, "mlp_bias": False}
    | {"tie_word_embeddings": False, "vocab_size": 32000, "bos_token_id": 1, "eos_token_id": 2},
    fixed={"rope_interleaved": False, "partial_rotary_factor": 1, "sliding_window": None},
    model_config=_llama,
    names=lambda _: (
        {"decoder.embedding": "~embed_tokens", "decoder.norm": "~norm", "decoder.output": "lm_head"}
        | under(
            "decoder.blocks.#",
            "~layers.#",
            projections("self_attention", "self_attn", "q_proj k_proj v_proj o_proj")
            | {"self_norm": "input_layernorm", "feed_norm": "post_attention_layernorm"}
            | under("feed_forward", "mlp", {"gate": "gate_proj", "input": "up_proj", "output": "down_proj"}),
        )
    ),
    variants={"ForCausalLM": _WRITES, "Model": _WRITES},
    idle=r"(layers\.\d+\.self_attn\.)?rotary_emb\.inv_freq",
)
