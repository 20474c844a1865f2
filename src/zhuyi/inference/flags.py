"""What can be wrong with one line's result. A flag goes into its record, and into a warning."""

import functools
import re
import statistics
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable

import regex

from zhuyi.errors import warn
from zhuyi.languages import language_of_text
from zhuyi.storage.manifest import SourceProfile
from zhuyi.text.lexicon import CACHED_WORDS
from zhuyi.tokenization.base import Tokenizer

FLAGS = {
    "undecodable": "is not valid text in the input's encoding (see --encoding); the bad bytes were left out",
    "unreadable": "names a file that cannot be read",
    "no_speech": "is silence or a steady noise, so it gave no words",
    "passed_over": "has sound that gave no words, such as music or very noisy speech; --json gives its times",
    "written_again": "has a stretch whose text went round in circles, and was written again with repeats forbidden",
    "unfamiliar": "looks unlike the training text: another language or script?",
    "unseen_characters": "has characters that the model never saw",
    "unknown_words": "has words that the model's vocabulary lacks: half of them or more",
    "in_pieces": "is longer than the model knows, and was taken in pieces",
    "start_unread": "is longer than the model's context, which saw only its end",
    "no_mask": "has no [MASK], which is how a gap is written for every model",
    "no_tree": "is no bracketed tree, and was taken as a balanced one, which the model reads badly",
    "broken_tree": "has brackets that do not match, so its words were taken as a balanced tree",
    "word_as_label": "has a word after an opening bracket, which was passed over as a label; write (_ word)",
    "unknown_tag": "begins with a language tag that the model lacks",
    "placed_by_guess": "has a placeholder, tag, address or symbol whose place in the output is a guess",
    "empty": "gave an empty output",
    "unknown_output": "gave an output with a gap, where the model has no token for what it meant to write",
    "number_changed": "gave an output whose numbers differ from its own",
    "sentence_missing": "has several sentences, and the output seems to lack one (leave out --no-split)",
    "loop": "gave an output that repeats itself (see --no-repeat)",
    "length_limit": "gave an output that reached the length limit (see --max-tokens)",
    "context_full": "gave an output that stopped early, at the end of the model's context",
}
_LOOP = re.compile(r"(\S.{0,59}?)(?:\s*\1){3}")
_LETTERS = regex.compile(r"[\p{L}\p{M}\p{N}]+")
_MOST_WARNINGS = 10


def loops(text: str) -> bool:
    """Whether some stretch with a letter stands four times in a row."""
    return any(
        len(match[0]) >= 8 or not match[0].isascii()
        for match in _LOOP.finditer(text)
        if any(map(str.isalpha, match[1]))
    )


class Alphabet:
    """The characters that a model has seen: those of its training text if that is known, else of its tokenizer."""

    def __init__(self, profile: SourceProfile | None, tokenizer: Tokenizer) -> None:
        self._has: Callable[[str], bool] = functools.cache(functools.partial(_is_spelt, tokenizer))
        if profile:
            self._has = frozenset(profile.alphabet).__contains__

    def __contains__(self, character: object) -> bool:
        return self._has(str(character))


def _is_spelt(tokenizer: Tokenizer, character: str) -> bool:
    """Whether a character survives the tokenizer. One that normalises its input turns ² into 2, and ™ into TM."""
    tokens = tokenizer.encode(character)
    if tokenizer.unknown in tokens:
        return False
    return unicodedata.category(character)[0] not in "SN" or tokenizer.decode(tokens).strip() == character


class Familiarity:
    """Tells whether a text is like the sources that a model was trained on."""

    def __init__(self, profile: SourceProfile | None, tokenizer: Tokenizer) -> None:
        self.alphabet, self._tokenizer = Alphabet(profile, tokenizer), tokenizer
        self._encode_word = functools.lru_cache(CACHED_WORDS)(tokenizer.encode)
        self._usual_density = profile.tokens_per_char if profile else None
        self._has_own_script = bool(profile and language_of_text(profile.alphabet)) and not tokenizer.spaced

    def flags(self, text: str) -> list[str]:
        letters = "".join(_LETTERS.findall(text))
        unseen = sum(count for letter, count in Counter(letters).items() if letter not in self.alphabet)
        if not any(map(str.isalpha, letters)):  # Such a line is copied.
            return []
        if unseen >= max(3, 0.2 * len(letters)) or unseen == len(letters) > 0 or self._has_foreign_words(text):
            return ["unfamiliar"]
        if self._usual_density and self._tokenizer.unknown is not None and not unseen:
            ids, offsets = (tokens := self._tokenizer.locate(text)).ids, tokens.offsets
            words = [id_ for id_, (start, _) in zip(ids, offsets, strict=True) if text[start].isalpha()]
            return ["unknown_words"] * (2 * words.count(self._tokenizer.unknown) >= len(words) > 0)
        return ["unseen_characters"] if unseen else []

    def _has_foreign_words(self, text: str) -> bool:
        words = [word for word in text.rstrip(".?!").split()[:100] if word.isalpha()]
        if len(words) < 3 or self._usual_density is None:
            return False
        if self._has_own_script:
            return all(map(str.isascii, filter(str.isalpha, text)))
        # Another language's words fall apart into short tokens. So do names, but those do not move the median.
        density = statistics.median(len(self._encode_word(word)) / (len(word) + 1) for word in words)
        return density > self._usual_density * (1.6 + 2 / len(words))


class FlagReport:
    """Warns as flagged lines come, and after ten warnings of a kind only counts them."""

    def __init__(self, wanted: Container[str], noun: str = "line") -> None:
        self._wanted, self._noun = wanted, noun
        self._warnings: dict[str, int] = defaultdict(int)
        self._unreported: dict[str, int] = defaultdict(int)

    def add(self, flagged: Iterable[tuple[int | str, list[str]]]) -> None:
        """Each is a line's number, or a file's name."""
        lines = defaultdict(list)
        for line, flags in flagged:
            for flag in flags:
                if flag in self._wanted:
                    lines[flag].append(line)
        for flag, numbers in lines.items():
            self._warnings[flag] += 1
            if self._warnings[flag] > _MOST_WARNINGS:
                self._unreported[flag] += len(numbers)
                continue
            listed = ", ".join(map(str, numbers[:8])) + (f" and {len(numbers) - 8:,} more" if numbers[8:] else "")
            several, one = (f"{self._noun}s ", f"{self._noun.title()} ") if isinstance(numbers[0], int) else ("", "")
            warn(f"{f'Each of {several}' if numbers[1:] else one}{listed} {FLAGS[flag]} [{flag}]")

    def close(self) -> None:
        for flag, count in self._unreported.items():
            warn(f"Each of {count:,} further lines {FLAGS[flag]} [{flag}]; --json shows which.")
