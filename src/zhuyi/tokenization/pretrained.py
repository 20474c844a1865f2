"""The tokenizers that pretrained models come with, behind the one interface."""

import functools
import re
from collections.abc import Iterable, Mapping

import sentencepiece
import tokenizers

from zhuyi.languages import UNSPACED_CHARACTER
from zhuyi.tokenization.base import SpecialTokens, Tokenizer, Tokens, without_space

_MARIAN_TAG = re.compile(r">>[^\s<>]{1,20}<<")
_MADLAD_TAG = re.compile(r"<2[a-z]{2,3}(?:[-_][A-Za-z]{2,4})*>")
LANGUAGE_TAG = re.compile(f"{_MARIAN_TAG.pattern}|{_MADLAD_TAG.pattern}")
"""It begins a source text, and names the language to translate into."""
_LOOSE_SPACE = re.compile(r" (?=[.?!,]|n't|'m|'s|'ve|'re)")
_SPACE_IN_UNSPACED = re.compile(f"(?<={UNSPACED_CHARACTER.pattern}) (?={UNSPACED_CHARACTER.pattern})")
_BREAK = "\ufdd0"  # Unicode keeps it for a program's own use.


class LibraryTokenizer(Tokenizer):
    """One of the `tokenizers` library: WordPiece, byte-level BPE or a converted SentencePiece model."""

    def __init__(self, inner: tokenizers.Tokenizer, tidies_spaces: bool = False) -> None:
        inner.no_padding()
        inner.no_truncation()
        inner.encode_special_tokens = True  # That is: as plain text.
        self._inner, self.frame = inner, _frame(inner)
        inner.post_processor = None  # It would also move offsets.
        added = inner.get_added_tokens_decoder().items()
        self._specials = {id_: it for id_, it in added if it.special and not LANGUAGE_TAG.fullmatch(it.content)}
        self.specials = {token.content: id_ for id_, token in self._specials.items()}
        named = getattr(inner.model, "unk_token", "<unk>")
        self.unknown = inner.token_to_id(named) if named else None
        self._tidies_spaces = tidies_spaces and not isinstance(inner.model, tokenizers.models.BPE)
        self.revises = len(" n ' ") * self._tidies_spaces  # As in "do n ' t".

    def __len__(self) -> int:
        return int(self._inner.get_vocab_size())

    @functools.cached_property
    def tags(self) -> list[str]:
        """The language tags that it reads as one token."""
        tags = {name: id_ for name, id_ in self._inner.get_vocab().items() if _MADLAD_TAG.fullmatch(name)}
        return sorted(name for name, id_ in tags.items() if id_ in self.encode(name))

    def locate(self, text: str) -> Tokens:
        encoding, ids, offsets = self._inner.encode(text, add_special_tokens=False), [], []
        for id_, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            start, end = without_space(text, start, end)
            if id_ in self._specials and (id_ != self.unknown or text[start:end] in self.specials):
                # A unigram model has the special tokens among its own pieces, and finds them in any text.
                letters = (self._inner.token_to_id(letter) for letter in text[start:end])
                ids += [self.unknown or 0 if letter is None else letter for letter in letters]
                offsets += [(place, place + 1) for place in range(start, end)]
            else:
                ids.append(id_)
                offsets.append((start, end))
        return Tokens(text, ids, offsets)

    def locate_continued(self, text: str) -> Tokens:
        """Without the space that some tokenizers put before a first word."""
        tokens = self.locate(text)
        first = self.pieces(tokens.ids[:1])
        if text[:1].isspace() or not first or not first[0].startswith(("▁", "Ġ")):
            return tokens
        if not first[0][1:]:
            return Tokens(text, tokens.ids[1:], tokens.offsets[1:])
        bare = self._inner.token_to_id(first[0][1:])
        return tokens if bare is None else Tokens(text, [bare, *tokens.ids[1:]], tokens.offsets)

    def decode(self, ids: Iterable[int]) -> str:
        text: str = self._inner.decode(list(ids))
        if isinstance(self._inner.model, tokenizers.models.WordPiece):
            text = _SPACE_IN_UNSPACED.sub("", text)
        return _LOOSE_SPACE.sub("", text.replace(" ' ", "'")) if self._tidies_spaces else text

    def pieces(self, ids: Iterable[int]) -> list[str]:
        # Whisper has an empty token, by which CTranslate2 tells that it knows several languages.
        return [f"<{id_}>" if (piece := self._inner.id_to_token(id_)) is None else piece for id_ in ids]

    @functools.cached_property
    def _names(self) -> re.Pattern[str]:
        tokens = sorted(self._specials.values(), key=lambda token: -len(token.content))
        names = (r"\s*" * token.lstrip + re.escape(token.content) + r"\s*" * token.rstrip for token in tokens)
        return re.compile(f"({'|'.join(names) or '(?!)'})")

    def protected(self, text: str) -> str:
        """The text in a form in which `locate_marked` finds no special token."""
        return re.sub(f"(?={self._names.pattern})(\\S)", rf"\2{_BREAK}", text)

    def locate_marked(self, text: str, continued: bool = False) -> Tokens:
        """As `locate`, but the names of special tokens stand for them, as in what a chat template writes."""
        parts = []
        for number, part in enumerate(self._names.split(text)):
            plain = part.replace(_BREAK, "")
            if number % 2:
                parts.append(Tokens.special([self.specials.get(part) or self.specials[part.strip()]]))
            elif (number or continued) and getattr(self._inner.pre_tokenizer, "prepend_scheme", None) == "first":
                parts.append(self.locate_continued(plain))
            else:
                parts.append(self.locate(plain))
        return Tokens.joined(parts)


