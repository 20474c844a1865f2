import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.support.markup import parse, sources, translate

GFM = MarkdownIt("commonmark").enable(["table", "strikethrough"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("---\ntitle: No\n---\n# Yes #\n\nToo\n===\n", ["Yes", "Too"]),
        ("+++\ntitle = 'No'\n+++\n## Yes {#no}\n## Too[[no]]", ["Yes", "Too"]),
        ("> - One\r\n>   *two*\r\nthree  \r\n> four", ['One <g1>two</g1> three<br n="2"/>four']),
        ("```\nno\n```\n\n    no\n\nRun `no` at <https://no.org>", ["Run {x1} at {x2}"]),
        (
            "See [one](no 'Title'), [two][no] and [no].\n\n[no]: no",
            ["See <g1>one</g1>, <g2>two</g2> and <g3>no</g3>.", "Title"],
        ),
        ("[![Build *state*](no.svg)](no) [Docs](no)", ["Build <g1>state</g1>", "Docs"]),
        ("| A \\| a | `no` |\n|---|--:|\n| B | B |", ["A | a", "B", "B"]),
        ("- [x] Done\n1. [ ] Open", ["Done", "Open"]),
        ("> [!NOTE]\n> Mind this", ["Mind this"]),
        ("One[^a] two\n\n[^a]: Note\n    goes on", ["One<x1/> two", "Note goes on"]),
        ("$$\nno\n$$\n\nIf $a_1 * b_2$ costs $5 or $6", ["If {x1} costs $5 or $6"]),
        (
            "<div>\n<img alt='Cat'> A\ndog\n</div>\n\nPress <kbd>no</kbd> <b>now</b>",
            ["Cat", "A dog", "Press {x1} <g2>now</g2>"],
        ),
        ("<div translate='no'>\n\nNo ![no](no)\n\n</div>\n\nYes", ["Yes"]),
        ("import A from './a'\n\n<Quiz items={[\n\n{a: 'no > no'}]}\n/>\n<Tip>\nUse `no`\n</Tip>", ["Use {x1}"]),
        (":::tip\nOne\n:::\n{% if no %}\nTwo {{ no }}\n{% endif %}", ["One", "Two {x1}"]),
        (
            '!!! note "Title"\n    One\n\n!!! tip\n    Two\n\nTerm\n: Meaning',
            ["Title", "One", "Two", "Term", "Meaning"],
        ),
        ('{\n  "title": "No"\n}\n\n# Yes { #no .no }\n*[NO]: No', ["Yes"]),
        ("{{< highlight go >}}\nno\n\nno\n{{< /highlight >}}\n{{% note %}}\nYes\n{{% /note %}}", ["Yes"]),
        ("One\n{% highlight c %}\nno\n{% endhighlight %}\n{{< code no >}}\nTwo", ["One", "Two"]),
        ("\\[\nno\n\\]\n\\begin{align}\nno\n\\end{align}\nIf \\(x_i\\) \\(or so\\)", ["If {x1} (or so)"]),
        ('=== "Tab"\n\n    One\n\n        no\n=== "Other"\n    Two\n\nThree', ["One", "Two", "Three"]),
        ("Hit ++ctrl+c++ or :material-cog: to ==stop== a == b", ["Hit {x1} or {x2} to <g3>stop</g3> a == b"]),
        ("A \\* b &amp; c", ["A * b & c"]),
    ],
)
def test_units(text, expected):
    assert sources("markdown", text) == expected


def test_mdx_has_expressions_and_no_indented_code():
    assert sources("markdown", "<div>\n    Hi {user.name} there\n</div>", name="a.mdx") == ["Hi {x1} there"]


