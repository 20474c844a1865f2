"""Assemble self-contained HTML pages, whose content security policy forbids loading from other hosts."""

import functools
import json
import re
from html import escape
from importlib import resources

_BASE_POLICY = ("default-src 'none'", "style-src 'unsafe-inline'", "img-src data:", "media-src data:")
_IMPORT_STATEMENT = re.compile(r'^import [^;]* from "\./([\w.]+)";\n', re.MULTILINE)
_EXPORT_KEYWORD = re.compile("^export ", re.MULTILINE)


def html_page(
    title: str, style: str, body: str, *, language: str = "en", allow_scripts: bool = False, allow_fetch: bool = False
) -> str:
    """Wrap CSS and an HTML body in a complete page.

    `allow_scripts` permits inline scripts, and `allow_fetch` permits requests to the server that sent the page.
    """
    policy = list(_BASE_POLICY)
    if allow_scripts:
        policy.append("script-src 'unsafe-inline'")
    if allow_fetch:
        policy.append("connect-src 'self'")
    return f"""<!doctype html>
<html lang="{language}">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{"; ".join(policy)}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{escape(title)} · zhuyi</title>
<style>{style}</style>
<body>{body}</body>
</html>
"""


def json_script(name: str, data: object) -> str:
    """Return a script element with the id `name`, from which a page reads `data`."""
    # With no "<" in the JSON, no text can end the script element or begin a comment.
    content = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return f'<script type="application/json" id="{name}">{content}</script>'


@functools.cache
def read_asset(name: str) -> str:
    """Return the text of a file in `views/viewer`."""
    return (resources.files("zhuyi.views") / "viewer" / name).read_text(encoding="utf-8")


@functools.cache
def bundle_script(entry_point: str) -> str:
    """Join a JavaScript module and all that it imports into one script, each module after its imports."""
    modules = {}

    def add_module(name: str) -> None:
        source = read_asset(name)
        for dependency in _IMPORT_STATEMENT.findall(source):
            add_module(dependency)
        without_imports = _IMPORT_STATEMENT.sub("", source)
        modules[name] = _EXPORT_KEYWORD.sub("", without_imports)

    add_module(entry_point)
    return "\n".join(modules.values())
