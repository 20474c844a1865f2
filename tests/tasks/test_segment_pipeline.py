"""The segment pipeline with real search: what it promises holds for any model, an untrained one too."""

import json
import re
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zhuyi
from tests.support import need_downloads, write_pairs
from tests.support.samples import FIXTURES
from zhuyi.data.synthetic import generate_pairs
from zhuyi.tasks.translate.drafts import DraftGenerator

pytestmark = pytest.mark.filterwarnings("ignore::zhuyi.InputWarning")
TOM, CHASES = "汤姆追逐杰瑞", "Tom chases Jerry"
SPANS = ["{name}", "%(n)d", "$user", "{{x}}", "[X13X]", "&amp;", "https://example.org/a_(b)", "a@example.org", "`a b`"]
SPANS += ["C:\\Temp\\logs", "--dry-run", "load_cache", "#ff0000", "4711", "🙂", "<img/>"]
WORDS = st.sampled_from(["汤姆", "追逐", "dog", "Tom", "runs", "Xqzvk", "HOUSE", "dog\u0301"])


@pytest.fixture(scope="module", params=["untrained", "recurrent", "words", "format 1", "no attention", "t5"])
def any_model(request, tmp_path_factory, checkpoint):
    if request.param == "t5":
        return zhuyi.load(checkpoint("t5")), {"prompt": ""}
    if request.param in ("format 1", "no attention"):
        return zhuyi.load(FIXTURES / "format-1" / ("translator" if request.param == "format 1" else "seq2seq")), {}
    options = {"recurrent": {"arch": "luong"}, "words": {"tokens": "words"}}.get(request.param, {})
    pairs = [(pair.english, pair.chinese) for pair in generate_pairs(40)]
    out = tmp_path_factory.mktemp("untrained") / "model"
    return zhuyi.train("translate", pairs, out=out, steps=1, set={"width": 16}, quiet=True, **options), {}


def tagged(children):
    return st.tuples(st.sampled_from("bia"), WORDS, st.lists(children, max_size=2)).map(
        lambda it: f"<{it[0]}>{' '.join([it[1], *it[2]])}</{it[0]}>"
    )


SENTENCES = st.tuples(WORDS, st.lists(st.recursive(WORDS | st.sampled_from(SPANS), tagged, max_leaves=4), max_size=4))
SENTENCES = SENTENCES.map(lambda it: " ".join([it[0], *it[1], "runs."]))
LINES = st.tuples(st.sampled_from(["", "  ", "\t", "- ", "## ", "2) "]), st.lists(SENTENCES, min_size=1, max_size=2))
SEARCHES = [{"beam": 1}, {"beam": 3, "n_best": 2}, {"temperature": 1.0, "seed": 0}, {"beam": 2, "max_tokens": 3}]


def elements(line):
    """Each with its parent. Parsing fails unless the tags nest."""
    root = ElementTree.fromstring(f"<line>{line}</line>")
    assert all("".join(it.itertext()).strip() or len(it) or it.tag == "img" for it in root.iter())
    return Counter((parent.tag, child.tag) for parent in root.iter() for child in parent)


@settings(max_examples=15)
@given(st.lists(LINES, min_size=1, max_size=2), st.sampled_from(SEARCHES))
def test_spans_tags_and_layout_come_through_any_model(any_model, lines, search):
    model, options = any_model
    text = "\n".join(f"{marker}{' '.join(sentences)} " for marker, sentences in lines)
    record = model.translate(text, details=True, **{"max_tokens": 24} | options | search)
    for result in record["n_best"]:
        for (marker, _), source, output in zip(lines, text.split("\n"), result["text"].split("\n"), strict=True):
            assert output.startswith(marker) and output.endswith(" ")
            assert [output.count(span) for span in SPANS] == [source.count(span) for span in SPANS]
            if "</" in source:
                assert elements(output) == elements(source)


@settings(max_examples=10)
@given(st.lists(SENTENCES, min_size=2, max_size=3), st.sampled_from([" ", "[1] ", "🙂 ", "<br>"]))
@pytest.mark.slow
def test_no_sentence_is_dropped_by_any_model(any_model, sentences, gap):
    model, options = any_model
    options = options | {"beam": 1, "max_tokens": 24}
    alone, together = model.translate(sentences, **options), model.translate(gap.join(sentences), **options)
    assert "".join(together.split()) == "".join(gap.join(alone).split())


@settings(max_examples=10)
@given(st.lists(st.sampled_from(["%s", "%d", "%.*s", "%zu"]), min_size=2, max_size=4))
def test_each_format_argument_keeps_its_position_with_any_model(any_model, arguments):
    model, options = any_model
    output = model.translate(f"Tom {' runs '.join(arguments)} dog", beam=2, max_tokens=24, **options)
    found = re.findall(r"%(?:(\d)\$)?(\.\*)?(?:\d\$)?(zu|[sd])", output)
    assert output.count("%") == len(arguments) and len({bool(position) for position, *_ in found}) == 1
    assert [f"%{star}{kind}" for _, star, kind in sorted(found, key=lambda it: it[0])] == arguments


