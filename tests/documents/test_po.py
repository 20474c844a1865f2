"""PO and POT files: what is translated, what stays, and what msgfmt says of the result."""

import io
import shutil
import subprocess

import pytest
from babel.messages.pofile import read_po
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import need
from zhuyi import InputError
from zhuyi.config.options import TextFileOptions
from zhuyi.data.documents import source_file
from zhuyi.documents.base import Translated
from zhuyi.documents.po import PoDocument

TEMPLATE_HEADER = """\
# A title.
#, fuzzy
msgid ""
msgstr ""
"POT-Creation-Date: 2024-02-01 10:00+0000\\n"
"Language: \\n"
"Content-Type: text/plain; "
"charset=CHARSET\\n"
"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\\n"
"X-Long: one "
"two\\n"
"""
HEADER = """\
msgid ""
msgstr ""
"POT-Creation-Date: 2023-01-01 10:00+0000\\n"
"Language: de_AT\\n"
"Content-Type: text/plain; charset=utf-8\\n"
"Plural-Forms: nplurals=2; plural=n != 1;\\n"
"""
ENTRIES = """
# A translator's note
#. A programmer's note
#: a.c:1 a.c:2
#, c-format
msgctxt "menu"
msgid ""
"Open "
"%s"
msgstr ""

#, fuzzy
#| msgid "Shut"
msgid "Close"
msgstr "Zu"

msgid "100"
msgstr ""

#~ msgid "Gone"
#~ msgstr "Weg"
"""


def parse(content, language=None):
    content = content.encode() if isinstance(content, str) else content
    return PoDocument(source_file("a.po", content, TextFileOptions(), print), language)


def translate(document, change=str.upper, **details):
    """Translate the units that have no translation, as the command does."""
    translations = [None if unit.target else Translated(change(unit.source), **details) for unit in document.units]
    return document.render(translations).decode()


def plural(singular, plural, flag="c-format"):
    return f'\n#, {flag}\nmsgid "{singular}"\nmsgid_plural "{plural}"\nmsgstr[0] ""\nmsgstr[1] ""\n'


def check_with_msgfmt(text):
    need(shutil.which("msgfmt"), "gettext is not installed")
    command = ["msgfmt", "--check", "--use-fuzzy", "-o", "-", "-"]
    result = subprocess.run(command, input=text.encode(), capture_output=True)
    assert result.returncode == 0, result.stderr.decode()


def test_units():
    document = parse(HEADER + ENTRIES)
    found = [(unit.key, unit.source, unit.line, unit.target, unit.is_approved) for unit in document.units]
    assert found == [("menu|Open %s", "Open %s", 12, None, True), ("Close", "Close", 20, "Zu", False)]
    assert document.languages == (None, "de_AT")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_only_the_translation_and_its_flag_change(newline):
    expected = ENTRIES.replace("#, c-format", "#, fuzzy, c-format").replace('msgstr ""', 'msgstr "Öffne %s"', 1)
    document = parse((HEADER + ENTRIES).replace("\n", newline), "de")
    assert translate(document, lambda _: "Öffne %s") == (HEADER + expected).replace("\n", newline)


def test_the_header_of_a_template_is_filled_in():
    text = translate(parse("\ufeff" + TEMPLATE_HEADER + ENTRIES, "zh-cn"), str)
    header = TEMPLATE_HEADER.replace("#, fuzzy\n", "").replace("Language: ", "Language: zh_CN")
    header = header.replace('"\n"charset=CHARSET', "charset=UTF-8").replace("INTEGER", "1").replace("EXPRESSION", "0")
    assert text.startswith(header)
    check_with_msgfmt(text)


def test_a_file_without_a_header_gets_one():
    text = translate(parse(plural("%d file", "%d files").strip(), "cs"), lambda source: source + "č")
    assert parse(text).languages == (None, "cs") and len(parse(text).units) == 3
    check_with_msgfmt(text)


