"""Opening and translating the documents that are XML, with no model."""

import re

from hypothesis import strategies as st

from zhuyi.config.limits import Limits
from zhuyi.documents.base import SourceFile, Translated

TAG = re.compile(r'(</?g\d+>|\{x\d+\}|<x\d+/>|<br n="\d+"/>|%[\d$]*[sd])')
_PIECES = ["a", " ", "  ", "\n", "中", "<", "&amp;", "]]>", '"', "'", "\\", "@", "\x01", "<b>", "%s", "<!--"]
_TAGS = ["<g1>", "</g1>", "<g2>", "</g2>", "{x2}", "{x3}", "<x2/>", "<x3/>", "<g9>"]
hostile_translations = st.lists(st.sampled_from(_PIECES + _TAGS), max_size=10).map("".join)


def parse(format, content, language=None, name="a", **limits):
    content = content.encode() if isinstance(content, str) else content
    return format(SourceFile(name, content, bytes.decode, Limits(**limits)), language)


def sources(document):
    return [unit.source for unit in document.units]


def shout(text):
    """Translate a text into capitals, and leave its tags."""
    return "".join(part if index % 2 else part.upper() for index, part in enumerate(TAG.split(text)))


def translate(document, translator=shout, retranslate=False, **details):
    units = [unit if retranslate or unit.target is None else None for unit in document.units]
    return document.render([unit and Translated(translator(unit.source), **details) for unit in units])
