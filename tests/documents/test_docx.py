import io
import re
import shutil
import subprocess
import zipfile
from collections import Counter
from xml.etree import ElementTree

import pytest
from hypothesis import given

from tests.support import need
from tests.support.xml_documents import hostile_translations, parse, shout, sources, translate
from zhuyi import InputError
from zhuyi.documents.docx import DocxDocument
from zhuyi.documents.inline import retag

NAMESPACES = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main" xmlns:mc="urn:mc" xmlns:m="urn:m"'
BOLD = "<w:b/>"
NOTE = '<w:r><w:footnoteReference w:id="1"/></w:r>'


def run(text, properties=""):
    properties = properties and f"<w:rPr>{properties}</w:rPr>"
    return f'<w:r>{properties}<w:t xml:space="preserve">{text}</w:t></w:r>'


def field_mark(kind):
    return f'<w:r><w:fldChar w:fldCharType="{kind}"/></w:r>'


def field_start(instruction):
    return f"{field_mark('begin')}<w:r><w:instrText>{instruction}</w:instrText></w:r>{field_mark('separate')}"


def field(instruction, result):
    return field_start(instruction) + result + field_mark("end")


def relationships(**targets):
    links = "".join(f'<Relationship Type="http://x/{kind}" Target="{target}"/>' for kind, target in targets.items())
    return f"<Relationships>{links}</Relationships>"


def docx(paragraph, method=zipfile.ZIP_DEFLATED, **other_parts):
    parts = {
        "_rels/.rels": relationships(officeDocument="/word/document.xml"),
        "word/_rels/document.xml.rels": relationships(**{kind: f"{kind}.xml" for kind in other_parts}),
        "word/document.xml": f"<w:document {NAMESPACES}><w:body><w:p>{paragraph}</w:p></w:body></w:document>",
    }
    parts |= {f"word/{kind}.xml": f"<w:x {NAMESPACES}><w:p>{text}</w:p></w:x>" for kind, text in other_parts.items()}
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w", method) as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return output.getvalue()


