"""`--memory`, with a model that has learnt the demo's grammar."""

from pathlib import Path

import pytest

import zhuyi
from tests.support import write
from zhuyi.inference.generator import SequenceGenerator

TOM, CHASES = "汤姆追逐杰瑞", "Tom chases Jerry"


def memory(*pairs, name="memory.tsv"):
    return write(name, "zh\ten\n" + "".join(f"{source}\t{target}\n" for source, target in pairs))


def targets_of(links):
    return [link["target"] for link in links]


def test_exact_matches_come_from_the_memory_and_the_rest_from_the_model(cli, trained):
    file = memory(("打开 3 个文件", "Open 3 files, please"), ("龘", "Dragons"))
    records = cli("translate", trained, "龘", "打开 12 个文件", TOM, "--memory", file, "--json").records
    assert [(record["text"], record["origin"], record["flags"]) for record in records] == [
        ("Dragons", "memory", []),
        ("Open 12 files, please", "memory", []),
        (CHASES, "model", []),
    ]


def test_a_sentence_of_a_paragraph_is_looked_up_too(model):
    record = model.translate(f"- 你好。\n- {TOM}", memory=memory(("你好。", "Good day!")), details=True)
    assert (record["text"], record["origin"]) == (f"- Good day!\n- {CHASES}", "model")


def test_a_memory_is_read_again_when_it_changes(model):
    assert model.translate(TOM, memory=memory((TOM, "One"))) == "One"
    assert model.translate(TOM, memory=memory((TOM, "Other"))) == "Other"
    assert model.translate(TOM) == CHASES


def test_a_near_match_raises_the_probability_of_the_words_that_it_shares(model):
    plain = model.translate(TOM, details=True)
    guided = model.translate(TOM, memory=memory((f"&{TOM}", CHASES)), details=True)
    assert guided["text"] == CHASES
    assert guided["log_probability"] > plain["log_probability"]
    assert guided["match"]["target"] == CHASES


def test_a_near_match_is_never_returned_as_it_stands(model, monkeypatch):
    monkeypatch.setattr("zhuyi.tasks.translate.guidance._MAX_REWARD", 50)
    monkeypatch.setattr("zhuyi.tasks.translate.guidance._MAX_DROP", 1000)
    assert model.translate(TOM, memory=memory(("汤姆不追逐杰瑞", "Tom never chases Jerry"))) == CHASES
    with pytest.warns(zhuyi.InputWarning, match="same_as_near_match"):
        assert model.translate(TOM, memory=memory(("汤姆不追逐杰瑞", CHASES))) == CHASES


def test_links_and_traces_are_of_the_approved_translation(model):
    file = memory((TOM, "Tom is after Jerry"))
    links = model.translate(TOM, memory=file, align=True)["links"]
    assert links and all(it["text"] == "Tom is after Jerry"[it["start"] : it["end"]] for it in targets_of(links))
    assert "after" in model.trace(TOM, memory=file).html()


def test_a_memory_of_another_language_is_refused(cli, trained):
    write("memory.zh", f"{TOM}\n"), write("memory.de", "Tom jagt Jerry\n")
    assert "zh→de" in cli("translate", trained, TOM, "--memory", "memory.zh", "--memory", "memory.de").refusal


def test_the_output_cannot_replace_the_memory(cli, trained):
    file = memory((TOM, "One"))
    assert "an input too" in cli("translate", trained, TOM, "--memory", file, "-o", file, "--overwrite").refusal
    assert "One" in Path(file).read_text()


def test_equal_segments_are_searched_once(model, monkeypatch):
    counts = []
    candidates = SequenceGenerator.candidates

    def counting(self, sources, *others):
        counts.append(len(sources))
        return candidates(self, sources, *others)

    monkeypatch.setattr(SequenceGenerator, "candidates", counting)
    assert model.translate([TOM, f"- {TOM}\n- {TOM}"]) == [CHASES, f"- {CHASES}\n- {CHASES}"]
    assert counts == [1]
