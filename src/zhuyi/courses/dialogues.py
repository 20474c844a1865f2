"""Dialogues. Only the assistant's replies are learnt, each with the token that ends it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from zhuyi.config.errors import InputError
from zhuyi.config.messages import Notify
from zhuyi.config.metric import PERPLEXITY
from zhuyi.config.options import FileOptions
from zhuyi.courses.course import Coding, Course, Made, Row
from zhuyi.data.dialogue import ChatTemplate, Message, Turns, as_messages, message, split_system
from zhuyi.data.example import Example
from zhuyi.data.fields import Part, read_examples
from zhuyi.data.tokenizer import shared_start

_LISTS = ("messages", "conversations", "conversation", "dialogue", "dialog", "turns")
_SYSTEM = Part("system", "system system_prompt", optional=True)
_DIALOGUES = (
    Part("turns", " ".join(f"{name}{key}" for key in (".content", ".value", ".text", "") for name in _LISTS)),
    Part("roles", " ".join(f"{name}.{key}" for name in _LISTS for key in ("role", "from")), optional=True),
    _SYSTEM,
)
_PAIRS = (
    Part("message", "message prompt question instruction query input source user 问题 提问 消息 输入"),
    Part("input", "input context", optional=True),
    _SYSTEM,
    Part("reply", "reply response answer completion output target assistant 回复 回答 答案 输出"),
)
NO_REPLY = "no reply of the assistant's"


class Dialogues(Course):
    task, noun, metric = "chat", "dialogue", PERPLEXITY

    def read(self, sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
        """Each has `roles` and `turns`, whatever its form was."""
        are_lists = all(isinstance(it, list) and not (len(it) == 2 and isinstance(it[0], str)) for it in sources)
        if sources and are_lists:
            return [_example("a list", number, as_messages(turns)) for number, turns in enumerate(sources, 1)]
        examples = read_examples(sources, options, notify, _DIALOGUES, _PAIRS)
        return [it if it.problem else _example(it.file, it.line, _in_any_form(it)) for it in examples]

    def sides(self, example: Example) -> tuple[str, str]:
        *before, last = example.parts.get("turns") or [example.text("message"), example.text("reply")]
        return "\n".join(before), last

    def made_of(self, examples: Iterable[Example], coding: Coding) -> Iterator[Made]:
        return (made_of_dialogue(messages_of(example), coding) for example in examples)


def _example(file: str, line: int, messages: list[Message]) -> Example:
    parts = {"roles": [it["role"] for it in messages], "turns": [it["content"] for it in messages]}
    return Example(file, line, parts, None if _replies(messages) else NO_REPLY)


def _in_any_form(example: Example) -> list[Message]:
    asked = "\n\n".join(filter(None, map(example.text, ("message", "input"))))
    turns, roles = example.parts.get("turns") or [asked, example.text("reply")], example.parts.get("roles")
    if roles and len(roles) < len(turns):
        raise InputError(f"{example.place}: a turn has no role.")
    try:
        messages = list(map(message, roles, turns)) if roles else as_messages(turns)
    except InputError as error:
        raise InputError(f"{example.place}: {error}") from None
    return [message("system", text) for text in example.parts.get("system", ())] + messages


def messages_of(example: Example) -> list[Message]:
    return list(map(message, example.parts["roles"], example.parts["turns"]))


def longest_history(examples: Iterable[Example]) -> int:
    """The most turns that stand before a message which gets a reply."""
    return max(max(_replies(split_system(messages_of(example))[1]), default=1) for example in examples) - 1


def _replies(messages: Sequence[Message]) -> list[int]:
    return [i for i, each in enumerate(messages) if i and each["role"] == "assistant" and each["content"].strip()]


def made_of_dialogue(messages: Sequence[Message], coding: Coding) -> Made:
    """What is too long goes on in a further row, without its oldest turns."""
    longest, template = coding.max_length, coding.template
    if isinstance(template, Turns):
        rows: list[Row] = [
            (template.tokens(messages[:i]).ids, coding.target.encode(messages[i]["content"].strip()))
            for i in _replies(messages)
        ]
        kept: list[Row] = [(source[-longest:], reply) for source, reply in rows if len(reply) <= longest]
    else:
        assert template is not None
        rows = list(_templated(messages, template, coding))
        # Only a single exchange can be too long.
        ends = ((ids, spans, max(0, len(ids) - longest)) for ids, spans in rows)
        kept = [(ids[cut:], [place - cut for place in spans]) for ids, spans, cut in ends if cut < spans[0]]
    return Made(kept, f"a reply {coding.too_long}", kept != rows)


def _templated(messages: Sequence[Message], template: ChatTemplate, coding: Coding) -> Iterator[Row]:
    """As many replies as fit are one row, unless the template rewrites earlier turns."""
    system, turns = split_system(template.protected(messages))
    ids: list[int] = []
    spans: list[int] = []
    rest: list[int] = []  # What the template writes after a reply's end token.
    first, written = 0, ""
    for reply in (i - len(system) for i in _replies(messages)):
        while True:
            asked, whole = (template.text(system + turns[first : reply + i], to_reply=not i) for i in (0, 1))
            start = shared_start(asked, whole)
            goes_on = start >= len(written) and whole.startswith(written)
            prompt = [*rest, *template.tokenizer.locate_marked(whole[len(written) : start], bool(written)).ids]
            answer = template.tokenizer.locate_marked(whole[start:], continued=True).ids
            size = next((place + 1 for place, id_ in enumerate(answer) if id_ in coding.ends), len(answer))
            if not spans or (goes_on and len(ids) + len(prompt) + size <= coding.max_length):
                break
            yield ids, spans
            ids, spans, written, rest = [], [], "", []
            first = max(i for i in range(reply) if turns[i]["role"] == "user" or not i) if goes_on else first
        ids += prompt + answer[:size]
        spans += [max(1, len(ids) - size), len(ids)]
        written, rest = whole, answer[size:]
    if spans:
        yield ids, spans
