"""Words in capitals. The model reads them in their usual case, and the capitals go back on afterwards."""

from zhuyi.text.lexicon import CASED_WORD, Lexicon
from zhuyi.text.spans import Edit

_DOTTED_I = ("tr", "az")


def lower(text: str, language: str | None) -> str:
    if language in _DOTTED_I:
        text = text.replace("I", "ı")
    return text.replace("İ", "i").lower()


def upper(text: str, language: str | None) -> str:
    return (text.replace("i", "İ") if language in _DOTTED_I else text).upper()


def is_in_capitals(text: str) -> bool:
    """Whether it has two capitals or more, and no small letter. ß often stays as it is among capitals."""
    return text.replace("ß", "").isupper() and sum(map(str.isupper, text)) > 1


def usual_case(word: str, lexicon: Lexicon, language: str | None, begins_sentence: bool = False) -> str:
    """The spelling of a word in capitals that the model knows best. For an acronym that is the word itself."""
    small = lower(word, language)
    spellings = [small, small.replace("ss", "ß")] if language == "de" else [small]
    capitalised = [word[0] + spelling[1:] for spelling in spellings]
    best = min([*spellings, *capitalised, word], key=lexicon.cost)
    if begins_sentence and best in spellings and len(lexicon.tokens(word[0] + best[1:])) <= len(lexicon.tokens(best)):
        return word[0] + best[1:]
    return best


def known_case(word: str, lexicon: Lexicon) -> str:
    """The word with its first letter in the other case, if the model knows only that: "etwa" for "Etwa"."""
    other = word[0].swapcase() + word[1:]
    return other if not lexicon.is_known(word) and lexicon.is_known(other) else word


def recase_sentence(text: str, lexicon: Lexicon, language: str | None) -> list[Edit]:
    """Edits that give a sentence in capitals its usual case. There are none for other text, or for mere acronyms."""
    if not is_in_capitals(text):
        return []
    edits, has_ordinary_word = [], False
    for index, match in enumerate(CASED_WORD.finditer(text)):
        usual = usual_case(match[0], lexicon, language, begins_sentence=index == 0)
        if usual != match[0]:
            edits.append(Edit(*match.span(), usual))
            has_ordinary_word |= not lexicon.is_rare(usual) or (index > 0 and len(usual) > 5)
    return edits if has_ordinary_word else []
