"""Llama 1 to 3: a decoder-only Transformer with RoPE, RMSNorm, SwiGLU and grouped-query attention."""

from typing import Any

from zhuyi.pretrained.families.base import CAUSAL_LM, Family, JsonConfig, UnsupportedSetting, nested, read_activation
from zhuyi.pretrained.families.positions import context_length, read_rope

_DEFAULTS = {
    "vocab_size": 32000,
    "hidden_size": 4096,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": None,
    "head_dim": None,
    "intermediate_size": 11008,
    "hidden_act": "silu",
    "attention_bias": False,
    "mlp_bias": False,
    "max_position_embeddings": 2048,
    "rope_theta": 10_000,
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": False,
    "bos_token_id": 1,
    "eos_token_id": 2,
}

_BLOCK_NAMES = {
    "self_norm": "input_layernorm",
    "self_attention.query": "self_attn.q_proj",
    "self_attention.key": "self_attn.k_proj",
    "self_attention.value": "self_attn.v_proj",
    "self_attention.output": "self_attn.o_proj",
    "self_attention.query_norm": "self_attn.q_norm",
    "self_attention.key_norm": "self_attn.k_norm",
    "feed_norm": "post_attention_layernorm",
    "feed_forward.gate": "mlp.gate_proj",
    "feed_forward.input": "mlp.up_proj",
    "feed_forward.output": "mlp.down_proj",
}
TENSOR_NAMES = {
    "decoder.embedding": "{prefix}embed_tokens",
    **nested("decoder.blocks.{layer}", "{prefix}layers.{layer}", _BLOCK_NAMES),
    "decoder.norm": "{prefix}norm",
    "decoder.output": "lm_head",
}


def shared_model_config(config: JsonConfig, activation_key: str = "hidden_act") -> dict[str, Any]:
    """Return the fields of `ModelConfig` that Llama and its relatives have in common."""
    pad_token = config.get("pad_token_id")
    return {
        "width": config["hidden_size"],
        "decoder_layers": config["num_hidden_layers"],
        "heads": config["num_attention_heads"],
        "key_value_heads": config["num_key_value_heads"],
        "head_width": config["head_dim"],
        "feed_forward": config["intermediate_size"],
        "activation": read_activation(config, activation_key),
        "gated": True,
        **read_rope(config),
        "norm": "rms",
        "norm_epsilon": config["rms_norm_eps"],
        "embedding_scale": False,
        "output_bias": False,
        "padding_token": pad_token if pad_token in range(config["vocab_size"]) else None,
        "dropout": 0,
    }


def _model_config(config: JsonConfig) -> dict[str, Any]:
    if config["mlp_bias"] != config["attention_bias"]:  # `ModelConfig` has one field for both.
        raise UnsupportedSetting("mlp_bias" if config["mlp_bias"] else "attention_bias")
    return shared_model_config(config) | {"bias": config["attention_bias"]}


LLAMA = Family(
    model_type="llama",
    title="Llama",
    class_prefix="Llama",
    variants={"ForCausalLM": CAUSAL_LM, "Model": CAUSAL_LM},
    defaults=_DEFAULTS,
    supported_values={"rope_interleaved": False, "partial_rotary_factor": 1, "sliding_window": None},
    model_config=_model_config,
    context_length=context_length,
    tensor_prefix="model.",
    tensor_names=lambda _: TENSOR_NAMES,
    ignored_tensors=r"(layers\.\d+\.self_attn\.)?rotary_emb\.inv_freq",  # RoPE's frequencies, which zhuyi computes.
)
