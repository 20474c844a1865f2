"""Catalogues in JSON: what is translated, and what stays."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from zhuyi import InputError, InputWarning
from zhuyi.config.options import TextFileOptions
from zhuyi.data.documents import source_file
from zhuyi.documents.base import Translated
from zhuyi.documents.json import JsonDocument

CATALOGUE = """\ufeff{\r
\t"menu" : {"open": "Open", "size": 1.10e3, "on": true, "none": null},  // A "comment"\r
\t"steps": [ "Mix",\t"Bake \\/ fry", "" ],\r
\t"files": "{n, plural, one {# file} other {# files}}"\r
}"""


def parse(content, language=None):
    text = content if isinstance(content, str) else json.dumps(content, indent=2, ensure_ascii=False)
    return JsonDocument(source_file("a.json", text.encode(), TextFileOptions(), print), language)


def translate(document, change=str.upper):
    """Translate the units that have no translation, as the command does."""
    translations = [None if unit.target else Translated(change(unit.source)) for unit in document.units]
    return document.render(translations).decode()


def sources(content, language=None):
    return {unit.key: unit.source for unit in parse(content, language).units}


def test_only_the_strings_change():
    document = parse(CATALOGUE)
    places = [("menu.open", 2), ("steps[1/3]", 3), ("steps[2/3]", 3), ("files", 4)]
    assert [(unit.key, unit.line) for unit in document.units] == places
    assert translate(document, str) == CATALOGUE
    text = translate(document, lambda source: source.replace("Open", "打开").replace("fry", "brät"))
    assert text == CATALOGUE.replace("Open", "打开").replace("fry", "brät")


def test_a_file_that_escapes_unicode_goes_on_doing_so():
    assert translate(parse('{"a": "Wait\\u2026"}'), lambda _: "等😀") == '{"a": "\\u7b49\\ud83d\\ude00"}'
    assert translate(parse('{"a": "a\\u00a0b"}'), lambda _: "ä\xa0b") == '{"a": "ä\\u00a0b"}'


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text(st.characters() | st.sampled_from('"\\\n\ud800')))
def test_any_translation_stays_text(translation):
    assert json.loads(translate(parse({"a": "Open", "b": 1}), lambda _: translation)) == {"a": translation, "b": 1}


@pytest.mark.parametrize("value", ["https://a.org/b", "/help/de", "en-US", "zh_CN", "#ffcc00", "a@b.org", "logo.png"])
def test_what_is_no_prose_stays(value):
    assert not sources({"a": value})


@pytest.mark.parametrize("value", ["no", "Loading...", "Yes/No", "to-do", "e.g.", "/month", "OK", "added"])
def test_short_prose_is_translated(value):
    assert sources({"a": value}) == {"a": value}


def test_a_setting_is_told_from_a_label():
    assert sources({"locale": "en", "id": "home", "type": "Type", "$schema": "A b"}) == {"type": "Type"}


def test_arb_keeps_its_metadata_and_gets_its_locale():
    content = {"@@locale": "en", "@@author": "A team", "hi": "Hello", "@hi": {"description": "A greeting"}}
    document = parse(content, "pt-br")
    assert document.languages == ("en", None)
    assert json.loads(translate(document)) == content | {"@@locale": "pt_BR", "hi": "HELLO"}


def test_a_browsers_messages_keep_their_metadata():
    message = {"message": "Hi $WHO$", "description": "A greeting", "placeholders": {"who": {"example": "Ann Lee"}}}
    assert sources({"hi": message}) == {"hi.message": "Hi $WHO$"}
    assert len(sources({"error": {"message": "Failed", "description": "Try again"}, "title": "Home"})) == 3


PLURALS = {"file_one": "One file", "file_other": "{{count}} files", "gender_other": "Other"}


def test_i18next_gets_the_plural_forms_of_the_language():
    for language in ("de", "zh", None):
        assert sources(PLURALS, language) == PLURALS
    forms = {f"file_{form}": "{{count}} files" for form in ("one", "few", "many", "other")}
    assert translate(parse(PLURALS, "ru"), str) == json.dumps(forms | {"gender_other": "Other"}, indent=2)


@pytest.mark.parametrize(
    "text, message",
    [
        ('{\n"a": "b"\n"c": "d"}', "line 3: not valid JSON"),
        ('{"a": "b"}\n{"a": "c"}\n', "line 2: .*JSON Lines"),
        ('"a"', "expected an object"),
        ("[" * 200 + "]" * 200, "nested"),
        ("[" * 100_000, "nested"),
    ],
    ids=range(5),
)
def test_a_malformed_file_is_an_error(text, message):
    with pytest.raises(InputError, match=message):
        parse(text)


def merged(source, earlier, language=None):
    document = parse(source, language)
    document.merge(parse(earlier, language))
    return translate(document)


def test_merging_keeps_all_that_the_earlier_translation_has():
    source = {"@@locale": "en", "menu": {"new": "New", "open": "Open", "cut": "Cut"}, "help": "/en/help"} | PLURALS
    earlier = {"file_few": "файла", "help": "/ru/help", "menu": {"old": ["Старый"], "open": "Открыть", "cut": ""}}
    text = merged(source, earlier | {"@@locale": "ru_RU"}, "ru")
    result = json.loads(text)
    assert result["menu"] == {"new": "NEW", "open": "Открыть", "cut": "CUT", "old": ["Старый"]}
    assert (result["help"], result["file_few"], result["@@locale"]) == ("/ru/help", "файла", "ru_RU")
    assert text == json.dumps(result, indent=2, ensure_ascii=False) == merged(source, text, "ru")


def test_items_are_merged_by_id_and_never_by_a_doubtful_place():
    source = [{"id": "a", "text": "One"}, {"id": "b", "text": "Two"}]
    assert [item["text"] for item in json.loads(merged(source, [{"id": "b", "text": "Zwei"}]))] == ["ONE", "Zwei"]
    with pytest.warns(InputWarning, match="line 2: steps has another shape"):
        text = merged({"steps": ["Weigh", "Mix"], "end": "End"}, {"steps": ["Mischen"]})
    assert json.loads(text) == {"steps": ["Mischen"], "end": "END"}


def test_real_files_come_out_as_they_went_in(shared_data):
    paths = list((shared_data / "documents/json").iterdir())
    assert paths
    for path in paths:
        text = path.read_bytes().decode()
        assert translate(parse(text, "de"), str) == text


def test_an_output_that_began_as_a_copy_is_translated_but_a_text_that_was_left_on_purpose_is_not():
    english = {"a": "Open the file", "b": "Close the file", "c": "Made with love", "d": "Quit"}

    def merged(earlier):
        document = parse(english, "de")
        document.merge(parse(english | earlier, "de"))
        return list(json.loads(translate(document)).values())

    assert merged({}) == [text.upper() for text in english.values()]
    assert merged({"a": "Öffnen"}) == ["Öffnen", "CLOSE THE FILE", "MADE WITH LOVE", "QUIT"]
    assert merged({"a": "Öffnen", "b": "Schließen"}) == ["Öffnen", "Schließen", "Made with love", "Quit"]


@pytest.mark.parametrize(
    ("language", "message", "expected"),
    [
        ("ru", "{n, plural, one {# x} other {# xs}}", "{n, plural, one {# y} few {# ys} many {# ys} other {# ys}}"),
        ("is", "{n, plural, one {A x} other {# xs}}", "{n, plural, =1 {A y} one {# ys} other {# ys}}"),
        ("de", "{n, plural, =1 {A x} other {# xs}}", "{n, plural, =1 {A y} other {# ys}}"),
        ("zh", "{n, plural, one {A x} other {# xs}}", "{n, plural, one {A y} other {# ys}}"),
        ("de", "{g, select, other {{n, plural, other {x}}}}", "{g, select, other {{n, plural, one {y} other {y}}}}"),
    ],
)
def test_an_icu_plural_gets_the_forms_of_the_language(language, message, expected):
    assert json.loads(translate(parse([message], language), lambda text: text.replace("x", "y"))) == [expected]


def test_the_format_of_a_date_stays():
    assert list(sources({"a": "YYYY-MM-DD", "b": "MMM D, h:mm a", "c": "A day", "d": "Do"})) == ["c", "d"]
