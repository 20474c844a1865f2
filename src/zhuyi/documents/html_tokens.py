"""HTML's tags, attributes and text with their offsets, split as a browser splits them. No input is an error."""

import html
from collections.abc import Iterator
from typing import NamedTuple

import regex

from zhuyi.cancellation import check_cancelled
from zhuyi.text.spans import Span

_SPACE = r"\t\n\f\r "
TEMPLATE_TAG_IN_TAG = regex.compile(r"\{%[^\n{}]*?%\}|\{\{[^\n{}]*+\}\}|<%[^\n<%]*+%>|<\?(?:php|=)[^\n<]*?\?>")
"""Matches a template's tag within an HTML tag, where its quotation marks and its `>` end nothing."""
_INNER = TEMPLATE_TAG_IN_TAG.pattern
_ATTRIBUTE = regex.compile(
    rf"""(?<name>{_INNER}|[^{_SPACE}/>](?:(?!{_INNER})[^{_SPACE}/>=])*+)
    (?:[{_SPACE}]*+=[{_SPACE}]*+(?:
        (?<quote>")(?<value>(?:[^"{{<]++|{_INNER}|[^"])*+)"?
        |(?<quote>')(?<value>(?:[^'{{<]++|{_INNER}|[^'])*+)'?
        |(?<value>(?:{_INNER}|[^{_SPACE}>])*+)
    ))?
    """,
    regex.VERBOSE,
)
_TAG = (
    rf"<(?<end>/?)(?<tag>[A-Za-z](?:(?!\{{%)[^{_SPACE}/>])*+)"
    rf"(?<attributes>(?:[{_SPACE}]++|/(?!>)|{_ATTRIBUTE.pattern})*+)(?<slash>/?)>?"
)
_MAX_TEMPLATE_TAG = 2000  # In characters. It bounds the search for the end of one that is never closed.
_WITHIN_TEMPLATE_TAG = rf"(?:(?!\{{[{{%]|<[%?]).){{0,{_MAX_TEMPLATE_TAG}}}?"
_MARKUP = regex.compile(
    rf"""{_TAG}
    |(?<comment><!--(?:-?>|.*?(?:--!?>|\Z))|<!\[CDATA\[.*?(?:\]\]>|\Z)|<\?php.*?(?:\?>|\Z))
    |(?<expression>\{{\{{\{{?{_WITHIN_TEMPLATE_TAG}\}}\}}\}}?|<%={_WITHIN_TEMPLATE_TAG}%>|<\?={_WITHIN_TEMPLATE_TAG}\?>)
    |(?<statement>\{{%{_WITHIN_TEMPLATE_TAG}%\}}|<%{_WITHIN_TEMPLATE_TAG}%>)
    |(?<comment>\{{\#\s(?:(?!\{{\#).){{0,{_MAX_TEMPLATE_TAG}}}?\#\}})
    |(?<doctype><!(?i:doctype)[^>]*+>?)
    |(?<comment><[!?/][^>]*+>?)
    """,
    regex.VERBOSE | regex.DOTALL,
)
_NO_TAGS_WITHIN = frozenset(["script", "style", "textarea", "title", "xmp", "iframe", "noembed", "noframes"])


class Attribute(NamedTuple):
    value: str
    """With its entities undone."""
    span: Span
    """Of the value without its quotes, or the empty span after the name if there is no value."""
    quote: str | None
    """Empty for an unquoted value, and None if there is no value."""


class Tag(NamedTuple):
    span: Span
    name: str
    attributes: dict[str, Attribute]
    is_end: bool
    is_self_closing: bool

    def get(self, name: str) -> str | None:
        """Return an attribute's value, stripped and in lower case."""
        return self.attributes[name].value.strip().lower() if name in self.attributes else None


class Content(NamedTuple):
    """What lies between tags."""

    span: Span
    kind: str
    """One of "text", "comment", "doctype", and a template's "expression" or "statement"."""


def tokenize(text: str, start: int = 0, is_xml: bool = False) -> Iterator[Tag | Content]:
    """Yield the tokens of a text. In XML, `<script/>` and the like have no content."""
    position = start
    while match := _MARKUP.search(text, position):
        check_cancelled()
        if match.start() > position:
            yield Content(Span(position, match.start()), "text")
        position = match.end()
        if not match["tag"]:
            assert match.lastgroup is not None
            yield Content(Span(*match.span()), match.lastgroup)
            continue
        tag = _tag(text, match)
        yield tag
        if tag.name in _NO_TAGS_WITHIN and not tag.is_end and not (tag.is_self_closing and is_xml):
            end_tag = regex.compile(rf"(?i)</{tag.name}[{_SPACE}/>]").search(text, position)
            position = end_tag.start() if end_tag else len(text)
            yield Content(Span(tag.span.end, position), "text")
    if position < len(text):
        yield Content(Span(position, len(text)), "text")


def _tag(text: str, match: regex.Match[str]) -> Tag:
    attributes: dict[str, Attribute] = {}
    for found in _ATTRIBUTE.finditer(text, *match.span("attributes")):
        if found["value"] is None:
            attribute = Attribute("", Span(found.end(), found.end()), None)
        else:
            attribute = Attribute(html.unescape(found["value"]), Span(*found.span("value")), found["quote"] or "")
        attributes.setdefault(found["name"].lower(), attribute)
    return Tag(Span(*match.span()), match["tag"].lower(), attributes, bool(match["end"]), bool(match["slash"]))
