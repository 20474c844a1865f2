"""A small grammar that writes Chinese-English pairs, and knows which word translates which.

The two languages truly differ in order here: Chinese puts time, place and company before the verb,
and a relative clause before its noun. English needs articles, tense and agreement.
"""

import random
from dataclasses import dataclass


@dataclass(frozen=True)
class AlignedPair:
    chinese: str
    english: str
    chinese_words: tuple[str, ...]
    english_words: tuple[str, ...]
    links: frozenset[tuple[int, int]]
    """Indices into the Chinese and the English words. "the", 只 and the like have no link."""


def _table(entries: str) -> list[list[str]]:
    return [entry.split() for entry in entries.split(",")]


_NAMES = _table("汤姆 Tom, 杰瑞 Jerry, 玛丽 Mary, 约翰 John, 安娜 Anna, 李明 Liming, 露西 Lucy, 大卫 David")
_BEINGS = _table(  # Noun, measure word, singular, plural.
    "猫 只 cat cats, 狗 条 dog dogs, 老鼠 只 mouse mice, 兔子 只 rabbit rabbits, 熊猫 只 panda pandas,"
    "马 匹 horse horses, 鸟 只 bird birds, 猴子 只 monkey monkeys, 老师 位 teacher teachers,"
    "学生 个 student students, 医生 位 doctor doctors, 孩子 个 child children, 厨师 位 cook cooks,"
    "农民 个 farmer farmers, 女孩 个 girl girls, 男孩 个 boy boys"
)
_ADJECTIVES = _table("聪明 clever, 快乐 happy, 勇敢 brave, 懒惰 lazy, 安静 quiet, 可爱 lovely, 年轻 young, 害羞 shy")
_NUMBERS = _table("两 two, 三 three, 四 four, 五 five")
_TRANSITIVE = _table(  # Verb, base form, third person, past.
    "追逐 chase chases chased, 帮助 help helps helped, 寻找 seek seeks sought, 拜访 visit visits visited,"
    "跟随 follow follows followed, 邀请 invite invites invited, 观察 watch watches watched,"
    "保护 protect protects protected, 拥抱 hug hugs hugged, 称赞 praise praises praised"
)
_INTRANSITIVE = _table(
    "唱歌 sing sings sang, 跳舞 dance dances danced, 睡觉 sleep sleeps slept, 跑步 run runs ran,"
    "工作 work works worked, 休息 rest rests rested, 玩耍 play plays played, 吃饭 eat eats ate"
)
_PLACES = _table(
    "公园 park, 厨房 kitchen, 花园 garden, 学校 school, 图书馆 library, 森林 forest, 医院 hospital, 商店 shop"
)
_TIMES = _table(  # Time, tense, English.
    "昨天 past yesterday, 昨晚 past last night, 上周 past last week, 去年 past last year,"
    "明天 future tomorrow, 今晚 future tonight, 下周 future next week, 明年 future next year,"
    "每天 present every day, 每周 present every week"
)


@dataclass(frozen=True)
class _Phrase:
    """Words in each language's order. Two words are linked when they share a meaning's identity."""

    chinese: tuple[tuple[str, object], ...] = ()
    english: tuple[tuple[str, object], ...] = ()


def _words(chinese: str, english: str) -> _Phrase:
    meaning = object()
    return _Phrase(
        tuple((word, meaning) for word in chinese.split()), tuple((word, meaning) for word in english.split())
    )


def _arrange(chinese: list[_Phrase], english: list[_Phrase] | None = None) -> _Phrase:
    return _Phrase(
        tuple(word for phrase in chinese for word in phrase.chinese),
        tuple(word for phrase in english or chinese for word in phrase.english),
    )


def _verb(entry: list[str], tense: str, plural: bool) -> _Phrase:
    chinese, base, third, past = entry
    if tense == "future":
        return _words(chinese, base)
    return _words(chinese, past if tense == "past" else base if plural else third)


def _noun_phrase(rng: random.Random, may_nest: bool) -> tuple[_Phrase, bool]:
    """A name or a noun with its modifiers, and whether it is plural."""
    if rng.random() < 0.4:
        return _words(*rng.choice(_NAMES)), False
    chinese, measure, singular, plural_form = rng.choice(_BEINGS)
    plural = rng.random() < 0.25
    noun = _words(chinese, plural_form if plural else singular)
    if rng.random() < 0.35:
        noun = _arrange([_words(*rng.choice(_ADJECTIVES)), _words("的", ""), noun])
    lead = _arrange([_words(*rng.choice(_NUMBERS)), _words(measure, "")]) if plural else _words("", "the")
    noun = _arrange([lead, noun])
    if not may_nest or rng.random() < 0.65:
        return noun, plural
    name, verb, that = _words(*rng.choice(_NAMES)), rng.choice(_TRANSITIVE), _words("的", "that")
    if rng.random() < 0.5:
        clause = _arrange([_verb(verb, "present", plural), name])
    else:
        clause = _arrange([name, _verb(verb, "present", False)])
    return _arrange([clause, that, noun], [noun, that, clause]), plural


def _sentence(rng: random.Random) -> _Phrase:
    subject, plural = _noun_phrase(rng, may_nest=True)
    time = place = company = will = target = _Phrase()
    tense = "present"
    if rng.random() < 0.6:
        chinese, tense, *english = rng.choice(_TIMES)
        time = _words(chinese, " ".join(english))
    if tense == "future":
        will = _words("会", "will")
    if rng.random() < 0.6:
        place = _arrange([_words("在", "in"), _words("", "the"), _words(*rng.choice(_PLACES))])
    if rng.random() < 0.7:
        verb, (target, _) = _verb(rng.choice(_TRANSITIVE), tense, plural), _noun_phrase(rng, may_nest=True)
    else:
        verb = _verb(rng.choice(_INTRANSITIVE), tense, plural)
        if rng.random() < 0.5:
            company = _arrange([_words("和", "with"), _noun_phrase(rng, may_nest=False)[0], _words("一起", "")])
    stop = _words("。", ".") if rng.random() < 0.7 else _Phrase()
    return _arrange(
        [subject, time, will, place, company, verb, target, stop],
        [subject, will, verb, target, company, place, time, stop],
    )


def _pair(sentence: _Phrase) -> AlignedPair:
    chinese = tuple(word for word, _ in sentence.chinese)
    first, *rest = (word for word, _ in sentence.english)
    english = (first.capitalize(), *rest)
    links = frozenset(
        (i, j)
        for i, (_, meaning) in enumerate(sentence.chinese)
        for j, (_, other) in enumerate(sentence.english)
        if meaning is other
    )
    return AlignedPair("".join(chinese), " ".join(english).replace(" .", "."), chinese, english, links)


def generate_pairs(count: int, seed: int = 0) -> list[AlignedPair]:
    """`count` pairs, no Chinese sentence twice (with or without its full stop), "Tom chases Jerry" first."""
    rng = random.Random(seed)
    pair = _pair(_arrange([_words("汤姆", "Tom"), _words("追逐", "chases"), _words("杰瑞", "Jerry")]))
    pairs: dict[str, AlignedPair] = {}
    while len(pairs) < count:
        pairs.setdefault(pair.chinese.removesuffix("。"), pair)
        pair = _pair(_sentence(rng))
    return list(pairs.values())
