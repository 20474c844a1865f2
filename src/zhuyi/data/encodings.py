"""Which encoding some bytes are in. That they decode proves nothing, so the result must look like text."""

import codecs
import re
import unicodedata
from collections import Counter
from collections.abc import Callable

from zhuyi.config.errors import InputError
from zhuyi.config.languages import HAN, KANA
from zhuyi.config.messages import shortened

UNDECODABLE = "\udcff"
"""Stands for bytes that did not decode. As a lone surrogate it is never real text."""
MARKING = "zhuyi-mark"
codecs.register_error(MARKING, lambda error: (UNDECODABLE, error.end))
_SURROGATE = re.compile("[\ud800-\udfff]")
_CONTROLS = re.compile(rb"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_MARKS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF32_BE: "utf-32", codecs.BOM_UTF8: "utf-8"}
_MARKS |= {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16", b"\x84\x31\x95\x33": "gb18030"}
_DOCUMENTS = {
    b"PK\x03\x04": "a zip archive or an Office file (a workbook's name must end in .xlsx)",
    b"\xd0\xcf\x11\xe0": "an old or locked Office file (save it as .xlsx or .csv)",
    b"%PDF-": "a PDF",
    b"{\\rtf": "rich text (save it as plain text)",
}


def is_undecodable(text: str) -> bool:
    return not text.isascii() and _SURROGATE.search(text) is not None


def printable(text: str) -> str:
    return _SURROGATE.sub("\ufffd", text)


def check_encoding(name: str) -> str:
    try:
        b"a".decode(name, MARKING)
    except (LookupError, ValueError):
        raise InputError(f"Unknown encoding {name!r}. Try utf-8, gb18030, big5, shift_jis or cp1252.") from None
    return name


def declared_encoding(head: bytes) -> str | None:
    return next((name for mark, name in _MARKS.items() if head.startswith(mark)), None)


def wide_encoding(head: bytes) -> str | None:
    """UTF-16 without a byte-order mark, which shows by its zero bytes."""
    head = head[:4096]
    if head.count(0) < max(2, head.count(b"\n")):
        return None
    plain = {}
    for name in ("utf-16-le", "utf-16-be"):
        text = head.decode(name, MARKING)[:-1]
        if all(
            character in "\t\r\n" or unicodedata.category(character) not in ("Cc", "Cs", "Co") for character in text
        ):
            plain[name] = sum(character < "\u0100" for character in text)
    best = max(plain, key=plain.__getitem__, default=None)
    return best if best and plain[best] >= 0.3 * head.count(0) else None


def refuse_binary(head: bytes, name: str) -> None:
    for magic, kind in _DOCUMENTS.items():
        if head.startswith(magic):
            raise InputError(f"{name} is not text: it is {kind}.")
    controls = len(_CONTROLS.findall(head[:65536]))
    if controls >= max(4, 0.03 * len(head[:65536])):
        raise InputError(f"{name} is a binary file, not text.")


def is_utf8(data: bytes) -> bool:
    """Whether most of what is not ASCII decodes. Other encodings seldom do by chance, but a few bytes may rot."""
    text = data.decode("utf-8", MARKING)
    if UNDECODABLE not in text:
        return True
    lines = [line for line in text.split("\n") if not line.isascii()]
    bad_lines, bad = sum(UNDECODABLE in line for line in lines), text.count(UNDECODABLE)
    return bad_lines <= len(lines) / 2 or len(text) - len(text.encode("ascii", "ignore")) > 10 * bad


def _codes_in(encoding: str, first: int, last: int) -> Callable[[str], bool]:
    return lambda character: first <= int.from_bytes(character.encode(encoding, "ignore")) <= last


# The national standards list the few thousand characters in daily use first, apart from the rare ones.
_common_simplified = _codes_in("gb2312", 0xB0A1, 0xD7F9)
_common_traditional = _codes_in("big5", 0xA440, 0xC67E)
_common_kanji = _codes_in("shift_jis", 0x889F, 0x9872)
_PUNCTUATION = re.compile("[\u3000-\u301f\uff01-\uff5e\u2010-\u2027·°×￥]")
_WESTERN_MARKS = "‘’‚“”„«»‹›–—…·•°€£§©®™¡¿ªº´×\u00a0\u00ad"
_WESTERN_ALPHABETS = ["äöüßé", "àâçéèêëîïôûùüœ", "áéíóúñü", "áàâãçéêíóôõú", "àèéìòù", "æøåé", "åäöé", "éèëïóöü"]


def _chinese(character: str) -> bool:
    return _common_simplified(character) or _common_traditional(character)


def _japanese(character: str) -> bool:
    return _common_kanji(character) or re.match(f"[{KANA}]", character) is not None


_EAST_ASIAN = {
    "gb18030": _chinese,
    "cp950": _chinese,
    "cp932": _japanese,
    "euc_jp": _japanese,
    "cp949": _codes_in("euc_kr", 0xB0A1, 0xC8FE),
}
TITLES = {"gb18030": "GB18030", "cp950": "Big5", "cp932": "Shift-JIS", "euc_jp": "EUC-JP", "cp949": "EUC-KR"}
TITLES |= {"cp1252": "Windows-1252"}


def plausible_encodings(data: bytes) -> list[str]:
    """The older encodings in which `data` reads as ordinary text. One alone is a sure detection."""
    sample = b"\n".join([line[:2000] for line in data.split(b"\n") if not line.isascii()][:2000])
    plausible = []
    for name in TITLES:
        text = re.sub(f"{UNDECODABLE}$", "", sample.decode(name, MARKING), flags=re.MULTILINE)
        counts = Counter(character for character in text if not character.isascii())
        decodes = counts and counts[UNDECODABLE] <= 0.001 * counts.total()
        if decodes and (_is_western(text, counts) if name == "cp1252" else _is_east_asian(name, text, counts)):
            plausible.append(name)
    return plausible


def _is_east_asian(name: str, text: str, counts: Counter[str]) -> bool:
    common = _EAST_ASIAN[name]
    letters = Counter({character: n for character, n in counts.items() if not _PUNCTUATION.match(character)})
    ordinary = sum(n for character, n in letters.items() if common(character))
    # Accented Latin letters misread this way stand alone among ASCII; real ones come in runs.
    in_runs = sum(map(len, re.findall(f"[{HAN}{KANA}\uac00-\ud7af]{{2,}}", text)))
    has_kana = common is not _japanese or len(re.findall(f"[{KANA}]", text)) > 0.1 * ordinary
    return len(letters) >= 4 and ordinary >= 0.85 * letters.total() and in_runs > ordinary / 2 and has_kana


def _is_western(text: str, counts: Counter[str]) -> bool:
    """Whether the accents are those of one or two Western languages. Czech or Turkish misread are not."""
    letters = Counter({character: n for character, n in counts.items() if character not in _WESTERN_MARKS})
    # Another script misread this way gives runs, and words with no plain letter.
    runs = re.findall(r"[^\x00-\x7f]{3}|(?<![A-Za-z])[^\x00-\x7f]{2}(?![A-Za-z])", text)
    if sum(bool(run.strip(_WESTERN_MARKS)) for run in runs) > 0.02 * counts.total():
        return False

    def share(alphabet: str) -> float:
        return sum(n for character, n in letters.items() if character.lower() in alphabet) / letters.total()

    if not letters or max(map(share, _WESTERN_ALPHABETS)) >= 0.97:
        return True
    # A table may hold two languages, of which one is then German, French or Spanish.
    return max(share(a + b) for a in _WESTERN_ALPHABETS[:3] for b in _WESTERN_ALPHABETS[:3]) >= 0.995


def undetected(data: bytes, name: str, line: int) -> InputError:
    import charset_normalizer

    guesses = [match.encoding for match in charset_normalizer.from_bytes(data[:100_000])]
    decoding = [name for name in TITLES if UNDECODABLE not in data[:100_000].decode(name, MARKING)[:-1]]
    likely = list(dict.fromkeys([*plausible_encodings(data), *decoding[:4], *guesses[:3]]))[:6] or list(TITLES)
    sample = next((row for row in data.split(b"\n") if UNDECODABLE in row.decode("utf-8", MARKING)), data)
    sample = sample[max(0, len(re.split(rb"[\x80-\xff]", sample, maxsplit=1)[0]) - 8) :][:60]
    listed = ", ".join(f"{code} ({shortened(sample.decode(code, 'replace'), 20)!r})" for code in likely)
    return InputError(
        f"{name}, line {line:,} is not UTF-8, and its encoding is in doubt. It may be {listed}. "
        "Give the one that reads rightly with --encoding, or save the file as UTF-8."
    )
