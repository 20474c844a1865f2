"""Repairing the spaces around the placeholders of a masked translation."""

import regex

from zhuyi.text.masking import SYMBOL, MaskedSegment, Placeholder, Slot
from zhuyi.text.spans import Edit, apply_edits

_OPENING = f"[{Slot.OPEN.value}]"
_CLOSING = f"[{Slot.CLOSE.value}]"
_SPACE_AFTER_OPENING = regex.compile(rf"(?<outer> *)(?<symbols>{_OPENING}(?: *{_OPENING})*) +")
_SPACE_BEFORE_CLOSING = regex.compile(rf" +(?<symbols>{_CLOSING}(?: *{_CLOSING})*) *")
# A lowercase letter and a capital with only tags between them.
_JOINED_WORDS = regex.compile(rf"(?<=\p{{Ll}}{_CLOSING}*)(?={_OPENING}+\p{{Lu}})|(?<=\p{{Ll}}{_CLOSING}+)(?=\p{{Lu}})")
_ALPHANUMERIC = regex.compile(r"[\p{Latin}\p{Greek}\p{Cyrillic}\d]")  # Of the scripts that have spaces.
_SPACE_BEFORE_UNCASED_LETTER = regex.compile(r" \p{Lo}")
_OPEN_ENDED_KINDS = ("url", "mail", "path", "variable", "option")  # An adjacent letter would become a part of them.


def repair_spaces(masked: MaskedSegment, output: str) -> str:
    """Move spaces from inside tags to outside, and keep a copied span from running into the word beside it."""
    if not masked.placeholders:
        return output
    output = _SPACE_AFTER_OPENING.sub(_move_space_before_tags, output)
    output = _SPACE_BEFORE_CLOSING.sub(_move_space_after_tags, output)
    output = _JOINED_WORDS.sub(" ", output)
    edits = []
    for match in SYMBOL.finditer(output):
        placeholder = masked.placeholders[match[0]]
        if placeholder.slot in (Slot.OPEN, Slot.CLOSE):
            continue
        position = match.start()
        if _needs_space_before(placeholder, masked.segment.message, output[position - 1 : position]):
            edits.append(Edit(position, position, " "))
        if edit := _edit_after(placeholder, masked, output, match.end()):
            edits.append(edit)
    return apply_edits(output, edits).strip()


def _move_space_before_tags(match: regex.Match[str]) -> str:
    symbols = match["symbols"].replace(" ", "")
    before = match.string[match.start() - 1 : match.start()]
    needs_space = match["outer"] or before in (",", ";") or _ALPHANUMERIC.match(before)
    return f" {symbols}" if needs_space else symbols


def _move_space_after_tags(match: regex.Match[str]) -> str:
    symbols = match["symbols"].replace(" ", "")
    after = match.string[match.end() : match.end() + 1]
    return symbols if after in ".,;:!?)]”’" else f"{symbols} "


def _is_open_ended(placeholder: Placeholder) -> bool:
    return bool(placeholder.protected) and placeholder.protected[-1].kind in _OPEN_ENDED_KINDS


def _needs_space_before(placeholder: Placeholder, message: str, previous_character: str) -> bool:
    """Return whether a span would join the letter or digit before it, and did not in the source."""
    start = placeholder.span.start
    if not _ALPHANUMERIC.match(previous_character) or message[start - 1 : start].isalnum():
        return False
    return message[start].isalnum() or _is_open_ended(placeholder)


def _edit_after(placeholder: Placeholder, masked: MaskedSegment, output: str, position: int) -> Edit | None:
    """Return the edit, if any, that the space needs at `position`, which is just after a placeholder's symbol."""
    message = masked.segment.message
    end = placeholder.span.end
    next_character = output[position : position + 1]
    next_placeholder = masked.placeholders.get(next_character)
    if next_placeholder:
        next_character = message[next_placeholder.span.start]

    if placeholder.slot is Slot.NUMBER and not next_placeholder and not next_character.isdecimal():
        # A number may take a suffix, as in "44th". A scale word becomes one such as 万, which takes no space.
        has_scale_word = placeholder.protected[-1].numeral and message[end - 1].isalpha()
        if has_scale_word and _SPACE_BEFORE_UNCASED_LETTER.match(output, position):
            return Edit(position, position + 1, "")
        return None

    if _is_open_ended(placeholder):
        would_join = next_character.isalnum()
    else:
        would_join = bool(_ALPHANUMERIC.match(next_character)) and message[end - 1].isalnum()
    joined_in_source = message[end : end + 1].isalnum()  # As in `%dpx`.
    return Edit(position, position, " ") if would_join and not joined_in_source else None
