"""Building a `LoadedModel` from a pretrained checkpoint, as it was published or as zhuyi fine-tuned it."""

import dataclasses
from collections.abc import Container
from typing import TYPE_CHECKING

from zhuyi.config.generation import GenerationConfig
from zhuyi.config.options import LoadOptions
from zhuyi.config.tasks import task_spec
from zhuyi.data.chat import ChatTemplate, Turns
from zhuyi.inference.network import InferenceNetwork, Network
from zhuyi.native.model import StoredWeights
from zhuyi.pretrained.config import PretrainedConfig, read_pretrained_config
from zhuyi.pretrained.generation import read_chat_template, read_generation_configs
from zhuyi.pretrained.preprocessor import read_feature_extractor
from zhuyi.pretrained.tokenizer import read_tokenizers
from zhuyi.storage.checkpoint_files import CONFIG, Files
from zhuyi.storage.manifest import Manifest
from zhuyi.storage.tensors import damaged
from zhuyi.tokenization.pretrained import HuggingFaceTokenizer

if TYPE_CHECKING:
    from zhuyi.inference.model import LoadedModel
    from zhuyi.models.base import BaseNetwork

_END_OF_TEXT = "<|endoftext|>"


class Checkpoint:
    """A pretrained checkpoint's config, tokenizers and generation settings.

    They are read first, and without torch, so that an unsupported model is refused before its weights are downloaded.
    """

    def __init__(self, files: Files) -> None:
        self.files = files
        self.description = read_pretrained_config(files)
        model_config = self.description.model_config
        self._source, self._target, self._tokenizer_config, self.languages = read_tokenizers(files, self.description)
        self._feature_extractor = read_feature_extractor(files, model_config)
        if not model_config.encoder_layers and not model_config.decoder_layers:
            raise damaged(files.require(CONFIG), "it has no layers")

        self._generations: dict[str, GenerationConfig] = {}
        self._template: ChatTemplate | None = None
        if self.description.is_generative:
            self._generations = read_generation_configs(files, self.description)
            if self._target.language_tokens:
                [first] = self._target.special_tokens.before
                self._generations = {"": self._generations[""].model_copy(update={"first": first})}
            if not model_config.encoder_layers:
                self._template = self._read_chat_template()

    def load(self, options: LoadOptions) -> "LoadedModel":
        """Build the model with the checkpoint's weights, which are downloaded now if need be."""
        import torch

        from zhuyi.pretrained.weights import CheckpointWeights, weight_files
        from zhuyi.runtime.devices import device_and_dtype

        device_and_dtype(options.device, options.precision)  # A wrong device fails before the download.
        paths = weight_files(self.files)
        self.files.close()
        with torch.inference_mode(False):  # These tensors become parameters later, outside of that mode.
            weights = CheckpointWeights(self.files, paths, self.description)
            model = self.build(weights.config)
            tensors = weights.state_dict(dict(model.module.named_parameters()))

        stored = StoredWeights(tensors, lambda tensor: tensor.float().numpy(), weights.release)
        model.network = network = InferenceNetwork(model.network, stored, options)
        if not network.decodes_natively:
            _ = network.module  # Nothing is gained by waiting, and a fault shows now.
        return model

    def build_finetuned(self, manifest: Manifest, weight_names: Container[str]) -> "LoadedModel":
        """Build the fine-tuned model that a manifest describes, without its weights.

        The names of the weights tell whether its output layer is tied, and whether that has a bias.
        """
        model_config = self.description.model_config
        output_weight = "head.output.weight" if model_config.head == "words" else "decoder.output.weight"
        changes = {
            "tied": output_weight not in weight_names,
            "output_bias": "decoder.output_bias" in weight_names,
            "dropout": manifest.training_config.dropout,
        }
        model = self.build(dataclasses.replace(self.description, model_config=model_config.model_copy(update=changes)))
        model.manifest = manifest
        model.languages = manifest.languages

        spec = task_spec(manifest.task)
        if spec.modality == "audio":
            from zhuyi.inference.whisper_prompt import configure_finetuned_whisper

            configure_finetuned_whisper(model, manifest.source_lang)
        if not model.is_language_model:  # A language model keeps its tasks and its chat template.
            model.tasks = [manifest.task]
            model.template = Turns(self._source, manifest.training_config.history or 0) if spec.is_dialogue else None
        elif spec.is_bilingual:  # A client offers the first task by default.
            model.tasks = sorted(model.tasks, key=lambda task: task != manifest.task)
        return model

    def build(self, config: PretrainedConfig | None = None) -> "LoadedModel":
        """Build the model without its weights, from the checkpoint's config or from a changed one."""
        from zhuyi.inference.model import LoadedModel

        config = config or self.description
        tasks = list(config.variant.tasks)
        generations = dict(self._generations)
        if self._template:
            tasks += ["chat", "translate"]
            # A chat model's BOS token begins a turn, so plain text needs another.
            if _END_OF_TEXT in self._special_tokens:
                generations[""] = generations[""].model_copy(update={"start": self._special_tokens[_END_OF_TEXT]})
        is_multi_label = config.values.get("problem_type") == "multi_label_classification"
        return LoadedModel(
            name=self.files.name,
            arch=config.family.model_type,
            tasks=tasks,
            network=Network(config.model_config, lambda: _build_network(config).eval()),
            source=self._source,
            target=self._target,
            context=config.context_length,
            generations=generations,
            languages=self.languages,
            labels=config.labels if config.variant.has_labels else (),
            exclusive_labels=len(config.labels) > 1 and not is_multi_label,
            mask=self._find_mask_token(),
            template=self._template,
            feature_extractor=self._feature_extractor,
            files=sorted(self.files.folder.iterdir()),
            family_files=self.files,
        )

    @property
    def _special_tokens(self) -> dict[str, int]:
        return getattr(self._source, "specials", {})

    def _find_mask_token(self) -> int | None:
        for token in (str(self._tokenizer_config.get("mask_token")), "[MASK]", "<mask>"):
            if token in self._special_tokens:
                return self._special_tokens[token]
        return None

    def _read_chat_template(self) -> ChatTemplate | None:
        if not isinstance(self._source, HuggingFaceTokenizer):
            return None
        jinja_source = read_chat_template(self.files, self._tokenizer_config)
        if not jinja_source:
            return None
        variables = {
            key: value
            for key, value in self._tokenizer_config.items()
            if key.endswith("_token") and isinstance(value, str)
        }
        return ChatTemplate(jinja_source, self._source, variables)


def _build_network(config: PretrainedConfig) -> "BaseNetwork":
    from zhuyi.models.encoder_decoder import EncoderDecoder
    from zhuyi.models.encoder_only import EncoderModel

    if config.is_generative:
        return EncoderDecoder(config.model_config, config.source_vocab_size, config.vocab_size)
    return EncoderModel(config.model_config, config.vocab_size, config.values.get("decoder_start_token_id"))
