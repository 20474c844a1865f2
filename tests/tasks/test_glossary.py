"""`--glossary`, with a model that has learnt the demo's grammar."""

import json
from pathlib import Path

import pytest

from zhuyi.config.tasks import task_spec
from zhuyi.server.schemas import task_request_schema
from zhuyi.tasks.translate.drafts import DraftGenerator

pytestmark = pytest.mark.filterwarnings("ignore::zhuyi.InputWarning")


def write(*rows, name="terms.csv"):
    Path(name).write_text("\n".join(rows), encoding="utf-8")
    return name


@pytest.mark.parametrize(
    "rows, source, target",
    [
        (["杰瑞,Gerald"], "汤姆追逐杰瑞。", "Gerald"),
        (["杰瑞,Gerald"], "杰瑞追逐杰瑞。", "Gerald"),
        (["杰瑞,the rodent"], "杰瑞追逐汤姆。", "the rodent"),
        (["杰瑞,Gerald|Jerry"], "汤姆追逐杰瑞。", "Jerry"),
        (["杰瑞,"], "汤姆追逐杰瑞。", "杰瑞"),
        (["杰瑞,Gerald"], "{n, select, other {汤姆追逐杰瑞。}}", "Gerald"),
    ],
)
def test_terms_are_used(model, rows, source, target):
    """Where so small a model puts a term differs from machine to machine, so only its count is checked."""
    record = model.translate(source, glossary=write(*rows), details=True)
    count = source.count("杰瑞")
    assert record["text"].lower().count(target.lower()) == count
    assert record["terms"] == [{"source": "杰瑞", "target": target, "used": True}] * count


def test_a_translation_that_has_its_terms_is_decoded_once(model, monkeypatch):
    searches, search = [], DraftGenerator.search
    monkeypatch.setattr(DraftGenerator, "search", lambda *it, **named: searches.extend(it[1]) or search(*it, **named))
    assert model.translate("汤姆追逐杰瑞。", glossary=write("杰瑞,Jerry")) == "Tom chases Jerry."
    assert len(searches) == 1


def test_the_memory_is_not_altered_and_a_missing_term_is_flagged(cli, trained):
    memory = write("汤姆追逐杰瑞。\tTom is after Jerry.", name="memory.tsv")
    glossaries = ["--glossary", write("杰瑞,Gerald"), "--glossary", write("汤姆,Tom", "杰瑞,Jerry", name="more.csv")]
    outcome = cli("translate", trained, "汤姆追逐杰瑞。", "--memory", memory, *glossaries, "--json")
    record = json.loads(outcome.out)
    assert (record["text"], record["flags"]) == ("Tom is after Jerry.", ["term_missing"])
    assert record["terms"] == [
        {"source": "汤姆", "target": "Tom", "used": True},
        {"source": "杰瑞", "target": "Gerald", "used": False},
    ]


def test_a_target_never_breaks_a_format_string(model):
    record = model.translate("%s追逐杰瑞。", glossary=write("杰瑞,Mr 100%"), details=True)
    assert record["text"].count("%") == 1 and "term_missing" in record["flags"]


def test_a_trace_has_the_term(model):
    assert "Gerald" in model.trace("汤姆追逐杰瑞。", glossary=write("杰瑞,Gerald")).target


def test_a_request_to_the_server_cannot_name_a_glossary():
    assert "glossary" not in task_request_schema(task_spec("translate")).model_fields
