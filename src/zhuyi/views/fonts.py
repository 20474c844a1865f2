"""Fonts for a figure's labels, so that no character is drawn as an empty box."""

import contextlib
import functools
import unicodedata
from collections.abc import Iterable, Iterator

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

from zhuyi.config.errors import InputError
from zhuyi.config.languages import language_of_text

_FIRST = "DejaVu Sans"  # It comes with matplotlib.
_LIKED = ("Noto Sans CJK SC", "Source Han Sans SC", "PingFang SC", "Microsoft YaHei", "Noto Sans CJK", "Noto Sans")


class Fonts:
    """The families that together draw some texts. A symbol that none has is spelt as its code."""

    def __init__(self, texts: Iterable[str]) -> None:
        characters = set("".join(texts))
        self.families: list[str] = []
        missing = set(map(ord, characters))
        for family, path in _candidates():
            if found := missing & _characters(path):
                self.families.append(family)
                missing -= found
            if not any(_is_drawn(chr(code)) for code in missing):
                break
        if letters := "".join(sorted(chr(code) for code in missing if chr(code).isalpha())):
            east_asian = language_of_text([letters]) in ("zh", "ja", "ko")
            font, package = ("Noto Sans CJK", "fonts-noto-cjk") if east_asian else ("Noto Sans", "fonts-noto-core")
            raise InputError(
                f"No font on this machine can draw {letters[:10]}. Install {font} (on Debian and Ubuntu: "
                f"apt install {package}), or save the view as .html, which uses the browser's fonts."
            )
        self._codes = {code: f"<U+{code:04X}>" for code in missing}

    def drawable(self, text: str) -> str:
        return text.translate(self._codes)


def runs_leftward(words: Iterable[str]) -> bool:
    directions = [unicodedata.bidirectional(c) for word in words if not word.startswith("<") for c in word]
    return directions.count("R") + directions.count("AL") > directions.count("L")


def _is_drawn(character: str) -> bool:
    return unicodedata.category(character)[0] != "C"


def _candidates() -> Iterator[tuple[str, str]]:
    manager = font_manager.fontManager
    yield _FIRST, manager.findfont(_FIRST)
    # matplotlib lists the fonts once and for all, so it does not know those installed since.
    for path in set(font_manager.findSystemFonts()) - {entry.fname for entry in manager.ttflist}:
        with contextlib.suppress(OSError, RuntimeError, ValueError):  # Colour emoji, for one, do not load.
            manager.addfont(path)

    def rank(name: str) -> tuple[int, str]:
        return next((place for place, liked in enumerate(_LIKED) if name.startswith(liked)), len(_LIKED)), name

    # The "last resort" font has a box for every character.
    paths = {
        entry.name: entry.fname for entry in manager.ttflist if "lastresort" not in entry.name.lower().replace(" ", "")
    }
    for name in sorted(paths, key=rank):
        yield name, paths[name]


@functools.cache
def _characters(path: str) -> frozenset[int]:
    try:
        return frozenset(FT2Font(path).get_charmap())
    except (OSError, RuntimeError):
        return frozenset()
