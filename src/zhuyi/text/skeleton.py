"""A text's skeleton: the text with its protected spans blanked out, and all offsets unchanged.

Layout and sentence boundaries are found in the skeleton, so that a period in a URL, say, ends no sentence.
"""

from collections.abc import Sequence

from zhuyi.text.kinds import Role
from zhuyi.text.protected import ProtectedSpan
from zhuyi.text.spans import Edit, apply_edits

# The text's own control characters are protected, so these are never ambiguous.
MARK = "\x01"
OPEN = "\x02"
CLOSE = "\x03"
WORD = "\x04"
BREAK = "\n"
_FILLERS = {Role.MARK: MARK, Role.OPEN: OPEN, Role.CLOSE: CLOSE, Role.BREAK: BREAK}


def skeleton_of(text: str, protected: Sequence[ProtectedSpan]) -> str:
    """Fill each protected span with the character for its role. Numbers stay, since they may be list markers."""
    edits = []
    for item in protected:
        start, end = item.span
        if item.numeral is None or " " in item.span.of(text):
            edits.append(Edit(start, end, _FILLERS.get(item.role, WORD) * (end - start)))
    return apply_edits(text, edits)
