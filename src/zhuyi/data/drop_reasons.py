"""Why a line of data is dropped: the reasons that the readers give.

A reader leaves nothing out. It sets the `problem` of a row or an example to one of these reasons, and
`data/filtering.py` then drops and reports it. Each reason completes the message "Dropped 3 pairs: 3 with ...".

A task adds reasons of its own in its module in `datasets/`, such as "several labels" or a side with too many tokens.
Duplicates and pairs that look misaligned are not dropped.
"""

EMPTY_SIDE = "an empty side"
"""The source or the target of a pair is blank."""

UNDECODABLE_BYTES = "bytes that do not decode"
"""The text is not valid in the encoding of its file."""

TOO_MANY_CELLS = "more cells than the table has columns"
"""A row of CSV or TSV has a separator inside a text. That shifts the cells after it, and nothing says which text."""

REPEATED_HEADER = "the header again"
"""A row equals the table's header, as where files were concatenated."""

TOTAL_ROW = "a total"
"""The last row of a spreadsheet sums up the others."""

INVALID_JSON = "not valid JSON"
"""A line of JSON Lines is not a JSON object or list."""

NO_SOURCE = "no source"
"""A translated document has a text under a key that its source does not have."""

UNTRANSLATED = "no translation"
"""A text of a document has no translation, or only the copy of itself that a tool has filled in."""

DRAFT = "a translation that needs review"
"""A catalogue marks the translation as a draft, as it does one that a model has written."""

UNTAGGED_WORD = "a word with no tag"
"""A CoNLL-U sentence has `_` for a word's part of speech."""


def missing_field(name: str) -> str:
    """Return the reason for a required field that is blank, or a label such as "N/A": "no text", "no label"."""
    return f"no {name}"
