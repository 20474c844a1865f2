"""Every reason for which an example is dropped. Each completes the message "Dropped 3 pairs: 3 with ...".

A reader skips blank rows of a table, and a blank line where each line is an example. Any other unusable row it returns,
with one of these reasons as its `problem`. Encoding gives the reasons that depend on the model, of which `too_long` is
the commonest. `data/filtering.py` records them all, and `zhuyi dropped` lists them.

Duplicates and pairs that look misaligned are not dropped.
"""

# Found in reading a file.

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


# Found in checking an example for its task.

UNKNOWN_LABEL = "a label that the training set lacks"
"""A validation example has a class that the model will not have."""

SEVERAL_LABELS = "several labels"
"""An example for classification has more than one label."""

UNLABELLED_ROOT = "no label on its root"
"""A bracketed tree has no class as a whole."""

ANSWER_NOT_IN_CONTEXT = "an answer that is not in its context"
"""The answer to a question is not a span of its context."""

NO_TURNS = "no list of turns"
"""A record in a file of dialogues has no messages."""

NO_REPLY = "no reply of the assistant's"
"""A dialogue has no turn for the model to learn."""


def unreadable_turn(error: Exception) -> str:
    """Return the reason for a dialogue with a message that has no valid role or content."""
    return f"a turn that cannot be read ({error})"


# Found in encoding an example for a model.

NO_TOKENS = "no text that the model can read"
"""The tokenizer gives no tokens for the text."""

NO_LANGUAGE_TAG = "no language tag that the model has"
"""A multilingual translation model cannot tell which language the pair's target is in."""

ANSWER_OUTSIDE_WINDOWS = "an answer that no window holds"
"""An answer is cut by the edge of every sliding window over its context."""


def too_long(part: str, max_length: int) -> str:
    """Return the reason for a `part` of an example, such as "a side" or "a summary", that has too many tokens."""
    return f"{part} over max_length={max_length} tokens"


def unusable_file(fault: str) -> str:
    """Return the reason for an image or a recording that is missing, broken or past a limit."""
    return f"a file that cannot be used ({fault})"
