"""A checkpoint's tokenizer, from whichever files it has."""

from pathlib import Path
from typing import Any, NamedTuple

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from zhuyi.errors import InputError, warn
from zhuyi.pretrained.config import PretrainedConfig
from zhuyi.storage.checkpoint_files import Files
from zhuyi.storage.tensors import damaged
from zhuyi.tokenization.base import NoTokenizer, Tokenizer
from zhuyi.tokenization.pretrained import LibraryTokenizer, PieceTokenizer

_WORDPIECE_NAMES = {"unk": "[UNK]", "sep": "[SEP]", "pad": "[PAD]", "cls": "[CLS]", "mask": "[MASK]"}
_BPE_NAMES = ("<s>", "</s>", "<pad>", "<unk>", "<mask>", "<|endoftext|>")
Settings = dict[str, Any]


class Vocabulary(NamedTuple):
    source: Tokenizer
    target: Tokenizer
    settings: Settings
    """Those of its config files, with each special token as its name."""


def read_vocabulary(files: Files, description: PretrainedConfig) -> Vocabulary:
    if not description.family.tokenizer_files:
        return Vocabulary(NoTokenizer(), NoTokenizer(), {})
    path = files.require(*description.family.tokenizer_files)
    settings = files.json("special_tokens_map.json") | files.json("tokenizer_config.json")
    settings |= {key: token.get("content") for key, token in settings.items() if _is_token(key, token)}
    try:
        source, target = _read(path, files, settings, description.model_config.reads_text)
    except InputError:
        raise
    except Exception as error:  # The libraries raise plain exceptions.
        raise damaged(path, error) from None
    plain = len(target) - len(getattr(target, "specials", ()))
    if plain > description.vocabulary or len(target) < description.vocabulary / 2:
        raise damaged(path, f"it has {len(target):,} tokens, but the model {description.vocabulary:,}")
    # It is the one form of vocabulary that still reads when it is cut. A model may have some rows to spare.
    if path.name == "vocab.txt" and description.vocabulary - len(target) > min(128, description.vocabulary / 10):
        warn(f"{path} has {len(target):,} tokens, but the model {description.vocabulary:,}. Is the file cut off?")
    return Vocabulary(source, target, settings)


def _is_token(key: str, value: object) -> bool:
    return key.endswith("_token") and isinstance(value, dict)


def _read(path: Path, files: Files, settings: Settings, framed: bool) -> tuple[Tokenizer, Tokenizer]:
    if path.name == "source.spm":
        files.require("vocab.json")
        ids = files.json("vocab.json")
        if not all(type(id_) is int and id_ >= 0 for id_ in ids.values()):
            raise damaged(files.require("vocab.json"), "it holds other things than ids")
        return PieceTokenizer(files.read(path), ids), PieceTokenizer(files.read(files.require("target.spm")), ids)
    if path.name == "spiece.model":
        return (pieces := PieceTokenizer(files.read(path))), pieces
    if path.name == "tokenizer.json":
        inner = tokenizers.Tokenizer.from_file(str(path))
    else:
        inner = _wordpiece(path, settings) if path.name == "vocab.txt" else _byte_pairs(path, files, settings, framed)
        _add_tokens(inner, files, settings)
    if isinstance(inner.normalizer, normalizers.BertNormalizer):  # Where the two files disagree, this one counts.
        keys = {"do_lower_case": "lowercase", "strip_accents": "strip_accents"}
        for key, name in (keys | {"tokenize_chinese_chars": "handle_chinese_chars"}).items():
            if key in settings:
                setattr(inner.normalizer, name, settings[key])
    if isinstance(inner.pre_tokenizer, pre_tokenizers.ByteLevel) and "add_prefix_space" in settings:
        inner.pre_tokenizer.add_prefix_space = bool(settings["add_prefix_space"])
    return (tokenizer := LibraryTokenizer(inner, bool(settings.get("clean_up_tokenization_spaces")))), tokenizer


def _wordpiece(path: Path, settings: Settings) -> tokenizers.Tokenizer:
    if str(settings.get("tokenizer_class", "")).startswith("BertJapanese"):
        raise InputError(f"{path.parent} needs a Japanese word segmenter, which zhuyi does not implement.")
    names = {role: settings.get(f"{role}_token") or name for role, name in _WORDPIECE_NAMES.items()}
    inner = tokenizers.Tokenizer(models.WordPiece.from_file(str(path), unk_token=names["unk"]))
    inner.normalizer, inner.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    inner.post_processor = processors.BertProcessing(_with_id(inner, names["sep"]), _with_id(inner, names["cls"]))
    inner.decoder = decoders.WordPiece()
    inner.add_special_tokens([name for name in names.values() if inner.token_to_id(name) is not None])
    return inner


def _byte_pairs(path: Path, files: Files, settings: Settings, framed: bool) -> tokenizers.Tokenizer:
    ids, merges = models.BPE.read_file(str(path), str(merges_path := files.require("merges.txt")))
    made = {first + second for first, second in merges}
    unmade = [name for name in ids.keys() - made if name[1:] and not name.startswith(("<", "[", "madeupword"))]
    if len(unmade) > 3:
        warn(f"{merges_path} leads to none of {len(unmade):,} tokens of {path.name}. Is the file cut off?")
    inner = tokenizers.Tokenizer(models.BPE(ids, merges))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    if framed:
        inner.post_processor = processors.RobertaProcessing(_with_id(inner, "</s>"), _with_id(inner, "<s>"))
    inner.add_special_tokens([name for name in _BPE_NAMES if inner.token_to_id(name) is not None])
    return inner


def _with_id(inner: tokenizers.Tokenizer, name: str) -> tuple[str, int]:
    if (id_ := inner.token_to_id(name)) is None:
        raise ValueError(f"it has no {name}")
    return name, id_


def _add_tokens(inner: tokenizers.Tokenizer, files: Files, settings: Settings) -> None:
    """Those that were added to the vocabulary after it was learnt."""
    added = {id_: {"content": name} for name, id_ in files.json("added_tokens.json").items()}
    added |= {int(id_): token for id_, token in settings.get("added_tokens_decoder", {}).items()}
    special = [*filter(lambda value: isinstance(value, str), settings.values())]
    special += settings.get("additional_special_tokens") or []
    for id_, token in sorted(added.items()):
        options: Settings = {"special": token["content"] in special} | token
        options.pop("__type", None)
        (inner.add_special_tokens if options["special"] else inner.add_tokens)([tokenizers.AddedToken(**options)])
        if inner.token_to_id(token["content"]) != id_:
            raise ValueError(f"the added token {token['content']!r} does not fit in at {id_}")
