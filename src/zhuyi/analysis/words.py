"""The `words` command: nearest neighbours, analogies, word similarity scores, and plots and exports of word vectors."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zhuyi.analysis.word_vectors import WordVectors, unit_length
from zhuyi.config.options import WordsOptions
from zhuyi.console import Notify, shortened
from zhuyi.data.columns import Kind, Part
from zhuyi.data.encodings import is_undecodable
from zhuyi.data.example import Example, usable
from zhuyi.data.fields import examples_of, read_examples
from zhuyi.data.formats import is_table
from zhuyi.data.lines import read_lines
from zhuyi.data.media import Floats
from zhuyi.data.table import Row, Table
from zhuyi.errors import InputError, pluralize, warn
from zhuyi.inference.model import LoadedModel
from zhuyi.storage.output import check_output, output_file, write_output
from zhuyi.tasks.base import Record
from zhuyi.views.trace import FIGURE_SUFFIXES, check_suffix

_SIMILARITY_COLUMNS = (
    Part("word1", "word1 word_1 w1 first 词1"),
    Part("word2", "word2 word_2 w2 second 词2"),
    Part("score", "score similarity simlex999 sim human_(mean) 分数 相似度", Kind.NUMBER),
)


def query_word_vectors(
    model: LoadedModel, words: Sequence[str], raw_options: Mapping[str, Any], notify: Notify
) -> list[Record]:
    """Return a record of neighbours for each word, or a single one for an analogy, and write any plot or export.

    With a word similarity data set, a last record holds the Spearman correlation.
    """
    options = WordsOptions.parse(raw_options)
    _check_arguments(words, options)
    _check_outputs(model, options)
    vectors = WordVectors(model)
    records = _neighbour_records(model, vectors, words, options)
    if options.plot:
        _plot(vectors, records, options.plot, options.overwrite)
        notify(f"Wrote {options.plot}.")
    if options.export:
        _export(vectors, options.export, options.overwrite)
        notify(f"Wrote {pluralize(len(vectors.words), 'vector')} to {options.export}.")
    if options.similarity:
        pairs = usable(_read_similarity_pairs(options.similarity, options, notify))
        records.append(_evaluate_similarity(vectors, pairs))
    return records


def _check_arguments(words: Sequence[str], options: WordsOptions) -> None:
    if not all(isinstance(word, str) and word.strip() and not is_undecodable(word) for word in words):
        raise InputError("Give each word as a separate string that is not blank.")
    needs_words = options.plot or not (options.similarity or options.export)
    if needs_words and not words:
        raise InputError("Give the words to look up. Only --similarity and --export need none.")
    if options.analogy and len(words) != 3:
        raise InputError("--analogy takes three words, as in: man king woman.")


def _check_outputs(model: LoadedModel, options: WordsOptions) -> None:
    """Refuse an output file that cannot be written or would replace an input, before any work is done."""
    inputs = list(model.files)
    if options.similarity:
        inputs.append(options.similarity)
    if options.plot:
        suffix = check_suffix(options.plot, FIGURE_SUFFIXES)
        check_output(options.plot, inputs, options.overwrite, suffix)
    if options.export:
        check_output(options.export, inputs, options.overwrite)


def _neighbour_records(
    model: LoadedModel, vectors: WordVectors, words: Sequence[str], options: WordsOptions
) -> list[Record]:
    known = _find_all(vectors, words)
    unknown = [repr(shortened(word, 30)) for word in words if word not in known]
    if unknown:
        message = f"{model.name} does not know {', '.join(unknown[:20])}."
        if options.analogy or not known:
            raise InputError(message)
        warn(message)

    if options.analogy:  # a is to b as c is to b - a + c.
        a, b, c = (unit_length(known[word]) for word in words)
        return [{"words": list(words), "neighbours": vectors.nearest(b - a + c, options.top_k, exclude=words)}]
    records = []
    for word in words:
        neighbours = vectors.nearest(known[word], options.top_k, exclude=[word]) if word in known else []
        records.append({"words": [word], "neighbours": neighbours})
    return records


def _find_all(vectors: WordVectors, words: Iterable[str]) -> dict[str, Floats]:
    """Return the vector of each word that is in the vocabulary."""
    known = {}
    for word in words:
        vector = vectors.find(word)
        if vector is not None:
            known[word] = vector
    return known


def _plot(vectors: WordVectors, records: Sequence[Record], path: Path, overwrite: bool) -> None:
    from zhuyi.views.plot import figure_bytes
    from zhuyi.views.word_scatter import Point, draw_words

    # A word is plotted once: as a query if it is one, else in the group of the first query that it is near.
    points = {}
    for group, record in reversed(list(enumerate(records))):
        for neighbour in record["neighbours"]:
            points[neighbour["text"]] = Point(neighbour["text"], group, is_query=False)
    for group, record in enumerate(records):
        if record["neighbours"]:
            for word in record["words"]:
                points[word] = Point(word, group, is_query=True)

    unit_vectors = unit_length(np.stack(list(_find_all(vectors, points).values())))
    figure = draw_words(list(points.values()), unit_vectors)
    write_output(path, figure_bytes(figure, path.suffix.lower()), overwrite=overwrite)


def _export(vectors: WordVectors, path: Path, overwrite: bool) -> None:
    """Write all vectors in word2vec's text format."""
    count, dimensions = vectors.vectors.shape
    vector_format = " %.6g" * dimensions
    with output_file(path, (), overwrite) as file:
        assert file is not None
        file.write(f"{count} {dimensions}\n".encode())
        for word, vector in zip(vectors.words, vectors.vectors, strict=True):
            numbers = vector_format % tuple(vector.tolist())
            file.write(f"{word}{numbers}\n".encode())


