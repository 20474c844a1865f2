"""Parsing the name of a column, to find its language and its role in an example."""

import re
from typing import NamedTuple

from zhuyi.languages import language_named


def _word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


SOURCE_NAMES = "source src input original quelle quelltext ausgangstext msgid 原文 源文 源语言 源文本 输入 源"
TARGET_NAMES = (
    "target tgt trg translation translated output reference ref ziel zieltext übersetzung msgstr "
    "译文 譯文 翻译 翻譯 目标 目标语言 目标文本 訳文 输出"
)
_ROLE_WORDS = _word_set(f"{SOURCE_NAMES} {TARGET_NAMES}")
_FILLER_WORDS = _word_set("text texts sentence sentences segment string simplified traditional column col 句子 文本")
_METADATA_WORDS = _word_set(
    "id ids idx index uid uuid guid no nr date time timestamp created updated author user username url link speaker "
    "spk duration frames length split fold license unnamed 序号 编号 日期 时间 作者 用户 说话人 时长"
)
_PERSON_WORDS = _word_set("speaker spk author")
_REMARK_WORDS = _word_set(
    "key note notes comment comments context domain status score attribution lang language locale gender accent age "
    "备注 状态"
)

_LIST_INDEX = re.compile(r"\.\d+")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z][a-z]|ID\b)")
_CHINESE_KEYWORD = re.compile("原文|译文|譯文|翻译|翻譯|(?<![源标])文本|句子|编号|时间")
_BETWEEN_CHINESE_AND_ID = re.compile(r"(?i)(?<=[\u4e00-\u9fff])(?=id\b)")


class ColumnName(NamedTuple):
    """The name of a column, with what can be inferred from it."""

    written: str
    """The name as the file has it."""
    key: str
    """The result of `normalize_name`."""
    core: str
    """The name without a language and filler words: `source` for "Source text (de-DE)"."""
    language: str | None
    is_metadata: bool
    """Whether it names something like an id or a speaker, which is never a field of an example."""
    is_remark: bool
    """Whether it names something like a comment or a domain, which may be a label but is seldom the text."""


def without_list_indices(name: str) -> str:
    """Remove the numbers of list items from a nested name: "answers.1.text" becomes "answers.text"."""
    return _LIST_INDEX.sub("", name)


def normalize_name(name: str) -> str:
    """Return a column's name in lower case, with `_` between words and without list indices."""
    return re.sub(r"[\s-]+", "_", without_list_indices(name.strip().casefold()))


def parse_name(name: str) -> ColumnName:
    """Infer a column's language and role from its name."""
    words = _split_words(name)
    keywords = [word for word in words if word not in _FILLER_WORDS]
    other_than_roles = [word for word in keywords if word not in _ROLE_WORDS]
    language = _find_language(other_than_roles, has_brackets="(" in name or "（" in name)
    core = [word for word in keywords if word in _ROLE_WORDS] if language else keywords

    # The last word says what a column is: "source_id" is an id. "ID" and "No" may be languages too.
    last_word = words[-1] if words else ""
    is_about_person = bool(words) and words[0] in _PERSON_WORDS
    return ColumnName(
        written=name.strip(),
        key=normalize_name(name),
        core="_".join(core),
        language=language,
        is_metadata=last_word in _METADATA_WORDS or "".join(words) in _METADATA_WORDS or is_about_person,
        is_remark=last_word in _REMARK_WORDS,
    )


def _split_words(name: str) -> list[str]:
    """Split the last component of a nested name into lower-case words."""
    name = without_list_indices(name).rstrip(". ").rpartition(".")[2]
    name = _CAMEL_CASE_BOUNDARY.sub(" ", name)
    name = _CHINESE_KEYWORD.sub(r" \g<0> ", name)
    name = _BETWEEN_CHINESE_AND_ID.sub(" ", name)
    return re.findall(r"[^\W\d_]+", name.casefold())


def _find_language(words: list[str], has_brackets: bool) -> str | None:
    """Find the language in the words of "de", "zh-CN", "German de" or "English (United States)"."""
    if not words:
        return None
    first_language = language_named(words[0])
    if len(words) == 2 and language_named(words[1]) == first_language:
        return first_language
    if language := language_named("-".join(words)):
        return language
    return first_language if has_brackets else None
