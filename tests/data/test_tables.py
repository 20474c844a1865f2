"""Quoting, headers, columns and labels, for every task; and the formats that have a syntax of their own."""

import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.test_readers import PAIRS, as_csv, as_tsv, as_xliff, pairs_in, read
from tests.support import write
from zhuyi import InputError
from zhuyi.config.options import FileOptions
from zhuyi.data.labels import classes_of
from zhuyi.datasets import dataset_for
from zhuyi.tasks.classify.labels import match_labels
from zhuyi.text.protected import find_protected

PLAIN = [(f"Der Hund läuft {n} Meter weit.", f"The dog runs for {n} metres.") for n in range(20)]
TEXTS = [text for _, text in PLAIN]
MOODS = ["good", "bad"] * 10


def examples(task, *files, **options):
    return dataset_for(task).read(list(files), FileOptions.parse(options), print)


def table(header, *columns):
    return write("a.tsv", as_tsv([*filter(None, [header.split()]), *zip(*columns, strict=True)]))


def labelled(*files, **options):
    return [(it.text("text"), it.text("label")) for it in examples("classify", *files, **options)]


cells = st.text('ab "\t\n,', max_size=8).map(lambda text: f"x{text}y") | st.just('"Yes."')


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=5), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_output_of_the_csv_module_round_trips(pairs, quoting):
    # One cell with both a tab and a line break may look just like stray marks, so another cell shows the quoting.
    pairs = [*PLAIN[:3], *pairs, *[('Sag "ja"\nund geh.', 'Say "yes"\nand go.')] * 2]
    for name, separator in [("a.tsv", "\t"), ("a.csv", ",")]:
        assert pairs_in(write(name, as_csv([("de", "en"), *pairs], delimiter=separator, quoting=quoting))) == pairs


@pytest.mark.parametrize("extra", [(), ("",)])
@pytest.mark.parametrize("cell", ["eins\nzwei", "eins\tzwei", "eins\n\nzwei\ndrei", 'Sag "ja"'])
@pytest.mark.parametrize("stray", [[], [('"Halt, sagte er', 'A 5" nail'), ('"Ja."', '"Yes."')]])
def test_one_quoted_cell_is_parsed_among_stray_quotation_marks(extra, cell, stray):
    quoted = [("de", "en"), (cell, "one"), ("eins", cell), *PLAIN]
    text = as_csv([(*row, *extra) for row in quoted], delimiter="\t") + as_tsv((*row, *extra) for row in stray)
    assert pairs_in(write("a.tsv", text)) == [*quoted[1:], *stray]


@pytest.mark.parametrize("mark", [",", ";"])
def test_excel_quotes_cells_with_its_list_separator(mark):
    pairs = [*PLAIN, (f"Ja{mark} gern.", f"Yes{mark} please."), (f"Nein{mark} danke.", "No thanks.")]
    rows = [[f'"{cell}"' if mark in cell else cell for cell in pair] for pair in pairs]
    assert pairs_in(write("a.tsv", as_tsv(rows))) == pairs


@pytest.mark.parametrize(
    "rows",
    [
        [('"Halt', "Stop"), *PLAIN, ('jetzt"', "now")],
        [('"Halt', "Stop"), (), ('jetzt"', "now"), *PLAIN],
        [('"Halt', "Stop"), ("allein",), *PLAIN, ('jetzt"', "now")],
        [*PLAIN, ('"Halt', 'Stop"')],
        [('"Ja, gern."', '"Yes, please."'), ("Nein, danke.", "No, thanks."), *PLAIN],
        [*PLAIN, ('"', '"'), ('""', '""')],
    ],
)
def test_quotation_marks_in_a_corpus_are_kept_as_text(rows):
    assert pairs_in(write("a.tsv", as_tsv([("de", "en"), *rows]))) == [(*row, "")[:2] for row in rows if row]


@pytest.mark.parametrize("header", ["Satz Vorlage", "V1 V2", "甲方 乙方", "lhs rhs"])
def test_a_header_with_unknown_names_is_not_read_as_a_pair(header):
    assert pairs_in(table(header, *zip(*PLAIN[:3], strict=True))) == PLAIN[:3]


