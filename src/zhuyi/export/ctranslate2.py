"""A model that writes, with its vocabularies and tokenizers, as a folder that CTranslate2 loads."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch

from zhuyi.config.generation import GenerationConfig
from zhuyi.config.limits import Limits
from zhuyi.console import Notify
from zhuyi.errors import InputError, require
from zhuyi.export.transformers import CTRANSLATE2_WEIGHTS, MARK, clear
from zhuyi.inference.model import LoadedModel
from zhuyi.inference.whisper_prompt import WhisperTokens
from zhuyi.layers.positions import sinusoids
from zhuyi.storage.atomic import replacing
from zhuyi.storage.checkpoint_files import CONFIG
from zhuyi.storage.weights import to_arrays
from zhuyi.tasks.translate.direction import language_tags
from zhuyi.text.masking import SYMBOLS
from zhuyi.tokenization.base import Tokenizer
from zhuyi.tokenization.pretrained import LibraryTokenizer
from zhuyi.tokenization.sentencepiece import SentencePieceTokenizer


def export_ctranslate2(model: LoadedModel, out: Path, notify: Notify) -> None:
    if lack := _inexpressible(model):
        raise InputError(f"CTranslate2 cannot express {model.name}: it has no {lack}.")
    require("ctranslate2", "ctranslate2", "This export")
    from zhuyi.export.ctranslate2_spec import build_spec

    model_config, generation = model.module.config, model.generations[""]
    if model.has_placeholders:  # Nothing there would put their text back.
        symbols = [model.target.encode(symbol)[-1] for symbol in SYMBOLS]
        generation = generation.model_copy(update={"banned": (*generation.banned, *symbols)})
    weights = to_arrays((name, it.float()) for name, it in model.module.named_parameters(remove_duplicate=False))
    positions = sinusoids(torch.arange(max(model.context, Limits.parse({}).tokens) + 2), model_config).numpy()
    spec = build_spec(model_config, weights, positions, generation)
    _name_tokens(spec, model, generation)
    spec.config.add_attribute(*MARK)
    spec.validate()
    spec.optimize()

    clear(out)
    with tempfile.TemporaryDirectory(dir=out, prefix=".") as scratch:
        spec.save(scratch)
        for name, content in _tokenizer_files(model).items():
            Path(scratch, name).write_bytes(content)
        # The mark comes first and the weights last, so that a part can be replaced, and never loads.
        for path in sorted(Path(scratch).iterdir(), key=lambda it: (it.name != CONFIG, it.name == CTRANSLATE2_WEIGHTS)):
            with path.open("rb") as made, replacing(out / path.name) as file:
                shutil.copyfileobj(made, file)
    kind = "models.Whisper" if model.feature_extractor else "Generator" if model.is_language_model else "Translator"
    notify(f"Wrote {out}, for ctranslate2.{kind}.")
    if not model.feature_extractor:
        for purpose, each in model.generations.items():
            prompt = f", with {each.prompt!r} before each input" if each.prompt else ""
            notify(f"To {purpose or 'write'} as zhuyi does{prompt}: {_call_options(model, each)}")
    if not isinstance(model.source, LibraryTokenizer) and len(tags := language_tags(model)) > 1:
        notify(f"It writes several languages. The first token of each source is a tag, such as {tags[0]}.")


def _inexpressible(model: LoadedModel) -> str | None:
    model_config = model.module.config
    lacks = {
        "heads for labels or gaps. It takes models that write": not model_config.decoder_layers or model_config.head,
        "recurrent or feed-forward models": {*model_config.stacks} - {"transformer", "none", "plain"},
        "models of images or sound but Whisper": model.feature_extractor and model.profile,
        f"{model_config.score} scores": model_config.score not in ("dot", "scaled_dot"),
        f"{model_config.weighting} weighting": model_config.weighting != "soft",
        "counterpart of qk_norm": model_config.qk_norm,
        "tokenizer of whole words": model.profile and not isinstance(model.target, SentencePieceTokenizer),
    }
    return next((lack for lack, applies in lacks.items() if applies), None)


def _name_tokens(spec: Any, model: LoadedModel, generation: GenerationConfig) -> None:
    def names(tokenizer: Tokenizer, table: Any) -> list[str]:
        return tokenizer.pieces(range(len(table.weight)))

    target, config = names(model.target, spec.decoder.embeddings), spec.config
    if model.feature_extractor:
        config.suppress_ids, config.suppress_ids_begin = generation.banned, generation.banned_first
        config.lang_ids = sorted(WhisperTokens.of(model).languages.values())
        layers, heads = model.module.config.decoder_layers, model.module.config.heads
        upper = [(layer, head) for layer in range(layers // 2, layers) for head in range(heads)]
        config.alignment_heads = generation.alignment_heads or upper
        spec.register_vocabulary(target)
        return
    start = target[model.opening[0] if model.is_language_model else generation.start or 0]
    config.bos_token, config.eos_token = start, target[generation.ends[0]] if generation.ends else "</s>"
    config.unk_token = config.unk_token if config.unk_token in target else target[model.target.unknown or 0]
    if model.is_language_model:
        spec.register_vocabulary(target)
        return
    # SentencePiece adds no end token, so the model has to. A tokenizer.json adds its own.
    config.decoder_start_token, config.add_source_eos = start, not isinstance(model.source, LibraryTokenizer)
    spec.register_source_vocabulary(names(model.source, spec.encoder.embeddings[0]))
    spec.register_target_vocabulary(target)


def _tokenizer_files(model: LoadedModel) -> dict[str, bytes]:
    """Return the files of the model's tokenizers. SentencePiece is always source.spm and target.spm."""
    if model.family_files:
        files = model.family_files.small_files()
        del files[CONFIG]
        # Beside a tokenizer.json, T5's spiece.model would be a way to lose the end token.
        pieces = files.pop("spiece.model", None)
        if pieces and not isinstance(model.source, LibraryTokenizer):
            files |= {"source.spm": pieces, "target.spm": pieces}
        return files
    sides = {"source.spm": model.source, "target.spm": model.target}
    return {name: it.model for name, it in sides.items() if isinstance(it, SentencePieceTokenizer)}


def _call_options(model: LoadedModel, generation: GenerationConfig) -> str:
    """What belongs to a call in CTranslate2, and to the model in zhuyi."""
    length = "length" if model.is_language_model else "decoding_length"
    options = {
        "beam_size": 1 if generation.sampling else generation.beam,
        "length_penalty": generation.length_penalty if generation.beam > 1 else None,
        f"min_{length}": generation.min_tokens,
        f"max_{length}": generation.max_tokens or (2 * model.context if model.profile else None),
        "include_prompt_in_result": False if model.is_language_model else None,
        "no_repeat_ngram_size": generation.no_repeat or None,
        "repetition_penalty": None if generation.repetition_penalty == 1 else generation.repetition_penalty,
        "end_token": model.target.pieces(generation.ends) if generation.ends[1:] else None,
        "target_prefix": None if generation.first is None else [model.target.pieces([generation.first])],
    }
    if generation.sampling:
        options |= {"sampling_topk": generation.top_k or 0, "sampling_topp": generation.top_p}
        options |= {"sampling_temperature": generation.temperature}
    return ", ".join(f"{name}={value!r}" for name, value in options.items() if value is not None)
