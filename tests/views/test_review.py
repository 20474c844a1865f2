"""Tests of the review page and its data. Those in Chromium also check for console errors and outside requests."""

import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from zhuyi.config.limits import Limits
from zhuyi.config.options import FileOptions
from zhuyi.data.corpus import read_corpora
from zhuyi.data.memory import read_memory
from zhuyi.documents.base import Unit
from zhuyi.views.review import review_data, review_page, word_differences

EDITOR = ".segment textarea"


def record(text, confidence=0.9, **more):
    return {"text": text, "confidence": confidence, "origin": "model", "flags": [], "faults": []} | more


def document(units, is_catalogue=False):
    return SimpleNamespace(units=units, is_catalogue=is_catalogue, is_bilingual=False)


def review(records_by_source, languages=("en", "de"), scope=""):
    units = [Unit(source, str(line), line) for line, source in enumerate(records_by_source, 1)]
    return review_data("messages.po", document(units), list(records_by_source.values()), languages, scope)


MENU = {
    "Open": record("Öffnen"),
    "Cannot copy %s to <b>%d</b> disks\n": record(
        "Kann %s nicht auf <b>%d</b> Platten kopieren\n",
        0.2,
        match={"source": "Cannot move %s to <b>%d</b> disks", "target": "Kann nicht verschieben", "similarity": 0.87},
        terms=[{"source": "disk", "target": "Datenträger", "used": False}],
    ),
    "Save": record("Speichern", 1, origin="memory"),
    "Close the window": record("Fenster Fenster", 0.4, faults=["doubled_word"]),
}


@pytest.fixture
def show(browser):
    """Opens pages in one profile, so that they share their storage, as a user's do."""
    errors, contexts = [], {}

    def show(data, name="review.html", locale="en-US", script=""):
        if locale not in contexts:
            contexts[locale] = browser.new_context(locale=locale)
        Path(name).write_text(review_page(data), encoding="utf-8")
        address = Path(name).absolute().as_uri()
        page = contexts[locale].new_page()
        page.add_init_script(script)
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", errors.append)
        page.on("request", lambda request: request.url == address or errors.append(request.url))
        page.goto(address)
        return page

    yield show
    for context in contexts.values():
        context.close()
    assert errors == []


def translations(page):
    return page.locator(EDITOR).evaluate_all("editors => editors.map(editor => editor.value)")


def saved(page):
    with page.expect_download() as download:
        page.keyboard.press("Control+s")
    download.value.save_as(download.value.suggested_filename)
    return Path(download.value.suggested_filename)


def pairs_in(path):
    [corpus] = read_corpora([path], FileOptions(), lambda _: None)
    assert not corpus.problems
    return list(zip(corpus.sources, corpus.targets, strict=True))


def test_equal_texts_are_reviewed_once_except_in_a_catalogue():
    units = [Unit("Open", "menu"), Unit("Close", "door"), Unit("Open", "status")]
    records = [record("Öffnen"), record("Zu"), record("Öffnen")]
    for is_catalogue, expected in [(False, [[0, 2], [1]]), (True, [[0], [1], [2]])]:
        data = review_data("a", document(units, is_catalogue), records, ("en", "de"))
        assert [segment["units"] for segment in data["segments"]] == expected


def test_doubts_come_first_and_earlier_drafts_are_shown_but_approved_translations_are_not():
    units = [Unit("a", "a"), Unit("b", "b", target="B"), Unit("c", "c", target="C", is_approved=False), Unit("d", "d")]
    records = [record("A", 0.6), None, None, record("D", 0.7, flags=["placed_by_guess"])]
    segments = review_data("a", document(units), records, ("en", "de"))["segments"]
    assert [(segment["text"], segment["origin"]) for segment in segments] == [
        ("D", "model"),
        ("C", "draft"),
        ("A", "model"),
    ]


def test_differences_are_whole_words_or_chinese_characters():
    assert word_differences("Do move it", "Do remove it\n") == [
        ("same", "Do"),
        ("del", " move"),
        ("ins", " remove"),
        ("same", " it"),
    ]
    assert word_differences("%s already exists", "Already exists.") == [
        ("del", "%s already"),
        ("ins", "Already"),
        ("same", " exists"),
        ("ins", "."),
    ]
    assert word_differences("可以打开", "不可以打开") == [("ins", "不"), ("same", "可以打开")]


def test_the_least_sure_come_first_with_their_match_terms_and_doubts(show):
    page = show(review(MENU))
    assert page.locator(".confidence b").all_inner_texts() == ["20%", "40%", "90%", "100%"]
    first = page.locator(".segment").first
    assert first.locator("code").all_inner_texts() == ["%s", "<b>", "%d", "</b>"]
    assert (first.locator("del").inner_text(), first.locator("ins").inner_text()) == ("move", "copy")
    assert first.locator(".term").inner_text() == "disk → Datenträger not used"
    assert "A word is doubled." in page.locator(".doubts").all_inner_texts()[1]
    page.click("#language")
    assert "有重复的词。" in page.locator(".doubts").all_inner_texts()[1]
    assert show(review(MENU), locale="zh-CN").inner_text(".save") == "保存为 TMX"


def test_the_keyboard_corrects_and_approves_and_a_reload_loses_nothing(show):
    page = show(review(MENU))
    page.focus(EDITOR)
    for key in ["Enter", "Control+a", "Z", "u", "Alt+ArrowDown", "Enter"]:
        page.keyboard.press(key)
    page.reload()
    assert translations(page)[1] == "Zu"
    assert page.inner_text(".progress") == "2 of 4 approved, 1 corrected"
    assert [target for _, target in pairs_in(saved(page))] == ["Öffnen", translations(page)[0], "Zu"]
    page.click(".restore:visible")
    assert translations(page)[1] == "Fenster Fenster"


