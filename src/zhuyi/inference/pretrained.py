"""A pretrained checkpoint in zhuyi's own layers, as it came or as zhuyi fine-tuned it."""

import dataclasses
from collections.abc import Container
from typing import TYPE_CHECKING

from zhuyi.config.options import LoadOptions
from zhuyi.data.chat import ChatTemplate, Turns
from zhuyi.languages import Languages, language_named
from zhuyi.pretrained.config import PretrainedConfig, read_pretrained_config
from zhuyi.pretrained.generation import read_chat_template, read_generations
from zhuyi.pretrained.preprocessor import read_feature_extractor
from zhuyi.pretrained.tokenizer import read_vocabulary
from zhuyi.storage.checkpoint_files import CONFIG, Files
from zhuyi.storage.manifest import Manifest
from zhuyi.storage.tensors import damaged
from zhuyi.tokenization.pretrained import LibraryTokenizer

if TYPE_CHECKING:
    from zhuyi.inference.model import LoadedModel

_TEXT_BOUND = "<|endoftext|>"


class Checkpoint:
    """What its small files say. They come first, so that what cannot work is refused before its weights are fetched."""

    def __init__(self, files: Files) -> None:
        self.files, self.description = files, read_pretrained_config(files)
        model_config = self.description.model_config
        self.source, self.target, self.settings = read_vocabulary(files, self.description)
        self.feature_extractor = read_feature_extractor(files, model_config)
        self.writes = bool(model_config.decoder_layers and not model_config.head)
        self.generations, self.template = read_generations(files, self.description) if self.writes else {}, None
        if not (model_config.encoder_layers or model_config.decoder_layers):
            raise damaged(files.require(CONFIG), "it has no layers")
        if self.writes and not model_config.encoder_layers and isinstance(self.source, LibraryTokenizer):
            names = {key: it for key, it in self.settings.items() if key.endswith("_token") and isinstance(it, str)}
            text = read_chat_template(files, self.settings)
            self.template = ChatTemplate(text, self.source, names) if text else None

    @property
    def languages(self) -> Languages:
        source, target = (language_named(str(self.settings.get(f"{side}_lang"))) for side in ("source", "target"))
        return source, target

    def load(self, options: LoadOptions) -> "LoadedModel":
        from zhuyi.pretrained.weights import Weights, weight_files
        from zhuyi.runtime.devices import device_and_dtype
        from zhuyi.runtime.linear import PackedWeights

        place, paths = device_and_dtype(options.device, options.precision), weight_files(self.files)
        self.files.close()
        weights = Weights(self.files, paths, self.description)
        model = self.unfilled(weights.description)
        model.module.assign(weights.fill(dict(model.module.named_parameters()), *place))
        model.packed_weights = PackedWeights(options.precision == "int8")
        return model

    def tuned(self, manifest: Manifest, weights: Container[str]) -> "LoadedModel":
        """Without its weights. Their names tell whether its output layer is tied, and has a bias."""
        model_config, task, tuning = self.description.model_config, manifest.task, manifest.training_config
        output = "head.output.weight" if model_config.head == "words" else "decoder.output.weight"
        changes = {"tied": output not in weights, "output_bias": "decoder.output_bias" in weights}
        model_config = model_config.model_copy(update=changes | {"dropout": tuning.dropout})
        model = self.unfilled(dataclasses.replace(self.description, model_config=model_config))
        model.manifest, model.languages = manifest, manifest.languages
        if task == "transcribe":
            from zhuyi.inference.whisper_prompt import prepare_for_tuning

            prepare_for_tuning(model, manifest.source_lang)
        if not model.is_language_model:
            model.tasks = [task]
            model.template = Turns(self.source, tuning.history or 0) if task == "chat" else None
        return model

    def unfilled(self, description: PretrainedConfig | None = None) -> "LoadedModel":
        from zhuyi.inference.model import LoadedModel
        from zhuyi.models.encoder_decoder import EncoderDecoder
        from zhuyi.models.encoder_only import EncoderModel

        description = description or self.description
        model_config, size, config = description.model_config, description.vocabulary, description.config
        module = (
            EncoderDecoder(model_config, size, size)
            if self.writes
            else EncoderModel(model_config, size, config.get("decoder_start_token_id"))
        )
        specials, tasks = getattr(self.source, "specials", {}), description.variant.tasks
        masks = (str(self.settings.get("mask_token")), "[MASK]", "<mask>")
        generations = dict(self.generations)
        # A chat model's own start token begins a turn, and no plain text.
        if self.template and _TEXT_BOUND in specials:
            generations[""] = generations[""].model_copy(update={"start": specials[_TEXT_BOUND]})
        return LoadedModel(
            name=self.files.name,
            arch=config["model_type"],
            tasks=[*tasks, *["chat"] * bool(self.template)],
            module=module.eval(),
            source=self.source,
            target=self.target,
            context=description.context,
            generations=generations,
            languages=self.languages,
            labels=description.labels if {"classify", "tag"} & {*tasks} else (),
            exclusive_labels=len(description.labels) > 1 and config.get("problem_type") != "multi_label_classification",
            mask=next((specials[name] for name in masks if name in specials), None),
            template=self.template,
            feature_extractor=self.feature_extractor,
            files=sorted(self.files.folder.iterdir()),
            family_files=self.files,
        )
