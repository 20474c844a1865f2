"""Decoding a file: as UTF-8, or else in the encoding that chardet finds."""

import codecs
import itertools
import re
from collections.abc import Iterable, Iterator

from zhuyi.console import Notify, shortened
from zhuyi.errors import InputError

UNDECODABLE = "\udcff"
"""Stands for bytes that did not decode. As a lone surrogate it is never real text."""
_MARKING = "zhuyi-mark"
codecs.register_error(_MARKING, lambda error: (UNDECODABLE, error.end))
_SURROGATE = re.compile("[\ud800-\udfff]")


def is_undecodable(text: str) -> bool:
    return not text.isascii() and _SURROGATE.search(text) is not None


def printable(text: str) -> str:
    return _SURROGATE.sub("\ufffd", text)


def decode(chunks: Iterable[bytes], name: str, given: str | None, notify: Notify) -> Iterator[str]:
    """Decode the chunks of a file as they come. `given` is the user's encoding for files that are not Unicode."""
    if given:
        _check_encoding(given)
    chunks = iter(chunks)
    for chunk in chunks:
        if chunk.isascii() and b"\0" not in chunk:  # It tells nothing yet. UTF-16 has zero bytes.
            yield chunk.decode("ascii")
            continue
        encoding = "utf-8" if _is_utf8(chunk) else _detect(chunk, name, given, notify)
        try:
            yield from codecs.iterdecode(itertools.chain([chunk], chunks), encoding, _MARKING)
        except UnicodeError as error:
            raise InputError(f"{name} is not {encoding}: {error}.") from None


def _check_encoding(name: str) -> None:
    try:
        b"a".decode(name, _MARKING)
    except (LookupError, ValueError):
        raise InputError(f"Unknown encoding {name!r}. Try utf-8, gb18030, big5, shift_jis or cp1252.") from None


def _is_utf8(chunk: bytes) -> bool:
    """Whether it is UTF-8 but for a few damaged bytes, which must cost their lines and not the whole file."""
    text, _ = codecs.utf_8_decode(chunk, _MARKING)
    damaged = text.count(UNDECODABLE)
    decoded = len(text) - len(text.encode("ascii", "ignore")) - damaged
    if decoded >= 2 * (damaged + text.count("\0")):
        return True
    # English text has few characters to count. In another encoding, though, hardly a line would decode whole.
    lines = [line for line in text.split("\n") if not line.isascii()]
    return "\0" not in text and 2 * sum(UNDECODABLE in line for line in lines) <= len(lines)


def _detect(chunk: bytes, name: str, given: str | None, notify: Notify) -> str:
    import chardet  # Most files never need it, and it takes a tenth of a second.

    # chardet weighs only the start of its input, so it gets no lines of plain ASCII, but for an XML declaration.
    first, *others = chunk.split(b"\n")
    sample = chunk if b"\0" in chunk else b"\n".join([first, *(line for line in others if not line.isascii())])
    found = chardet.detect(sample, prefer_superset=True, compat_names=False)
    encoding = found["encoding"]
    if encoding and encoding.startswith("utf"):
        return encoding
    if given:
        return given
    if encoding is None:
        raise InputError(f"{name} is a binary file ({found['mime_type']}), not text.")
    shown = next((line for line in [first, *others] if not line.isascii()), first).decode(encoding, "replace")
    notify(f"{name} is not UTF-8: reading it as {encoding}, as in {shortened(shown)!r}. --encoding overrides that.")
    return encoding
