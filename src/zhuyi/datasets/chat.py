"""Dialogues. Only the assistant's replies are learnt, each with the token that ends it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data.chat import ChatTemplate, Message, Turns, as_messages, message, split_system
from zhuyi.data.columns import Part
from zhuyi.data.encodings import printable
from zhuyi.data.example import Example
from zhuyi.data.fields import examples_of, read_tables
from zhuyi.data.table import Table
from zhuyi.datasets.base import EncodedExample, EncodingConfig, Row, TaskDataset
from zhuyi.errors import InputError
from zhuyi.tokenization.base import shared_start

_LISTS = ("messages", "conversations", "conversation", "dialogue", "dialog", "turns")
_ROLE_KEYS = ("role", "from", "speaker", "author", "sender")
_TEXT_KEYS = ("content", "value", "text", "message", "utterance")
_PAIRS = (
    Part("message", "message prompt question instruction query input source user 问题 提问 消息 输入"),
    Part("input", "input context", optional=True),
    Part("system", "system system_prompt", optional=True),
    Part("reply", "reply response answer completion output target assistant 回复 回答 答案 输出"),
)
NO_REPLY = "no reply of the assistant's"


class ChatDataset(TaskDataset):
    noun = "dialogue"

    def read(self, sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
        """Each has `roles` and `turns`, whatever its form was."""
        if sources and all(isinstance(item, list | tuple) for item in sources):
            return [_of_turns("a list", number, turns) for number, turns in enumerate(sources, 1)]
        examples = []
        for table in read_tables(sources, options, notify):
            keys = options.columns if options.columns and not options.columns[1:] else _LISTS
            if options.columns in (None, keys) and (listed := _listed(table, keys)):
                examples += listed
            else:
                examples += map(_of_pair, examples_of(table, options, notify, _PAIRS))
        return examples

    def sides(self, example: Example) -> tuple[str, str]:
        *before, last = example.parts.get("turns") or [example.text("message"), example.text("reply")]
        return "\n".join(before), last

    def encode_examples(self, examples: Iterable[Example], encoding_config: EncodingConfig) -> Iterator[EncodedExample]:
        return (encode_dialogue(messages_of(example), encoding_config) for example in examples)


def _example(file: str, line: int, messages: list[Message]) -> Example:
    parts = {"roles": [it["role"] for it in messages], "turns": [it["content"] for it in messages]}
    return Example(file, line, parts, None if _replies(messages) else NO_REPLY)


def _of_pair(example: Example) -> Example:
    if example.problem:
        return example
    asked = "\n\n".join(filter(None, map(example.text, ("message", "input"))))
    return _of_turns(example.file, example.line, [asked, example.text("reply")], example.text("system"))


def _value(record: Mapping[Any, Any], keys: Sequence[str]) -> Any:
    named = {str(key).casefold(): value for key, value in record.items()}
    return next((named[key.casefold()] for key in keys if named.get(key.casefold()) is not None), None)


def _listed(table: Table, keys: Sequence[str]) -> list[Example]:
    """None, unless its records hold lists of turns. Lists of just two texts are a table, perhaps with a header."""
    rows = [row for row in table.rows if row.problem or any(row.cells)]
    lists = [_value(row.record, keys) if isinstance(row.record, Mapping) else row.record for row in rows]
    are_pairs = table.names is None and all(len(row.cells) <= 2 for row in rows)
    if are_pairs or not any(isinstance(turns, list | tuple) for turns in lists):
        return []
    systems = (
        _value(row.record, ("system", "system_prompt")) if isinstance(row.record, Mapping) else "" for row in rows
    )
    return [
        Example(table.file, row.line, {}, row.problem)
        if row.problem
        else _of_turns(table.file, row.line, turns, system)
        for row, turns, system in zip(rows, lists, systems, strict=True)
    ]


def _of_turns(file: str, line: int, turns: object, system: object = None) -> Example:
    if not isinstance(turns, list | tuple):
        return Example(file, line, {}, "no list of turns")
    try:
        messages = as_messages([{"role": "system", "content": system}] * bool(system) + list(map(_plain, turns)))
    except InputError as error:
        return Example(file, line, {"turns": [printable(repr(turns)), ""]}, f"a turn that cannot be read ({error})")
    return _example(file, line, [{**each, "content": each["content"].strip()} for each in messages])


def _plain(turn: object) -> object:
    """A call of a tool has no text, and a text may come in parts."""
    if not isinstance(turn, Mapping):
        return turn
    role, text = _value(turn, _ROLE_KEYS), _value(turn, _TEXT_KEYS)
    if isinstance(text, list):
        text = "\n".join(
            str(_value(part, _TEXT_KEYS) or "") if isinstance(part, Mapping) else str(part) for part in text
        )
    return {"role": role, "content": text or ""} if role else turn if text is None else text


def messages_of(example: Example) -> list[Message]:
    return list(map(message, example.parts["roles"], example.parts["turns"]))


def longest_history(examples: Iterable[Example]) -> int:
    """The most turns that stand before a message which gets a reply."""
    return max(max(_replies(split_system(messages_of(example))[1]), default=1) for example in examples) - 1


def _replies(messages: Sequence[Message]) -> list[int]:
    return [i for i, each in enumerate(messages) if i and each["role"] == "assistant" and each["content"].strip()]


def encode_dialogue(messages: Sequence[Message], encoding_config: EncodingConfig) -> EncodedExample:
    """What is too long goes on in a further row, without its oldest turns."""
    longest, template = encoding_config.max_length, encoding_config.template
    if isinstance(template, Turns):
        rows: list[Row] = [
            (template.tokens(messages[:i]).ids, encoding_config.target.encode(messages[i]["content"].strip()))
            for i in _replies(messages)
        ]
        kept: list[Row] = [(source[-longest:], reply) for source, reply in rows if len(reply) <= longest]
    else:
        assert template is not None
        rows = list(_templated(messages, template, encoding_config))
        # Only a single exchange can be too long.
        ends = ((ids, spans, max(0, len(ids) - longest)) for ids, spans in rows)
        kept = [(ids[cut:], [place - cut for place in spans]) for ids, spans, cut in ends if cut < spans[0]]
    return EncodedExample(kept, f"a reply {encoding_config.too_long}", kept != rows)


def _templated(messages: Sequence[Message], template: ChatTemplate, encoding_config: EncodingConfig) -> Iterator[Row]:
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
            size = next((place + 1 for place, id_ in enumerate(answer) if id_ in encoding_config.ends), len(answer))
            if not spans or (goes_on and len(ids) + len(prompt) + size <= encoding_config.max_length):
                break
            yield ids, spans
            ids, spans, written, rest = [], [], "", []
            first = max(i for i in range(reply) if turns[i]["role"] == "user" or not i) if goes_on else first
        ids += prompt + answer[:size]
        spans += [max(1, len(ids) - size), len(ids)]
        written, rest = whole, answer[size:]
    if spans:
        yield ids, spans
