"""Glossary terms in a translation: finding out which it has, and writing them in place of their placeholders."""

import functools
import unicodedata
from collections.abc import Sequence

import regex

from zhuyi.languages import UNSPACED_CHARACTER, is_spaced
from zhuyi.text import casing
from zhuyi.text.glossary import CAPITALIZES_NOUNS, Term, has_inner_capital
from zhuyi.text.masking import SYMBOL, MaskedSegment, Slot
from zhuyi.text.spans import Edit, apply_edits

_LETTER = r"[\p{Latin}\p{Greek}\p{Cyrillic}\p{M}]"  # Of the scripts in which a space ends a word.
_IS_LETTER = regex.compile(_LETTER)
_ENDING = rf"{_LETTER}{{0,3}}"  # As in "Ordner-n" and "файл-ами".
_MIN_INFLECTED_LETTERS = 4  # A shorter word is too often the beginning of an unrelated one.
_MIN_INFIX_LETTERS = 5  # A shorter word counts only at either end of a compound.
_COMPOUNDING_LANGUAGES = ("de", "nl", "af", "sv", "da", "no", "nb", "nn", "is", "fi", "et", "hu")
# In these languages an ending takes the place of a word's last vowels, as in "папка" and "папку".
_VOWEL_CHANGING_LANGUAGES = ("ru", "uk", "be", "bg", "mk", "sr", "hr", "bs", "sl", "cs", "sk", "pl", "it", "ro", "sv")
_LAST_VOWELS = regex.compile(r"[aeiouyáéíýăаеёийоуыьэюяії]{1,2}$")
_GERMAN_ADJECTIVE_ENDING = regex.compile(r"(?<=e)[mnrs]$")
_CACHED_PATTERNS = 10_000
_USED = "\0"  # Takes the place of a target that has been counted.
_OPENING_PUNCTUATION = "\"'“„‘«»‹›([¿¡ " + Slot.OPEN.value


def used_targets(terms: Sequence[Term], output: str, language: str | None) -> list[str | None]:
    """Return the target that a translation has for each term, or None. One occurrence serves only one term."""
    output = unicodedata.normalize("NFC", output)
    used: list[str | None] = [None] * len(terms)
    candidates = [(index, target) for index, term in enumerate(terms) for target in term.targets]
    # The longest first, so that "Dateisystem" is not spent on "Datei".
    for index, target in sorted(candidates, key=lambda candidate: -len(candidate[1])):
        if used[index]:
            continue
        if match := _target_pattern(target, language, terms[index].is_name).search(output):
            used[index] = target
            output = apply_edits(output, [Edit(*match.span("target"), _USED)])
    return used


@functools.lru_cache(_CACHED_PATTERNS)
def _target_pattern(target: str, language: str | None, is_name: bool) -> regex.Pattern[str]:
    """Return a pattern for a target with any ending, or as a part of a compound. A name keeps its capitals."""
    *first_words, last_word = unicodedata.normalize("NFC", target).split()
    stems = [_stem(word, language, is_last=False) + _ending(word) for word in first_words]
    body = r"\s+".join([*stems, _stem(last_word, language, is_last=True)])
    if has_inner_capital(target) or (is_name and target[0].isupper()):
        body = f"{body}|{regex.escape(casing.upper(target, language))}"
    else:
        body = f"(?fi:{body})"

    start = rf"(?<!{_LETTER}|\d)" if _is_spaced_character(target[0]) else ""
    end = rf"{_ending(last_word)}(?!{_LETTER}|\d)" if _is_spaced_character(target[-1]) else ""
    if language in _COMPOUNDING_LANGUAGES and len(target) >= _MIN_INFLECTED_LETTERS and target[-1].isalpha():
        if len(target) >= _MIN_INFIX_LETTERS:
            return regex.compile(f"(?<target>{body})")
        return regex.compile(f"{start}(?<target>{body})|(?<target>{body}){end}")
    return regex.compile(f"{start}(?<target>{body}){end}")


def _stem(word: str, language: str | None, is_last: bool) -> str:
    """Return a pattern for the part of a word that all of its forms have."""
    stem = word
    if language in _VOWEL_CHANGING_LANGUAGES:
        stem = _LAST_VOWELS.sub("", word)
    elif language == "de" and not is_last:
        stem = _GERMAN_ADJECTIVE_ENDING.sub("", word)
    return regex.escape(stem if len(stem) >= _MIN_INFLECTED_LETTERS else word).replace("'", "['’]")


def _ending(word: str) -> str:
    if not _IS_LETTER.match(word[-1]):
        return ""
    return _ENDING if len(word) >= _MIN_INFLECTED_LETTERS else "s?"


def _is_spaced_character(character: str) -> bool:
    return character.isdecimal() or _IS_LETTER.match(character) is not None


def missing_terms(masked: MaskedSegment, output: str, language: str | None) -> list[Term]:
    """Return the terms that a masked translation lacks. One with a placeholder will be put in, so it is not missing."""
    terms = masked.segment.unprotected_terms
    if not terms:
        return []
    used = used_targets(terms, with_copied_words(masked, output), language)
    return [term for term, target in zip(terms, used, strict=True) if target is None]


def with_copied_words(masked: MaskedSegment, output: str) -> str:
    """Return the words of a masked translation. Code and markup stay out, since a target in them does not count."""

    def replacement(match: regex.Match[str]) -> str:
        placeholder = masked.placeholders.get(match[0])
        if placeholder and (placeholder.slot is Slot.COPY or placeholder.protected[0].kind == "word"):
            return placeholder.span.of(masked.segment.message)
        return _USED

    return SYMBOL.sub(replacement, output)


def spelling(term: Term, language: str | None) -> str:
    """Return a term's preferred target in the letter case that the source calls for, within a sentence."""
    target = term.targets[0]
    source = term.entry.source
    if casing.is_in_capitals(term.text) and not source.isupper():
        return casing.upper(target, language)
    was_capitalized_by_habit = source[0].isupper() and term.text[0].islower()
    if was_capitalized_by_habit and language not in CAPITALIZES_NOUNS and not has_inner_capital(target):
        return casing.lower(target, language)
    return target


def insert_terms(masked: MaskedSegment, output: str, language: str | None) -> str:
    """Replace the placeholder of each term with its target, and with the spaces that the target's script needs."""
    for symbol, term in masked.terms.items():
        before, found, after = output.partition(symbol)
        if not found:
            continue
        text = spelling(term, language)
        begins_sentence = not before.strip(_OPENING_PUNCTUATION) and not masked.segment.text[0].islower()
        if begins_sentence and not term.is_name and not has_inner_capital(text):
            text = casing.upper(text[0], language) + text[1:]
        output = _join(_join(before, text, language), after, language, may_be_ending=True)
    return output


def _join(left: str, right: str, language: str | None, may_be_ending: bool = False) -> str:
    """Join two parts of a translation, with a space between two words, and none between two Chinese characters."""
    last = left.rstrip(" ")[-1:]
    first = right.lstrip(" ")[:1]
    if not is_spaced(language) and UNSPACED_CHARACTER.match(last) and UNSPACED_CHARACTER.match(first):
        return left.rstrip(" ") + right.lstrip(" ")
    would_join = _is_spaced_character(left[-1:]) and _is_spaced_character(right[:1])
    if would_join and not (may_be_ending and first.islower()):
        return f"{left} {right}"
    return left + right
