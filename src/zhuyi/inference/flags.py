"""Flags, which say what may be wrong with one input or its result. Each goes into the record and into a warning."""

import functools
import re
import statistics
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Sequence

import regex

from zhuyi.errors import warn
from zhuyi.languages import language_of_text
from zhuyi.storage.manifest import SourceProfile
from zhuyi.text.lexicon import CACHED_WORDS
from zhuyi.tokenization.base import Tokenizer

FLAGS = {
    "undecodable": "is not valid text in the input's encoding (see --encoding); the bad bytes were left out",
    "unreadable": "cannot be read: it is a broken row of a table, or names an image or a recording that does not open",
    "too_long": "is a pair that is too long to be scored",
    "empty_side": "is a pair with an empty side, which gets no score",
    "no_speech": "is silence or a steady noise, so it gave no words",
    "passed_over": "has sound that gave no words, such as music or very noisy speech; --json gives its times",
    "written_again": "has a part whose transcript repeated itself, and was decoded again with repeats forbidden",
    "unfamiliar": "looks unlike the training text: another language or script?",
    "unseen_characters": "has characters that the model never saw",
    "unknown_words": "has words that the model's vocabulary lacks: half of them or more",
    "in_pieces": "is longer than the model can read at once, and was processed in pieces",
    "start_unread": "is longer than the model's context, which saw only its end",
    "no_mask": "has no [MASK], which marks the token to predict for every model",
    "no_tree": "is no bracketed tree, and was taken as a balanced one, which the model reads badly",
    "broken_tree": "has brackets that do not match, so its words were taken as a balanced tree",
    "word_as_label": "has a word after an opening bracket, which was skipped as a label; write (_ word)",
    "unknown_tag": "begins with a language tag that the model lacks",
    "placed_by_guess": "has a placeholder, tag, address or symbol whose place in the output is a guess",
    "same_as_near_match": "gave the translation that the memory has for another source",
    "ambiguous_match": "has several translations in the memory, and got the commonest",
    "empty": "gave an empty output",
    "text_added": "gave an output that is far too long to be only a translation",
    "not_translated": "gave an output that is mostly still in the source language",
    "unknown_output": "gave an output with a gap, where the model generated its unknown token",
    "number_changed": "gave an output whose numbers differ from its own",
    "term_missing": "gave an output that lacks a term of the glossary",
    "sentence_missing": "has several sentences, and the output seems to lack one (leave out --no-split)",
    "loop": "gave an output that repeats itself (see --no-repeat)",
    "length_limit": "gave an output that reached the length limit (see --max-tokens)",
    "context_full": "gave an output that stopped early, at the end of the model's context",
}
"""Each flag's message, which follows a subject such as "Line 3"."""

_REPETITION = re.compile(r"(\S.{0,59}?)(?:\s*\1){3}")  # Up to 60 characters, four times in a row.
_MIN_ASCII_REPETITION = 8  # In characters, so that one letter four times is no loop.
_ALPHANUMERIC = regex.compile(r"[\p{L}\p{M}\p{N}]+")

# A text is unfamiliar if both this many and this share of its letters and digits are unseen.
_MIN_UNSEEN_COUNT = 3
_MIN_UNSEEN_SHARE = 0.2
# It is also unfamiliar if its words split into this many times more tokens than the training text did. The margin,
# divided by the number of words, is added to the ratio, so that a short text needs stronger evidence.
_FOREIGN_TOKEN_RATIO = 1.6
_FOREIGN_TOKEN_MARGIN = 2
_MIN_WORDS_TO_JUDGE = 3
_MAX_WORDS_TO_JUDGE = 100

_MAX_WARNINGS_PER_FLAG = 10
_MAX_INPUTS_LISTED = 8


def loops(text: str) -> bool:
    """Return whether a text is stuck in a loop: some part with a letter in it occurs four times in a row."""
    if not _may_repeat(text):
        return False
    for match in _REPETITION.finditer(text):
        repetition, unit = match.group(0, 1)
        is_long_enough = len(repetition) >= _MIN_ASCII_REPETITION or not repetition.isascii()
        if is_long_enough and any(map(str.isalpha, unit)):
            return True
    return False


def _may_repeat(text: str) -> bool:
    """Rule out most texts far faster than the pattern can, by the trigrams of the text without its spaces.

    A part that occurs four times in a row has a trigram three times, or twice if it is a single character.
    """
    compact = "".join(text.split())
    trigrams = Counter(zip(compact, compact[1:], compact[2:], strict=False))
    return any(count >= 3 or (count == 2 and len(set(trigram)) == 1) for trigram, count in trigrams.items())


