"""Reading RoPE and the sliding window from a config. Many families write them alike, in an old or a new form."""

from collections.abc import Callable
from typing import Any

from zhuyi.config.model import yarn_magnitude
from zhuyi.pretrained.families.base import JsonConfig, UnsupportedSetting

FULL, SLIDING = "full_attention", "sliding_attention"


def rope_parameters(config: JsonConfig, theta_key: str = "rope_theta", layer_type: str = FULL) -> dict[str, Any]:
    """Return RoPE's settings for a type of layer, in the new form. The old has `theta_key` and `rope_scaling`."""
    key = "rope_scaling" if config.get("rope_scaling") and layer_type == FULL else "rope_parameters"
    stated = config.get(key) or {}
    stated = stated.get(layer_type) or stated
    rope = {"rope_type": stated.get("type", "default"), "rope_theta": config[theta_key], **stated}
    implemented = ("default", "linear", "llama3", "yarn") if layer_type == FULL else ("default",)
    is_partial = rope.get("partial_rotary_factor", 1) != 1
    if rope["rope_type"] not in implemented or is_partial or rope.get("truncate") is False:
        raise UnsupportedSetting(key)
    return rope


def read_rope(config: JsonConfig, theta_key: str = "rope_theta") -> dict[str, Any]:
    """Return the fields of `ModelConfig` for RoPE and its scaling."""
    rope = rope_parameters(config, theta_key)
    fields = {"positions": "rotary", "in_halves": True, "rope_theta": rope["rope_theta"]}
    if rope["rope_type"] == "default":
        return fields
    longest = config["max_position_embeddings"]
    context = config.get("original_max_position_embeddings") or rope.get("original_max_position_embeddings", longest)
    factor = rope["factor"] or longest / context
    fields.update(rope_scaling=rope["rope_type"], rope_factor=factor, rope_context=context)
    if rope["rope_type"] == "llama3":
        fields["rope_turns"] = rope["low_freq_factor"], rope["high_freq_factor"]
    if rope["rope_type"] == "yarn":
        fields["rope_turns"] = rope.get("beta_slow") or 1, rope.get("beta_fast") or 32
        fields["rope_attention_factor"] = rope.get("attention_factor") or _yarn_ratio(rope, factor)
    return fields


def context_length(config: JsonConfig) -> int:
    """Return a decoder's context. Qwen's users lengthen it by adding YaRN, and leave the stated maximum as it was."""
    rope = read_rope(config)
    stretched = rope["rope_factor"] * rope["rope_context"] if rope.get("rope_scaling") == "yarn" else 0
    return int(max(config["max_position_embeddings"], stretched))


def _yarn_ratio(rope: JsonConfig, factor: float) -> float | None:
    """DeepSeek sharpens all features by `mscale_all_dim`, so the rotated ones get only the rest of `mscale`."""
    if not (rope.get("mscale") and rope.get("mscale_all_dim")):
        return None
    return yarn_magnitude(factor, rope["mscale"]) / yarn_magnitude(factor, rope["mscale_all_dim"])


def read_window(config: JsonConfig, window: int | None, is_full: Callable[[int], bool]) -> dict[str, Any]:
    """Return the fields for a sliding window. `is_full` tells a layer that has none, unless the config lists them."""
    layers = range(config["num_hidden_layers"])
    layer_types = config.get("layer_types") or [FULL if is_full(layer) else SLIDING for layer in layers]
    if len(layer_types) != len(layers) or not {FULL, SLIDING}.issuperset(layer_types):
        raise UnsupportedSetting("layer_types")
    if window is None or SLIDING not in layer_types:
        return {}
    full_layers = [layer for layer in layers if layer_types[layer] == FULL]
    return {"attention_window": window, "full_attention_layers": full_layers}
