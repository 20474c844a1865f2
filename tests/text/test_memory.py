import pytest

from zhuyi.text.memory import Entry, Match, TranslationMemory, is_translation_of_other_source


def memory_of(*pairs, languages=("en", "de")):
    return TranslationMemory([[Entry(*pair) for pair in pairs]], languages)


def test_an_exact_match_comes_back_as_it_is_with_the_space_of_the_input():
    memory = memory_of(("Open file", "Datei  öffnen "), ("Two\nlines", "Zwei\nZeilen"))
    assert memory.translation("Open file") == "Datei  öffnen "
    assert memory.translation("  Open file\n") == "  Datei  öffnen\n"
    assert memory.translation("Two\nlines") == "Zwei\nZeilen"
    assert memory.translation("open file") is memory.translation("Open files") is memory.translation("") is None


def test_the_first_file_wins_and_within_it_the_commonest_and_then_the_last_translation():
    first = [("Open", "Öffnen"), ("Open", "Öffnen"), ("Open", "Offen"), ("Save", "Sichern"), ("Save", "Speichern")]
    files = [[*first, ("Quit", " ")], [("Open", "Auf"), ("Quit", "Beenden")]]
    memory = TranslationMemory([[Entry(*pair) for pair in pairs] for pairs in files], ("en", "de"))
    assert [memory.translation(text) for text in ("Open", "Save", "Quit")] == ["Öffnen", "Speichern", "Beenden"]


@pytest.mark.parametrize(
    ("source", "target", "text", "expected"),
    [
        ("Page 3 of 7", "Von 7 Seite 3", "Page 12 of 40", "Von 40 Seite 12"),
        ("It is 2.5 m long", "Es ist 2,5 m lang", "It is 1,300.75 m long", "Es ist 1.300,75 m lang"),
        ("Hello {name}", "Hallo {name}", "Hello %(user)s", "Hallo %(user)s"),
        ("Copy %s to %s", "%s nach %s kopieren", "Copy %d to %ls", "%d nach %ls kopieren"),
        ("Step 1: Install", "Schritt 1: Installieren", "Step 2: Install", "Schritt 2: Installieren"),
        ("Open <x1/> now", "<x1/> jetzt öffnen", "Open {x1} now", "{x1} jetzt öffnen"),
        ("{a} in {b}", "In {b}: {a}", "{x} in {y}", "In {y}: {x}"),
        ("Press <b>Go</b>", "<b>Los</b> drücken", "Press <g1>Go</g1>", "<g1>Los</g1> drücken"),
        ("%s of %s, 5 left", "%2$s: %1$s, noch 5", "%s of %s, 9 left", "%2$s: %1$s, noch 9"),
    ],
)
def test_new_numbers_and_placeholders_take_the_places_of_the_old(source, target, text, expected):
    assert memory_of((source, target)).translation(text) == expected


@pytest.mark.parametrize(
    ("source", "target", "text", "language"),
    [
        ("Page 2 of 2", "Seite 2 von 2", "Page 3 of 9", "de"),  # Which is which?
        ("Wait 2 days", "Zwei Tage warten", "Wait 3 days", "de"),
        ("2 files", "2 файла", "5 files", "ru"),
        ("Files: 1", "1 Datei", "Files: 4", "de"),
        ("5 files", "5 Dateien", "%d files", "de"),
        ("{a} in {b}", "In {b}: {a}", "%s in %d", "de"),  # The arguments would change places.
        ("About 3 million", "约 300 万", "About 4 million", "zh"),
        ("Turn 3 on", "3 einschalten", "Turn 4 off", "de"),
    ],
)
def test_no_substitution_is_made_that_could_be_wrong(source, target, text, language):
    assert memory_of((source, target), languages=("en", language)).translation(text) is None


def test_a_key_decides_between_several_translations():
    memory = memory_of(("Open", "Öffnen", "verb|Open"), ("Open", "Offen", "state|Open"), ("Save", "Sichern", "a"))
    assert memory.exact_match("Open", "verb|Open") == ("Öffnen", False)
    assert memory.exact_match("Open", "Open") == ("Offen", True)
    assert memory.exact_match("Save", "b") == ("Sichern", False)


def test_composed_and_decomposed_accents_match():
    assert memory_of(("Caf\xe9 3", "A 3")).translation("Cafe\u0301 4") == "A 4"
    assert memory_of(("Cafe\u0301", "A")).translation("Caf\xe9") == "A"


def test_near_matches_come_by_similarity():
    others = [(f"The file of {name} is open", "…") for name in map(chr, range(0x430, 0x460))]
    memory = memory_of(*others, ("Cannot open the _file", "A"), ("Cannot open the folder", "B"), ("Quit", "C"))
    first, second = memory.near_matches("cannot open the file", 2)
    assert (first.target, first.similarity, second.target) == ("A", 1, "B")
    assert memory.near_matches("Something else entirely", 3) == memory.near_matches("…", 3) == []


def test_near_matches_are_found_in_a_script_without_spaces():
    memory = memory_of(("无法打开该文件", "A"), ("保存所有更改", "B"), languages=("zh", "en"))
    assert [match.target for match in memory.near_matches("无法打开这个文件夹", 3)] == ["A"]


def test_an_output_is_known_as_the_translation_of_another_source():
    matches = [Match("Enable %s", "%s aktivieren", 0.8)]
    assert is_translation_of_other_source("Disable {x}", "{x} aktivieren", matches)
    assert not is_translation_of_other_source("Disable {x}", "{x} deaktivieren", matches)
    assert not is_translation_of_other_source("ENABLE %s", "%s AKTIVIEREN", matches)
