"""Markdown: CommonMark, GFM, MDX and the extensions of the common site generators."""

import bisect
import functools
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from zhuyi.documents.base import Document, SourceFile, Translated
from zhuyi.documents.html_reader import HtmlReader
from zhuyi.documents.inline import CodeKind
from zhuyi.documents.markdown_writer import EMPHASIS_TAGS, TEXT_TOKENS, write_markdown, write_title
from zhuyi.documents.passages import Passages, Piece, text_pieces
from zhuyi.text.spans import Span

if TYPE_CHECKING:
    import regex
    from markdown_it.token import Token

_FRONT_MATTER = re.compile(
    r"""---[ \t]*\n(?![ \t]*\n).*?^(?:---|\.\.\.)[ \t]*$  # YAML
    |\+\+\+[ \t]*\n.*?^\+\+\+[ \t]*$  # TOML
    |\{\s*"[^"\n]*"\s*:(?:[^\n]*\}|.*?^\})[ \t]*$  # JSON
    """,
    re.MULTILINE | re.DOTALL | re.VERBOSE,
)
_TASK_BOX = re.compile(r"\[[ xX]\]\s+")
_ALERT = re.compile(r"\[!\w+\][+-]?")
_HEADING_ANCHOR = re.compile(r"(?<=[^\s#] )\[\[[^\[\]]+\]\]$|(?<=\S)\[\[[^\[\]]+\]\]$|\\\{#[^{}]+\}$")
_LINK_TITLE = re.compile(r"""\]\(\S+[ \t]+(?P<quote>["'])(?P<title>.*)(?P=quote)[ \t]*\)""")
_INLINE_CONTEXT = re.compile(r'[#|"]')  # After a heading's mark, a cell's bar or a title's quote, no block opens.
_RESERVED_IN_HTML = "`*_[]{}|\\$~"
_SINGLE_CODES = {"code_inline": CodeKind.WORD, "word": CodeKind.WORD, "hardbreak": CodeKind.BREAK}
_HIGHLIGHT_ENDS = {"highlight_start": CodeKind.OPEN, "highlight_end": CodeKind.CLOSE}

_Locate = Callable[[int], int]
"""Maps an offset in the content of a block to the file."""


class MarkdownDocument(Document):
    """A Markdown file. The HTML within it is translated as in a page."""

    suffixes = (".md", ".markdown", ".mdx")

    def __init__(self, file: SourceFile, target_language: str | None = None) -> None:
        from zhuyi.documents.markdown_parser import MarkdownParser

        self._text = file.text
        self._passages = Passages(self._text)
        self._lines = self._passages.lines.spans
        self._parser = MarkdownParser(is_mdx=file.name.lower().endswith(".mdx"))
        self._reader = HtmlReader(self._passages, is_xml=True, reserved=_RESERVED_IN_HTML)
        self._row_position = 0

        text = "\n".join(line.of(self._text) for line in self._lines)
        if front_matter := _FRONT_MATTER.match(text):
            text = "\n" * front_matter[0].count("\n") + text[front_matter.end() :]
        for parent, token, key in _leaf_blocks(self._parser.blocks(text)):
            if token.type == "html_block":
                self._read_html_block(token, key)
            elif token.content:
                self._read_text_block(parent, token, key)
        self.units = self._passages.units()

    def render(self, translations: Sequence[Translated | None]) -> bytes:
        return self._passages.render(translations).encode()

    def _locator(self, content: str, first_line: int) -> _Locate | None:
        """Find a block's content in the file, where each line may have a prefix. Return None if it is not there."""
        content_starts = []
        file_starts = []
        position = 0
        for index, line in enumerate(content.split("\n")):
            source = self._lines[first_line + index]
            words = line.strip(" \t")
            found = self._text.rfind(words, *source)
            if found < 0:
                return None
            indentation = len(line) - len(line.lstrip(" \t"))
            content_starts.append(position)
            file_starts.append(found - indentation)
            position += len(line) + 1

        def locate(offset: int) -> int:
            index = bisect.bisect_right(content_starts, offset) - 1
            return file_starts[index] + offset - content_starts[index]

        return locate

    def _read_html_block(self, token: "Token", key: str) -> None:
        assert token.map is not None
        content = token.content.rstrip()
        locate = self._locator(content, token.map[0])
        assert locate is not None
        self._reader.begin_block(locate(0), key)
        self._reader.read(_without_expressions(content), locate=locate)
        self._reader.end_block(locate(len(content)))

    def _read_text_block(self, parent: "Token", token: "Token", key: str) -> None:
        """Read a paragraph, a heading or a cell."""
        assert token.map is not None
        content = token.content
        line = self._lines[token.map[0]]
        locate: _Locate | None
        if parent.tag in ("th", "td"):
            content = content.replace("|", "\\|")
            start = self._text.index(content, max(line.start, self._row_position), line.end)
            self._row_position = start + len(content)
            locate = start.__add__
        elif parent.type == "admonition_title_open" and '"' not in line.of(self._text):
            return  # The title is made from the admonition's type.
        else:
            locate = self._locator(content, token.map[0])
        if locate is None:
            return

        starts_line = not _INLINE_CONTEXT.search(self._text, line.start, locate(0))
        write = functools.partial(write_markdown, self._parser, starts_line)
        for span in _running_text(content, is_heading=parent.type == "heading_open"):
            depth = self._reader.depth
            self._reader.begin_block(locate(span.start), key, write)
            for piece in self._inline_pieces(span.of(content), _shifted(locate, span.start)):
                self._reader.add(piece)
            self._reader.end_block(locate(span.end), depth)

    def _inline_pieces(self, content: str, locate: _Locate, in_image: bool = False) -> Iterator[Piece]:
        """Yield the pieces of inline content. Its HTML tags, and the texts within its codes, go to the reader."""
        link_start = 0
        for token, span in self._parser.inline(content):
            place = Span(locate(span.start), locate(span.end))
            if token.type == "text":
                for piece in text_pieces(content, span, str):
                    yield piece._replace(span=Span(locate(piece.span.start), locate(piece.span.end)))
            elif token.type in TEXT_TOKENS:
                yield Piece(place, text=re.sub(r"[\r\n\t]", " ", token.content))
            elif token.type == "softbreak":
                yield Piece(place, text="\n")
            elif token.type == "html_inline" and not in_image:
                tag = _without_expressions(span.of(content))
                self._reader.read(tag, locate=_shifted(locate, span.start))
            elif token.type == "link_open":
                link_start = span.end
                yield Piece(place, CodeKind.OPEN, name="[", stands_alone=True)
            elif token.type == "link_close":
                yield self._link_end(content, span, content[link_start : span.start], locate)
            elif token.type == "image":
                self._read_image(token, content, span, locate)
                yield Piece(place, CodeKind.WORD, is_object=True)
            elif token.type in _HIGHLIGHT_ENDS:
                yield Piece(place, _HIGHLIGHT_ENDS[token.type], name="==")
            elif token.markup in EMPHASIS_TAGS:
                yield Piece(place, CodeKind.OPEN if token.nesting > 0 else CodeKind.CLOSE, name=token.markup)
            else:
                yield Piece(place, _SINGLE_CODES.get(token.type, CodeKind.MARK), name=token.type)

    def _link_end(self, content: str, span: Span, text: str, locate: _Locate) -> Piece:
        """Return the code that closes a link's text, and read the title within it."""
        from markdown_it.common.utils import unescapeAll

        if title := _LINK_TITLE.match(content, *span):
            pieces = [
                Piece(Span(locate(title.start("title")), locate(title.end("title"))), text=unescapeAll(title["title"]))
            ]
            self._reader.add_nested(pieces, "title", functools.partial(write_title, title["quote"]))
        label = " ".join(text.split()) if span.of(content) in ("]", "][]") else ""
        return Piece(Span(locate(span.start), locate(span.end)), CodeKind.CLOSE, name="[", label=label)

    def _read_image(self, token: "Token", content: str, span: Span, locate: _Locate) -> None:
        """Read an image's description as a passage of its own."""
        start = span.start + len("![")
        end = start + len(token.content)
        pieces = [
            Piece(Span(locate(span.start), locate(start)), CodeKind.OPEN, name="["),
            *self._inline_pieces(token.content, _shifted(locate, start), in_image=True),
            self._link_end(content, Span(end, span.end), token.content, locate),
        ]
        self._reader.add_nested(pieces, "image", functools.partial(write_markdown, self._parser, False))