class Alphabet:
    """The characters that a model has seen: those of its training text if that is known, else of its tokenizer."""

    def __init__(self, profile: SourceProfile | None, tokenizer: Tokenizer) -> None:
        self._profile = profile
        self._tokenizer = tokenizer
        self._contains: Callable[[str], bool]
        if profile:
            self._contains = frozenset(profile.alphabet).__contains__
        else:
            self._contains = functools.cache(functools.partial(_survives_tokenizing, tokenizer))

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Pickle it without the cache."""
        return type(self), (self._profile, self._tokenizer)

    def __contains__(self, character: object) -> bool:
        return self._contains(str(character))


def _survives_tokenizing(tokenizer: Tokenizer, character: str) -> bool:
    """Return whether a tokenizer can encode a character, and gives it back unchanged if it is a symbol or number."""
    tokens = tokenizer.encode(character)
    if tokenizer.unknown in tokens:
        return False
    if unicodedata.category(character).startswith(("S", "N")):  # Normalization turns ² into 2, and ™ into TM.
        return tokenizer.decode(tokens).strip() == character
    return True


class Familiarity:
    """Flags text that is unlike a model's training data, such as another language or script."""

    def __init__(self, profile: SourceProfile | None, tokenizer: Tokenizer) -> None:
        self.alphabet = Alphabet(profile, tokenizer)
        self._profile = profile
        self._tokenizer = tokenizer
        self._encode_word = functools.lru_cache(CACHED_WORDS)(tokenizer.encode)
        self._tokens_per_char = profile.tokens_per_char if profile else None
        self._has_unspaced_script = bool(profile and language_of_text(profile.alphabet)) and not tokenizer.spaced

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Pickle it without the cache."""
        return type(self), (self._profile, self._tokenizer)

    def flags(self, text: str) -> list[str]:
        """Return at most one of `unfamiliar`, `unseen_characters` and `unknown_words`."""
        characters = "".join(_ALPHANUMERIC.findall(text))
        if not any(map(str.isalpha, characters)):  # Such a line is copied.
            return []
        unseen = sum(count for character, count in Counter(characters).items() if character not in self.alphabet)
        many_unseen = unseen >= max(_MIN_UNSEEN_COUNT, _MIN_UNSEEN_SHARE * len(characters))
        if many_unseen or unseen == len(characters) or self._has_foreign_words(text):
            return ["unfamiliar"]
        if unseen:
            return ["unseen_characters"]
        if self._has_mostly_unknown_words(text):
            return ["unknown_words"]
        return []

    def _has_foreign_words(self, text: str) -> bool:
        words = [word for word in text.rstrip(".?!").split()[:_MAX_WORDS_TO_JUDGE] if word.isalpha()]
        if len(words) < _MIN_WORDS_TO_JUDGE or self._tokens_per_char is None:
            return False
        if self._has_unspaced_script:
            return all(character.isascii() for character in text if character.isalpha())
        # Another language's words split into short tokens. So do names, but those do not move the median.
        tokens_per_char = statistics.median(len(self._encode_word(word)) / (len(word) + 1) for word in words)
        return tokens_per_char > self._tokens_per_char * (_FOREIGN_TOKEN_RATIO + _FOREIGN_TOKEN_MARGIN / len(words))

    def _has_mostly_unknown_words(self, text: str) -> bool:
        """Return whether half of a text's words or more are out of the vocabulary of a model trained from scratch."""
        if not self._tokens_per_char or self._tokenizer.unknown is None:
            return False
        tokens = self._tokenizer.tokenize(text)
        words = [token for token, (start, _) in zip(tokens.ids, tokens.offsets, strict=True) if text[start].isalpha()]
        return bool(words) and 2 * words.count(self._tokenizer.unknown) >= len(words)


class FlagReport:
    """Warns of flagged inputs as they come. After ten warnings of one flag it only counts, until `close`."""

    def __init__(self, reported_flags: Container[str], noun: str = "line") -> None:
        self._reported_flags = reported_flags
        self._noun = noun
        self._warning_counts: Counter[str] = Counter()
        self._suppressed_inputs: Counter[str] = Counter()

    def add(self, flagged: Iterable[tuple[int | str, list[str]]]) -> None:
        """Warn once for each flag in a block of inputs. An input is a line's number or a file's name."""
        inputs_by_flag = defaultdict(list)
        for name, flags in flagged:
            for flag in flags:
                if flag in self._reported_flags:
                    inputs_by_flag[flag].append(name)
        for flag, inputs in inputs_by_flag.items():
            self._warning_counts[flag] += 1
            if self._warning_counts[flag] > _MAX_WARNINGS_PER_FLAG:
                self._suppressed_inputs[flag] += len(inputs)
            else:
                warn(f"{self._subject(inputs)} {FLAGS[flag]} [{flag}]")

    def close(self) -> None:
        """Warn of the inputs that were only counted."""
        for flag, count in self._suppressed_inputs.items():
            warn(f"Each of {count:,} further lines {FLAGS[flag]} [{flag}]; --json shows which.")

    def _subject(self, inputs: Sequence[int | str]) -> str:
        """Name the inputs at the start of a warning, as in "Line 3", "Each of lines 3, 4" or "a.wav"."""
        names = ", ".join(map(str, inputs[:_MAX_INPUTS_LISTED]))
        if len(inputs) > _MAX_INPUTS_LISTED:
            names += f" and {len(inputs) - _MAX_INPUTS_LISTED:,} more"
        are_numbers = isinstance(inputs[0], int)
        if len(inputs) == 1:
            return f"{self._noun.title()} {names}" if are_numbers else names
        return f"Each of {self._noun}s {names}" if are_numbers else f"Each of {names}"
