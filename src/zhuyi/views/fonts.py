"""Choose fallback fonts for a figure's labels, so that no character is drawn as an empty box."""

import contextlib
import functools
import unicodedata
from collections.abc import Iterable, Iterator

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

from zhuyi.errors import InputError
from zhuyi.languages import language_of_text

_DEFAULT_FAMILY = "DejaVu Sans"  # It comes with matplotlib.
_PREFERRED_FALLBACKS = (
    "Noto Sans CJK SC",
    "Source Han Sans SC",
    "PingFang SC",
    "Microsoft YaHei",
    "Noto Sans CJK",
    "Noto Sans",
)


class Fonts:
    """The installed font families that together cover the characters of some texts.

    A letter that no font covers raises `InputError`. Any other such character is drawn as its code point.
    """

    def __init__(self, texts: Iterable[str]) -> None:
        self.families: list[str] = []
        missing = set(map(ord, "".join(texts)))
        for family, path in _installed_fonts():
            covered = missing & _code_points(path)
            if covered:
                self.families.append(family)
                missing -= covered
            if not any(_needs_glyph(chr(code)) for code in missing):
                break

        missing_letters = "".join(sorted(chr(code) for code in missing if chr(code).isalpha()))
        if missing_letters:
            raise _missing_font_error(missing_letters)
        self._escapes = {code: f"<U+{code:04X}>" for code in missing}

    def escape_missing(self, text: str) -> str:
        """Replace each character that no font covers with its code point, as in `<U+1F9A9>`."""
        return text.translate(self._escapes)


def is_right_to_left(words: Iterable[str]) -> bool:
    """Return whether most of the letters are of a right-to-left script. Special tokens like `</s>` do not count."""
    text = "".join(word for word in words if not word.startswith("<"))
    directions = [unicodedata.bidirectional(character) for character in text]
    return directions.count("R") + directions.count("AL") > directions.count("L")


def _needs_glyph(character: str) -> bool:
    """Return False for control, format and unassigned characters, for which no font is searched."""
    return not unicodedata.category(character).startswith("C")


def _missing_font_error(letters: str) -> InputError:
    if language_of_text([letters]) in ("zh", "ja", "ko"):
        font, package = "Noto Sans CJK", "fonts-noto-cjk"
    else:
        font, package = "Noto Sans", "fonts-noto-core"
    return InputError(
        f"No font on this machine can draw {letters[:10]}. Install {font} (on Debian and Ubuntu: "
        f"apt install {package}), or save the view as .html, which uses the browser's fonts."
    )


def _installed_fonts() -> Iterator[tuple[str, str]]:
    """Yield the family and path of each font, best first. The system is scanned only if the default is not enough."""
    manager = font_manager.fontManager
    yield _DEFAULT_FAMILY, manager.findfont(_DEFAULT_FAMILY)

    # matplotlib caches its list of fonts, so it misses those that were installed later.
    registered = {entry.fname for entry in manager.ttflist}
    for path in set(font_manager.findSystemFonts()) - registered:
        with contextlib.suppress(OSError, RuntimeError, ValueError):  # Colour emoji fonts, for one, do not load.
            manager.addfont(path)

    paths = {entry.name: entry.fname for entry in manager.ttflist if not _is_last_resort(entry.name)}
    for family in sorted(paths, key=lambda family: (_preference(family), family)):
        yield family, paths[family]


def _is_last_resort(family: str) -> bool:
    """Return whether this is the Last Resort font, which claims every character but draws only boxes."""
    return "lastresort" in family.lower().replace(" ", "")


def _preference(family: str) -> int:
    for rank, preferred in enumerate(_PREFERRED_FALLBACKS):
        if family.startswith(preferred):
            return rank
    return len(_PREFERRED_FALLBACKS)


@functools.cache
def _code_points(font_path: str) -> frozenset[int]:
    try:
        return frozenset(FT2Font(font_path).get_charmap())
    except (OSError, RuntimeError):
        return frozenset()