def parts_of(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def paragraph_of(content):
    return re.search("<w:p>(.*)</w:p>", parts_of(content)["word/document.xml"].decode(), re.DOTALL)[1]


def read(content, language=None, **limits):
    return parse(DocxDocument, content, language, **limits)


@pytest.mark.parametrize(
    "paragraph, source",
    [
        (run("it is ") + run("big", BOLD) + run(" now"), "it is <g1>big</g1> now"),
        (run("it", BOLD) + NOTE + run(" is", BOLD) + NOTE, "it<x1/> is"),
        (run("go ") + f'<w:hyperlink w:anchor="a">{run("home", BOLD)}</w:hyperlink>', "go <g1>home</g1>"),
        (f"<w:sdt><w:sdtPr/><w:sdtContent>{run('name')}</w:sdtContent></w:sdt>", "name"),
        (run("page ") + field("PAGE", run("4")) + run(" of ") + field("REF a", run("X")), "page {x1} of {x2}"),
        (run("go ") + field("HYPERLINK 'X'", run("home")), "go <g1>home</g1>"),
        (field_start("TOC") + run("one") + "<w:r><w:tab/></w:r>" + field("PAGEREF A", run("4")), 'one<br n="1"/>{x2}'),
        (
            run("it ") + f"<w:del><w:r><w:delText>X</w:delText></w:r></w:del><w:ins>{run('is')}</w:ins>",
            "it <x1/><g2>is</g2>",
        ),
        (
            '<w:commentRangeStart w:id="0"/>' + run("it") + '<w:commentRangeEnd w:id="0"/>' + run(" is"),
            "<g1>it</g1> is",
        ),
        (run("let ") + "<m:oMath><m:r><m:t>X</m:t></m:r></m:oMath>" + run("X", "<w:vanish/>"), "let {x1}"),
    ],
)
def test_a_paragraph_is_one_text_and_keeps_its_markup(paragraph, source):
    document = read(docx(paragraph))
    assert sources(document) == [source]
    assert paragraph_of(translate(document)) == re.sub(">[a-z ]+<", lambda text: text[0].upper(), paragraph)


def test_runs_that_look_alike_are_merged():
    paragraph = (
        '<w:r w:rsidR="1"><w:t>Tr</w:t></w:r><w:proofErr w:type="spellStart"/>'
        + run("ans", '<w:rFonts w:hint="eastAsia"/><w:noProof/><w:lang w:val="en-GB"/>')
        + '<w:r w:rsidR="2"><w:lastRenderedPageBreak/><w:t>late</w:t></w:r>'
        + run(" ", BOLD)
        + run("it")
    )
    assert paragraph_of(translate(read(docx(paragraph)))) == run("TRANSLATE IT")


def test_a_bookmark_does_not_cut_a_word():
    bookmark = '<w:bookmarkStart w:id="0" w:name="_GoBack"/><w:bookmarkEnd w:id="0"/>'
    document = read(docx(run("the fi") + bookmark + run("l") + run("e is")))
    assert paragraph_of(translate(document)) == run("THE FILE") + bookmark + run(" IS")


def test_formatting_follows_its_words():
    written = translate(read(docx(run("red", BOLD) + run(" wine"))), lambda _: "vin <g1>rouge</g1>")
    assert paragraph_of(written) == run("vin ") + run("rouge", BOLD)


def test_a_text_box_and_its_fallback_are_one_unit():
    def paragraph(before, inside, after):
        box = f"<w:txbxContent><w:p>{run(inside)}</w:p></w:txbxContent>"
        both = (
            f"<mc:AlternateContent><mc:Choice>{box}</mc:Choice><mc:Fallback>{box}</mc:Fallback></mc:AlternateContent>"
        )
        return f"{run(before)}<w:r>{both}</w:r>{run(after)}"

    document = read(docx(paragraph("a", "b", " c")))
    assert sources(document) == ["a<x1/> c", "b"]
    assert paragraph_of(translate(document)) == paragraph("A", "B", " C")


def test_each_part_with_text_is_translated_and_the_others_stay():
    kinds = ["comments", "endnotes", "footer", "footnotes", "header"]
    content = docx(run("12"), **{kind: run(kind) for kind in [*kinds, "styles"]})
    assert sources(read(content)) == kinds
    before, after = parts_of(content), parts_of(translate(read(content)))
    assert list(before) == list(after)
    assert [name for name in before if before[name] != after[name]] == [f"word/{kind}.xml" for kind in kinds]


@pytest.mark.parametrize(
    "language, before, after",
    [
        ("de", "", '<w:lang w:val="de-DE"/>'),
        ("pt_PT", f'{BOLD}<w:lang w:val="en"/>', f'{BOLD}<w:lang w:val="pt-PT"/>'),
        ("zh-Hant", f"{BOLD}<w:specVanish/>", f'{BOLD}<w:lang w:eastAsia="zh-TW"/><w:specVanish/>'),
    ],
)
def test_a_translated_run_is_marked_with_its_language(language, before, after):
    assert paragraph_of(translate(read(docx(run("a", before)), language))) == run("A", after)


@given(hostile_translations)
def test_any_translation_stays_text_and_breaks_no_field(translation):
    paragraph = run("a ") + field("HYPERLINK x", run("b")) + field("PAGE", run("4")) + NOTE + run("c")
    written = translate(read(docx(paragraph)), lambda _: translation)
    root = ElementTree.fromstring(parts_of(written)["word/document.xml"])
    counts = Counter(element.tag.partition("}")[2] for element in root.iter())
    assert (counts["p"], counts["b"], counts["footnoteReference"]) == (1, 0, 1)
    kinds = "".join(re.findall('fldCharType="(.)', paragraph_of(written)))
    assert kinds in ("bsebse", "bsbsee")


@pytest.mark.parametrize(
    "content, message",
    [
        (b"Plain text", "not a whole Word file"),
        (docx(run("a"))[:-30], "not a whole Word file"),
        (b"\xd0\xcf\x11\xe0", "password"),
        (docx(run("a")).replace(b"_rels/.rels", b"other/other"), "not a Word file"),
        (docx(run("a"), zipfile.ZIP_BZIP2), "compressed in a way"),
        (docx("\n<w:r>"), "word/document.xml, line 2: .*malformed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_refused(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_an_archive_past_the_limit_is_refused_before_it_is_unpacked(monkeypatch):
    content = docx(run("a" * 100_000))
    monkeypatch.delattr(zipfile.ZipFile, "open")
    with pytest.raises(InputError, match="file_bytes=50,000"):
        read(content, file_bytes=50_000)


def test_real_files(shared_data):
    for path in sorted(shared_data.glob("documents/docx/*.docx")):
        document = read(path.read_bytes(), "de")
        assert translate(document, str) == path.read_bytes()
        assert sources(read(translate(document))) == list(map(shout, sources(document)))


def test_libreoffice_opens_a_translation(shared_data, tmp_path):
    need(shutil.which("soffice"), "LibreOffice is not installed")
    source = shared_data / "documents/docx/matecat_small.docx"
    (tmp_path / "a.docx").write_bytes(translate(read(source.read_bytes(), "de")))
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    subprocess.run(["soffice", profile, "--headless", "--convert-to", "txt", "a.docx"], cwd=tmp_path, check=True)
    assert "TOLSA (FINNISH) OR TOLLS" in (tmp_path / "a.txt").read_text(encoding="utf-8")


def test_a_format_is_found_in_a_translation_wherever_it_has_moved():
    italic = "<w:i/>"
    source = run("The very ") + run("red", BOLD) + run(" and ") + run("big", italic) + run(" one")
    target = run("Die ganz ") + run("große", italic + '<w:sz w:val="9"/>') + run(" und ") + run("rote", BOLD)
    first, second = (read(docx(runs)).units[0] for runs in (source, target))
    assert retag(second.source, second.codes, first.codes) == "Die ganz <g2>große</g2> und <g1>rote</g1>"
