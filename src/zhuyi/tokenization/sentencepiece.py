"""zhuyi's own tokenizer, a lossless SentencePiece model: `decode(encode(text)) == text` for any text."""

import io
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, Self

import sentencepiece

from zhuyi.config.presets import PAIR_TASKS
from zhuyi.text.words import spelling_offsets
from zhuyi.tokenization.base import SpecialTokens, Tokenizer, Tokens

PAD, START, END, UNKNOWN = range(4)
_RESERVED = 4 + 256  # The ids above, and one for each byte.
_SPACE = "▁"  # How SentencePiece writes a space.
_COVERAGE = 0.9995  # Rarer characters are spelt in bytes.
_LONGEST_SAMPLE = 1000


class OwnTokenizer(Tokenizer):
    """One that zhuyi has learnt."""

    suffix: ClassVar[str]
    model: bytes
    """Its file."""
    line_end: int
    frame = SpecialTokens(after=(END,))
    specials: Mapping[str, int] = {"[MASK]": PAD, "<s>": START, "</s>": END, "<unk>": UNKNOWN}
    """Lengths tell what is padding, so that token is free to be the mask."""

    def for_task(self, task: str) -> Self:
        """A language model's text has no bounds but its line ends, and a reader's has both."""
        self.frame = (
            SpecialTokens()
            if task == "generate"
            else self.frame
            if task in PAIR_TASKS
            else SpecialTokens((START,), (END,), (END,))
        )
        return self


class SentencePieceTokenizer(OwnTokenizer):
    """Nothing is normalised, and what has no token is spelt in bytes."""

    suffix, unknown = ".spm", None

    def __init__(self, model: bytes) -> None:
        self.model = model
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=model)
        self._spellings = [self._spell(token) for token in range(len(self._pieces))]
        self._byte_ids = [self._pieces.piece_to_id(f"<0x{byte:02X}>") for byte in range(256)]
        self.line_end = self._byte_ids[ord("\n")]
        self.spaced = self.spell(self._pieces.encode("a")).startswith(b" ")
        self.has_words = any(len(spelling.decode(errors="ignore")) > 1 for spelling in self._spellings)

    @classmethod
    def learn(
        cls, texts: Sequence[str], size: int, *, tokens: str = "subwords", spaced: bool = True, symbols: str = ""
    ) -> Self:
        """Learn about `size` tokens: fewer from little text, and just the characters if those are more already.

        A `spaced` language gets a space before each text, so that a word is the same token there. Each of the
        `symbols` gets a token, whether the texts have it or not. Such a tokenizer sees numbers seldom, and then
        copies them far better with a token for each digit.
        """
        # SentencePiece skips long lines and those with its mark for the unknown, and fails on no text.
        lines = [text[:_LONGEST_SAMPLE].replace("\n", " ").replace("▅", " ") for text in [*texts, "a a"]]
        # It considers a word only if that occurs before two different things, so one that always has a space after
        # it would be cut up, however common. A line of its own gives it a second ending.
        counts = Counter(" ".join(lines).split(" ")) if spaced else Counter()
        lines += [word for word, count in counts.items() if count > 2 and word]
        least = _RESERVED + _alphabet_size(lines) + 8
        size, least = size + len(symbols), least + len(symbols)
        model = io.BytesIO()
        # From a file it learns without Python's lock, so other threads run meanwhile.
        with tempfile.TemporaryDirectory() as folder:
            sample = Path(folder, "sample")
            try:
                sample.write_bytes("\n".join(lines).encode())
            except OSError as error:
                error.filename = str(sample)  # So that the user learns which disk is full.
                raise
            sentencepiece.SentencePieceTrainer.train(
                input=[str(sample)],
                model_writer=model,
                model_type="unigram" if tokens == "subwords" and size > least else "char",
                vocab_size=max(size, least),
                hard_vocab_limit=False,
                character_coverage=_COVERAGE,
                byte_fallback=True,
                user_defined_symbols=list(symbols),
                split_digits=bool(symbols),
                required_chars=_SPACE,  # Else a space would be spelt as the bytes of that mark.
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
        # It records the sample's path, which would make each run's file differ, and may hold the user's name.
        path = str(sample).encode()
        return cls(model.getvalue().replace(path, b"-" * len(path)))

    def __len__(self) -> int:
        return len(self._spellings)

    def encode(self, text: str) -> list[int]:
        first, *others = text.split(_SPACE)
        ids: list[int] = self._pieces.encode(first)
        for part in others:  # A literal ▁ would come back as a space, so it goes in bytes.
            ids += [self._byte_ids[byte] for byte in _SPACE.encode()] + self._continue(part)
        return ids

    def encode_continued(self, text: str) -> list[int]:
        return super().encode_continued(text) if self.spaced else self.encode(text)

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        encoded = self._pieces.encode(list(texts), num_threads=1)
        return [self.encode(text) if _SPACE in text else ids for text, ids in zip(texts, encoded, strict=True)]

    def _continue(self, text: str) -> list[int]:
        """The ids of `text` with no space added: that goes to a line break, which is cut off again."""
        ids: list[int] = self._pieces.encode("\n" + text)
        return ids[ids.index(self.line_end) + 1 :]

    def decode(self, ids: Iterable[int]) -> str:
        text = self.spell(ids).decode(errors="replace")
        return text.removeprefix(" ") if self.spaced else text

    def spell(self, ids: Iterable[int]) -> bytes:
        """The UTF-8 bytes of these tokens. One token may be a part of a character."""
        return b"".join(self._spellings[token] for token in ids)

    def pieces(self, ids: Iterable[int]) -> list[str]:
        return ["[MASK]" if token == PAD else self._pieces.id_to_piece(token) for token in ids]

    def scored_pieces(self) -> list[tuple[str, float]]:
        return [(self._pieces.id_to_piece(token), self._pieces.get_score(token)) for token in range(len(self))]

    def locate_continued(self, text: str) -> Tokens:
        if not self.spaced:
            return self.locate(text)
        ids = self.encode("\n" + text)
        ids = ids[ids.index(self.line_end) + 1 :]
        return Tokens(text, ids, spelling_offsets([self._spellings[token] for token in ids], spaced=False))

    def locate(self, text: str) -> Tokens:
        return self.spelt(self.encode(text))

    def spelt(self, ids: Sequence[int], before: Sequence[int] = ()) -> Tokens:
        if before:
            return super().spelt(ids, before)
        offsets = spelling_offsets([self._spellings[token] for token in ids], self.spaced)
        return Tokens(self.decode(ids), list(ids), offsets)

    def _spell(self, token: int) -> bytes:
        piece: str = self._pieces.id_to_piece(token)
        if self._pieces.is_byte(token):
            return bytes([int(piece[3:-1], 16)])
        return b"" if token <= UNKNOWN else piece.replace(_SPACE, " ").encode()


def _alphabet_size(lines: Sequence[str]) -> int:
    """How many characters it takes to reach the coverage."""
    counts = Counter("".join(lines).replace(" ", ""))
    left = counts.total() * (1 - _COVERAGE)
    for rare, count in enumerate(sorted(counts.values())):
        left -= count
        if left < 0:
            return len(counts) - rare
    return len(counts)
