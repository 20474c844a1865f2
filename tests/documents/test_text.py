import pytest

from tests.support.markup import sources, translate

LONG = "This line is long enough to have been wrapped by"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{LONG}\nEmacs or by\nvi.\n\nNext.", [f"{LONG} Emacs or by vi.", "Next."]),
        (f"    {LONG}\r\nhand.", [f"{LONG} hand."]),
        (f"- {LONG}\n  hand\n- Two\n  1. Three", [f"{LONG} hand", "Two", "Three"]),
        (f"> {LONG}\n> hand.\nThanks", [f"{LONG} hand.", "Thanks"]),
        ("Ann Lee\nMain Street\nLondon\n\napples\npears", ["Ann Lee", "Main Street", "London", "apples", "pears"]),
        ("Title\n=====\nSome text\n\n$ make all\n\n* * *\n42", ["Title", "Some text"]),
        (
            "Name     Size of the file in bytes, or more\nnotes    small",
            ["Name     Size of the file in bytes, or more", "notes    small"],
        ),
        (
            "这是一段很长很长的文字，它在行末被硬换行了，所以\n要连起来。",
            ["这是一段很长很长的文字，它在行末被硬换行了，所以要连起来。"],
        ),
    ],
)
def test_units(text, expected):
    assert sources("text", text) == expected


def test_a_list_item_is_wrapped_again_under_its_text():
    result = translate("text", f" 1. {LONG}\r\n    hand.\r\n", "Wort " * 9 + "Wort - und\n\nmehr")
    assert result == " 1. " + "Wort " * 8 + "Wort\r\n    Wort - und mehr\r\n"


def test_chinese_is_wrapped_by_its_width_and_no_line_starts_with_punctuation():
    translation = "我们今天去公园，" * 10
    lines = translate("text", f"{LONG}\nhand.", translation).split("\n")
    assert "".join(lines) == translation
    assert all(2 * len(line) <= len(LONG) and line[0] != "，" for line in lines)


def test_rules_fit_their_heading():
    assert (
        translate("text", "=====\nTitle\n=====\n\nUse\n---\n", "标题", "Gebrauch")
        == "====\n标题\n====\n\nGebrauch\n--------\n"
    )


def test_a_file_that_is_not_wrapped_stays_so():
    assert translate("text", "One.\n\nTwo.\n", "Wort " * 30, None) == "Wort " * 29 + "Wort\n\nTwo.\n"
