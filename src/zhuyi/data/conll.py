"""Reading data for token classification from CoNLL columns, and converting BIO-style tags to entities."""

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
from zhuyi.data.example import PYTHON_DATA, Example
from zhuyi.data.fields import read_examples
from zhuyi.data.files import suffix
from zhuyi.data.formats import is_table
from zhuyi.data.formats.conllu import is_conllu, read_conllu
from zhuyi.data.formats.delimited import parse_tsv
from zhuyi.data.labels import classes_of
from zhuyi.data.sources import read_text_lines
from zhuyi.data.table import Row
from zhuyi.errors import InputError
from zhuyi.languages import UNSPACED_CHARACTER
from zhuyi.text.spans import Span

# The prefixes of the schemes BIO, BIOES, BILOU and BMES.
_PREFIXES = "BIESLUM"
_CONTINUES_ENTITY = "IELM"
_LEAVES_ENTITY_OPEN = "BIM"
_PREFIXED_TAG = re.compile(f"([{_PREFIXES}])[-_](.+)")

_RECORD_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet")
_RECORD_FIELDS = (Part("words", "tokens words"), Part("tags", "ner_tags tags labels ner upos pos_tags"))
_TAG_COLUMN_NAMES = ("tag", "tags", "label", "labels", "ner", "ner_tag", "ner_tags", "标签")
_FORMAT_HINT = "Each line is a word and its tag, with a tab or spaces between, and a blank line ends a sentence."
_SAMPLE_ROWS = 1000


class Entity(NamedTuple):
    """An entity's type, and the words from `first` up to but not including `end`."""

    label: str
    first: int
    end: int


def join_words(words: Sequence[str]) -> tuple[str, list[Span]]:
    """Join words into a text, and return it with their spans. Chinese that is tagged by character gets no spaces."""
    is_by_character = all(len(word) == 1 for word in words) and UNSPACED_CHARACTER.search("".join(words))
    separator = "" if is_by_character else " "
    spans = []
    start = 0
    for word in words:
        spans.append(Span(start, start + len(word)))
        start += len(word) + len(separator)
    return separator.join(words), spans


def with_prefixes(tags: Collection[str]) -> dict[str, str]:
    """Map each tag of a tag set to its standard form, with an upper-case prefix such as `B-` if it marks an entity."""
    entity_tags = set(tags) - {"O", "o"}
    if "B" in entity_tags and entity_tags <= set(_PREFIXES):  # There is one type of entity, which has no name.
        return {tag: f"{tag}-ENTITY" if tag in entity_tags else "O" for tag in tags}
    capitalized = {tag: tag[:1].upper() + tag[1:] for tag in tags}
    if entity_tags and all(_PREFIXED_TAG.fullmatch(capitalized[tag]) for tag in entity_tags):
        return capitalized
    if "O" in tags and not has_spans(tags):  # The IO scheme, in which neighbours with the same tag are one entity.
        return {tag: tag if tag == "O" else f"I-{tag}" for tag in tags}
    return {tag: tag for tag in tags}


def _split_tag(tag: str) -> tuple[str, str]:
    """Split a tag into its prefix and its type. One with no prefix counts as `S`, a single word."""
    match = _PREFIXED_TAG.fullmatch(tag)
    return (match[1], match[2]) if match else ("S", tag)


def entities(tags: Sequence[str]) -> list[Entity]:
    """Decode the BIO, BIOES or BILOU tags of a sentence into entities.

    An `I-` tag that continues nothing begins an entity. A tag with no prefix, other than `O`, is one by itself.
    """
    decoded: list[Entity] = []
    is_open = False
    for index, tag in enumerate(tags):
        prefix, label = _split_tag(tag)
        if prefix in _CONTINUES_ENTITY and is_open and decoded[-1].label == label:
            decoded[-1] = decoded[-1]._replace(end=index + 1)
        elif tag != "O":
            decoded.append(Entity(label, index, index + 1))
        is_open = prefix in _LEAVES_ENTITY_OPEN
    return decoded


def has_spans(tags: Iterable[str]) -> bool:
    """Whether the tags mark spans of words, as entities do, and not single words, as parts of speech do."""
    return any(map(_PREFIXED_TAG.fullmatch, tags))


