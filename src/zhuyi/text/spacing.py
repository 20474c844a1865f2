"""The spaces around the placeholders of a masked translation."""

import regex

from zhuyi.text.masking import SYMBOL, Masked, Placeholder, Slot
from zhuyi.text.spans import Edit, apply_edits

_OPENING, _CLOSING = f"[{Slot.OPEN.value}]", f"[{Slot.CLOSE.value}]"
_SPACE_AFTER_OPENING = regex.compile(rf"(?<outer> *)(?<symbols>{_OPENING}(?: *{_OPENING})*) +")
_SPACE_BEFORE_CLOSING = regex.compile(rf" +(?<symbols>{_CLOSING}(?: *{_CLOSING})*) *")
_JOINED_WORDS = regex.compile(rf"(?<=\p{{Ll}}{_CLOSING}*)(?={_OPENING}+\p{{Lu}})|(?<=\p{{Ll}}{_CLOSING}+)(?=\p{{Lu}})")
_SPACED_LETTER = regex.compile(r"[\p{Latin}\p{Greek}\p{Cyrillic}\d]")
_RUNS_ON = ("url", "mail", "path", "variable", "option")  # Kinds that would take in a letter of any script.


def mend_spaces(masked: Masked, output: str) -> str:
    """Keep spaces outside pairs, and keep a copied span from running into the word beside it."""
    if not masked.placeholders:
        return output
    output = _SPACE_AFTER_OPENING.sub(_space_before, output)
    output = _SPACE_BEFORE_CLOSING.sub(_space_after, output)
    output = _JOINED_WORDS.sub(" ", output)
    edits = []
    for match in SYMBOL.finditer(output):
        placeholder = masked.placeholders[match[0]]
        if placeholder.slot not in (Slot.OPEN, Slot.CLOSE):
            edits += _spaces_around(placeholder, masked, output, match.start())
    return apply_edits(output, edits).strip()


def _space_before(match: regex.Match[str]) -> str:
    symbols, before = match["symbols"].replace(" ", ""), match.string[match.start() - 1 : match.start()]
    needs_space = match["outer"] or before in (",", ";") or _SPACED_LETTER.match(before)
    return f" {symbols}" if needs_space else symbols


def _space_after(match: regex.Match[str]) -> str:
    symbols, after = match["symbols"].replace(" ", ""), match.string[match.end() : match.end() + 1]
    return symbols if after in ".,;:!?)]”’" else f"{symbols} "


def _spaces_around(placeholder: Placeholder, masked: Masked, output: str, place: int) -> list[Edit]:
    """Set a span apart from a letter or digit, unless it touched one in the source too, as in `%dpx`."""
    message, (start, end), edits = masked.segment.message, placeholder.span, []
    runs_on = bool(placeholder.protected) and placeholder.protected[-1].kind in _RUNS_ON
    before, after = output[place - 1 : place], output[place + 1 : place + 2]
    if following := masked.placeholders.get(after):
        after = message[following.span.start]

    touches_before = _SPACED_LETTER.match(before) and (message[start].isalnum() or runs_on)
    if touches_before and not message[start - 1 : start].isalnum():
        edits.append(Edit(place, place, " "))
    if placeholder.slot is Slot.NUMBER and not following and not after.isdecimal():
        # A number may take a suffix, as in "44th". One with a scale word will end in one such as 万.
        if (
            placeholder.protected[-1].numeral
            and message[end - 1].isalpha()
            and regex.match(r" \p{Lo}", output, pos=place + 1)
        ):
            edits.append(Edit(place + 1, place + 2, ""))
        return edits
    touches_after = after.isalnum() if runs_on else _SPACED_LETTER.match(after) and message[end - 1].isalnum()
    if touches_after and not message[end : end + 1].isalnum():
        edits.append(Edit(place + 1, place + 1, " "))
    return edits
