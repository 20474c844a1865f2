"""Exporting a generative Transformer, with its vocabularies and tokenizers, as a folder that CTranslate2 loads."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch

from zhuyi.config.generation import GenerationConfig
from zhuyi.config.limits import Limits
from zhuyi.config.model import ModelConfig
from zhuyi.console import Notify
from zhuyi.errors import InputError, require
from zhuyi.export.folder import CTRANSLATE2_WEIGHTS, MARKER_KEY, MARKER_VALUE, prepare_output_folder
from zhuyi.inference.model import LoadedModel
from zhuyi.inference.whisper_prompt import WhisperTokens
from zhuyi.layers.positions import sinusoids
from zhuyi.storage.atomic import open_atomic
from zhuyi.storage.checkpoint_files import CONFIG
from zhuyi.storage.weights import to_arrays
from zhuyi.tasks.translate.direction import language_tags
from zhuyi.text.masking import SYMBOLS
from zhuyi.tokenization.base import Tokenizer
from zhuyi.tokenization.pretrained import HuggingFaceTokenizer
from zhuyi.tokenization.sentencepiece import SentencePieceTokenizer

_SPARE_POSITIONS = 2  # For the start and end tokens.
_UNCONVERTED_FIELDS = ("qk_norm", "attention_window", "latent_rank", "rope_scaling", "attention_scale", "sandwich_norm")


def export_ctranslate2(model: LoadedModel, out: Path, notify: Notify) -> None:
    """Export a model for CTranslate2, and tell the user how to call it there."""
    if feature := _unsupported_feature(model):
        raise InputError(f"CTranslate2 cannot express {model.name}: it has no {feature}.")
    if setting := _unconverted_setting(model.module.config):
        raise InputError(f"{model.name} has {setting}, which the export to CTranslate2 does not implement.")
    if model.source.language_tokens:
        raise InputError(
            f"{model.name} has language tokens, which the export to CTranslate2 does not implement. "
            "Export it with --format transformers, and convert that with ct2-transformers-converter."
        )
    require("ctranslate2", "ctranslate2", "This export")
    _save(_convert(model), _tokenizer_files(model), out)
    _explain_usage(model, out, notify)


def _unsupported_feature(model: LoadedModel) -> str | None:
    """Name a feature of the model that CTranslate2 lacks, if there is one."""
    config = model.module.config
    if not config.decoder_layers or config.head:
        return "heads for labels or masked tokens. It takes models that generate text"
    if any(stack not in ("transformer", "none", "plain") for stack in config.stacks):
        return "recurrent or feed-forward models"
    if model.feature_extractor and model.is_from_scratch:
        return "models of images or sound but Whisper"
    if config.score not in ("dot", "scaled_dot"):
        return f"{config.score} scores"
    if config.weighting != "soft":
        return f"{config.weighting} weighting"
    if model.is_from_scratch and not isinstance(model.target, SentencePieceTokenizer):
        return "tokenizer of whole words"
    return None


def _unconverted_setting(config: ModelConfig) -> str | None:
    """Name a setting of the model that `ctranslate2_spec.py` would ignore, if there is one."""
    names = [name for name in _UNCONVERTED_FIELDS if getattr(config, name) != ModelConfig.model_fields[name].default]
    if config.positions == "alibi":
        names.append("positions")
    if config.encoder_layers and config.key_value_heads not in (None, config.heads):
        names.append("key_value_heads")
    return f"{names[0]}={getattr(config, names[0])}" if names else None


def _convert(model: LoadedModel) -> Any:
    """Return the model as a complete CTranslate2 spec."""
    from zhuyi.export.ctranslate2_spec import build_spec

    generation = model.default_generation
    if model.has_placeholders:  # CTranslate2 would not restore the text behind a placeholder.
        placeholders = [model.target.encode(symbol)[-1] for symbol in SYMBOLS]
        generation = generation.model_copy(update={"banned": (*generation.banned, *placeholders)})
    parameters = model.module.named_parameters(remove_duplicate=False)
    weights = to_arrays(parameters)
    max_positions = max(model.context, Limits.parse({}).tokens) + _SPARE_POSITIONS
    position_table = sinusoids(torch.arange(max_positions), model.module.config).numpy()

    spec = build_spec(model.module.config, weights, position_table, generation)
    if model.feature_extractor:
        _register_whisper_tokens(spec, model, generation)
    else:
        _register_text_tokens(spec, model, generation)
    spec.config.add_attribute(MARKER_KEY, MARKER_VALUE)
    spec.validate()
    spec.optimize()
    return spec


def _vocabulary(tokenizer: Tokenizer, embeddings: Any) -> list[str]:
    """Return the token for each row of a spec's embeddings."""
    return tokenizer.pieces(range(len(embeddings.weight)))


