"""Languages with a script or a region, and choosing among their names: `zh-TW`, `>>pob<<`, `<2zh_Hant>`, `zho_Hans`."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from babel.core import get_global

from zhuyi.languages import HAN, Languages, language_named, language_tag

CHINESE_SCRIPT_NAMES = {"Hans": "Simplified Chinese", "Hant": "Traditional Chinese"}

# OPUS has codes of its own for these. The others are ISO 639.
_OPUS_CODES = {"pob": "pt_BR", "pb": "pt_BR", "zhs": "zh_Hans", "zht": "zh_Hant"}
_SCRIPT_WORDS = {"繁": "Hant", "traditional": "Hant", "简": "Hans", "簡": "Hans", "simplified": "Hans"}
# Written Norwegian is Bokmål by default. "ns" is M2M-100's own code. NLLB has one variety each of the last three.
_SAME_LANGUAGE = {"no": "nb", "fil": "tl", "ns": "nso", "pbt": "ps", "quy": "qu", "fuv": "ff"}
_SAME_SCRIPT = {"Hang": "Kore"}
_SCRIPT_CODE_LENGTH = 4  # ISO 15924.
_SAMPLED_TEXTS = 1000
_SAMPLED_CHARACTERS = 100
_MIN_SCRIPT_RATIO = 3  # Of the characters that only one Chinese script has, to those that only the other has.


class Locale(NamedTuple):
    """A language, with a script and a region if they were given."""

    language: str
    script: str | None = None
    region: str | None = None

    @property
    def maximized(self) -> "Locale":
        """This locale with a missing script or region taken from CLDR's likely subtags: zh-TW becomes zh-Hant-TW."""
        likely_subtags = get_global("likely_subtags")
        name = likely_subtags.get(f"{self.language}_{self.region}") or likely_subtags.get(self.language)
        likely = parse_locale(name or self.language)
        return Locale(self.language, self.script or likely.script, self.region or likely.region)

    @property
    def is_plain(self) -> bool:
        return not self.script and not self.region


@functools.lru_cache(maxsize=4096)
def parse_locale(name: str) -> Locale:
    """Parse a language's name, a code such as pt-BR or srp_Latn, or a model's tag."""
    code, *subtags = re.split("[-_]", language_tag(_without_tag_syntax(name)).lower())
    code, *implied_subtags = _OPUS_CODES.get(code, code).split("_")
    subtags += implied_subtags
    subtags += [script for word, script in _SCRIPT_WORDS.items() if word in name]

    language = language_named(code) or code
    language, *implied_subtags = get_global("language_aliases").get(language, language).split("_")
    subtags += implied_subtags  # As in prs, which is the Persian of Afghanistan.
    language = _SAME_LANGUAGE.get(language, language)
    script = next((subtag.title() for subtag in subtags if len(subtag) == _SCRIPT_CODE_LENGTH), None)
    region = next((subtag.upper() for subtag in subtags if len(subtag) != _SCRIPT_CODE_LENGTH), None)
    return Locale(language, _SAME_SCRIPT.get(script or "", script), region)


def _without_tag_syntax(tag: str) -> str:
    """Return the code in `>>code<<` or `<2code>`."""
    return tag.strip("<>").removeprefix("2")


def is_same_language(first: str, second: str) -> bool:
    """Return whether two names, codes or tags are of one language, in whatever script or region."""
    return parse_locale(first).language == parse_locale(second).language


def script_of(name: str | None) -> str | None:
    """Return the script that a name states, or that its region implies. A plain "zh" may be in either."""
    locale = parse_locale(name or "")
    return None if locale.is_plain else locale.maximized.script


def is_same_script(first: str | None, second: str | None) -> bool:
    """Return False only if two names of a language are known to be in different scripts, as zh-CN and zh-TW are."""
    scripts = script_of(first), script_of(second)
    return None in scripts or scripts[0] == scripts[1]


def is_same_region(first: str | None, second: str | None) -> bool:
    """Return False only if two names of a language state different regions. For Chinese, only the script counts."""
    return _regions_agree(parse_locale(first or ""), parse_locale(second or ""))


def _regions_agree(first: Locale, second: Locale) -> bool:
    if first.language == "zh":  # The regions in tags for Chinese only stand for its scripts.
        return True
    return first.region is None or second.region is None or first.region == second.region


