"""A text with its protected spans blanked out, in which layout and sentences are found at the same offsets."""

from collections.abc import Sequence

from zhuyi.text.kinds import Role
from zhuyi.text.protected import Protected
from zhuyi.text.spans import Edit, apply_edits

# The text's own control characters are protected, so these are never ambiguous.
MARK, OPEN, CLOSE, WORD, BREAK = "\x01", "\x02", "\x03", "\x04", "\n"
_FILLERS = {Role.MARK: MARK, Role.OPEN: OPEN, Role.CLOSE: CLOSE, Role.BREAK: BREAK}


def skeleton_of(text: str, protected: Sequence[Protected]) -> str:
    """Replace each character of each span with the one for its role. Numbers stay, since they may be list markers."""
    edits = []
    for item in protected:
        start, end = item.span
        if item.numeral is None or " " in item.span.of(text):
            edits.append(Edit(start, end, _FILLERS.get(item.role, WORD) * (end - start)))
    return apply_edits(text, edits)
