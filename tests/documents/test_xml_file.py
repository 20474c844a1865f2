import pytest

from tests.support.xml_documents import parse
from zhuyi import InputError
from zhuyi.documents.android import AndroidDocument
from zhuyi.documents.xliff import XliffDocument
from zhuyi.documents.xml_file import XmlFile


def xml_file(text):
    return XmlFile(text, lambda line, problem: InputError(f"line {line}: {problem}"))


def test_edits_leave_all_else_as_it_was():
    xml = xml_file("\ufeff<a>\r\n <!-- 注 <b> -->\r\n <b x = 'é>' y=\"1\" />\r\n <c>😀<![CDATA[</c>]]></c >\r\n</a>")
    b, c = xml.root
    edits = [*xml.set_attributes(b, {"y": None, "z": '"'}), xml.set_content(b, "B"), xml.insert_after(c, "<d/>")]
    expected = xml.text.replace('y="1" />', 'z="&quot;" >B</b>').replace("</c >", "</c >\r\n <d/>")
    assert xml.edited(edits) == expected
    assert (xml.content(c), xml.places[c].line) == ("😀<![CDATA[</c>]]>", 4)


def test_the_declaration_names_the_encoding_that_is_written():
    written = xml_file("<?xml version='1.0' encoding='UTF-16'?><a>é</a>").encoded([])
    assert written == "<?xml version='1.0' encoding='UTF-8'?><a>é</a>".encode()


@pytest.mark.parametrize(
    "text, message",
    [
        ("<a>\n<b>\n</a>", "line 3: .*mismatched tag"),
        ("<a>\n&nbsp;</a>", "line 2: .*undefined entity"),
        ('<!DOCTYPE a [\n<!ENTITY x "y">]><a>&x;</a>', "line 2: .*entity x"),
        ('<!DOCTYPE a [<!ENTITY x SYSTEM "secret.txt">]><a>&x;</a>', "entity x"),
        ('<!DOCTYPE a SYSTEM "a.dtd"><a>&x;</a>', "entity x"),
        ("<a>" * 5000, "nested"),
    ],
)
def test_bad_xml_is_refused_with_its_line(text, message):
    with pytest.raises(InputError, match=message):
        xml_file(text)


@pytest.mark.parametrize(
    "format, root, message",
    [
        (AndroidDocument, "project", "only Android's"),
        (AndroidDocument, "xliff", "--format xliff"),
        (XliffDocument, "tmx", "not XLIFF"),
    ],
)
def test_other_xml_is_refused(format, root, message):
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        parse(format, f"\n<{root}/>")
