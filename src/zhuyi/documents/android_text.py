"""The text of an Android string resource: its escapes, quotation marks, CDATA and inline markup."""

import re
import unicodedata
from xml.etree.ElementTree import Element

import regex

from zhuyi.documents.inline import CodeKind, InlineText
from zhuyi.documents.xml_file import KEPT_ENTITY, XmlFile, escape
from zhuyi.text import printf

_REFERENCE = re.compile(r"\s*(?:@[\w.:*+]+/[\w.]+|@null|@empty|\?[\w.:*/]+)\s*")
_FORMAT_SPECIFICATION = regex.compile(f"%%|{printf.PRINTF}")
# HTML that is written as text, as in CDATA, often has bare quotation marks around its attributes.
_HTML_TAG = r'<\w++(?:\s++[\w-]++="[^"<>\\]*+")++\s*+/?>'
_SOURCE_TOKEN = re.compile(
    rf"(?P<html>{_HTML_TAG})|(?P<entity>{KEPT_ENTITY.pattern})|(?P<code_units>(?:\\u[\dA-Fa-f]{{4}})++)"
    r'|\\(?P<escaped>.)|(?P<quote>")|(?P<space>[ \t\r\n]++)|[^<\\" \t\r\n\ufdd0]++|.',
    re.DOTALL,
)
_TARGET_TOKEN = re.compile(rf"{_HTML_TAG}|\w++|.", re.DOTALL)
_UNESCAPED = {"n": "\n", "t": "\t"}
_ESCAPED = {"\n": r"\n", "\t": r"\t", "\\": r"\\", '"': r"\"", "'": r"\'"}
_INVISIBLE_CATEGORIES = ("Cc", "Zs", "Zl", "Zp")  # Control characters and spaces, which the compiler would collapse.