def prefixes_of(sentences: Sequence[Sequence[str]]) -> set[str]:
    """Return the prefixes of the tagging scheme that the sentences use.

    In IOB1, `B-` only separates two adjacent entities of one type, and so is left out.
    """
    tag_set = {tag for tags in sentences for tag in tags}
    prefixes = {tag[0] for tag in tag_set if _PREFIXED_TAG.fullmatch(tag)}
    transitions = (pair for tags in sentences for pair in itertools.pairwise(["O", *tags]))
    is_iob1 = all(previous[2:] == tag[2:] for previous, tag in transitions if tag.startswith(("B-", "B_")))
    return prefixes - {"B"} if is_iob1 else prefixes


def invalid_transitions(tags: Sequence[str], prefixes: Collection[str]) -> Iterator[int]:
    """Yield the index of each tag that may not follow the one before it, in the scheme with these `prefixes`."""
    marks_beginnings = "B" in prefixes
    marks_ends = "E" in prefixes or "L" in prefixes
    open_label = None
    for index, tag in enumerate([*tags, "O"]):
        prefix, label = _split_tag(tag)
        if prefix in _CONTINUES_ENTITY:
            is_invalid = marks_beginnings and label != open_label
        else:
            is_invalid = marks_ends and open_label is not None
        if is_invalid:
            yield min(index, len(tags) - 1)
        open_label = label if prefix in _LEAVES_ENTITY_OPEN else None


