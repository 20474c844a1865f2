"""What a chat model is asked for a translation, and how the translation is found in its reply."""

from collections.abc import Sequence
from typing import NamedTuple

import babel
import regex

from zhuyi.data.chat import ChatTemplate, message
from zhuyi.errors import InputError
from zhuyi.inference.model import LoadedModel
from zhuyi.tasks.translate.drafts import SegmentRequest
from zhuyi.tasks.translate.stand_ins import ModelInput
from zhuyi.text.language_tags import parse_locale
from zhuyi.text.memory import Match
from zhuyi.tokenization.base import Tokens

_MAX_TERMS_SHARE = 1 / 5  # Of the context.
_MAX_PROMPT_SHARE = 1 / 2  # Of the context. Examples that would take more are left out.

_COLON = regex.compile("[:：]")
_ENDS_WITH_COLON = regex.compile(r"[:：]\**$")
_MENTIONS_TRANSLATION = regex.compile("(?i)translat|übersetz|tradu|перев|译|譯|訳|번역")
_ENGLISH_ASSENT = regex.compile(r"(?i)(?:sure|certainly|of course)[!,.]")
_FENCE = regex.compile(r"^[ \t]*```[\w-]*[ \t]*$", regex.MULTILINE)
_REMARK = regex.compile(r"\n[ \t]*(?:\n|[(（*]*(?i:note|explanation|注|注意|注释|说明|解释)\**[:：])")
_BOLD = regex.compile(r"\*\*([^*]+)\*\*")
_LABEL = regex.compile(r"\**(?i:(?:\p{L}+ ){0,3}translation(?: \p{L}+){0,3}|译文|翻译|翻譯)\**[:：]\**\s*")
_QUOTED = regex.compile(r'"([^"]*)"|“([^“”]*)”|「([^「」]*)」|„([^„“]*)“|«([^«»]*)»')
_ENDS_WITH_QUOTE = regex.compile(r"""["'”“’»«」』]\p{P}?$""")


def default_instruction(source: str | None, target: str) -> str:
    """Return the prompt that goes before each segment. The model finds out a source language that is not given."""
    origin = f" from {language_name(source)}" if source else ""
    return f"Translate the following text{origin} into {language_name(target)}. Output only the translation.\n\n"


def reply_label(target: str) -> str:
    """Return how a reply is begun in a retry. A reminder after the segment might be translated in its place."""
    return f"{language_name(target)}:"


def language_name(code: str) -> str:
    """Return a language's English name with any script or region, such as "Traditional Chinese" for zh-TW."""
    locale = parse_locale(code)
    english = babel.Locale("en")
    if locale.language == "zh":
        return english.languages[f"zh_{locale.maximized.script}"]
    if locale.language not in english.languages:
        raise InputError(f"The language {code!r} has no known name to ask a chat model for. Give a --prompt.")
    variants = [english.scripts.get(locale.script or ""), english.territories.get(locale.region or "")]
    name = english.languages[locale.language]
    return f"{name} ({', '.join(filter(None, variants))})" if any(variants) else name


class FoundTranslation(NamedTuple):
    text: str
    is_whole: bool
    """Whether the reply has gone on past it."""


def find_translation(reply: str, source: str, target_language: str | None = None) -> FoundTranslation:
    """Take the first paragraph of a reply, less a lead-in, a label or marks around it that the source lacks.

    A segment has no blank line, so what follows one is a remark.
    """
    reply = _FENCE.sub("\n", reply).lstrip()
    first_line, _, later_lines = reply.partition("\n")
    if _is_lead_in(first_line.strip(), source, target_language):
        # More may follow a lone line. If nothing does, it was the translation.
        reply = later_lines.lstrip() or first_line
    text, *rest = _REMARK.split(reply, maxsplit=1)
    text = text.strip()
    if _announces_translation(text, source) and not _ENDS_WITH_COLON.search(source):
        text = ""
    label = _LABEL.match(text)
    if label and label.end() < len(text) and len(_COLON.findall(text)) > len(_COLON.findall(source)):
        text = text[label.end() :]
    if "**" not in source and (bold := _BOLD.fullmatch(text)):
        text = bold[1]
    if not _ENDS_WITH_QUOTE.search(source) and (quoted := _QUOTED.fullmatch(text)):
        text = quoted[quoted.lastindex or 0]
    return FoundTranslation(text, is_whole=bool(rest))


def _is_lead_in(line: str, source: str, target_language: str | None) -> bool:
    """Tell whether a reply's first line only announces the translation, as "Here is the translation:" does."""
    if target_language not in (None, "en") and _ENGLISH_ASSENT.match(line) and not _ENGLISH_ASSENT.match(source):
        return True
    if _ENDS_WITH_COLON.search(line) and not _ENDS_WITH_COLON.search(source):
        return True
    return _announces_translation(line, source)


def _announces_translation(line: str, source: str) -> bool:
    if _MENTIONS_TRANSLATION.search(source):
        return False
    return bool(_ENDS_WITH_COLON.search(line) and _MENTIONS_TRANSLATION.search(line))


class ChatPrompt:
    """Writes one model's prompts, and reads its replies. A reasoning model is asked not to think."""

    def __init__(self, model: LoadedModel, target_language: str | None) -> None:
        assert isinstance(model.template, ChatTemplate)
        self._model = model
        self._target_language = target_language
        self._template = model.template.without_thinking()

    def message(self, request: SegmentRequest, model_input: ModelInput) -> str:
        """Return the user's message for a segment: its terms of the glossary, the instruction, and the text."""
        terms = model_input.masked.segment.terms
        # A term that has a placeholder is in the text in its translation already.
        lines = dict.fromkeys(f"{term.text} = {term.targets[0]}\n" for term in terms if term.text in model_input.text)
        glossary = f"Use these translations of terms:\n{''.join(lines)}\n" if lines else ""
        if len(self._model.source.encode(glossary)) > _MAX_TERMS_SHARE * self._model.context:
            glossary = ""
        label = "Text: " if request.reply_start else ""
        return glossary + request.prompt + label + model_input.text

    def tokens(self, text: str, instruction: str = "", matches: Sequence[Match] = (), reply_start: str = "") -> Tokens:
        """Encode a message. The memory's near matches go before it as earlier exchanges, the most similar last."""
        turns = [message("user", text)]
        tokens = self._template.tokens(turns)
        for match in sorted(matches, key=lambda match: -match.similarity):
            turns = [message("user", instruction + match.source), message("assistant", match.target), *turns]
            longer = self._template.tokens(turns)
            if len(longer) > _MAX_PROMPT_SHARE * self._model.context:
                break
            tokens = longer
        return Tokens.joined([tokens, self._model.target.tokenize(reply_start)]) if reply_start else tokens

    def read(self, ids: Sequence[int], source: str) -> FoundTranslation:
        """Find the translation of `source` in a reply. A model that thinks all the same has its thinking left out."""
        reply = self._template.reply([], self._template.decode(ids))
        return find_translation(reply.text, source, self._target_language)

    def has_ended(self, ids: Sequence[int], source: str) -> bool:
        """Tell whether a reply that is being generated has just gone past its translation."""
        return "\n" in self._model.target.decode(ids[-1:]) and self.read(ids, source).is_whole
