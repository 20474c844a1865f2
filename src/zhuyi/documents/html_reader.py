"""Finding the text to translate in HTML, be it a page, a fragment, or the HTML within Markdown."""

import functools
import html
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from zhuyi.cancellation import interruptible
from zhuyi.documents.html_tokens import TEMPLATE_TAG_IN_TAG, Content, Tag, tokenize
from zhuyi.documents.inline import CodeKind
from zhuyi.documents.passages import LINE_END, Draft, Passages, Piece, Writer, text_pieces
from zhuyi.text.spans import Span


def _names(names: str) -> frozenset[str]:
    return frozenset(names.split())


_HEADINGS = _names("h1 h2 h3 h4 h5 h6")
_ENDS_PARAGRAPH = _HEADINGS | _names(
    "address article aside blockquote center dd details dialog dir div dl dt fieldset figcaption figure footer form "
    "header hgroup hr li listing main menu nav ol p pre search section summary table ul xmp"
)
_TABLE_PARTS = _names("caption colgroup tbody td tfoot th thead tr")
_BLOCKS = _ENDS_PARAGRAPH | _TABLE_PARTS | _names("body desc head html legend optgroup option text title")
_VOID = _names("area base br col embed frame hr img input link meta param source track wbr")
_PHRASES = _names(
    "abbr acronym b bdi bdo big cite data del dfn em font i ins mark nobr q ruby s small span strike strong sub sup "
    "time tspan u"
)
_OBJECTS = _names("audio canvas embed iframe img input meter object picture progress select svg textarea video")
_INVISIBLE = _names("datalist noembed noframes noscript rp rt script style template")
_NEVER_TRANSLATED = _names("iframe noembed noframes script style xmp")
_CODE = _names("code kbd listing math pre rp rt samp textarea tt var")
_KEEPS_LINES = _names("listing pre textarea")
# Neither a start tag nor an end tag within these closes an element outside them.
_SCOPES = _names("caption html object table td template th")
_CELLS = _names("caption td th")
_ITEM_SCOPES = _SCOPES | _names("dl menu ol ul")
# For a start tag: the open elements that it closes, and those beyond which it closes none.
_IMPLIED_ENDS = {
    "a": (_names("a"), _SCOPES),
    "body": (_names("head"), _SCOPES),
    "button": (_names("button"), _SCOPES),
    "li": (_names("li"), _ITEM_SCOPES),
    "option": (_names("option"), _names("select")),
    "optgroup": (_names("optgroup option"), _names("select")),
    "tr": (_CELLS | _names("colgroup tr"), _names("table")),
    **dict.fromkeys(["dd", "dt"], (_names("dd dt"), _ITEM_SCOPES)),
    **dict.fromkeys(["rp", "rt"], (_names("rp rt"), _names("ruby"))),
    **dict.fromkeys(["td", "th"], (_CELLS, _names("table"))),
    **dict.fromkeys(["tbody", "tfoot", "thead"], (_TABLE_PARTS, _names("table"))),
}
_MAX_DEPTH = 512  # As in Chromium, deeper elements become siblings.

_TEXT_ATTRIBUTES = _names(
    "alt aria-description aria-label aria-placeholder aria-roledescription aria-valuetext placeholder title"
)
_OWN_TEXT_ATTRIBUTE = {"optgroup": "label", "option": "label", "table": "summary", "th": "abbr", "track": "label"}
_BUTTON_TYPES = _names("button reset submit")
_TEXT_METADATA = _names(
    "description keywords og:description og:image:alt og:title twitter:description twitter:image:alt twitter:title"
)
_CONTENT_CODES = {"comment": CodeKind.MARK, "expression": CodeKind.WORD, "statement": CodeKind.BREAK}
# These fonts draw an icon for its English name.
_ICON_FONT = re.compile(r"(?<!\S)(?:material-(?:icons|symbols)|(?:mat|md|v)-icon(?!\S))")
_ENTITY = re.compile(r"&#?\w+;")


