"""Whisper: BART's layers with pre-norm, behind two convolutions over a log-mel spectrogram."""

from typing import Any

from zhuyi.pretrained.families import bart
from zhuyi.pretrained.families.base import Family, JsonConfig, Variant

_DEFAULTS = {
    "vocab_size": 51865,
    "d_model": 384,
    "encoder_layers": 4,
    "decoder_layers": 4,
    "encoder_attention_heads": 6,
    "decoder_attention_heads": 6,
    "encoder_ffn_dim": 1536,
    "decoder_ffn_dim": 1536,
    "activation_function": "gelu",
    "num_mel_bins": 80,
    "max_source_positions": 1500,
    "max_target_positions": 448,
    "scale_embedding": False,
    "dropout": 0.0,
}

_TENSOR_NAMES = {
    **bart.TENSOR_NAMES,
    "front.first": "{prefix}encoder.conv1",
    "front.second": "{prefix}encoder.conv2",
    "decoder.embedding": "{prefix}decoder.embed_tokens",
    "{stack}.norm": "{prefix}{stack}.layer_norm",
    "decoder.output": "proj_out",
}


def _model_config(config: JsonConfig) -> dict[str, Any]:
    return {
        **bart.shared_model_config(config),
        "front": "sound",
        "bands": config["num_mel_bins"],
        "frames": 2,  # The stride of the second convolution.
        "norm_first": True,
        "positions": "learnt",
        "source_positions": config["max_source_positions"],
        "learnt_positions": config["max_target_positions"],
        "key_bias": False,
        "output_bias": False,
        "padding_token": config.get("pad_token_id"),
    }


WHISPER = Family(
    model_type="whisper",
    title="Whisper",
    class_prefix="Whisper",
    variants={"ForConditionalGeneration": Variant(tasks=("transcribe",))},
    defaults=_DEFAULTS,
    supported_values={"scale_embedding": False, "is_encoder_decoder": True},
    model_config=_model_config,
    tensor_prefix="model.",
    tensor_names=lambda _: _TENSOR_NAMES,
    context_length=lambda config: config["max_target_positions"],
)
