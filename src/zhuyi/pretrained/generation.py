"""A checkpoint's generation settings and prompts, in zhuyi's terms."""

import re
from typing import Any

from zhuyi.config.generation import GenerationConfig
from zhuyi.languages import language_named
from zhuyi.pretrained.config import PretrainedConfig, setting
from zhuyi.pretrained.families.base import Config
from zhuyi.storage.checkpoint_files import CONFIG, GENERATION, TEMPLATE, Files
from zhuyi.storage.tensors import damaged

_SAME = {"length_penalty": "length_penalty", "repetition_penalty": "repetition_penalty", "temperature": "temperature"}
_SAME |= {"beam": "num_beams", "no_repeat": "no_repeat_ngram_size", "sampling": "do_sample", "top_p": "top_p"}
_SAME |= {"renormalise": "renormalize_logits"}
# Settings that change the text, with the value at which each does nothing.
_NOT_IMPLEMENTED: Config = {
    **dict.fromkeys(["typical_p", "encoder_repetition_penalty", "num_beam_groups", "guidance_scale"], 1),
    **dict.fromkeys(["encoder_no_repeat_ngram_size", "epsilon_cutoff", "eta_cutoff", "diversity_penalty"], 0),
    **dict.fromkeys(["penalty_alpha", "min_p", "top_h", "token_healing"], 0),
    **dict.fromkeys(["forced_decoder_ids", "force_words_ids", "sequence_bias"], []),  # noqa: RUF024
    **dict.fromkeys(["exponential_decay_length_penalty", "stop_strings", "dola_layers", "watermarking_config"]),
}


GENERATION_KEYS = {*_SAME.values(), *_NOT_IMPLEMENTED, "top_k", "early_stopping", "bad_words_ids", "suppress_tokens"}
GENERATION_KEYS |= {"begin_suppress_tokens"}
GENERATION_KEYS |= {"max_length", "min_length", "max_new_tokens", "min_new_tokens"}
GENERATION_KEYS |= {"forced_bos_token_id", "forced_eos_token_id"}


def read_generations(files: Files, description: PretrainedConfig) -> dict[str, GenerationConfig]:
    """By what they are for: "" for any task, "summarize", or "translate en de"."""
    try:
        return {
            name: _generation(values, description, prompt if (prompt := values.get("prefix") or "").strip() else "")
            for name, values in generation_configs(files, description).items()
        }
    except (TypeError, ValueError, AttributeError) as error:
        raise damaged(files.require(GENERATION, CONFIG), error) from None


def generation_configs(files: Files, description: PretrainedConfig) -> dict[str, Config]:
    """The same in the checkpoint's own terms."""
    config, values = description.config, files.json(GENERATION)
    shared = {key: config.get(key) for key in ("decoder_start_token_id", "bos_token_id", "prefix")}
    general = shared | values if values else config  # Older checkpoints have all in one file.
    specific = config.get("task_specific_params") or {}
    return {"": general} | {name: {**general, **it} for task, it in specific.items() if (name := _task_name(task))}


def _task_name(task: str) -> str | None:
    if match := re.fullmatch("translation_(.+)_to_(.+)", task):
        return " ".join(["translate", *(language_named(name) or name for name in match.groups())])
    return "summarize" if task == "summarization" else None


def _generation(given: Config, description: PretrainedConfig, prompt: str = "") -> GenerationConfig:
    values = {key: value for key, value in given.items() if value is not None}
    has_source = bool(description.model_config.encoder_layers)
    layers, heads = description.model_config.decoder_layers, description.model_config.heads

    def tokens(key: str) -> list[int]:
        """Those that exist. Many a config keeps the ids of the vocabulary that it was copied from."""
        ids = values.get(key, [])
        return [id_ for id_ in (ids if isinstance(ids, list) else [ids]) if 0 <= id_ < description.vocabulary]

    ends, words = tokens("eos_token_id"), values.get("bad_words_ids", [])
    values["banned"] = [id_ for word in words for id_ in word if id_ not in ends] + values.get("suppress_tokens", [])
    if description.model_config.front == "sound":  # They are its language and task, which a call chooses.
        values.pop("forced_decoder_ids", None)
    unsupported = [key for key, idle in _NOT_IMPLEMENTED.items() if values.get(key, idle) != idle]
    unsupported += ["bad_words_ids"] * any(len(word) > 1 for word in words)
    unsupported += ["early_stopping"] * (values.get("early_stopping") == "never")
    unsupported += ["do_sample"] * bool(values.get("do_sample") and values.get("num_beams", 1) > 1)
    unsupported += ["min_length"] * (not has_source and values.get("min_length", 0) > 1)
    starts = tokens("decoder_start_token_id") * has_source + tokens("bos_token_id")
    if has_source and not starts:
        raise ValueError("it names no decoder_start_token_id")
    # The lengths count the start token; a language model's count its prompt, and so say nothing of its output.
    longest = values["max_length"] - 1 if has_source and "max_length" in values else None
    translated: dict[str, Any] = {
        **{ours: values.get(theirs) for ours, theirs in _SAME.items()},
        **{"prompt": prompt, "ends": ends, "banned": tokens("banned"), "start": next(iter(starts), None)},
        "banned_first": tokens("begin_suppress_tokens"),
        "alignment_heads": [(n, head) for n, head in values.get("alignment_heads", ()) if n < layers and head < heads],
        "first": next(iter(tokens("forced_bos_token_id")), None),
        "last": next(iter(tokens("forced_eos_token_id")), None),
        "early_stopping": values.get("early_stopping") is True,
        "min_tokens": values.get("min_new_tokens", max(0, values.get("min_length", 0) - 1)),
        "max_tokens": values.get("max_new_tokens", longest),
        "length_ratio": 2,  # The vocabulary may suit the source's language far better.
        "top_k": values.get("top_k", 50) or None,
        "unsupported": [setting(key, values[key]) for key in unsupported],
    }
    return GenerationConfig.parse(translated)


def read_chat_template(files: Files, settings: Config) -> str | None:
    if path := files.find(TEMPLATE):
        return files.read(path).decode(errors="replace")
    template = settings.get("chat_template")
    if isinstance(template, list):  # Several, by name.
        named = [each for each in template if isinstance(each, dict) and each.get("name") == "default"]
        template = named[0].get("template") if named else None
    return template if isinstance(template, str) else None
