"""A `gpt2` that zhuyi trained from scratch, described as a checkpoint of that family would be."""

from tokenizers import Tokenizer, decoders, models, normalizers, processors

from zhuyi.config.generation import GenerationConfig
from zhuyi.config.model import ModelConfig
from zhuyi.pretrained.families import FAMILIES
from zhuyi.pretrained.families.base import ACTIVATIONS, Config
from zhuyi.storage.checkpoint_files import CONFIG, GENERATION
from zhuyi.storage.manifest import to_json
from zhuyi.tokenization.sentencepiece import UNKNOWN, SentencePieceTokenizer

_OF_TRAINING = {"token_dropout", "pooling", "labels", "encoder", "encoder_layers"}


def gpt2_config(model_config: ModelConfig, vocabulary: int) -> Config | None:
    """None unless that family's table gives this very model_config back."""
    if model_config.stacks != ("none", "transformer"):
        return None
    family, activation = (
        FAMILIES["gpt2"],
        next(name for name, it in ACTIVATIONS.items() if it == model_config.activation),
    )
    config = {"model_type": "gpt2", "vocab_size": vocabulary, "activation_function": activation}
    config |= {"n_embd": model_config.width, "n_layer": model_config.decoder_layers, "n_head": model_config.heads}
    config |= {"n_inner": model_config.feed_forward, "n_positions": model_config.learnt_positions, "attn_pdrop": 0.0}
    config |= dict.fromkeys(["resid_pdrop", "embd_pdrop"], model_config.dropout)
    theirs = ModelConfig.parse(family.model_config({**family.defaults, **config}))
    return config if theirs.model_dump(exclude=_OF_TRAINING) == model_config.model_dump(exclude=_OF_TRAINING) else None


def gpt2_files(config: Config, tokenizer: SentencePieceTokenizer, generation: GenerationConfig) -> dict[str, bytes]:
    """Its tokenizer puts a line's end before each text, as zhuyi does."""
    # No text can spell a name with a space, which it writes otherwise.
    pieces = [(" " * (id_ <= UNKNOWN) + name, score) for id_, (name, score) in enumerate(tokenizer.scored_pieces())]
    inner = Tokenizer(models.Unigram(pieces, UNKNOWN, byte_fallback=True))
    inner.normalizer = normalizers.Replace(" ", "▁")
    inner.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    inner.post_processor = processors.TemplateProcessing("<0x0A> $A", special_tokens=[("<0x0A>", tokenizer.line_end)])
    ids = {"bos_token_id": tokenizer.line_end, "eos_token_id": next(iter(generation.ends), None)}
    writing = {
        "do_sample": True,
        "temperature": generation.temperature,
        "top_k": 0,
        "suppress_tokens": generation.banned,
    }
    writing["max_new_tokens"] = min(generation.max_tokens or 0, config["n_positions"] // 2)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": pieces[0][0], "split_special_tokens": True}
    settings["model_input_names"] = ["input_ids", "attention_mask"]
    contents = {CONFIG: {**config, **ids}, GENERATION: ids | writing, "tokenizer_config.json": settings}
    return {name: to_json(it).encode() for name, it in contents.items()} | {"tokenizer.json": inner.to_str().encode()}
