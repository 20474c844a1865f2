"""Checking a translation against its source: placeholders, numbers, stray syntax, quotes, names and repeats."""

from collections import Counter
from collections.abc import Collection, Mapping
from enum import Enum

import regex

from zhuyi.languages import Languages, has_own_script
from zhuyi.text import printf, skeleton
from zhuyi.text.kinds import Role
from zhuyi.text.masking import CLOSING, SYMBOL, MaskedSegment, Placeholder, Slot
from zhuyi.text.numbers import compare_numbers
from zhuyi.text.protected import ProtectedSpan, find_protected
from zhuyi.text.sentences import sentence_gaps
from zhuyi.text.spans import Edit, Span, apply_edits
from zhuyi.text.terms import missing_terms


class Fault(Enum):
    """What can be wrong with a translation, the most serious first. A value is the name of the flag, if it has one."""

    EMPTY = "empty"
    ADDED_TEXT = "text_added"
    COPY = "not_translated"
    LOOP = "loop"
    UNKNOWN_TOKEN = "unknown_output"
    NUMBER = "number_changed"
    CUT_OFF = "length_limit"
    TERM = "term_missing"
    PLACEHOLDER = "placeholder"
    SENTENCE = "sentence_missing"
    LOST_NAME = "lost_name"
    SYNTAX = "syntax"
    QUOTES = "quotes"
    MISSPELT_NAME = "misspelt_name"
    DOUBLED_WORD = "doubled_word"


QUOTES = "\"'“”„‘’‚«»‹›「」『』《》`"
REPEATED_WORD = regex.compile(r"(?i)\b(?<word>\p{L}{2,})(?: (?P=word)\b)+|(?<word>\p{Lo}{2,8}?)(?: ?(?P=word))+")
SHORT_INPUT_WORDS = 3
"""A model that was trained on sentences tends to pad an input up to this long by repeating a word."""

_STEM_LENGTH = 3
_MIN_COPIED_WORDS = 2
_MIN_COPIED_SHARE = 0.7
# People's translations of messages and everyday sentences are longer than this in under 0.1% of cases.
_MAX_LENGTH_RATIO, _LENGTH_MARGIN = 2.5, 15
_LETTERS_PER_SYLLABLE = 3
_SYLLABLE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]")
# Names are rightly copied, so only lower case counts. In a script without case, two letters stand for a word.
_ORDINARY_WORD = regex.compile(r"\b\p{Ll}{2,}\b|\p{Lo}{2}")
_EMPTY_QUOTES = regex.compile(r""" ?(?:""|''|“ ?”|„ ?“|‘ ?’|» ?«|« ?»|「」|\( ?\)|（ ?）)""")
_BRACKET_OR_QUOTE = regex.compile(r'[()（）\[\]"“”„«»「」]')
_WORD = regex.compile(r"\p{L}+")
_LONG_WORD = regex.compile(r"\p{L}{4,}")  # Shorter ones are often units or abbreviations.
_ASCII_WORD = regex.compile(r"(?<!\p{Latin})[A-Za-z]{2,}+(?!\p{Latin})")
_ACRONYM = regex.compile(r"(?<!\p{Latin})[A-Z]{2,}+(?!\p{Latin})")
_NON_LATIN_LETTER = regex.compile(r"(?V1)[\p{L}--\p{Latin}]")
_WORD_CHARACTER = regex.compile(rf"[\p{{L}}\p{{N}}{Slot.COPY.value}]")
_TAG_CONTENT = regex.compile(rf"[\p{{L}}\p{{N}}]|{SYMBOL.pattern}")
_NUMBER_BEFORE_SCALE_WORD = regex.compile(f"[{Slot.NUMBER.value}](?= ?[万亿億萬])")
_SYMBOLS_AFTER_LAST_STOP = regex.compile(rf"[.!?。！？]((?: ?[{Slot.TEXT.value}{Slot.NUMBER.value}])++)[.。]?$")
# The kinds of protected span that a program reads, and a quick test for whether a text may have one.
_SYNTAX_KINDS = ("printf", "placeholder", "variable", "tag", "element", "entity", "icu", "url", "link")
_MAY_BE_SYNTAX = regex.compile(r"[%{$<&\[]|://")
_SYMBOL_TO_SKELETON = str.maketrans(
    dict.fromkeys(Slot.TEXT.value + Slot.NUMBER.value + Slot.COPY.value, skeleton.WORD)
    | dict.fromkeys(Slot.OPEN.value, skeleton.OPEN)
    | dict.fromkeys(Slot.CLOSE.value, skeleton.CLOSE)
)


