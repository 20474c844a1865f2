"""Tests of the viewer and the playground in Chromium. Each also checks for console errors and outside requests."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch

import zhuyi
from tests.support import ROOT, write
from tests.support.checkpoints import by_token
from tests.support.media import picture, recording
from tests.support.serving import running
from zhuyi import Trace
from zhuyi.attention import Attention, record

VIEWS = ["reading", "heatmap", "lines", "overview", "arithmetic"]


@pytest.fixture
def show(browser):
    errors, pages = [], []

    def show(content, locale="en-US", color_scheme="light", **options):
        page = browser.new_page(locale=locale, color_scheme=color_scheme)
        pages.append(page)
        address = (
            write(f"{len(pages)}.html", content.html(**options) if isinstance(content, Trace) else content)
            .absolute()
            .as_uri()
        )
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", errors.append)
        page.on("request", lambda request: request.url == address or errors.append(request.url))
        page.goto(address)
        return drawn(page) if isinstance(content, Trace) else page

    yield show
    for page in pages:
        page.close()
    assert errors == []


@pytest.fixture(scope="module")
def trace(model):
    return model.trace("玛丽昨天在公园唱歌", target="Mary sang in the park yesterday")


def drawn(page):
    """Wait until the view has finished drawing."""
    page.wait_for_selector("main[aria-busy=false]")
    return page


def click(page, *ids):
    for name in ids:
        page.click(f"#{name}")
        drawn(page)
    return page


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        drawn(page)
    return page.inner_text("#status")


def numbers(text):
    return [float(number) for number in re.findall(r"-?\d+\.\d+", text.replace("−", "-"))]


def point_at_cell(page, shape, row, column):
    box = page.locator(".surface").bounding_box()
    place = {"x": (column + 0.5) / shape[1] * box["width"], "y": (row + 0.5) / shape[0] * box["height"]}
    page.locator(".surface").hover(position=place)
    return page.inner_text(".tip")


def recorded(labels, layers=1, heads=2, causal=False, **options):
    """Return a trace of randomly initialized self-attention layers."""
    torch.manual_seed(0)
    states = 3 * torch.randn(len(labels), 8 * heads)
    with record() as calls:
        for _ in range(layers):
            Attention(8 * heads, heads, **options)(states, causal=causal)
    return Trace.from_recording(calls, labels)


def test_reading_opens_on_the_layer_that_aligns_best_and_lights_up_words(show, trace, model):
    best = model.info()["alignment"]
    page = show(trace)
    assert page.inner_text(f"#layer-{best['layer']}[aria-pressed=true]").endswith("★")
    weights = trace.weights("cross")[best["layer"]].mean(0)[int(best["step"] == "reads") :]
    page.hover(".unit:text-is('park')")
    assert numbers(page.inner_text("#status")) == pytest.approx(np.sort(weights[4])[::-1][:4], abs=1e-4)
    colours = page.locator(".text >> nth=0 >> .unit").evaluate_all("all => all.map(unit => unit.style.backgroundColor)")
    lightness = [sum(map(int, re.findall(r"\d+", colour))) or 999 for colour in colours]
    assert np.argmin(lightness) == weights[4].argmax() and trace.source[weights[4].argmax()] in "公园"
    page.locator(".text >> nth=0 >> .unit").nth(0).hover()
    assert "is attended to by Mary" in page.inner_text("#status")


def test_an_image_stays_bright_where_a_patch_attends(show, checkpoint):
    trace = zhuyi.load(checkpoint("vit")).trace(picture("a.png"))
    page = show(trace)
    weights = trace.weights("encoder")[-1].mean(0)
    cells = page.locator("figure rect[fill-opacity]")
    for query in (0, 5):
        veils = cells.evaluate_all("all => all.map(cell => +cell.getAttribute('fill-opacity'))")
        assert np.argsort(veils).tolist() == np.argsort(-weights[query, 1:]).tolist()
        cells.nth(4).hover()
    assert page.inner_text("#status").startswith("(1, 1) attends to") and trace.findings[0]["label"] in page.inner_text(
        ".label"
    )


def test_a_recording_plays_in_the_page(show, checkpoint):
    trace = zhuyi.load(checkpoint("whisper")).trace(recording("a.wav"), target="Tom")
    page = show(trace)
    assert page.locator("figure .weight").count() == 28  # Its padding is not drawn.
    page.click(".unit:not(.special) >> nth=0")
    page.wait_for_function("() => document.querySelector('audio').played.length > 0")
    assert page.evaluate("document.querySelector('audio').duration") == pytest.approx(0.56, abs=0.01)


def test_the_heat_map_gives_exact_values_and_shows_what_is_masked(show, trace):
    page = click(show(trace, view="heatmap"), "kind-decoder", "layer-1")
    weights = trace.weights("decoder")[1]
    assert point_at_cell(page, (7, 7), 3, 1) == f"in → Mary {weights[:, 3, 1].mean():.4f}"
    assert point_at_cell(click(page, "head-1"), (7, 7), 5, 4) == f"park → the {weights[1, 5, 4]:.4f}"
    assert point_at_cell(page, (7, 7), 1, 2).endswith("masked")
    assert page.locator("figure g[shape-rendering]").first.locator("rect").count() == 7 * 8 / 2
    page.click("#head-0", modifiers=["Shift"])
    assert "mean of 2 heads" in drawn(page).inner_text("figcaption")


def test_an_ablated_head_is_named_and_left_out_of_the_mean(show, model):
    trace = model.trace("汤姆追逐杰瑞", target="Tom chases Jerry", ablate="cross:1:0")
    page = show(trace, view="heatmap", layer=1, step="writes")
    assert page.inner_text("figcaption").endswith("head 1, head 0 switched off")
    assert numbers(point_at_cell(page, (4, 7), 0, 0)) == pytest.approx([trace.weights("cross")[1, 1, 0, 0]], abs=1e-4)


def test_subwords_merge_on_request_and_bytes_always(show, model):
    trace = model.trace("汤姆🙂", target="Tom Jerrys")
    page = click(show(trace, view="heatmap"), "step-writes", "layer-0", "head-0")
    weights = trace.weights("cross")[0, 0]
    assert weights.shape == (4, 7)
    assert point_at_cell(page, (4, 4), 1, 2) == f"Jerry → 🙂 {weights[1, 2:6].sum():.4f}"
    assert point_at_cell(click(page, "words"), (3, 4), 1, 2) == f"Jerrys → 🙂 {weights[1:3, 2:6].sum() / 2:.4f}"


def test_lines_have_a_colour_for_each_head_and_the_strength_of_their_weight(show):
    page = show(Trace.from_weights([[[1, 0], [0, 1]], [[0.25, 0.75], [0, 1]]], "a b", "x y"), view="lines")
    page.locator(".label").nth(2).hover()
    paths = page.locator("figure svg > g").nth(1).locator("path").all()
    strokes = [(path.get_attribute("stroke"), float(path.get_attribute("stroke-opacity"))) for path in paths]
    assert strokes == [("#0072b2", 1), ("#e69f00", 0.75), ("#e69f00", 0.25)]


def test_the_overview_sorts_heads_by_a_statistic_and_opens_one(show):
    previous = np.eye(4, k=-1) + np.diag([1, 0, 0, 0])
    page = show(
        Trace.from_weights([[np.eye(4), np.full((4, 4), 0.25)], [previous, np.eye(4)[::-1]]], "a b c d"),
        view="overview",
    )
    for sort, first in {
        "itself": "layer 0, head 0",
        "spread": "layer 0, head 1",
        "previous": "layer 1, head 0",
    }.items():
        assert click(page, f"sort-{sort}").locator(".tile").first.inner_text().split("\n") == [first, "1.00"]
    page.locator(".tile").first.click()
    assert point_at_cell(drawn(page), (4, 4), 2, 1) == "c → b 1.0000"


@pytest.mark.parametrize("options", [{"causal": True}, {"score": "additive"}, {"weighting": "top_k", "top_k": 2}])
def test_the_arithmetic_view_matches_the_model(show, options):
    trace = recorded(list("abcde"), **options)
    [kind], page = trace.kinds, click(show(trace, view="arithmetic"), "head-1")
    page.click(".unit:text-is('d')")
    parts, weights = trace.arithmetic(kind), trace.weights(kind)[0, 1, 3]

    def column(name):
        return drawn(page).locator(f"tr.key td.{name}").all_inner_texts()

    scores = parts.get("scores", parts["queries"] @ parts["keys"].swapaxes(1, 2))[1, 3]
    assert numbers(" ".join(column("score"))) == pytest.approx(scores, abs=0.006)
    assert numbers(" ".join(column("scaled"))) == pytest.approx(scores * parts["scale"], abs=0.006)
    assert column("mask") == ["0"] * 4 + ["−∞" if "causal" in options else "0"]
    assert numbers(" ".join(column("hard") or column("softmax"))) == pytest.approx(weights, abs=0.0006)
    assert numbers(page.inner_text("#status")) == pytest.approx((weights @ parts["values"][1])[:6], abs=0.006)


@pytest.mark.parametrize("tokens, layers, error", [(64, 5, 0.00002), (150, 6, 0.004)])
def test_a_large_trace_says_how_it_is_rounded(show, tokens, layers, error):
    trace = recorded([f"w{n}" for n in range(tokens)], layers, heads=8, causal=True)
    page = click(show(trace, view="heatmap"), "head-3")
    weights = trace.weights("decoder")[-1, 3]
    assert f"rounded to within {error:.5f}".rstrip("0") in page.inner_text("footer")
    for row in (1, 30, 60):
        [shown] = numbers(point_at_cell(page, weights.shape, row, weights[row].argmax()))
        assert shown == pytest.approx(weights[row].max(), abs=error + 0.0005)
    assert point_at_cell(page, weights.shape, 10, 40).endswith("masked")


def test_the_footer_says_when_small_weights_are_dropped_to_fit(show, monkeypatch):
    monkeypatch.setattr("zhuyi.views.viewer_page._MAX_PAGE_BYTES", 0)
    monkeypatch.setattr("zhuyi.views.viewer_page._MIN_WEIGHT_BYTES", 300_000)
    trace = recorded([f"w{n}" for n in range(150)], 6, heads=8)
    assert len(trace.html()) < 650_000 and "are left out" in show(trace).inner_text("footer")


def test_the_keyboard_reaches_every_view(show, trace):
    page = click(show(trace), "step-writes")
    before = press(page, "ArrowLeft", "ArrowLeft")
    assert before.startswith("Mary attends") and press(page, "ArrowRight").startswith("sang attends")
    assert press(page, "ArrowUp", "ArrowRight").startswith("丽 is attended")
    assert press(page, "2", "ArrowDown").startswith("in →")
    assert press(page, "3", "ArrowRight").startswith("the attends")
    press(page, "5", "ArrowRight")
    assert page.inner_text(".query .word") == "park"
    press(page, "4", "ArrowRight", "ArrowRight", "Enter")
    assert page.inner_text("figcaption") == "Cross-attention, layer 0, head 1"
    page.focus("#kind-encoder")
    press(page, "Enter")
    assert "Encoder" in page.inner_text("figcaption") and page.evaluate("document.activeElement.id") == "kind-encoder"


def test_language_and_theme_follow_the_browser_and_can_be_changed(show, trace):
    page = show(trace, locale="zh-CN", color_scheme="dark")
    background = "getComputedStyle(document.body).backgroundColor"
    assert page.inner_text("#view-heatmap") == "热力图" and page.evaluate(background) == "rgb(17, 21, 28)"
    click(page, "language", "theme")
    assert page.inner_text("#view-heatmap") == "Heat map" and page.evaluate(background) == "rgb(255, 255, 255)"


def test_markup_stays_text_in_every_view_and_in_what_is_saved(show):
    labels = ["</script>", "<img onerror=x() src>", "<!--", "</title><b>", "a\x07"]
    page = show(recorded(labels))
    for view in VIEWS:
        click(page, f"view-{view}")
        assert page.locator("img, b").count() == 0 and page.locator("script").count() == 2
        for format in ("svg", "png"):
            with page.expect_download() as download:
                page.click(f"#save-{format}")
            download.value.save_as(f"saved.{format}")
        texts = list(ElementTree.parse("saved.svg").getroot().itertext())
        assert Path("saved.png").read_bytes().startswith(b"\x89PNG") and "Encoder self-attention" in texts[0]
        assert view == "overview" or set(labels[:4]) <= set(texts)


def test_arabic_is_laid_out_right_to_left(show):
    page = show(recorded(["▁ال", "كلب", "▁يجري", "</s>"]))
    for view, selector in (("reading", ".unit"), ("lines", ".label")):
        places = [word.bounding_box()["x"] for word in click(page, f"view-{view}").locator(selector).all()[:4]]
        assert places == sorted(places, reverse=True)


def test_several_viewers_share_a_notebook(show, trace):
    page = show("<!doctype html><meta charset=utf-8>" + trace._repr_html_() + recorded(['"a"', "b&amp;"])._repr_html_())
    first, second = map(drawn, page.main_frame.child_frames)
    click(first, "view-heatmap")
    assert first.locator(".surface").count() == 1 and "b&amp;" in second.inner_text(".text")
    page.wait_for_function("document.querySelectorAll('iframe')[1].offsetHeight < 400")


def test_the_reading_view_marks_the_predictions(show, checkpoint):
    tagger = by_token(
        checkpoint("bert-tag"), {None: [9.0, 0, 0, 0, 0], "new": [0, 0, 0, 9.0, 0], "york": [0, 0, 0, 0, 9.0]}
    )
    page = show(zhuyi.load(tagger).trace("Tom in New York, Yorks"))
    found = [re.sub(r"\d+%", "", text) for text in page.locator(".finding").all_text_contents()]
    assert found == ["New York", "Yorks"]
    assert page.locator(".text .label").all_inner_texts() == ["LOC 100.0%"] * 2
    classifier = zhuyi.load(checkpoint("bert-classify"))
    page = show(classifier.trace("Tom chases Jerry."))
    assert page.inner_text(".text").startswith(classifier.classify("Tom chases Jerry."))
    for trace in (
        classifier.trace("Tom"),
        zhuyi.load(checkpoint("llama")).trace("Tom"),
        zhuyi.load(checkpoint("t5")).trace("Tom"),
    ):
        assert click(show(trace), *(f"view-{view}" for view in VIEWS)).locator("table").count()


@pytest.fixture(scope="module")
def server(model, checkpoint):
    models = {name: zhuyi.load(checkpoint(name)) for name in ("llama", "bert-answer", "bert")}
    captioner = zhuyi.load(ROOT / "tests" / "fixtures" / "format-1" / "captioner")
    with running({"zh-en": model, "captioner": captioner} | models, api_key="sesame") as client:
        yield str(client.base_url)


@pytest.fixture
def playground(browser, server):
    page, errors = browser.new_page(locale="zh-CN"), []
    page.on("console", lambda message: "status of 40" in message.text or errors.append(message.text))
    page.on("pageerror", errors.append)
    page.on("request", lambda request: request.url.startswith(server) or errors.append(request.url))
    page.goto(server)
    page.get_by_label("API 密钥").fill("sesame")
    page.keyboard.press("Tab")
    page.wait_for_selector("#task option", state="attached")
    yield page
    page.close()
    assert errors == []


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
    playground.fill("#text", "Who came?")
    for name in ("llama", "bert"):
        playground.select_option("#model", name)
        assert "came" in viewer_after_run(playground)
    playground.select_option("#model", "bert-answer")
    playground.click("#run")
    assert "context" in playground.text_content("#notes p")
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
    assert "not supported" in playground.text_content("#notes p")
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
