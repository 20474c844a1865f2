"""The configs of a checkpoint, rewritten for the task that it is fine-tuned on."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from zhuyi.data.chat import PLAIN_TEMPLATE
from zhuyi.languages import Languages
from zhuyi.pretrained.config import PretrainedConfig
from zhuyi.pretrained.families.base import Config, Variant
from zhuyi.pretrained.generation import GENERATION_KEYS, generation_configs
from zhuyi.storage.checkpoint_files import CONFIG, GENERATION, TEMPLATE, Files
from zhuyi.storage.manifest import to_json

_OF_THE_OLD_TASK = {"id2label", "label2id", "num_labels", "_num_labels", "problem_type", "finetuning_task", "prefix"}
_OF_THE_OLD_TASK |= {"task_specific_params", "_name_or_path", "transformers_version", *GENERATION_KEYS}
_TOKEN_KEYS = {f"{role}_token_id" for role in ("bos", "eos", "pad", "decoder_start")}
# They shape the base's texts, such as news summaries of 56 tokens at least, and would override what is learnt.
_HABITS = {"min_length", "min_new_tokens", "max_length", "max_new_tokens", "length_penalty", "no_repeat_ngram_size"}
_USUAL: dict[str, Config] = {
    "translate": {"num_beams": 4, "max_new_tokens": 300},
    "summarize": {"num_beams": 4, "max_new_tokens": 200, "no_repeat_ngram_size": 3},
    "chat": {"max_new_tokens": 512},
    "generate": {"max_new_tokens": 100},
}


class Purpose(NamedTuple):
    task: str
    labels: Sequence[str]
    languages: Languages
    prompt: str
    end_of_turn: str | None
    """For a language model that needs a chat template: the name of its end token."""


def variant_for(description: PretrainedConfig, task: str) -> Variant | None:
    """Any encoder-decoder can learn to write for an input, and any language model to chat."""
    like = {"translate", "generate"} if task == "chat" else {"translate"} if task == "summarize" else {task}
    if (task == "generate" and description.model_config.encoder_layers) or description.model_config.front == "patches":
        return None
    return next((variant for variant in description.family.variants.values() if like & {*variant.tasks}), None)


def adapt_configs(files: Files, description: PretrainedConfig, purpose: Purpose) -> dict[str, bytes]:
    """All of the small files, by name."""
    variant = variant_for(description, purpose.task)
    assert variant is not None
    if purpose.task == "transcribe":
        return files.small_files()
    config = {key: value for key, value in files.json(CONFIG).items() if key not in _OF_THE_OLD_TASK}
    config["architectures"] = [description.class_of(variant)]
    contents = {name: content for name, content in files.small_files().items() if name != GENERATION}
    if purpose.labels:
        config["id2label"] = dict(enumerate(purpose.labels))
        config["label2id"] = {label: number for number, label in enumerate(purpose.labels)}
    if purpose.task in _USUAL:
        generation, prompt = _generation(files, description, purpose), purpose.prompt
        contents[GENERATION] = to_json(generation).encode()
        config |= {"prefix": prompt} if prompt else {}
        if name := _name_in_config(purpose):
            config["task_specific_params"] = {name: {"prefix": prompt}}
    if purpose.end_of_turn:
        contents[TEMPLATE] = f"{{% set eos_token = {json.dumps(purpose.end_of_turn)} %}}{PLAIN_TEMPLATE}".encode()
    return contents | {CONFIG: to_json(config).encode()}


def _name_in_config(purpose: Purpose) -> str | None:
    if purpose.task == "translate" and all(purpose.languages):
        return "translation_{}_to_{}".format(*purpose.languages)
    return "summarization" if purpose.task == "summarize" else None


def _generation(files: Files, description: PretrainedConfig, purpose: Purpose) -> dict[str, Any]:
    """Its settings, all of them in the one file that transformers reads."""
    task, listed = purpose.task, generation_configs(files, description)
    own = listed.get("translate {} {}".format(*purpose.languages) if task == "translate" else task)
    given = own or listed[""]
    values = {
        key: given[key] for key in sorted((GENERATION_KEYS | _TOKEN_KEYS) - _HABITS) if given.get(key) is not None
    }
    values = {**_USUAL[task], **values}
    room = description.context - 1 if description.model_config.encoder_layers else description.context // 2
    values["max_new_tokens"] = min(values["max_new_tokens"], room)
    return values
