"""Truecasing of words in capitals. The model reads them in their usual case, and the output is capitalized again."""

from zhuyi.text.lexicon import CASED_WORD, Lexicon
from zhuyi.text.spans import Edit

_DOTTED_I_LANGUAGES = ("tr", "az")  # They pair i with İ, and ı with I.
_MAX_ACRONYM_LENGTH = 5


def lower(text: str, language: str | None) -> str:
    """Lowercase a text by the rules of its language."""
    if language in _DOTTED_I_LANGUAGES:
        text = text.replace("I", "ı")
    return text.replace("İ", "i").lower()


def upper(text: str, language: str | None) -> str:
    """Uppercase a text by the rules of its language."""
    if language in _DOTTED_I_LANGUAGES:
        text = text.replace("i", "İ")
    return text.upper()


def is_in_capitals(text: str) -> bool:
    """Return whether a text has two capitals or more, and no lowercase letter but ß, which is often left as it is."""
    return text.replace("ß", "").isupper() and sum(map(str.isupper, text)) > 1


def usual_case(word: str, lexicon: Lexicon, language: str | None, begins_sentence: bool = False) -> str:
    """Return the spelling of a word in capitals that the model knows best. For an acronym that is the word itself."""
    lowercase = [lower(word, language)]
    if language == "de":
        lowercase.append(lowercase[0].replace("ss", "ß"))
    capitalized = [word[0] + spelling[1:] for spelling in lowercase]
    best = min([*lowercase, *capitalized, word], key=lexicon.rarity)
    if begins_sentence and best in lowercase:
        with_capital = word[0] + best[1:]
        if len(lexicon.tokens(with_capital)) <= len(lexicon.tokens(best)):
            return with_capital
    return best


def known_case(word: str, lexicon: Lexicon) -> str:
    """Return a word with its first letter in the other case, if the model knows only that: "etwa" for "Etwa"."""
    other = word[0].swapcase() + word[1:]
    return other if not lexicon.is_known(word) and lexicon.is_known(other) else word


def recase_sentence(text: str, lexicon: Lexicon, language: str | None) -> list[Edit]:
    """Return edits that give a sentence in capitals its usual case. Other text, and a row of acronyms, get none."""
    if not is_in_capitals(text):
        return []
    edits = []
    has_ordinary_word = False
    for index, match in enumerate(CASED_WORD.finditer(text)):
        usual = usual_case(match[0], lexicon, language, begins_sentence=index == 0)
        if usual == match[0]:
            continue
        edits.append(Edit(*match.span(), usual))
        if not lexicon.is_rare(usual) or (index > 0 and len(usual) > _MAX_ACRONYM_LENGTH):
            has_ordinary_word = True
    return edits if has_ordinary_word else []
