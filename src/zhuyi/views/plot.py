"""Create matplotlib figures that can draw any text, and export them as files."""

import base64
import io
from collections.abc import Sequence
from html import escape
from typing import Any

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

from zhuyi.console import shortened
from zhuyi.views.fonts import Fonts
from zhuyi.views.html_page import html_page

_MAX_DPI = 200
_MAX_PIXELS_PER_SIDE = 6000
_MAX_LABEL_LENGTH = 30


class Plot:
    """A matplotlib figure of `width` by `height` inches, with the fonts that its `texts` need."""

    def __init__(self, width: float, height: float, texts: Sequence[str]) -> None:
        self._fonts = Fonts(texts)
        self.figure = Figure(figsize=(width, height), dpi=capped_dpi(max(width, height), _MAX_PIXELS_PER_SIDE))
        FigureCanvasAgg(self.figure)  # It attaches itself, and keeps one renderer for measuring text.
        # Keywords for every call that draws text. Without `parse_math`, a user's "$" would start a formula.
        self.text_style: dict[str, Any] = {"fontfamily": self._fonts.families, "parse_math": False}

    def label(self, text: str) -> str:
        """Shorten a text for use as a label, and escape the characters that no font covers."""
        return self._fonts.escape_missing(shortened(text, _MAX_LABEL_LENGTH))

    def labels(self, texts: Sequence[str]) -> list[str]:
        return [self.label(text) for text in texts]

    def text_width(self, text: Text) -> float:
        """Measure the width of a drawn text, in inches."""
        return text.get_window_extent().width / self.figure.dpi


def capped_dpi(inches: float, max_pixels: int) -> float:
    """Return the usual resolution, or a lower one at which `inches` take only `max_pixels`."""
    return min(_MAX_DPI, max_pixels / inches)


def figure_bytes(figure: Figure, suffix: str) -> bytes:
    """Render a figure in the format of a file suffix such as ".svg"."""
    content = io.BytesIO()
    figure.savefig(content, format=suffix.removeprefix("."), bbox_inches="tight")
    return content.getvalue()


def figure_page(figure: Figure, title: str) -> str:
    """Return an HTML page that shows a figure as an embedded SVG."""
    svg = base64.b64encode(figure_bytes(figure, ".svg")).decode()
    style = "body { margin: 2em; background: #fff } img { max-width: 100% }"
    body = f'<img alt="{escape(title)}" src="data:image/svg+xml;base64,{svg}">'
    return html_page(shortened(title), style, body)