def find_faults(masked: MaskedSegment, output: str, languages: Languages, shown: Collection[str]) -> set[Fault]:
    """Check a masked translation. Only the placeholders whose symbols the model was `shown` are expected in it."""
    target_language = languages[1]
    faults = set()
    if not _WORD_CHARACTER.search(output) and not any(symbol in output for symbol in masked.terms):
        faults.add(Fault.EMPTY)
    if compare_numbers(_expose_scale_words(masked.text), _expose_scale_words(output), languages):
        faults.add(Fault.NUMBER)
    if missing_terms(masked, output, target_language):
        faults.add(Fault.TERM)
    if not has_placeholders(masked, output, shown):
        faults.add(Fault.PLACEHOLDER)
    if stray_syntax(masked, output, target_language):
        faults.add(Fault.SYNTAX)
    if unquoted_symbols(masked, output) or empty_quotes(masked, output) or _is_unbalanced(masked.text, output):
        faults.add(Fault.QUOTES)
    if invented_words(masked, output, target_language):
        faults.add(Fault.MISSPELT_NAME)
    if _has_doubled_word(masked.text, output) or _repeats_symbol(masked, output):
        faults.add(Fault.DOUBLED_WORD)
    return faults


def _expose_scale_words(masked_text: str) -> str:
    """Replace a number's symbol with a digit where a scale word follows, so that the scale word is compared too."""
    if masked_text.isascii():
        return masked_text
    return _NUMBER_BEFORE_SCALE_WORD.sub("1", masked_text)


def has_placeholders(masked: MaskedSegment, output: str, shown: Collection[str] | None = None) -> bool:
    """Return whether each required placeholder occurs once, with its nesting and order, and no pair of tags is empty.

    If `shown` is given, only the placeholders with those symbols are expected.
    """
    expected = masked.placeholders
    if shown is not None:
        expected = {symbol: placeholder for symbol, placeholder in expected.items() if symbol in shown}
    if trailing_symbols(masked, output):
        return False

    seen: set[str] = set()
    for symbol in SYMBOL.findall(output):
        placeholder = expected.get(symbol)
        if placeholder is None:
            return False
        if placeholder.slot is Slot.COPY:
            continue
        comes_too_early = placeholder.after in expected and placeholder.after not in seen
        if symbol in seen or comes_too_early:
            return False
        seen.add(symbol)
    required = [placeholder for placeholder in expected.values() if placeholder.slot is not Slot.COPY]
    return len(seen) == len(required) and (not seen or _is_well_nested(output, expected))


def _is_well_nested(output: str, placeholders: Mapping[str, Placeholder]) -> bool:
    """Return whether each symbol is within the same tags as in the source, and each pair of tags has content."""
    open_tags: list[regex.Match[str]] = []
    for match in SYMBOL.finditer(output):
        placeholder = placeholders[match[0]]
        innermost = open_tags[-1][0] if open_tags else None
        if placeholder.slot is Slot.CLOSE:
            if innermost is None or CLOSING[innermost] != placeholder.symbol:
                return False
            opening_tag = open_tags.pop()
            if not _TAG_CONTENT.search(output, opening_tag.end(), match.start()):
                return False
        elif placeholder.slot is not Slot.COPY:
            parent = placeholder.parent if placeholder.parent in placeholders else None
            if innermost != parent:
                return False
            if placeholder.slot is Slot.OPEN:
                open_tags.append(match)
    return True


def trailing_symbols(masked: MaskedSegment, output: str) -> str:
    """Return the symbols after the end of the output's last sentence, unless the source has some there too.

    The model had no place for them, and constrained decoding forced them in at the end.
    """
    if not masked.placeholders:
        return ""
    match = _SYMBOLS_AFTER_LAST_STOP.search(output)
    if match is None or _SYMBOLS_AFTER_LAST_STOP.search(masked.text):
        return ""
    return match[1].replace(" ", "")


def stray_syntax(masked: MaskedSegment, output: str, language: str | None) -> list[Span]:
    """Find what the model made up that a program would read as syntax: a format argument, a tag, a lone brace."""
    spans = []
    if _MAY_BE_SYNTAX.search(output):
        for item in find_protected(SYMBOL.sub(" ", output), language):
            text = item.span.of(output)
            if item.kind in _SYNTAX_KINDS and text not in masked.text and not SYMBOL.search(text):
                spans.append(item.span)
    for reserved in masked.segment.reserved:
        if reserved not in output or reserved in masked.text:
            continue
        for position, character in enumerate(output):
            if character == reserved and not any(start <= position < end for start, end in spans):
                spans.append(Span(position, position + 1))
    return sorted(spans)


