"""Build the initial model of a fine-tuning run: the base model's weights, with a head and a prompt for the task."""

import dataclasses
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from zhuyi.config.budget import Budget
from zhuyi.config.finetune import BaseModelInfo, FinetuneConfig, initial_config
from zhuyi.config.options import TranslateOptions
from zhuyi.config.run_options import TrainOptions
from zhuyi.config.tasks import TaskSpec
from zhuyi.data.batching import EncodedPairs
from zhuyi.data.conll import entities
from zhuyi.errors import InputError, pluralize, warn
from zhuyi.inference.model import LoadedModel
from zhuyi.inference.pretrained import Checkpoint
from zhuyi.pretrained.adapt import Purpose, adapt_configs
from zhuyi.runs.base_model import BaseCheckpoint
from zhuyi.runs.corrections import anchor_settings, encode_run_data
from zhuyi.runs.data import RunExamples
from zhuyi.runs.finetune_prompt import (
    already_translates,
    choose_prompt,
    end_of_turn_token,
    language_tokens_for,
    spoken_language,
    target_variant,
)
from zhuyi.runs.fit import InitialModel, count_parameters_within_limit
from zhuyi.runs.planning import Hardware, Plan, plan_finetuning, select_device
from zhuyi.runs.tokenize import settings_from_data
from zhuyi.runtime.devices import has_bfloat16
from zhuyi.runtime.graphs import graphs_enabled
from zhuyi.storage.checkpoint_files import Files
from zhuyi.storage.folder import BASE_FILES, digests_of
from zhuyi.storage.manifest import Manifest
from zhuyi.tasks.classify.labels import match_labels
from zhuyi.tasks.job import token_sides
from zhuyi.tasks.translate.direction import language_tags
from zhuyi.tasks.translate.task import Translator
from zhuyi.training.freezing import freeze_and_add_lora

_LABEL_PARAMETERS = ("head.output.weight", "head.output_bias")  # These have a row for each label.
_MAX_UNKNOWN_SHARE = 0.02  # Of the tokens, before a warning.
_MIN_WEIGHT_SCALE = 1e-3
_MODELS_THAT_HAVE_SETTING = {
    "history": "an encoder-decoder that chats",
    "lines": "a language model that zhuyi trained from scratch",
}


class FromBase:
    """The `fit.ModelBuilder` for fine-tuning.

    The tokenizer, the prompt and the cost of a step all come from the base model. So the model is loaded and adapted
    first, and `build` only has to record the plan.
    """

    def __init__(
        self,
        base: BaseCheckpoint,
        examples: RunExamples,
        fixed: Mapping[str, Any],
        options: TrainOptions,
        scratch: Path,
    ) -> None:
        """Adapt the base to the task and encode the examples for it. `scratch` must exist until training ends."""
        self._task = examples.task
        self._fixed = fixed
        self._budget = Budget.given(options)
        self._initial = _adapt_base(base, examples, fixed, options, scratch)

        model = self._initial.model
        encoding_config = model.encoding_config(self._initial.manifest.training_config.max_length, options.limit)
        self.data = encode_run_data(examples, encoding_config, self._initial.manifest.tuning)
        self._profile = examples.extended_profile(model, self.data.trained_on, self.data.training)
        _warn_of_unknown_tokens(model, self.data.training)

    def plan(self, hardware: Hardware, started: float) -> Plan:
        config = self._initial.manifest.tuning
        assert config is not None
        return plan_finetuning(
            self._task,
            self._initial.model,
            config,
            self._fixed,
            self.data.training,
            self.data.example_count,
            self._budget,
            hardware,
            started,
        )

    def build(self, plan: Plan) -> InitialModel:
        manifest = self._initial.manifest.model_copy(update={"tuning": plan.settings, "source_profile": self._profile})
        # A new object, since the old one has cached the base's alphabet.
        model = dataclasses.replace(self._initial.model, manifest=manifest)
        return self._initial._replace(model=model, manifest=manifest)


