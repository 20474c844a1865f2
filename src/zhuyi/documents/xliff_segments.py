"""The segments of a unit of XLIFF 1.2 or 2, as text with tags. Translation and training both read these."""

import re
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple
from xml.etree.ElementTree import Element

from zhuyi.documents.inline import Bracket, CodeKind, InlineText, match_brackets

SUFFIXES = (".xlf", ".xliff", ".sdlxliff", ".mqxliff", ".mxliff", ".txlf")
UNIT_TAGS = ("trans-unit", "unit")
"""A unit's name in version 1.2 and in version 2."""
NEEDS_REVIEW = "zhuyi:needs-review"
"""The `subState` of a model's translation. Version 2 has no state for that."""

_ENCLOSING_CODES = ("g", "pc", "mrk")
_START_CODES = ("bpt", "bx", "sc", "sm")
_END_CODES = ("ept", "ex", "ec", "em")
_ANGULAR_CODE = re.compile(r"(?P<side>START|CLOSE)_(?P<name>\w+?)(?:_\d+)?")
"""Angular writes the tags of an element as two `<x>` with such ids."""
_LINE_BREAK_TYPES = ("lb", "x-br", "xlf:lb")
_INDENTATION = re.compile(r"(?<![ \t\n])[ \t]*+\n++[ \t]\s*+")
_UNSTARTED_STATES = ("new", "initial")
_LONGEST_NAME = 30  # A name or a term may be its own translation, but hardly a text of more characters than this.


class InlineCode(NamedTuple):
    """The markup that a code stands for: the siblings from `first` to `last`, or one of the tags of `first`."""

    first: Element
    last: Element
    is_tag_only: bool = False

    @property
    def identity(self) -> Hashable:
        """What the code has in common with its copy in a target. An annotation may have another id there."""
        return self.first.tag, self.first.get("type") if self.first.tag == "mrk" else self.first.get("id")


@dataclass
class Segment:
    """A source with its target, if it has one."""

    name: str | None
    """What tells it from the other segments of its unit."""
    parent: Element
    """The `<segment>` of version 2, or the `<trans-unit>`."""
    source: Element
    target: Element | None
    inline: InlineText[InlineCode]
    source_text: str
    target_text: str
    state: str | None
    margins: tuple[str, str]
    """The white space around the source that is only layout."""

    @property
    def is_unconfirmed_copy(self) -> bool:
        """Whether the target repeats the source, and nothing says that this is meant."""
        return self.target_text == self.source_text and self.state is None

    @property
    def is_translated(self) -> bool:
        """Whether the target is a translation. Tools fill in the source, or an outdated match, where there is none."""
        if not self.target_text.strip() or self.state == "needs-translation":
            return False
        if self.is_unconfirmed_copy:
            return len(self.source_text) <= _LONGEST_NAME
        return self.target_text != self.source_text or self.state not in _UNSTARTED_STATES

    @property
    def is_draft(self) -> bool:
        state = self.state or ""
        return state.startswith("needs-") or state in (*_UNSTARTED_STATES, NEEDS_REVIEW)

    @property
    def has_fixed_order(self) -> bool:
        """Whether the file forbids reordering the codes, or has pairs that overlap and might end before they start."""
        if any(code.get("canReorder") == "no" for code in self.source.iter()):
            return True
        codes = [piece for piece in self.inline.split(self.source_text) if not isinstance(piece, str)]
        return sum(code.kind is CodeKind.MARK and _bracket(code.native.first) is not None for code in codes) > 1


def read_segments(unit: Element, inherited: Mapping[str, str]) -> Iterator[Segment]:
    """Yield the segments of a unit, given the attributes that it has or inherits. With `translate="no"` it has none."""
    if inherited.get("translate") == "no":
        return
    for name, parent, source, target in _sides(unit):
        inline = _read_inline(source, source.get("xml:space") or inherited.get("xml:space"))
        source_text = inline.source
        target_text = ""
        if target is not None:
            space = target.get("xml:space") or source.get("xml:space") or inherited.get("xml:space")
            target_text = inline.tag_translation(_read_inline(target, space), lambda code: code.identity)
        margins = ("", "")
        if "preserve" not in (source.get("xml:space"), inherited.get("xml:space")):
            margins = _margins(source)
            source_text = source_text.strip()
            target_text = target_text.strip()
        yield Segment(name, parent, source, target, inline, source_text, target_text, _state(parent), margins)


def declared_languages(unit: Element, inherited: Mapping[str, str]) -> tuple[str | None, str | None]:
    """Return the source and the target language of a unit, as the file names them."""
    source = inherited.get("source-language") or inherited.get("srcLang")
    target = inherited.get("target-language") or inherited.get("trgLang")
    if not target and (target_element := unit.find("target")) is not None:
        target = target_element.get("xml:lang")
    return source, target


