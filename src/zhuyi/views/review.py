"""The page on which a reviewer corrects and approves a document's translations, and the data that it shows."""

import hashlib
import json
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from zhuyi.documents.base import Document, Unit
from zhuyi.languages import WORDLESS_LETTER, Languages
from zhuyi.text.checks import required_syntax
from zhuyi.text.doubts import LOW_CONFIDENCE, describe_doubts
from zhuyi.version import __version__
from zhuyi.views.html_page import bundle_script, html_page, json_script, read_asset

Record = Mapping[str, Any]
_ID_LENGTH = 16  # Hexadecimal digits. The browser stores them with each edit.
# With the space before it. A format argument such as %s is a word, and so is each Chinese character.
_WORD = re.compile(rf"\s*(?:%?(?:(?!{WORDLESS_LETTER.pattern})\w)+|\S)")


def review_page(review: Mapping[str, Any]) -> str:
    """Return the HTML page for what `review_data` gives."""
    body = f"""<noscript>This page needs JavaScript.</noscript>
{json_script("review", review)}
<script type="module">{bundle_script("review_page.js")}</script>
"""
    style = read_asset("viewer.css") + read_asset("review.css")
    return html_page(review["name"], style, body, allow_scripts=True)


def review_data(
    name: str, document: Document, records: Sequence[Record | None], languages: Languages, scope: str = ""
) -> dict[str, Any]:
    """Build the JSON of a review, as `viewer/types.d.ts` declares it, from a record or None for each unit.

    A browser keeps an edit under the `id` of the review and that of the segment. So it shows again in a later review
    of the same document with the same `scope`, if the segment's translation is unchanged.
    """
    segments: dict[object, dict[str, Any]] = {}
    for index, (unit, record) in enumerate(zip(document.units, records, strict=True)):
        is_draft = unit.target is not None and not unit.is_approved
        if record is None and not is_draft:
            continue
        # In a catalogue, equal sources may need different translations, as the forms of a plural do.
        identity = index if document.is_catalogue or document.is_bilingual else unit.source
        if identity not in segments:
            translation = _draft(unit) if record is None else _translation(unit, record)
            checksum = zlib.crc32(json.dumps(translation["text"]).encode())
            segments[identity] = {"id": f"{index}-{checksum:x}"} | _source(unit, languages[0]) | translation
        segments[identity]["units"].append(index)

    sources = [(unit.key, unit.source) for unit in document.units]
    digest = hashlib.sha256(json.dumps([scope, name, languages, sources]).encode())
    return {
        "id": digest.hexdigest()[:_ID_LENGTH],
        "name": name,
        "version": __version__,
        "languages": _language_names(languages),
        "segments": sorted(segments.values(), key=_sureness),
    }


def _source(unit: Unit, language: str | None) -> dict[str, Any]:
    """Describe a unit's source. Its key is shown only if that says more than the source and the line do."""
    is_key_redundant = unit.key in (unit.source, str(unit.line))
    return {
        "units": [],
        "key": "" if is_key_redundant else unit.key,
        "line": unit.line,
        "source": unit.source,
        "placeholders": required_syntax(unit.source, language),
    }


def _translation(unit: Unit, record: Record) -> dict[str, Any]:
    match = record.get("match")
    if match:
        differences = word_differences(match["source"], unit.source)
        match = {"target": match["target"], "similarity": match["similarity"], "differences": differences}
    return {
        "text": record["text"],
        "origin": record["origin"],
        "confidence": record["confidence"],
        "doubts": {"en": describe_doubts(record, "en"), "zh": describe_doubts(record, "zh")},
        "terms": record.get("terms", []),
        "match": match,
    }


def _draft(unit: Unit) -> dict[str, Any]:
    """Describe a translation that the file had already, and that nobody has approved."""
    doubts: dict[str, list[str]] = {"en": [], "zh": []}
    return {"text": unit.target, "origin": "draft", "confidence": None, "doubts": doubts, "terms": [], "match": None}


def _sureness(segment: Mapping[str, Any]) -> tuple[bool, float]:
    """Sort those in doubt first, then earlier drafts, whose confidence is unknown, and then the rest."""
    confidence = LOW_CONFIDENCE if segment["confidence"] is None else segment["confidence"]
    return not segment["doubts"]["en"], confidence


def _language_names(languages: Languages) -> list[str]:
    """Name the two sides of the saved TMX. Without two languages, they get names that a table's reader knows."""
    source, target = languages
    if source and target and source != target:
        return [source.replace("_", "-"), target.replace("_", "-")]
    return ["source", "target"]


def word_differences(old: str, new: str) -> list[tuple[str, str]]:
    """Return the runs of words that two texts share ("same"), or that only `old` ("del") or `new` ("ins") has."""
    from rapidfuzz.distance import LCSseq

    old_words, new_words = _WORD.findall(old.strip()), _WORD.findall(new.strip())
    blocks = LCSseq.editops(list(map(str.lstrip, old_words)), list(map(str.lstrip, new_words))).as_matching_blocks()
    runs = []
    old_end = new_end = 0
    for block in blocks:  # The last is empty, and lies at the end of both.
        runs.append(("del", old_words[old_end : block.a]))
        runs.append(("ins", new_words[new_end : block.b]))
        old_end, new_end = block.a + block.size, block.b + block.size
        # After a deletion at the start, only the old text has a space before the shared words.
        runs.append(("same", new_words[block.b : new_end] if block.b else old_words[block.a : old_end]))
    return [(change, "".join(words)) for change, words in runs if words]
