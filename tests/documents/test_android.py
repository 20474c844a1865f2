from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.xml_documents import hostile_translations, parse, sources, translate
from zhuyi import InputError
from zhuyi.documents.android import AndroidDocument


def resources(*lines, head="", attributes=' xmlns:xliff="urn:x"'):
    return f"{head}<resources{attributes}>\n" + "".join(f"  {line}\n" for line in lines) + "</resources>\n"


def string(content, name="s"):
    return f'<string name="{name}">{content}</string>'


def plurals(**forms):
    items = "".join(f'\n    <item quantity="{quantity}">{text}</item>' for quantity, text in forms.items())
    return f'<plurals name="p">{items}\n  </plurals>'


def read(text, language=None):
    return parse(AndroidDocument, text, language)


@pytest.mark.parametrize(
    "markup, source, written",
    [
        (r"It\'s \"a\"\n\\ &amp; b", 'It\'s "a"\n\\ & b', r"IT\'S \"A\"\n\\ &amp; B"),
        ("\n  a\n  b ", "a b", "A B"),
        ('" it\'s  a "', " it's  a ", r"\u0020IT\'S \u0020A\u0020"),
        (r"\@a\u00a0\uD83D\uDE00", "@a\xa0😀", r"\@A\u00A0😀"),
        ('a <font color="red">b</font><br/>c', 'a <g1>b</g1><br n="2"/>c', 'A <font color="red">B</font><br/>C'),
        ('a <xliff:g id="n">Acme</xliff:g>', "a {x1}", 'A <xliff:g id="n">Acme</xliff:g>'),
        ("<![CDATA[a <b>b</b> & c]]>", "a <b>b</b> & c", "<![CDATA[A <B>B</B> & C]]>"),
    ],
)
def test_a_string_is_read_and_written_as_the_compiler_takes_it(markup, source, written):
    document = read(resources(string(markup)))
    assert sources(document) == [source]
    assert translate(document).decode() == resources(string(written))
    assert translate(document, str).decode() == resources(string(markup))


def test_a_tag_in_cdata_keeps_its_quotation_marks_as_they_were():
    markup = r'<![CDATA[<a href="x">{}</a> <a href=\"y\">\"b\"</a>]]>'
    written = translate(read(resources(string(markup.format("a")))), lambda text: text.replace(">a<", ">c<"))
    assert written.decode() == resources(string(markup.format("c")))


def test_an_argument_goes_back_into_its_own_wrapper():
    first, second = '<xliff:g id="a">{}</xliff:g>', '<xliff:g id="b">{}</xliff:g>'
    document = read(resources(string(f"{first.format('%s')} of {second.format('%s')}")))
    assert sources(document) == ["%s of %s"]
    written = translate(document, lambda _: "%2$s 的 %1$s").decode()
    assert written == resources(string(f"{second.format('%2$s')} 的 {first.format('%1$s')}"))


def test_only_text_is_translated():
    text = resources(
        '<string name="a" translatable="false">Acme</string>',
        '<string-array name="b" translatable="false"><item>dark</item></string-array>',
        '<string-array name="c"><item>@string/a</item><item>Dark</item></string-array>',
        '<string name="d" product="tv">Watch</string>',
        '<color name="e">red</color>',
        *(string(content, f"n{n}") for n, content in enumerate(["?attr/title", "%1$s / %2$d", ""])),
    )
    document = read(text)
    assert [(unit.key, unit.line) for unit in document.units] == [("c[1]", 4), ("d@tv", 5)]
    assert translate(document).decode() == text.replace("Dark", "DARK").replace("Watch", "WATCH")


@pytest.mark.parametrize(
    "language, forms",
    [
        ("zh-rCN", {"other": "%d SONGS"}),
        ("de", {"one": "A SONG", "other": "%d SONGS"}),
        ("xx", {"one": "A SONG", "other": "%d SONGS"}),
        ("ru", dict.fromkeys(["one", "few", "many", "other"], "%d SONGS")),
        ("ar", dict.fromkeys(["zero", "one", "two", "few", "many", "other"], "%d SONGS") | {"one": "A SONG"}),
    ],
)
def test_plurals_get_the_forms_of_the_target_language(language, forms):
    document = read(resources(plurals(one="A song", other="%d songs")), language)
    assert translate(document).decode() == resources(plurals(**forms))


def test_merging_adds_to_the_earlier_file_and_changes_nothing_else():
    wrapped = '<xliff:g id="n">%s</xliff:g>'
    fixed = '<string name="id" translatable="false">Acme</string>'
    new = [string("First", "a"), fixed, string("Open", "b"), string(f"To {wrapped}", "c")]
    document = read(resources(*new, plurals(one="%d song", other="%d songs"), string("Last", "d")), "cs")
    kept = ["<!-- Czech -->", string('"Otevřít"', "b")]
    old = string("Staré", "old")
    document.merge(
        read(resources(*kept, old, plurals(one="%d píseň", other="%d písní"), string("", "d"), attributes=""), "cs")
    )
    forms = plurals(one="%d píseň", few="%d SONGS", many="%d SONGS", other="%d písní")
    expected = resources(
        kept[0], string("FIRST", "a"), kept[1], string(f"TO {wrapped}", "c"), old, forms, string("LAST", "d")
    )
    assert translate(document).decode() == expected


def test_an_entity_is_kept_and_never_resolved():
    head = '<!DOCTYPE resources [<!ENTITY app "Acme"><!ENTITY more SYSTEM "more.xml">]>\n'
    document = read(resources(string("Open &app; &amp; go"), "&more;", head=head))
    assert sources(document) == ["Open {x1} & go"]
    assert translate(document).decode() == resources(string("OPEN &app; &amp; GO"), "&more;", head=head)
    with pytest.raises(InputError, match="does not declare"):
        document.merge(read(resources(string("Auf"))))


@pytest.mark.parametrize(
    "folder, language", [("values-zh-rCN", "zh-CN"), ("values-b+sr+Latn", "sr-Latn"), ("values-night", None)]
)
def test_the_folder_names_the_language(folder, language):
    assert parse(AndroidDocument, resources(), name=f"res/{folder}/strings.xml").languages == (language, None)
    assert parse(AndroidDocument, resources(), language, name=f"{folder}/strings.xml").languages == (None, language)


@given(hostile_translations, st.sampled_from(["a", "<![CDATA[a]]>"]))
def test_any_translation_stays_text(translation, markup):
    written = translate(read(resources(string(markup))), lambda _: f"{translation}z")
    assert len(ElementTree.fromstring(written)[0]) == 0
    if not any(character.isdigit() for character in translation):  # Tags that the source lacks are dropped.
        assert sources(read(written)) == [f"{translation}z"]


def test_real_files(shared_data):
    english, chinese = (shared_data / f"documents/android/{name}/strings.xml" for name in ("values", "values-zh-rCN"))
    for path in (english, chinese):
        assert translate(read(path.read_bytes()), str) == path.read_bytes()
    document = read(english.read_bytes(), "zh")
    document.merge(read(chinese.read_bytes(), "zh"))
    assert sum(unit.target is not None for unit in document.units) > 800
    written = iter(translate(document).splitlines())
    assert all(line in written for line in chinese.read_bytes().splitlines())


def test_an_output_that_began_as_a_copy_is_translated():
    text = resources(string("Open the file"))
    document = read(text, "de")
    document.merge(read(text, "de"))
    assert [unit.target for unit in document.units] == [None]
