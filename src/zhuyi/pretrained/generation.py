"""Reading a checkpoint's generation settings, task prompts and chat template."""

import re
from typing import Any

from zhuyi.config.generation import GenerationConfig
from zhuyi.languages import language_named
from zhuyi.pretrained.config import PretrainedConfig, format_setting
from zhuyi.pretrained.families.base import JsonConfig
from zhuyi.storage.checkpoint_files import CONFIG, GENERATION, TEMPLATE, Files
from zhuyi.storage.tensors import damaged

# Fields of `GenerationConfig` that are copied as they are, each with its key in transformers.
_COPIED_FIELDS = {
    "beam": "num_beams",
    "length_penalty": "length_penalty",
    "no_repeat": "no_repeat_ngram_size",
    "renormalise": "renormalize_logits",
    "repetition_penalty": "repetition_penalty",
    "sampling": "do_sample",
    "temperature": "temperature",
    "top_p": "top_p",
}
# Settings that would change the text, each with the value at which it does nothing.
_UNIMPLEMENTED: JsonConfig = {
    "typical_p": 1,
    "encoder_repetition_penalty": 1,
    "num_beam_groups": 1,
    "guidance_scale": 1,
    "encoder_no_repeat_ngram_size": 0,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "diversity_penalty": 0,
    "penalty_alpha": 0,
    "min_p": 0,
    "top_h": 0,
    "token_healing": 0,
    "forced_decoder_ids": [],
    "force_words_ids": [],
    "sequence_bias": [],
    "exponential_decay_length_penalty": None,
    "stop_strings": None,
    "dola_layers": None,
    "watermarking_config": None,
}
GENERATION_KEYS = {
    *_COPIED_FIELDS.values(),
    *_UNIMPLEMENTED,
    "bad_words_ids",
    "begin_suppress_tokens",
    "early_stopping",
    "forced_bos_token_id",
    "forced_eos_token_id",
    "max_length",
    "max_new_tokens",
    "min_length",
    "min_new_tokens",
    "suppress_tokens",
    "top_k",
}
"""The keys of transformers that control generation. An older checkpoint has them in `config.json`."""

_DEFAULT_TOP_K = 50  # As in transformers.
_LENGTH_RATIO = 2  # Generous, since the vocabulary may suit the source's language far better than the target's.


def read_generation_configs(files: Files, config: PretrainedConfig) -> dict[str, GenerationConfig]:
    """Read the generation settings, by what they are for: "" for any task, "summarize", or "translate en de"."""
    try:
        return {name: _convert(values, config) for name, values in read_raw_generation_configs(files, config).items()}
    except (TypeError, ValueError, AttributeError) as error:
        raise damaged(files.require(GENERATION, CONFIG), error) from None


def read_raw_generation_configs(files: Files, config: PretrainedConfig) -> dict[str, JsonConfig]:
    """Read the same settings as `read_generation_configs`, with the keys of transformers."""
    general = config.values  # An older checkpoint has no generation_config.json.
    if file_values := files.json(GENERATION):
        inherited = {key: config.values.get(key) for key in ("decoder_start_token_id", "bos_token_id", "prefix")}
        general = inherited | file_values

    configs = {"": general}
    for pipeline, overrides in (config.values.get("task_specific_params") or {}).items():
        if name := _generation_name(pipeline):
            configs[name] = {**general, **overrides}
    return configs


def _generation_name(pipeline: str) -> str | None:
    """Convert a key of `task_specific_params`, such as "translation_en_to_de", or return None for an unknown one."""
    if match := re.fullmatch("translation_(.+)_to_(.+)", pipeline):
        source, target = (language_named(name) or name for name in match.groups())
        return f"translate {source} {target}"
    return "summarize" if pipeline == "summarization" else None


