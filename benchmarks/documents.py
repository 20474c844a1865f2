"""Translate every real document, and check the results with each format's own tools.

python benchmarks/documents.py MODEL OUT

It needs msgfmt, xmllint and LibreOffice. The translations stay in the folder OUT, to be read.
"""

import argparse
import json
import re
import subprocess
import warnings
from collections import Counter
from pathlib import Path

from common import DATA, row

import zhuyi

SOURCES = ["po/*.pot", "po/*.po", "xliff*/*", "json/*.en.json", "android/values/*", "html/*", "markdown/*.en.md"]
SOURCES += ["subtitles/*.en.*", "docx/*"]
# The tags that stand for inline markup, named arguments, and the conversions of other format arguments.
PLACEHOLDER = re.compile(r"</?[gx]\d+/?>|\{\{?\w+\}\}?|%\(\w+\)[sd]|%(?:\d\$)?([sd])\b")


def succeeds(*command: object) -> bool:
    return subprocess.run(list(map(str, command)), capture_output=True).returncode == 0


def passes_checker(source: Path, out: Path) -> bool:
    if out.suffix == ".po":
        return succeeds("msgfmt", "--check", "--use-fuzzy", "-o", out.with_suffix(".mo"), out)
    if out.suffix in (".xlf", ".xml"):
        return succeeds("xmllint", "--noout", out)
    if out.suffix == ".docx":
        succeeds("soffice", "--headless", "--convert-to", "pdf", "--outdir", out.parent, out)
        return out.with_suffix(".pdf").exists()
    return structure(source) == structure(out)


def structure(path: Path) -> object:
    """What must not change: the keys of JSON, the times of subtitles, and the elements of a page."""
    text = path.read_text(encoding="utf-8-sig")
    if path.suffix == ".json":
        return json.loads(text, object_hook=lambda it: [(k, None if isinstance(v, str) else v) for k, v in it.items()])
    if path.suffix == ".md":
        from markdown_it import MarkdownIt

        text = MarkdownIt("commonmark").enable("table").render(text)
    if path.suffix in (".md", ".html"):
        return Counter(re.findall(r'</?\w+|(?:href|src)="[^"]*"', text))
    return re.findall(r".*-->.*", text)


def placeholders(text: str) -> Counter[str]:
    return Counter(match[1] or match[0] for match in PLACEHOLDER.finditer(text))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", zhuyi.InputWarning)
    model = zhuyi.load(arguments.model)
    arguments.out.mkdir()
    row("File", "Texts", "With all placeholders and tags", "Passes its checker")
    for source in (path for pattern in SOURCES for path in sorted((DATA / "documents").glob(pattern))):
        out = arguments.out / source.name.replace(".pot", ".po")
        records = model.translate_file(source, out, retranslate=True)
        intact = sum(placeholders(record["source"]) == placeholders(record["text"]) for record in records)
        row(source.name, len(records), intact, "yes" if passes_checker(source, out) else "NO")


if __name__ == "__main__":
    main()