def with_given_variants(languages: Languages, given: Languages) -> Languages:
    """Add to each language's code the script and region that the name which was given for it has."""
    tags = []
    for code, name in zip(languages, given, strict=True):
        _, script, region = parse_locale(name or "")
        tags.append(code and "-".join(filter(None, (code, script, region))))
    source, target = tags
    return source, target


def chinese_script(texts: Sequence[str]) -> str | None:
    """Return "Hans" for Simplified Chinese and "Hant" for Traditional, or None if the texts do not show which."""
    stride = max(1, len(texts) // _SAMPLED_TEXTS)
    characters = set(re.findall(f"[{HAN}]", "".join(text[:_SAMPLED_CHARACTERS] for text in texts[::stride])))
    # Each of the two old encodings has the characters of one script.
    simplified = {character for character in characters if character.encode("gb2312", "ignore")}
    traditional = {character for character in characters if character.encode("big5", "ignore")}
    only_simplified = len(simplified - traditional - {"着"})  # Hong Kong writes that too.
    only_traditional = len(traditional - simplified)
    if only_simplified > _MIN_SCRIPT_RATIO * only_traditional:
        return "Hans"
    # One is too few: GB2312 lacks some characters of Simplified Chinese, such as 瞭 and 昇.
    return "Hant" if only_traditional > max(1, _MIN_SCRIPT_RATIO * only_simplified) else None


def in_other_script(texts: Sequence[str], language: str | None) -> str | None:
    """Return "Simplified Chinese" or "Traditional Chinese" if the texts are that, and `language` is the other."""
    wanted = script_of(language)
    if wanted not in CHINESE_SCRIPT_NAMES:
        return None
    actual = chinese_script(texts)
    return CHINESE_SCRIPT_NAMES[actual] if actual and actual != wanted else None


def best_variants(language: str | None, names: Sequence[str]) -> list[int]:
    """Choose among the names of one language's columns, by index: one for a script or region, and else all."""
    if len(names) > 1 and language and not parse_locale(language).is_plain:
        tags = [tag_in_name(name, parse_locale(language).language) for name in names]
        if (best := best_tag(language, tags)) and tags.count(best) == 1:
            return [tags.index(best)]
    return list(range(len(names)))


def tag_in_name(name: str, language: str) -> str:
    """Find the variant of a language in a name such as "Target (zh_TW)", "Traditional Chinese" or "繁體中文"."""
    for word, script in _SCRIPT_WORDS.items():
        if word in name.casefold():
            return f"{language}-{script}"
    tag = re.search(r"(?<![a-z])[a-z]{2,3}((?:[-_](?:[a-z]{4}|[a-z]{2}|\d{3}))+)(?![a-z])", name.casefold())
    return language + (tag[1] if tag else "")


def tags_of_language(language: str, tags: Sequence[str]) -> list[str]:
    """Return the tags of a language, in any script or region."""
    return [tag for tag in tags if is_same_language(language, tag)]


def best_tag(language: str, tags: Sequence[str]) -> str | None:
    """Return the best tag for a language, or None if every tag is for another script or region than it names.

    A tag with no region serves every region, so pt-BR gets `>>por<<` where there is no `>>pob<<`.
    """
    requested = parse_locale(language)

    def preference(tag: str) -> tuple[bool, ...]:
        offered = parse_locale(tag)
        return (
            _without_tag_syntax(tag).lower() == language.lower(),
            _without_tag_syntax(tag).startswith(language) and requested.language != language,  # "tw" is twi, not aka.
            offered.maximized.script == requested.maximized.script,
            offered.region == requested.region,
            offered.region in (None, requested.maximized.region),
            offered.script is not None,
        )

    acceptable = [tag for tag in tags_of_language(language, tags) if _serves(parse_locale(tag), requested)]
    return max(acceptable, key=preference, default=None)


def best_language_token(language: str, tokens: Sequence[str]) -> str | None:
    """Return the best of tokens such as `zho_Hans`, `__zh__` or `zh_CN` for a language, as `best_tag` does."""
    # What follows the language in mBART's tokens is no real region: en_XX, ar_AR.
    by_name = {re.sub("_[A-Z]{2}$", "", token.strip("_")): token for token in tokens}
    return by_name.get(best_tag(language, list(by_name)) or "")


def _serves(offered: Locale, requested: Locale) -> bool:
    """Return whether one variant of a language will do for a request for another."""
    if requested.is_plain:
        return True
    if offered.maximized.script not in (None, requested.maximized.script):
        return False
    return _regions_agree(requested, offered)
