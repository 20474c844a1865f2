"""What the name of a column says of it."""

import re
from typing import NamedTuple

from zhuyi.languages import language_named


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


SOURCE_NAMES = "source src input original quelle quelltext ausgangstext msgid 原文 源文 源语言 源文本 输入 源"
TARGET_NAMES = (
    "target tgt trg translation translated output reference ref ziel zieltext übersetzung msgstr "
    "译文 譯文 翻译 翻譯 目标 目标语言 目标文本 訳文 输出"
)
_ROLES = _words(f"{SOURCE_NAMES} {TARGET_NAMES}")
_FILLERS = _words("text texts sentence sentences segment string simplified traditional column col 句子 文本")
_METADATA = _words(
    "id ids idx index uid uuid guid no nr date time timestamp created updated author user username url link speaker "
    "spk duration frames length split fold license unnamed 序号 编号 日期 时间 作者 用户 说话人 时长"
)
_PEOPLE = _words("speaker spk author")
_REMARKS = _words(
    "key note notes comment comments context domain status score attribution lang language locale gender accent age "
    "备注 状态"
)


class ColumnName(NamedTuple):
    written: str
    key: str
    """In lower case, with `_` between words, and without the numbers of a list's items."""
    core: str
    """Without a language and words such as "text": `source` for "Source text (de-DE)"."""
    language: str | None
    is_metadata: bool
    """It tells of an example, as an id or a speaker does, and is no part of one."""
    is_remark: bool
    """It may be a label, but seldom the text."""


def key_of(name: str) -> str:
    return re.sub(r"[\s-]+", "_", re.sub(r"\.\d+", "", name.strip().casefold()))


def parse_name(name: str) -> ColumnName:
    words = _split(name)
    telling = [word for word in words if word not in _FILLERS]
    language = _language([word for word in telling if word not in _ROLES], is_bracketed="(" in name or "（" in name)
    core = [word for word in telling if word in _ROLES] if language else telling
    # The last word says what a column is: "source_id" is an id. "ID" and "No" may be languages too.
    last = words[-1] if words else ""
    is_metadata = last in _METADATA or "".join(words) in _METADATA or not _PEOPLE.isdisjoint(words[:1])
    is_remark = last in _REMARKS
    return ColumnName(name.strip(), key_of(name), "_".join(core), language, is_metadata, is_remark)


def _split(name: str) -> list[str]:
    """Split the last part of a nested name into words in lower case."""
    name = re.sub(r"\.\d+", "", name).rstrip(". ").rpartition(".")[2]
    name = re.sub(r"(?<=[a-z])(?=[A-Z][a-z]|ID\b)", " ", name)
    name = re.sub("原文|译文|譯文|翻译|翻譯|(?<![源标])文本|句子|编号|时间", r" \g<0> ", name)
    name = re.sub(r"(?i)(?<=[\u4e00-\u9fff])(?=id\b)", " ", name)
    return re.findall(r"[^\W\d_]+", name.casefold())


def _language(words: list[str], is_bracketed: bool) -> str | None:
    """Find the language in the words of "de", "zh-CN", "German de" or "English (United States)"."""
    if not words:
        return None
    if len(words) == 2 and language_named(words[1]) == language_named(words[0]):
        return language_named(words[0])
    return language_named("-".join(words)) or (language_named(words[0]) if is_bracketed else None)
