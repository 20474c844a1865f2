"""Decoding a file: as UTF-8, or else in the encoding that chardet finds."""

import codecs
import itertools
import re
from collections.abc import Iterable, Iterator

from zhuyi.console import Notify, shortened
from zhuyi.errors import InputError

UNDECODABLE = "\udcff"
"""The marker that replaces bytes that do not decode. It is a lone surrogate, which real text never has."""
_ERROR_HANDLER = "zhuyi-mark"
codecs.register_error(_ERROR_HANDLER, lambda error: (UNDECODABLE, error.end))
_SURROGATE = re.compile("[\ud800-\udfff]")


def is_undecodable(text: str) -> bool:
    """Whether a text came from bytes that did not decode."""
    return not text.isascii() and _SURROGATE.search(text) is not None


def printable(text: str) -> str:
    """Replace the markers of undecodable bytes with U+FFFD, so that the text can be printed."""
    return _SURROGATE.sub("\ufffd", text)


def decode(chunks: Iterable[bytes], name: str, given: str | None, notify: Notify) -> Iterator[str]:
    """Decode the chunks of a file as they come. `given` is the user's encoding for files that are not Unicode."""
    if given:
        _check_encoding(given)
    chunks = iter(chunks)
    for chunk in chunks:
        if chunk.isascii() and b"\0" not in chunk:  # ASCII fits most encodings. UTF-16 has zero bytes.
            yield chunk.decode("ascii")
            continue
        encoding = "utf-8" if _is_utf8(chunk) else _detect_encoding(chunk, name, given, notify)
        try:
            yield from codecs.iterdecode(itertools.chain([chunk], chunks), encoding, _ERROR_HANDLER)
        except UnicodeError as error:
            raise InputError(f"{name} is not {encoding}: {error}.") from None


def _check_encoding(name: str) -> None:
    try:
        b"a".decode(name, _ERROR_HANDLER)
    except (LookupError, ValueError):
        raise InputError(f"Unknown encoding {name!r}. Try utf-8, gb18030, big5, shift_jis or cp1252.") from None


def _is_utf8(chunk: bytes) -> bool:
    """Whether a chunk is UTF-8, allowing for a few damaged bytes. Those drop their lines, not the whole file."""
    text, _ = codecs.utf_8_decode(chunk, _ERROR_HANDLER)
    errors = text.count(UNDECODABLE)
    valid_non_ascii = len(text) - len(text.encode("ascii", "ignore")) - errors
    if valid_non_ascii >= 2 * (errors + text.count("\0")):
        return True
    if "\0" in text:
        return False
    # English has few characters outside ASCII, so count lines: in another encoding, hardly one would decode.
    non_ascii_lines = [line for line in text.split("\n") if not line.isascii()]
    damaged_lines = sum(1 for line in non_ascii_lines if UNDECODABLE in line)
    return damaged_lines <= len(non_ascii_lines) / 2


def _detect_encoding(chunk: bytes, name: str, given: str | None, notify: Notify) -> str:
    """Return the encoding of a chunk that is not UTF-8: a Unicode one, else the user's, else chardet's guess."""
    import chardet  # Most files never need it, and it takes a tenth of a second.

    # chardet looks only at the start of its input, so ASCII lines are left out. The first may declare the encoding.
    lines = chunk.split(b"\n")
    sample = chunk if b"\0" in chunk else b"\n".join([lines[0], *(line for line in lines[1:] if not line.isascii())])
    detected = chardet.detect(sample, prefer_superset=True, compat_names=False)
    encoding = detected["encoding"]
    if encoding and encoding.startswith("utf"):
        return encoding
    if given:
        return given
    if encoding is None:
        raise InputError(f"{name} is a binary file ({detected['mime_type']}), not text.")
    shown = next((line for line in lines if not line.isascii()), lines[0]).decode(encoding, "replace")
    notify(f"{name} is not UTF-8: reading it as {encoding}, as in {shortened(shown)!r}. --encoding overrides that.")
    return encoding
