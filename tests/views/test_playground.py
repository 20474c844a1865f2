"""Tests of the server's playground in Chromium. Each also checks for console errors and outside requests."""

import re
from pathlib import Path

import pytest

import zhuyi
from tests.support import ROOT, write
from tests.support.browser import PHONE, scrolls_sideways
from tests.support.media import picture
from tests.support.serving import running


@pytest.fixture(scope="module")
def server(model, checkpoint):
    models = {name: zhuyi.load(checkpoint(name)) for name in ("llama", "bert-answer", "bert")}
    models["nllb"] = zhuyi.load(checkpoint("nllb"))
    captioner = zhuyi.load(ROOT / "tests" / "fixtures" / "format-1" / "captioner")
    with running({"zh-en": model, "captioner": captioner} | models, api_key="sesame") as client:
        yield str(client.base_url)


@pytest.fixture
def visit(browser, server):
    pages, errors = [], []

    def visit(**device):
        page = browser.new_page(locale="zh-CN", **device)
        pages.append(page)
        page.on("console", lambda message: "status of 40" in message.text or errors.append(message.text))
        page.on("pageerror", errors.append)
        page.on("request", lambda request: request.url.startswith(server) or errors.append(request.url))
        page.goto(server)
        return page

    yield visit
    for page in pages:
        page.close()
    assert errors == []


@pytest.fixture
def playground(visit):
    page = visit()
    page.get_by_label("API 密钥").fill("sesame")
    page.keyboard.press("Tab")
    page.wait_for_selector("#task option", state="attached")
    return page


def viewer_after_run(page):
    page.click("#run")
    viewer = page.frame_locator("#viewer iframe").locator("main[aria-busy=false]")
    viewer.wait_for()
    return viewer.text_content()


def test_the_playground_shows_a_result_with_its_attention(playground, model):
    assert playground.text_content("#task") == "翻译"
    playground.fill("#text", "汤姆追逐杰瑞")
    assert "Jerry" in viewer_after_run(playground)
    assert playground.text_content("#result") == model.translate("汤姆追逐杰瑞")
    playground.fill("#text", "<img src=x onerror=alert(1)> Haus am See")
    assert "onerror" in viewer_after_run(playground) and "unfamiliar" in playground.text_content("#notes")


def test_the_playground_has_a_form_for_each_kind_of_model(playground):
    for name in ("llama", "bert"):
        playground.select_option("#model", name)
        playground.fill("#text", "Who came?")
        assert "came" in viewer_after_run(playground)
    playground.select_option("#model", "bert-answer")
    playground.click("#run")
    assert "包含答案的文本" in playground.text_content("#notes p")
    playground.fill("#context", "Tom")
    assert viewer_after_run(playground) and playground.text_content("#result") == "Tom"
    playground.select_option("#model", "captioner")
    playground.set_input_files("#file", picture("a.png"))
    assert playground.text_content("#result") == "" and viewer_after_run(playground)


def drop(page, name, text):
    script = (
        "([name, text]) => { const data = new DataTransfer(); data.items.add(new File([text], name)); return data }"
    )
    page.dispatch_event("h1", "drop", {"dataTransfer": page.evaluate_handle(script, [name, text])})


def test_a_multilingual_model_is_told_both_languages(playground):
    for name in ("zh-en", "llama"):
        playground.select_option("#model", name)
        playground.select_option("#task", "translate")
        assert playground.is_hidden("#source")
    playground.select_option("#model", "nllb")
    assert (playground.input_value("#source"), playground.input_value("#target")) == ("en", "zh-Hans")
    playground.select_option("#source", label="德语")
    playground.fill("#text", "Hund")
    viewer = viewer_after_run(playground)
    assert "deu_Latn" in viewer and "zho_Hans" in viewer
    playground.select_option("#target", label="繁体中文")
    drop(playground, "a.txt", "Hund")
    assert playground.text_content("#review h2") == "a.txtde → zh-Hant"
    playground.select_option("#source", "zh")
    playground.wait_for_selector("#review h2:has-text('zh → en')")
    playground.set_viewport_size(PHONE["viewport"])
    assert not scrolls_sideways(playground)


def downloaded(page, button):
    with page.expect_download() as download:
        page.click(button)
    return download.value.suggested_filename, Path(download.value.path()).read_text(encoding="utf-8")


