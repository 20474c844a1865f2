"""CoNLL-U, the format of Universal Dependencies: each sentence's words, with their parts of speech."""

import re
from collections.abc import Sequence
from pathlib import Path

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data.encodings import is_undecodable
from zhuyi.data.example import Example
from zhuyi.data.files import suffix
from zhuyi.errors import InputError

_FIELDS = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
_DECLARED_FIELDS = re.compile(r"#\s*global\.columns\s*=(.*)")  # CoNLL-U Plus
_WORD_LINE = re.compile(r"\d+(?:[-.]\d+)?(?:\t[^\t]+){5}\t(?:\d+|_)(?:\t[^\t]+){2}\t(?![BIOES](?:-|$))[^\t]+")
_NO_WORD = re.compile(r"\d+[-.]\d+")
"""The id of a contraction, whose words follow it, or of a word that was left unsaid."""
_SAMPLE_LINES = 200


def is_conllu(path: Path, lines: Sequence[str]) -> bool:
    if suffix(path) in (".conllu", ".conllup") or _DECLARED_FIELDS.match(lines[0]):
        return True
    words = [line for line in lines[:_SAMPLE_LINES] if line.strip() and not line.startswith("#")]
    return bool(words) and all(_WORD_LINE.fullmatch(line.rstrip()) for line in words)


def read_conllu(path: Path, lines: Sequence[str], options: FileOptions, notify: Notify) -> list[Example]:
    """Read the fields FORM and UPOS, or those of `--columns`, as `words` and `tags`."""
    declared = _DECLARED_FIELDS.match(lines[0])
    fields = declared[1].lower().split() if declared else _FIELDS
    word_place, tag_place = _places(path, fields, options.columns or ("form", "upos"))
    notify(f"{path}: CoNLL-U, columns {fields[word_place].upper()} (words), {fields[tag_place].upper()} (tags).")
    sentences: list[Example] = []
    is_open = False
    for number, line in enumerate(lines, 1):
        if not line.strip():
            is_open = False
            continue
        cells = [cell.strip() for cell in line.split("\t")] if "\t" in line else line.split()
        if line.startswith("#") or _NO_WORD.fullmatch(cells[0]):
            continue
        if len(cells) <= max(word_place, tag_place) or not cells[word_place] or not cells[tag_place]:
            raise InputError(f"{path}, line {number:,} lacks a field. CoNLL-U has {len(fields)}, with tabs between.")
        if fields[0] == "id" and not cells[0].isdigit():
            raise InputError(f"{path}, line {number:,} is no comment, and does not begin with a word's number.")
        if not is_open or cells[0] == "1":
            sentences.append(Example(str(path), number, {"words": [], "tags": []}))
            is_open = True
        sentences[-1].parts["words"].append(cells[word_place])
        sentences[-1].parts["tags"].append(cells[tag_place])
    if all(tag == "_" for sentence in sentences for tag in sentence.parts["tags"]):
        raise InputError(f"{path} has no tags in {fields[tag_place].upper()}. --columns form,xpos takes another field.")
    return [sentence._replace(problem=_problem(sentence, fields[tag_place])) for sentence in sentences]


def _places(path: Path, fields: Sequence[str], wanted: Sequence[str]) -> tuple[int, int]:
    places = {str(place + 1): place for place in range(len(fields))} | {name: i for i, name in enumerate(fields)}
    names = [name.lower() for name in wanted]
    if len(names) != 2 or not set(names) <= places.keys():
        raise InputError(
            f"For {path}, --columns takes the word's field and the tag's, by name or number: {', '.join(fields)}."
        )
    return places[names[0]], places[names[1]]


def _problem(sentence: Example, field: str) -> str | None:
    if is_undecodable(sentence.text("words") + sentence.text("tags")):
        return "bytes that do not decode"
    if field == "upos" and "_" in sentence.parts["tags"]:  # In other fields, it may mean that there is nothing to say.
        return "a word with no tag"
    return None