@dataclass
class _Element:
    name: str
    path: str
    """The key of its text. Inline elements have that of their block, since a translation may reorder them."""
    start: int
    is_translated: bool
    pieces: list[Piece]
    """Of the passage that its text goes to. That is its parent's, unless it is a single code there."""
    keeps_lines: bool = False
    is_foreign: bool = False
    """Whether it is SVG or MathML, where a tag can close itself."""
    child_counts: Counter[str] = field(default_factory=Counter)


def write_html(draft: Draft, quote: str | None = None, reserved: str = "") -> str:
    """Write translated text, or with `quote` an attribute's value. Entities are spelt as the source spelt them.

    The `reserved` characters mean something in the surrounding format. They are escaped unless the source has them.
    """
    source = "".join(piece.span.of(draft.text) for piece in draft.source if piece.kind is None)
    escapes = {character: f"&#{ord(character)};" for character in reserved if character not in source}
    escapes |= {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
    if quote is not None:
        escapes |= {"'": "&#39;"} if quote == "'" else {'"': "&quot;"}
    for entity in _ENTITY.findall(source):
        character = html.unescape(entity)
        if len(character) == 1 and not (character.isascii() and (character.isalnum() or character == " ")):
            escapes[character] = entity
    table = str.maketrans(escapes)
    written = draft.wrap([item.translate(table) if isinstance(item, str) else draft.copy(item) for item in draft.items])
    return f'"{written}"' if quote == "" else written


class HtmlReader:
    """Follows the open elements through a stream of tokens, and adds each stretch of running text to `passages`."""

    def __init__(self, passages: Passages, is_xml: bool = False, reserved: str = "", keeps_lines: bool = False) -> None:
        self._passages = passages
        self._is_xml = is_xml
        self._reserved = reserved
        self._write: Writer = functools.partial(write_html, reserved=reserved)
        self._stack = [_Element("", "", 0, is_translated=True, pieces=[], keeps_lines=keeps_lines)]
        self._block_start = 0
        self._block_key: str | None = None
        self.language: str | None = None
        """What the `html` element declares."""
        self.translated_tags: list[Tag] = []
        """The start tags of the elements that declare a language or a direction, and whose text is translated."""

    def read(self, text: str, start: int = 0, locate: Callable[[int], int] = lambda offset: offset) -> None:
        """Read HTML. If it is only an excerpt of the file, `locate` maps its offsets to the file's."""
        self.read_tokens(text, tokenize(text, start, self._is_xml), locate)

    def read_tokens(self, text: str, tokens: Iterable[Tag | Content], locate: Callable[[int], int]) -> None:
        def located(span: Span) -> Span:
            return Span(locate(span.start), locate(span.end))

        def pieces_of(span: Span, keeps_lines: bool) -> Iterator[Piece]:
            for piece in text_pieces(text, span, html.unescape):
                has_blank_line = len(LINE_END.findall(text, *piece.span)) > 1
                if piece.text == "\n" and (keeps_lines or has_blank_line):
                    piece = Piece(piece.span, CodeKind.BREAK)
                yield piece._replace(span=located(piece.span))

        def pieces_of_value(span: Span) -> Iterator[Piece]:
            start = span.start
            for match in TEMPLATE_TAG_IN_TAG.finditer(text, *span):
                yield from pieces_of(Span(start, match.start()), keeps_lines=True)
                yield Piece(located(Span(*match.span())), CodeKind.WORD)
                start = match.end()
            yield from pieces_of(Span(start, span.end), keeps_lines=True)

        for token in interruptible(tokens):
            if isinstance(token, Content) and token.kind == "text":
                for piece in pieces_of(token.span, self._stack[-1].keeps_lines):
                    self.add(piece)
            elif isinstance(token, Content) and token.kind == "doctype":
                self._flush(self._stack[-1])
            elif isinstance(token, Content):
                self.add(Piece(located(token.span), _CONTENT_CODES[token.kind]))
            elif token.is_end:
                self._end(token.name, located(token.span))
            else:
                has_translated_attributes = self._start(token, located(token.span))
                for name in _text_attributes(token) if has_translated_attributes else ():
                    _, span, quote = token.attributes[name]
                    write = functools.partial(write_html, quote=quote, reserved=self._reserved)
                    self.add_nested(list(pieces_of_value(span)), f"{token.name}@{name}", write, always=True)

    @property
    def depth(self) -> int:
        return len(self._stack)

    def add(self, piece: Piece) -> None:
        """Add a piece to the current passage, unless the element is to be left."""
        if self._stack[-1].is_translated:
            self._stack[-1].pieces.append(piece)

    def add_nested(self, pieces: list[Piece], name: str, write: Writer, always: bool = False) -> None:
        """Add a passage that lies within a code. Unless `always`, it is left if the current element is."""
        if always or self._stack[-1].is_translated:
            self._passages.add(pieces, f"{self._key(self._stack[-1])}/{name}".lstrip("/"), write)

    def begin_block(self, start: int, key: str, write: Writer | None = None) -> None:
        """Begin a block of another format, which gives the key and perhaps the writer of the text within it."""
        self._block_start = start
        self._block_key = key
        self._write = write or functools.partial(write_html, reserved=self._reserved)

    def end_block(self, end: int, depth: int | None = None) -> None:
        """End all passages. With `depth`, first close the elements that were opened since the stack had that depth."""
        while depth is not None and self.depth > depth:
            self._pop(Span(end, end))
        for element in reversed(self._stack):
            self._flush(element)

    def _start(self, tag: Tag, span: Span) -> bool:
        """Open an element. Return whether its attributes are to be translated."""
        self._close_implied(tag.name, span.start)
        parent = self._stack[-1]
        if tag.name == "html" and self.language is None:
            self.language = tag.get("lang") or tag.get("xml:lang") or None
        request = self._translation_request(tag)
        is_wanted = parent.is_translated if request is None else request
        is_translated = is_wanted and tag.name not in _NEVER_TRANSLATED and (tag.name not in _CODE or bool(request))
        if is_translated and tag.attributes.keys() & {"lang", "xml:lang", "dir"}:
            self.translated_tags.append(tag)

        is_foreign = parent.is_foreign or tag.name in ("svg", "math")
        is_empty = tag.name in _VOID or (tag.is_self_closing and (self._is_xml or is_foreign))
        if tag.name in _BLOCKS:
            self._flush(parent)
        if is_empty:
            if tag.name not in _BLOCKS:
                self.add(_single_code(tag.name, span, is_void=True))
            return is_wanted

        keeps_lines = parent.keeps_lines or tag.name in _KEEPS_LINES
        element = _Element(tag.name, parent.path, span.start, is_translated, [], keeps_lines, is_foreign)
        if tag.name in _BLOCKS:
            parent.child_counts[tag.name] += 1
            element.path = f"{parent.path}/{tag.name}[{parent.child_counts[tag.name]}]".lstrip("/")
        else:
            element.child_counts = parent.child_counts
            if is_translated == parent.is_translated and tag.name not in _OBJECTS | _INVISIBLE | _CODE:
                element.pieces = parent.pieces
                self.add(Piece(span, CodeKind.OPEN, name=tag.name, stands_alone=tag.name not in _PHRASES))
        self._stack.append(element)
        return is_wanted

    def _translation_request(self, tag: Tag) -> bool | None:
        """Return whether an element asks to be translated or to be left, or None if it does neither."""
        if tag.get("translate") in ("yes", ""):
            return True
        if tag.get("translate") == "no" or "notranslate" in (tag.get("class") or "").split():
            return False
        if _ICON_FONT.search(f"{tag.name} {tag.get('class')}"):
            return False
        language = tag.get("lang")
        if language and self.language and tag.name not in _BLOCKS and not is_variant(language, self.language):
            return False  # A foreign phrase, or a link to another language's page.
        return None

    def _close_implied(self, name: str, position: int) -> None:
        """Close the elements whose end tags a start tag implies."""
        if name in _IMPLIED_ENDS:
            names, scopes = _IMPLIED_ENDS[name]
            while self._close(names, scopes, Span(position, position)):
                pass
        if name in _ENDS_PARAGRAPH:
            self._close(_names("p"), _SCOPES | {"button"}, Span(position, position))
        if self.depth > _MAX_DEPTH or (name in _HEADINGS and self._stack[-1].name in _HEADINGS):
            self._pop(Span(position, position))

    def _end(self, name: str, span: Span) -> None:
        scopes = _names("table") if name in _TABLE_PARTS or name == "table" else _SCOPES
        if name in _PHRASES:
            scopes |= _BLOCKS
        if self._close(_HEADINGS if name in _HEADINGS else frozenset([name]), scopes, span):
            return
        self.add(Piece(span, CodeKind.BREAK if name in _BLOCKS or name == "br" else CodeKind.MARK))

    def _close(self, names: frozenset[str], scopes: frozenset[str], end_tag: Span) -> bool:
        """Close the innermost element with one of these names, and those within it. Return whether there was one."""
        for index in range(self.depth - 1, 0, -1):
            if self._stack[index].name in names:
                while self.depth > index + 1:
                    self._pop(Span(end_tag.start, end_tag.start))
                self._pop(end_tag)
                return True
            if self._stack[index].name in scopes:
                break
        return False

    def _pop(self, end_tag: Span) -> None:
        """Close the innermost element. `end_tag` is empty if it is implied."""
        element = self._stack.pop()
        if element.pieces is self._stack[-1].pieces:
            is_implied = end_tag.start == end_tag.end
            if not is_implied or element.name in _PHRASES or element.name == "a":
                self.add(Piece(end_tag, CodeKind.CLOSE, name=element.name))
            return
        self._flush(element)
        if element.name not in _BLOCKS:
            self.add(_single_code(element.name, Span(max(element.start, self._block_start), end_tag.end)))

    def _flush(self, element: _Element) -> None:
        if element.pieces:
            self._passages.add(element.pieces, self._key(element) or "text", self._write)
            element.pieces.clear()

    def _key(self, element: _Element) -> str:
        return self._block_key or element.path


def has_blocks(tags: Iterable[Tag]) -> bool:
    """Return whether HTML has paragraphs or other blocks, and so is more than a message with inline tags."""
    return any(tag.name in _BLOCKS for tag in tags)


def is_variant(language: str, other: str) -> bool:
    """Return whether two tags such as "en" and "en-US" name the same language."""
    return re.split("[-_]", language.lower())[0] == re.split("[-_]", other.lower())[0]


def _single_code(name: str, span: Span, is_void: bool = False) -> Piece:
    """Return the code for a whole element within a sentence."""
    if name == "br":
        return Piece(span, CodeKind.BREAK)
    if name in _OBJECTS:
        return Piece(span, CodeKind.WORD, is_object=True)
    return Piece(span, CodeKind.MARK if is_void or name in _INVISIBLE else CodeKind.WORD)


def _text_attributes(tag: Tag) -> list[str]:
    """Return the names of a tag's attributes that people read."""
    if tag.name in ("link", "script", "style"):  # There a title names a set of style sheets.
        return []
    own = _OWN_TEXT_ATTRIBUTE.get(tag.name)
    if tag.name == "input" and tag.get("type") in _BUTTON_TYPES:
        own = "value"
    if tag.name == "meta" and (tag.get("name") or tag.get("property")) in _TEXT_METADATA:
        own = "content"
    return [name for name in tag.attributes if name in _TEXT_ATTRIBUTES or name == own]
