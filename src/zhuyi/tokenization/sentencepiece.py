"""The default tokenizer of models trained from scratch: a lossless SentencePiece model."""

import io
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import sentencepiece

from zhuyi.config.tasks import task_spec
from zhuyi.text.words import spelling_offsets
from zhuyi.tokenization.base import SpecialTokens, Tokenizer, Tokens

PAD, START, END, UNKNOWN = range(4)
_RESERVED_IDS = 4 + 256  # The special tokens above, and one token for each byte.
_SPARE_IDS = 8  # The smallest vocabulary has so many beyond the reserved ids and the alphabet.
_SPACE_MARK = "▁"  # How SentencePiece writes a space.
_UNKNOWN_MARK = "▅"  # How it writes an unknown character while it trains.
_CHARACTER_COVERAGE = 0.9995  # Rarer characters fall back to bytes.
_MAX_TRAINING_LINE_CHARS = 1000
_MIN_FREQUENT_WORD_COUNT = 3


class TrainableTokenizer(Tokenizer):
    """Base class of the tokenizers that zhuyi trains and saves in a model folder."""

    suffix: ClassVar[str]
    """The suffix of its file."""
    model: bytes
    """The content of its file."""
    line_end: int
    """The id of the newline token."""
    special_tokens = SpecialTokens(after=(END,))
    specials: Mapping[str, int] = {"[MASK]": PAD, "<s>": START, "</s>": END, "<unk>": UNKNOWN}
    """Padding masks come from lengths, so the padding id is free to serve as the mask token."""

    def splits(self) -> list[tuple[int, int]]:
        """Return for each token the likeliest two tokens that spell it, or (0, 0) if there are none."""
        return [(PAD, PAD)] * len(self)

    def for_task(self, task: str) -> Self:
        """Set the special tokens that models of `task` expect, and return the tokenizer."""
        spec = task_spec(task)
        if spec.is_decoder_only:  # A language model sees running text, divided only by newlines.
            self.special_tokens = SpecialTokens()
        elif spec.is_encoder_only:  # An encoder-decoder keeps the default.
            self.special_tokens = SpecialTokens(before=(START,), after=(END,), between=(END,))
        return self


