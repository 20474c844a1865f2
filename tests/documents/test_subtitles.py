import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.markup import parse, sources, translate
from zhuyi.errors import InputError


def srt(*cues):
    return "".join(f"{n}\n00:00:{n:02},000 --> 00:00:{n:02},900\n{cue}\n\n" for n, cue in enumerate(cues, 1))


@pytest.mark.parametrize(
    ("cues", "expected"),
    [
        (["We went\nto see", "Mr.", "Smith.", "He was in."], ["We went to see Mr. Smith.", "He was in."]),
        (["Yes. No. We went", "home. It was", "late."], ["Yes. No.", "We went home.", "It was late."]),
        (["- Who?\n- Me, and", "my dog."], ["Who?", "Me, and my dog."]),
        (["(door slams)", "and then", "- Stop", "♪ la la ♪"], ["(door slams)", "and then", "Stop", "la la"]),
        (["{\\an8}<i>One</i>\n{\\an8}<i>two</i>", "<b>three</b> four."], ["One two <g1>three</g1> four."]),
        (["I thought...", "...that it was."], ["I thought... that it was."]),
        (["Chapter one", "The end of the day."], ["Chapter one", "The end of the day."]),
        (["Made by\nAnn Lee\nBo Chen"], ["Made by", "Ann Lee", "Bo Chen"]),
        (["我们去\n看他", "的朋友。好。"], ["我们去看他的朋友。", "好。"]),
        (["我们去\nWe go", "看他\nto see him"], ["我们去", "We go", "看他", "to see him"]),
        (["so we go"] * 12, ["so we go so we go so we go"] * 4),
        (
            ["Music: Ann Lee\nSound: Bo", "Thanks to all", "Many more"],
            ["Music: Ann Lee", "Sound: Bo", "Thanks to all", "Many more"],
        ),
        (["你好", "我是小明"], ["你好", "我是小明"]),
        (["...", "", "42"], []),
    ],
)
def test_units(cues, expected):
    assert sources("srt", srt(*cues)) == expected


def test_a_long_pause_ends_a_unit_and_keys_are_times():
    text = "00:00:01,000 --> 00:00:02,000\none\n2\n0:00:02.5 --> 0:00:03.0\ntwo\n\n00:01:00,000 --> 00:01:01,000\nthree"
    assert [(unit.source, unit.key, unit.line) for unit in parse("srt", text).units] == [
        ("one two", "00:00:01.000 --> 00:00:03.000", 2),
        ("three", "00:01:00.000 --> 00:01:01.000", 8),
    ]


@pytest.mark.parametrize(
    ("cues", "translations", "expected"),
    [
        (["If it rains we", "stay at home."], ["Wenn es regnet, bleiben wir."], ["Wenn es regnet,", "bleiben wir."]),
        (["If it rains we", "stay at home."], ["如果下雨，我们就待在家里。"], ["如果下雨，", "我们就待在家里。"]),
        (["The model is", "the main part."], ["这个模型是系统的核心部分。"], ["这个模型是", "系统的核心部分。"]),
        (["Thank", "you", "so much."], ["Danke."], ["Danke."] * 3),
        (["A <i>big one</i>", "is here."], ["Ein <g1>ganz großer da</g1>."], ["Ein <i>ganz</i>", "<i>großer da</i>."]),
        (["Yes. We go", "home now."], [None, "Wir gehen heim."], ["Yes. Wir", "gehen heim."]),
        (["<i>- Who?\n- Me.</i>"], ["Wer?", "Ich."], ["<i>- Wer?\n- Ich.</i>"]),
        (
            ["<i>One</i>\n<i>two.</i>"],
            ["Wort " * 10],
            ["<i>Wort Wort Wort Wort Wort</i>\n<i>Wort Wort Wort Wort Wort</i>"],
        ),
        (["One."], ["a\n\n1 --> 2 <b>"], ["a 1 → 2 ‹b›"]),
    ],
)
def test_a_translation_is_shared_out(cues, translations, expected):
    assert translate("srt", srt(*cues), *translations) == srt(*expected)


def test_webvtt_keeps_all_but_the_words():
    text = (
        "\ufeffWEBVTT - a title\r\nKind: captions\r\n\r\nSTYLE\r\n::cue {{ color: red }}\r\n\r\n"
        "NOTE a note\r\nmore\r\n\r\n"
        "intro\r\n00:01.000 --> 00:02.000 line:0 align:start\r\n<v.loud Ann>{}</v> <v Bo><c.red>{}</c>\r\n"
    )
    source = text.format("Fish &amp; chips", "Yes")
    assert sources("vtt", source) == ["Fish & chips", "Yes"]
    assert translate("vtt", source, "A & <b>", "-->") == text.format("A &amp; &lt;b&gt;", "--&gt;")


@pytest.mark.parametrize(
    ("format", "text", "line"),
    [
        ("srt", "Just text\n", 1),
        ("srt", srt("One") + "2\n00:00:03,000 -> 00:00:04,000\nTwo\n", 6),
        ("srt", srt("One") + "2\nTwo\n", 6),
        ("vtt", srt("One"), 1),
        ("vtt", "WEBVTT\n\n00:01.000 --> 00:02.000\nOne\n\nid\n00:03 --> soon\nTwo", 7),
    ],
)
def test_a_malformed_file_is_an_error_with_its_line(format, text, line):
    with pytest.raises(InputError, match=f"file, line {line}:"):
        parse(format, text)


WORDS = ["one", "Two.", "中文", "。", " ", " ", "<i>", "</i>", "- ", "...", "♪", "(a)", "{\\an8}", "\nb"]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.lists(
        st.lists(st.sampled_from(WORDS), max_size=6).map(lambda words: "a" + "".join(words)), min_size=1, max_size=4
    ),
    st.lists(
        st.sampled_from(["wort " * 5, "我们", "，", "\n\n", "-->", "-", ">", "<g1>", "</g1>", " ", "7"]), max_size=8
    ),
)
def test_no_translation_empties_a_cue_or_makes_one(cues, parts):
    text = srt(*cues)
    result = translate("srt", text, *["".join(parts)] * len(sources("srt", text)))
    blocks = [block.split("\n") for block in result.removesuffix("\n\n").split("\n\n")]
    assert len(blocks) == result.count("-->") == len(cues)
    for block in blocks:
        assert all(line.strip() for line in block)
        assert re.sub(r"</?i>", "", "".join(block[2:])).strip()


def test_captions_that_roll_up_are_translated_once_and_still_roll():
    def captions(*cues):
        return "WEBVTT\n" + "".join(f"\n00:0{n}.000 --> 00:0{n + 1}.000\n{cue}\n" for n, cue in enumerate(cues))

    text = captions(" \nwe<00:00:00.500><c> went</c>", "we went\n ", "we went\nback<00:00:02.500><c> home</c>")
    assert sources("vtt", text) == ["we went back home"]
    assert translate("vtt", text, None) == text
    expected = captions(" \nwir gingen", "wir gingen\n ", "wir gingen\nnach Hause")
    assert translate("vtt", text, "wir gingen nach Hause") == expected