def read_tagged(sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
    """Read sentences with the fields `words` and `tags`, from files or from (words, tags) pairs of lists."""
    sentences = []
    for number, source in enumerate(sources, 1):
        if is_path(source):
            sentences += _read_file(Path(source).expanduser(), options, notify)
        elif _is_tagged_sentence(source):
            words, tags = source
            sentences.append(Example(PYTHON_DATA, number, {"words": list(words), "tags": list(tags)}))
        else:
            raise InputError(f"Item {number:,} of the data is not a list of words with a list of as many tags.")
    if not sentences:
        raise InputError("There is no data: give a file with a word and its tag on each line.")

    standard_tags = _standardize_tags([tag for sentence in sentences for tag in sentence.parts["tags"]])
    for sentence in sentences:
        sentence.parts["tags"] = [standard_tags[tag] for tag in sentence.parts["tags"]]
    return sentences


def _is_tagged_sentence(item: object) -> bool:
    """Whether an item from Python is two lists of strings of the same length."""
    if not isinstance(item, Sequence) or len(item) != 2:
        return False
    words, tags = item
    if not isinstance(words, list | tuple) or not isinstance(tags, list | tuple):
        return False
    return len(words) == len(tags) and all(isinstance(text, str) for text in [*words, *tags])


def _standardize_tags(tags: Sequence[str]) -> dict[str, str]:
    """Map each tag to one with a standard prefix, and with the most frequent spelling of its entity type."""
    standard = with_prefixes(set(tags))
    entity_types = {tag: name[2:] for tag, name in standard.items() if _PREFIXED_TAG.fullmatch(name)}
    spellings = classes_of(entity_types[tag] for tag in tags if tag in entity_types)
    for tag, entity_type in entity_types.items():
        standard[tag] = standard[tag][:2] + spellings.get(entity_type, entity_type)
    return standard


def _read_file(path: Path, options: FileOptions, notify: Notify) -> list[Example]:
    if suffix(path) in _RECORD_SUFFIXES:
        return _read_records(path, options, notify)
    if is_table(path) and suffix(path) not in (".tsv", ".tab"):
        raise InputError(f"{path} is a table, not CoNLL columns. {_FORMAT_HINT}")
    lines = read_text_lines(path, options, notify)
    if is_conllu(path, lines):
        return read_conllu(path, lines, options, notify)
    return _parse_sentences(path, _split_lines(path, lines, options, notify), options)


def _read_records(path: Path, options: FileOptions, notify: Notify) -> list[Example]:
    """Read a file in which each record has a list of words and a list of tags."""
    sentences = read_examples([path], options, notify, _RECORD_FIELDS)
    for sentence in sentences:
        words, tags = sentence.parts["words"], sentence.parts["tags"]
        if not sentence.problem and len(words) != len(tags):
            raise InputError(f"{sentence.place} has {len(words):,} words but {len(tags):,} tags.")
        sentence.parts["words"] = [word or " " for word in words]
    if all(tag.isdigit() for sentence in sentences for tag in sentence.parts["tags"]):
        raise InputError(f"The tags of {path} are numbers, which do not say where entities begin. Give their names.")
    return sentences


def _split_lines(path: Path, lines: Sequence[str], options: FileOptions, notify: Notify) -> list[Row]:
    """Split each line at its tabs, or else at its spaces."""
    lines = [line.rstrip(" \t") for line in lines]
    if is_table(path):  # A spreadsheet may have quoted its cells.
        rows = parse_tsv(str(path), lines, options, notify).rows
    else:
        rows = [Row(number, line.split("\t")) for number, line in enumerate(lines, 1)]
    return [row if len(row.cells) > 1 else Row(row.line, re.split(" +", "".join(row.cells))) for row in rows]


def _parse_sentences(path: Path, rows: Sequence[Row], options: FileOptions) -> list[Example]:
    """Group rows of one word each into sentences, skipping a header and comments."""
    word_column, tag_column = _find_columns(rows, options)
    min_cells = max(1, word_column, tag_column) + 1
    has_prefixes = any(_PREFIXED_TAG.fullmatch(row.cells[tag_column]) for row in rows if row.cells[tag_column:])

    sentences: list[Example] = []
    in_sentence = False
    for row in rows:
        line = " ".join(row.cells)
        if not line.strip() or line.startswith("-DOCSTART-"):
            in_sentence = False
            continue

        tag = row.cells[tag_column].strip() if len(row.cells) >= min_cells else ""
        is_entity_tag = _is_entity_tag(tag)
        if not is_entity_tag:
            is_header = not sentences and tag.lower() in _TAG_COLUMN_NAMES
            is_comment = not in_sentence and _is_comment(line, has_prefixes)
            if is_header or is_comment:
                continue

        if is_undecodable(line):
            raise InputError(f"{path}, line {row.line:,} has bytes that do not decode. See --encoding.")
        if len(tag.split()) != 1 or (has_prefixes and not is_entity_tag):
            expected = "tag like O or B-PER" if has_prefixes else "tag"
            raise InputError(f"{path}, line {row.line:,} has no {expected}. {_FORMAT_HINT}")

        if not in_sentence:
            sentences.append(Example(str(path), row.line, {"words": [], "tags": []}))
            in_sentence = True
        sentences[-1].parts["words"].append(row.cells[word_column].strip() or " ")
        sentences[-1].parts["tags"].append(tag)
    return sentences


def _is_comment(line: str, has_prefixes: bool) -> bool:
    """Whether a line with no entity tag is a comment. Where tags have no prefixes, `#` may be a word with a tag."""
    return line.startswith("#") and (has_prefixes or bool(re.match("# .* |#.*=", line)))


def _find_columns(rows: Sequence[Row], options: FileOptions) -> tuple[int, int]:
    """Return the indices of the word and the tag in a row."""
    if options.columns:
        if len(options.columns) != 2 or not all(re.fullmatch("[1-9][0-9]{0,2}", number) for number in options.columns):
            raise InputError("For CoNLL files, --columns takes the numbers of the word's and the tag's, as in 2,4.")
        return int(options.columns[0]) - 1, int(options.columns[1]) - 1

    sample = [
        row.cells for row in rows[1:_SAMPLE_ROWS] if not row.is_blank and not row.cells[0].startswith(("#", "-DOC"))
    ]
    are_words_numbered = bool(sample) and all(len(cells) > 2 and cells[0].isdigit() for cells in sample)
    if not are_words_numbered:
        return 0, -1

    # The tag is last, unless other annotations follow a column of entity tags.
    inner_columns = range(2, min(map(len, sample)) - 1)
    for column in [-1, *reversed(inner_columns)]:
        if all(_is_entity_tag(cells[column]) for cells in sample):
            return 1, column
    return 1, -1


def _is_entity_tag(tag: str) -> bool:
    return tag == "O" or _PREFIXED_TAG.fullmatch(tag) is not None
