"""A Transformer that writes, as CTranslate2 describes it. The blueprint's switches decide, and no family's name."""

from typing import Any

import numpy as np
from ctranslate2 import specs
from numpy.typing import NDArray

from zhuyi.config.generation import GenerationConfig
from zhuyi.config.model import ModelConfig
from zhuyi.storage.tensors import Arrays

_ACTIVATIONS = {"relu": "RELU", "gelu": "GELU", "gelu_tanh": "GELUTanh", "silu": "SWISH", "tanh": "Tanh"}
_NEVER = -1e4  # As a bias on a token's score. It fits in float16.


def build_spec(config: ModelConfig, weights: Arrays, sinusoids: NDArray[Any], generation: GenerationConfig) -> Any:
    """With no vocabulary yet. `weights` has a shared tensor under each of its names."""
    if config.front == "sound":
        spec = specs.WhisperSpec(config.encoder_layers, config.heads, config.decoder_layers, config.heads)
        for layer, name in ((spec.encoder.conv1, "first"), (spec.encoder.conv2, "second")):
            layer.weight, layer.bias = weights[f"front.{name}.weight"], weights[f"front.{name}.bias"]
    else:
        decoder = specs.TransformerDecoderSpec(
            config.decoder_layers, with_encoder_attention=bool(config.encoder_layers), **_switches(config)
        )
        spec = (
            specs.TransformerSpec(specs.TransformerEncoderSpec(config.encoder_layers, **_switches(config)), decoder)
            if config.encoder_layers
            else specs.TransformerDecoderModelSpec(decoder)
        )
        spec.config.layer_norm_epsilon = config.norm_epsilon
    for side in ("encoder", "decoder")[not config.encoder_layers :]:
        _fill_stack(getattr(spec, side), config, _within(weights, side), sinusoids)

    output = spec.decoder.projection
    output.weight = weights.get("decoder.output.weight", weights["decoder.embedding.weight"])
    output.bias = weights.get("decoder.output_bias", np.zeros(len(output.weight), np.float32)).copy()
    if config.front == "tokens":  # A call then needs no list of them.
        output.bias[list(generation.banned)] = _NEVER
    if config.output_scale:
        spec.decoder.scale_outputs = config.width**-0.5
    return spec


def _switches(config: ModelConfig) -> dict[str, Any]:
    switches = {
        "num_heads": config.heads,
        "pre_norm": config.norm_first,
        "activation": specs.Activation[_ACTIVATIONS[config.activation]],
        "layernorm_embedding": config.embedding_norm,
        "relative_attention_bias": config.positions == "buckets",
        "ffn_glu": config.gated,
        "rms_norm": config.norm == "rms",
    }
    if not config.encoder_layers:
        switches |= {"num_heads_kv": config.key_value_heads or config.heads, "head_dim": config.head_width}
    if config.positions == "rotary":  # Zero features stands for all.
        switches |= {"rotary_dim": 0, "rotary_interleave": not config.in_halves, "rotary_base": config.rope_theta}
    return switches


def _within(weights: Arrays, owner: str) -> Arrays:
    return {name.removeprefix(f"{owner}."): it for name, it in weights.items() if name.startswith(f"{owner}.")}


def _fill_stack(stack: Any, config: ModelConfig, weights: Arrays, sinusoids: NDArray[Any]) -> None:
    if "embedding.weight" in weights:
        table = stack.embeddings[0] if isinstance(stack.embeddings, list) else stack.embeddings
        table.weight, stack.scale_embeddings = weights["embedding.weight"], config.embedding_scale
    if config.positions == "learnt":
        stack.position_encodings.encodings = weights["positions.weight"][config.first_position :]
    elif config.positions in ("sinusoidal", "none"):
        stack.position_encodings.encodings = sinusoids * (config.positions == "sinusoidal")
    if config.norm_first:
        _fill_norm(stack.layer_norm, _within(weights, "norm"))
    if config.embedding_norm:
        _fill_norm(stack.layernorm_embedding, _within(weights, "embedding_norm"))
    for number, layer in enumerate(stack.layer):
        _fill_block(layer, config, _within(weights, f"blocks.{number}"))
        if config.positions == "buckets":
            layer.self_attention.relative_attention_bias = weights["distances.weight"]
            layer.self_attention.relative_attention_max_distance = np.int32(config.bucket_distance)


def _fill_block(layer: Any, config: ModelConfig, weights: Arrays) -> None:
    attentions = {"self": (layer.self_attention, ["query key value", "output"])}
    if hasattr(layer, "attention"):
        attentions["cross"] = layer.attention, ["query", "key value", "output"]
    for kind, (attention, groups) in attentions.items():
        _fill_norm(attention.layer_norm, _within(weights, f"{kind}_norm"))
        for linear, names in zip(attention.linear, groups, strict=True):
            _fill_linear(linear, _within(weights, f"{kind}_attention"), *names.split())
        if config.score == "dot":
            attention.queries_scale = 1.0
    own = _within(weights, "feed_forward")
    _fill_norm(layer.ffn.layer_norm, _within(weights, "feed_norm"))
    _fill_linear(layer.ffn.linear_0, own, "gate" if config.gated else "input")
    _fill_linear(layer.ffn.linear_1, own, "output")
    if config.gated:
        _fill_linear(layer.ffn.linear_0_noact, own, "input")


def _fill_norm(norm: Any, weights: Arrays) -> None:
    norm.gamma = weights["weight"]
    if "bias" in weights:
        norm.beta = weights["bias"]


def _fill_linear(linear: Any, weights: Arrays, *names: str) -> None:
    """From several, one above the other."""
    matrices = [weights[f"{name}.weight"] for name in names]
    linear.weight = np.concatenate(matrices)
    if any(f"{name}.bias" in weights for name in names):  # Whisper's values have one, and its keys none.
        biases = (weights.get(f"{name}.bias", 0 * it[:, 0]) for name, it in zip(names, matrices, strict=True))
        linear.bias = np.concatenate(list(biases))
