"""Verifying a translation against its source."""

from collections import Counter
from collections.abc import Collection
from enum import Enum

import regex

from zhuyi.languages import Languages, has_own_script
from zhuyi.text import printf, skeleton
from zhuyi.text.kinds import Role
from zhuyi.text.masking import CLOSING, SYMBOL, Masked, Placeholder, Slot
from zhuyi.text.numbers import compare_numbers
from zhuyi.text.protected import Protected, find_protected
from zhuyi.text.sentences import sentence_gaps
from zhuyi.text.spans import Edit, Span, apply_edits


class Fault(Enum):
    """What can be wrong with a translation, the gravest first."""

    EMPTY = "empty"
    LOOP = "loop"
    UNKNOWN_TOKEN = "unknown_output"
    NUMBER = "number_changed"
    CUT_OFF = "length_limit"
    PLACEHOLDER = "placeholder"
    SENTENCE = "sentence_missing"
    LOST_NAME = "lost_name"
    SYNTAX = "syntax"
    QUOTES = "quotes"
    MISSPELT_NAME = "misspelt_name"
    DOUBLED_WORD = "doubled_word"


QUOTES = "\"'“”„‘’‚«»‹›「」『』《》`"
EMPTY_QUOTES = regex.compile(r""" ?(?:""|''|“ ?”|„ ?“|‘ ?’|» ?«|« ?»|「」|\( ?\)|（ ?）)""")
DOUBLED = regex.compile(r"(?i)\b(?<word>\p{L}{2,})(?: (?P=word)\b)+|(?<word>\p{Lo}{2,8}?)(?: ?(?P=word))+")
_PAIRED_MARK = regex.compile(r'[()（）\[\]"“”„«»「」]')
_WORD = regex.compile(r"\p{L}+")
_ASCII_WORD = regex.compile(r"(?<!\p{Latin})[A-Za-z]{2,}+(?!\p{Latin})")
_ACRONYM = regex.compile(r"(?<!\p{Latin})[A-Z]{2,}+(?!\p{Latin})")
_OTHER_SCRIPT = regex.compile(r"(?V1)[\p{L}--\p{Latin}]")
_SYNTAX_KINDS = ("printf", "placeholder", "variable", "tag", "element", "entity", "icu", "url", "link")
_AFTER_LAST_STOP = regex.compile(rf"[.!?。！？]((?: ?[{Slot.TEXT.value}{Slot.NUMBER.value}])++)[.。]?$")
_MAY_BE_SYNTAX = regex.compile(r"[%{$<&\[]|://")
_SKELETON = {ord(symbol): skeleton.WORD for symbol in Slot.TEXT.value + Slot.NUMBER.value + Slot.COPY.value}
_SKELETON |= {ord(symbol): skeleton.OPEN for symbol in Slot.OPEN.value}
_SKELETON |= {ord(symbol): skeleton.CLOSE for symbol in Slot.CLOSE.value}
SHORT_INPUT = 3  # Words.


def find_faults(masked: Masked, output: str, languages: Languages, shown: Collection[str]) -> set[Fault]:
    """Check a masked translation. Only those placeholders that the model was `shown` are expected in it."""
    found = {
        Fault.EMPTY: not regex.search(rf"[\p{{L}}\p{{N}}{Slot.COPY.value}]", output),
        Fault.NUMBER: bool(compare_numbers(_with_digits(masked.text), _with_digits(output), languages)),
        Fault.PLACEHOLDER: not has_placeholders(masked, output, shown),
        Fault.SYNTAX: bool(stray_syntax(masked, output, languages[1])),
        Fault.QUOTES: bool(
            unquoted(masked, output) or stray_quotes(masked, output) or _is_unbalanced(masked.text, output)
        ),
        Fault.MISSPELT_NAME: bool(invented_words(masked, output, languages[1])),
        Fault.DOUBLED_WORD: _has_doubled_word(masked.text, output) or _copies_too_often(masked, output),
    }
    return {fault for fault, is_so in found.items() if is_so}