class SentencePieceTokenizer(TrainableTokenizer):
    """A SentencePiece tokenizer with byte fallback and no normalisation, so `decode(encode(text)) == text`."""

    suffix = ".spm"
    unknown = None

    def __init__(self, model: bytes) -> None:
        self.model = model
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        self._token_bytes = [self._bytes_of_token(id_) for id_ in range(len(self._processor))]
        self._byte_ids = [self._processor.piece_to_id(f"<0x{byte:02X}>") for byte in range(256)]
        self.line_end = self._byte_ids[ord("\n")]
        self.spaced = self.spell(self._processor.encode("a")).startswith(b" ")
        self.has_words = any(len(token.decode(errors="ignore")) > 1 for token in self._token_bytes)

    @classmethod
    def learn(
        cls, texts: Sequence[str], size: int, *, tokens: str = "subwords", spaced: bool = True, symbols: str = ""
    ) -> Self:
        """Train a tokenizer on `texts`.

        Args:
            size: the vocabulary size to aim for. Little text gives fewer tokens. If the alphabet alone is larger,
                the tokenizer is character-level.
            tokens: "subwords" for a unigram model; anything else gives characters.
            spaced: whether the language separates words by spaces. Each text then gets a prefix space, so that its
                first word is the same token as elsewhere.
            symbols: placeholder characters that each get a token, whether the texts have them or not. A model with
                placeholders seldom sees numbers, and copies them far better digit by digit, so digits are split.
        """
        lines = _training_lines(texts, spaced)
        min_size = _RESERVED_IDS + _alphabet_size(lines) + _SPARE_IDS
        model = _train_sentencepiece(
            lines,
            model_type="unigram" if tokens == "subwords" and size > min_size else "char",
            vocab_size=max(size, min_size) + len(symbols),
            hard_vocab_limit=False,
            character_coverage=_CHARACTER_COVERAGE,
            byte_fallback=True,
            user_defined_symbols=list(symbols),
            split_digits=bool(symbols),
            required_chars=_SPACE_MARK,  # Or a space would fall back to the bytes of that mark.
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            add_dummy_prefix=spaced,
            pad_id=PAD,
            bos_id=START,
            eos_id=END,
            unk_id=UNKNOWN,
            num_threads=1,
            minloglevel=2,
        )
        return cls(model)

    def __len__(self) -> int:
        return len(self._token_bytes)

    def encode(self, text: str) -> list[int]:
        first, *others = text.split(_SPACE_MARK)
        ids: list[int] = self._processor.encode(first)
        for part in others:  # A literal ▁ would decode to a space, so it is encoded as bytes.
            ids += [self._byte_ids[byte] for byte in _SPACE_MARK.encode()]
            ids += self._encode_without_prefix_space(part)
        return ids

    def encode_continued(self, text: str) -> list[int]:
        if self.spaced:
            return self._encode_without_prefix_space(text)
        return self.encode(text)

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        encoded = self._processor.encode(list(texts), num_threads=1)
        return [self.encode(text) if _SPACE_MARK in text else ids for text, ids in zip(texts, encoded, strict=True)]

    def _encode_without_prefix_space(self, text: str) -> list[int]:
        """Encode `text` after a newline, which takes the prefix space and is then cut off."""
        ids = self.encode("\n" + text)
        return ids[ids.index(self.line_end) + 1 :]

    def decode(self, ids: Iterable[int]) -> str:
        text = self.spell(ids).decode(errors="replace")
        return text.removeprefix(" ") if self.spaced else text

    def spell(self, ids: Iterable[int]) -> bytes:
        """Convert ids to UTF-8 bytes. One token may be only a part of a character."""
        return b"".join(self._token_bytes[id_] for id_ in ids)

    def pieces(self, ids: Iterable[int]) -> list[str]:
        return ["[MASK]" if id_ == PAD else self._processor.id_to_piece(id_) for id_ in ids]

    def scored_pieces(self) -> list[tuple[str, float]]:
        """Return every piece with its log probability, in the order of the ids."""
        return [(self._processor.id_to_piece(id_), self._processor.get_score(id_)) for id_ in range(len(self))]

    def splits(self) -> list[tuple[int, int]]:
        scored = self.scored_pieces()
        is_text = [id_ > UNKNOWN and not self._processor.is_byte(id_) for id_ in range(len(self))]
        ids = {piece: id_ for id_, (piece, _) in enumerate(scored) if is_text[id_]}
        splits = super().splits()
        for piece, id_ in ids.items():
            halves = ((piece[:cut], piece[cut:]) for cut in range(1, len(piece)))
            options = [(ids[first], ids[second]) for first, second in halves if first in ids and second in ids]
            if options:
                splits[id_] = max(options, key=lambda option: scored[option[0]][1] + scored[option[1]][1])
        return splits

    def tokenize_continued(self, text: str) -> Tokens:
        if not self.spaced:
            return self.tokenize(text)
        ids = self._encode_without_prefix_space(text)
        return Tokens(text, ids, spelling_offsets([self._token_bytes[id_] for id_ in ids], spaced=False))

    def tokenize(self, text: str) -> Tokens:
        return self.decode_with_offsets(self.encode(text))

    def decode_with_offsets(self, ids: Sequence[int], prefix: Sequence[int] = ()) -> Tokens:
        if prefix:
            return super().decode_with_offsets(ids, prefix)
        offsets = spelling_offsets([self._token_bytes[id_] for id_ in ids], self.spaced)
        return Tokens(self.decode(ids), list(ids), offsets)

    def _bytes_of_token(self, id_: int) -> bytes:
        if id_ <= UNKNOWN:
            return b""
        piece: str = self._processor.id_to_piece(id_)
        if self._processor.is_byte(id_):
            return bytes.fromhex(piece.removeprefix("<0x").removesuffix(">"))
        return piece.replace(_SPACE_MARK, " ").encode()


def _training_lines(texts: Sequence[str], spaced: bool) -> list[str]:
    """Turn texts into the lines that SentencePiece trains on."""
    # It skips long lines and those with its mark for unknown characters, and fails if there is no text at all.
    lines = [text[:_MAX_TRAINING_LINE_CHARS].replace("\n", " ").replace(_UNKNOWN_MARK, " ") for text in texts]
    lines.append("a a")
    if spaced:
        # It considers a word only if that occurs before two different things, so one that always has a space after
        # it would be cut up, however frequent. A line of its own gives it a second ending.
        word_counts = Counter(" ".join(lines).split(" "))
        lines += [word for word, count in word_counts.items() if word and count >= _MIN_FREQUENT_WORD_COUNT]
    return lines


def _train_sentencepiece(lines: Sequence[str], **options: Any) -> bytes:
    """Run the SentencePiece trainer, and return the serialised model."""
    model = io.BytesIO()
    # When it reads from a file it releases the GIL, so other threads run meanwhile.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sample")
        try:
            path.write_bytes("\n".join(lines).encode())
        except OSError as error:
            error.filename = str(path)  # So that the user learns which disk is full.
            raise
        sentencepiece.SentencePieceTrainer.train(input=[str(path)], model_writer=model, **options)
    # The model records that path, which differs from run to run and may hold the user's name.
    path_bytes = str(path).encode()
    return model.getvalue().replace(path_bytes, b"-" * len(path_bytes))


def _alphabet_size(lines: Sequence[str]) -> int:
    """Return how many distinct characters it takes to reach the character coverage."""
    counts = Counter("".join(lines).replace(" ", ""))
    may_leave_out = counts.total() * (1 - _CHARACTER_COVERAGE)
    for rarer_characters, count in enumerate(sorted(counts.values())):
        may_leave_out -= count
        if may_leave_out < 0:
            return len(counts) - rarer_characters
    return len(counts)