@pytest.mark.parametrize("first", [("Hallo.", "Hello."), ("你好！", "Hi!"), ("Der Hund ist hier", "The dog is here")])
def test_a_short_first_pair_is_not_taken_for_a_header(first):
    assert pairs_in(write("a.tsv", as_tsv([first, *PLAIN]))) == [first, *PLAIN]


@pytest.mark.parametrize("labels", [MOODS, ["0", "1"] * 10])
@pytest.mark.parametrize("header", ["Tweet Polarity", "Beitrag Urteil", "留言 好坏", "Review_Text Label", ""])
def test_a_header_is_not_read_as_a_class_label(header, labels):
    assert labelled(table(header, TEXTS, labels)) == list(zip(TEXTS, labels, strict=True))


def test_group_headings_and_a_total_row_are_not_examples():
    rows = [("Input", "Values"), ("text", "label"), *zip(TEXTS, "01" * 10, strict=True), ("Total", "10")]
    found = examples("classify", write("a.csv", as_csv(rows)))
    assert [it.text("text") for it in found if not it.problem] == TEXTS


def test_a_comment_column_is_the_text_only_without_another_text_column():
    assert labelled(table("comment label", TEXTS, MOODS))[1] == (TEXTS[1], "bad")
    assert labelled(table("comment tweet label", TEXTS[::-1], TEXTS, MOODS))[1] == (TEXTS[1], "bad")


NO_TEXTS = {
    "id": [str(n) for n in range(20)],
    "n_frames": [str(8000 + n) for n in range(20)],
    "source_id": [str(n) for n in range(20)],
    "key": [f"menu.item{n}" for n in range(20)],
    "speaker": [f"Anna {'abcdefghijklmnopqrst'[n]}" for n in range(20)],
    "Sprecher": ["Anna Berg", "Tom"] * 10,
    "Zeit": [f"2024-01-{n + 10} 10:00" for n in range(20)],
}


@pytest.mark.parametrize("name", NO_TEXTS)
@pytest.mark.parametrize(
    "task, other, cells",
    [
        ("translate", "target", TEXTS),
        ("translate", "de", TEXTS),
        ("summarize", "summary", TEXTS),
        ("chat", "reply", TEXTS),
        ("classify", "label", MOODS),
        ("transcribe", "audio", [f"{n}.wav" for n in range(20)]),
        ("caption", "image", [f"{n}.png" for n in range(20)]),
    ],
)
def test_id_number_and_speaker_columns_are_never_chosen_as_text(task, other, cells, name):
    with pytest.raises(InputError, match=f"too few columns of text.*{name}"):
        examples(task, table(f"{name} {other}", NO_TEXTS[name], cells))


@pytest.mark.parametrize("name", ["id", "key", "Sprecher"])
def test_id_columns_without_a_header_are_text_only_on_request(name):
    file = table("", NO_TEXTS[name], TEXTS)
    with pytest.raises(InputError, match="too few columns of text"):
        read(file)
    assert pairs_in(file, columns="1,2") == list(zip(NO_TEXTS[name], TEXTS, strict=True))


def test_an_attribution_column_without_a_header_is_ignored():
    pairs = [("Hund " * n + "da.", "dog " * n + "here.") for n in range(1, 41)]
    credits = [f"CC-BY 2.0, by {'Ann' * (n % 3 + 1)} #{n}" for n in range(40)]
    assert pairs_in(table("", *zip(*pairs, strict=True), credits)) == pairs


def test_numbers_are_text_where_a_header_says_so_and_id_may_be_indonesian():
    assert pairs_in(table("source target", NO_TEXTS["id"], TEXTS))[1] == ("1", TEXTS[1])
    assert read(table("en id", *zip(*PLAIN, strict=True)))[0].languages == ("en", "id")


