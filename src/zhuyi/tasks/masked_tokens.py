"""Showing the tokens of masked text as the user's own text, in traces and in scores by token."""

import difflib
from collections.abc import Mapping

import regex

from zhuyi.data.tokenizer import Tokenizer, Tokens
from zhuyi.text.lexicon import CASED_WORD
from zhuyi.text.masking import CAPITALS, SYMBOL, Masked, Slot
from zhuyi.text.spans import Edit, Span, span_before_edits


def originals(masked: Masked, spellings: Mapping[str, str] | None = None, is_source: bool = False) -> dict[str, str]:
    """Map what the model reads for each placeholder, by default its symbol, to the text that it stands for."""
    found = {CAPITALS: ""}
    for symbol, placeholder in masked.placeholders.items():
        if spellings is None or symbol in spellings:
            is_repeat = is_source and placeholder.slot is Slot.COPY  # There the word itself comes before it.
            found[spellings[symbol] if spellings else symbol] = (
                "" if is_repeat else placeholder.span.of(masked.segment.message)
            )
    return found


def relocated(tokens: Tokens, text: str, replaced: Mapping[str, str]) -> Tokens:
    """Give the tokens of a masked text their offsets in `text`. `replaced` is from `originals`."""
    if tokens.text == text:
        return tokens
    expanded, masking, position = "", [], 0
    for match in regex.finditer(r"\L<masks>", tokens.text, masks=list(replaced)):
        expanded += tokens.text[position : match.start()]
        masking.append(Edit(len(expanded), len(expanded) + len(replaced[match[0]]), match[0]))
        expanded, position = expanded + replaced[match[0]], match.end()
    expanded += tokens.text[position:]
    # What still differs is small: layout, case, an access key, the separators of a number.
    matcher = difflib.SequenceMatcher(None, [*map(str.lower, text)], [*map(str.lower, expanded)], autojunk=False)
    others = [Edit(a, b, expanded[c:d]) for change, a, b, c, d in matcher.get_opcodes() if change != "equal"]

    offsets: list[tuple[int, int]] = []
    for start, end in tokens.offsets:
        span = span_before_edits(span_before_edits(Span(start, end), masking), others)
        if span.start == span.end and offsets and SYMBOL.fullmatch(tokens.text, start, end):
            words = [word.span() for word in CASED_WORD.finditer(text, 0, offsets[-1][1])]
            span = Span(*words[-1]) if words else span
        offsets.append((span.start, span.end))
    return Tokens(text, tokens.ids, offsets)


def token_labels(tokenizer: Tokenizer, tokens: Tokens) -> list[str]:
    """The tokens' names; for a placeholder, the text that it stands for."""
    pieces = zip(tokenizer.pieces(tokens.ids), tokens.offsets, strict=True)
    return [tokens.text[start:end] if SYMBOL.fullmatch(piece) else piece for piece, (start, end) in pieces]
