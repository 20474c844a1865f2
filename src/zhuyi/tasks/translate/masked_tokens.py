"""Map the tokens of masked text, which has placeholders, back to the user's text, for traces and per-token scores."""

import difflib
from collections.abc import Mapping

import regex

from zhuyi.text.lexicon import CASED_WORD
from zhuyi.text.masking import CAPITALS, SYMBOL, MaskedSegment, Slot
from zhuyi.text.spans import Edit, Span, span_before_edits
from zhuyi.tokenization.base import Tokenizer, Tokens


def placeholder_texts(
    masked: MaskedSegment, spellings: Mapping[str, str] | None = None, is_source: bool = False
) -> dict[str, str]:
    """Map each placeholder, as the model sees it, to the text that it stands for.

    The model sees a placeholder's symbol, unless `spellings` maps the symbols to other strings.
    """
    if spellings is None:
        spellings = {symbol: symbol for symbol in masked.placeholders}
    texts = {CAPITALS: ""}
    for symbol, placeholder in masked.placeholders.items():
        if symbol not in spellings:
            continue
        if is_source and placeholder.slot is Slot.COPY:
            texts[spellings[symbol]] = ""  # In the source it follows its word instead of replacing it.
        elif not is_source and symbol in masked.terms:
            texts[spellings[symbol]] = masked.terms[symbol].targets[0]
        else:
            texts[spellings[symbol]] = placeholder.span.of(masked.segment.message)
    return texts


def with_original_offsets(tokens: Tokens, text: str, placeholder_texts: Mapping[str, str]) -> Tokens:
    """Return the tokens of a masked text with offsets into the unmasked `text`.

    `placeholder_texts` comes from the function of that name.
    """
    if tokens.text == text:
        return tokens
    unmasked, masking_edits = _unmask(tokens.text, placeholder_texts)
    # What still differs is small: layout, case, an access key, the separators of a number.
    other_edits = _edits_ignoring_case(text, unmasked)

    offsets: list[tuple[int, int]] = []
    for start, end in tokens.offsets:
        unmasked_span = span_before_edits(Span(start, end), masking_edits)
        span = span_before_edits(unmasked_span, other_edits)
        # A symbol that stands for no text marks the word before it, and so gets that word's span.
        if offsets and span.start == span.end and SYMBOL.fullmatch(tokens.text, start, end):
            _, previous_end = offsets[-1]
            earlier_words = list(CASED_WORD.finditer(text, 0, previous_end))
            if earlier_words:
                span = Span(*earlier_words[-1].span())
        offsets.append((span.start, span.end))
    return Tokens(text, tokens.ids, offsets)


def _unmask(masked_text: str, placeholder_texts: Mapping[str, str]) -> tuple[str, list[Edit]]:
    """Replace the placeholders with their texts. Also return the edits that would mask the result again."""
    unmasked = ""
    edits = []
    position = 0
    for match in regex.finditer(r"\L<placeholders>", masked_text, placeholders=list(placeholder_texts)):
        placeholder = match[0]
        original = placeholder_texts[placeholder]
        unmasked += masked_text[position : match.start()]
        edits.append(Edit(len(unmasked), len(unmasked) + len(original), placeholder))
        unmasked += original
        position = match.end()
    return unmasked + masked_text[position:], edits


def _edits_ignoring_case(old: str, new: str) -> list[Edit]:
    """Return the edits that turn `old` into `new`, apart from letter case."""
    # Lowercasing a whole string can change its length, which would shift the offsets.
    old_characters = [character.lower() for character in old]
    new_characters = [character.lower() for character in new]
    matcher = difflib.SequenceMatcher(None, old_characters, new_characters, autojunk=False)
    return [
        Edit(old_start, old_end, new[new_start:new_end])
        for operation, old_start, old_end, new_start, new_end in matcher.get_opcodes()
        if operation != "equal"
    ]


def token_labels(tokenizer: Tokenizer, tokens: Tokens) -> list[str]:
    """Return each token's piece, or for a placeholder the text that it stands for."""
    labels = []
    for piece, (start, end) in zip(tokenizer.pieces(tokens.ids), tokens.offsets, strict=True):
        labels.append(tokens.text[start:end] if SYMBOL.fullmatch(piece) else piece)
    return labels
