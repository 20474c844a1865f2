"""CoNLL columns, and the entities that a sequence of tags stands for."""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data.columns import Part
from zhuyi.data.corpus import is_path
from zhuyi.data.encodings import is_undecodable
from zhuyi.data.example import Example
from zhuyi.data.fields import read_examples
from zhuyi.data.files import suffix
from zhuyi.data.formats import is_table
from zhuyi.data.formats.conllu import is_conllu, read_conllu
from zhuyi.data.formats.delimited import tab_separated
from zhuyi.data.labels import classes_of
from zhuyi.data.sources import read_text_lines
from zhuyi.data.table import Row
from zhuyi.errors import InputError
from zhuyi.languages import UNSPACED_CHARACTER
from zhuyi.text.spans import Span

_TAG = re.compile("([BIESLUM])[-_](.+)")
_FORM = (Part("words", "tokens words"), Part("tags", "ner_tags tags labels ner upos pos_tags"))
_TAG_HEADERS = ("tag", "tags", "label", "labels", "ner", "ner_tag", "ner_tags", "标签")
_FORMAT = "Each line is a word and its tag, with a tab or spaces between, and a blank line ends a sentence."
_SAMPLE = 1000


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
    """In the usual spelling. Bare tags beside an `O` are the IO scheme, in which equal neighbours are one entity."""
    others = {*tags} - {"O", "o"}
    if others and "B" in others and others <= {*"BIESLUM"}:  # Entities of one type, which has no name.
        return {tag: f"{tag}-ENTITY" if tag in others else "O" for tag in tags}
    if others and all(_TAG.fullmatch(tag[:1].upper() + tag[1:]) for tag in others):
        return {tag: tag[:1].upper() + tag[1:] for tag in tags}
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


def prefixes_of(sentences: Sequence[Sequence[str]]) -> set[str]:
    """Those of their scheme. In IOB1, `B-` only parts two entities of a type, and so does not count."""
    prefixes = {tag[0] for tag in {tag for tags in sentences for tag in tags} if _TAG.fullmatch(tag)}
    pairs = (pair for tags in sentences for pair in itertools.pairwise(["O", *tags]))
    return (
        prefixes - {"B"} if all(before[2:] == tag[2:] for before, tag in pairs if tag[:2] in ("B-", "B_")) else prefixes
    )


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
    names = _usual_spellings([tag for sentence in sentences for tag in sentence.parts["tags"]])
    for sentence in sentences:
        sentence.parts["tags"] = [names[tag] for tag in sentence.parts["tags"]]
    return sentences


def _usual_spellings(tags: Sequence[str]) -> dict[str, str]:
    """Map each tag to one with the usual prefix, and with one spelling for its type of entity."""
    names = with_prefixes(set(tags))
    entity_tags = {tag: match for tag, name in names.items() if (match := _TAG.fullmatch(name))}
    types = classes_of(entity_tags[tag][2] for tag in tags if tag in entity_tags)
    return names | {tag: match[0][:2] + types.get(match[2], match[2]) for tag, match in entity_tags.items()}


def _read_records(path: Path, options: FileOptions, notify: Notify) -> list[Example]:
    sentences = read_examples([path], options, notify, _FORM)
    for sentence in sentences:
        words, tags = sentence.parts["words"], sentence.parts["tags"]
        if not sentence.problem and len(words) != len(tags):
            raise InputError(f"{sentence.place} has {len(words):,} words but {len(tags):,} tags.")
    if all(tag.isdigit() for sentence in sentences for tag in sentence.parts["tags"]):
        raise InputError(f"The tags of {path} are numbers, which do not say where entities begin. Give their names.")
    return [it._replace(parts=it.parts | {"words": [word or " " for word in it.parts["words"]]}) for it in sentences]


def _read(path: Path, options: FileOptions, notify: Notify) -> list[Example]:
    if suffix(path) in (".jsonl", ".ndjson", ".json", ".parquet"):
        return _read_records(path, options, notify)
    if is_table(path) and suffix(path) not in (".tsv", ".tab"):
        raise InputError(f"{path} is a table, not CoNLL columns. {_FORMAT}")
    lines = read_text_lines(path, options, notify)
    if is_conllu(path, lines):
        return read_conllu(path, lines, options, notify)
    rows = _rows(path, lines, options, notify)
    word_place, tag_place = _places(rows, options)
    has_prefixes = any(_TAG.fullmatch(row.cells[tag_place]) for row in rows if row.cells[tag_place:])
    sentences: list[Example] = []
    is_open = False
    for row in rows:
        line = " ".join(row.cells)
        if not line.strip() or line.startswith("-DOCSTART-"):
            is_open = False
            continue
        has_cells = len(row.cells) > max(1, word_place, tag_place)
        tag = row.cells[tag_place].strip() if has_cells else ""
        is_sure = _is_entity_tag(tag)
        is_comment = line.startswith("#") and not is_open and (has_prefixes or re.match("# .* |#.*=", line))
        if not is_sure and (is_comment or (not sentences and tag.lower() in _TAG_HEADERS)):
            continue
        if is_undecodable(line):
            raise InputError(f"{path}, line {row.line:,} has bytes that do not decode. See --encoding.")
        if len(tag.split()) != 1 or (has_prefixes and not is_sure):
            wanted = "tag like O or B-PER" if has_prefixes else "tag"
            raise InputError(f"{path}, line {row.line:,} has no {wanted}. {_FORMAT}")
        if not is_open:
            sentences.append(Example(str(path), row.line, {"words": [], "tags": []}))
            is_open = True
        sentences[-1].parts["words"].append(row.cells[word_place].strip() or " ")
        sentences[-1].parts["tags"].append(tag)
    return sentences


def _rows(path: Path, lines: Sequence[str], options: FileOptions, notify: Notify) -> list[Row]:
    """Split each line at its tabs, or else at its spaces."""
    lines = [line.rstrip(" \t") for line in lines]
    if is_table(path):  # A spreadsheet may have quoted its cells.
        rows = tab_separated(str(path), lines, options, notify).rows
    else:
        rows = [Row(number, line.split("\t")) for number, line in enumerate(lines, 1)]
    return [row if len(row.cells) > 1 else Row(row.line, re.split(" +", "".join(row.cells))) for row in rows]


def _places(rows: Sequence[Row], options: FileOptions) -> tuple[int, int]:
    """Return the indices of the word and the tag in a row."""
    if options.columns:
        if len(options.columns) != 2 or not all(re.fullmatch("[1-9][0-9]{0,2}", it) for it in options.columns):
            raise InputError("For CoNLL files, --columns takes the numbers of the word's and the tag's, as in 2,4.")
        return int(options.columns[0]) - 1, int(options.columns[1]) - 1
    sample = [row.cells for row in rows[1:_SAMPLE] if not row.is_blank and not row.cells[0].startswith(("#", "-DOC"))]
    is_numbered = bool(sample) and all(len(cells) > 2 and cells[0].isdigit() for cells in sample)
    word_place = 1 if is_numbered else 0
    # The tag is last, unless only notes follow a column of entity tags.
    if sample and not all(_is_entity_tag(cells[-1]) for cells in sample):
        for place in reversed(range(word_place + 1, min(map(len, sample)) - 1)):
            if is_numbered and all(_is_entity_tag(cells[place]) for cells in sample):
                return word_place, place
    return word_place, -1


def _is_entity_tag(tag: str) -> bool:
    return tag == "O" or _TAG.fullmatch(tag) is not None
