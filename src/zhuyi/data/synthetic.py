"""A small grammar that generates Chinese-English sentence pairs with gold word alignments, for the demo.

The word order differs between the two languages: Chinese puts time, place and companion before the verb,
and a relative clause before its noun. English needs articles, tense and agreement.
"""

import random
from dataclasses import dataclass


@dataclass(frozen=True)
class AlignedPair:
    """A sentence pair with its words and their alignment."""

    chinese: str
    english: str
    chinese_words: tuple[str, ...]
    english_words: tuple[str, ...]
    links: frozenset[tuple[int, int]]
    """The aligned (Chinese, English) word indices. Words such as "the" and 只 have no link."""


def _lexicon(entries: str) -> list[list[str]]:
    return [entry.split() for entry in entries.split(",")]


_NAMES = _lexicon("汤姆 Tom, 杰瑞 Jerry, 玛丽 Mary, 约翰 John, 安娜 Anna, 李明 Liming, 露西 Lucy, 大卫 David")
_NOUNS = _lexicon(  # Noun, measure word, singular, plural.
    "猫 只 cat cats, 狗 条 dog dogs, 老鼠 只 mouse mice, 兔子 只 rabbit rabbits, 熊猫 只 panda pandas,"
    "马 匹 horse horses, 鸟 只 bird birds, 猴子 只 monkey monkeys, 老师 位 teacher teachers,"
    "学生 个 student students, 医生 位 doctor doctors, 孩子 个 child children, 厨师 位 cook cooks,"
    "农民 个 farmer farmers, 女孩 个 girl girls, 男孩 个 boy boys"
)
_ADJECTIVES = _lexicon("聪明 clever, 快乐 happy, 勇敢 brave, 懒惰 lazy, 安静 quiet, 可爱 lovely, 年轻 young, 害羞 shy")
_NUMBERS = _lexicon("两 two, 三 three, 四 four, 五 five")
_TRANSITIVE = _lexicon(  # Verb, base form, third person, past.
    "追逐 chase chases chased, 帮助 help helps helped, 寻找 seek seeks sought, 拜访 visit visits visited,"
    "跟随 follow follows followed, 邀请 invite invites invited, 观察 watch watches watched,"
    "保护 protect protects protected, 拥抱 hug hugs hugged, 称赞 praise praises praised"
)
_INTRANSITIVE = _lexicon(
    "唱歌 sing sings sang, 跳舞 dance dances danced, 睡觉 sleep sleeps slept, 跑步 run runs ran,"
    "工作 work works worked, 休息 rest rests rested, 玩耍 play plays played, 吃饭 eat eats ate"
)
_PLACES = _lexicon(
    "公园 park, 厨房 kitchen, 花园 garden, 学校 school, 图书馆 library, 森林 forest, 医院 hospital, 商店 shop"
)
_TIMES = _lexicon(  # Time, tense, English.
    "昨天 past yesterday, 昨晚 past last night, 上周 past last week, 去年 past last year,"
    "明天 future tomorrow, 今晚 future tonight, 下周 future next week, 明年 future next year,"
    "每天 present every day, 每周 present every week"
)


@dataclass(frozen=True)
class _Phrase:
    """A phrase in both languages. Each word comes with a marker object, which aligned words share."""

    chinese: tuple[tuple[str, object], ...] = ()
    english: tuple[tuple[str, object], ...] = ()


_EMPTY = _Phrase()


def _aligned(chinese: str, english: str) -> _Phrase:
    """Make a phrase in which every Chinese word is aligned with every English word."""
    marker = object()
    chinese_words = tuple((word, marker) for word in chinese.split())
    english_words = tuple((word, marker) for word in english.split())
    return _Phrase(chinese_words, english_words)


def _join(phrases: list[_Phrase], english_order: list[_Phrase] | None = None) -> _Phrase:
    """Concatenate phrases, optionally in another order for English."""
    chinese = tuple(word for phrase in phrases for word in phrase.chinese)
    english = tuple(word for phrase in english_order or phrases for word in phrase.english)
    return _Phrase(chinese, english)


def _conjugate(verb: list[str], tense: str, is_plural: bool) -> _Phrase:
    chinese, base_form, third_person, past = verb
    if tense == "past":
        return _aligned(chinese, past)
    if tense == "future" or is_plural:
        return _aligned(chinese, base_form)
    return _aligned(chinese, third_person)


