import html

import pytest

from tests.support.markup import parse, translate
from zhuyi.documents.registry import format_of_suffix


def letters(text):
    return list(filter(str.isalpha, html.unescape(text)))


@pytest.mark.parametrize("folder", ["html", "markdown", "subtitles"])
def test_real_files_come_back_whole(shared_data, folder):
    for path in (shared_data / "documents" / folder).iterdir():
        text = path.read_bytes().decode()
        format = format_of_suffix(path.suffix)
        units = parse(format, text).units
        assert len({unit.key for unit in units}) == len(units) > 20
        assert translate(format, text, *(unit.source for unit in units), language="de") == text
        as_text = parse("text", text).units
        assert translate("text", text, *(unit.source for unit in as_text)) == text

        # A trailing space makes each passage be written anew.
        rewritten = translate(format, text, *(unit.source + " " for unit in units))
        assert letters(rewritten) == letters(text), path.name
