from xml.etree import ElementTree

import pytest
from hypothesis import given

from tests.support.xml_documents import hostile_translations, parse, sources, translate
from zhuyi import InputError
from zhuyi.documents.base import Translated
from zhuyi.documents.xliff import XliffDocument

DRAFT = 'state="needs-review-translation" state-qualifier="mt-suggestion"'


def version_1(*units, languages='source-language="en" target-language="de"'):
    units = [
        unit if "trans-unit" in unit else f'<trans-unit id="{n}">{unit}</trans-unit>' for n, unit in enumerate(units)
    ]
    return f'<xliff version="1.2"><file original="app" {languages}><body>{"".join(units)}</body></file></xliff>'


def version_2(unit, languages='srcLang="en" trgLang="de"'):
    return f'<xliff version="2.0" {languages}><file id="f"><unit id="u">{unit}</unit></file></xliff>'


def read(text, language="de"):
    return parse(XliffDocument, text, language)


@pytest.mark.parametrize(
    "markup, expected",
    [
        ('a <g id="1">b</g><x id="2"/>', "a <g1>b</g1><x2/>"),
        ('a <bpt id="1">&lt;b></bpt>b<ept id="1">&lt;/b></ept> <ph id="2">%s</ph>', "a <g1>b</g1> {x2}"),
        ('a <x id="1"/>, b<x id="2" ctype="lb"/>c', 'a {x1}, b<br n="2"/>c'),
        ('<x id="START_LINK_1"/>a<x id="CLOSE_LINK"/>', "<g1>a</g1>"),
        ('<bx id="1"/>a<bx id="2"/>b<ex id="1"/>c<ex id="2"/>', "<g1>a<x2/>b</g1>c<x3/>"),
        ('a <mrk mtype="protected">Acme</mrk> <mrk mtype="term">b</mrk>', "a {x1} <g2>b</g2>"),
        ('a <sm id="1" translate="no"/>Acme<em startRef="1"/> b', "a {x1} b"),
        ("a &lt;g1> &amp; b\nc", "a {x1} & b\nc"),
    ],
)
def test_codes_become_tags_and_come_back(markup, expected):
    document = read(version_1(f"<source>{markup}</source>"))
    assert sources(document) == [expected]
    assert read(translate(document, str)).units[0].target == expected
    assert translate(document, str).decode().count(markup.replace("g1>", "g1&gt;")) >= 1


def test_what_is_translated_or_not_to_translate_stays():
    text = version_1(
        '<source>Open</source><target state="needs-review-translation">Auf</target>',
        '<group translate="no"><trans-unit id="g"><source>Acme</source></trans-unit></group>',
        "<source>OK</source><target>OK</target>",
        '<source>12 <x id="1"/></source>',
    )
    document = read(text)
    assert [(it.key, it.target, it.is_approved) for it in document.units] == [
        ("app/0", "Auf", False),
        ("app/2", "OK", True),
    ]
    assert translate(document).decode() == text


@pytest.mark.parametrize(
    "target",
    [
        "",
        "<target/>",
        '<target state="new">Open</target>',
        '<target state="needs-translation">Zu</target>',
        "<target>Open</target>",
    ],
)
def test_a_target_that_is_missing_or_prefilled_is_written_as_a_draft(target):
    document = read(
        version_1(f"<source>Open</source>{target}<note>Verb</note>", languages='source-language="en"'), "de_at"
    )
    notes = '<note>Verb</note><note from="zhuyi" annotates="target">a &lt; b</note>'
    expected = version_1(
        f"<source>Open</source><target {DRAFT}>OPEN</target>{notes}",
        languages='source-language="en" target-language="de-AT"',
    )
    assert translate(document, doubt="a < b").decode() == expected


def test_a_correction_is_translated_and_ends_the_doubt():
    draft = translate(read(version_1("<source>Open</source>")), doubt="Unsure.")
    corrected = read(draft).render([Translated("Auf", "reviewer")]).decode()
    assert corrected == version_1('<source>Open</source><target state="translated">Auf</target>')


def test_a_new_translation_is_no_longer_approved_nor_in_the_old_language():
    unit = '<trans-unit id="1" approved="{}"><source>Open</source><target xml:lang="{}"{}>{}</target></trans-unit>'
    written = translate(read(version_1(unit.format("yes", "de", "", "Auf")), "fr"), retranslate=True).decode()
    expected = version_1(
        unit.format("no", "fr", f" {DRAFT}", "OPEN"), languages='source-language="en" target-language="fr"'
    )
    assert written == expected


@pytest.mark.parametrize("second", ['<mrk mtype="seg" mid="2"/>', ""])
def test_marked_segments_are_translated_one_by_one(second):
    marks = '<mrk mtype="seg" mid="1">{}</mrk> <g id="1"><mrk mtype="seg" mid="2">{}</mrk></g>'
    source = f'<source>Yes. <g id="1">No.</g></source><seg-source>{marks.format("Yes.", "No.")}</seg-source>'
    document = read(version_1(f'{source}<target><mrk mtype="seg" mid="1">Ja.</mrk> <g id="1">{second}</g></target>'))
    assert [(unit.key, unit.target) for unit in document.units] == [("app/0#1", "Ja."), ("app/0#2", None)]
    assert translate(document).decode() == version_1(f"{source}<target {DRAFT}>{marks.format('Ja.', 'NO.')}</target>")