def _register_whisper_tokens(spec: Any, model: LoadedModel, generation: GenerationConfig) -> None:
    layers = model.module.config.decoder_layers
    heads = model.module.config.heads
    upper_heads = [(layer, head) for layer in range(layers // 2, layers) for head in range(heads)]
    spec.config.suppress_ids = generation.banned
    spec.config.suppress_ids_begin = generation.banned_first
    spec.config.lang_ids = sorted(WhisperTokens.of(model).languages.values())
    spec.config.alignment_heads = generation.alignment_heads or upper_heads
    spec.register_vocabulary(_vocabulary(model.target, spec.decoder.embeddings))


def _register_text_tokens(spec: Any, model: LoadedModel, generation: GenerationConfig) -> None:
    vocabulary = _vocabulary(model.target, spec.decoder.embeddings)
    start_id = model.bos_tokens[0] if model.is_language_model else (generation.start or 0)
    spec.config.bos_token = vocabulary[start_id]
    spec.config.eos_token = vocabulary[generation.ends[0]] if generation.ends else "</s>"
    if spec.config.unk_token not in vocabulary:
        spec.config.unk_token = vocabulary[model.target.unknown or 0]
    if model.is_language_model:
        spec.register_vocabulary(vocabulary)
        return
    spec.config.decoder_start_token = vocabulary[start_id]
    # SentencePiece adds no end token, so the model has to. A tokenizer.json adds its own.
    spec.config.add_source_eos = not isinstance(model.source, HuggingFaceTokenizer)
    spec.register_source_vocabulary(_vocabulary(model.source, spec.encoder.embeddings[0]))
    spec.register_target_vocabulary(vocabulary)


def _tokenizer_files(model: LoadedModel) -> dict[str, bytes]:
    """Return the files of the model's tokenizers, by name. SentencePiece is always source.spm and target.spm."""
    if not model.family_files:
        assert isinstance(model.target, SentencePieceTokenizer)
        files = {"target.spm": model.target.model}
        if isinstance(model.source, SentencePieceTokenizer):
            files["source.spm"] = model.source.model
        return files

    files = model.family_files.small_files()
    del files[CONFIG]
    # Beside a tokenizer.json, T5's spiece.model is left out: whoever used it would lose the end token.
    sentencepiece_model = files.pop("spiece.model", None)
    if sentencepiece_model and not isinstance(model.source, HuggingFaceTokenizer):
        files["source.spm"] = sentencepiece_model
        files["target.spm"] = sentencepiece_model
    return files


def _save(spec: Any, tokenizer_files: dict[str, bytes], out: Path) -> None:
    prepare_output_folder(out)
    with tempfile.TemporaryDirectory(dir=out, prefix=".") as scratch:
        spec.save(scratch)
        for name, content in tokenizer_files.items():
            Path(scratch, name).write_bytes(content)
        # The marker comes first and the weights last, so that an interrupted export can be replaced, and never loads.
        others = [path.name for path in Path(scratch).iterdir() if path.name not in (CONFIG, CTRANSLATE2_WEIGHTS)]
        for name in (CONFIG, *others, CTRANSLATE2_WEIGHTS):
            with Path(scratch, name).open("rb") as source, open_atomic(out / name) as destination:
                shutil.copyfileobj(source, destination)


def _explain_usage(model: LoadedModel, out: Path, notify: Notify) -> None:
    """Tell the user which class loads the export, and which arguments make it decode as zhuyi does."""
    if model.feature_extractor:
        notify(f"Wrote {out}, for ctranslate2.models.Whisper.")
        return
    class_name = "Generator" if model.is_language_model else "Translator"
    notify(f"Wrote {out}, for ctranslate2.{class_name}.")
    for purpose, generation in model.generations.items():
        prompt = f", with {generation.prompt!r} before each input" if generation.prompt else ""
        arguments = ", ".join(f"{name}={value!r}" for name, value in _call_arguments(model, generation).items())
        notify(f"To {purpose or 'decode'} as zhuyi does{prompt}: {arguments}")
    if not isinstance(model.source, HuggingFaceTokenizer):
        tags = language_tags(model)
        if len(tags) > 1:
            notify(f"It has several target languages. The first token of each source is a tag, such as {tags[0]}.")


def _call_arguments(model: LoadedModel, generation: GenerationConfig) -> dict[str, Any]:
    """Convert generation settings to arguments of `translate_batch` or `generate_batch`, since an export holds none."""
    arguments: dict[str, Any] = {"beam_size": 1 if generation.sampling else generation.beam}
    if generation.beam > 1:
        arguments["length_penalty"] = generation.length_penalty

    length = "length" if model.is_language_model else "decoding_length"
    arguments[f"min_{length}"] = generation.min_tokens
    if generation.max_tokens:
        arguments[f"max_{length}"] = generation.max_tokens
    elif model.is_from_scratch:
        arguments[f"max_{length}"] = 2 * model.context
    if model.is_language_model:
        arguments["include_prompt_in_result"] = False

    if generation.no_repeat:
        arguments["no_repeat_ngram_size"] = generation.no_repeat
    if generation.repetition_penalty != 1:
        arguments["repetition_penalty"] = generation.repetition_penalty
    if len(generation.ends) > 1:
        arguments["end_token"] = model.target.pieces(generation.ends)
    if generation.first is not None:
        arguments["target_prefix"] = [model.target.pieces([generation.first])]
    if generation.sampling:
        arguments["sampling_topk"] = generation.top_k or 0
        if generation.top_p is not None:
            arguments["sampling_topp"] = generation.top_p
        arguments["sampling_temperature"] = generation.temperature
    return arguments