def _frame(inner: tokenizers.Tokenizer) -> SpecialTokens:
    """As its post-processor lays out one text and two."""

    def stretches(encoding: tokenizers.Encoding) -> list[tuple[int, ...]]:
        marks = "".join(map(str, encoding.special_tokens_mask))
        bounds = [0, *(place for text in re.finditer("0+", marks) for place in text.span()), len(marks)]
        return [tuple(encoding.ids[start:end]) for start, end in zip(bounds[::2], bounds[1::2], strict=True)]

    single, pair = stretches(inner.encode("a")), inner.encode("a", "a")
    between = stretches(pair)[1:-1]
    return SpecialTokens(single[0], single[-1], between[0] if between else (), pair.type_ids[-1] if between else 0)


class PieceTokenizer(Tokenizer):
    """A SentencePiece model. Marian's pieces have their ids in a vocabulary of their own, with language tags."""

    def __init__(self, model: bytes, vocabulary: Mapping[str, int] | None = None) -> None:
        self._inner = inner = sentencepiece.SentencePieceProcessor(model_proto=model)
        self._ids = vocabulary or {inner.id_to_piece(id_): id_ for id_ in range(len(inner))}
        self._pieces = {id_: piece for piece, id_ in self._ids.items()}
        self.unknown, self.frame = self._ids["<unk>"], SpecialTokens(after=(self._ids["</s>"],))
        self.tags = list(filter(LANGUAGE_TAG.fullmatch, self._ids))
        self._silent = {"<unk>", "</s>", "<s>", "<pad>", *self.tags}

    def __len__(self) -> int:
        return max(self._pieces) + 1

    def locate(self, text: str) -> Tokens:
        match = _MARIAN_TAG.match(text)  # Other tags are pieces of the SentencePiece model.
        tag = match[0] if match and match[0] in self._ids else ""
        found = self._inner.encode(rest := text[len(tag) :], out_type="offset_mapping")
        ids = [self._ids.get(piece, self._ids["<unk>"]) for piece in found["pieces"]]
        plain = Tokens(rest, ids, [without_space(rest, *span) for span in found["offsets"]])
        return Tokens.joined([Tokens(tag, [self._ids[tag]], [(0, len(tag))]), plain]) if tag else plain

    def decode(self, ids: Iterable[int]) -> str:
        pieces = [piece for id_ in ids if (piece := self._pieces.get(id_)) and piece not in self._silent]
        return str(self._inner.decode_pieces(pieces) if pieces else "").replace("▁", " ").strip()

    def pieces(self, ids: Iterable[int]) -> list[str]:
        return [self._pieces.get(id_, f"<{id_}>") for id_ in ids]
