"""Reading a glossary from tables and termbases."""

from pathlib import Path

import pytest

from zhuyi.config.limits import Limits
from zhuyi.data.glossary import read_glossary
from zhuyi.errors import InputError
from zhuyi.text.spans import Span

TEXT = "Acme output folder directory"
EXPECTED = {"Acme": (), "output": ("Ausgabe",), "folder": ("Ordner", "Mappe")}
TBX_2 = """<?xml version="1.0"?><!DOCTYPE martif SYSTEM "TBXcoreStructV02.dtd">
<martif type="TBX" xml:lang="en"><text><body>
<termEntry><langSet xml:lang="de-DE">
<tig><term>Katalog</term><termNote type="administrativeStatus">deprecatedTerm-admn-sts</termNote></tig>
<tig><term>Mappe</term><termNote type="administrativeStatus">admittedTerm-admn-sts</termNote></tig>
<ntig><termGrp><term>Ordner</term><termNote type="normativeAuthorization">preferredTerm</termNote></termGrp></ntig>
</langSet><langSet xml:lang="en-US"><tig><term>folder</term></tig>
<tig><term><hi>direct</hi>ory</term><termNote type="administrativeStatus">deprecatedTerm-admn-sts</termNote></tig>
</langSet></termEntry>
<termEntry><langSet xml:lang="en"><tig><term>output</term></tig></langSet>
<langSet xml:lang="fr"><tig><term>sortie</term></tig></langSet></termEntry>
</body></text></martif>"""
TBX_3 = """<tbx style="dct" xml:lang="en" xmlns="urn:iso:std:iso:30042:ed-2" xmlns:min="http://www.tbxinfo.net/ns/min">
<text><body><conceptEntry id="1">
<langSec xml:lang="en"><termSec><term>folder</term></termSec><termSec><term>directory</term></termSec></langSec>
<langSec xml:lang="de"><termSec><term>Mappe</term></termSec>
<termSec><term>Katalog</term><min:administrativeStatus>supersededTerm-admn-sts</min:administrativeStatus></termSec>
<termSec><term>Ordner</term><min:administrativeStatus>preferredTerm-admn-sts</min:administrativeStatus></termSec>
</langSec></conceptEntry></body></text></tbx>"""


def read(name, content=None, languages=("en", "de")):
    if content is not None:
        Path(name).write_text(content, encoding="utf-8")
    glossary = read_glossary([Path(name)], languages, Limits())
    return dict(term.entry for term in glossary.find(TEXT, Span(0, len(TEXT)), []))


@pytest.mark.parametrize(
    "name, content",
    [
        ("a.csv", "output,Ausgabe\nfolder,Ordner\nfolder,Mappe\nAcme,\n"),
        ("a.csv", "Acme\noutput,Ausgabe,a note\nfolder,Ordner|Mappe,\n"),
        ("a.csv", "1,Acme,\n2,output,Ausgabe\n3,folder,Ordner; Mappe\n"),
        ("a.csv", "\ufeffOur terms\r\n\r\nID;German;English\r\n1;;Acme\r\n2;Ausgabe;output\r\n3;Ordner|Mappe;folder"),
        ("a.csv", "Term,Note,Translation\nAcme,a name,\noutput,,Ausgabe\nfolder,,Ordner|Mappe\n"),
        ("a.csv", "source,de,status\nAcme\noutput,Ausgabe\nfolder,Katalog,forbidden\nfolder,Ordner|Mappe,approved\n"),
        ("a.tsv", "fr\ten\tde\n\tAcme\nsortie\toutput\tAusgabe\n\tfolder\tOrdner|Mappe\nrépertoire\tdirectory\n"),
        ("a.txt", "Source term\tTarget term\nAcme\noutput\tAusgabe\nfolder\tOrdner|Mappe\n"),
    ],
)
def test_tables_of_many_shapes_give_the_same_terms(name, content):
    assert read(name, content) == EXPECTED


def test_excel():
    openpyxl = pytest.importorskip("openpyxl")
    workbook = openpyxl.Workbook()
    for row in [("de", "en"), (None, "Acme"), ("Ausgabe", "output"), ("Ordner|Mappe", "folder")]:
        workbook.active.append(row)
    workbook.save("a.xlsx")
    assert read("a.xlsx") == EXPECTED


@pytest.mark.parametrize("content", ["Acme", "term\nAcme", "source,target\nAcme,", "ID,Term,Definition\n1,Acme,a name"])
def test_a_list_has_terms_that_are_not_to_be_translated(content):
    assert read("a.csv", content) == {"Acme": ()}


@pytest.mark.parametrize("content, languages", [(TBX_2, ("en", "de")), (TBX_3, ("en", "de")), (TBX_3, (None, None))])
def test_a_termbase_gives_preferred_targets_first_and_no_deprecated_one(content, languages):
    assert read("a.tbx", content, languages) == dict.fromkeys(["folder", "directory"], ("Ordner", "Mappe"))


def test_a_changed_file_is_read_again():
    assert read("a.csv", "output,Ausgabe") != read("a.csv", "output,Ergebnis")


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.csv", "en,fr\nfolder,dossier\n", "has en, fr, but this is en→de"),
        ("a.csv", "source,fr\nfolder,dossier\n", "are in fr, not in de"),
        ("a.csv", "en,de\n", "has no terms"),
        ("a.csv", "en,de\nfile,Datei\ncut, copy,kopieren\nfolder,Ordner\n", "line 3 has more cells"),
        ("a.csv", f"file,{'Datei ' * 50}\n", "line 1 has a term of over"),
        ("a.tbx", "<tbx>\n<text></tbx>", "line 2"),
        ("a.tbx", "<tbx/>", "has no terms"),
        ("missing.csv", None, "missing.csv"),
    ],
)
def test_a_bad_glossary_is_an_error(name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)
