"""Mending the faults of a masked translation that need no model: numbers, stray syntax, quotes and names."""

import difflib

import regex

from zhuyi.languages import Languages
from zhuyi.text import casing, checks
from zhuyi.text.masking import SYMBOL, Masked, Slot, without_symbols
from zhuyi.text.numbers import compare_numbers, localize
from zhuyi.text.spans import Edit, apply_edits


def mend_text(masked: Masked, output: str, languages: Languages) -> str:
    """Put right what the source leaves no doubt about. Missing placeholders are left to `projection`."""
    output = without_symbols(output, masked.placeholders)
    output = apply_edits(output, [Edit(*span, "") for span in checks.stray_syntax(masked, output, languages[1])])
    output = _mend_numbers(masked, output, languages)
    output = _mend_quotes(masked, output)
    output = _mend_names(masked, output, languages[1])
    output = regex.sub(rf"({SYMBOL.pattern})(?: ?\1)+", r"\1", output)
    if len(masked.text.split()) <= checks.SHORT_INPUT and not checks.DOUBLED.search(masked.text):
        output = checks.DOUBLED.sub(_said_once, output)
    return regex.sub("  +", " ", output).strip()


def _said_once(match: regex.Match[str]) -> str:
    """A longer run is a loop. The model has failed then, and that must stay visible."""
    return match["word"] if len(match[0]) < 4 * len(match["word"]) else match[0]


def _mend_numbers(masked: Masked, output: str, languages: Languages) -> str:
    """Replace each wrong number with the missing one that is most like it, and drop digits that were made up."""
    missing, extra, _ = compare_numbers(masked.text, output, languages)
    edits = []
    for numeral in extra:
        written = numeral.digits.of(output)
        if missing:
            best = max(
                missing, key=lambda it: difflib.SequenceMatcher(None, it.digits.of(masked.text), written).ratio()
            )
            missing.remove(best)
            keeps_scale = numeral.scale == best.scale
            edits.append(
                Edit(*(numeral.digits if keeps_scale else numeral.span), localize(masked.text, best, languages))
            )
        elif any(it.slot is Slot.NUMBER for it in masked.required):
            edits.append(Edit(*numeral.span, ""))
    return apply_edits(output, edits)


def _mend_quotes(masked: Masked, output: str) -> str:
    """Put a placeholder back within its quotation marks, in the model's style if it wrote a pair."""
    strays = checks.stray_quotes(masked, output)
    styles = [span.of(output).replace(" ", "") for span in strays if span.of(output)[-1] in checks.QUOTES]
    output = apply_edits(output, [Edit(*span, "") for span in strays])
    for symbol in checks.unquoted(masked, output):
        in_source = regex.search(rf"(\S)\s?{symbol}\s?(\S)", masked.text)
        assert in_source is not None
        opening, closing = (styles[0][0], styles[0][-1]) if styles else in_source.groups()
        # One that stands in a longer quotation, or at its edge, has its marks.
        if not regex.search(rf"[{checks.QUOTES}]{symbol}|{symbol}[{checks.QUOTES}]", output):
            output = output.replace(symbol, opening + symbol + closing)
    return output


def _mend_names(masked: Masked, output: str, language: str | None) -> str:
    """Replace a word that the model tried to copy, and misspelt, with the source's."""
    words, edits = regex.findall("[A-Za-z]{3,}", masked.segment.free_text), []
    for span in checks.invented_words(masked, output, language):
        if close := difflib.get_close_matches(span.of(output), words, n=1):
            edits.append(Edit(*span, close[0]))
    return apply_edits(output, edits)


def mend_first_letter(masked: Masked, output: str, language: str | None) -> str:
    """Begin with a capital if the source does. The model may have read its first word in small letters."""
    if masked.segment.text[0].isupper() and output[:1].islower():
        return casing.upper(output[0], language) + output[1:]
    return output