@pytest.mark.parametrize("header", ["review category sentiment", "review category mood", "Beitrag Ware Urteil"])
def test_the_error_for_an_ambiguous_label_names_both_columns(header):
    file, (text, first, second) = table(header, TEXTS, ["dvd"] * 10 + ["toy"] * 10, MOODS), header.split()
    with pytest.raises(InputError, match=f"may be the label: '{first}', '{second}'"):
        labelled(file)
    assert labelled(file, columns=f"{text},{second}")[1] == (TEXTS[1], "bad")


def test_a_column_named_label_or_an_equivalent_one_is_not_ambiguous():
    assert labelled(table("text category label", TEXTS, ["dvd"] * 10 + ["toy"] * 10, MOODS))[1] == (TEXTS[1], "bad")
    assert labelled(table("text code sentiment", TEXTS, ["1", "0"] * 10, MOODS))[1] == (TEXTS[1], "bad")


@pytest.mark.parametrize(
    "labels, classes",
    [
        ("1 1.0 1.000e+00 +1 0 0,0 -1 -1.00", "1 0 -1"),
        ("Good good. GOOD Good very_bad Very-Bad very_bad", "Good very_bad"),
        ("１ 1 2 NaN nan #N/A null <NA> #VALUE! NA None", "1 2"),
        ("yes no yes no yes no NA", "yes no"),
        ("EU NA EU NA", "EU NA"),
        ("none spam none", "none spam"),
        ("1.1 1.10 A A- A+", "1.1 1.10 A A- A+"),
    ],
)
def test_spellings_of_a_label_are_merged_and_a_missing_label_is_no_class(labels, classes):
    assert set(classes_of(labels.split()).values()) == set(classes.split())


def test_labels_are_one_class_in_training_validation_and_evaluation(cli, tune):
    write("valid.csv", "text,label\nTom,GOOD\nMary,BAD\n")
    file = table("text label", TEXTS, ["Good", "good", "Good", "bad", "#N/A"] * 4)
    outcome = tune("classify", "bert", "--valid", "valid.csv", files=[file])
    assert "Good (12), bad (4)." in outcome.err and "4 with no label" in outcome.warnings
    assert "training lacks" not in outcome.warnings
    [scores] = cli("evaluate", "model", "valid.csv", "--json").records
    assert set(scores["classes"]) == {"Good", "bad"} and f"{scores['accuracy']:.3f} after" in outcome.err
    assert match_labels(["1.0", "2.0"], ["1", "2"]) == {"1.0": "1", "2.0": "2"}


def test_a_language_model_scores_the_text_of_a_table_and_not_its_lines(cli, checkpoint):
    plain = cli("score", checkpoint("gpt2"), write("a.txt", f"{TEXTS[0]}\n{TEXTS[1]}\n")).lines
    assert cli("score", checkpoint("gpt2"), table("id text", "12", TEXTS[:2])).lines == plain


CONLLU = """# sent_id = 1
# text = Vamos al mar
1 Vamos ir VERB v _ 0 root _ _
2-3 al _ _ _ _ _ _ _ _
2 a a ADP s _ 4 case _ _
3 el el DET d _ 4 det _ _
3.1 gran grande ADJ a _ _ _ 4:amod _
4 mar mar NOUN n _ 1 obl _ SpaceAfter=No

1 # # SYM f _ 0 root _ _
""".replace(" ", "\t")


@pytest.mark.parametrize("name", ["a.conllu", "a.conll", "a.tsv"])
def test_conllu_gives_words_and_their_universal_tags(name):
    found = [(it.text("words"), it.text("tags")) for it in examples("tag", write(name, CONLLU))]
    assert found == [("Vamos a el mar", "VERB ADP DET NOUN"), ("#", "SYM")]
    assert examples("tag", name, columns="form,xpos")[0].text("tags") == "v s d n"


def test_entity_tags_are_read_beside_notes_in_any_spelling_and_quoted():
    rows = [("1", "Tom", "B-PER", "-"), ("2", '"', "O", "-"), ("3", "Mary", "B-per", "-"), ("4", "Ann", "B-PER", "-")]
    [found] = examples("tag", write("a.tsv", as_csv(rows, delimiter="\t")))
    assert (found.text("words"), found.text("tags")) == ('Tom " Mary Ann', "B-PER O B-PER B-PER")