@pytest.mark.parametrize(
    "language, singular, flag, forms",
    [
        ("de", "One file", "c-format", "sp"),
        ("zh", "%d file", "c-format", "p"),
        ("ru", "%d file", "c-format", "spp"),
        ("ru", "One file", "c-format", "ppp"),
        ("cs", "One file", "c-format", "spp"),
        ("ar", "One file", "c-format", "pspppp"),
        ("de", "One file", "python-format", "pp"),
        ("de", "The file %s", "c-format", "pp"),
        ("qaa", "%d file", "c-format", "sp"),
    ],
)
def test_each_plural_form_comes_from_the_right_source(language, singular, flag, forms):
    document = parse(TEMPLATE_HEADER + plural(singular, "%d files", flag), language)
    assert [unit.source for unit in document.units] == [singular if form == "s" else "%d files" for form in forms]
    assert all(unit.keeps_argument_order == (flag == "python-format") for unit in document.units)
    check_with_msgfmt(translate(document, str))


def test_the_plural_rule_of_existing_translations_stays():
    entry = plural("%d file", "%d files").replace('""', '"%d soubor"')
    assert len(parse(HEADER.replace("de_AT", "cs") + entry, "cs").units) == 2
    assert len(parse(entry, "cs").units) == 2
    assert len(parse(HEADER + entry, "cs").units) == 3


@pytest.mark.parametrize("origin, is_approved", [("model", False), ("memory", True), ("reviewer", True)])
def test_only_a_models_entries_are_fuzzy(origin, is_approved):
    text = parse(HEADER + ENTRIES).render([Translated("Auf %s", origin), Translated("Zumachen", origin)]).decode()
    assert [unit.is_approved for unit in parse(text).units] == [is_approved] * 2
    assert "Shut" not in text


def test_one_match_of_the_memory_does_not_approve_two_plural_forms():
    text = translate(parse(TEMPLATE_HEADER + plural("%d file", "%d files"), "ru"), str, origin="memory")
    assert "#, fuzzy, c-format" in text and "# zhuyi: Several plural forms" in text


@pytest.mark.parametrize("text, is_approved", [("%1$-8s {auf}", True), ("Öffnen", False), ("%d öffnen", False)])
def test_wrong_format_arguments_are_never_approved(text, is_approved):
    content = translate(parse(HEADER + ENTRIES), lambda _: text, origin="memory")
    assert parse(content).units[0].is_approved == is_approved


def test_a_doubt_is_replaced_on_a_rerun():
    text = translate(parse(HEADER + ENTRIES), str, doubt="Too\nshort\\")
    assert "# A translator's note\n# zhuyi: Too short\n#. A programmer's" in text
    again = parse(text).render([Translated("Auf %s", doubt="Odd."), None]).decode()
    assert again.count("zhuyi") == 1 and "# zhuyi: Odd." in again
    assert b"zhuyi" not in parse(again).render([Translated("Auf %s", "reviewer"), None])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text('a ä"\\\n\t\r#\u2028', max_size=200))
def test_any_translation_stays_text(middle):
    translation = f"<{middle}>"
    content = parse(HEADER + ENTRIES).render([None, Translated(translation)])
    assert parse(content).units[1].target == translation
    assert read_po(io.BytesIO(content))["Close"].string == translation


def test_line_breaks_at_the_ends_follow_the_source():
    document = parse(HEADER + '\nmsgid "Done\\n"\nmsgstr ""\n')
    text = translate(document, lambda _: "\nFer\x00tig", origin="reviewer")
    assert parse(text).units[0].target == "Fertig\n"


def test_the_declared_charset_is_read_and_then_replaced():
    text = HEADER.replace("utf-8", "ISO-8859-2") + '\nmsgid "Close \\303\\244"\nmsgstr "Zavřít"\n'
    document = parse(text.encode("iso-8859-2"))
    assert (document.units[0].source, document.units[0].target) == ("Close ä", "Zavřít")
    assert translate(document) == text.replace("ISO-8859-2", "UTF-8")