def _shifted(locate: _Locate, start: int) -> _Locate:
    return lambda offset: locate(start + offset)


def _running_text(content: str, is_heading: bool) -> list[Span]:
    """Return the parts of a block's content without a heading's anchor, a task's box or an alert's type."""
    if is_heading:
        anchor = _HEADING_ANCHOR.search(content)
        return [Span(0, anchor.start() if anchor else len(content))]
    if alert := _ALERT.match(content):  # The rest of its line is a title.
        line_end = len(content.partition("\n")[0].removesuffix("\\"))
        body_start = len(content) - len(content.partition("\n")[2].lstrip())
        return [Span(alert.end(), line_end), Span(body_start, len(content))]
    box = _TASK_BOX.match(content)
    return [Span(box.end() if box else 0, len(content))]


def _without_expressions(source: str) -> str:
    """Blank out the JavaScript in a JSX tag's attributes, so that the tag reads as HTML of the same length."""
    from zhuyi.documents.markdown_parser import EXPRESSION

    def blank(match: "regex.Match[str]") -> str:
        is_value = source[match.start() - 1 : match.start()] == "="
        return '"' + " " * (len(match[0]) - 2) + '"' if is_value else match[0]

    return EXPRESSION.sub(blank, source)


def _leaf_blocks(tokens: Sequence["Token"]) -> Iterator[tuple["Token", "Token", str]]:
    """Yield each block of text or HTML with the token before it, and its key.

    A key has the section's number, a checksum of the kinds of its blocks, and the block's path in it. So a section
    that has gained or lost a block in another language pairs with nothing, rather than with the wrong texts.
    """
    sections: list[list[Token]] = [[]]
    for token in tokens:
        if token.type == "heading_open" and token.level == 0:
            sections.append([])
        sections[-1].append(token)
    for number, section in enumerate(sections):
        shape = zlib.crc32(" ".join(token.type + token.tag for token in section).encode())
        path = [f"section {number} ({shape:08x})"]
        counts: list[Counter[str]] = [Counter()]
        for index, token in enumerate(section):
            name = token.tag or token.type.removesuffix("_open")
            if token.nesting > 0 or token.type == "html_block":
                counts[-1][name] += 1
                path.append(f"{name}[{counts[-1][name]}]")
                counts.append(Counter())
            if token.type in ("inline", "html_block"):
                yield section[index - 1], token, "/".join(path)
            if token.nesting < 0 or token.type == "html_block":
                path.pop()
                counts.pop()
