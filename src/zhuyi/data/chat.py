"""Dialogues, and the template by which a model wants one written out."""

import datetime
import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from zhuyi.console import shortened
from zhuyi.data.encodings import is_undecodable
from zhuyi.errors import InputError, unknown_choice
from zhuyi.tokenization.base import Tokenizer, Tokens
from zhuyi.tokenization.pretrained import LibraryTokenizer

Message = dict[str, str]
"""Its `role` and `content`."""
_ROLES = {role: role for role in ("system", "user", "assistant", "tool")} | {"human": "user", "developer": "system"}
_ROLES |= dict.fromkeys(["gpt", "bot", "model", "agent"], "assistant") | {"customer": "user", "function": "tool"}
_MOST_ADDED = 1_000_000  # Characters that a template may write beyond the messages.


def message(role: str, content: str) -> Message:
    if role.lower() not in _ROLES:
        raise unknown_choice("role", role[:50], dict.fromkeys(_ROLES.values()))
    return {"role": _ROLES[role.lower()], "content": content}


def as_messages(turns: object) -> list[Message]:
    """From messages, from pairs of a message and its reply, or from texts that take turns, the user's first."""
    if not isinstance(turns, list | tuple):
        raise InputError(f"A history is a list of turns, not {type(turns).__name__}.")
    messages: list[Message] = []
    for turn in (text for item in turns for text in (item if isinstance(item, list | tuple) else [item])):
        due = "assistant" if messages and messages[-1]["role"] == "user" else "user"
        role, content = (turn.get("role"), turn.get("content")) if isinstance(turn, Mapping) else (due, turn)
        if not isinstance(role, str) or not isinstance(content, str) or is_undecodable(role + content):
            raise InputError(f"A turn is a text, or a dictionary with a role and a content; not {turn!r:.80}.")
        messages.append(message(role, content))
    return messages


PLAIN_TEMPLATE = (
    "{% for message in messages %}{{ message.role | capitalize }}: {{ message.content }}"
    "{{ eos_token if message.role == 'assistant' else '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)
"""For a language model that learns to chat, and has no template of its own."""


@dataclass(frozen=True)
class Turns:
    """How an encoder-decoder reads a dialogue: any system message and the last turns, with end tokens between."""

    tokenizer: Tokenizer
    history: int
    """Turns before the last."""

    def tokens(self, messages: Sequence[Message]) -> Tokens:
        system, turns = split_system(messages)
        seam = Tokens.special(self.tokenizer.frame.after, " ")
        read = (self.tokenizer.locate(each["content"].strip()) for each in system + turns[-1 - self.history :])
        return Tokens.joined([part for tokens in read for part in (seam, tokens)][1:])


def split_system(messages: Sequence[Message]) -> tuple[list[Message], list[Message]]:
    """The system message, if one stands before the turns; and those."""
    count = int(len(messages) > 1 and messages[0]["role"] == "system")
    return list(messages[:count]), list(messages[count:])


class ChatTemplate:
    """It comes with a checkpoint, and so is a stranger's program: it runs in Jinja's sandbox."""

    def __init__(self, source: str, tokenizer: LibraryTokenizer, names: Mapping[str, str]) -> None:
        """`names` are those of the special tokens, by keys such as `eos_token`."""
        self._source, self.tokenizer, self._names = source, tokenizer, names

    @functools.cached_property
    def _template(self) -> Any:
        import jinja2.ext
        import jinja2.sandbox

        class Generation(jinja2.ext.Extension):
            """Some templates mark the replies with this tag, which changes no text."""

            tags = {"generation"}  # noqa: RUF012

            def parse(self, parser: Any) -> Any:
                next(parser.stream)
                return parser.parse_statements(("name:endgeneration",), drop_needle=True)

        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols, Generation]
        )
        sandbox.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
        now = lambda form: datetime.datetime.now().strftime(form)  # noqa: E731
        return sandbox.from_string(self._source, {"raise_exception": _refuse, "strftime_now": now})

    def tokens(self, messages: Sequence[Message]) -> Tokens:
        """They end where the model's reply begins. A special token's name in a message is text."""
        return self.tokenizer.locate_marked(self.text(self.protected(messages), to_reply=True))

    def protected(self, messages: Sequence[Message]) -> list[Message]:
        return [{key: self.tokenizer.protected(text) for key, text in each.items()} for each in messages]

    def text(self, protected: Sequence[Message], to_reply: bool) -> str:
        """For the tokenizer's `locate_marked`."""
        parts, room = [], _MOST_ADDED + 2 * sum(len(each["content"]) for each in protected)
        values = {**self._names, "messages": protected, "add_generation_prompt": to_reply}
        try:
            for part in self._template.generate(**values, tools=None, documents=None):
                parts.append(part)
                if (room := room - len(part)) < 0:
                    _refuse("it writes without end")
        except Exception as error:  # It may fail in any way that a program can.
            raise InputError(f"The model's chat template failed: {shortened(str(error), 200).rstrip('.')}.") from None
        return "".join(parts)


def _refuse(reason: str) -> NoReturn:
    raise ValueError(reason)
