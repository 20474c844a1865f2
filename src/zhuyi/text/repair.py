"""Mending the faults of a masked translation that need no model: numbers, stray syntax, quotes, names and spaces."""

import difflib

import regex

from zhuyi.config.languages import Languages
from zhuyi.text import checks
from zhuyi.text.masking import SYMBOL, Masked, Slot, without_symbols
from zhuyi.text.numbers import compare_numbers, localize
from zhuyi.text.spans import Edit, apply_edits

_OPENING, _CLOSING = f"[{Slot.OPEN.value}]", f"[{Slot.CLOSE.value}]"
_SPACED_LETTER = regex.compile(r"[\p{Latin}\p{Greek}\p{Cyrillic}\d]")
_RUNS_ON = ("url", "mail", "path", "variable", "option")  # Kinds that would take in a letter of any script.


def mend_text(masked: Masked, output: str, languages: Languages) -> str:
    """Put right what the source leaves no doubt about. Missing placeholders are left to `projection`."""
    output = without_symbols(output, masked.placeholders)
    output = apply_edits(output, [Edit(*span, "") for span in checks.stray_syntax(masked, output, languages[1])])
    output = _mend_numbers(masked, output, languages)
    output = _mend_quotes(masked, output)
    output = _mend_names(masked, output, languages[1])
    if len(masked.text.split()) <= checks.SHORT_INPUT and not checks.DOUBLED.search(masked.text):
        output = checks.DOUBLED.sub(r"\g<word>", output)
    return regex.sub("  +", " ", output).strip()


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
        opening, closing = styles[0] if styles else in_source.groups()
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


def mend_spaces(masked: Masked, output: str) -> str:
    """Keep spaces outside pairs, and keep a copied span from running into the word beside it."""
    if not masked.placeholders:
        return output
    output = regex.sub(rf" *({_OPENING}(?: *{_OPENING})*) +", lambda it: _outside(it, output), output)
    output = regex.sub(rf" +({_CLOSING}(?: *{_CLOSING})*) *", lambda it: _outside(it, output), output)
    output = regex.sub(
        rf"(?<=[\p{{Ll}}\p{{Lu}}]{_CLOSING}+)(?={_OPENING}*[\p{{Lu}}])|(?<=\p{{Ll}})(?={_OPENING}+\p{{Lu}})",
        " ",
        output,
    )
    message, edits = masked.segment.message, []

    def edge(place: int, side: int) -> str:
        """The character that will stand at a place: the first or the last of a placeholder's text."""
        character = output[place : place + 1] if place >= 0 else ""
        return masked.placeholders[character].span.of(message)[side] if character in masked.placeholders else character

    for match in SYMBOL.finditer(output):
        placeholder = masked.placeholders[match[0]]
        if placeholder.slot in (Slot.OPEN, Slot.CLOSE):
            continue
        (start, end), place = placeholder.span, match.start()
        runs_on = bool(placeholder.protected) and placeholder.protected[-1].kind in _RUNS_ON
        before, after = edge(place - 1, -1), edge(place + 1, 0)
        is_first = not SYMBOL.match(output[place - 1 : place])  # Else the one before has seen to the space.
        if is_first and _SPACED_LETTER.match(before) and not message[start - 1 : start].isalnum():
            if message[start].isalnum() or runs_on:
                edits.append(Edit(place, place, " "))
        if (
            placeholder.slot is Slot.NUMBER
            and message[end - 1].isalpha()
            and regex.match(r" \p{Lo}", output[place + 1 : place + 3])
        ):
            edits.append(Edit(place + 1, place + 2, ""))  # It will end in a scale word, such as 万.
        takes_suffix = placeholder.slot is Slot.NUMBER and after.isalpha()  # As in "44th".
        if (_SPACED_LETTER.match(after) or (runs_on and after.isalpha())) and not takes_suffix:
            if message[end - 1].isalnum() or runs_on:
                if not message[end : end + 1].isalnum():
                    edits.append(Edit(place + 1, place + 1, " "))
    return apply_edits(output, edits).strip()


def _outside(match: regex.Match[str], output: str) -> str:
    """Move the space within the ends of some pairs to their outer side, unless punctuation is there."""
    symbols = match[1].replace(" ", "")
    if symbols[0] in Slot.OPEN.value:
        return symbols if output[match.start() - 1 : match.start()] in "([“‘" else f" {symbols}"
    return symbols if output[match.end() : match.end() + 1] in ".,;:!?)]”’" else f"{symbols} "
