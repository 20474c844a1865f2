"""The server's playground as one page. It calls the routes under /api, and shows a trace in the viewer."""

import functools

from zhuyi.views.document import document, sources

_BODY = """<noscript>This page needs JavaScript.</noscript>
<script type="module">{}</script>
"""


@functools.cache
def playground_page() -> str:
    style, script = sources("playground.js", "viewer.css", "playground.css")
    return document("Playground", style, _BODY.format(script), scripted=True, calls_home=True)