def _sides(unit: Element) -> Iterator[tuple[str | None, Element, Element, Element | None]]:
    """Yield the name, the parent, the source and the target of each segment."""
    parents = unit.findall("segment") if unit.tag == "unit" else [unit]
    for number, parent in enumerate(parents, 1):
        source = parent.find("source")
        target = parent.find("target")
        marked_sources = _marked_segments(parent.find("seg-source"))
        marked_targets = _marked_segments(target)
        has_whole_target = target is not None and not marked_targets and "".join(target.itertext()).strip()
        if marked_sources and not has_whole_target:
            for name, marked_source in marked_sources.items():
                yield name, parent, marked_source, marked_targets.get(name)
        elif source is not None:
            yield str(number) if len(parents) > 1 else None, parent, source, target


def _marked_segments(side: Element | None) -> dict[str, Element]:
    """Return the segments that XLIFF 1.2 marks with `<mrk mtype="seg">`, by their id."""
    marks = [] if side is None else [mark for mark in side.iter("mrk") if mark.get("mtype") == "seg"]
    nested = {inner for mark in marks for child in mark for inner in child.iter("mrk")}
    return {mark.get("mid", str(index)): mark for index, mark in enumerate(marks) if mark not in nested}


def _state(parent: Element) -> str | None:
    if parent.get("state") == "initial" and parent.get("subState") == NEEDS_REVIEW:
        return NEEDS_REVIEW
    if parent.get("approved") == "yes":
        return "final"
    target = parent.find("target")
    return parent.get("state") if target is None else target.get("state", parent.get("state"))


def _margins(source: Element) -> tuple[str, str]:
    first = source.text or ""
    last = (source[-1].tail or "") if len(source) else first
    return first.removesuffix(first.lstrip()), last.removeprefix(last.rstrip())


def _read_inline(side: Element, space: str | None) -> InlineText[InlineCode]:
    """Read a source or a target. Unless `space` is "preserve", a line break with indentation is a space."""
    inline: InlineText[InlineCode] = InlineText()

    def add_text(text: str | None) -> None:
        if text:
            inline.add_text(text if space == "preserve" or "\n" not in text else _INDENTATION.sub(" ", text))

    def add_content(element: Element) -> None:
        add_text(element.text)
        children = list(element)
        if not children:
            return
        ends = match_brackets([_bracket(child) for child in children])
        closing = set(ends.values())
        index = 0
        while index < len(children):
            child = children[index]
            if index in ends and _is_protected(child):
                index = ends[index]
                inline.add_code(CodeKind.WORD, InlineCode(child, children[index]))
            elif index in ends or index in closing:
                inline.add_code(CodeKind.OPEN if index in ends else CodeKind.CLOSE, InlineCode(child, child))
            elif child.get("mtype") == "x-sdl-deleted":
                pass  # A tracked change has deleted this text.
            elif child.tag in _ENCLOSING_CODES and (child.text or len(child)) and not _is_protected(child):
                inline.add_code(CodeKind.OPEN, InlineCode(child, child, is_tag_only=True))
                add_content(child)
                inline.add_code(CodeKind.CLOSE, InlineCode(child, child, is_tag_only=True))
            else:
                text_before = children[index - 1].tail if index else element.text
                inline.add_code(_standalone_kind(child, text_before or ""), InlineCode(child, child))
            add_text(children[index].tail)
            index += 1

    add_content(side)
    return inline


def _bracket(code: Element) -> Bracket | None:
    """Describe a code that is one end of a pair."""
    if code.tag in (*_START_CODES, *_END_CODES):
        return Bracket(code.get("rid") or code.get("startRef") or code.get("id"), opens=code.tag in _START_CODES)
    if code.tag == "x" and (angular := _ANGULAR_CODE.fullmatch(code.get("id", ""))):
        return Bracket(angular["name"], opens=angular["side"] == "START")
    return None


def _is_protected(code: Element) -> bool:
    return code.get("mtype") == "protected" or "no" in (code.get("translate"), code.get("its:translate"))


def _standalone_kind(code: Element, text_before: str) -> CodeKind:
    """Tell a variable from formatting: by what the code says that it stands for, or else by the spaces around it."""
    if _is_protected(code):
        return CodeKind.WORD
    native = (code.text or code.get("equiv-text") or code.get("disp") or code.get("equiv") or "").strip()
    if (code.get("ctype") or code.get("subType")) in _LINE_BREAK_TYPES or re.match(r"<br\b", native):
        return CodeKind.BREAK
    if code.tag not in ("x", "ph") or native.startswith("<"):
        return CodeKind.MARK
    text_after = code.tail or ""
    stands_apart = text_before[-1:].isspace() and not text_after[:1].isalnum()
    begins_sentence = not text_before and text_after[:1].isspace()
    return CodeKind.WORD if native or stands_apart or begins_sentence else CodeKind.MARK
