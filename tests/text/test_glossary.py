"""Finding a glossary's terms in a source, and their targets in a translation."""

import pytest

from zhuyi.text.glossary import Entry, Glossary, Term
from zhuyi.text.protected import find_protected
from zhuyi.text.spans import Span
from zhuyi.text.terms import spelling, used_targets


def entries(*rows):
    return [Entry(source, tuple(targets)) for source, *targets in (row.split("=") for row in rows)]


def find(text, *rows, language="en"):
    return Glossary([entries(*rows)], language).find(text, Span(0, len(text)), find_protected(text, language))


@pytest.mark.parametrize(
    "text, sources, expected",
    [
        ("A cat, no category or bobcat; the cat's toy", ["cat"], ["cat", "cat"]),
        ("the file system check", ["file", "file system", "system check"], ["file", "system check"]),
        ("a file\u00a0 system", ["file", "file system"], ["file\u00a0 system"]),
        ("File, FILE and file", ["file"], ["File", "FILE", "file"]),
        ("It is IT, isn't it", ["IT", "x"], ["IT"]),
        ("Windows has windows", ["Windows", "x"], ["Windows"]),
        ("an e-mail can't be PDF-mail", ["mail", "can"], ["mail"]),
        ("cafe\u0301 l’eau", ["café", "l'eau"], ["cafe\u0301", "l’eau"]),
        ("`file` {file} file.txt https://a.org/file <a title='file'>", ["file"], []),
        ("<b>file</b> system", ["file", "file system"], ["file"]),
        ("an MP3 player in C++ on WiFi", ["MP3 player", "C++", "WiFi"], ["MP3 player", "C++", "WiFi"]),
        ("打开文件夹中的文件和Git仓库", ["文件", "文件夹", "Git"], ["文件夹", "文件", "Git"]),
        ("プロファイルのファイルを開く", ["ファイル"], ["ファイル"]),
        ("파일을 여세요", ["파일"], ["파일"]),
    ],
)
def test_terms_are_whole_words_and_the_longest_wins(text, sources, expected):
    assert [term.text for term in find(text, *(f"{source}=y" for source in sources))] == expected


def test_capitals_mark_no_name_in_a_file_that_gives_each_term_one():
    invoice, apple = find("an invoice, an apple and Apple", "Invoice=Facture", "Apple")
    assert (spelling(invoice, "fr"), spelling(invoice, "de"), apple.text) == ("facture", "Facture", "Apple")
    assert not find("wir essen", "Essen=food", language="de")


def test_the_entry_in_the_texts_own_case_is_preferred():
    terms = find("Turkey has turkey, TURKEY", "turkey=Pute", "Turkey=Türkei")
    assert [spelling(term, "de") for term in terms] == ["Türkei", "Pute", "PUTE"]


def test_rows_add_targets_and_the_first_file_decides():
    glossary = Glossary([entries("folder=Ordner", "folder=Mappe"), entries("folder=Verzeichnis")], "en")
    assert [term.targets for term in glossary.find("folder", Span(0, 6), [])] == [("Ordner", "Mappe")]


@pytest.mark.parametrize(
    "target, language, output, is_used",
    [
        ("Ordner", "de", "in den Ordnern", True),
        ("Ordner", "de", "der Unterordner", True),
        ("Handel", "de", "ein Handelsabkommen", True),
        ("Ausgabe", "de", "die Audioausgabekanäle", True),
        ("Rat", "de", "die Ratte", False),
        ("freier Handel", "de", "des freien Handels", True),
        ("löschen", "de", "Löschen Sie", True),
        ("E-Mail", "de", "eine Email", False),
        ("iPhone", "de", "das Iphone", False),
        ("папка", "ru", "в папку", True),
        ("port", "en", "an important portfolio", False),
        ("文件夹", "zh", "打开文件夹中的", True),
        ("Git", "zh", "用Git提交", True),
    ],
)
def test_a_target_may_be_inflected_or_in_a_compound(target, language, output, is_used):
    term = Term(Span(0, 1), "x", Entry("x", (target,)))
    assert used_targets([term], output, language) == [target if is_used else None]


def test_each_occurrence_needs_a_target_of_its_own():
    terms = find("file, file system, file, Apple", "file=Datei=Akte", "file system=Dateisystem", "Apple")
    assert used_targets(terms, "Dateisystem, Datei, apple", "de") == ["Datei", "Dateisystem", None, None]
    assert used_targets(terms, "Akte, Dateisystem, Datei, Apples", "de") == ["Datei", "Dateisystem", "Akte", "Apple"]