def test_version_2_has_its_state_on_the_segment_and_its_notes_first():
    source = '<source>\n  Open\n  <pc id="1">it</pc>\n</source>'
    target = '<target>\n  OPEN <pc id="1">IT</pc>\n</target>'
    data = '<originalData><data id="d">x</data></originalData>'
    draft = translate(read(version_2(f"{data}<segment>{source}</segment>", 'srcLang="en"')), doubt="Unsure.")
    notes = '<notes><note category="zhuyi" appliesTo="target">Unsure.</note></notes>'
    state = 'state="initial" subState="zhuyi:needs-review"'
    assert draft.decode() == version_2(f"{notes}{data}<segment {state}>{source}{target}</segment>")
    assert not read(draft).units[0].is_approved
    approved = translate(read(draft), retranslate=True, origin="memory").decode()
    assert approved == version_2(f'{data}<segment state="translated">{source}{target}</segment>')


def test_codes_that_may_not_be_reordered_are_not():
    codes = '<ph id="1" canReorder="firstNo" equiv="%s"/>{}<ph id="2" canReorder="no" equiv="%s"/>'
    document = read(version_2(f"<segment><source>{codes.format(' of ')}</source></segment>"))
    assert f"<target>{codes.format(' 的 ')}</target>" in translate(document, lambda _: "{x2} 的 {x1}").decode()


def test_a_pair_that_overlaps_another_never_ends_before_it_starts():
    markup = '<sc id="1"/>a<sc id="2"/>b<ec startRef="1"/>c<ec startRef="2"/>'
    document = read(version_2(f"<segment><source>{markup}</source></segment>"))
    assert f"<target>{markup}</target>" in translate(document, lambda _: "<x3/>a<g1>b<x2/>c</g1>").decode()


def test_only_the_file_of_the_wanted_language_is_translated():
    file = '<file target-language="{}"><body><trans-unit id="1"><source>{}</source></trans-unit></body></file>'
    document = read(f"<xliff>{file.format('fr', 'One')}{file.format('de-CH', 'Two')}</xliff>")
    assert (sources(document), document.languages) == (["Two"], (None, "de-CH"))


def test_merging_loses_no_translation():
    def pair(source, target, note=""):
        return f'<source>{source}</source><target state="final">{target}</target>{note}'

    note = "<note>Agreed</note>"
    earlier = version_1(pair("Close", "Zu"), pair("Save", "Sichern"), pair("Open", "Auf", note), pair("Quit", "Ende"))
    document = read(version_1("<source>Open</source>", "<source>Save all</source>", "<source>Close</source>"))
    document.merge(read(earlier))
    assert [unit.target for unit in document.units] == ["Auf", None, "Zu", "Ende"]
    written = translate(document).decode()
    assert pair("Open", "Auf", note) in written and "earlier source: Sichern</note>" in written


def test_a_new_unit_does_not_take_the_translation_and_notes_of_another_with_its_source():
    document = read(version_1("<source>Open</source>", "<source>Open</source><note>A state</note>"))
    document.merge(read(version_1("<source>Open</source><target>Öffnen</target><note>A verb</note>")))
    assert [unit.target for unit in document.units] == ["Öffnen", None]
    assert "A state" in translate(document).decode()


def test_units_of_another_version_are_an_error():
    with pytest.raises(InputError, match="line 1: <unit>"):
        read(version_2("<segment><source>Open</source></segment>").replace("2.0", "1.2"))


def test_merging_prefers_a_finished_translation_and_keeps_one_whose_id_is_taken():
    draft = f"<source>Open</source><target {DRAFT}>Offen</target>"
    document = read(version_1("<source>Open</source><target>Auf</target>"))
    document.merge(read(version_1("<source>Quit</source><target>Ende</target>", draft)))
    assert document.units[0].target == "Auf" and "Ende" in translate(document).decode()

    document = read(version_1("<source>Open</source>"))
    document.merge(read(version_1("<source>Quit</source><target>Ende</target>", draft)))
    assert [(unit.key, unit.target) for unit in document.units] == [("app/0", "Offen"), ("app/0-obsolete", "Ende")]


@given(hostile_translations)
def test_any_translation_stays_text_with_each_code_once(translation):
    document = read(version_1('<source><g id="1">a</g> <ph id="2">%s</ph> b<x id="3"/></source>'))
    target = ElementTree.fromstring(translate(document, lambda _: translation)).find(".//target")
    assert sorted(code.tag for code in target.iter()) == ["g", "ph", "target", "x"]


def test_real_files(shared_data):
    for path in sorted(shared_data.glob("documents/xliff*/*.xlf")):
        document = read(path.read_bytes(), None)
        assert document.render([None] * len(document.units)) == path.read_bytes()
        if "okapi" in path.name:  # Its targets are copies of the sources.
            assert translate(document, str) == path.read_bytes()
        again = read(translate(document, lambda text: f"{text}!", retranslate=True), None)
        assert [unit.target for unit in again.units] == [f"{source}!" for source in sources(document)]
