"""The syntax of JSON: a tree whose values know their place in the text, so that they can be replaced one by one.

The `json` module checks the syntax and decodes the strings, but tells no places, and would write the file anew.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from zhuyi.cancellation import interruptible
from zhuyi.documents.base import SourceFile

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_STRING_OR_COMMENT = re.compile(rf"(?s){_STRING}?|(//[^\r\n]*|/\*.*?(?:\*/|\Z)|\A\ufeff)")
_TOKEN = re.compile(rf'{_STRING}|[\[\]{{}}]|[^\s,:"\[\]{{}}]+')
_ESCAPE = re.compile(r"\\u[dD][89abAB][\dA-Fa-f]{2}\\u[\dA-Fa-f]{4}|\\u[\dA-Fa-f]{4}|\\.")
_MAX_DEPTH = 100  # Catalogues have a handful of levels, and Python's stack holds a thousand.


@dataclass(eq=False)
class Node:
    """A JSON value."""

    start: int
    end: int
    line: int
    member_start: int
    """Where its key starts, or in an array the value itself."""
    name: str | None = None
    """Its key, if it is in an object."""
    string: str | None = None
    bracket: str | None = None
    """The opening bracket of an object or an array."""
    children: list["Node"] = field(default_factory=list)

    @property
    def members(self) -> dict[str, "Node"]:
        """The values of an object, by their keys."""
        return {child.name: child for child in self.children if child.name is not None}

    def member_string(self, name: str) -> str | None:
        return next((child.string for child in self.children if child.name == name), None)

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


def parse_tree(file: SourceFile) -> Node:
    """Parse a file with one object or array. It may have comments, as browsers allow in `messages.json`."""
    text = _STRING_OR_COMMENT.sub(lambda match: re.sub(".", " ", match[1]) if match[1] else match[0], file.text)
    _check_syntax(file, text)
    document = Node(0, len(text), 1, 0)
    open_nodes = [document]
    key: re.Match[str] | None = None
    line = 1
    position = 0
    for token in interruptible(_TOKEN.finditer(text)):
        parent = open_nodes[-1]
        if token[0] in ("]", "}"):
            open_nodes.pop().end = token.end()
            continue
        if parent.bracket == "{" and key is None:
            key = token
            continue
        line += text.count("\n", position, token.start())
        position = token.start()
        node = Node(token.start(), token.end(), line, (key or token).start(), _decode(key[0]) if key else None)
        parent.children.append(node)
        key = None
        if token[0].startswith('"'):
            node.string = _decode(token[0])
        elif token[0] in ("[", "{"):
            node.bracket = token[0]
            open_nodes.append(node)
        if len(open_nodes) > _MAX_DEPTH:
            raise file.error(line, f"values are nested more than {_MAX_DEPTH} deep.")
    [root] = document.children
    if not root.bracket:
        raise file.error(root.line, "expected an object or an array of messages.")
    return root


def _check_syntax(file: SourceFile, text: str) -> None:
    try:
        json.loads(text, parse_int=str, strict=False)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data" and text[error.pos] in "[{":
            problem = (
                "a second JSON value starts here, so this is JSON Lines and no catalogue of messages. "
                "Put the texts to translate in a file of their own, one on each line."
            )
            raise file.error(error.lineno, problem) from None
        raise file.error(error.lineno, f"not valid JSON at column {error.colno:,} ({error.msg}).") from None
    except RecursionError:
        raise file.error(None, f"values are nested more than {_MAX_DEPTH} deep.") from None


def _decode(literal: str) -> str:
    return json.loads(literal, strict=False) if "\\" in literal else literal[1:-1]


def escapes_unicode(text: str) -> bool:
    """Whether a file writes all visible characters outside ASCII as escapes, and has any."""
    if not text.removeprefix("\ufeff").isascii():
        return False
    characters = (_decode(f'"{escape}"') for escape in _ESCAPE.findall(text) if escape.startswith("\\u"))
    return any(character.isprintable() and not character.isascii() for character in characters)


def encode_string(text: str, like: str, only_ascii: bool) -> str:
    """Write a JSON string with the escapes that the literal `like` uses, such as `\\/` or `\\u00a0`."""
    if _decode(like) == text:
        return like
    spellings = {_decode(f'"{escape}"'): escape for escape in _ESCAPE.findall(like)}

    def spelling(character: str) -> str:
        is_surrogate = "\ud800" <= character <= "\udfff"
        return spellings.get(character) or json.dumps(character, ensure_ascii=only_ascii or is_surrogate)[1:-1]

    return '"' + re.sub(r"[^A-Za-z0-9 ]", lambda match: spelling(match[0]), text) + '"'
