"""Rewriting a checkpoint's config files for the task that it is fine-tuned on."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from zhuyi.config.tasks import task_spec
from zhuyi.data.chat import PLAIN_TEMPLATE
from zhuyi.languages import Languages
from zhuyi.pretrained.config import PretrainedConfig, class_name
from zhuyi.pretrained.families.base import Variant
from zhuyi.pretrained.generation import GENERATION_KEYS, read_raw_generation_configs
from zhuyi.storage.checkpoint_files import CONFIG, GENERATION, TEMPLATE, Files
from zhuyi.storage.manifest import to_json

_TOKENIZER_CONFIG = "tokenizer_config.json"
# Keys of `config.json` that describe the base model's task or origin, and are dropped.
_STALE_KEYS = {
    *GENERATION_KEYS,
    "_name_or_path",
    "_num_labels",
    "finetuning_task",
    "id2label",
    "label2id",
    "num_labels",
    "prefix",
    "problem_type",
    "task_specific_params",
    "transformers_version",
}
_TOKEN_KEYS = {"bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id"}
# These shape the base model's texts, such as news summaries of 56 tokens at least, and would override what is learnt.
_STYLE_KEYS = {"min_length", "min_new_tokens", "max_length", "max_new_tokens", "length_penalty", "no_repeat_ngram_size"}
_INHERITED_GENERATION_KEYS = sorted((GENERATION_KEYS | _TOKEN_KEYS) - _STYLE_KEYS)
# Each task's key in `task_specific_params`, where `{}` stands for the source and then the target language.
_PIPELINE_NAMES = {"translate": "translation_{}_to_{}", "summarize": "summarization"}


class Purpose(NamedTuple):
    """The task that a checkpoint is fine-tuned on, with what its config files must record of it."""

    task: str
    labels: Sequence[str]
    languages: Languages
    prompt: str
    end_of_turn: str | None
    """The name of the end token, for a language model that needs a chat template."""
    language_tokens: Sequence[tuple[str, int]] = ()
    """The name and id of the source's and the target's language token, in a family that has those."""


def variant_for(config: PretrainedConfig, task: str) -> Variant | None:
    """Return the variant as which a checkpoint is fine-tuned on `task`, or None if its family cannot learn that."""
    spec = task_spec(task)
    if not config.family.can_finetune or (spec.is_decoder_only and config.model_config.encoder_layers):
        return None
    if config.family.has_language_tokens and not spec.is_bilingual:
        return None
    for variant in config.family.variants.values():
        if any(base_task in variant.tasks for base_task in spec.base_tasks):
            return variant
    return None


def adapt_configs(files: Files, config: PretrainedConfig, purpose: Purpose) -> dict[str, bytes]:
    """Return all of a checkpoint's files but its weights, by name, as the fine-tuned model needs them."""
    spec = task_spec(purpose.task)
    variant = variant_for(config, purpose.task)
    assert variant is not None
    contents = files.small_files()
    if config.model_config.front == "sound":  # A speech model keeps its one task, and so its settings.
        return contents
    contents.pop(GENERATION, None)

    values = {key: value for key, value in files.json(CONFIG).items() if key not in _STALE_KEYS}
    values["architectures"] = [class_name(config.family, variant)]
    if purpose.labels:
        values["id2label"] = dict(enumerate(purpose.labels))
        values["label2id"] = {label: index for index, label in enumerate(purpose.labels)}
    elif variant.has_labels and spec.head_outputs:
        values["num_labels"] = spec.head_outputs
    if spec.finetune_generation:
        contents[GENERATION] = to_json(_adapt_generation(files, config, purpose)).encode()
    if spec.finetune_generation and config.model_config.encoder_layers:  # A chat model's prompt is no prefix.
        if purpose.prompt:
            values["prefix"] = purpose.prompt
        if pipeline := _pipeline_name(purpose):
            values["task_specific_params"] = {pipeline: {"prefix": purpose.prompt}}
    if purpose.language_tokens:
        source, target = (token.strip("_") for token, _ in purpose.language_tokens)
        languages = {"src_lang": source, "tgt_lang": target}
        contents[_TOKENIZER_CONFIG] = to_json(files.json(_TOKENIZER_CONFIG) | languages).encode()
    if purpose.end_of_turn:
        template = f"{{% set eos_token = {json.dumps(purpose.end_of_turn)} %}}{PLAIN_TEMPLATE}"
        contents[TEMPLATE] = template.encode()
    contents[CONFIG] = to_json(values).encode()
    return contents


def _pipeline_name(purpose: Purpose) -> str | None:
    """Return the task's key in `task_specific_params`, or None if it has none or needs an unknown language."""
    pipeline = None if purpose.language_tokens else _PIPELINE_NAMES.get(purpose.task)
    if pipeline is None or ("{}" in pipeline and not all(purpose.languages)):
        return None
    return pipeline.format(*purpose.languages)


def _adapt_generation(files: Files, config: PretrainedConfig, purpose: Purpose) -> dict[str, Any]:
    """Return the new `generation_config.json`: the base model's settings for the task, over the task's defaults."""
    base_configs = read_raw_generation_configs(files, config)
    source, target = purpose.languages
    base = base_configs.get(f"{purpose.task} {source} {target}") or base_configs.get(purpose.task) or base_configs[""]

    values = dict(task_spec(purpose.task).finetune_generation)
    if not config.model_config.encoder_layers:  # It has one set of settings for all its tasks, and a chat has no beam.
        values.pop("num_beams", None)
    for key in _INHERITED_GENERATION_KEYS:
        if base.get(key) is not None:
            values[key] = base[key]
    if purpose.language_tokens:
        _, values["forced_bos_token_id"] = purpose.language_tokens[1]
    # An encoder-decoder's start token takes one position, and a language model's prompt may take half of them.
    max_tokens = config.context_length - 1 if config.model_config.encoder_layers else config.context_length // 2
    values["max_new_tokens"] = min(values.get("max_new_tokens", max_tokens), max_tokens)
    return values