def _adapt_base(
    base: BaseCheckpoint, examples: RunExamples, fixed: Mapping[str, Any], options: TrainOptions, scratch: Path
) -> InitialModel:
    """Load the base, give it a head and a prompt for the task, freeze what is not trained, and print the result."""
    task = examples.task
    base_settings = base.manifest.settings if base.manifest else None
    data_labels = examples.labels(reads_trees=base_settings is not None and base_settings.encoder == "tree")
    base_model = base.load()
    parameters = count_parameters_within_limit(base_model, options)

    labels, base_label_ids = _choose_labels(base_model, task, data_labels)
    has_new_head = task.is_encoder_only and task.name not in base_model.tasks
    keeps_head = not has_new_head and len(base_label_ids) == len(labels)
    target = target_variant(examples, options)
    prompt, languages = choose_prompt(base_model, task, examples.languages, target, options)
    is_same_direction = task.is_bilingual and already_translates(base_model, languages, prompt)
    fixed = {**fixed, **anchor_settings(examples, fixed, is_same_direction)}
    config = _finetune_config(base_model, examples, fixed, options, keeps_head)
    if task.modality == "audio" and not base_model.profile:
        language = spoken_language(base_model, examples)
        languages = language, language
    end_of_turn = end_of_turn_token(base, base_model)
    if end_of_turn and base_model.template:
        examples.notify("The base's chat template ends a reply with none of its end tokens, so a plain one is learnt.")
    language_tokens = language_tokens_for(base_model, languages, target, options)
    purpose = Purpose(task.name, labels, languages, prompt, end_of_turn, language_tokens)
    files = _tokenizer_and_config_files(base, purpose)

    base_values: dict[str, Any] = {"name": base.name}
    if prompt or (task.is_bilingual and base_model.is_language_model):
        base_values["prompt"] = prompt
    if target:
        base_values["target"] = target
    if task.is_bilingual and base.manifest and base.manifest.calibration:
        base_values["calibration"] = base.manifest.calibration.model_dump()
    manifest_values = {
        "task": task.name,
        "arch": base_model.arch,
        "tokens": "subwords",
        "seed": options.seed,
        "source_lang": languages[0],
        "target_lang": languages[1],
        "tokenizers": digests_of(files),
        "tuning": config,
        "base": base_values,
        "labels": list(labels) if labels and base_model.profile else None,
    }
    manifest = Manifest.parse(manifest_values | _inherited_manifest_values(base, config))
    model = _copy_model(base, base_model, manifest, files, base_label_ids, scratch)
    if task.is_bilingual and language_tags(model):  # This refuses it if it has not been told the target language.
        first_source = examples.training.sources[int(examples.training.kept.argmax())]
        Translator(model, TranslateOptions.parse({})).leading_tag(first_source)
    freeze_and_add_lora(model.module, config, options.seed)

    message = f"Base: {options.base} ({base_model.arch}, {parameters / 1e6:.1f}M parameters)"
    if has_new_head:
        message += f", with a fresh head for {pluralize(len(labels), 'label')}" if labels else ", with a fresh head"
    examples.notify(f"{message}. {_describe_training(model, config, prompt)}")
    return InitialModel(model, manifest, files)


def _finetune_config(
    base_model: LoadedModel, examples: RunExamples, fixed: Mapping[str, Any], options: TrainOptions, keeps_head: bool
) -> FinetuneConfig:
    """Choose the settings that follow from the base model, such as the learning rate. The plan adds the rest."""
    task = examples.task
    derived = settings_from_data(
        examples, has_own_tokenizer=base_model.profile is not None, has_encoder=not base_model.is_language_model
    )
    for name, needed_model in _MODELS_THAT_HAVE_SETTING.items():
        if fixed.get(name) is not None and name not in derived:
            raise InputError(f"The setting {name} needs {needed_model}, so it would have no effect.")

    max_tokens = (
        base_model.max_unsplit_tokens(options.limit)
        if task.is_encoder_decoder
        else base_model.max_input_tokens(options.limit)
    )
    info = BaseModelInfo(base_model.module.config, max_tokens, _weight_scale(base_model), keeps_head)
    device = select_device(options.device)
    return initial_config(derived | dict(fixed), task.name, info, has_bfloat16(device), graphs_enabled(device))


def _weight_scale(model: LoadedModel) -> float:
    """Return the median root mean square of a model's weight matrices, leaving out the embeddings."""
    scales = [
        float(weight.detach().float().norm()) / weight.numel() ** 0.5
        for name, weight in model.module.named_parameters()
        if weight.ndim == 2 and "embedding" not in name
    ]
    return max(_MIN_WEIGHT_SCALE, statistics.median(scales))


def _describe_training(model: LoadedModel, config: FinetuneConfig, prompt: str) -> str:
    trainable = sum(parameter.numel() for parameter in model.module.parameters() if parameter.requires_grad)
    description = f"Training {trainable / 1e6:.2f}M"
    if config.lora:
        description += f" (LoRA of rank {config.lora})"
    description += f" at a learning rate of {config.learning_rate:g}."
    if prompt:
        description += f" Prompt: {prompt!r}"
    return description


def _warn_of_unknown_tokens(model: LoadedModel, rows: EncodedPairs) -> None:
    sides = []
    if not model.feature_extractor:
        sides.append(("input", model.source, rows.source.tokens))
    if len(token_sides(model, rows)) == 2:
        sides.append(("output", model.target, rows.target.tokens))
    for name, tokenizer, tokens in sides:
        share = float((tokens == tokenizer.unknown).sum()) / max(1, len(tokens))
        if share > _MAX_UNKNOWN_SHARE:
            warn(f"{share:.0%} of the {name}'s tokens are unknown to the base. Does it know the language?")


# Labels.


