"""The experiments of the guide, and its figures in both languages. All chapters together take about two hours."""

import argparse
import importlib
import json
import tempfile
from pathlib import Path

import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg

from zhuyi.views.fonts import Fonts

CHAPTERS = (
    "vectors sentences party bottleneck scores lookup scale mask heads transformer cost objectives pronouns"
    " explanations senses modern"
)
FIGURES = Path(__file__).resolve().parents[1] / "docs" / "guide"
WORDINGS = {"en": lambda english, chinese: english, "zh": lambda english, chinese: chinese}


def run(name: str, work: Path) -> None:
    """A chapter's module has `measure(work)`, which gives plain data, and `draw(found, say)`."""
    chapter, saved = importlib.import_module(f"chapters.{name}"), work / f"{name}.json"
    if not saved.exists():
        saved.write_text(json.dumps(chapter.measure(work), ensure_ascii=False), encoding="utf-8")
    found = json.loads(saved.read_text(encoding="utf-8"))
    print(name, json.dumps(found["figures"], ensure_ascii=False), flush=True)
    with matplotlib.rc_context({"font.family": Fonts(["attention 注意力"]).families, "font.size": 9.5}):
        for language, say in WORDINGS.items():
            FigureCanvasAgg(chapter.draw(found, say)).print_png(FIGURES / language / f"{name}.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chapters", nargs="*", default=CHAPTERS.split(), help=CHAPTERS)
    parser.add_argument("--keep", type=Path, help="A folder for the models and results. What is there is used again.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        for chapter in options.chapters:
            run(chapter, folder)
