"""CoNLL columns, and the entities that a sequence of tags stands for."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from zhuyi.config.errors import InputError
from zhuyi.config.languages import UNSPACED_CHARACTER
from zhuyi.config.messages import Notify
from zhuyi.config.options import FileOptions
from zhuyi.data.corpus import is_path
from zhuyi.data.encodings import is_undecodable
from zhuyi.data.example import Example
from zhuyi.data.formats import is_table
from zhuyi.data.lines import read_lines
from zhuyi.data.spans import Span

_TAG = re.compile("([BIESLUM])[-_](.+)")
_TAG_HEADERS = ("tag", "tags", "label", "labels", "ner", "ner_tag", "ner_tags", "标签")


def running(words: Sequence[str]) -> tuple[str, list[Span]]:
    """The words as a text, and their places in it. Chinese that is given by character gets no spaces."""
    parts: list[str] = []
    spans, length = [], 0
    by_character = all(len(word) == 1 for word in words) and UNSPACED_CHARACTER.search("".join(words))
    for word in words:
        parts.append(word if by_character or not parts else f" {word}")
        length += len(parts[-1])
        spans.append(Span(length - len(word), length))
    return "".join(parts), spans


class Entity(NamedTuple):
    label: str
    first: int
    end: int


def with_prefixes(tags: Collection[str]) -> dict[str, str]:
    """Bare tags beside an `O` are the IO scheme, in which equal neighbours are one entity."""
    is_io = "O" in tags and not has_spans(tags)
    return {tag: f"I-{tag}" if is_io and tag != "O" else tag for tag in tags}


def entities(tags: Sequence[str]) -> list[Entity]:
    """Of BIO, BIOES or BILOU tags; an `I-` that continues nothing begins one. A tag with no prefix is one by itself."""
    found: list[Entity] = []
    is_open = False
    for place, tag in enumerate(tags):
        prefix, label = match.groups() if (match := _TAG.fullmatch(tag)) else ("S", tag)
        if prefix in "IELM" and is_open and found[-1].label == label:
            found[-1] = found[-1]._replace(end=place + 1)
        elif tag != "O":
            found.append(Entity(label, place, place + 1))
        is_open = prefix in "BIM"
    return found


def has_spans(tags: Iterable[str]) -> bool:
    """Else each word has a tag of its own, as with parts of speech."""
    return any(map(_TAG.fullmatch, tags))


def breaks(tags: Sequence[str], prefixes: Collection[str]) -> Iterator[int]:
    """The places of tags that do not follow from the one before, in the scheme that has these `prefixes`."""
    begins, ends = "B" in prefixes, bool({*"EL"} & {*prefixes})
    going_on = None
    for place, tag in enumerate([*tags, "O"]):
        prefix, label = match.groups() if (match := _TAG.fullmatch(tag)) else ("S", tag)
        if (prefix in "IELM" and label != going_on and begins) or (prefix not in "IELM" and going_on and ends):
            yield min(place, len(tags) - 1)
        going_on = label if prefix in "BIM" else None


def read_tagged(sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
    """`words` and `tags`: from files with a word first and its tag last on each line, or from pairs of lists."""
    sentences = []
    for number, source in enumerate(sources, 1):
        if is_path(source):
            sentences += _read(Path(source).expanduser(), options, notify)
            continue
        sides = list(source) if isinstance(source, Sequence) else []
        are_lists = all(isinstance(side, list | tuple) and all(isinstance(it, str) for it in side) for side in sides)
        if len(sides) != 2 or not are_lists or len(sides[0]) != len(sides[1]):
            raise InputError(f"Item {number:,} of the data is not a list of words with a list of as many tags.")
        sentences.append(Example("a list", number, {"words": list(sides[0]), "tags": list(sides[1])}))
    if not sentences:
        raise InputError("There is no data: give a file with a word and its tag on each line.")
    names = with_prefixes({tag for sentence in sentences for tag in sentence.parts["tags"]})
    for sentence in sentences:
        sentence.parts["tags"] = [names[tag] for tag in sentence.parts["tags"]]
    return sentences


def _read(path: Path, options: FileOptions, notify: Notify) -> list[Example]:
    form = "Each line is a word and its tag, with a tab or spaces between, and a blank line ends a sentence."
    if is_table(path) and ".tsv" not in path.suffixes:
        raise InputError(f"{path} is a table, not CoNLL columns. {form}")
    lines = [line.rstrip(" \t") for line in read_lines(path, options, notify)]
    rows = [line.split("\t") if "\t" in line else re.split(" +", line) for line in lines]
    has_prefixes = any(_TAG.fullmatch(cells[-1]) for cells in rows)
    sentences: list[list[list[str]]] = [[]]
    firsts = []
    for number, (line, cells) in enumerate(zip(lines, rows, strict=True), 1):
        tag = cells[-1].strip()
        is_sure = tag == "O" or _TAG.fullmatch(tag)
        is_comment = line.startswith("#") and not sentences[-1] and (has_prefixes or re.match("# .* |#.*=", line))
        if not line.strip() or line.startswith("-DOCSTART-"):
            sentences.append([])
        elif not is_sure and (is_comment or (number == 1 and tag.lower() in _TAG_HEADERS)):
            continue
        elif is_undecodable(line):
            raise InputError(f"{path}, line {number:,} has bytes that do not decode. See --encoding.")
        elif len(cells) < 2 or len(tag.split()) != 1 or (has_prefixes and not is_sure):
            raise InputError(f"{path}, line {number:,} has no tag{' like O or B-PER' * has_prefixes}. {form}")
        else:
            firsts += [number] * (not sentences[-1])
            sentences[-1].append([cell.strip() or " " for cell in cells])
    sentences = list(filter(None, sentences))
    column = int(all(cells[2:] and cells[0].isdigit() for sentence in sentences for cells in sentence))  # Numbered.
    return [
        Example(str(path), first, {"words": [cells[column] for cells in each], "tags": [cells[-1] for cells in each]})
        for first, each in zip(firsts, sentences, strict=True)
    ]