def _read_similarity_pairs(path: Path, options: WordsOptions, notify: Notify) -> list[Example]:
    """Read word pairs and their scores from a table, or from plain text with spaces between the columns."""
    if not is_table(path):
        lines = read_lines(path.expanduser(), options, notify)
        if lines and not any("\t" in line for line in lines):
            rows = [Row(number, line.split()) for number, line in enumerate(lines, 1)]
            return list(examples_of(Table(str(path), rows, None), options, notify, _SIMILARITY_COLUMNS))
    return read_examples([path], options, notify, _SIMILARITY_COLUMNS)


def _evaluate_similarity(vectors: WordVectors, pairs: Sequence[Example]) -> Record:
    """Compute Spearman's correlation between cosine similarity and the human scores, skipping unknown words."""
    cosines = []
    scores = []
    unknown_words = []
    for pair in pairs:
        unit_vectors = []
        for word in (pair.text("word1"), pair.text("word2")):
            vector = _find_or_lowercase(vectors, word)
            if vector is None:
                unknown_words.append(word)
            else:
                unit_vectors.append(unit_length(vector))
        if len(unit_vectors) == 2:
            cosines.append(float(unit_vectors[0] @ unit_vectors[1]))
            scores.append(_parse_score(pair))

    if len(set(scores)) < 2 or len(set(cosines)) < 2:
        raise InputError(f"The model knows the words of too few pairs of {pairs[0].file} to rank them.")
    skipped = len(pairs) - len(scores)
    if skipped:
        examples = ", ".join(list(dict.fromkeys(unknown_words))[:10])
        warn(f"Skipping {pluralize(skipped, 'pair')} with an unknown word, such as {examples}.")
    spearman = float(np.corrcoef(_ranks(cosines), _ranks(scores))[0, 1])
    return {"spearman": spearman, "pairs": len(scores), "unknown_pairs": skipped}


def _find_or_lowercase(vectors: WordVectors, word: str) -> Floats | None:
    """Look a word up, then in lowercase, so that a model of lowercased text knows "Jerusalem" too."""
    vector = vectors.find(word)
    return vectors.find(word.lower()) if vector is None else vector


def _parse_score(pair: Example) -> float:
    """Parse a pair's score, which may have a decimal comma."""
    text = pair.text("score")
    try:
        score = float(text.replace(",", "."))
    except ValueError:
        score = math.nan
    if not math.isfinite(score):
        raise InputError(f"{pair.place}: the score {shortened(text, 20)!r} is not a number.")
    return score


def _ranks(values: Sequence[float]) -> list[float]:
    """Rank values from 1. Ties share the mean of their ranks."""
    _, value_indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    mean_ranks = counts.cumsum() - (counts - 1) / 2
    return list(mean_ranks[value_indices])
