"""Masking a source together with its translation, for training and scoring."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from zhuyi.languages import Languages, is_spaced
from zhuyi.text import printf
from zhuyi.text.accelerators import find_accelerator
from zhuyi.text.lexicon import CASED_WORD, Lexicon
from zhuyi.text.masking import (
    MaskedSegment,
    Masker,
    Slot,
    SpanGroup,
    group_protected,
    has_enough_symbols,
    placeholder_edit,
)
from zhuyi.text.segments import Segment, protected_spans
from zhuyi.text.spans import Edit, Span, apply_edits


class MaskedPair(NamedTuple):
    """A masked source, and its target with the same placeholders."""

    source: MaskedSegment
    target: str


def mask_pair(masker: Masker, source: str, target: str, first_symbol: int = 0) -> MaskedPair | None:
    """Give a placeholder to each span that both sides have. Return None if the pair can only be used unmasked."""
    lexicon = masker.lexicon
    if accelerator := find_accelerator(source, lexicon):
        source = apply_edits(source, [accelerator.removal])
        target = without_accelerator(target, accelerator.marker, lexicon)

    source_language, target_language = masker.languages
    source_segment = _as_segment(source, masker.languages, lexicon)
    matches: list[tuple[SpanGroup, Span]] = []
    if groups := masker.groups(source_segment):
        target_segment = _as_segment(target, (target_language, source_language), lexicon)
        matches = _match_groups(source_segment, groups, target_segment)
    shared_groups = [group for group, _ in matches]
    if not has_enough_symbols(shared_groups):
        return None
    masked = masker.mask(source_segment, shared_groups, first_symbol)
    if masked.in_capitals:  # The source has been recased, and the target would not match it.
        return None

    space_after_tag = is_spaced(target_language)
    edits = [
        placeholder_edit(target, target_span, placeholder.symbol, space_after_tag)
        for (_, target_span), placeholder in zip(matches, masked.required, strict=True)
    ]
    edits += _copy_edits(masked, target, edits)
    return MaskedPair(masked, apply_edits(target, sorted(edits)))


def _as_segment(text: str, languages: Languages, lexicon: Lexicon) -> Segment:
    return Segment(text, Span(0, len(text)), protected_spans(text, languages, lexicon))


def without_accelerator(target: str, marker: str, lexicon: Lexicon) -> str:
    """Remove the access key from the translation of a label that has one."""
    if accelerator := find_accelerator(target, lexicon):
        return apply_edits(target, [accelerator.removal])
    # Since the source has a key, a lone marker is one here too, even in a word that looks like an identifier.
    before, _, after = target.partition(marker)
    if target.count(marker) == 1 and after[:1].isalpha():
        return before + after
    return target


def _copy_edits(source: MaskedSegment, target: str, other_edits: Sequence[Edit]) -> list[Edit]:
    """Return edits that put the copy symbol in place of each marked source word that the target has unchanged."""
    symbol_of_word = {
        placeholder.span.of(source.segment.message): symbol
        for symbol, placeholder in source.placeholders.items()
        if placeholder.slot is Slot.COPY
    }
    if not symbol_of_word:
        return []
    edits = []
    for word in CASED_WORD.finditer(target):
        if word[0] not in symbol_of_word:
            continue
        if not any(edit.start < word.end() and word.start() < edit.end for edit in other_edits):
            edits.append(Edit(*word.span(), symbol_of_word[word[0]]))
    return edits


def _match_groups(source: Segment, groups: list[SpanGroup], target: Segment) -> list[tuple[SpanGroup, Span]]:
    """Return the source's groups that the target has too, each with its span there. Paired tags match together."""
    source_keys = _span_keys(source)
    target_keys = _span_keys(target)
    target_groups = group_protected(target)
    target_closing_tags = {group.pair: group for group in target_groups if group.slot is Slot.CLOSE}
    unmatched = defaultdict(list)
    for group in target_groups:
        unmatched[_group_key(group, target_keys)].append(group)

    matches = []
    matched_closing_tags: dict[int | None, SpanGroup] = {}  # By the id of the pair in the source.
    for group in groups:
        if group.slot is Slot.CLOSE:
            if group.pair in matched_closing_tags:
                matches.append((group, matched_closing_tags[group.pair].span))
        elif candidates := unmatched[_group_key(group, source_keys)]:
            target_group = candidates.pop(0)
            matches.append((group, target_group.span))
            if group.slot is Slot.OPEN:
                matched_closing_tags[group.pair] = target_closing_tags[target_group.pair]
    return matches


def _group_key(group: SpanGroup, span_keys: dict[Span, Hashable]) -> Hashable:
    return group.slot, *(span_keys[item.span] for item in group.protected)


def _span_keys(segment: Segment) -> dict[Span, Hashable]:
    """Return what identifies each span in any language: a number's value, an argument's position, or its text."""
    keys: dict[Span, Hashable] = {item.span: item.span.of(segment.message) for item in segment.protected}
    arguments = [item.span for item in segment.protected if item.kind == "printf"]
    numbered = printf.numbered([span.of(segment.message) for span in arguments])
    keys.update(zip(arguments, numbered, strict=True))
    for item in segment.protected:
        if item.numeral and item.numeral.value is not None:
            has_scale_word = item.span.end > item.numeral.digits.end
            keys[item.span] = item.numeral.scaled_value if has_scale_word else item.numeral.value
    return keys
