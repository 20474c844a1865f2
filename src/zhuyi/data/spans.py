"""The parts of a text that must come through a translation as they are."""

import re
import unicodedata
from collections.abc import Container
from typing import NamedTuple

from zhuyi.config.languages import UNSPACED_CHARACTER

_END = r"""(?<![.,;:!?)\]'"])"""
_VERBATIM = re.compile(
    "|".join(
        [
            rf"(?:https?://|ftp://|www\.)[!#-;=?-~À-ɏ]+{_END}",
            r"(?<![\wÀ-ɏ.+-])[\wÀ-ɏ.+-]{1,64}@[\wÀ-ɏ-]+(?:\.[\wÀ-ɏ-]+)+",
            r"\{\{[^{}]{0,80}\}\}|[$%#]?\{[^{}\s]{0,80}\}",
            r"(?<!\d)%(?:\d+\$|\(\w+\))?[-+#0]?\d*(?:\.\d+)?l{0,2}[sdifxu@](?![A-Za-z])|(?<!\d)%\d\b",
            r"</?[A-Za-z][\w:-]*(?:\s[^<>]{0,300})?/?>",
        ]
    ),
    re.ASCII,
)
_JOINERS = "\u200d\ufe0e\ufe0f\u20e3"  # They bind the parts of an emoji.


class Span(NamedTuple):
    start: int
    end: int


def verbatim_spans(text: str, alphabet: Container[str]) -> list[Span]:
    """Addresses, placeholders, tags, and runs of symbols that are not in the `alphabet` of training."""
    spans = [Span(*match.span()) for match in _VERBATIM.finditer(text)]
    foreign = {character for character in set(text) if character not in alphabet and _is_symbol(character)}
    if foreign:
        symbols = re.escape("".join(foreign))
        masked = _VERBATIM.sub(lambda match: " " * len(match[0]), text)
        pattern = f"(?:[0-9#*](?=\ufe0f?\u20e3))?[{symbols}][{symbols}{_JOINERS}]*"
        spans += [Span(*match.span()) for match in re.finditer(pattern, masked)]
    return sorted(spans)


def _is_symbol(character: str) -> bool:
    # An emoji newer than Python's tables is unassigned there.
    is_tag = "\U000e0020" <= character <= "\U000e007f"
    return (
        unicodedata.category(character) in ("So", "Sk", "Sc", "Sm", "No", "Cn", "Co")
        or character in _JOINERS[1:]
        or is_tag
    )


def without(text: str, spans: list[Span]) -> tuple[str, list[int]]:
    """The text with the spans taken out, and where in that each of them stood."""
    rest, places, last = "", [], 0
    for span in [*spans, Span(len(text), len(text))]:
        part = text[last : span.start]
        if last and (not rest or rest.endswith(" ")):
            # The spaces around the span go with it before punctuation, and in a script that has none.
            unspaced = UNSPACED_CHARACTER.match(rest.rstrip()[-1:]) and UNSPACED_CHARACTER.match(part.lstrip())
            rest = rest.rstrip() if unspaced or part[:1] in tuple(".,;:!?") else rest
            part = part.lstrip()
        rest += part
        places.append(len(rest.rstrip()))
        last = span.end
    return rest.rstrip(), places[:-1]
