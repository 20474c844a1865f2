"""A figure that has the fonts for its texts, and its file."""

import base64
import io
from collections.abc import Sequence
from html import escape
from typing import Any

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from zhuyi.config.messages import shortened
from zhuyi.views.document import document
from zhuyi.views.fonts import Fonts


class Sheet:
    def __init__(self, width: float, height: float, texts: Sequence[str]) -> None:
        self.fonts = Fonts(texts)
        self.figure = Figure(figsize=(width, height), dpi=min(200, 6000 / max(width, height)))
        self.canvas = FigureCanvasAgg(self.figure)
        self.text: dict[str, Any] = {"fontfamily": self.fonts.families, "parse_math": False}

    def labels(self, texts: Sequence[str]) -> list[str]:
        return [self.fonts.drawable(shortened(text, 30)) for text in texts]


def figure_bytes(figure: Figure, suffix: str) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=suffix[1:], bbox_inches="tight")
    return content.getvalue()


def figure_page(figure: Figure, title: str) -> str:
    picture = base64.b64encode(figure_bytes(figure, ".svg")).decode()
    style = "body { margin: 2em; background: #fff } img { max-width: 100% }"
    return document(shortened(title), style, f'<img alt="{escape(title)}" src="data:image/svg+xml;base64,{picture}">')
