import html.parser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.markup import parse, sources, translate
from zhuyi.config.limits import Limits
from zhuyi.documents.base import SourceFile
from zhuyi.documents.html import HtmlDocument


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("<b>Hi</b> there", ["<g1>Hi</g1> there"]),
        ("<p>One\n   two <a href=x>three</a>.<p>Four", ["One two <g1>three</g1>.", "Four"]),
        ("One.\n\nTwo.", ['One.<br n="1"/>Two.']),
        ("<li><a href=x><b> Home </b></a></li>", ["Home"]),
        ("<a href=x>Home</a> | <a href=y>About us</a>", ["Home", "About us"]),
        ("<label>Name</label><input><button>Send</button>", ["Name", "Send"]),
        ("Run <code>ls <b>now</b></code> or<br>wait", ['Run {x1} or<br n="2"/>wait']),
        ("<i class=icon></i> Press <img src=x> now<!-- no -->", ["Press {x1} now"]),
        ("<script>if (a<b) say('<p>no</p>')</script><style>p{}</style><pre>no</pre>Yes", ["Yes"]),
        ("<textarea placeholder=Yes>no <b>no</b></textarea>", ["Yes"]),
        ("<div translate=no title=no>no<p>no <span translate=yes>Yes</span></div>Too", ["Yes", "Too"]),
        ("Use <span class='a notranslate'>no</span> here", ["Use {x1} here"]),
        ("<pre>no <i translate=yes>One\ntwo</i></pre>", ['One<br n="1"/>two']),
        ("<ul><li translate=no>no<ul><li>no</ul><li>Yes</ul>", ["Yes"]),
        ("<p translate=no>no<div>Yes</div>", ["Yes"]),
        ("<table><tr><td translate=no>no<td>Yes<tr translate=no><td>no<tr><td>Too</table>", ["Yes", "Too"]),
        ("<p>It is <b>bold<p>Next", ["It is <g1>bold</g1>", "Next"]),
        ("Show <select><option>All<option>None</select> rows", ["Show {x1} rows", "All", "None"]),
        ("<svg><path d='M0'/><title>Logo</title></svg>Text", ["Logo", "Text"]),
        ("Fish &amp; chips &lt; 5&nbsp;&euro; & a < b", ["Fish & chips < 5\xa0€ & a < b"]),
        ("<input type=submit value=Go><input value=no aria-label='A > B'>", ["Go", "A > B"]),
        ("<title>A <b> c</title><meta name=Description content=Yes><meta name=robots content=no>", ["A <b> c", "Yes"]),
        ("<html lang=en>Say <i lang=fr>oui</i> now", ["Say {x1} now"]),
        ("{% if a > b %}Hi {{ user|e }}!{% endif %}<?php echo '>no'; ?>", ["Hi {x1}!"]),
        ("One\n<b>two</b> three", ['One<br n="1"/><g2>two</g2> three']),
        ('<p {% if a > b %}class="no"{% endif %} title="Hi {{ x|f:"no" }}">Yes {# no #}', ["Hi {x1}", "Yes"]),
        ('<a href="<?= no("a") ?>" title="{% trans "No" %}">Yes</a>', ["Yes"]),
        ('<p><i class="material-icons">delete</i></p><p><mat-icon>home</mat-icon></p>Yes', ["Yes"]),
        ("<td>1,024</td><p>中文\n换行</p>", ["中文换行"]),
    ],
)
def test_units(page, expected):
    assert sources("html", page) == expected


def test_tags_follow_their_words_with_their_attributes_translated():
    page = "<p>See <a href='x' title='My page'>it</a> <img alt=Cat> <b>now</b>.</p>"
    result = translate("html", page, "<g3>Jetzt</g3> {x2} <g1>es</g1> sehen.", "Tom's Seite", 'Eine "Katze"')
    assert result == (
        "<p><b>Jetzt</b> <img alt=\"Eine &quot;Katze&quot;\"> <a href='x' title='Tom&#39;s Seite'>es</a> sehen.</p>"
    )


def test_entities_keep_their_spelling():
    assert translate("html", "&copy; Me&nbsp;&amp; you", "© Ich\xa0& <du>") == "&copy; Ich&nbsp;&amp; &lt;du&gt;"


@pytest.mark.parametrize(
    ("page", "language", "expected"),
    [
        ("<html lang=en><meta charset=latin1>Hi", "zh_CN", '<html lang="zh-CN"><meta charset=utf-8>X'),
        ("<html><head></head>Hi", "ar", '<html lang="ar" dir="rtl"><head><meta charset="utf-8"></head>X'),
        ("\ufeff<html dir='rtl' lang='he'>Hi", "de", "\ufeff<html dir='ltr' lang='de'>X"),
        (
            "<!DOCTYPE html><p lang='en'>Hi",
            "de",
            '<!DOCTYPE html><html lang="de"><meta charset="utf-8"><p lang=\'de\'>X',
        ),
        (
            '<meta http-equiv="Content-Type" content="text/html; charset=gbk">Hi',
            None,
            '<meta http-equiv="Content-Type" content="text/html; charset=utf-8">X',
        ),
        ("<p>Hi</p>", "ar", "<p>X</p>"),
    ],
)
def test_a_page_declares_its_language_and_charset(page, language, expected):
    assert translate("html", page, "X", language=language) == expected


def test_a_legacy_page_is_read_in_the_charset_that_it_declares():
    content = "<meta charset=koi8-r>Да".encode("koi8-r")
    page = HtmlDocument(SourceFile("page", content, bytes.decode, Limits()))
    assert page.render([None]).decode() == "<meta charset=utf-8>Да"
    overridden = HtmlDocument(SourceFile("page", content, lambda data: data.decode("cp1251"), Limits(), "cp1251"))
    assert overridden.units[0].source == "дБ"


def test_keys_are_the_same_in_another_language():
    english = parse("html", "<h1>Hi</h1>\n<p><b>Red</b> car <img alt=Car></p><p>Bye")
    french = parse("html", "<h1>Salut</h1><p><img alt=Auto> Auto <b>rouge</b></p><p>Adieu")
    assert [(unit.key, unit.line) for unit in english.units] == [
        ("h1[1]", 1),
        ("p[1]", 2),
        ("p[1]/img@alt", 2),
        ("p[2]", 2),
    ]
    assert {unit.key for unit in french.units} == {unit.key for unit in english.units}


def test_deep_nesting_is_read():
    assert sources("html", "<div>" * 2000 + "Deep") == ["Deep"]


def tags_of(page):
    tags = []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda name, attributes: tags.append((name, [key for key, _ in attributes]))
    parser.handle_endtag = lambda name: tags.append((name, ["/"]))
    parser.feed(page)
    return sorted(tags)


SOUP = (
    "<p> </p> <b> </b> <a>  </a> <li> <div> </div> <code> </code> <br> <img\talt=x> <i\ttitle='y'> <td> word \n &amp;"
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(st.sampled_from(SOUP.split(" ")), max_size=14),
    st.lists(
        st.sampled_from(["<g1>", "</g1>", "{x1}", "<script>", "</p>", '"', "' a='", "<!--", " ", "ü"]), max_size=6
    ),
)
def test_no_translation_changes_the_tags(parts, words):
    page = "".join(parts)
    translations = ["".join(words)] * len(sources("html", page))
    assert tags_of(translate("html", page, *translations)) == tags_of(page)
