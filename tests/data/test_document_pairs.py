"""Pairs for training and evaluation, read from documents."""

import json
import random
from pathlib import Path

import pytest

from tests.data.test_readers import pairs_in, read
from tests.support import write
from zhuyi import InputError
from zhuyi.data.document_pairs import direction_of_documents, languages_of_documents

CATALOGUE = """\
msgid ""
msgstr "Language: de_AT\\n"

msgid "Open the file"
msgstr "Datei öffnen"

msgid "%d file"
msgid_plural "%d files"
msgstr[0] "%d Datei"
msgstr[1] "%d Dateien"

#, fuzzy
msgid "Close"
msgstr "Nah"

msgid "Quit"
msgstr ""

#~ msgid "Gone"
#~ msgstr "Weg"
"""


def write_json(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    return write(name, json.dumps(content, indent=1))


def usable(corpus):
    pairs = zip(corpus.sources, corpus.targets, strict=True)
    return [pair for index, pair in enumerate(pairs) if index not in corpus.problems]


def test_a_bilingual_file_gives_its_approved_translations():
    [corpus] = read(write("a.po", CATALOGUE))
    assert usable(corpus) == [("Open the file", "Datei öffnen"), ("%d file", "%d Datei"), ("%d files", "%d Dateien")]
    assert corpus.problems == {3: "a translation that needs review", 4: "no translation"}
    assert corpus.languages == ("en", "de") and corpus.place(4) == "a.po, line 16"
    assert direction_of_documents([Path("a.po")]) == ("en", "de")


def test_a_documents_sides_are_swapped_for_the_other_direction():
    [corpus] = read(write("a.po", CATALOGUE), languages=("de", "en"))
    assert usable(corpus)[0] == ("Datei öffnen", "Open the file") and corpus.languages == ("de", "en")


def test_a_document_chooses_the_columns_of_a_table_beside_it():
    table = write("a.tsv", "de\ten\nGuten Morgen\tGood morning\n")
    assert pairs_in(table, write("a.po", CATALOGUE))[-1] == ("Good morning", "Guten Morgen")


def test_message_keys_are_not_taken_as_source_texts():
    with pytest.raises(InputError, match="are keys"):
        read(write("a.po", 'msgid "menu.open"\nmsgstr "Öffnen"\n'))


@pytest.mark.parametrize("names", [("en.json", "de.json"), ("old.json", "new.json"), ("app_en.arb", "app_de.arb")])
def test_two_catalogues_are_paired_by_key(names):
    source = {"menu": {"open": "Open", "ok": "OK", "as": "Save as"}, "quit": "Quit", "new": "New", "x": ["Mix", "Bake"]}
    target = {"quit": "Beenden", "menu": {"ok": "OK", "as": "Save as", "open": "Öffnen"}, "x": ["Backen"]}
    [corpus] = read(*map(write_json, names, [source, target]))
    assert usable(corpus) == [("Open", "Öffnen"), ("OK", "OK"), ("Quit", "Beenden")]
    assert list(corpus.problems.values()) == ["no translation"] * 4 + ["no source"]


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [0, 2, 1, 3]])
def test_files_alternate_or_all_sources_come_first(order):
    texts = {"en/a": "Open", "de/a": "Öffnen", "en/b": "Quit", "de/b": "Beenden"}
    paths = [write_json(f"{name}.json", {"title": {"message": text}}) for name, text in texts.items()]
    corpora = read(*(paths[index] for index in order))
    assert list(map(usable, corpora)) == [[("Open", "Öffnen")], [("Quit", "Beenden")]]
    assert all(corpus.languages == ("en", "de") for corpus in corpora)


def test_unrelated_catalogues_and_a_single_one_are_errors():
    with pytest.raises(InputError, match="only 0 under the same key"):
        read(write_json("en.json", {"a": "Open"}), write_json("de.json", {"b": "Beenden"}))
    with pytest.raises(InputError, match="has no partner"):
        read(write_json("app_en.arb", {"a": "Open"}))


SENTENCES = [(f"Satz Nummer {number}", f"Sentence number {number}") for number in range(10)]


@pytest.mark.parametrize(
    "table",
    [
        [{"de": de, "en": en} for de, en in SENTENCES],
        {"data": [{"de": de, "en": en} for de, en in SENTENCES]},
        {"de": [de for de, _ in SENTENCES], "en": [en for _, en in SENTENCES]},
        {str(number): {"de": de, "en": en} for number, (de, en) in enumerate(SENTENCES)},
    ],
)
def test_two_tables_in_json_stay_tables(table):
    for names in (["a.json", "b.json"], ["a.de-en.json", "b.en-de.json"]):
        assert pairs_in(*(write_json(name, table) for name in names)) == SENTENCES * 2