def tmx(*units, source="en"):
    def unit(texts):
        own = f' srclang="{texts.pop("srclang")}"' if "srclang" in texts else ""
        variants = (f'<tuv xml:lang="{tag}"><seg>{text}</seg></tuv>' for tag, text in texts.items())
        return f"<tu{own}>{''.join(variants)}</tu>\n"

    return write("a.tmx", f'<tmx><header srclang="{source}"/><body>{"".join(map(unit, units))}</body></tmx>')


@pytest.mark.parametrize(
    "written, expected",
    [
        (r'a <bpt i="1">{\b </bpt>big<ept i="1">}</ept> cat', "a <g1>big</g1> cat"),
        ('a <bpt i="1">&lt;mq:rxt val="x"&gt;</bpt>big<ept i="1">&lt;/mq:rxt&gt;</ept> cat', "a <g1>big</g1> cat"),
        ('a <bpt i="1">&lt;b></bpt>big<ept i="1">&lt;/b></ept> <ph>%s</ph>', "a <b>big</b> %s"),
        ("big<ph/>cat<ph>{\\pict <sub>A note</sub>}</ph>", "big<x1/>cat<x2/>"),
        ('<it pos="begin">{\\i </it>a <hi>big</hi> cat', "<x1/>a big cat"),
    ],
)
def test_inline_codes_of_tmx_become_protected_tags(written, expected):
    assert pairs_in(tmx({"en": written, "de": written})) == [(expected, expected)]
    spans = [item.span.of(expected) for item in find_protected(expected, "en")]
    assert "".join(spans).count("<") == expected.count("<")


def test_a_code_has_the_same_tag_in_each_language():
    english = '<bpt i="1" x="1"/>black<ept i="1"/> <bpt i="2" x="2"/>cat<ept i="2"/>'
    french = '<bpt i="1" x="2"/>chat<ept i="1"/> <bpt i="2" x="1"/>noir<ept i="2"/>'
    expected = ("<g1>black</g1> <g2>cat</g2>", "<g2>chat</g2> <g1>noir</g1>")
    assert pairs_in(tmx({"en": english, "fr": french})) == [expected]


def test_two_scripts_are_two_languages_and_two_regions_are_one():
    file = tmx({"en-US": "Door", "zh-CN": "门"}, {"en-GB": "Book", "zh-TW": "書"}, {"en": "Car", "zh-Hant": "車"})
    with pytest.raises(InputError, match=r"zh-cn.*zh-hant"):
        read(file, languages=("en", "zh"))
    assert pairs_in(file, columns="en,zh-Hant") == [("Door", ""), ("Book", "書"), ("Car", "車")]
    assert pairs_in(tmx({"zh-TW": "門", "zh-CN": "门"}, source="zh-CN")) == [("门", "門")]


@pytest.mark.parametrize("header", ["en", "*all*"])
def test_a_units_own_source_language_is_used(header):
    units = [{"srclang": "de", "en": en, "de": de} for de, en in PLAIN[:2]] + [{"en": PLAIN[2][1], "de": PLAIN[2][0]}]
    assert pairs_in(tmx(*units, source=header)) == PLAIN[:3]


def test_xliff_1_units_are_read_as_pairs():
    segments = '<mrk mtype="seg" mid="1">{}</mrk> <mrk mtype="seg" mid="2">{}</mrk>'
    units = [
        '<source>Ein <g id="7">Hund</g><x id="8"/></source><target><x id="8"/>A <g id="7">dog</g></target>'
        "<alt-trans><source>Kater</source><target>Cat</target></alt-trans><note>Short</note>",
        f"<source>Ja. Nein.</source><seg-source>{segments.format('Ja.', 'Nein.')}</seg-source>"
        f"<target>{segments.format('Yes.', 'No.')}</target>",
        '<source>Neu</source><target state="new">Neu</target>',
        "<source>Offen</source>",
        '<source>Zu</source><target state="needs-review-translation">To</target>',
    ]
    [corpus] = read(write("a.xlf", as_xliff(units)))
    assert corpus.sources[:3] == ["Ein <g1>Hund</g1><x2/>", "Ja.", "Nein."] and corpus.languages == ("de", "en")
    assert corpus.targets[:3] == ["<x2/>A <g1>dog</g1>", "Yes.", "No."]
    assert corpus.problems == {3: "no translation", 4: "no translation", 5: "a translation that needs review"}


