"""The frame of every page: one file that may fetch nothing from elsewhere."""

import functools
import re
from html import escape
from importlib import resources

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; media-src data:"


def document(
    title: str, style: str, body: str, *, language: str = "en", scripted: bool = False, calls_home: bool = False
) -> str:
    policy = _POLICY + "; script-src 'unsafe-inline'" * scripted + "; connect-src 'self'" * calls_home
    return f"""<!doctype html>
<html lang="{language}">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{escape(title)} · zhuyi</title>
<style>{style}</style>
<body>{body}</body>
</html>
"""


@functools.cache
def sources(entry: str, *sheets: str) -> tuple[str, str]:
    """The style, and the modules joined into one: each after those that it imports."""
    folder, modules = resources.files("zhuyi.views") / "viewer", {}
    imports = re.compile(r'^import [^;]* from "\./([\w.]+)";\n', re.MULTILINE)

    def add(name: str) -> None:
        source = (folder / name).read_text(encoding="utf-8")
        for other in imports.findall(source):
            add(other)
        modules[name] = re.sub("(?m)^export ", "", imports.sub("", source))

    add(entry)
    return "".join((folder / name).read_text(encoding="utf-8") for name in sheets), "\n".join(modules.values())