def unquoted_symbols(masked: MaskedSegment, output: str) -> list[str]:
    """Find the symbols that are in quotation marks in the source, and not in the output."""

    def is_quoted(symbol: str, text: str) -> bool:
        return regex.search(rf"[{QUOTES}]\s?{symbol}\s?[{QUOTES}]", text) is not None

    symbols = [placeholder.symbol for placeholder in masked.required if placeholder.slot in (Slot.TEXT, Slot.NUMBER)]
    return [
        symbol
        for symbol in symbols
        if symbol in output and is_quoted(symbol, masked.text) and not is_quoted(symbol, output)
    ]


def empty_quotes(masked: MaskedSegment, output: str) -> list[Span]:
    """Find the empty quotation marks and brackets in the output, unless the source has some too."""
    spans = [Span(*match.span()) for match in _EMPTY_QUOTES.finditer(output)]
    if spans and _EMPTY_QUOTES.search(masked.text):
        return []
    return spans


def _is_unbalanced(source: str, output: str) -> bool:
    """Return whether the output has a bracket or a quotation mark with no partner, and the source has none."""
    return _has_unpaired_mark(output) and not _has_unpaired_mark(source)


def _has_unpaired_mark(text: str) -> bool:
    marks = _BRACKET_OR_QUOTE.findall(text)
    if not marks:
        return False
    counts = Counter(marks)
    if counts["("] + counts["（"] != counts[")"] + counts["）"] or counts["["] != counts["]"]:
        return True
    return sum(counts[mark] for mark in '"“”„«»「」') % 2 == 1


def invented_words(masked: MaskedSegment, output: str, language: str | None) -> list[Span]:
    """Find the Latin words that the source lacks, in a translation into another script."""
    if not _is_non_latin(output, language):
        return []
    source_words = {word.lower() for word in _ASCII_WORD.findall(masked.segment.text)}
    if not source_words:
        return []
    singulars = {word[:-1] for word in source_words if word.endswith("s") and not word.endswith("ss")}
    allowed = source_words | singulars
    return [Span(*match.span()) for match in _ASCII_WORD.finditer(output) if match[0].lower() not in allowed]


def _is_non_latin(output: str, language: str | None) -> bool:
    return has_own_script(language or "") or (not output.isascii() and _NON_LATIN_LETTER.search(output) is not None)


def absent_words(masked: MaskedSegment, output: str, language: str | None) -> list[Span]:
    """Find the source's capitalized Latin words that a translation lacks. They may be names.

    If both sides are in Latin script, only acronyms count, since many words are the same without being names.
    """
    segment = masked.segment
    is_non_latin = _is_non_latin(output, language)
    if masked.in_capitals or not (is_non_latin or _ACRONYM.search(segment.text)):
        return []
    present = {word.lower() for word in _ASCII_WORD.findall(output)}
    for symbol, placeholder in masked.placeholders.items():
        if symbol in output:
            present.add(placeholder.span.of(segment.message).lower())

    pattern = _ASCII_WORD if is_non_latin else _ACRONYM
    absent = []
    for word in pattern.finditer(segment.message, *segment.span):
        if word[0].islower() or word[0].lower() in present:
            continue
        if not any(item.span.start <= word.start() < item.span.end for item in segment.protected):
            absent.append(Span(*word.span()))
    return absent


def has_untranslated_word(masked: MaskedSegment, output: str, language: str | None) -> bool:
    """Return whether a translation keeps a word of the source that looks like neither a name nor a shared word.

    That is a rare word in lower case that the model copied, any word in lower case that a translation into another
    script has, or all the words of a phrase.
    """
    names = {word for term in masked.segment.terms if term.is_name for word in _LONG_WORD.findall(term.text)}
    for symbol, placeholder in masked.placeholders.items():
        word = placeholder.span.of(masked.segment.message)
        is_copied = placeholder.slot is Slot.COPY and symbol in output and word not in names
        if is_copied and word.islower() and _LONG_WORD.fullmatch(word):
            return True
    source_words = set(_LONG_WORD.findall(masked.text)) - names
    kept = {word for word in source_words if word in output}
    if kept and _is_non_latin(output, language) and any(word.islower() and word.isascii() for word in kept):
        return True
    return len(kept) > 1 and kept == source_words


