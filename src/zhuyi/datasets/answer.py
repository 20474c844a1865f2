"""The dataset of extractive question answering: a question, a context of any length, and the span that answers."""

import bisect
import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify, shortened
from zhuyi.data import drop_reasons
from zhuyi.data.columns import Part
from zhuyi.data.corpus import Corpus
from zhuyi.data.example import Example
from zhuyi.data.fields import read_examples
from zhuyi.data.windows import windows
from zhuyi.datasets.base import EncodedExample, EncodingConfig, Row, TaskDataset
from zhuyi.errors import pluralize, warn
from zhuyi.languages import Languages
from zhuyi.tokenization.base import SpecialTokens, Tokens

_START_NAMES = "answers.answer_start answer.answer_start answer_start answers.start answer.start start"
_COLUMNS = (
    Part("question", "question query 问题"),
    Part("context", "context passage paragraph document text 上下文 文章 段落", verbatim=True),
    Part("answer", "answers.text answer.text answers answer answer_text 答案", verbatim=True),
    Part("start", _START_NAMES, optional=True, unlisted=True),
)
_OFFSET = re.compile(r"([0-9]{1,12})(\.0)?")  # A table may store whole numbers as floats.
_INVALID_OFFSET = -1
_MAX_SEQUENCE_LENGTH = 384  # Nearly all such models were fine-tuned with this many tokens, whatever their context.
_MAX_LISTED = 5


class AnswerDataset(TaskDataset):
    """Questions with contexts. Each sliding window over a context is a row.

    A row's labels are the positions of the answer's first and last token, or 0 and 0 if the window lacks the answer.
    """

    noun = "question"

    def read(self, sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
        return read_examples(sources, options, notify, _COLUMNS)

    def corpora(
        self, sources: Sequence[Any], options: FileOptions, notify: Notify, languages: Languages
    ) -> list[Corpus]:
        """Read the examples, and check the offsets of their answers, which only training needs."""
        corpora = super().corpora(sources, options, notify, languages)
        misplaced = []
        for corpus in corpora:
            for index, example in enumerate(corpus.examples):
                if example.problem:
                    continue
                start = _find_answer(example)
                if start is None:
                    corpus.problems[index] = drop_reasons.ANSWER_NOT_IN_CONTEXT
                if start is None or _stated_offset(example) not in (None, start):
                    misplaced.append(f"{example.place} ({shortened(example.text('question'), 40)!r})")
        if misplaced:
            count = pluralize(len(misplaced), "question")
            warn(
                f"The answer is not at its offset in {count}: {'; '.join(misplaced[:_MAX_LISTED])}. "
                "Where it stands elsewhere in the context, the nearest place is taken."
            )
        return corpora

    def sides(self, example: Example) -> tuple[str, str]:
        """The source is the context, so that the validation split keeps the questions on one context together."""
        first_answer = next(iter(example.parts["answer"]), "")
        return example.text("context"), f"{example.text('question')} {first_answer}"

    def describe_input(self, example: Example) -> str:
        return shortened(example.text("question"))

    def encode_examples(self, examples: Iterable[Example], config: EncodingConfig) -> Iterator[EncodedExample]:
        special_tokens = config.source.special_tokens
        tokenize_context = functools.lru_cache(1)(config.source.tokenize)  # Neighbours often share their context.
        max_tokens = max_pair_tokens(config.max_text_tokens(2), special_tokens)
        for example in examples:
            whole_question = config.source.encode(example.text("question"))
            question = whole_question[-(max_tokens // 2) :]
            context = tokenize_context(example.text("context"))
            first, last = _answer_tokens(example, context)

            rows: list[Row] = []
            has_answer = False
            for window in context_windows(len(context), len(question), max_tokens):
                ids, context_start = special_tokens.around(question, context.ids[window.start : window.stop])
                if window.start <= first <= last < window.stop:
                    shift = context_start - window.start
                    rows.append((ids, [context_start, first + shift, last + shift]))
                    if first + shift > 0:  # Position 0 means "no answer".
                        has_answer = True
                else:
                    rows.append((ids, [context_start, 0, 0]))

            if has_answer:
                yield EncodedExample(rows, is_truncated=len(question) < len(whole_question))
            else:
                yield EncodedExample([], drop_reasons.ANSWER_OUTSIDE_WINDOWS)


def max_pair_tokens(max_tokens: int, special_tokens: SpecialTokens) -> int:
    """Return the most tokens of a question and a window of its context together. The question gets half at most."""
    return min(max_tokens, _MAX_SEQUENCE_LENGTH - special_tokens.size(2))


def context_windows(context_length: int, question_length: int, max_tokens: int) -> list[range]:
    """Cut a context into windows that fit beside the question, and that overlap by a third of `max_tokens`."""
    return [window for window, _ in windows(context_length, max_tokens - question_length, max_tokens // 3)]


def _stated_offset(example: Example) -> int | None:
    """Return the character offset that the file gives for the first answer, if it gives one."""
    if not example.parts.get("start"):
        return None
    match = _OFFSET.fullmatch(example.parts["start"][0])
    return int(match[1]) if match else _INVALID_OFFSET


def _find_answer(example: Example) -> int | None:
    """Find the occurrence of the first answer in the context that is nearest to its stated offset."""
    context = example.text("context")
    answer = example.parts["answer"][0]
    stated = max(0, _stated_offset(example) or 0)
    after = context.find(answer, stated)
    before = context.rfind(answer, 0, stated + len(answer))
    occurrences = [offset for offset in (after, before) if offset >= 0]
    return min(occurrences, key=lambda offset: abs(offset - stated), default=None)


def _answer_tokens(example: Example, context: Tokens) -> tuple[int, int]:
    """Return the indices in the context of the first and the last token of the answer, without its outer spaces."""
    answer = example.parts["answer"][0]
    offset = _find_answer(example) or 0
    answer_start = offset + len(answer) - len(answer.lstrip())
    answer_end = offset + len(answer.rstrip())
    first = bisect.bisect_right([end for _, end in context.offsets], answer_start)
    last = bisect.bisect_left([start for start, _ in context.offsets], answer_end) - 1
    return first, last
