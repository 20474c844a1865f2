"""A tokenizer of whole words, as the first neural language models had. It forgets spaces, and words that are rare."""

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
from zhuyi.tokenization.sentencepiece import UNKNOWN, OwnTokenizer

_CLOSING, _OPENING = ".,;:!?)]}%…”’»", "([{“‘«"
_SPACED_WORD = re.compile(f"[^ \t\r\n\u3000{SYMBOLS}]+|[\n{SYMBOLS}]")


class WordTokenizer(OwnTokenizer):
    suffix, unknown, line_end = ".words", UNKNOWN, UNKNOWN + 1

    def __init__(self, model: bytes) -> None:
        values = json.loads(model)
        self.model, self._parts_punctuation = model, values["parts_punctuation"]
        self._words: list[str] = [*self.specials, "\n", *values["words"]]
        self._ids = {word: id_ for id_, word in enumerate(self._words) if id_ > UNKNOWN}

    @classmethod
    def learn(cls, texts: Sequence[str], size: int, symbols: str = "") -> Self:
        """Text whose punctuation stands apart already is cut only at its spaces.

        If all words fit, those that occur once are left out, so that a model meets unknown ones in training.
        Each of the `symbols` is a word, whether the texts have it or not.
        """
        stops = re.findall(r"(\S?)[,;:!?]|(\S?)\.$", "\n".join(texts[:: max(1, len(texts) // 2000)]), re.MULTILINE)
        parts = is_unspaced(texts) or sum(map(any, stops)) > max(len(stops) / 2, min(2000, len(texts)) / 5)
        counts = Counter(text[start:end] for text in texts for start, end in _spans(text, parts))
        counts.pop("\n", None)
        is_open = sum(count == 1 for count in counts.values()) > len(counts) / 10 and len(counts) > 1000
        words = [word for word, count in counts.most_common(size) if count > is_open and word not in set(symbols)]
        words += symbols
        return cls(json.dumps({"parts_punctuation": parts, "words": words}, ensure_ascii=False, indent=0).encode())

    def __len__(self) -> int:
        return len(self._words)

    def locate(self, text: str) -> Tokens:
        spans: Offsets = []
        for start, end in _spans(text, self._parts_punctuation):
            # Its training text had punctuation apart, but what is typed later may not.
            parts = [] if text[start:end] in self._ids else running_words(text[start:end])
            is_known = parts and all(text[start + a : start + b] in self._ids for a, b in parts)
            spans += (
                [Span(start + a, start + b) for a, b in parts]
                if is_known and text[start:end] != "<unk>"
                else [Span(start, end)]
            )
        return Tokens(text, [self._ids.get(text[start:end], UNKNOWN) for start, end in spans], spans)

    def decode(self, ids: Iterable[int]) -> str:
        parts, last = [], "\n"
        for word in (self._words[id_] for id_ in ids if id_ >= UNKNOWN):
            is_tight = word in _CLOSING or last in _OPENING or any(map(UNSPACED_CHARACTER.match, (last, word)))
            parts.append(word if "\n" in (last, word) or (is_tight and self._parts_punctuation) else f" {word}")
            last = word
        return "".join(parts)

    def pieces(self, ids: Iterable[int]) -> list[str]:
        return [self._words[id_] for id_ in ids]


def _spans(text: str, parts_punctuation: bool) -> list[Span]:
    if not parts_punctuation:
        return [Span(*match.span()) for match in _SPACED_WORD.finditer(text)]
    return sorted([*running_words(text), *(Span(*match.span()) for match in re.finditer("\n", text))])
