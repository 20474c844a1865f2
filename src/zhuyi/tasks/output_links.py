"""Links between a whole input and its translation, for `translate --align`."""

import bisect
from collections.abc import Sequence
from typing import Any

from zhuyi.config.options import DecodingOptions
from zhuyi.config.tickets import interruptible
from zhuyi.storage.manifest import AlignmentChoice
from zhuyi.tasks.alignment import Aligner, Words
from zhuyi.text.assembly import Assembled
from zhuyi.text.spans import Span
from zhuyi.text.words import running_words


def output_links(
    aligner: Aligner,
    sources: Sequence[tuple[str, int]],
    outputs: Sequence[Assembled],
    choice: AlignmentChoice,
    options: DecodingOptions,
) -> list[list[dict[str, Any]]]:
    """Link each protected span to its copy, and the other words by attention, a segment at a time.

    Each source comes with its offset in the input.
    """
    found = [list(output.copies) for output in outputs]
    pairs: list[tuple[Words, Words]] = []
    owners = []
    for (source, _), output, links in zip(sources, outputs, found, strict=True):
        copied, copies = (sorted(link[side] for link in output.copies) for side in (0, 1))
        for source_span, target_span in interruptible(output.segments):
            pairs.append((_free_words(source, source_span, copied), _free_words(output.text, target_span, copies)))
            owners.append(links)
    aligned = aligner.links(pairs, choice, options.limit, options.ablate)
    for links, (source_words, target_words), indices in zip(owners, pairs, aligned, strict=True):
        links += [(source_words.spans[i], target_words.spans[j]) for i, j in indices or ()]
    return [
        [{"source": _located(source, a, offset), "target": _located(output.text, b)} for a, b in sorted(links)]
        for (source, offset), output, links in zip(sources, outputs, found, strict=True)
    ]


def _free_words(text: str, segment: Span, protected: Sequence[Span]) -> Words:
    """The words of a segment that lie between its protected spans."""
    first, last = (bisect.bisect_left(protected, Span(place, 0)) for place in segment)
    starts = [segment.start, *(span.end for span in protected[first:last])]
    ends = [*(span.start for span in protected[first:last]), segment.end]
    runs = zip(starts, ends, strict=True)
    return Words(text, [word.shifted(start) for start, end in runs for word in running_words(text[start:end])])


def _located(text: str, span: Span, offset: int = 0) -> dict[str, Any]:
    return {"text": span.of(text), "start": span.start + offset, "end": span.end + offset}