def _noun_phrase(rng: random.Random, allow_clause: bool) -> tuple[_Phrase, bool]:
    """Sample a name, or a noun with its modifiers. Also return whether it is plural."""
    if rng.random() < 0.4:
        return _aligned(*rng.choice(_NAMES)), False

    chinese, measure_word, singular, plural = rng.choice(_NOUNS)
    is_plural = rng.random() < 0.25
    noun = _aligned(chinese, plural if is_plural else singular)
    if rng.random() < 0.35:
        noun = _join([_aligned(*rng.choice(_ADJECTIVES)), _aligned("的", ""), noun])
    if is_plural:
        noun = _join([_aligned(*rng.choice(_NUMBERS)), _aligned(measure_word, ""), noun])
    else:
        noun = _join([_aligned("", "the"), noun])

    if not allow_clause or rng.random() < 0.65:
        return noun, is_plural
    return _with_relative_clause(rng, noun, is_plural), is_plural


def _with_relative_clause(rng: random.Random, noun: _Phrase, is_plural: bool) -> _Phrase:
    """Add a clause such as "that chases Tom" or "that Tom chases"."""
    name = _aligned(*rng.choice(_NAMES))
    verb = rng.choice(_TRANSITIVE)
    if rng.random() < 0.5:
        clause = _join([_conjugate(verb, "present", is_plural), name])
    else:
        clause = _join([name, _conjugate(verb, "present", is_plural=False)])
    that = _aligned("的", "that")
    return _join([clause, that, noun], english_order=[noun, that, clause])


def _sentence(rng: random.Random) -> _Phrase:
    subject, is_plural = _noun_phrase(rng, allow_clause=True)
    time = place = companion = will = direct_object = _EMPTY
    tense = "present"
    if rng.random() < 0.6:
        chinese, tense, *english = rng.choice(_TIMES)
        time = _aligned(chinese, " ".join(english))
    if tense == "future":
        will = _aligned("会", "will")
    if rng.random() < 0.6:
        place = _join([_aligned("在", "in"), _aligned("", "the"), _aligned(*rng.choice(_PLACES))])

    if rng.random() < 0.7:
        verb = _conjugate(rng.choice(_TRANSITIVE), tense, is_plural)
        direct_object, _ = _noun_phrase(rng, allow_clause=True)
    else:
        verb = _conjugate(rng.choice(_INTRANSITIVE), tense, is_plural)
        if rng.random() < 0.5:
            partner, _ = _noun_phrase(rng, allow_clause=False)
            companion = _join([_aligned("和", "with"), partner, _aligned("一起", "")])

    full_stop = _aligned("。", ".") if rng.random() < 0.7 else _EMPTY
    return _join(
        [subject, time, will, place, companion, verb, direct_object, full_stop],
        english_order=[subject, will, verb, direct_object, companion, place, time, full_stop],
    )


def _to_pair(sentence: _Phrase) -> AlignedPair:
    chinese = tuple(word for word, _ in sentence.chinese)
    first, *rest = (word for word, _ in sentence.english)
    english = (first.capitalize(), *rest)
    links = frozenset(
        (chinese_index, english_index)
        for chinese_index, (_, chinese_marker) in enumerate(sentence.chinese)
        for english_index, (_, english_marker) in enumerate(sentence.english)
        if chinese_marker is english_marker
    )
    return AlignedPair("".join(chinese), " ".join(english).replace(" .", "."), chinese, english, links)


def generate_pairs(count: int, seed: int = 0) -> list[AlignedPair]:
    """Generate `count` pairs, starting with "Tom chases Jerry".

    No Chinese sentence occurs twice, with or without its full stop.
    """
    rng = random.Random(seed)
    pair = _to_pair(_join([_aligned("汤姆", "Tom"), _aligned("追逐", "chases"), _aligned("杰瑞", "Jerry")]))
    pairs: dict[str, AlignedPair] = {}
    while len(pairs) < count:
        pairs.setdefault(pair.chinese.removesuffix("。"), pair)
        pair = _to_pair(_sentence(rng))
    return list(pairs.values())