def test_a_dropped_file_is_reviewed_and_downloaded_with_its_corrections(playground, model):
    messages = '{"a": "汤姆追逐杰瑞", "b": "玛丽唱歌"}'
    drop(playground, "<b>zh.json", messages)
    editor = playground.locator(".segment", has_text="玛丽唱歌").locator("textarea")
    editor.fill('Mary "hums"')
    assert playground.text_content("#review h2") == "<b>zh.jsonzh → en"
    expected = f'{{"a": "{model.translate("汤姆追逐杰瑞")}", "b": "Mary \\"hums\\""}}'
    name, content = downloaded(playground, "#download")
    assert name.endswith("zh_en.json") and content == expected
    assert "Mary &quot;hums&quot;" in downloaded(playground, ".save")[1]

    # The edits outlast the review's view, and the server's copy of the translation.
    drop(playground, "a.pdf", "%PDF-")
    assert "不支持 a.pdf" in playground.text_content("#notes p")
    playground.set_input_files("#document", write("<b>zh.json", messages))
    assert editor.input_value() == 'Mary "hums"'
    playground.route("**/download", lambda route: route.fulfill(status=404, json={"error": "Gone."}), times=1)
    assert downloaded(playground, "#download")[1] == expected

    # Nothing is downloaded that the reviewer has not seen.
    def with_another_translation(route):
        found = route.fetch().json()
        found["review"]["segments"][0]["id"] += "-changed"
        route.fulfill(json=found)

    playground.route("**/download", lambda route: route.fulfill(status=404, json={"error": "Gone."}), times=1)
    playground.route("**/documents", with_another_translation)
    playground.click("#download")
    playground.get_by_text("翻译已经改变").wait_for()


def test_one_run_after_the_key_gives_the_result(visit, model):
    for fields in (["#key", "#text"], ["#text", "#key"]):
        page = visit(**PHONE)
        page.wait_for_selector("#notes p")
        for field in fields:
            page.fill(field, "sesame" if field == "#key" else "汤姆追逐杰瑞")
        if fields[0] == "#key":  # The models arrive while a person types, and move the button.
            page.wait_for_selector("#model")
        page.click("#run", delay=150)  # Long enough for the models to be listed meanwhile.
        page.wait_for_selector("#viewer iframe")
        assert page.text_content("#result") == model.translate("汤姆追逐杰瑞")


def test_the_playground_fits_a_phone(playground):
    playground.set_viewport_size(PHONE["viewport"])
    playground.fill("#text", "汤姆追逐杰瑞 " + "x" * 80)
    viewer_after_run(playground)
    assert not scrolls_sideways(playground) and not scrolls_sideways(playground.frames[1])
    drop(playground, "zh.json", '{"a": "汤姆追逐杰瑞"}')
    playground.wait_for_selector(".segment")
    assert not scrolls_sideways(playground)
    playground.select_option("#model", "captioner")
    assert not scrolls_sideways(playground)


def test_errors_and_flags_are_in_chinese(playground):
    def english_words():
        playground.wait_for_selector("#notes p")
        playground.wait_for_selector("#stop", state="hidden")
        return re.findall(r"[A-Za-z]{2,}", playground.text_content("#notes"))

    playground.fill("#text", "Haus am See")
    playground.click("#run")
    assert playground.text_content("#notes p").startswith("第 1 条输入与训练文本差别很大")
    assert english_words().count("unfamiliar") == 1  # The result and the trace both have the flag.
    playground.fill("#text", "猫" * 100_001)
    playground.click("#run")
    assert english_words() == ["request", "chars", "limit", "request", "chars"]
    drop(playground, "zh.json", '{"a": "Haus am See",\n"b": "Hund am Meer"}')
    assert english_words() == ["zh", "json", "unfamiliar"] and "另有 1 条" in playground.text_content("#notes")
    drop(playground, "zh.po", "msgid")
    assert playground.text_content("#notes p").startswith("zh.po 第 1 行")
    playground.select_option("#model", "captioner")
    playground.set_input_files("#file", write("a.png", "no picture"))
    playground.click("#run")
    assert english_words() == ["JPEG", "PNG", "WebP", "BMP", "GIF"]


def test_a_chat_keeps_its_history_through_a_stop_and_an_error(playground):
    page = playground
    page.select_option("#model", "llama")

    def send(text):
        page.fill("#text", text)
        with page.expect_request("**/api/chat") as request:
            page.keyboard.press("Enter")
        return [turn["content"] for turn in request.value.post_data_json["history"]]

    def reply_with(text):
        body = f'data: {{"results": [{{"text": "{text}"}}], "warnings": []}}\n\n'
        page.route("**/api/chat", lambda route: route.fulfill(body=body), times=1)

    def attention():
        return page.frame_locator("#viewer iframe").locator("main[aria-busy=false]").text_content()

    reply_with("Mary")
    assert send("Tom") == [] and "Mary" in attention()
    page.route("**/api/chat", lambda route: None, times=1)  # It never answers.
    assert send("park") == ["Tom", "Mary"]
    page.click("#stop")
    assert page.text_content(".turn small") == "已停止"
    page.route("**/api/chat", lambda route: route.fulfill(status=400, json={"error": "No."}), times=1)
    send("Jerry")
    assert page.text_content("#notes p") == "请求未能完成：No." and page.input_value("#text") == "Jerry"
    reply_with("sat")
    assert send("Jerry") == ["Tom", "Mary", "park", ""]
    assert re.search("park.*Jerry.*sat", attention(), re.DOTALL)  # The first turn is beyond its context.
    assert page.locator(".turn").all_text_contents() == ["Tom", "Mary", "park", "已停止", "Jerry", "sat"]

    page.click("#new-chat")
    assert page.locator(".turn, #viewer iframe").count() == 0
    assert send("Tom") == []
    page.wait_for_selector("#stop", state="hidden")
    assert page.text_content(".turn.assistant")
