"""Why a translation is in doubt, in words for its reviewer."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

Language = Literal["en", "zh"]
LOW_CONFIDENCE = 0.5
"""A translation below this confidence is in doubt, even if it passes all checks."""
_HIGH_CONFIDENCE = 0.7  # From here on, a fault is most often harmless, as a word that both languages share is.


class _Wording(NamedTuple):
    en: str
    zh: str


_UNSURE = _Wording("The model is unsure ({:.0%} confidence).", "模型没有把握（置信度 {:.0%}）。")
_UNUSED_TERM = _Wording("The glossary has “{}” for “{}”, which is not used.", "术语表将“{1}”译为“{0}”，译文没有采用。")
_OTHER_CHECK = _Wording("A check failed: {}.", "未通过检查：{}。")
# By the name of a flag or a fault.
_CHECKS = {
    "empty": _Wording("The translation is empty.", "译文为空。"),
    "text_added": _Wording("The translation is far longer than the source.", "译文比原文长得多。"),
    "not_translated": _Wording("The text is mostly left in the source language.", "译文大部分仍是源语言。"),
    "loop": _Wording("The translation repeats itself.", "译文反复重复同一内容。"),
    "length_limit": _Wording("The translation may be cut off.", "译文可能被截断。"),
    "unknown_output": _Wording("A word or character is missing from the translation.", "译文中缺了某个字词。"),
    "number_changed": _Wording("The numbers differ from the source's.", "数字与原文不一致。"),
    "sentence_missing": _Wording("A sentence seems to be missing.", "似乎漏译了一句。"),
    "placed_by_guess": _Wording("The place of a placeholder or tag is a guess.", "占位符或标签的位置是猜测的。"),
    "same_as_near_match": _Wording(
        "The memory has this translation for a different source.", "记忆库中这条译文对应的是另一条原文。"
    ),
    "ambiguous_match": _Wording("The memory has other translations too.", "记忆库中还有其他译文。"),
    "undecodable": _Wording("The source has bytes that could not be read.", "原文中有无法读取的字节。"),
    "unknown_tag": _Wording("The source asks for a language that the model lacks.", "模型不支持原文指定的语言。"),
    "unfamiliar": _Wording("The source may be in another language.", "原文可能是另一种语言。"),
    "unseen_characters": _Wording("The source has characters that are new to the model.", "原文中有模型没见过的字符。"),
    "unknown_words": _Wording("Most words of the source are new to the model.", "原文中的大部分词模型都没见过。"),
    "in_pieces": _Wording("A long sentence was translated in pieces.", "有一个长句是分段翻译的。"),
    "placeholder": _Wording("A placeholder or tag may be out of place.", "占位符或标签的位置可能不对。"),
    "lost_name": _Wording("A name or abbreviation seems to be missing.", "似乎漏掉了某个名称或缩写。"),
    "syntax": _Wording("The translation has code or markup that the source lacks.", "译文中有原文没有的代码或标记。"),
    "quotes": _Wording("Quotation marks or brackets do not match the source's.", "引号或括号与原文不一致。"),
    "misspelt_name": _Wording("A name seems to be misspelt.", "某个名称似乎拼错了。"),
    "doubled_word": _Wording("A word is doubled.", "有重复的词。"),
    "untranslated": _Wording("A word of the source seems to be left untranslated.", "原文中似乎有词没有翻译。"),
    "too_short": _Wording("Some of the source may be left out or untranslated.", "原文的部分内容可能漏译或未译。"),
}


def describe_doubts(record: Mapping[str, Any], language: Language = "en") -> list[str]:
    """Return a sentence for each reason to check a translation's record, or none if it is confident.

    Flags and unused terms always count. Faults count unless the confidence is high.
    """

    def say(wording: _Wording, *values: object) -> str:
        return str(getattr(wording, language)).format(*values)

    confidence = record["confidence"]
    checks = [*record["flags"], *record["faults"]] if confidence < _HIGH_CONFIDENCE else record["flags"]
    # The missing terms are named below.
    doubts = [say(_CHECKS.get(check, _OTHER_CHECK), check) for check in checks if check != "term_missing"]
    for term in record.get("terms", ()):
        if not term["used"]:
            doubts.append(say(_UNUSED_TERM, term["target"] or term["source"], term["source"]))
    if confidence < LOW_CONFIDENCE:
        doubts.append(say(_UNSURE, confidence))
    return doubts