@pytest.mark.parametrize(
    "source, expected",
    [
        ("{name}追逐杰瑞。", "{name} chases Jerry."),
        ("https://example.org/a?b=1.2 追逐杰瑞。", "https://example.org/a?b=1.2 chases Jerry."),
        ("<b>汤姆</b>追逐杰瑞。", "<b>Tom</b> chases Jerry."),
        (f"  - <i>{TOM}</i> 👩‍👩‍👧\n\n17\t{TOM} ", f"  - <i>{CHASES}</i> 👩‍👩‍👧\n\n17\t{CHASES} "),
    ],
)
def test_a_model_learns_placeholders_from_a_corpus_that_has_none(model, source, expected):
    record = model.translate(source, details=True)
    assert (record["text"], record["flags"]) == (expected, [])


def test_a_mark_that_joins_a_placeholder_does_no_harm(any_model):
    model, options = any_model
    output = model.translate("Tom 追逐 %s\u0301 <b>dog 汤姆</b>\u200d runs.", max_tokens=12, **options)
    assert [output.count(span) for span in ("%s", "<b>", "</b>")] == [1, 1, 1]


def test_hundreds_of_tags_take_no_more_searches_than_one(model, monkeypatch):
    searches, decode = [], DraftGenerator.search
    monkeypatch.setattr(DraftGenerator, "search", lambda *it, **named: searches.append(it[1]) or decode(*it, **named))
    assert model.translate(f"{TOM}{'<br/>' * 300}{TOM}") == f"{CHASES}{'<br/>' * 300}{CHASES}"
    assert sum(map(len, searches)) == 2


def test_a_trace_and_links_have_the_users_own_text(model):
    source = "- {name}追逐<b>杰瑞</b>"
    record, trace = model.translate(source, align=True), model.trace(source)
    assert (trace.source, trace.target) == (source, record["text"])
    assert all({"{name}", "<b>", "</b>"} <= set(labels) for labels in trace.labels("cross"))
    links = [(link["source"], link["target"]) for link in record["links"]]
    assert {("{name}", "{name}"), ("<b>", "<b>"), ("追", "chases")} <= {(a["text"], b["text"]) for a, b in links}
    for text, side in ((source, 0), (record["text"], 1)):
        assert all(text[link[side]["start"] : link[side]["end"]] == link[side]["text"] for link in links)


def test_score_masks_a_pair_as_translate_does(model):
    record = model.translate("{name}追逐杰瑞", details=True)
    [scored] = model.score([("{name}追逐杰瑞", record["text"])], by_token=True)
    assert scored["log_probability"] == pytest.approx(record["log_probability"], abs=1e-3)
    assert ("{name}", 0, 6) in [(it["token"], it["start"], it["end"]) for it in scored["by_token"]]


def test_evaluate_gives_what_no_split_gives_and_the_share_that_is_intact(cli, trained):
    files = write_pairs("test", [("- %s追逐<b>杰瑞</b>", "- %s chases <b>Jerry</b>"), (f"{TOM}。{TOM}。", CHASES)])
    outcome = cli("evaluate", trained, *files, "-o", "output")
    assert "intact 100.0%" in outcome.out
    assert Path("output").read_text().splitlines() == cli("translate", trained, "-i", files[0], "--no-split").lines


def test_a_translator_that_is_tuned_further_keeps_its_placeholders(tune, trained, pairs):
    assert tune("translate", trained, files=write_pairs("more", pairs[:30])).status == 0
    assert json.loads(Path("model/zhuyi.json").read_bytes())["placeholders"]
    assert zhuyi.load("model").translate("{name}追逐杰瑞。") == "{name} chases Jerry."


def test_t5_keeps_what_its_tokenizer_cannot_spell():
    need_downloads()
    cases = {
        "**The dog runs.**": r"\*\*Der Hund läuft\.\*\*",
        "The <b>big dog</b> runs.": r"Der <b>große Hund</b> läuft\.",
        "The file is in C:\\Temp\\logs today.": r"Die Datei .* C:\\Temp\\logs.*",
        "Run `pip install red-house --no-cache` in the shell.": r".* `pip install red-house --no-cache` .*",
        "She flew to İzmir and São Paulo.": r"Sie flog nach İzmir und São Paulo\.",
        "Change background color": r"Hintergrundfarbe ändern",
        "THE HOUSE IS WONDERFUL.": r"DAS HAUS IST WUNDERBAR\.",
    }
    outputs = zhuyi.load("google-t5/t5-small").translate(list(cases), target_lang="de")
    assert [it for it, pattern in zip(outputs, cases.values(), strict=True) if not re.fullmatch(pattern, it)] == []


@pytest.mark.parametrize("search", SEARCHES[:3])
def test_any_model_uses_the_terms_of_a_glossary_or_is_flagged(any_model, search):
    model, options = any_model
    Path("terms.csv").write_text("dog,Köter\nXqzvk,\nWiFi,WLAN\n", encoding="utf-8")
    texts = ["Tom <b>dog</b> runs %s dog.", "Xqzvk runs on WiFi", "_Dog", "`dog` runs"]
    records = model.translate(texts, glossary="terms.csv", details=True, **{"max_tokens": 16} | options | search)
    assert [len(record["terms"]) for record in records] == [2, 2, 1, 0]
    assert records[2]["text"] == "_Köter" and "WLAN" in records[1]["text"]
    assert [records[0]["text"].count(span) for span in ("<b>", "</b>", "%s")] == [1, 1, 1]
    for record in records:
        used = Counter(term["target"] for term in record["terms"] if term["used"])
        assert all(record["text"].replace("_", "").count(target) >= count for target, count in used.items())
        assert ("term_missing" in record["flags"]) == (used.total() < len(record["terms"]))