def test_the_enter_that_ends_an_ime_composition_approves_nothing(show):
    page = show(review({"Open": record("打开"), "Close": record("关闭")}, ("en", "zh")))
    page.focus(EDITOR)
    page.keyboard.press("End")
    session = page.context.new_cdp_session(page)
    session.send("Input.imeSetComposition", {"text": "wenjian", "selectionStart": 7, "selectionEnd": 7})
    session.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 13})
    session.send("Input.insertText", {"text": "文件"})
    assert translations(page) == ["打开文件", "关闭"]
    assert page.inner_text(".progress") == "0 of 2 approved, 1 corrected"


def test_two_reviews_keep_their_edits_apart_and_two_tabs_of_one_share_them(show):
    first, twin = show(review(MENU)), show(review(MENU))
    other = show(review(MENU, scope="other"), "other.html")
    first.locator(EDITOR).nth(1).fill("Zu")
    twin.wait_for_selector(".segment.corrected")
    assert translations(twin)[1] == "Zu"
    other.reload()
    assert translations(other)[1] == "Fenster Fenster"


def test_a_page_that_is_written_again_keeps_the_edits_of_unchanged_translations(show):
    page = show(review({"Open": record("Offen"), "Close": record("Nah")}))
    for editor in page.locator(EDITOR).all():
        editor.fill("Mine")
    assert translations(show(review({"Open": record("Offen"), "Close": record("Zu")}))) == ["Mine", "Zu"]
    assert translations(show(review({"Open": record("Offen"), "Save": record("Gut")}))) == ["Offen", "Gut"]


def test_the_reviewer_is_told_if_the_browser_cannot_store_edits(show):
    page = show(review(MENU), script="Storage.prototype.setItem = () => { throw new DOMException('full') }")
    page.locator(EDITOR).nth(1).fill("Zu")
    assert "cannot store" in page.inner_text(".message")
    assert pairs_in(saved(page)) == [("Close the window", "Zu")]


def test_a_correction_that_breaks_the_syntax_gets_a_warning(show):
    plural = "{n, plural, one {# file in {dir}} other {# files in {dir}}}"
    page = show(review({"Copy %s to <b>%d</b>\n": record("%s nach <b>%d</b>\n"), plural: record(plural)}))
    for row, text, warning in [
        (0, "<b>%2$d</b> für %1$s\n", ""),
        (0, "%s nach %d</b>\n", "Missing: <b>"),
        (0, "%s nach <b>%d</b> %s\n", "too often: %s"),
        (0, "<b>%d</b> für %s\n", "another order"),
        (0, "<b>%1$d</b> für %1$s\n", "Missing: %2$d"),
        (0, "%s nach <b>%d</b>, 50%ig\n", ""),
        (0, "%s nach <b>%d</b>", "line breaks"),
        (0, " ", "empty"),
        (1, "{n, plural, other {{dir} 中的 # 个文件}}", ""),
        (1, "{n, plural, other {# 个文件}}", "Missing: {dir}"),
        (1, "{n, plural, other {{dir} 中的 # 个文件}", "braces"),
    ]:
        page.locator(EDITOR).nth(row).fill(text)
        shown = page.locator(".warnings").nth(row).text_content()
        assert warning in shown if warning else not shown
    page.locator(EDITOR).first.fill("%s zu <b>%d</b>\n")
    page.click(".save")  # Playwright cancels the question whether to save anyway.
    assert page.locator(".source").all_inner_texts() == [plural]


@pytest.mark.parametrize("languages", [("en", "zh_TW"), (None, None)])
def test_the_saved_file_gives_back_every_text_exactly_and_markup_stays_text(show, languages):
    texts = [
        "  edge spaces\t ",
        "two\n\nlines\n",
        "DOS\r\nline and \ra return",
        '<g1>inline</g1> <x2/> {x3} <br n="4"/> &amp; ]]>',
        "</script><img src=x onerror=console.log(1)><!--",
        "\x1b[1mbold\x1b[0m bell\a 😀 \u2028\x85 end",
        "NaN",
    ]
    hostile = {"terms": [{"source": texts[4], "target": texts[4], "used": False}]}
    hostile["match"] = {"source": texts[4], "target": texts[4], "similarity": 0.5}
    page = show(review({text: record(text, **hostile) for text in texts}, languages))
    for editor in page.locator(EDITOR).all():
        editor.fill(editor.input_value().replace("e", "é", 1))
        editor.press("Enter")
    page.on("dialog", lambda dialog: dialog.accept())
    path = saved(page)
    expected = [(text, text.replace("e", "é", 1)) for text in texts]
    assert pairs_in(path) == expected
    memory = read_memory([path], ("en", "zh"), Limits())
    assert [(text, memory.translation(text)) for text in texts] == expected
    assert page.locator("img").count() == 0


def test_ten_thousand_segments_are_paged_searched_and_filtered_quickly(show):
    data = review({f"Item {number}": record(f"Ding {number}", 1 - number / 10_000) for number in range(10_000)})
    started = time.monotonic()
    page = show(data)
    page.locator(EDITOR).last.press("Enter")
    assert page.input_value(":focus") == "Ding 9949"
    assert "51–100 of 10,000" in page.inner_text(".pager")
    page.select_option(".order", "file")
    page.fill(".search", "ding 995")
    assert translations(page)[:2] == ["Ding 995", "Ding 9950"]
    page.select_option(".filter", "approved")
    assert translations(page) == ["Ding 9950"]
    assert time.monotonic() - started < 20  # It takes under a second on an idle machine.
