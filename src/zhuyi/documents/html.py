"""HTML pages and fragments."""

import codecs
import contextlib
import html
import re
from collections.abc import Iterator, Sequence

from zhuyi.documents.base import Document, SourceFile, Translated
from zhuyi.documents.html_reader import HtmlReader, has_blocks, is_variant
from zhuyi.documents.html_tokens import Attribute, Content, Tag, tokenize
from zhuyi.documents.passages import Passages
from zhuyi.languages import language_tag
from zhuyi.text.spans import Edit, Span

_XML_DECLARATION = re.compile(r"""\ufeff?<\?xml\b(?:[^>]*?\bencoding\s*=\s*["'](?P<charset>[\w.:-]+))?""")
_CONTENT_TYPE_CHARSET = re.compile(r"""(?i)charset\s*=\s*["']?(?P<charset>[\w.:-]+)""")

_CHARSET_SEARCH_BYTES = 4096  # The declaration belongs in the first 1,024, and is often a little late.
# Browsers take these names for the larger encodings that contain them.
_SUPERSETS = {"ascii": "cp1252", "iso8859-1": "cp1252", "gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932"}


class HtmlDocument(Document):
    """A page, or a fragment of one. Only a page gets a language and a charset."""

    suffixes = (".html", ".htm", ".xhtml")

    def __init__(self, file: SourceFile, target_language: str | None = None) -> None:
        self._text = _decode(file)
        self._language = language_tag(target_language).replace("_", "-") if target_language else None
        self._passages = Passages(self._text)
        is_xml = bool(_XML_DECLARATION.match(self._text)) or file.name.lower().endswith(".xhtml")
        self._tag_end = "/>" if is_xml else ">"
        start = self._passages.lines.spans[0].start
        tokens = list(tokenize(self._text, start, is_xml))

        start_tags = [token for token in tokens if isinstance(token, Tag) and not token.is_end]
        reader = HtmlReader(self._passages, is_xml, keeps_lines=not has_blocks(start_tags))
        reader.read_tokens(self._text, tokens, lambda offset: offset)
        reader.end_block(len(self._text), depth=1)
        self.units = self._passages.units()
        self.languages = (reader.language, None)

        self._translated_tags = reader.translated_tags
        self._page_tags = {tag.name: tag for tag in reversed(start_tags) if tag.name in ("html", "head", "body")}
        contents = (token for token in tokens if isinstance(token, Content))
        self._doctype = next((content.span for content in contents if content.kind == "doctype"), None)
        self._charsets = list(_declared_charsets(self._text, start_tags))

    def render(self, translations: Sequence[Translated | None]) -> bytes:
        edits = [Edit(*span, "utf-8") for span in self._charsets if not _is_utf8(span.of(self._text))]
        pairs = zip(self.units, translations, strict=True)
        if any(translation and translation.text != unit.source for unit, translation in pairs):
            edits += self._language_edits()
            edits += self._missing_charset_edits()
        return self._passages.render(translations, edits).encode()

    def _language_edits(self) -> Iterator[Edit]:
        """Declare the target language and its direction on the page, and wherever else the source's are declared."""
        if self._language is None:
            return
        direction = _direction(self._language)
        source_direction = _direction(self.languages[0] or "")
        root = self._page_tags.get("html")
        for tag in self._translated_tags:
            for name in ("lang", "xml:lang"):
                if name in tag.attributes and not self._is_declared(tag.get(name) or ""):
                    yield _set_value(tag.attributes[name], self._language)
            is_page_direction = tag.name in ("html", "body") or tag.get("dir") == source_direction
            if is_page_direction and tag.get("dir") in ("ltr", "rtl") and tag.get("dir") != direction:
                yield _set_value(tag.attributes["dir"], direction)

        missing = ""
        if root is None or "lang" not in root.attributes:
            missing += f' lang="{html.escape(self._language)}"'
        if direction == "rtl" and (root is None or "dir" not in root.attributes):
            missing += ' dir="rtl"'
        if root and missing:
            yield _insertion(root.span.start + len("<html"), missing)
        elif root is None and (start := self._page_start()) is not None:
            yield _insertion(start, f"<html{missing}>")

    def _is_declared(self, language: str) -> bool:
        """Return whether a tag names the target language already, as "de-AT" does if the target is "de"."""
        assert self._language is not None
        return language == self._language.lower() or (
            "-" not in self._language and is_variant(language, self._language)
        )

    def _page_start(self) -> int | None:
        """Return where the `html` tag belongs in a page that leaves it out, or None for a fragment."""
        if self._doctype:
            return self._doctype.end
        return min((tag.span.start for tag in self._page_tags.values()), default=None)

    def _missing_charset_edits(self) -> Iterator[Edit]:
        """Declare UTF-8 in a page that declares nothing, which a browser would read in a legacy encoding."""
        if self._charsets or self._text.startswith("\ufeff"):
            return
        tag = self._page_tags.get("head") or self._page_tags.get("html")
        position = tag.span.end if tag else self._page_start()
        if position is not None:
            yield _insertion(position, f'<meta charset="utf-8"{self._tag_end}')


def _decode(file: SourceFile) -> str:
    """Decode a page that is not Unicode by the charset that it declares, which is surer than a guess."""
    if file.given_encoding:
        return file.text
    head = file.content[:_CHARSET_SEARCH_BYTES].decode("latin-1")
    tags = [token for token in tokenize(head) if isinstance(token, Tag)]
    for span in _declared_charsets(head, tags):
        with contextlib.suppress(LookupError, ValueError):
            encoding = codecs.lookup(span.of(head)).name
            if not encoding.startswith("utf") and not _is_utf8_content(file.content):
                return file.content.decode(_SUPERSETS.get(encoding, encoding))
    return file.text


def _is_utf8_content(content: bytes) -> bool:
    return content.decode(errors="replace").encode() == content


def _insertion(position: int, text: str) -> Edit:
    return Edit(position, position, text)


def _set_value(attribute: Attribute, value: str) -> Edit:
    escaped = html.escape(value)
    if attribute.quote is None:
        return Edit(*attribute.span, f'="{escaped}"')
    return Edit(*attribute.span, escaped if attribute.quote else f'"{escaped}"')


def _declared_charsets(text: str, tags: Sequence[Tag]) -> Iterator[Span]:
    """Yield the name of the encoding wherever the page declares it."""
    declaration = _XML_DECLARATION.match(text)
    if declaration and declaration["charset"]:
        yield Span(*declaration.span("charset"))
    for tag in tags:
        if tag.name != "meta":
            continue
        if tag.get("charset"):
            yield tag.attributes["charset"].span
        elif tag.get("http-equiv") == "content-type" and "content" in tag.attributes:
            for match in _CONTENT_TYPE_CHARSET.finditer(text, *tag.attributes["content"].span):
                yield Span(*match.span("charset"))


def _is_utf8(charset: str) -> bool:
    try:
        return codecs.lookup(charset).name == "utf-8"
    except (LookupError, ValueError):
        return False


def _direction(language: str) -> str:
    """Return "rtl" for a language that is written from right to left, and "ltr" for any other."""
    from babel import Locale, UnknownLocaleError

    for name in (language, language.partition("-")[0]):
        try:
            return Locale.parse(name, sep="-").text_direction
        except (UnknownLocaleError, ValueError):
            continue
    return "ltr"