def _with_digits(text: str) -> str:
    """Put a number in the place of each number's placeholder, where a scale word follows that could change it."""
    return regex.sub(f"[{Slot.NUMBER.value}](?= ?[万亿億萬])", "1", text) if not text.isascii() else text


def has_placeholders(masked: Masked, output: str, shown: Collection[str] | None = None) -> bool:
    """Whether each placeholder comes once, in its pair and its order, and no pair is empty."""
    expected: dict[str, Placeholder] = {
        symbol: it for symbol, it in masked.placeholders.items() if shown is None or symbol in shown
    }
    if stranded(masked, output):
        return False
    seen: set[str] = set()
    opened: list[tuple[str, int]] = []
    for match in SYMBOL.finditer(output):
        placeholder = expected.get(match[0])
        if placeholder is None:
            return False
        if placeholder.slot is Slot.COPY:
            continue
        if match[0] in seen or (placeholder.after in expected and placeholder.after not in seen):
            return False
        seen.add(match[0])
        if placeholder.slot is Slot.CLOSE:
            if not opened or CLOSING[opened[-1][0]] != match[0]:
                return False
            if not regex.search(rf"[\p{{L}}\p{{N}}]|{SYMBOL.pattern}", output[opened.pop()[1] : match.start()]):
                return False
        elif (opened[-1][0] if opened else None) != (placeholder.parent if placeholder.parent in expected else None):
            return False
        if placeholder.slot is Slot.OPEN:
            opened.append((match[0], match.end()))
    return len(seen) == sum(it.slot is not Slot.COPY for it in expected.values())


def stranded(masked: Masked, output: str) -> str:
    """The placeholders that follow the output's last stop, and not the source's. Search had to force those in."""
    if not masked.placeholders or not (match := _AFTER_LAST_STOP.search(output)):
        return ""
    return "" if _AFTER_LAST_STOP.search(masked.text) else match[1].replace(" ", "")


def stray_syntax(masked: Masked, output: str, language: str | None) -> list[Span]:
    """Find what the model made up that a program would read as syntax: a format argument, a tag, a lone brace."""
    spans = []
    if _MAY_BE_SYNTAX.search(output):
        plain = SYMBOL.sub(" ", output)
        found = (item.span for item in find_protected(plain, language) if item.kind in _SYNTAX_KINDS)
        spans = [span for span in found if span.of(output) not in masked.text and not SYMBOL.search(span.of(output))]
    for character in masked.segment.reserved:
        if character in output and character not in masked.text:
            places = (place for place, other in enumerate(output) if other == character)
            spans += [Span(place, place + 1) for place in places if not any(a <= place < b for a, b in spans)]
    return sorted(spans)


def unquoted(masked: Masked, output: str) -> list[str]:
    """Find the placeholders that stand in quotation marks in the source, and not in the output."""

    def is_quoted(symbol: str, text: str) -> bool:
        return regex.search(rf"[{QUOTES}]\s?{symbol}\s?[{QUOTES}]", text) is not None

    symbols = (it.symbol for it in masked.required if it.slot in (Slot.TEXT, Slot.NUMBER) and it.symbol in output)
    return [symbol for symbol in symbols if is_quoted(symbol, masked.text) and not is_quoted(symbol, output)]


def stray_quotes(masked: Masked, output: str) -> list[Span]:
    """Find quotation marks and brackets that have lost their content."""
    spans = [Span(*match.span()) for match in EMPTY_QUOTES.finditer(output)]
    return spans if spans and not EMPTY_QUOTES.search(masked.text) else []


def _is_unbalanced(source: str, output: str) -> bool:
    """Whether the output has a bracket or a quotation mark with no partner, and the source has none."""

    def has_lone_mark(text: str) -> bool:
        marks = Counter(_PAIRED_MARK.findall(text))
        quotes = sum(marks[mark] for mark in '"“”„«»「」')
        return marks["("] + marks["（"] != marks[")"] + marks["）"] or marks["["] != marks["]"] or quotes % 2 == 1

    return _PAIRED_MARK.search(output) is not None and has_lone_mark(output) and not has_lone_mark(source)