def test_two_dictionaries_of_translations_stay_tables():
    others = [(de + "!", en + "!") for de, en in SENTENCES]
    assert pairs_in(write_json("a.json", dict(SENTENCES)), write_json("b.json", dict(others))) == SENTENCES + others


@pytest.mark.parametrize(
    "first, second, languages",
    [
        ("a.en.md", "a.de.md.gz", ["en", "de"]),
        ("README.md", "README.zh-CN.md", [None, "zh"]),
        ("app_en.arb", "app_zh_Hant_TW.arb", ["en", "zh"]),
        ("en-us.json", "pt-br.json", ["en", "pt"]),
        ("it/docs/en/guide/use-it.md", "it/docs/pt_BR/guide/use-it.md", ["en", "pt"]),
        ("res/values/strings.xml", "res/values-zh-rCN/strings.xml", [None, "zh"]),
        ("values-night/strings.xml", "values-b+sr+Latn/strings.xml", [None, "sr"]),
    ],
)
def test_languages_come_from_names_and_folders(first, second, languages):
    assert languages_of_documents([Path(first), Path(second)]) == languages


def test_android_resources_are_paired_by_name():
    paths = []
    for folder, names in {"values": {"a": "Open the file", "b": "Quit"}, "values-zh-rCN": {"b": "退出"}}.items():
        strings = "".join(f'<string name="{name}">{text}</string>' for name, text in names.items())
        Path(folder).mkdir()
        paths.append(write(f"{folder}/strings.xml", f"<resources>{strings}</resources>"))
    [corpus] = read(*paths)
    assert usable(corpus) == [("Quit", "退出")] and corpus.languages == ("en", "zh")


@pytest.mark.parametrize("suffix, form", [("md", "{}\n\n"), ("html", "<p>{}</p>\n")])
def test_other_documents_must_have_the_same_structure(suffix, form):
    def document(language, texts):
        return write(f"a.{language}.{suffix}", "".join(map(form.format, texts)))

    source = document("de", [de for de, _ in SENTENCES])
    targets = [en for _, en in SENTENCES]
    [corpus] = read(source, document("en", targets))
    assert usable(corpus) == SENTENCES and corpus.languages == ("de", "en")
    with pytest.raises(InputError, match="10 and 9 texts, and differ in structure"):
        read(source, document("en", targets[1:]))


def test_a_shift_between_documents_of_equal_structure_is_an_error():
    lengths = random.Random(0).choices(range(1, 40), k=60)
    source = write("a.en.md", "".join("word " * length + "\n\n" for length in lengths[1:]))
    target = write("a.de.md", "".join("Wort " * length + "\n\n" for length in lengths[:-1]))
    with pytest.raises(InputError, match="shifted"):
        read(source, target)


def test_subtitles_are_paired_by_their_times():
    def subtitles(name, texts):
        cues = (f"{time}\n00:00:0{time},000 --> 00:00:0{time},900\n{text}\n\n" for time, text in texts.items())
        return write(name, "".join(cues))

    source = subtitles("a.en.srt", {1: "Hello.", 2: "Wait!", 3: "Goodbye."})
    [corpus] = read(source, subtitles("a.de.srt", {1: "Hallo.", 3: "Tschüss."}))
    assert usable(corpus) == [("Hello.", "Hallo."), ("Goodbye.", "Tschüss.")]


@pytest.mark.parametrize(
    ("suffix", "frame", "first", "second"),
    [
        ("xml", '<resources><string name="s">{}</string></resources>', "<b>{}</b>", "<i>{}</i>"),
        ("html", "<p>{}</p>", '<a href="/a" class="{0}">{0}</a>', '<a href="/b" class="{0}">{0}</a>'),
        ("md", "{}", "[{}](/a)", "[{}](/b)"),
        ("srt", "00:00:01,000 --> 00:00:02,000\n{}\n", "<b>{}</b>", "<i>{}</i>"),
    ],
)
def test_tags_that_a_translator_reordered_keep_their_numbers(suffix, frame, first, second):
    source = write(f"a.en.{suffix}", frame.format(f"A {first.format('black')} {second.format('cat')} ran"))
    target = write(f"a.fr.{suffix}", frame.format(f"Un {second.format('chat')} {first.format('noir')} court"))
    assert pairs_in(source, target) == [("A <g1>black</g1> <g2>cat</g2> ran", "Un <g2>chat</g2> <g1>noir</g1> court")]
