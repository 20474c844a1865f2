"""Bringing a translated PO file up to date with a newer template, as `msgmerge --no-fuzzy-matching` does."""

from collections.abc import Sequence
from dataclasses import replace

from zhuyi.documents.po_entries import Comments, Entry, EntryList, Field
from zhuyi.documents.po_header import header_value, with_values

_TEMPLATE_FIELDS = ("POT-Creation-Date", "Report-Msgid-Bugs-To")


def merge_entries(template: EntryList, earlier: EntryList, form_count: int) -> EntryList:
    """Return the template's entries with their earlier translations. Those that it no longer has become obsolete."""
    # An entry that is in use wins over an obsolete one with the same msgid.
    by_obsolescence = sorted(earlier.entries, key=lambda entry: not entry.is_obsolete)
    old_entries = {entry.identity: entry for entry in by_obsolescence}
    taken = {entry.identity for entry in template.entries if not entry.is_obsolete}

    entries = []
    for entry in template.entries:
        old = old_entries.get(entry.identity)
        if old is None:
            entries.append(entry)
        elif entry.is_header and old.is_header:
            values = {name: value for name in _TEMPLATE_FIELDS if (value := header_value(entry, name))}
            entries.append(with_values(old, values))
        elif not entry.is_obsolete:
            entries.append(_merge_entry(entry, old.with_obsolete(False), form_count))
    for old in earlier.entries:
        if old.identity in taken:
            continue
        if old.is_header:
            entries.insert(0, old)
        elif old.is_obsolete or old.has_translation or old.comments.notes:
            entries.append(old.with_obsolete(True))
    return replace(earlier, entries=separated(entries))


def separated(entries: Sequence[Entry]) -> list[Entry]:
    """Make sure that a blank line stands between each two entries."""
    results = list(entries[:1])
    for entry in entries[1:]:
        lines = entry.comments.lines
        if not lines or lines[0].strip():
            entry = replace(entry, comments=Comments(["", *lines]))
        results.append(entry)
    return results


def _merge_entry(new: Entry, old: Entry, form_count: int) -> Entry:
    """Take what describes the program from the new entry, and what a translator wrote from the old one."""
    notes = old.comments.notes + [note for note in new.comments.notes if note not in old.comments.notes]
    is_new_better = new.has_translation and (not old.has_translation or (old.is_fuzzy and not new.is_fuzzy))
    translated = new if is_new_better else old
    targets = translated.targets
    is_fuzzy = translated.is_fuzzy
    if translated.plural != new.plural:
        is_fuzzy = translated.has_translation
        if new.plural is None:  # No form but the first has a place any more.
            notes += [f"# {line}" for target in targets[1:] if target.value for line in target.lines]
            targets = [Field.new("msgstr", targets[0].value)]
        elif translated.plural is None:
            targets = [Field.new(new.target_keyword(form), targets[0].value) for form in range(form_count)]

    # Where only the wrapping differs, the old lines stay, so that a diff does not show them.
    generated = new.comments.generated
    if _words(generated) == _words(old.comments.generated):
        generated = old.comments.generated
    sources = old.sources if old.plural == new.plural else new.sources
    own_flags = [flag for flag in old.comments.flags if not flag.endswith("-format") and not flag.startswith("range:")]
    comments = old.comments
    if (notes, generated, translated.comments.previous) != (comments.notes, comments.generated, comments.previous):
        comments = Comments([*notes, *generated, *translated.comments.previous])
    comments = comments.with_flags(list(dict.fromkeys([*new.comments.flags, *own_flags]))).with_fuzzy(is_fuzzy)
    return Entry(new.line, comments, sources, targets)


def _words(comments: Sequence[str]) -> list[str]:
    return [word for line in comments for word in line.strip()[2:].split()]
