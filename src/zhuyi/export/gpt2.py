"""The config and tokenizer files that present a language model trained from scratch as a GPT-2 checkpoint."""

from typing import Any

from tokenizers import Tokenizer, decoders, models, normalizers, processors

from zhuyi.config.model import ModelConfig
from zhuyi.errors import InputError
from zhuyi.inference.model import LoadedModel
from zhuyi.pretrained.families.base import ACTIVATIONS
from zhuyi.pretrained.families.gpt2 import GPT2
from zhuyi.storage.checkpoint_files import CONFIG, GENERATION
from zhuyi.storage.manifest import to_json
from zhuyi.tokenization.sentencepiece import PAD, UNKNOWN, SentencePieceTokenizer

# Fields of `ModelConfig` that do not change what a trained language model computes.
_IRRELEVANT_FIELDS = {"token_dropout", "pooling", "labels", "encoder", "encoder_layers"}
_NEWLINE_TOKEN = "<0x0A>"


def gpt2_files(model: LoadedModel) -> dict[str, bytes]:
    """Return all files of the checkpoint but its weights, by name. A model that GPT-2 cannot express is refused."""
    config = _gpt2_config(model.module.config, len(model.source))
    if config is None:
        raise InputError(
            f"transformers cannot express {model.name}: it has no class for zhuyi's own {model.arch} architecture. "
            "It takes a pretrained model, fine-tuned or not, or one with --arch gpt2 and that one's layout. "
            "--format ctranslate2 takes zhuyi's own Transformers."
        )
    if not isinstance(model.source, SentencePieceTokenizer):
        raise InputError(f"transformers cannot express the tokenizer of {model.name}. It takes subwords or characters.")

    tokenizer = _convert_tokenizer(model.source)
    generation = model.default_generation
    token_ids = {"bos_token_id": model.source.line_end, "eos_token_id": next(iter(generation.ends), None)}
    generation_config = {
        **token_ids,
        "do_sample": True,
        "temperature": generation.temperature,
        "top_k": 0,
        "suppress_tokens": generation.banned,
        "max_new_tokens": min(generation.max_tokens or 0, config["n_positions"] // 2),
    }
    tokenizer_config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "pad_token": tokenizer.id_to_token(PAD),
        "split_special_tokens": True,
        "model_input_names": ["input_ids", "attention_mask"],
    }
    return {
        CONFIG: to_json(config | token_ids).encode(),
        GENERATION: to_json(generation_config).encode(),
        "tokenizer_config.json": to_json(tokenizer_config).encode(),
        "tokenizer.json": tokenizer.to_str().encode(),
    }


def _gpt2_config(model_config: ModelConfig, vocab_size: int) -> dict[str, Any] | None:
    """Return the config.json for an architecture, or None if loading that would give another architecture."""
    if model_config.stacks != ("none", "transformer"):
        return None
    activation = next(name for name, value in ACTIVATIONS.items() if value == model_config.activation)
    config = {
        "model_type": GPT2.model_type,
        "vocab_size": vocab_size,
        "activation_function": activation,
        "n_embd": model_config.width,
        "n_layer": model_config.decoder_layers,
        "n_head": model_config.heads,
        "n_inner": model_config.feed_forward,
        "n_positions": model_config.learnt_positions,
        "attn_pdrop": 0.0,
        "resid_pdrop": model_config.dropout,
        "embd_pdrop": model_config.dropout,
    }
    reloaded = ModelConfig.parse(GPT2.model_config({**GPT2.defaults, **config}))
    if reloaded.model_dump(exclude=_IRRELEVANT_FIELDS) != model_config.model_dump(exclude=_IRRELEVANT_FIELDS):
        return None
    return config


def _convert_tokenizer(sentencepiece: SentencePieceTokenizer) -> Tokenizer:
    """Convert a SentencePiece model to the `tokenizers` library. Like zhuyi, it puts a newline before each text."""
    vocab = []
    for token, (piece, score) in enumerate(sentencepiece.scored_pieces()):
        # The normalizer replaces every space, so no text can match a special token whose name has one.
        is_special = token <= UNKNOWN
        vocab.append((f" {piece}" if is_special else piece, score))
    tokenizer = Tokenizer(models.Unigram(vocab, UNKNOWN, byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    tokenizer.post_processor = processors.TemplateProcessing(
        f"{_NEWLINE_TOKEN} $A", special_tokens=[(_NEWLINE_TOKEN, sentencepiece.line_end)]
    )
    return tokenizer