@pytest.mark.parametrize(
    ("text", "translation", "expected"),
    [
        ("A **b** [c](d)", "<g2>C</g2> <g1>B</g1> A", "[C](d) **B** A"),
        ("**Note:** this", "<g1>注意：</g1>这个", "**注意**：这个"),
        ("The **left** one", "这是<g1>“左”</g1>的", "这是 **“左”** 的"),
        ("Use **`a`** here", "使用<g1>{x2}</g1>吧", "使用 **`a`** 吧"),
        ("An _odd_ one", "一个<g1>奇怪</g1>的", "一个*奇怪*的"),
        ("An *odd* one", "Ein<g1> B </g1>c", "Ein *B* c"),
        ("An *odd* one", "Ohne", "Ohne"),
        ("*A* or *b*", "<g1>A</g1><g2>B</g2>", "<em>A</em><em>B</em>"),
        ("[Docs]\n\n[docs]: x", "Doku", "[Doku][Docs]\n\n[docs]: x"),
        ("See [it](x)", "Los!<g1>da</g1>", "Los\\![da](x)"),
        ("A [1] snake_case", "B [1] snake_case *c* <b>", "B [1] snake_case \\*c\\* &lt;b>"),
        ("First of May", "1. Mai", "1\\. Mai"),
        ("# First of May", "1. Mai #", "# 1. Mai \\#"),
        ("| a |\n|---|", "b | c\n\nd", "| b \\| c d |\n|---|"),
        ("At https://a.org/b_c now", "在 https://a.org/b_c。", "在 https://a.org/b_c 。"),
        ("One\ntwo", "用 Flask Admin 吧" * 5, "用 Flask Admin 吧" * 5),
        ("- Item", " ", "- Item"),
    ],
)
def test_written_form(text, translation, expected):
    assert translate("markdown", text, translation) == expected


def test_texts_within_codes_are_translated_too():
    result = translate("markdown", '![A cat](x) and [it](y "Top")', "Eine [Katze", "<g1>es</g1> und", 'Ganz "oben"')
    assert result == '![Eine \\[Katze](x) [es](y "Ganz \\"oben\\"") und'


def test_a_wrapped_paragraph_is_wrapped_again_within_its_quote_and_list():
    text = "> 1. This is a paragraph that was wrapped by\r\n>    hand.\r\n"
    result = translate("markdown", text, "Dies ist ein Absatz, der von Hand am 1. Mai umbrochen wurde.")
    assert result == "> 1. Dies ist ein Absatz, der von Hand am 1.\r\n>    Mai umbrochen wurde.\r\n"


def test_only_sections_of_the_same_shape_share_keys():
    english = parse("markdown", "# A\n\nOne\n\n# B\n\nNew\n\nTwo")
    german = parse("markdown", "# A\n\nEins\nund\n\n# B\n\nZwei")
    targets = {unit.key: unit.source for unit in german.units}
    assert [targets.get(unit.key) for unit in english.units] == ["A", "Eins und", None, None, None]


def structure(text):
    """The blocks of a text in order, each with its inline markup other than emphasis and line breaks."""
    loose = ("text", "softbreak", "hardbreak", "em_", "strong_", "s_", "html_inline")
    return [
        (token.type, sorted(child.type for child in token.children or () if not child.type.startswith(loose)))
        for token in GFM.parse(text)
    ]


TAGS = ["<g1>", "</g1>", "<g2>", "</g2>", "{x3}", "<g4>", "</g4>", '<br n="5"/>']
SYNTAX = [*"*_`[]()!#>-+=|~\\&:\n 字。a", "1. ", "<div", "```", "[r]", "&amp;", "---", "    "]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.sampled_from(["{}", "- {}", "> {}", "## {}", "{}\n---", "| {} | 1 |\n|---|---|", "1 | 2\n--|--\n{} | 3"]),
    st.sampled_from(["a", "a * b [c] _d", "a **b** [c](d) `e` _f_", "a *b* [r] `e` ~~f~~ g"]),
    st.lists(st.sampled_from(TAGS + SYNTAX), min_size=1, max_size=10),
)
def test_no_translation_changes_the_structure(block, inline, parts):
    text = block.format(inline) + "\n\n[r]: x"
    assert structure(translate("markdown", text, "".join(parts))) == structure(text)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.text("字a。：“”()*_ ", max_size=3), min_size=4, max_size=4), st.sampled_from(["**", "_"]))
def test_emphasis_parses_next_to_any_text(texts, delimiter):
    before, start, end, after = texts
    result = GFM.render(translate("markdown", f"A {delimiter}b{delimiter}", f"{before}<g1>{start}词{end}</g1>{after}"))
    tag = "strong" if delimiter == "**" else "em"
    assert result.count(f"<{tag}>") == 1
    assert "词" in result.partition(f"<{tag}>")[2].partition(f"</{tag}>")[0]