def _convert(raw_values: JsonConfig, config: PretrainedConfig) -> GenerationConfig:
    """Convert one set of generation settings from the keys of transformers to a `GenerationConfig`."""
    values = {key: value for key, value in raw_values.items() if value is not None}
    model_config = config.model_config
    has_encoder = bool(model_config.encoder_layers)
    if model_config.front == "sound":  # Whisper's forced tokens are its language and task, which each call chooses.
        values.pop("forced_decoder_ids", None)

    fields: dict[str, Any] = {field: values.get(key) for field, key in _COPIED_FIELDS.items()}
    fields |= _token_fields(values, config)
    fields |= _length_fields(values, has_encoder)
    prompt = values.get("prefix") or ""
    fields["prompt"] = prompt if prompt.strip() else ""
    fields["early_stopping"] = values.get("early_stopping") is True
    fields["top_k"] = values.get("top_k", _DEFAULT_TOP_K) or None
    fields["alignment_heads"] = [
        (layer, head)
        for layer, head in values.get("alignment_heads", ())
        if layer < model_config.decoder_layers and head < model_config.heads
    ]
    fields["unsupported"] = [format_setting(key, values[key]) for key in _unsupported_keys(values, has_encoder)]
    return GenerationConfig.parse(fields)


def _token_fields(values: JsonConfig, config: PretrainedConfig) -> dict[str, Any]:
    """Return the fields that name tokens: those that start and end an output, and those forced or banned."""

    def in_vocabulary(ids: int | list[int]) -> list[int]:
        # Many a config keeps the ids of the vocabulary that it was copied from.
        ids = ids if isinstance(ids, list) else [ids]
        return [token for token in ids if 0 <= token < config.vocab_size]

    def tokens(key: str) -> list[int]:
        return in_vocabulary(values.get(key, []))

    start_tokens = tokens("bos_token_id")
    if config.model_config.encoder_layers:
        start_tokens = tokens("decoder_start_token_id") + start_tokens
        if not start_tokens:
            raise ValueError("it names no decoder_start_token_id")
    end_tokens = tokens("eos_token_id")
    bad_tokens = [token for word in values.get("bad_words_ids", []) for token in word if token not in end_tokens]
    return {
        "start": next(iter(start_tokens), None),
        "ends": end_tokens,
        "first": next(iter(tokens("forced_bos_token_id")), None),
        "last": next(iter(tokens("forced_eos_token_id")), None),
        "banned": in_vocabulary(bad_tokens + values.get("suppress_tokens", [])),
        "banned_first": tokens("begin_suppress_tokens"),
    }


def _length_fields(values: JsonConfig, has_encoder: bool) -> dict[str, Any]:
    """Return the fields that bound the output's length, which in zhuyi never counts the start token."""
    min_tokens = max(0, values.get("min_length", 0) - 1)
    max_tokens = None
    # A language model's `max_length` counts its prompt too, and so says nothing of its output.
    if has_encoder and "max_length" in values:
        max_tokens = values["max_length"] - 1
    return {
        "min_tokens": values.get("min_new_tokens", min_tokens),
        "max_tokens": values.get("max_new_tokens", max_tokens),
        "length_ratio": _LENGTH_RATIO,
    }


def _unsupported_keys(values: JsonConfig, has_encoder: bool) -> list[str]:
    """Return the keys whose values ask for a way of generating that zhuyi does not implement."""
    keys = [key for key, neutral in _UNIMPLEMENTED.items() if values.get(key, neutral) != neutral]
    if any(len(word) > 1 for word in values.get("bad_words_ids", [])):
        keys.append("bad_words_ids")
    if values.get("early_stopping") == "never":
        keys.append("early_stopping")
    if values.get("do_sample") and values.get("num_beams", 1) > 1:
        keys.append("do_sample")
    if not has_encoder and values.get("min_length", 0) > 1:
        keys.append("min_length")
    return keys


def read_chat_template(files: Files, tokenizer_config: JsonConfig) -> str | None:
    """Return the Jinja source of the chat template, from its own file or else from the tokenizer's config."""
    if path := files.find(TEMPLATE):
        return files.read(path).decode(errors="replace")
    template = tokenizer_config.get("chat_template")
    if isinstance(template, list):  # Several templates, each with a name.
        defaults = [entry for entry in template if isinstance(entry, dict) and entry.get("name") == "default"]
        template = defaults[0].get("template") if defaults else None
    return template if isinstance(template, str) else None