def invented_words(masked: Masked, output: str, language: str | None) -> list[Span]:
    """In a translation into another script, find the Latin words that the source lacks."""
    if not _is_in_other_script(output, language):
        return []
    known = {word.lower() for word in _ASCII_WORD.findall(masked.segment.text)}
    if not known:
        return []
    known |= {word[:-1] for word in known if word.endswith("s") and not word.endswith("ss")}  # Plurals.
    return [Span(*match.span()) for match in _ASCII_WORD.finditer(output) if match[0].lower() not in known]


def _is_in_other_script(output: str, language: str | None) -> bool:
    """Whether it is in another script than Latin."""
    return has_own_script(language or "") or (not output.isascii() and _OTHER_SCRIPT.search(output) is not None)


def absent_words(masked: Masked, output: str, language: str | None) -> list[Span]:
    """Find the Latin words with a capital that a translation lacks. They may be names.

    Within one script a word is often the same in both languages without being a name, so there only acronyms count.
    """
    segment, crosses_scripts = masked.segment, _is_in_other_script(output, language)
    if masked.in_capitals or not (crosses_scripts or _ACRONYM.search(segment.text)):
        return []
    present = {word.lower() for word in _ASCII_WORD.findall(output)}
    present |= {it.span.of(segment.message).lower() for it in masked.placeholders.values() if it.symbol in output}
    words = (_ASCII_WORD if crosses_scripts else _ACRONYM).finditer(segment.message, *segment.span)
    spans = (Span(*word.span()) for word in words if not word[0].islower() and word[0].lower() not in present)
    return [span for span in spans if not any(it.span.start <= span.start < it.span.end for it in segment.protected)]


def _copies_too_often(masked: Masked, output: str) -> bool:
    return any(output.count(symbol) > masked.text.count(symbol) for symbol in masked.placeholders)


def _has_doubled_word(source: str, output: str) -> bool:
    if DOUBLED.search(output):
        return not DOUBLED.search(source)
    if len(source.split()) > SHORT_INPUT or _OTHER_SCRIPT.search(source):
        return False
    # A model that has learnt from sentences pads a single word by saying it again: "Dogs dog."
    source_stems, stems = ([it[:3].lower() for it in _WORD.findall(text) if len(it) > 2] for text in (source, output))
    return len(stems) > len(source_stems) == len(set(source_stems)) and len(set(stems)) < len(stems)


def count_sentences(masked_text: str, language: str | None) -> int:
    text = masked_text.translate(_SKELETON)
    return 1 + sum(1 for _ in sentence_gaps(text, Span(0, len(text)), language))


def is_intact(source: str, output: str, languages: Languages) -> bool:
    """Whether a finished translation has the numbers, placeholders and tags of its source."""
    in_source, in_output = find_protected(source, languages[0]), find_protected(output, languages[1])
    if _syntax_of(source, in_source) != _syntax_of(output, in_output):
        return False
    texts = []
    for text, found in ((source, in_source), (output, in_output)):
        texts.append(apply_edits(text, [Edit(*item.span, " ") for item in found if item.kind in _SYNTAX_KINDS]))
    return not compare_numbers(texts[0], texts[1], languages)


def _syntax_of(text: str, found: list[Protected]) -> Counter[tuple[str, bool]]:
    """Each format argument with its position, and each other placeholder or tag with whether it has its partner."""
    arguments = printf.numbered([item.span.of(text) for item in found if item.kind == "printf"])
    counts = Counter((argument, False) for argument in arguments)
    for item in found:
        if item.choice:
            blanks = [Edit(*branch.shifted(-item.span.start), "") for branch in item.choice.branches]
            counts[apply_edits(item.span.of(text), blanks), False] += 1
        elif item.kind in _SYNTAX_KINDS and item.kind != "printf":
            counts[item.span.of(text), item.role in (Role.OPEN, Role.CLOSE)] += 1
    return counts