def _choose_labels(
    base_model: LoadedModel, task: TaskSpec, data_labels: Sequence[str]
) -> tuple[Sequence[str], dict[int, int]]:
    """Choose the new model's labels: those of the base if they cover the data, and otherwise the data's.

    Also returns a mapping from new label ids to the base's ids, for the labels that the base knows.
    """
    if not data_labels or task.name not in base_model.tasks or not base_model.labels:
        return data_labels, {}
    base_labels = list(base_model.labels)
    if set(data_labels) <= set(base_labels):
        return base_labels, {index: index for index in range(len(base_labels))}

    match = match_labels if task.head == "sequence" else _match_tags
    matches = match(data_labels, base_labels)
    base_ids = {
        index: base_labels.index(matches[label])
        for index, label in enumerate(data_labels)
        if matches.get(label) in base_labels
    }
    return data_labels, base_ids


def _match_tags(tags: Sequence[str], base_tags: Sequence[str]) -> dict[str, str]:
    """Map tags to the base's spelling of them, by matching their entity types and keeping their prefixes."""
    entity_types = {tag: entity.label for tag in tags for entity in entities([tag])}
    base_types = {entity.label for tag in base_tags for entity in entities([tag])}
    matching_types = match_labels(entity_types.values(), sorted(base_types))
    matches = {"O": "O"}
    for tag, entity_type in entity_types.items():
        if entity_type in matching_types:
            matches[tag] = tag.removesuffix(entity_type) + matching_types[entity_type]
    return matches


# Files and weights.


def _tokenizer_and_config_files(base: BaseCheckpoint, purpose: Purpose) -> dict[str, bytes]:
    """Return the new model's tokenizer and config files, by their names in its folder."""
    if base.checkpoint is None:
        assert base.manifest is not None
        return base.folder.read_tokenizers(base.manifest).files
    contents = adapt_configs(base.checkpoint.files, base.checkpoint.description, purpose)
    return {f"{BASE_FILES}/{name}": content for name, content in contents.items()}


def _inherited_manifest_values(base: BaseCheckpoint, config: FinetuneConfig) -> dict[str, Any]:
    """Return the entries that the new manifest takes from that of the base, if zhuyi trained the base."""
    if base.manifest is None:
        return {}
    names = {"tokens", "settings", "source_profile", "score_sample"}
    if base.task.is_bilingual:
        names.add("placeholders")
    if config.corrections:  # A few pairs that are learnt by heart are no data to choose these again.
        names |= {"alignment", "calibration"}
    return base.manifest.model_dump(include=names)


def _copy_model(
    base: BaseCheckpoint,
    base_model: LoadedModel,
    manifest: Manifest,
    files: Mapping[str, bytes],
    base_label_ids: Mapping[int, int],
    scratch: Path,
) -> LoadedModel:
    """Build the new model with copies of the base's weights. The head is copied only if it is for the same task."""
    base_weights: dict[str, Tensor] = dict(base_model.module.named_parameters())
    if base.task.name not in base_model.tasks:
        head = ("head.",) if base.task.is_encoder_decoder else ("head.", "pooling.", "decoder.output")
        if base_model.config.head_norm:  # Every head of such a family has the same, pretrained hidden layer.
            head = ("head.output",)
        base_weights = {name: weight for name, weight in base_weights.items() if not name.startswith(head)}
    if base.manifest and base.manifest.settings:
        model = LoadedModel.from_manifest(base.folder.read_tokenizers(base.manifest), manifest)
    else:
        for name, content in files.items():
            (scratch / Path(name).name).write_bytes(content)
        model = Checkpoint(Files(scratch, base_model.name)).build_finetuned(manifest, base_weights)

    generator = torch.Generator().manual_seed(manifest.seed)
    has_same_labels = list(base_model.labels) == list(model.labels)
    weights = {}
    for name, parameter in model.module.named_parameters():
        base_weight = base_weights.get(name)
        if name.endswith("phrases.weight") and (base_weight is None or not has_same_labels):
            weights[name] = torch.zeros(parameter.shape)
        elif base_weight is None:
            weights[name] = _new_head_parameter(name, parameter.shape, generator)
        elif model.labels and name in _LABEL_PARAMETERS:
            weights[name] = _new_head_parameter(name, parameter.shape, generator)
            weights[name][list(base_label_ids)] = base_weight.detach()[list(base_label_ids.values())].float()
        else:
            weights[name] = base_weight.detach().clone(memory_format=torch.contiguous_format)
    model.module.assign(weights)
    return model


def _new_head_parameter(name: str, shape: torch.Size, generator: torch.Generator) -> Tensor:
    """Initialize a parameter of the head: zeros for a bias, ones for a norm's gain, and small noise for a matrix."""
    assert name.startswith(("head.", "pooling.")), name
    if len(shape) == 1:
        return torch.zeros(shape) if "bias" in name else torch.ones(shape)
    return torch.randn(shape, generator=generator) * shape[1] ** -0.5 / 2
