"""The confidence of translations, their doubts in words, and `--review`."""

import json
import re
import statistics
from pathlib import Path

import numpy as np
import pytest

import zhuyi
from tests.support import write, write_pairs
from zhuyi.inference.flags import FLAGS
from zhuyi.tasks.metrics import sentence_chrf
from zhuyi.tasks.translate.confidence import DEFAULT_CALIBRATION, calibrate, confidence
from zhuyi.text.checks import Fault
from zhuyi.text.doubts import describe_doubts

TOM, CHASES = "汤姆追逐杰瑞", "Tom chases Jerry"
pytestmark = pytest.mark.filterwarnings("ignore::zhuyi.InputWarning")


def record(log_probability=-0.3, **more):
    usual = {"text": "", "tokens": 1, "length_ratio": 1.0, "origin": "model", "flags": [], "faults": []}
    return usual | {"log_probability": log_probability} | more


def review_in(path):
    return json.loads(re.search('id="review">(.*?)</script>', Path(path).read_text(encoding="utf-8"))[1])


def test_training_calibrates_the_confidence_to_the_chrf(model, trained, pairs):
    assert json.loads((trained / "zhuyi.json").read_bytes())["calibration"]["length_ratio"] > 1
    sources, references = zip(*pairs[:60], strict=True)
    records = model.translate(sources, details=True)
    chrf = statistics.mean(map(sentence_chrf, [record["text"] for record in records], references))
    assert statistics.mean(record["confidence"] for record in records) == pytest.approx(chrf / 100, abs=0.06)
    assert model.translate("Zzz qqq xxx", details=True)["confidence"] < min(record["confidence"] for record in records)


def test_what_the_model_did_not_translate_is_certain(model):
    memory = write_pairs("memory", [(TOM, "Approved")])
    assert [record["confidence"] for record in model.translate([TOM, "", "%d"], memory=memory, details=True)] == [1] * 3


def test_fine_tuning_on_a_few_pairs_starts_from_the_calibration_of_the_base(tune, trained, pairs):
    tune("translate", trained, files=write_pairs("few", pairs[:30]))
    base, tuned = (json.loads(Path(folder, "zhuyi.json").read_bytes())["calibration"] for folder in (trained, "model"))
    assert tuned["bias"] == pytest.approx(base["bias"], abs=0.3)


def test_many_examples_outweigh_the_prior_and_a_few_do_not():
    log_probabilities = np.random.default_rng(0).uniform(-2, 0, 400)
    records = [record(value, text="right" if value > -0.5 else "xxxxx") for value in log_probabilities]
    fitted = calibrate(records, ["right"] * 400, DEFAULT_CALIBRATION)
    assert confidence(record(-0.1), fitted) > 0.7 and confidence(record(-1.2), fitted) < 0.1
    barely_fitted = calibrate(records[:3], ["right"] * 3, DEFAULT_CALIBRATION)
    assert confidence(record(), barely_fitted) == pytest.approx(confidence(record(), DEFAULT_CALIBRATION), abs=0.15)
    assert (fitted.length_ratio, barely_fitted.length_ratio) == (1, None)
    assert calibrate([record(tokens=0)], ["%d"], DEFAULT_CALIBRATION) == DEFAULT_CALIBRATION


def test_flags_faults_and_a_short_output_lower_the_confidence():
    calibration = DEFAULT_CALIBRATION.model_copy(update={"length_ratio": 1.0})
    worse_and_worse = [
        {},
        {"faults": ["untranslated"]},
        {"length_ratio": 0.5},
        {"flags": ["loop"]},
        {"flags": ["empty"]},
    ]
    values = [confidence(record(**changes), calibration) for changes in worse_and_worse]
    assert values == sorted(set(values), reverse=True)
    assert confidence(record(length_ratio=3.0), calibration) == values[0]
    assert confidence(record(-1e9), calibration) == 0


def test_doubts_are_given_in_words_and_a_confident_record_has_none():
    assert describe_doubts(record(confidence=0.8, faults=["untranslated"])) == []
    assert describe_doubts(record(confidence=0.6, faults=["doubled_word"])) == ["A word is doubled."]
    assert describe_doubts(record(confidence=0.3, faults=["doubled_word"])) == [
        "A word is doubled.",
        "The model is unsure (30% confidence).",
    ]
    terms = [{"source": "disk", "target": "磁盘", "used": False}]
    assert describe_doubts(record(confidence=0.8, terms=terms), "zh") == ["术语表将“disk”译为“磁盘”，译文没有采用。"]
    for name in [fault.value for fault in Fault]:
        checks = {"flags": [name]} if name in FLAGS else {"faults": [name]}
        assert "A check failed" not in " ".join(describe_doubts(record(confidence=0, **checks)))


def test_a_po_file_has_a_note_only_where_there_is_a_doubt(model):
    source = write("a.pot", f'msgid "{TOM}"\nmsgstr ""\n\nmsgid "Zzz qqq xxx"\nmsgstr ""\n')
    model.translate_file(source, "en.po", review="review.html")
    *_, confident, doubtful = Path("en.po").read_text(encoding="utf-8").split("\n\n")
    assert "The " not in confident and "The source may be in another language." in doubtful
    assert [segment["source"] for segment in review_in("review.html")["segments"]] == ["Zzz qqq xxx", TOM]


def test_plain_lines_get_a_review_whose_edits_outlast_a_second_run(cli, trained):
    write("in.txt", f"{TOM}\n\n{TOM}\n")
    ids = []
    for page in ["a.html", "a.html", "b.html"]:
        assert cli("translate", trained, "-i", "in.txt", "--review", page).lines == [CHASES, "", CHASES]
        ids.append(review_in(page)["id"])
    assert ids[0] == ids[1] != ids[2]
    assert review_in("a.html")["languages"] == ["zh", "en"]


@pytest.mark.parametrize(
    "source, out, page, problem",
    [
        ("in.txt", "out.txt", "review.txt", "must end in .html"),
        ("in.txt", "out.txt", "missing/review.html", "no folder"),
        ("in.txt", "out.txt", "site.html", "is there already"),
        ("site.html", "out.txt", "site.html", "--review names site.html"),
        ("in.txt", "out.html", "./out.html", "both name"),
    ],
)
def test_the_review_is_checked_before_the_work_and_replaces_nothing_else(model, source, out, page, problem):
    write("in.txt", TOM)
    write("site.html", "<p>Mine</p>")
    with pytest.raises(zhuyi.InputError, match=problem):
        model.translate_file(source, out, review=page, format="lines")
    assert not Path(out).exists() and Path("site.html").read_text(encoding="utf-8") == "<p>Mine</p>"


def test_a_review_needs_a_file(cli, trained):
    assert "Name one with -i" in cli("translate", trained, TOM, "--review", "a.html").err
