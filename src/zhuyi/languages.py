"""Identify a language from its code, its name, a file name or the script of a text."""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from zhuyi.errors import unknown_choice

Languages = tuple[str | None, str | None]
"""The codes of a source and a target language, as far as they are known."""

# Entries are separated by "|" or a line break. Each is a language's code, followed by its other codes and names.
_NAMES = """
ar ara arabic العربية 阿拉伯|bg bul bulgarian|bn ben bengali|bo bod tibetan 藏|ca cat catalan
cs ces cze czech čeština|cy cym welsh|da dan danish dansk|de deu ger german deutsch allemand alemán 德|el ell greek
eo epo esperanto|en eng english englisch anglais inglés 英|es spa spanish español spanisch espagnol 西班牙
et est estonian|eu eus basque|fa fas persian farsi|fi fin finnish suomi
fr fra fre french français französisch francés 法|ga gle irish|gl glg galician|he heb hebrew|hi hin hindi
hr hrv croatian|hu hun hungarian magyar|hy hye armenian|id ind indonesian|is isl icelandic
it ita italian italiano italienisch 意大利|ja jpn jp japanese japanisch 日本 日|ka kat georgian|kk kaz kazakh
km khm khmer|ko kor korean 한국어 韩 韓|la lat latin|lo lao|lt lit lithuanian|lv lav latvian|mn mon mongolian 蒙古
ms msa malay|my mya burmese|nl nld dutch nederlands|no nor norwegian norsk|pl pol polish polski
pt por portuguese português 葡萄牙|ro ron romanian|ru rus russian русский russisch 俄|sk slk slovak
sl slv slovenian|sr srp serbian|sv swe swedish svenska|sw swa swahili|ta tam tamil|th tha thai ไทย 泰
tr tur turkish türkçe|ug uig uyghur 维吾尔|uk ukr ukrainian|ur urd urdu|vi vie vietnamese 越南|yue cantonese 粤
zh zho chi cmn cn chinese chinesisch mandarin 中 汉 漢 简体中 繁体中 繁體中 中国|af|am|az|be|bs|gu|ha|ig|kn|ku|ky
mk|ml|mr|mt|nb|ne|nn|pa|ps|si|so|sq|te|tg|tl tgl tagalog|uz|xh|yo|zu
"""
_CODES = {name: entry.split()[0] for entry in re.split(r"[|\n]", _NAMES) for name in entry.split()}
_TAG = re.compile(r"([a-z]{2,3})(?:[-_](?:[a-z]{2}|[a-z]{4}|\d{3}))*")
_LOCALE = re.compile(
    r"""(?P<language>[a-z]{2,3})
    (?P<script>[-_][a-z]{4})?
    (?P<region>[-_](?:[a-z]{2}|\d{3}))?
    (?:-r(?P<android_region>[a-z]{2}))?
    (?:[-_](?:[a-z\d]{5,8}|\d[a-z\d]{3}))*  # Variants, as in ca-ES-valencia.
    (?:\.[\w-]+)?  # An encoding.
    (?:@(?P<modifier>\w+))?""",
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)
_SCRIPT_MODIFIERS = {"latin": "Latn", "latn": "Latn", "cyrillic": "Cyrl", "cyrl": "Cyrl", "devanagari": "Deva"}

HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
KANA = "\u3041-\u30ff"
_SCRIPTS = {
    "zh": HAN,
    "ko": "\uac00-\ud7af",
    "th": "\u0e01-\u0e7f",
    "lo": "\u0e81-\u0eff",
    "bo": "\u0f00-\u0fff",
    "my": "\u1000-\u109f",
    "km": "\u1780-\u17ff",
}
UNSPACED_CHARACTER = re.compile(f"[{HAN}{KANA}\u3001-\u303f\uff01-\uff0f\uff1a-\uff20]")
"""Matches a Chinese or Japanese character or punctuation mark."""
WORDLESS_LETTER = re.compile(f"[{KANA}{''.join(script for code, script in _SCRIPTS.items() if code != 'ko')}]")
"""Matches a letter of any script that puts no spaces between words."""
_UNSPACED_LANGUAGES = {"zh", "yue", "ja", "th", "lo", "bo", "my", "km"}

# The shares of a text's letters that identify its language. Japanese also uses Han, so kana are counted first.
_MIN_KANA_SHARE = 0.1
_MIN_SCRIPT_SHARE = 0.3

_ENGLISH_WORD = re.compile(r"(?i)\b(?:the|and|this|that|with|from|your?|cannot|could|must)\b")
_MIN_ENGLISH_SHARE = 0.05  # Most messages of a program are a word or two.


