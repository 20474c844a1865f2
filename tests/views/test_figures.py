"""Tests of the matplotlib figures of a trace."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import font_manager
from numpy.testing import assert_allclose

from tests.support import need
from zhuyi import InputError, Trace
from zhuyi.views import fonts

pytestmark = pytest.mark.filterwarnings("error:Glyph")  # matplotlib's warning of an empty box.
WEIGHTS = np.array([[1, 0, 0], [0.25, 0.75, 0], [0.1, 0.3, 0.6]])


@pytest.fixture
def chinese_font():
    try:
        fonts.Fonts(["注意"])
    except InputError as error:
        need(False, str(error))


@pytest.fixture
def no_other_fonts(monkeypatch):
    monkeypatch.setattr(fonts, "_installed_fonts", lambda: [("DejaVu Sans", font_manager.findfont("DejaVu Sans"))])


def test_a_heat_map_shows_the_weights_by_token_or_by_word():
    trace = Trace.from_weights(WEIGHTS, ["▁Hund", "e", "▁bellen"])
    for words, expected in ((False, WEIGHTS), (True, [[1, 0], [0.4, 0.6]])):
        axes = trace.figure(words=words).axes[0]
        cells = axes.collections[0].get_array()
        assert_allclose(cells.filled(0), expected, atol=1e-6)
        assert cells.mask[0, -1] and not cells.mask[-1, 0]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["Hunde", "bellen"]


@pytest.mark.parametrize(
    "view, name, start",
    [("heatmap", "a.png", b"\x89PNG"), ("lines", "a.svg", b"<?xml"), ("overview", "a.pdf", b"%PDF")],
)
def test_chinese_labels_are_drawn(cli, trained, chinese_font, view, name, start):
    assert not cli("show", trained, "汤姆追逐杰瑞", "-o", name, "--view", view, "--label-lang", "zh").warnings
    assert Path(name).read_bytes().startswith(start)


def test_a_head_can_be_selected_and_an_ablated_one_is_left_out_of_the_mean(model, chinese_font):
    trace = model.trace("汤姆追逐杰瑞", ablate="cross:1:0")
    for options, layer in [({"heads": 1}, 0), ({}, 1)]:
        axes = trace.figure(layer=layer, step="writes", **options).axes[0]
        assert_allclose(axes.collections[0].get_array(), trace.weights("cross")[layer, 1])
        assert axes.get_xlabel().endswith(f"layer {layer}, head 1, cross:1:0 switched off")


def test_arabic_is_laid_out_right_to_left():
    texts = Trace.from_weights(WEIGHTS, "a b c", "الكلب يركض هنا").figure(view="lines").axes[0].texts
    assert list(np.argsort([text.get_position()[0] for text in texts[3:]])) == [2, 1, 0]


def test_a_missing_font_raises_an_error_that_names_one_to_install(no_other_fonts):
    with pytest.raises(InputError, match="Install Noto Sans CJK"):
        Trace.from_weights(WEIGHTS, "注 意 力").save("a.png")
    assert not Path("a.png").exists()


def test_a_symbol_that_no_font_covers_is_drawn_as_its_code_point(no_other_fonts):
    labels = Trace.from_weights(WEIGHTS, ["🦩", "a\x07", "b"]).figure().axes[0].get_yticklabels()
    assert [label.get_text() for label in labels] == ["<U+1F9A9>", "a<U+0007>", "b"]


@pytest.mark.parametrize("view", ["heatmap", "lines"])
def test_html_and_tex_in_labels_are_drawn_literally(view):
    Trace.from_weights(WEIGHTS, ["--><script>x()</script>", r"$\nothing$", "&amp;"]).save("a.svg", view=view)
    assert not [element for element in ElementTree.parse("a.svg").iter() if "script" in element.tag]
