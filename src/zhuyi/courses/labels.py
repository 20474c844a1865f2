"""A text, or two, and a label."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from zhuyi.config.messages import Notify
from zhuyi.config.metric import Metric
from zhuyi.config.options import FileOptions
from zhuyi.courses.course import Coding, Course, Made
from zhuyi.data.example import Example
from zhuyi.data.fields import Part, read_examples
from zhuyi.data.tokenizer import Frame
from zhuyi.data.windows import windows

_LABEL = Part("label", "label labels gold_label class category sentiment target 标签 类别 分类 情感")
_QUESTIONS = (Part("text", "question query"), Part("pair", "sentence passage answer"), _LABEL)
_TEXTS = (
    Part("text", "text sentence sentence1 text1 text_a premise question1 review content 文本 句子 评论 内容 句子1"),
    Part("pair", "pair text_pair sentence2 text2 text_b hypothesis question2 句子2", optional=True),
    _LABEL,
)


class Labels(Course):
    """Each piece of a long text has its label, whose number is the last of a row's second side."""

    task, metric, has_classes = "classify", Metric("accuracy", "accuracy"), True

    def read(self, sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
        examples = read_examples(sources, options, notify, _QUESTIONS, _TEXTS)
        return [it._replace(problem="several labels") if it.parts["label"][1:] else it for it in examples]

    def sides(self, example: Example) -> tuple[str, str]:
        return "\t".join(filter(None, map(example.text, ("text", "pair")))), example.text("label")

    def labels(self, example: Example) -> Iterator[tuple[str, str]]:
        yield example.text("label"), example.place

    def made_of(self, examples: Iterable[Example], coding: Coding) -> Iterator[Made]:
        numbers = {label: number for number, label in enumerate(coding.labels)}
        for example in examples:
            first, second = (coding.source.encode(example.text(name)) for name in ("text", "pair"))
            number = numbers.get(example.text("label"))
            found = pieces(first, second, coding.source.frame, coding.room(1 + bool(second))) if first else []
            yield Made([] if number is None else [(ids, [start or 0, number]) for ids, start in found])


def rooms(first: int, second: int, room: int) -> tuple[int, int]:
    """Each of two texts has half of the room, and what the other leaves."""
    return max(room // 2, room - second), max(room - room // 2, room - first)


def pieces(first: list[int], second: list[int], frame: Frame, room: int) -> list[tuple[list[int], int | None]]:
    """What the model reads at a time, and where in it the second text begins."""

    def cut(ids: list[int], size: int) -> list[list[int]]:
        return [ids[places.start : places.stop] for places, _ in windows(len(ids), size, 0)]

    if not second:
        return [(frame.around(part)[0], None) for part in cut(first, room)]
    sides = list(map(cut, (first, second), rooms(len(first), len(second), room)))
    count = max(map(len, sides))  # Where both are long, their pieces go along together.
    return [frame.around(*(side[piece * len(side) // count] for side in sides)) for piece in range(count)]
