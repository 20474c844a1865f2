from hypothesis import given
from hypothesis import strategies as st

from zhuyi.documents.inline import Code, CodeKind, InlineText
from zhuyi.text.kinds import Role
from zhuyi.text.protected import find_protected


def example():
    text = InlineText()
    text.add_text("Press ")
    text.add_code(CodeKind.OPEN, "[b]")
    text.add_text("the ")
    text.add_code(CodeKind.OPEN, "[i]")
    text.add_text("red")
    text.add_code(CodeKind.CLOSE, "[/i]")
    text.add_code(CodeKind.CLOSE, "[/b]")
    text.add_text(" key ")
    text.add_code(CodeKind.WORD, "[key]")
    text.add_text(" now")
    text.add_code(CodeKind.MARK, "[note]")
    text.add_code(CodeKind.BREAK, "[br]")
    return text


def written(pieces):
    return "".join(piece.native if isinstance(piece, Code) else piece for piece in pieces)


def test_the_pipeline_gives_each_tag_the_role_of_its_code():
    roles = [item.role for item in find_protected(example().source, "en")]
    assert roles == [Role.OPEN, Role.OPEN, Role.CLOSE, Role.CLOSE, Role.WORD, Role.MARK, Role.BREAK]


def test_codes_follow_their_tags():
    translation = '{x3}: <g1>die <g2>rote</g2></g1> Taste<x4/><br n="5"/>'
    assert written(example().split(translation)) == "[key]: [b]die [i]rote[/i][/b] Taste[note][br]"


def test_text_that_looks_like_a_tag_stays_text():
    text = InlineText()
    text.add_text("Write <g")
    text.add_text("1> for ")
    text.add_code(CodeKind.OPEN, "[b]")
    text.add_text("bold")
    text.add_code(CodeKind.CLOSE, "[/b]")
    assert written(text.split(text.source)) == "Write <g1> for [b]bold[/b]"


@given(st.lists(st.sampled_from(["<g1>", "</g1>", "<g2>", "</g2>", "{x3}", "<x4/>", "<g9>", "word"]), max_size=12))
def test_any_translation_gives_each_code_once_and_nested_pairs(parts):
    pieces = example().split("".join(parts))
    codes = [piece for piece in pieces if isinstance(piece, Code)]
    assert sorted(code.native for code in codes) == sorted(["[b]", "[/b]", "[i]", "[/i]", "[key]", "[note]", "[br]"])
    assert "".join(piece for piece in pieces if isinstance(piece, str)) == "word" * parts.count("word")
    open_pairs = []
    for code in codes:
        if code.kind is CodeKind.OPEN:
            open_pairs.append(code.number)
        elif code.kind is CodeKind.CLOSE:
            assert open_pairs.pop() == code.number