@pytest.mark.parametrize(
    "text, message",
    [
        ('msgid "a"\nmsgstr "b', "line 2: expected"),
        ('msgid "a"\n\nmsgid "b"\nmsgstr ""', "line 1: this entry has no msgstr"),
        ('msgid "a"\nmsgstr ""\nmsgstr ""', "line 3: msgstr is out of place"),
        ('msgid "a"\nmsgid_plural "b"\nmsgstr[1] ""', r"line 3: msgstr\[1\] is out of place"),
        ('msgid "a"\nmsgstr ""\n<<<<<<< HEAD', "line 3: expected"),
        ('"a"', "line 1: this string follows no"),
        ("# Nothing\n", "no msgid"),
    ],
)
def test_a_malformed_file_is_an_error_with_its_line(text, message):
    with pytest.raises(InputError, match=message):
        parse(text)


NEWER = """
#: b.c:7
msgid "Gone"
msgstr ""

#: b.c:9
#, c-format
msgid "%d file"
msgid_plural "%d files"
msgstr[0] ""
msgstr[1] ""

#: b.c:11
msgid "Quit"
msgstr ""

msgid "New"
msgstr ""
"""
EARLIER = """
# Agreed with the client
#: a.c:5
msgid "Quit"
msgstr ""
"Be"
"enden"

#, c-format
msgid "%d file"
msgstr "%d Datei"
"""
MERGED = """
#: b.c:7
msgid "Gone"
msgstr "Weg"

#: b.c:9
#, fuzzy, c-format
msgid "%d file"
msgid_plural "%d files"
msgstr[0] "%d Datei"
msgstr[1] "%d Datei"

# Agreed with the client
#: b.c:11
msgid "Quit"
msgstr ""
"Be"
"enden"

#, fuzzy
msgid "New"
msgstr "NEW"

# A translator's note
#, c-format
#~ msgctxt "menu"
#~ msgid ""
#~ "Open "
#~ "%s"
#~ msgstr ""

#, fuzzy
#~| msgid "Shut"
#~ msgid "Close"
#~ msgstr "Zu"
"""


def merged(template, earlier, language="de"):
    document = parse(template, language)
    document.merge(parse(earlier, language))
    return translate(document)


def test_merging_loses_nothing_and_is_done_once():
    text = merged(TEMPLATE_HEADER + NEWER, HEADER + EARLIER + ENTRIES)
    assert text == HEADER.replace("2023-01-01", "2024-02-01") + MERGED
    assert merged(TEMPLATE_HEADER + NEWER, text) == text
    check_with_msgfmt(text)


def test_an_approved_translation_in_the_input_replaces_an_earlier_draft():
    text = merged(HEADER + '\nmsgid "Close"\nmsgstr "Schließen"\n', HEADER + ENTRIES)
    assert [(unit.target, unit.is_approved) for unit in parse(text).units] == [("Schließen", True)]


def test_real_files_come_out_as_they_went_in(shared_data):
    paths = list((shared_data / "documents/po").iterdir())
    assert paths
    for path in paths:
        document = parse(path.read_bytes())
        assert document.render([None] * len(document.units)) == path.read_bytes()
        document = parse(path.read_bytes(), "ru")
        check_with_msgfmt(document.render([Translated(unit.source) for unit in document.units]).decode())


def test_positions_are_no_approved_translation_for_python_and_credits_are_left_to_people():
    text = 'msgid "translator-credits"\nmsgstr ""\n\n#, python-format\nmsgid "%s to %s"\nmsgstr ""\n'
    document = PoDocument(source_file("a.po", text.encode(), TextFileOptions(), print), "de")
    assert b"#, fuzzy, python-format" in document.render([Translated("%2$s von %1$s", "memory")])
