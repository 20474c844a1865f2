"""Word alignment between a whole input and its translation, for `translate --align`."""

import bisect
from collections.abc import Sequence
from typing import Any

from zhuyi.cancellation import interruptible
from zhuyi.config.options import DecodingOptions
from zhuyi.storage.manifest import AlignmentChoice
from zhuyi.tasks.translate.alignment import Aligner, WordPair, Words
from zhuyi.text.assembly import Assembled
from zhuyi.text.spans import Span
from zhuyi.text.words import running_words


def align_translations(
    aligner: Aligner,
    sources: Sequence[tuple[str, int]],
    outputs: Sequence[Assembled],
    choice: AlignmentChoice,
    options: DecodingOptions,
) -> list[list[dict[str, Any]]]:
    """Return the links of each translation, as records with the text and offsets of a `source` and a `target`.

    A protected span is linked to its copy. The other words are aligned by attention, one segment at a time. Each
    of the `sources` is a text and its offset in the user's input.
    """
    pairs: list[WordPair] = []
    output_indices = []
    for index, ((source, _), output) in enumerate(zip(sources, outputs, strict=True)):
        for pair in _segment_pairs(source, output):
            pairs.append(pair)
            output_indices.append(index)
    alignments = aligner.links(pairs, choice, options.limit, options.ablate)

    linked_spans = [list(output.copies) for output in outputs]
    for index, (source_words, target_words), links in zip(output_indices, pairs, alignments, strict=True):
        if links is not None:
            linked_spans[index] += [(source_words.spans[i], target_words.spans[j]) for i, j in links]

    records = []
    for (source, offset), output, spans in zip(sources, outputs, linked_spans, strict=True):
        output_records = [
            {"source": _span_record(source, source_span, offset), "target": _span_record(output.text, target_span)}
            for source_span, target_span in sorted(spans)
        ]
        records.append(output_records)
    return records


def _segment_pairs(source: str, output: Assembled) -> list[WordPair]:
    """Return the unprotected words of each segment, in the source and in the translation."""
    protected_in_source = sorted(source_span for source_span, _ in output.copies)
    protected_in_target = sorted(target_span for _, target_span in output.copies)
    pairs = []
    for source_segment, target_segment in interruptible(output.segments):
        source_words = _unprotected_words(source, source_segment, protected_in_source)
        target_words = _unprotected_words(output.text, target_segment, protected_in_target)
        pairs.append((source_words, target_words))
    return pairs


def _unprotected_words(text: str, segment: Span, protected: Sequence[Span]) -> Words:
    """Return the words of a segment that lie between the `protected` spans, which are sorted."""
    first = bisect.bisect_left(protected, segment.start, key=lambda span: span.start)
    stop = bisect.bisect_left(protected, segment.end, key=lambda span: span.start)
    inside = protected[first:stop]
    gap_starts = [segment.start, *(span.end for span in inside)]
    gap_ends = [*(span.start for span in inside), segment.end]
    spans = []
    for start, end in zip(gap_starts, gap_ends, strict=True):
        spans += [word.shifted(start) for word in running_words(text[start:end])]
    return Words(text, spans)


def _span_record(text: str, span: Span, offset: int = 0) -> dict[str, Any]:
    return {"text": span.of(text), "start": span.start + offset, "end": span.end + offset}
