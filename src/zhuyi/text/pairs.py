"""Masking a source together with its translation, for training and scoring."""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from zhuyi.languages import is_spaced
from zhuyi.text import printf
from zhuyi.text.accelerators import find_accelerator
from zhuyi.text.lexicon import CASED_WORD
from zhuyi.text.masking import Group, Masked, Masker, Slot, group_protected, has_enough_symbols, placeholder_edit
from zhuyi.text.segments import Segment, protected_spans
from zhuyi.text.spans import Edit, Span, apply_edits


class MaskedPair(NamedTuple):
    source: Masked
    target: str


def mask_pair(masker: Masker, source: str, target: str, first: int = 0) -> MaskedPair | None:
    """Give a placeholder to each span that both sides have. None if the pair can only be taken as plain text."""
    if accelerator := find_accelerator(source, masker.lexicon):
        source = apply_edits(source, [accelerator.removal])
        if removal := _target_accelerator(target, accelerator.marker, masker):
            target = apply_edits(target, [removal])

    languages = masker.languages
    segment = Segment(source, Span(0, len(source)), protected_spans(source, languages, masker.lexicon))
    matches: list[tuple[Group, Span]] = []
    if groups := masker.groups(segment):
        translated = Segment(target, Span(0, len(target)), protected_spans(target, languages[::-1], masker.lexicon))
        matches = _shared_groups(segment, groups, translated)
    if not has_enough_symbols(shared := [group for group, _ in matches]):
        return None
    masked = masker.mask(segment, shared, first)
    if masked.in_capitals:  # Its target is in capitals too, or a copy.
        return None

    spaced = is_spaced(languages[1])
    edits = [
        placeholder_edit(target, span, it.symbol, spaced)
        for (_, span), it in zip(matches, masked.required, strict=True)
    ]
    copies = {it.span.of(source): it.symbol for it in masked.placeholders.values() if it.slot is Slot.COPY}
    if copies:
        taken = list(edits)
        for word in CASED_WORD.finditer(target):
            if word[0] in copies and not any(edit.start < word.end() and word.start() < edit.end for edit in taken):
                edits.append(Edit(*word.span(), copies[word[0]]))
    edits.sort()
    return MaskedPair(masked, apply_edits(target, edits))


def _target_accelerator(target: str, marker: str, masker: Masker) -> Edit | None:
    """The source has a key, so here a lone marker is one too, even within a word that looks like an identifier."""
    if found := find_accelerator(target, masker.lexicon):
        return found.removal
    place = target.find(marker)
    return Edit(place, place + 1, "") if target.count(marker) == 1 and target[place + 1 : place + 2].isalpha() else None


def _shared_groups(source: Segment, groups: list[Group], target: Segment) -> list[tuple[Group, Span]]:
    """Match the source's groups with the target's. Of a pair, both ends match or neither does."""
    target_groups, available = group_protected(target), defaultdict(list)
    target_keys = _keys(target)
    for group in target_groups:
        available[_group_key(group, target_keys)].append(group)
    target_closers = {group.pair: group for group in target_groups if group.slot is Slot.CLOSE}

    matches, source_keys = [], _keys(source)
    closers: dict[int | None, Group] = {}
    for group in groups:
        if group.slot is Slot.CLOSE:
            if group.pair in closers:
                matches.append((group, closers[group.pair].span))
        elif candidates := available[_group_key(group, source_keys)]:
            match = candidates.pop(0)
            matches.append((group, match.span))
            if group.slot is Slot.OPEN:
                closers[group.pair] = target_closers[match.pair]
    return matches


def _group_key(group: Group, keys: dict[Span, Hashable]) -> Hashable:
    return group.slot, *(keys[item.span] for item in group.protected)


def _keys(segment: Segment) -> dict[Span, Hashable]:
    """What makes each span the same in a translation: a number's value, a format argument's position, else its text."""
    keys: dict[Span, Hashable] = {item.span: item.span.of(segment.message) for item in segment.protected}
    arguments = [item.span for item in segment.protected if item.kind == "printf"]
    keys |= zip(arguments, printf.numbered([span.of(segment.message) for span in arguments]), strict=True)
    for item in segment.protected:
        if item.numeral and item.numeral.value is not None:
            has_scale = item.span.end > item.numeral.digits.end
            keys[item.span] = item.numeral.scaled_value if has_scale else item.numeral.value
    return keys
