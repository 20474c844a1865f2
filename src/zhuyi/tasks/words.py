"""`words`: neighbours, analogies, a plot, a score on a similarity list, and the vectors as a file."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zhuyi.config.errors import InputError, counted, warn
from zhuyi.config.messages import Notify, shortened
from zhuyi.config.options import WordsOptions
from zhuyi.data.columns import Kind, Part
from zhuyi.data.encodings import is_undecodable
from zhuyi.data.example import Example, usable
from zhuyi.data.fields import examples_of, read_examples
from zhuyi.data.formats import is_table
from zhuyi.data.lines import read_lines
from zhuyi.data.table import Row, Table
from zhuyi.storage.output import check_output, output_file, write_output
from zhuyi.tasks.loaded import Loaded
from zhuyi.tasks.task import Record
from zhuyi.tasks.vectors import WordVectors, unit
from zhuyi.views.trace import PICTURES, check_suffix

_SIMILARITY = (
    Part("word1", "word1 word_1 w1 first 词1"),
    Part("word2", "word2 word_2 w2 second 词2"),
    Part("score", "score similarity simlex999 sim human_(mean) 分数 相似度", Kind.NUMBER),
)


def check(words: Sequence[str], options: WordsOptions) -> None:
    """What needs no model."""
    if not all(isinstance(word, str) and word.strip() and not is_undecodable(word) for word in words):
        raise InputError("Each word is a text of its own, and none can be blank.")
    if not (words or options.similarity or options.export) or (options.plot and not words):
        raise InputError("Give the words to look up. Only --similarity and --export need none.")
    if options.analogy and len(words) != 3:
        raise InputError("--analogy takes three words, as in: man king woman.")
    if options.plot:
        check_suffix(options.plot, PICTURES)


def look_up(model: Loaded, words: Sequence[str], given: Mapping[str, Any], notify: Notify) -> list[Record]:
    """A record for each word, or one for an analogy; and then one for a similarity list."""
    check(words, options := WordsOptions.parse(given))
    inputs = [*model.files, *filter(None, [options.similarity])]
    if options.plot:
        check_output(options.plot, inputs, options.overwrite, options.plot.suffix.lower())
    if options.export:
        check_output(options.export, inputs, options.overwrite)
    vectors = WordVectors(model)
    known = {word: vector for word in words if (vector := vectors.find(word)) is not None}
    if unknown := [repr(shortened(word, 30)) for word in words if word not in known]:
        message = f"{model.name} does not know {', '.join(unknown[:20])}."
        if options.analogy or not known:
            raise InputError(message)
        warn(message)

    if options.analogy:
        first, second, third = (unit(known[word]) for word in words)
        records = [{"words": list(words), "neighbours": vectors.nearest(second - first + third, options.top_k, words)}]
    else:
        found = (vectors.nearest(known[word], options.top_k, [word]) if word in known else [] for word in words)
        records = [{"words": [word], "neighbours": each} for word, each in zip(words, found, strict=True)]
    if options.plot:
        _plot(vectors, records, options.plot, options.overwrite)
        notify(f"Wrote {options.plot}.")
    if options.export:
        _export(vectors, options.export, options.overwrite)
        notify(f"Wrote {counted(len(vectors.words), 'vector')} to {options.export}.")
    if options.similarity:
        return [*records, _correlation(vectors, usable(_scored_pairs(options.similarity, options, notify)))]
    return records


def _scored_pairs(path: Path, options: WordsOptions, notify: Notify) -> list[Example]:
    """A table; or as the well-known lists come, a plain file with spaces between its columns."""
    lines = [] if is_table(path) else read_lines(path.expanduser(), options, notify)
    if not lines or any("\t" in line for line in lines):
        return read_examples([path], options, notify, _SIMILARITY)
    table = Table(str(path), [Row(number, line.split()) for number, line in enumerate(lines, 1)], None)
    return list(examples_of(table, options, notify, _SIMILARITY))


def _plot(vectors: WordVectors, records: Sequence[Record], path: Path, overwrite: bool) -> None:
    from zhuyi.views.scatter import Point, draw_words
    from zhuyi.views.sheet import figure_bytes

    points = {
        word: Point(word, group, True) for group, it in enumerate(records) for word in it["words"] if it["neighbours"]
    }
    for group, record in enumerate(records):
        points = {it["text"]: Point(it["text"], group, False) for it in record["neighbours"]} | points
    directions = unit(np.stack([vector for word in points if (vector := vectors.find(word)) is not None]))
    figure = draw_words(list(points.values()), directions)
    write_output(path, figure_bytes(figure, path.suffix.lower()), overwrite=overwrite)


def _export(vectors: WordVectors, path: Path, overwrite: bool) -> None:
    with output_file(path, (), overwrite) as file:
        assert file is not None
        file.write("{} {}\n".format(*vectors.vectors.shape).encode())
        numbers = " %.6g" * vectors.vectors.shape[1]
        for word, vector in zip(vectors.words, vectors.vectors, strict=True):
            file.write(f"{word}{numbers % tuple(vector.tolist())}\n".encode())


def _correlation(vectors: WordVectors, pairs: Sequence[Example]) -> Record:
    """Spearman's, of the cosines with the scores, on the pairs whose words it knows."""
    cosines, scores, unknown = [], [], []
    for pair in pairs:
        words = [pair.text("word1"), pair.text("word2")]
        # A model of text in small letters knows "Jerusalem" too.
        first, second = found = [vectors.find(it if vectors.find(it) is not None else it.lower()) for it in words]
        unknown += [word for word, vector in zip(words, found, strict=True) if vector is None]
        if first is not None and second is not None:
            cosines.append(float(unit(first) @ unit(second)))
            scores.append(_score(pair))
    if len(set(scores)) < 2 or len(set(cosines)) < 2:
        raise InputError(f"The model knows the words of too few pairs of {pairs[0].file} to rank them.")
    if unknown:
        names = ", ".join(list(dict.fromkeys(unknown))[:10])
        warn(f"Passing over {counted(len(pairs) - len(scores), 'pair')} with an unknown word, such as {names}.")
    spearman = float(np.corrcoef(_ranks(cosines), _ranks(scores))[0, 1])
    return {"spearman": spearman, "pairs": len(scores), "unknown_pairs": len(pairs) - len(scores)}


def _score(pair: Example) -> float:
    try:
        if math.isfinite(score := float(pair.text("score").replace(",", "."))):
            return score
    except ValueError:
        pass
    raise InputError(f"{pair.place}: the score {shortened(pair.text('score'), 20)!r} is no number.")


def _ranks(values: Sequence[float]) -> list[float]:
    """Equal values share the mean of their ranks."""
    _, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
    return list((counts.cumsum() - (counts - 1) / 2)[groups])
