"""The frame of every page: one file that may fetch nothing."""

from html import escape

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; media-src data:"


def document(title: str, style: str, body: str, *, language: str = "en", scripted: bool = False) -> str:
    policy = _POLICY + "; script-src 'unsafe-inline'" * scripted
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