def is_mostly_copied(source: str, output: str) -> bool:
    """Return whether an output keeps most of its source's ordinary words, and so is still in that language."""
    ordinary = set(_ORDINARY_WORD.findall(source, overlapped=True))
    if ordinary and source == output and " " in source:  # A short phrase, such as "Good morning".
        return True
    kept = ordinary.intersection(_ORDINARY_WORD.findall(output, overlapped=True))
    return len(kept) >= max(_MIN_COPIED_WORDS, _MIN_COPIED_SHARE * len(ordinary))


def lacks_script(output: str, language: str | None) -> bool:
    """Return whether an output has ordinary words, all in Latin letters, though its language has its own script."""
    if not has_own_script(language or "") or _NON_LATIN_LETTER.search(output):
        return False
    return len(_ORDINARY_WORD.findall(output)) >= _MIN_COPIED_WORDS


def is_far_longer(source: str, output: str) -> bool:
    """Return whether an output is too long to be only a translation, as a chat model's remarks on a word are."""
    return _length_in_letters(output) > _MAX_LENGTH_RATIO * _length_in_letters(source) + _LENGTH_MARGIN


def _length_in_letters(text: str) -> int:
    return len(text) + (_LETTERS_PER_SYLLABLE - 1) * len(_SYLLABLE.findall(text))


def _repeats_symbol(masked: MaskedSegment, output: str) -> bool:
    return any(output.count(symbol) > masked.text.count(symbol) for symbol in masked.placeholders)


def _has_doubled_word(source: str, output: str) -> bool:
    """Return whether the output repeats a word and the source does not. In a short one, "Dogs dog" counts too."""
    if REPEATED_WORD.search(output):
        return not REPEATED_WORD.search(source)
    if len(source.split()) > SHORT_INPUT_WORDS or _NON_LATIN_LETTER.search(source):
        return False
    source_stems = _stems(source)
    output_stems = _stems(output)
    return len(output_stems) > len(source_stems) and _has_duplicates(output_stems) and not _has_duplicates(source_stems)


def _stems(text: str) -> list[str]:
    return [word[:_STEM_LENGTH].lower() for word in _WORD.findall(text) if len(word) >= _STEM_LENGTH]


def _has_duplicates(items: list[str]) -> bool:
    return len(set(items)) < len(items)


def count_sentences(masked_text: str, language: str | None) -> int:
    """Count the sentences of a masked text."""
    text = masked_text.translate(_SYMBOL_TO_SKELETON)
    return 1 + len(list(sentence_gaps(text, Span(0, len(text)), language)))


def is_intact(source: str, output: str, languages: Languages) -> bool:
    """Return whether a finished, unmasked translation has the numbers, placeholders and tags of its source."""
    source_spans = find_protected(source, languages[0])
    output_spans = find_protected(output, languages[1])
    if _count_syntax(source, source_spans) != _count_syntax(output, output_spans):
        return False
    return not compare_numbers(_without_syntax(source, source_spans), _without_syntax(output, output_spans), languages)


def required_syntax(source: str, language: str | None) -> list[str]:
    """List the placeholders and tags that any translation of a text must have, as often as it must have them."""
    required = []
    for item in find_protected(source, language):
        if item.choice:  # Languages differ in their number of branches.
            required.append(item.span.of(source).partition(",")[0] + ",")
            in_branches = [required_syntax(branch.of(source), language) for branch in item.choice.branches]
            required += dict.fromkeys(text for branch in in_branches for text in branch)
        elif item.kind in _SYNTAX_KINDS:
            required.append(item.span.of(source))
    return required


def _without_syntax(text: str, protected: list[ProtectedSpan]) -> str:
    return apply_edits(text, [Edit(*item.span, " ") for item in protected if item.kind in _SYNTAX_KINDS])


def _count_syntax(text: str, protected: list[ProtectedSpan]) -> Counter[tuple[str, bool]]:
    """Count the spans that a program reads, by their text and whether they have a partner.

    A printf argument counts with its position, and an ICU choice without the text of its branches.
    """
    arguments = printf.numbered([item.span.of(text) for item in protected if item.kind == "printf"])
    counts = Counter((argument, False) for argument in arguments)
    for item in protected:
        if item.choice:
            deletions = [Edit(*branch.shifted(-item.span.start), "") for branch in item.choice.branches]
            counts[apply_edits(item.span.of(text), deletions), False] += 1
        elif item.kind in _SYNTAX_KINDS and item.kind != "printf":
            has_partner = item.role in (Role.OPEN, Role.CLOSE)
            counts[item.span.of(text), has_partner] += 1
    return counts
