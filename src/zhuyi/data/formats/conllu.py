"""Reading words and part-of-speech tags from CoNLL-U, the format of Universal Dependencies."""

import re
from collections.abc import Sequence
from pathlib import Path

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data import drop_reasons
from zhuyi.data.encodings import is_undecodable
from zhuyi.data.example import Example
from zhuyi.data.files import suffix
from zhuyi.errors import InputError

_FIELDS = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
_DECLARED_FIELDS = re.compile(r"#\s*global\.columns\s*=(.*)")  # CoNLL-U Plus
# Ten fields, with a number for ID and HEAD. A last field such as B-PER means that it is NER data instead.
_WORD_LINE = re.compile(r"\d+(?:[-.]\d+)?(?:\t[^\t]+){5}\t(?:\d+|_)(?:\t[^\t]+){2}\t(?![BIOES](?:-|$))[^\t]+")
_NON_WORD_ID = re.compile(r"\d+[-.]\d+")
"""The id of a multiword token, whose words follow it, or of an empty node."""
_SAMPLE_LINES = 200


def is_conllu(path: Path, lines: Sequence[str]) -> bool:
    """Whether a file is CoNLL-U, judging by its suffix or its first lines."""
    if suffix(path) in (".conllu", ".conllup") or _DECLARED_FIELDS.match(lines[0]):
        return True
    words = [line for line in lines[:_SAMPLE_LINES] if line.strip() and not line.startswith("#")]
    return bool(words) and all(_WORD_LINE.fullmatch(line.rstrip()) for line in words)


def read_conllu(path: Path, lines: Sequence[str], options: FileOptions, notify: Notify) -> list[Example]:
    """Read the fields FORM and UPOS, or those of `--columns`, as `words` and `tags`."""
    declared = _DECLARED_FIELDS.match(lines[0])
    fields = declared[1].lower().split() if declared else _FIELDS
    word_index, tag_index = _field_indices(path, fields, options.columns or ("form", "upos"))
    notify(f"{path}: CoNLL-U, columns {fields[word_index].upper()} (words), {fields[tag_index].upper()} (tags).")

    sentences: list[Example] = []
    in_sentence = False
    for number, line in enumerate(lines, 1):
        if not line.strip():
            in_sentence = False
            continue
        cells = [cell.strip() for cell in line.split("\t")] if "\t" in line else line.split()
        if line.startswith("#") or _NON_WORD_ID.fullmatch(cells[0]):
            continue
        if len(cells) <= max(word_index, tag_index) or not cells[word_index] or not cells[tag_index]:
            raise InputError(f"{path}, line {number:,} lacks a field. CoNLL-U has {len(fields)}, with tabs between.")
        if fields[0] == "id" and not cells[0].isdigit():
            raise InputError(f"{path}, line {number:,} is no comment, and does not begin with a word's number.")
        if not in_sentence or cells[0] == "1":
            sentences.append(Example(str(path), number, {"words": [], "tags": []}))
            in_sentence = True
        sentences[-1].parts["words"].append(cells[word_index])
        sentences[-1].parts["tags"].append(cells[tag_index])

    if all(tag == "_" for sentence in sentences for tag in sentence.parts["tags"]):
        raise InputError(f"{path} has no tags in {fields[tag_index].upper()}. --columns form,xpos takes another field.")
    return [sentence._replace(problem=_drop_reason(sentence, fields[tag_index])) for sentence in sentences]


def _field_indices(path: Path, fields: Sequence[str], requested: Sequence[str]) -> tuple[int, int]:
    """Return the indices of the word's field and the tag's, which are given by name or by number from 1."""
    index_by_name = {str(index + 1): index for index in range(len(fields))}
    index_by_name |= {name: index for index, name in enumerate(fields)}
    names = [name.lower() for name in requested]
    if len(names) != 2 or not all(name in index_by_name for name in names):
        raise InputError(
            f"For {path}, --columns takes the word's field and the tag's, by name or number: {', '.join(fields)}."
        )
    return index_by_name[names[0]], index_by_name[names[1]]


def _drop_reason(sentence: Example, field: str) -> str | None:
    if is_undecodable(sentence.text("words") + sentence.text("tags")):
        return drop_reasons.UNDECODABLE_BYTES
    if field == "upos" and "_" in sentence.parts["tags"]:  # In other fields, "_" may be a valid value.
        return drop_reasons.UNTAGGED_WORD
    return None
