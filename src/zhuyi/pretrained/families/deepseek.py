"""DeepSeek-V3's latent attention and dense layers. A model that also has its mixture of experts is refused."""

import dataclasses
from typing import Any

from zhuyi.config.model import yarn_magnitude
from zhuyi.pretrained.families.base import JsonConfig, UnsupportedSetting, nested
from zhuyi.pretrained.families.llama import LLAMA, TENSOR_NAMES, shared_model_config
from zhuyi.pretrained.families.positions import rope_parameters

# A published config states every size. Those that are left out here are errors if they are missing.
_DEFAULTS = {key: LLAMA.defaults[key] for key in ("hidden_act", "rope_theta", "rms_norm_eps", "tie_word_embeddings")}
_DEFAULTS |= {"max_position_embeddings": 4096, "rope_interleave": True, "bos_token_id": 0, "eos_token_id": 1}
_LATENT_NAMES = {
    "query.down": "q_a_proj",
    "query.norm": "q_a_layernorm",
    "query.up": "q_b_proj",
    "latent.down": "kv_a_proj_with_mqa",
    "latent.norm": "kv_a_layernorm",
    "latent.up": "kv_b_proj",
}
_ATTENTION_NAMES = nested("decoder.blocks.{layer}.self_attention", "{prefix}layers.{layer}.self_attn", _LATENT_NAMES)


def _model_config(config: JsonConfig) -> dict[str, Any]:
    if config["v_head_dim"] != config["qk_nope_head_dim"]:  # `ModelConfig` has one field for both.
        raise UnsupportedSetting("v_head_dim")
    fields = shared_model_config({**config, "num_key_value_heads": None, "head_dim": config["qk_nope_head_dim"]})
    sharpening = yarn_magnitude(fields.get("rope_factor", 1), rope_parameters(config).get("mscale_all_dim") or 0)
    return fields | {
        "rotary_width": config["qk_rope_head_dim"],
        "latent_rank": config["kv_lora_rank"],
        "query_rank": config["q_lora_rank"],
        "in_halves": not config["rope_interleave"],
        "attention_scale": (config["qk_nope_head_dim"] + config["qk_rope_head_dim"]) ** -0.5 * sharpening**2,
    }


DEEPSEEK_V3 = dataclasses.replace(
    LLAMA,
    model_type="deepseek_v3",
    title="DeepSeek-V3 without experts",
    class_prefix="DeepseekV3",
    defaults=_DEFAULTS,
    supported_values={"attention_bias": False, "partial_rotary_factor": 1},
    model_config=_model_config,
    tensor_names=lambda _: TENSOR_NAMES | _ATTENTION_NAMES,
    tokenizer_files=("tokenizer.json",),
)
