"""The dataset of chat: dialogues. The loss covers only the assistant's replies, each with its end token."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data import drop_reasons
from zhuyi.data.chat import ChatTemplate, Message, Turns, as_messages, message, split_system
from zhuyi.data.columns import Part
from zhuyi.data.encodings import printable
from zhuyi.data.example import Example
from zhuyi.data.fields import examples_of, read_tables
from zhuyi.data.table import Table
from zhuyi.datasets.base import EncodedExample, EncodingConfig, Row, TaskDataset
from zhuyi.errors import InputError
from zhuyi.tokenization.base import common_prefix_length

# The keys of a record that holds a whole dialogue, as in the OpenAI and ShareGPT formats.
_DIALOGUE_KEYS = ("messages", "conversations", "conversation", "dialogue", "dialog", "turns")
_SYSTEM_KEYS = ("system", "system_prompt")
_ROLE_KEYS = ("role", "from", "speaker", "author", "sender")
_TEXT_KEYS = ("content", "value", "text", "message", "utterance")
_MARKER = "\ufdd0message\ufdd0"  # It has noncharacters, so no text holds it.
# The columns of a table with one exchange in each row, as in the Alpaca format.
_EXCHANGE_COLUMNS = (
    Part("message", "message prompt question instruction query input source user 问题 提问 消息 输入"),
    Part("input", "input context", optional=True),
    Part("system", "system system_prompt", optional=True),
    Part("reply", "reply response answer completion output target assistant 回复 回答 答案 输出"),
)


class ChatDataset(TaskDataset):
    """Dialogues. Whatever the file's format, a usable example has the parts `roles` and `turns`."""

    noun = "dialogue"

    def read(self, sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
        if sources and all(isinstance(source, list | tuple) for source in sources):
            return [_example_from_turns("a list", number, turns) for number, turns in enumerate(sources, 1)]
        examples = []
        for table in read_tables(sources, options, notify):
            dialogues = []
            if options.columns is None:
                dialogues = _read_dialogues(table, _DIALOGUE_KEYS)
            elif len(options.columns) == 1:
                dialogues = _read_dialogues(table, options.columns)
            if dialogues:
                examples += dialogues
            else:
                examples += map(_example_from_exchange, examples_of(table, options, notify, _EXCHANGE_COLUMNS))
        return examples

    def sides(self, example: Example) -> tuple[str, str]:
        *history, last = example.parts.get("turns") or [example.text("message"), example.text("reply")]
        return "\n".join(history), last

    def encode_examples(self, examples: Iterable[Example], config: EncodingConfig) -> Iterator[EncodedExample]:
        for example in examples:
            yield encode_dialogue(messages_of(example), config)


def messages_of(example: Example) -> list[Message]:
    """Return an example's dialogue as messages with a role and content."""
    return list(map(message, example.parts["roles"], example.parts["turns"]))


def longest_history(examples: Iterable[Example]) -> int:
    """Return the most turns that come before a message that gets a reply, not counting a system prompt."""
    last_replies = []
    for example in examples:
        _, turns = split_system(messages_of(example))
        last_replies.append(max(_reply_indices(turns), default=1))
    return max(last_replies) - 1


def _reply_indices(messages: Sequence[Message]) -> list[int]:
    """List the indices of the assistant's messages that can be learnt: not blank, and not the first message."""
    return [
        index
        for index, turn in enumerate(messages)
        if index > 0 and turn["role"] == "assistant" and turn["content"].strip()
    ]


# Reading.


def _read_dialogues(table: Table, keys: Sequence[str]) -> list[Example]:
    """Read a table whose records hold lists of turns under one of the `keys`. Any other table gives no examples."""
    rows = [row for row in table.rows if row.problem or any(row.cells)]
    if table.names is None and all(len(row.cells) <= 2 for row in rows):
        return []  # Lists of two texts are a table of exchanges, perhaps with a header.
    dialogues = [_lookup(row.record, keys) if isinstance(row.record, Mapping) else row.record for row in rows]
    if not any(isinstance(turns, list | tuple) for turns in dialogues):
        return []

    examples = []
    for row, turns in zip(rows, dialogues, strict=True):
        if row.problem:
            examples.append(Example(table.file, row.line, {}, row.problem))
        else:
            system = _lookup(row.record, _SYSTEM_KEYS) if isinstance(row.record, Mapping) else None
            examples.append(_example_from_turns(table.file, row.line, turns, system))
    return examples


def _example_from_exchange(example: Example) -> Example:
    """Turn a row with a message and a reply into a dialogue of two turns."""
    if example.problem:
        return example
    paragraphs = [example.text("message"), example.text("input")]
    request = "\n\n".join(paragraph for paragraph in paragraphs if paragraph)
    return _example_from_turns(example.file, example.line, [request, example.text("reply")], example.text("system"))


def _example_from_turns(file: str, line: int, turns: object, system: object = None) -> Example:
    """Make an example of a list of turns, each a text or a record."""
    if not isinstance(turns, list | tuple):
        return Example(file, line, {}, drop_reasons.NO_TURNS)
    normalized = [_normalize_turn(turn) for turn in turns]
    if system:
        normalized.insert(0, {"role": "system", "content": system})
    try:
        messages = as_messages(normalized)
    except InputError as error:
        return Example(file, line, {"turns": [printable(repr(turns)), ""]}, drop_reasons.unreadable_turn(error))

    parts = {"roles": [turn["role"] for turn in messages], "turns": [turn["content"].strip() for turn in messages]}
    problem = None if _reply_indices(messages) else drop_reasons.NO_REPLY
    return Example(file, line, parts, problem)


def _normalize_turn(turn: object) -> object:
    """Rewrite a record with the keys `role` and `content`, or as bare text if it has no role."""
    if not isinstance(turn, Mapping):
        return turn
    role = _lookup(turn, _ROLE_KEYS)
    text = _lookup(turn, _TEXT_KEYS)
    if isinstance(text, list):
        text = "\n".join(map(_text_of_part, text))
    if role:
        return {"role": role, "content": text or ""}  # A tool call has no text.
    return turn if text is None else text


def _text_of_part(part: object) -> str:
    """Return the text of one part of a message whose content is a list."""
    if isinstance(part, Mapping):
        return str(_lookup(part, _TEXT_KEYS) or "")
    return str(part)


def _lookup(record: Mapping[Any, Any], keys: Sequence[str]) -> Any:
    """Return the value of the first of the keys that the record has, ignoring case, or None."""
    folded = {str(key).casefold(): value for key, value in record.items()}
    values = (folded.get(key.casefold()) for key in keys)
    return next((value for value in values if value is not None), None)


# Encoding.


def encode_dialogue(messages: Sequence[Message], config: EncodingConfig) -> EncodedExample:
    """Encode a dialogue. A context that is too long loses its start, and a reply that is too long is dropped."""
    max_length = config.max_length
    rows: list[Row] = []
    kept: list[Row] = []
    if isinstance(config.template, Turns):
        # An encoder-decoder has a row for each reply, with the turns before it as the source.
        for index in _reply_indices(messages):
            history = config.template.tokens(messages[:index]).ids
            reply = config.target.encode(messages[index]["content"].strip())
            rows.append((history, reply))
            if len(reply) <= max_length:
                kept.append((history[-max_length:], reply))
    else:
        assert config.template is not None
        rows = list(_language_model_rows(messages, config.template, config))
        for ids, reply_bounds in rows:
            excess = max(0, len(ids) - max_length)  # Only a row with a single reply can be too long.
            if excess < reply_bounds[0]:
                kept.append((ids[excess:], [position - excess for position in reply_bounds]))
    return EncodedExample(kept, drop_reasons.too_long("a reply", config.max_length), is_truncated=kept != rows)


@dataclass
class _OpenRow:
    """A row of a language model to which further exchanges may be added."""

    ids: list[int] = field(default_factory=list)
    reply_bounds: list[int] = field(default_factory=list)
    """The start and the end of each reply."""
    text: str = ""
    """The dialogue so far, as the template renders it."""
    trailing: list[int] = field(default_factory=list)
    """What the template puts after the last reply's end token. It joins `ids` only if another exchange follows."""


def _language_model_rows(messages: Sequence[Message], template: ChatTemplate, config: EncodingConfig) -> Iterator[Row]:
    """Pack as many replies into a row as fit. A template that rewrites earlier turns needs a new row each time."""
    system, turns = split_system(template.escape_special_tokens(messages))
    row = _OpenRow()
    first_turn = 0
    for index in _reply_indices(messages):
        reply_turn = index - len(system)
        while True:  # Twice at most, since an empty row takes any exchange.
            text, reply_start = _render(template, system + turns[first_turn:reply_turn], turns[reply_turn])
            extends_row = reply_start >= len(row.text) and text.startswith(row.text)

            new_prompt = template.tokenizer.tokenize_with_special_tokens(
                text[len(row.text) : reply_start], continued=bool(row.text)
            )
            prompt = row.trailing + new_prompt.ids
            after_prompt = template.tokenizer.tokenize_with_special_tokens(text[reply_start:], continued=True).ids
            reply, trailing = _split_after_end_token(after_prompt, config.end_tokens)
            fits = len(row.ids) + len(prompt) + len(reply) <= config.max_length
            if not row.reply_bounds or (extends_row and fits):
                break

            yield row.ids, row.reply_bounds
            row = _OpenRow()
            if extends_row:
                # The row was full, so the next leaves out the turns before the user's last message.
                first_turn = max(turn for turn in range(reply_turn) if turns[turn]["role"] == "user" or turn == 0)

        row.ids += prompt + reply
        row.reply_bounds += [max(1, len(row.ids) - len(reply)), len(row.ids)]  # The first token cannot be predicted.
        row.text = text
        row.trailing = trailing
    if row.reply_bounds:
        yield row.ids, row.reply_bounds


def _render(template: ChatTemplate, history: Sequence[Message], reply: Message) -> tuple[str, int]:
    """Return a dialogue's text with a reply, and where that begins. Its history is as the model will be prompted."""
    prompt = template.text(history, to_reply=True)
    text = template.text([*history, reply], to_reply=False)
    if not text.startswith(prompt):
        # Mistral's template shows the system message only while the user's is the last. So the two are joined there.
        marked = [*history[:-1], history[-1] | {"content": _MARKER}]
        _, in_prompt, prompt_end = template.text(marked, to_reply=True).partition(_MARKER)
        _, in_text, text_end = template.text([*marked, reply], to_reply=False).partition(_MARKER)
        if in_prompt and in_text and prompt.endswith(prompt_end):
            text = prompt.removesuffix(prompt_end) + text_end
    return text, common_prefix_length(prompt, text)


def _split_after_end_token(ids: list[int], end_tokens: Sequence[int]) -> tuple[list[int], list[int]]:
    for position, token in enumerate(ids):
        if token in end_tokens:
            return ids[: position + 1], ids[position + 1 :]
    return ids, []