def language_named(name: str) -> str | None:
    """Return the language code for a name such as "de", "deu", "de-AT", "German" or "德语", or None if unknown."""
    name = name.strip().casefold()
    tag = _TAG.fullmatch(name)
    return _CODES.get(tag[1] if tag else re.sub("[文语語]$", "", name))


def without_variants(languages: Languages) -> Languages:
    """Take any script or region off a pair of codes: "zh-Hant" becomes "zh"."""
    source, target = (code and code.partition("-")[0] for code in languages)
    return source, target


def english_name(code: str) -> str:
    """Return a language's English name, such as "German", or its capitalised code if no name is listed."""
    for name, listed_code in _CODES.items():
        is_code = len(name) <= 3
        if listed_code == code and name.isascii() and not is_code:
            return name.capitalize()
    return code.upper().capitalize()


def language_tag(name: str) -> str:
    """Reduce a locale's name to its language, script and region. Any other name is returned as it is.

    "pt_BR.UTF-8" gives "pt_BR", "sr_RS@latin" gives "sr_Latn_RS", and Android's "zh-rTW" gives "zh-TW".
    """
    locale = _LOCALE.fullmatch(name.strip())
    if not locale:
        return name.strip()
    script = locale["script"] or ""
    modifier = (locale["modifier"] or "").lower()
    if not script and modifier in _SCRIPT_MODIFIERS:
        script = f"_{_SCRIPT_MODIFIERS[modifier]}"
    region = locale["region"] or ""
    if locale["android_region"]:
        region = f"-{locale['android_region']}"
    return locale["language"] + script + region


def require_language(name: object) -> str:
    """Return the code of a language, given its name or a locale's. Any well-formed code passes: there are thousands."""
    text = language_tag(str(name)).lower()
    if code := language_named(text):
        return code
    if tag := _TAG.fullmatch(text):
        return tag[1]
    raise unknown_choice("language", name, _CODES)


def bcp47_tag(name: str) -> str:
    """Return the tag that documents declare a language by: "pt-BR" for "pt_br", and "de" for "German"."""
    language, *subtags = re.split("[-_]", language_tag(name))
    cased = [subtag.title() if len(subtag) == len("Latn") else subtag.upper() for subtag in subtags]
    return "-".join([language_named(language) or language.lower(), *cased])


def language_of_file(file: str) -> str | None:
    """Guess the language from a file name such as `train.de`, `train.de-en.de.gz`, `en.txt` or `news_zh-CN.txt`."""
    name = re.sub(r"(\.txt)?(\.(gz|bz2|xz))?$", "", PurePath(file).name, flags=re.IGNORECASE)
    name = re.sub(r"(?<=[a-z]{2})[-_]([A-Z]{2}|Han[st])$|(?<=zh)[-_](cn|tw|hk)$", "", name)  # A region or a script.
    return language_named(re.split(r"[._\- ]", name)[-1])


def variant_in_path(language: str, path: PurePath) -> str:
    """Add to a language's code the script or region that a file's name or its locale folder has: "zh_CN" for "zh"."""
    pattern = rf"(?<![A-Za-z]){re.escape(language)}(?:[-_](?:Han[st]|Latn|Cyrl|r?[A-Z]{{2}})(?![A-Za-z]))+"
    match = re.search(pattern, "/".join(path.parts[-3:]))  # As far up as in zh_CN/LC_MESSAGES/app.po.
    return language_tag(match[0]) if match else language


def language_of_text(texts: Iterable[str]) -> str | None:
    """Guess the language from the script, or return None if many languages share that script."""
    text = "".join(texts)
    letters = sum(character.isalpha() for character in text)
    if len(re.findall(f"[{KANA}]", text)) > _MIN_KANA_SHARE * letters:
        return "ja"
    counts = {code: len(re.findall(f"[{script}]", text)) for code, script in _SCRIPTS.items()}
    code = max(counts, key=counts.__getitem__)
    return code if counts[code] > _MIN_SCRIPT_SHARE * letters else None


def looks_english(texts: Sequence[str]) -> bool:
    """Whether enough of the texts have a word that is common in English, and in no other language."""
    return sum(1 for text in texts if _ENGLISH_WORD.search(text)) > _MIN_ENGLISH_SHARE * len(texts)


def has_own_script(language: str) -> bool:
    """Whether `language_of_text` can recognise this language."""
    return language in ("ja", *_SCRIPTS)


def is_spaced(language: str | None) -> bool:
    """Whether the language puts spaces between words. An unknown one is taken to."""
    return language not in _UNSPACED_LANGUAGES


def bleu_tokenizer(language: str | None) -> str:
    """Return the name of sacreBLEU's tokenizer for a language."""
    if language in ("zh", "yue"):
        return "zh"
    # sacreBLEU's Japanese tokenizer needs a dictionary, so Japanese goes by characters too.
    return "13a" if is_spaced(language) else "char"
