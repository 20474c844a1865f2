"""A word-level tokenizer, as the first neural language models had."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Self

from zhuyi.languages import UNSPACED_CHARACTER
from zhuyi.text.masking import SYMBOLS
from zhuyi.text.spans import Span
from zhuyi.text.words import is_unspaced, running_words
from zhuyi.tokenization.base import Offsets, Tokens
from zhuyi.tokenization.sentencepiece import UNKNOWN, TrainableTokenizer

_CLOSING_PUNCTUATION = ".,;:!?)]}%…”’»"
_OPENING_PUNCTUATION = "([{“‘«"
_WHITESPACE_TOKEN = re.compile(f"[^ \t\r\n\u3000{SYMBOLS}]+|[\n{SYMBOLS}]")
_PUNCTUATION_WITH_NEIGHBOUR = re.compile(r"(\S?)[,;:!?]|(\S?)\.$", re.MULTILINE)
_SAMPLE_TEXTS = 2000
_MAX_CLOSED_VOCABULARY = 1000


class WordTokenizer(TrainableTokenizer):
    """A tokenizer with one token for each word. It is lossy: spacing is not kept, and rare words are unknown."""

    suffix = ".words"
    unknown = UNKNOWN
    line_end = UNKNOWN + 1

    def __init__(self, model: bytes) -> None:
        saved = json.loads(model)
        self.model = model
        self._splits_punctuation = saved["parts_punctuation"]  # The key that saved files have.
        self._words: list[str] = [*self.specials, "\n", *saved["words"]]
        self._word_to_id = {word: id_ for id_, word in enumerate(self._words) if id_ > UNKNOWN}

    @classmethod
    def learn(cls, texts: Sequence[str], size: int, symbols: str = "") -> Self:
        """Build a vocabulary of the `size` most frequent words, and the placeholder characters in `symbols`."""
        splits_punctuation = not _is_pretokenized(texts)
        counts = Counter(text[start:end] for text in texts for start, end in _word_spans(text, splits_punctuation))
        counts.pop("\n", None)
        # Even if all words fit, those that occur once are left out, so that the model sees <unk> in training.
        min_count = 2 if _is_open_vocabulary(counts) else 1
        placeholders = set(symbols)
        words = [word for word, count in counts.most_common(size) if count >= min_count and word not in placeholders]
        saved = {"parts_punctuation": splits_punctuation, "words": [*words, *symbols]}
        return cls(json.dumps(saved, ensure_ascii=False, indent=0).encode())

    def __len__(self) -> int:
        return len(self._words)

    def tokenize(self, text: str) -> Tokens:
        offsets: Offsets = []
        for span in _word_spans(text, self._splits_punctuation):
            if text[span.start : span.end] in self._word_to_id:
                offsets.append(span)
            else:
                offsets += self._split_unknown_word(text, span)
        ids = [self._word_to_id.get(text[start:end], UNKNOWN) for start, end in offsets]
        return Tokens(text, ids, offsets)

    def _split_unknown_word(self, text: str, span: Span) -> list[Span]:
        """Split the punctuation off an unknown word, if all the parts are known.

        The training text may have been pre-tokenized while what is typed later is not.
        """
        word = text[span.start : span.end]
        parts = running_words(word)
        if word != "<unk>" and parts and all(word[start:end] in self._word_to_id for start, end in parts):
            return [Span(span.start + start, span.start + end) for start, end in parts]
        return [span]

    def decode(self, ids: Iterable[int]) -> str:
        words = [self._words[id_] for id_ in ids if id_ >= UNKNOWN]
        parts = []
        previous = "\n"
        for word in words:
            if self._needs_space(previous, word):
                parts.append(" ")
            parts.append(word)
            previous = word
        return "".join(parts)

    def _needs_space(self, left: str, right: str) -> bool:
        if "\n" in (left, right):
            return False
        if not self._splits_punctuation:
            return True
        if left in _OPENING_PUNCTUATION or right in _CLOSING_PUNCTUATION:
            return False
        return not (UNSPACED_CHARACTER.match(left) or UNSPACED_CHARACTER.match(right))

    def pieces(self, ids: Iterable[int]) -> list[str]:
        return [self._words[id_] for id_ in ids]


def _is_pretokenized(texts: Sequence[str]) -> bool:
    """Whether spaces already separate the words and the punctuation, as in Penn Treebank."""
    if is_unspaced(texts):
        return False
    sample = texts[:: max(1, len(texts) // _SAMPLE_TEXTS)]
    marks = _PUNCTUATION_WITH_NEIGHBOUR.findall("\n".join(sample))
    attached_marks = sum(any(neighbours) for neighbours in marks)
    are_most_attached = attached_marks > len(marks) / 2
    are_many_attached = attached_marks > min(_SAMPLE_TEXTS, len(texts)) / 5
    return not (are_most_attached and are_many_attached)


def _is_open_vocabulary(counts: Counter[str]) -> bool:
    """Whether new text is likely to bring new words: there are many, and over a tenth of them occur once."""
    singletons = sum(count == 1 for count in counts.values())
    return len(counts) > _MAX_CLOSED_VOCABULARY and singletons > len(counts) / 10


def _word_spans(text: str, splits_punctuation: bool) -> list[Span]:
    """Return the spans of the words and newlines in `text`."""
    if not splits_punctuation:
        return [Span(*match.span()) for match in _WHITESPACE_TOKEN.finditer(text)]
    newlines = [Span(*match.span()) for match in re.finditer("\n", text)]
    return sorted([*running_words(text), *newlines])
