"""Which spans of a text are protected, and how numbers are read, written and compared."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from zhuyi.text import printf
from zhuyi.text.checks import is_intact
from zhuyi.text.kinds import Role
from zhuyi.text.numbers import compare_numbers, localize
from zhuyi.text.numerals import find_numerals
from zhuyi.text.protected import find_protected

LISTED = r"""
%s %d %zu %lld %-10s %05.2f %.*s %*d %2$s %1$.*2$f %(name)s %(n)05d %@ %% %1 %L1 %m %PRODUCTNAME %name% %<n>d %'d ~a
{} {0} {name} {0:>8.2f} {a.b[0]!r} {0:{width}} {{name}} {{{raw}}} ${HOME} %{count} #{user} $name $NAME$ $(ARG1) $1 :name
%<PRIuMAX> %1$tY %#@files@ $t(key) ```shell € ½ [X13X] &amp; &#215; &#x1F600; #ff0000 #FFF @alice #topic \u2705
https://example.org/a?b=1.2&c=%20#top https://example.org/wiki/Hund_(Tier) https://example.org/wiki/狗 www.example.org
ftp://[a]/b example.org/docs/index.html müller@example.org first.last+tag@mail.example.co.uk <https://example.org>
C:\Temp\logs C:\new\table.txt \\server\share\a.doc %TEMP%\logs /usr/local/bin ~/.config/app.toml ../a/b src/main.py
--delta-islands --format=json -v -rf load_cache_entries __init__ MAX_SIZE getValue AntennaPod iPhone os.path.join
notes.txt *.tar.gz .bashrc std::vector print() MP3 H.264 v1.2.3 0x1F C++ C# 👩‍👩‍👧 🇩🇪 1️⃣ 👍🏽
300 -12.5 1,234,567.89 10:15 192.168.0.1 [1] [^note] <img/> </b>
"""
SPANS = LISTED.split()
SPANS += [r"C:\Program Files\My App\run.exe", "`pip install red-house`", "``a ` b``", "{{ user.name }}", "{ $count }"]
SPANS += ["{n, number, integer}", "{% if a %}", "<code>x = 1</code>", '<span translate="no">Red House</span>']
SPANS += ["<!-- a note -->", '<img alt="a > b" src=x.png>', "{n, plural, =0 {none} other {# {a} files}}"]


def spans_of(text, language="en"):
    return [item.span.of(text) for item in find_protected(text, language)]


@pytest.mark.parametrize("span", SPANS)
@pytest.mark.parametrize("frame", ["{}", "Please see {} now.", "It is {}.", "Is it ({}), then?", 'Open "{}", please'])
def test_a_span_is_found_whole(span, frame):
    assert spans_of(frame.format(span)) == [span]


@pytest.mark.parametrize(
    "span", ["%s", "{name}", "AntennaPod", "https://example.org/a", "/usr/bin", "a@b.org", "--all"]
)
def test_a_span_may_touch_chinese(span):
    assert spans_of(f"请打开{span}文件。", "zh") == [span]


@pytest.mark.parametrize(
    "text",
    [
        "A plain sentence, with a well-known word; isn't it?",
        "Answer yes/no/cancel, e.g. in the U.S. or z.B. hier",
        "Lehrer*innen und Schüler*innen ein-/ausblenden",
        "Mba`e ha ñe`ẽ",
        "R&D at AT&T, or this & that",
        "Die LehrerInnen lesen.Eine Frau singt",
        "a < b and c > d, or <no name>",
        "Say [something] or {a few words} - now",
        "Some *stars and a snake_ here",
        "他说：“我喜欢猫。”",
    ],
)
def test_ordinary_text_is_not_protected(text):
    assert spans_of(text) == []


@pytest.mark.parametrize(
    "text, expected",
    [
        ("50% done", ["50", "%"]),
        ("a 5%ige Lösung", ["5", "%"]),
        ("~%s left", ["%s"]),
        ("%dx%d", ["%d", "%d"]),
        ("%d%% of $100", ["%d", "%%", "$", "100"]),
    ],
)
def test_a_percent_sign_is_told_from_a_format(text, expected):
    assert spans_of(text) == expected


@pytest.mark.parametrize(
    "opening, closing",
    [
        ("<b>", "</b>"), ('<a href="x?a=1&b">', "</a>"), ("<0>", "</0>"), ("[b]", "[/b]"), ("**", "**"), ("_", "_"),
        ("~~", "~~"), ("[", "](https://example.org/a_(b))"), ("![", '](a.png "Title")'), ("[", "][label]"),
    ],
)  # fmt: skip
def test_the_ends_of_a_pair_are_matched(opening, closing):
    text = f"See {opening}the red dog{closing} now."
    first, second = find_protected(text, "en")
    assert spans_of(text) == [opening, closing]
    assert (first.role, second.role, first.pair) == (Role.OPEN, Role.CLOSE, second.pair)


@given(st.lists(st.sampled_from([*SPANS, *"<>[](){}*_`%\\ 1a.", "<b>", "万"]) | st.text(max_size=3)).map("".join))
def test_spans_are_in_order_and_never_overlap(text):
    bounds = [bound for item in find_protected(text, "zh") for bound in item.span]
    assert bounds == sorted(bounds) and all(start < end for start, end in zip(bounds[::2], bounds[1::2], strict=True))


def test_emphasis_around_a_path_is_no_part_of_it():
    assert spans_of("See */doc* and *.rst* or /tmp/*") == ["*", "/doc", "*", "*", ".rst", "*", "/tmp/*"]


def test_positions_count_stars_and_skip_what_takes_no_argument():
    assert printf.numbered(["%d", "%m", "%.*s", "%-*.*f"]) == ["%1$d", "%m", "%3$.*2$s", "%6$-*4$.*5$f"]


@pytest.mark.parametrize(
    "text, languages, expected",
    [
        ("springt 2,5 Meter", "de en", "2.5"),
        ("hält 3.400.000 Bälle", "de en", "3,400,000"),
        ("costs 1,234.50 euros", "en de", "1.234,50"),
        ("up 2.8 per cent", "en de", "2,8"),
        ("environ 12 500,5 euros", "fr en", "12 500.5"),
        ("needs Python 3.11 or later", "en de", "3.11"),
        ("since version 2.5 of it", "en de", "2.5"),
        ("am 3.10.2020 um", "de en", "3.10.2020"),
        ("有3万人", "zh en", "30,000"),
        ("有1亿2000万人", "zh en", "120,000,000"),
        ("has 2.5 million users", "en zh", "250万"),
        ("3千5百人", "zh en", "3,500"),
        ("1万5", "zh en", "15,000"),
        ("3千亿元", "zh en", "300,000,000,000"),
        ("3千米", "zh en", "3"),
        ("1억 2000만 명", "ko en", "120,000,000"),
        ("5천만 원", "ko en", "50,000,000"),
        ("제3조에 따라", "ko en", "3"),
        ("2 milyon 500 bin kişi", "tr zh", "250万"),
        ("5 Mio. Euro", "de zh", "500万"),
        ("١٬٢٣٤٫٥", "ar de", "1.234,5"),
        ("use rgb(255,128,100) here", "en de", "255,128,100"),
        ("upgrade to 2.0 now", "en de", "2.0"),
        ("Version 1.234 is out", "en de", "1.234"),
        ("５，０００円", "ja en", "5,000"),
        ("１４６７年", "ja en", "1467"),
        ("unos 2,5 metros", "es gn", "2,5"),
    ],
)
def test_a_number_is_written_as_the_target_language_does(text, languages, expected):
    source, target = languages.split()
    [numeral] = find_numerals(text, source)
    assert localize(text, numeral, (source, target)) == expected


@pytest.mark.parametrize(
    "source, output, languages, are_equal",
    [
        ("2,5 Meter", "2.5 metres", "de en", True),
        ("zwei Hunde", "2 dogs", "de en", True),
        ("2 Hunde", "two dogs", "de en", True),
        ("zwei Hunde", "a pair of dogs", "de en", True),
        ("3万人", "30,000 people", "zh en", True),
        ("3月5日", "March 5", "zh en", True),
        ("3 files", "三个文件", "en zh", True),
        ("at 10:15", "um 10.15 Uhr", "en de", True),
        ("at 3:30 pm on 12/25/2020", "am 25.12.2020 um 15.30 Uhr", "en de", True),
        ("5 to 10 million", "500万到1000万", "en zh", True),
        ("5-10 million", "5-1000万", "en zh", False),
        ("£5m", "5 Millionen Pfund", "en de", True),
        ("300 Menschen", "30000 people", "de en", False),
        ("2,5 Meter", "2, five feet", "de en", False),
        ("zwei Hunde", "three dogs", "de en", False),
        ("350,000 dollars", "350,000 Dollar", "en de", False),
        ("3万人", "3 people", "zh en", False),
        ("3 million", "3万", "en zh", False),
        ("a dog", "7 Hunde", "en de", False),
        ("won 2-2", "gewann 2", "en de", False),
    ],
)
def test_numbers_are_compared_by_value(source, output, languages, are_equal):
    assert (not compare_numbers(source, output, tuple(languages.split()))) == are_equal


@pytest.mark.parametrize(
    "output, expected",
    [
        ("<b>保存</b> %2$s 中的 %1$d 个，共 300 个", True),
        ("<b>保存</b> %s 中的 %d 个，共 300 个", False),
        ("</b>保存<b> %d 个 %s，共 300 个", False),
        ("<b>保存</b> %d 个 %s，共 30 个", False),
    ],
)
def test_a_finished_translation_is_intact_only_with_all_of_its_source(output, expected):
    assert is_intact("<b>Save</b> %d of 300 in %s", output, ("en", "zh")) == expected
