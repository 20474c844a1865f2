"""Writing a translation as inline Markdown, so that its markup parses as it did and its text stays text."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import regex

from zhuyi.documents.inline import CodeKind
from zhuyi.documents.passages import Draft, Item, Piece, partners

if TYPE_CHECKING:
    from zhuyi.documents.markdown_parser import MarkdownParser

EMPHASIS_TAGS = {"*": "em", "_": "em", "**": "strong", "__": "strong", "~~": "del"}
"""The HTML for each delimiter. A piece of emphasis has its delimiter as its name."""
TEXT_TOKENS = ("text", "text_special")

# What is escaped unless the source has the character unescaped, and what always is.
_SPECIAL = regex.compile(
    r"""(?<optional>[`\[\]<{}|$~\xa0]|\*(?!\s)|(?<!\s)\*|(?<![\p{L}\p{N}])_|_(?![\p{L}\p{N}]))
    |\\(?![\p{L}\p{N}])|&(?=\#?\w+;)|(?<=^|\s)\#(?=\#*\s*$)""",
    regex.VERBOSE,
)
_ENTITIES = {"<": "&lt;", "\xa0": "&nbsp;"}
# It matches what stands before the character that would open a block: the number of a list item, or nothing.
_BLOCK_START = regex.compile(
    r"""(?:\d{1,9}(?=[.)](?:\s|$))|(?=[>|~<]|[-+*:](?:\s|$)|[-=_*:|\s]+$|\#+(?:\s|$)
    |```|\$\$|:::|!!!|\?\?\?|\[[ xX]\]|\[!|\[.*\]:))""",
    regex.VERBOSE,
)
_PUNCTUATION = regex.compile(r"[\p{P}\p{S}]")
_WORD_CHARACTER = regex.compile(r"[^\s\p{P}]")
_STOP_AT_END = regex.compile(r"(?r)(?<=\w)[,.;:!?，。、；：！？]+$")
# GitHub would take Chinese punctuation into the link.
_URL_BEFORE_WIDE_CHARACTER = regex.compile(r"https?://[!-~]++(?=[\u3001-\u303f\uff01-\uff20])")


def write_markdown(parser: "MarkdownParser", starts_line: bool, draft: Draft) -> str:
    """Write a passage in the plainest way that parses as it is meant.

    `starts_line` says that a block could open where the passage starts, which is not so in a heading or a cell.
    """
    draft = dataclasses.replace(draft, items=_tidy(draft.items))
    attempts = [(_unescaped_characters(draft), False), (set(), False), (set(), True)]
    for unescaped, emphasis_as_html in attempts:
        parts = [_write_item(draft, item, unescaped, emphasis_as_html) for item in draft.items]
        if not emphasis_as_html:
            _make_emphasis_flank(draft.items, parts)
        _separate_codes(draft.items, parts)
        _guard_lines(draft.items, parts, starts_line)
        if _parses_as_meant(parser, draft.items, parts, emphasis_as_html):
            break
    return draft.wrap(parts)


def write_title(quote: str, draft: Draft) -> str:
    """Write the title of a link, which stands within these quotation marks."""
    special = regex.compile(rf"[\\|{quote}]|&(?=#?\w+;)")
    return "".join(special.sub(r"\\\g<0>", item) if isinstance(item, str) else draft.copy(item) for item in draft.items)


def _is_emphasis(item: Item | None, kind: CodeKind | None = None) -> bool:
    return isinstance(item, Piece) and item.name in EMPHASIS_TAGS and kind in (None, item.kind)


def _unescaped_characters(draft: Draft) -> set[str]:
    """Return the characters that the source's text has, and never escapes."""
    plain: set[str] = set()
    escaped: set[str] = set()
    for piece in draft.source:
        if piece.text == piece.span.of(draft.text):
            plain.update(piece.text)
        else:
            escaped.update(piece.text)
    return plain - escaped


def _tidy(items: Sequence[Item]) -> list[Item]:
    """Move space out of emphasis, and punctuation that would keep it from closing. Drop emphasis that is empty."""
    result: list[Item] = []

    def append(item: Item) -> None:
        if isinstance(item, str) and result and isinstance(result[-1], str):
            result[-1] += item.lstrip(" ") if result[-1].endswith(" ") else item
        elif item:
            result.append(item)

    for item, following in itertools.pairwise([*items, ""]):
        if isinstance(item, str) and item[0].isspace():
            opening = []
            while result and _is_emphasis(result[-1], CodeKind.OPEN):
                opening.append(result.pop())
            for part in (item[: len(item) - len(item.lstrip())], *reversed(opening), item.lstrip()):
                append(part)
        elif _is_emphasis(item, CodeKind.CLOSE) and _is_emphasis(result[-1], CodeKind.OPEN):
            result.pop()
        elif _is_emphasis(item, CodeKind.CLOSE) and isinstance(inner := result[-1], str):
            end = len(inner.rstrip())
            is_before_word = isinstance(following, str) and _WORD_CHARACTER.match(following)
            if is_before_word and (stop := _STOP_AT_END.search(inner)):
                end = stop.start()
            result.pop()
            for part in (inner[:end], item, inner[end:]):
                append(part)
        else:
            append(item)
    return result


def _write_item(draft: Draft, item: Item, unescaped: set[str], emphasis_as_html: bool) -> str:
    if isinstance(item, str):
        return _escape(item, unescaped)
    if _is_emphasis(item) and emphasis_as_html:
        slash = "/" if item.kind is CodeKind.CLOSE else ""
        return f"<{slash}{EMPHASIS_TAGS[item.name]}>"
    if item.label:  # Its text was its label too.
        return f"][{item.label}]"
    return draft.copy(item)


def _escape(text: str, unescaped: set[str]) -> str:
    def escape(match: regex.Match[str]) -> str:
        if match["optional"] and match[0] in unescaped:
            return match[0]
        return _ENTITIES.get(match[0], "\\" + match[0])

    return _URL_BEFORE_WIDE_CHARACTER.sub(r"\g<0> ", _SPECIAL.sub(escape, text))


def _make_emphasis_flank(items: Sequence[Item], parts: list[str]) -> None:
    """Make each delimiter open or close, which Chinese would often keep it from doing.

    An underscore does not count next to a letter. Nor does any delimiter between a letter outside and punctuation
    inside, so a space is put there.
    """

    def neighbour(index: int, step: int) -> int:
        index += step
        while 0 <= index < len(parts) and (_is_emphasis(items[index]) or not parts[index]):
            index += step
        return index

    def character(index: int, step: int) -> str:
        index = neighbour(index, step)
        if not 0 <= index < len(parts):
            return " "
        return parts[index][0] if step > 0 else parts[index][-1]

    def is_word(character: str) -> bool:
        return bool(_WORD_CHARACTER.match(character)) and not (character.isascii() and _PUNCTUATION.match(character))

    for opening, closing in partners(items).items():
        if not _is_emphasis(items[opening]):
            continue
        if is_word(character(opening, -1)) and _PUNCTUATION.match(character(opening, 1)):
            parts[neighbour(opening, -1)] += " "
        if is_word(character(closing, 1)) and _PUNCTUATION.match(character(closing, -1)):
            after = neighbour(closing, 1)
            parts[after] = " " + parts[after]
        if is_word(character(opening, -1)) or is_word(character(closing, 1)):
            parts[opening] = parts[closing] = parts[opening].replace("_", "*")


def _separate_codes(items: Sequence[Item], parts: list[str]) -> None:
    """Keep a code from merging with what has come to stand next to it."""
    for index in range(1, len(parts)):
        before, after = parts[index - 1], parts[index]
        junction = before[-1:] + after[:1]
        if junction == "![" and isinstance(items[index - 1], str):
            parts[index - 1] = before[:-1] + "\\!"
        elif junction in ("](", "]:") and isinstance(items[index], str) and before.startswith(("[^", "[[")):
            parts[index] = "\\" + after
        elif isinstance(items[index - 1], Piece) and regex.fullmatch(r"``|\$[$\d]", junction):
            parts[index] = " " + after


def _guard_lines(items: Sequence[Item], parts: list[str], starts_line: bool) -> None:
    """Keep each line from opening a block, and a hard line break from leaving a line blank."""
    is_line_start = starts_line
    last = max(index for index, item in enumerate(items) if isinstance(item, Piece) or item.strip())
    for index, item in enumerate(items):
        if isinstance(item, Piece) and item.name == "hardbreak":
            if is_line_start or index == last:
                parts[index] = "<br>"
            is_line_start = parts[index] != "<br>"
            continue
        if is_line_start and isinstance(item, str):
            text = parts[index].lstrip()
            marker = _BLOCK_START.match(text)
            parts[index] = text if marker is None else f"{marker[0]}\\{text[marker.end() :]}"
        elif is_line_start and parts[index].startswith(("<!", "<?")):  # A comment would open an HTML block.
            parts[index] = "&#32;" + parts[index]
        if parts[index]:
            is_line_start = False


def _parses_as_meant(parser: "MarkdownParser", items: Sequence[Item], parts: Sequence[str], as_html: bool) -> bool:
    """Return whether the new text parses as text, and each code of Markdown's own as the code that it was."""
    written = "".join(parts)
    token_at = [token for token, span in parser.inline(written) for _ in range(*span)]
    start = 0
    for item, part in zip(items, parts, strict=True):
        tokens = token_at[start + len(part) - len(part.lstrip()) : start + len(part.rstrip())]
        start += len(part)
        if isinstance(item, str):
            if any(token.type not in TEXT_TOKENS for token in tokens):
                return False
        elif _is_emphasis(item) and not as_html:
            nesting = 1 if item.kind is CodeKind.OPEN else -1
            if any(token.nesting != nesting or len(token.markup) != len(item.name) for token in tokens):
                return False
        elif item.kind is not None and tokens and tokens[0].type in TEXT_TOKENS and item.name != "hardbreak":
            return False
    return True