class AndroidText:
    """The content of a `<string>` or an `<item>`, read as the resource compiler reads it."""

    def __init__(self, xml: XmlFile, element: Element) -> None:
        self.element = element
        self.markup = xml.content(element)
        self._xml = xml
        self._inline = InlineText[str]()
        self._html_tags: set[str] = set()
        self._wrapped_arguments: list[tuple[int, Element]] = []
        """Each `<xliff:g>` that holds only a format specification, with the index of that among all of them."""
        self._specifications: list[str] = []
        self._is_quoted = False
        self._has_begun = False
        self._has_pending_space = False
        self._add_content(element)
        self.source = self._inline.source
        self.codes = self._inline.identities(lambda markup: (markup, markup.split()[0]))

    @property
    def is_text(self) -> bool:
        """Whether there is something to translate, which a reference such as `@string/name` is not."""
        if _REFERENCE.fullmatch(self.markup):
            return False
        pieces = [piece for piece in self._inline.split(self.source) if isinstance(piece, str)]
        return any(character.isalpha() for piece in pieces for character in _FORMAT_SPECIFICATION.sub("", piece))

    def _add_content(self, element: Element) -> None:
        self._add_text(element.text or "")
        for child in element:
            self._add_pending_space()
            place = self._xml.places[child]
            is_protected = child.tag.endswith(":g")
            if is_protected and not len(child) and _arguments(child.text or "") == [child.text]:
                # The specification stays in sight, so that it is told from the others wherever a language puts it.
                self._wrapped_arguments.append((len(self._specifications), child))
                self._add_text(child.text or "")
            elif is_protected:
                self._specifications += _arguments("".join(child.itertext()))
                self._inline.add_code(CodeKind.WORD, self._xml.markup(child))
            elif child.text or len(child):
                self._inline.add_code(CodeKind.OPEN, place.start_tag.of(self._xml.text))
                self._add_content(child)
                self._add_pending_space()
                self._inline.add_code(CodeKind.CLOSE, place.end_tag.of(self._xml.text))
            else:
                self._inline.add_code(CodeKind.BREAK if child.tag == "br" else CodeKind.MARK, self._xml.markup(child))
            self._has_begun = True
            self._add_text(child.tail or "")

    def _add_text(self, text: str) -> None:
        """Undo the escapes. Outside quotation marks, white space collapses, and at both ends it is dropped."""
        self._specifications += _arguments(text)
        for token in _SOURCE_TOKEN.finditer(text):
            if token["space"] and not self._is_quoted:
                self._has_pending_space = self._has_begun
                continue
            self._add_pending_space()
            self._has_begun = True
            if token["quote"]:
                self._is_quoted = not self._is_quoted
            elif token["entity"]:
                self._inline.add_code(CodeKind.WORD, KEPT_ENTITY.sub(r"&\1;", token[0]))
            elif token["code_units"]:
                self._inline.add_text(bytes.fromhex(token[0].replace("\\u", "")).decode("utf-16-be", "replace"))
            elif token["escaped"]:
                self._inline.add_text(_UNESCAPED.get(token["escaped"], token["escaped"]))
            else:
                if token["html"]:
                    self._html_tags.add(token[0])
                self._inline.add_text(token[0])

    def _add_pending_space(self) -> None:
        if self._has_pending_space:
            self._inline.add_text(" ")
        self._has_pending_space = False

    def write(self, translation: str) -> str:
        """Return the content of an element that holds a translation of this text."""
        if translation == self.source:
            return self.markup
        pieces = self._inline.split(translation)
        written = []
        for index, piece in enumerate(pieces):
            if not isinstance(piece, str):
                written.append(piece.native)
                continue
            text = self._escaped(piece, is_first=index == 0, is_last=index == len(pieces) - 1)
            if "<![CDATA[" in self.markup and not len(self.element):
                written.append("<![CDATA[" + text.replace("]]>", "]]]]><![CDATA[>") + "]]>")
            else:
                written.append(escape(text))
        return self._wrap_arguments(written, [isinstance(piece, str) for piece in pieces])

    def _escaped(self, text: str, is_first: bool, is_last: bool) -> str:
        """Escape all that the compiler would drop, collapse, refuse, or take for a reference."""
        parts = []
        for token in _TARGET_TOKEN.finditer(text):
            if token[0] in self._html_tags or token[0].isalnum():
                parts.append(token[0])
            elif token[0] == " ":
                is_at_edge = (is_first and token.start() == 0) or (is_last and token.end() == len(text))
                parts.append(r"\u0020" if is_at_edge or parts[-1:] == [" "] else " ")
            else:
                parts += map(_escaped_character, token[0])
        escaped = "".join(parts)
        return "\\" + escaped if is_first and escaped.startswith(("@", "?")) else escaped

    def _wrap_arguments(self, pieces: list[str], are_text: list[bool]) -> str:
        """Join the pieces of a translation, with each format specification back in its own `<xliff:g>`."""
        source_positions = printf.numbered(self._specifications)
        wrappers: dict[str, list[Element]] = {}
        for index, element in self._wrapped_arguments:
            wrappers.setdefault(source_positions[index], []).append(element)
        texts = [piece for piece, is_text in zip(pieces, are_text, strict=True) if is_text]
        positions = iter(printf.numbered([argument for text in texts for argument in _arguments(text)]))

        def wrapped(found: regex.Match[str]) -> str:
            if found[0] == "%%" or not (elements := wrappers.get(next(positions))):
                return found[0]
            place = self._xml.places[elements.pop(0)]
            return place.start_tag.of(self._xml.text) + found[0] + place.end_tag.of(self._xml.text)

        return "".join(
            _FORMAT_SPECIFICATION.sub(wrapped, piece) if is_text else piece
            for piece, is_text in zip(pieces, are_text, strict=True)
        )


def _arguments(text: str) -> list[str]:
    return [found for found in _FORMAT_SPECIFICATION.findall(text) if found != "%%"]


def _escaped_character(character: str) -> str:
    if character in _ESCAPED:
        return _ESCAPED[character]
    if unicodedata.category(character) == "Cs" or character in "\ufffe\uffff":  # XML cannot hold these.
        return "\ufffd"
    if character != " " and unicodedata.category(character) in _INVISIBLE_CATEGORIES:
        return f"\\u{ord(character):04X}"
    return character