def test_xliff_2_units_are_read_as_pairs():
    text = """<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en" trgLang="zh-CN"><file>
    <unit><segment><source>Click
        <pc id="1">Save</pc></source><target>单击<sc id="2"/>保存<ec startRef="2"/></target></segment>
    <ignorable><source> </source></ignorable><segment><source>Done</source><target>完成</target></segment></unit>
    <group translate="no"><unit><segment><source>Acme</source><target>Acme</target></segment></unit></group>
    </file></xliff>"""
    assert pairs_in(write("a.xliff", text)) == [("Click <g1>Save</g1>", "单击<g2>保存</g2>"), ("Done", "完成")]


@pytest.mark.parametrize(
    "unit, message",
    [("<source>Ja</source>", "no translated unit"), ("<source>menu.yes</source><target>Yes</target>", "are keys")],
)
def test_xliff_without_pairs_is_refused(unit, message):
    with pytest.raises(InputError, match=message):
        read(write("a.xlf", as_xliff([unit])))


DOCUMENTS = {
    "po": '# A comment\nmsgid ""\nmsgstr ""\n\nmsgid "Open"\nmsgstr "Öffnen"\n',
    "html": "<!DOCTYPE html>\n<p>Open</p>\n",
    "srt": "1\n00:00:01,000 --> 00:00:02,000\nOpen\n",
    "vtt": "WEBVTT\n\n00:01.000 --> 00:02.000\nOpen\n",
    "xml": '<?xml version="1.0"?>\n<resources>\n<string name="open">Open</string>\n</resources>\n',
    "xlf.xml": as_xliff(["<source>Öffnen</source><target>Open</target>"]),
    "arb": '{\n  "open": "Open"\n}\n',
}


@pytest.mark.parametrize("task", ["translate", "summarize"])
@pytest.mark.parametrize("kind", DOCUMENTS)
def test_a_renamed_document_is_not_read_as_plain_lines(kind, task):
    with pytest.raises(InputError, match=r"a\.de is .*not examples"):
        examples(task, write("a.de", DOCUMENTS[kind]), write("a.en", DOCUMENTS[kind]))


@pytest.mark.parametrize("kind", DOCUMENTS)
def test_only_translation_reads_documents(kind):
    with pytest.raises(InputError, match=f"de.{kind} is .*not examples"):
        examples("summarize", write(f"de.{kind}", DOCUMENTS[kind]), write(f"en.{kind}", DOCUMENTS[kind]))


def test_lines_that_only_begin_like_a_document_are_text():
    for first in ("<html><b>Hallo</b></html>", "{name} ist da", '"Ja": das sagte er', "# Titel", "1"):
        assert pairs_in(write("a.de", f"{first}\nzwei\n"), write("a.en", "one\ntwo\n"))[0] == (first, "one")


def test_keys_of_locale_files_are_not_taken_as_source_texts():
    keys = ["open", "save", "close", "quit", "copy", "cut", "paste", "undo", "redo"]
    files = [write(f"{code}.json", json.dumps(dict.fromkeys(keys, PAIRS[0][n]))) for n, code in enumerate(["de", "en"])]
    with pytest.raises(InputError, match="same keys"):
        examples("summarize", *files)
    with pytest.raises(InputError, match="no list of examples"):
        read(write("de.json", json.dumps({"menu": {"open": "Öffnen"}, "title": "Hallo"}, indent=1)))
