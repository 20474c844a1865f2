"""Questions, each with a context of any length, and the span of it that answers."""

import bisect
import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify, shortened
from zhuyi.data.columns import Part
from zhuyi.data.corpus import Corpus
from zhuyi.data.example import Example
from zhuyi.data.fields import read_examples
from zhuyi.data.windows import windows
from zhuyi.datasets.base import EncodedExample, EncodingConfig, Row, TaskDataset
from zhuyi.errors import pluralize, warn
from zhuyi.languages import Languages
from zhuyi.tokenization.base import SpecialTokens

_STARTS = "answers.answer_start answer.answer_start answer_start answers.start answer.start start"
_FORM = (
    Part("question", "question query 问题"),
    Part("context", "context passage paragraph document text 上下文 文章 段落", verbatim=True),
    Part("answer", "answers.text answer.text answers answer answer_text 答案", verbatim=True),
    Part("start", _STARTS, optional=True, unlisted=True),
)
_WINDOW = 384  # Tokens. It is what nearly all such models were fine-tuned with, whatever their context.


def room_for_both(room: int, frame: SpecialTokens) -> int:
    """For a question and a window of its context. The question has half at most."""
    return min(room, _WINDOW - frame.size(2))


def context_windows(length: int, question: int, room: int) -> list[range]:
    return [window.places for window in windows(length, room - question, room // 3)]


class AnswerDataset(TaskDataset):
    """Each window is a row. Its second side ends with the answer's first and last token, or if it lacks it, 0 and 0."""

    noun = "question"

    def read(self, sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
        return read_examples(sources, options, notify, _FORM)

    def corpora(
        self, sources: Sequence[Any], options: FileOptions, notify: Notify, languages: Languages
    ) -> list[Corpus]:
        """Only training needs the offsets, so only training checks them."""
        corpora = super().corpora(sources, options, notify, languages)
        astray = []
        for corpus in corpora:
            for index, example in enumerate(corpus.examples):
                if not example.problem and (start := _start(example)) != _stated_start(example, start):
                    astray.append(f"{example.place} ({shortened(example.text('question'), 40)!r})")
                    corpus.problems |= {index: "an answer that is not in its context"} if start is None else {}
        if astray:
            warn(
                f"The answer is not at its offset in {pluralize(len(astray), 'question')}: {'; '.join(astray[:5])}. "
                "Where it stands elsewhere in the context, the nearest place is taken."
            )
        return corpora

    def sides(self, example: Example) -> tuple[str, str]:
        return example.text("context"), f"{example.text('question')} {''.join(example.parts['answer'][:1])}"

    def describe_input(self, example: Example) -> str:
        return shortened(example.text("question"))

    def encode_examples(self, examples: Iterable[Example], encoding_config: EncodingConfig) -> Iterator[EncodedExample]:
        frame, locate = encoding_config.source.frame, functools.lru_cache(1)(encoding_config.source.locate)
        room = room_for_both(encoding_config.room(2), frame)
        for example in examples:
            question, context = encoding_config.source.encode(example.text("question")), locate(example.text("context"))
            answer, start = example.parts["answer"][0], _start(example) or 0
            bounds = start + len(answer) - len(answer.lstrip()), start + len(answer.rstrip())
            first = bisect.bisect_right([end for _, end in context.offsets], bounds[0])
            last = bisect.bisect_left([begin for begin, _ in context.offsets], bounds[1]) - 1
            asked = question[-(room // 2) :]
            rows: list[Row] = []
            for seen in context_windows(len(context), len(asked), room):
                ids, second = frame.around(asked, context.ids[seen.start : seen.stop])
                span = [second + place - seen.start for place in (first, last)]
                rows.append((ids, [second, *(span if seen.start <= first <= last < seen.stop else (0, 0))]))
            is_seen = any(wanted[1] for _, wanted in rows)
            yield EncodedExample(rows * is_seen, "an answer that no window holds", len(asked) < len(question))


def _stated_start(example: Example, otherwise: int | None) -> int:
    """-1 for one that is no number."""
    if not example.parts.get("start"):
        return -1 if otherwise is None else otherwise
    number = re.fullmatch(r"([0-9]{1,12})(\.0)?", example.parts["start"][0])
    return int(number[1]) if number else -1


def _start(example: Example) -> int | None:
    """Where in the context the first answer is: at its offset, or as near to it as can be."""
    context, answer = example.text("context"), example.parts["answer"][0]
    stated = max(0, _stated_start(example, 0))
    places = (context.find(answer, stated), context.rfind(answer, 0, stated + len(answer)))
    return min((place for place in places if place >= 0), key=lambda place: abs(place - stated), default=None)
