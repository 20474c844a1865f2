"""Repairing the faults of a masked translation that need no model: numbers, stray syntax, quotes and names."""

import difflib
from collections.abc import Sequence

import regex

from zhuyi.languages import Languages
from zhuyi.text import casing, checks
from zhuyi.text.masking import SYMBOL, MaskedSegment, Slot, without_symbols
from zhuyi.text.numbers import compare_numbers, localize
from zhuyi.text.numerals import Numeral
from zhuyi.text.spans import Edit, Span, apply_edits

_REPEATED_SYMBOL = regex.compile(rf"({SYMBOL.pattern})(?: ?\1)+")
_LOOP_REPEATS = 4  # A word that is repeated this often shows that the model has failed, which must stay visible.


def repair_text(masked: MaskedSegment, output: str, languages: Languages) -> str:
    """Repair the faults that the source shows how to repair. Missing placeholders are left to `projection`."""
    target_language = languages[1]
    output = without_symbols(output, kept=masked.placeholders)
    output = _delete(output, checks.stray_syntax(masked, output, target_language))
    output = _repair_numbers(masked, output, languages)
    output = _repair_quotes(masked, output)
    output = _repair_names(masked, output, target_language)
    output = _REPEATED_SYMBOL.sub(r"\1", output)
    if len(masked.text.split()) <= checks.SHORT_INPUT_WORDS and not checks.REPEATED_WORD.search(masked.text):
        output = checks.REPEATED_WORD.sub(_without_repeats, output)
    return regex.sub("  +", " ", output).strip()


def repair_first_letter(masked: MaskedSegment, output: str, language: str | None) -> str:
    """Begin with a capital if the source does. The model may have read the source's first word in lowercase."""
    if masked.segment.text[0].isupper() and output[:1].islower():
        return casing.upper(output[0], language) + output[1:]
    return output


def _delete(text: str, spans: Sequence[Span]) -> str:
    return apply_edits(text, [Edit(*span, "") for span in spans])


def _without_repeats(match: regex.Match[str]) -> str:
    is_loop = len(match[0]) >= _LOOP_REPEATS * len(match["word"])
    return match[0] if is_loop else match["word"]


def _repair_numbers(masked: MaskedSegment, output: str, languages: Languages) -> str:
    """Replace each wrong number with the missing one that is most like it, and delete numbers that were made up."""
    missing, extra, _ = compare_numbers(masked.text, output, languages)
    has_number_placeholder = any(placeholder.slot is Slot.NUMBER for placeholder in masked.required)
    edits = []
    for wrong in extra:
        if missing:
            right = _most_similar(wrong.digits.of(output), missing, masked.text)
            missing.remove(right)
            span = wrong.digits if wrong.scale == right.scale else wrong.span
            edits.append(Edit(*span, localize(masked.text, right, languages)))
        elif has_number_placeholder:
            edits.append(Edit(*wrong.span, ""))
    return apply_edits(output, edits)


def _most_similar(digits: str, numerals: Sequence[Numeral], text: str) -> Numeral:
    """Return the numeral of `text` whose digits are most like these."""
    return max(numerals, key=lambda numeral: difflib.SequenceMatcher(None, numeral.digits.of(text), digits).ratio())


def _repair_quotes(masked: MaskedSegment, output: str) -> str:
    """Put placeholders back within their quotation marks: the model's, if it left a pair empty, or the source's."""
    empty_spans = checks.empty_quotes(masked, output)
    empty_pairs = [span.of(output).replace(" ", "") for span in empty_spans]
    model_quotes = [(pair[0], pair[-1]) for pair in empty_pairs if pair[-1] in checks.QUOTES]
    output = _delete(output, empty_spans)
    for symbol in checks.unquoted_symbols(masked, output):
        if regex.search(rf"[{checks.QUOTES}]{symbol}|{symbol}[{checks.QUOTES}]", output):
            continue  # It begins or ends a longer quotation.
        quoted_in_source = regex.search(rf"(\S)\s?{symbol}\s?(\S)", masked.text)
        assert quoted_in_source is not None
        opening, closing = model_quotes[0] if model_quotes else quoted_in_source.groups()
        output = output.replace(symbol, opening + symbol + closing)
    return output


def _repair_names(masked: MaskedSegment, output: str, language: str | None) -> str:
    """Replace a word that the model tried to copy, and misspelt, with the source's."""
    source_words = regex.findall("[A-Za-z]{3,}", masked.segment.free_text)
    edits = []
    for span in checks.invented_words(masked, output, language):
        if similar := difflib.get_close_matches(span.of(output), source_words, n=1):
            edits.append(Edit(*span, similar[0]))
    return apply_edits(output, edits)
