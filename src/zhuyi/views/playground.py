"""The server's playground page, which calls the routes under /api, and shows traces and reviews."""

import functools

from zhuyi.views.html_page import bundle_script, html_page, read_asset


@functools.cache
def playground_page() -> str:
    style = read_asset("viewer.css") + read_asset("review.css") + read_asset("playground.css")
    body = f"""<noscript>This page needs JavaScript.</noscript>
<script type="module">{bundle_script("playground.js")}</script>
"""
    return html_page("Playground", style, body, allow_scripts=True, allow_fetch=True)
