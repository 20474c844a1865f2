"""Converting a Transformer's weights to a CTranslate2 spec. It depends on the `ModelConfig`, and on no family."""

from typing import Any

import numpy as np
from ctranslate2 import specs
from numpy.typing import NDArray

from zhuyi.config.generation import GenerationConfig
from zhuyi.config.model import ModelConfig
from zhuyi.storage.tensors import Arrays

_ACTIVATIONS = {"relu": "RELU", "gelu": "GELU", "gelu_tanh": "GELUTanh", "silu": "SWISH", "tanh": "Tanh"}
_BANNED_TOKEN_BIAS = -1e4  # It fits in float16.
# Which of zhuyi's projections CTranslate2 fuses into each linear layer of an attention.
_SELF_ATTENTION_LINEARS = (("query", "key", "value"), ("output",))
_CROSS_ATTENTION_LINEARS = (("query",), ("key", "value"), ("output",))


def build_spec(config: ModelConfig, weights: Arrays, sinusoids: NDArray[Any], generation: GenerationConfig) -> Any:
    """Return a spec with all weights, but no vocabulary. `weights` has a shared tensor under each of its names."""
    if config.front == "sound":
        spec = specs.WhisperSpec(config.encoder_layers, config.heads, config.decoder_layers, config.heads)
        _fill_convolution(spec.encoder.conv1, _submodule(weights, "front.first"))
        _fill_convolution(spec.encoder.conv2, _submodule(weights, "front.second"))
    else:
        spec = _empty_text_spec(config)
    if config.encoder_layers:
        _fill_stack(spec.encoder, config, _submodule(weights, "encoder"), sinusoids)
    _fill_stack(spec.decoder, config, _submodule(weights, "decoder"), sinusoids)
    _fill_output_layer(spec.decoder, config, _submodule(weights, "decoder"), generation)
    return spec


def _empty_text_spec(config: ModelConfig) -> Any:
    options = _stack_options(config)
    has_encoder = bool(config.encoder_layers)
    decoder = specs.TransformerDecoderSpec(config.decoder_layers, with_encoder_attention=has_encoder, **options)
    if has_encoder:
        spec = specs.TransformerSpec(specs.TransformerEncoderSpec(config.encoder_layers, **options), decoder)
    else:
        spec = specs.TransformerDecoderModelSpec(decoder)
    spec.config.layer_norm_epsilon = config.norm_epsilon
    return spec


def _stack_options(config: ModelConfig) -> dict[str, Any]:
    """Return the arguments that describe the architecture to CTranslate2's encoder and decoder specs."""
    options = {
        "num_heads": config.heads,
        "pre_norm": config.norm_first,
        "activation": specs.Activation[_ACTIVATIONS[config.activation]],
        "layernorm_embedding": config.embedding_norm,
        "relative_attention_bias": config.positions == "buckets",
        "ffn_glu": config.gated,
        "rms_norm": config.norm == "rms",
    }
    if not config.encoder_layers:
        options["num_heads_kv"] = config.key_value_heads or config.heads
        options["head_dim"] = config.head_width
    if config.positions == "rotary":
        options["rotary_dim"] = 0  # Zero means all dimensions.
        options["rotary_interleave"] = not config.in_halves
        options["rotary_base"] = config.rope_theta
    return options


def _submodule(weights: Arrays, module: str) -> Arrays:
    """Return the weights of one module, with names relative to it."""
    prefix = f"{module}."
    return {name.removeprefix(prefix): array for name, array in weights.items() if name.startswith(prefix)}


def _fill_stack(stack: Any, config: ModelConfig, weights: Arrays, sinusoids: NDArray[Any]) -> None:
    if "embedding.weight" in weights:
        embeddings = stack.embeddings[0] if isinstance(stack.embeddings, list) else stack.embeddings
        embeddings.weight = weights["embedding.weight"]
        stack.scale_embeddings = config.embedding_scale
    if config.positions == "learnt":
        stack.position_encodings.encodings = weights["positions.weight"][config.first_position :]
    elif config.positions == "sinusoidal":
        stack.position_encodings.encodings = sinusoids
    elif config.positions == "none":
        stack.position_encodings.encodings = np.zeros_like(sinusoids)
    if config.norm_first:
        _fill_norm(stack.layer_norm, _submodule(weights, "norm"))
    if config.embedding_norm:
        _fill_norm(stack.layernorm_embedding, _submodule(weights, "embedding_norm"))
    for index, layer in enumerate(stack.layer):
        _fill_block(layer, config, _submodule(weights, f"blocks.{index}"))
        if config.positions == "buckets":
            layer.self_attention.relative_attention_bias = weights["distances.weight"]
            layer.self_attention.relative_attention_max_distance = np.int32(config.bucket_distance)


def _fill_block(layer: Any, config: ModelConfig, weights: Arrays) -> None:
    _fill_attention(layer.self_attention, config, weights, "self")
    if hasattr(layer, "attention"):
        _fill_attention(layer.attention, config, weights, "cross")

    feed_forward = _submodule(weights, "feed_forward")
    _fill_norm(layer.ffn.layer_norm, _submodule(weights, "feed_norm"))
    if config.gated:
        _fill_linear(layer.ffn.linear_0, feed_forward, "gate")
        _fill_linear(layer.ffn.linear_0_noact, feed_forward, "input")
    else:
        _fill_linear(layer.ffn.linear_0, feed_forward, "input")
    _fill_linear(layer.ffn.linear_1, feed_forward, "output")


def _fill_attention(attention: Any, config: ModelConfig, block_weights: Arrays, kind: str) -> None:
    """Fill a block's "self" or "cross" attention, with its norm."""
    _fill_norm(attention.layer_norm, _submodule(block_weights, f"{kind}_norm"))
    weights = _submodule(block_weights, f"{kind}_attention")
    linears = _SELF_ATTENTION_LINEARS if kind == "self" else _CROSS_ATTENTION_LINEARS
    for linear, projections in zip(attention.linear, linears, strict=True):
        _fill_linear(linear, weights, *projections)
    if config.score == "dot":
        attention.queries_scale = 1.0


def _fill_output_layer(decoder: Any, config: ModelConfig, weights: Arrays, generation: GenerationConfig) -> None:
    weight = weights.get("output.weight", weights["embedding.weight"])
    bias = weights.get("output_bias", np.zeros(len(weight), np.float32)).copy()
    # With the ban in the bias, a call needs no list of tokens. Whisper's spec has a list of its own.
    if config.front == "tokens":
        bias[list(generation.banned)] = _BANNED_TOKEN_BIAS
    decoder.projection.weight = weight
    decoder.projection.bias = bias
    if config.output_scale:
        decoder.scale_outputs = config.width**-0.5


def _fill_convolution(convolution: Any, weights: Arrays) -> None:
    convolution.weight = weights["weight"]
    convolution.bias = weights["bias"]


def _fill_norm(norm: Any, weights: Arrays) -> None:
    norm.gamma = weights["weight"]
    if "bias" in weights:
        norm.beta = weights["bias"]


def _fill_linear(linear: Any, weights: Arrays, *projections: str) -> None:
    """Fill a linear layer from one projection, or from several whose outputs are concatenated."""
    linear.weight = np.concatenate([weights[f"{name}.weight"] for name in projections])
    if not any(f"{name}.bias" in weights for name in projections):
        return
    biases = []
    for name in projections:  # Whisper's queries and values have a bias, but its keys have none.
        zeros = np.zeros_like(weights[f"{name}.weight"][:, 0])
        biases.append(weights.get(f"{name}.bias", zeros))
    linear.bias = np.concatenate(biases)
