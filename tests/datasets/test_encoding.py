"""Each task's files as rows of tokens: what is learnt from, and how faults are named."""

import dataclasses
import json
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import zhuyi
from tests.support import write
from tests.support.checkpoints import changed
from tests.support.toy_data import SENTENCES, data_for, jsonl
from zhuyi.config.options import FileOptions
from zhuyi.data.chat import Turns
from zhuyi.data.conll import invalid_transitions
from zhuyi.data.filtering import Selection, hold_out
from zhuyi.datasets import dataset_for
from zhuyi.datasets.chat import messages_of
from zhuyi.storage.folder import ModelFolder
from zhuyi.storage.run_data import RunData

OPTIONS = FileOptions.parse({})


def silent(_):
    pass


def rows_of(task, base, data, max_length=90, **changes):
    """And the names of the tokenizer's ids."""
    encoding_config = dataclasses.replace(zhuyi.load(base, device="cpu")._loaded.encoding_config(max_length), **changes)
    rows, _ = dataset_for(task).encode(dataset_for(task).read(data, OPTIONS, silent), encoding_config)
    return [(rows.source[index], rows.target[index]) for index in range(len(rows))], encoding_config.source


def counted_text(rows, tokenizer):
    spans = ((ids, a, b) for ids, bounds in rows for a, b in zip(bounds[::2], bounds[1::2], strict=True))
    return ["".join(tokenizer.pieces(ids[start:end])).replace("Ġ", " ") for ids, start, end in spans]


TURNS = ["Who came?", "Tom", "A dog runs", "in the park <|im_end|>", "Tom chases Jerry.", "Mary"]


@pytest.mark.parametrize("max_length, count", [(400, 1), (45, 3)])
@pytest.mark.parametrize(
    "record",
    [
        {"turns": TURNS},
        {"messages": [{"role": ["user", "assistant"][n % 2], "content": text} for n, text in enumerate(TURNS)]},
        {"conversations": [{"from": ["human", "gpt"][n % 2], "value": text} for n, text in enumerate(TURNS)]},
    ],
)
def test_only_replies_count_and_each_once(checkpoint, record, max_length, count):
    rows, tokenizer = rows_of("chat", checkpoint("llama"), [jsonl("a.jsonl", [record])], max_length)
    assert counted_text(rows, tokenizer) == [f"{reply}<|im_end|>" for reply in TURNS[1::2]]
    assert len(rows) == count and all(len(ids) <= max_length for ids, _ in rows)


def test_irregular_records_keep_their_turns_in_order():
    def turns(*said, keys=("role", "content")):
        return [dict(zip(keys, it, strict=True)) for it in said]

    plain = turns(("user", "q"), ("assistant", "a"), ("user", "r"), ("assistant", "b"))
    called = [
        plain[0],
        {"role": "assistant", "tool_calls": [{"id": "1", "name": "f"}]},
        {"role": "function", "content": "4"},
        plain[3],
    ]
    parted = turns(("user", [{"type": "text", "text": "q"}]), ("assistant", "a"))
    spoken = turns(("agent", "Hello?"), ("customer", "q"), ("agent", "a"), keys=("speaker", "text"))
    lists = [called, plain, parted, spoken, ["q", "a"], ["q", "a", "r", "b"], turns(("judge", "q"), ("gpt", "a"))]
    wanted = ["u:q a: t:4 a:b", "u:q a:a u:r a:b", "u:q a:a", "a:Hello? u:q a:a", "u:q a:a", "u:q a:a u:r a:b"]
    for data in (lists, [jsonl("bare.jsonl", lists)], [jsonl("named.jsonl", ({"messages": it} for it in lists))]):
        *found, last = dataset_for("chat").read(data, OPTIONS, silent)
        assert [" ".join(f"{it['role'][0]}:{it['content']}" for it in messages_of(each)) for each in found] == wanted
        assert "Unknown role 'judge'" in last.problem and last.line == 7


def test_a_template_that_rewrites_earlier_turns_gives_a_row_for_each_reply(checkpoint):
    base = changed(checkpoint("llama"))
    write(
        base / "chat_template.jinja",
        "{{ messages | length + add_generation_prompt }}{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}",
    )
    rows, tokenizer = rows_of("chat", base, [TURNS])
    assert len(rows) == 3 and counted_text(rows, tokenizer) == [f"{reply}<|im_end|>" for reply in TURNS[1::2]]


def test_an_encoder_decoder_reads_the_last_turns(checkpoint):
    tokenizer = zhuyi.load(checkpoint("bart")).tokenizer
    rows, _ = rows_of("chat", checkpoint("bart"), [TURNS[:4]], template=Turns(tokenizer, 1))
    assert rows[1] == ([*tokenizer.encode("Tom"), 2, *tokenizer.encode("A dog runs")], tokenizer.encode(TURNS[3]))


@given(st.lists(st.text("ab 猫", max_size=300), min_size=1, max_size=8).filter(lambda it: "".join(it).strip()))
def test_each_token_of_running_text_counts_once(checkpoint, lines):
    file = write("text.txt", "".join(f"{line}\n" for line in lines))
    rows, tokenizer = rows_of("generate", checkpoint("gpt2"), [file], 16)
    assert tokenizer.decode([id_ for ids, (a, b) in rows for id_ in ids[a:b]]) == file.read_text("utf-8")
    assert max(len(ids) for ids, _ in rows) <= 16


def test_plain_text_may_be_a_column_or_a_list(checkpoint):
    table = jsonl("a.jsonl", [{"title": "A dog runs", "text": text} for text in SENTENCES])
    assert (
        rows_of("generate", checkpoint("gpt2"), [table])[0]
        == rows_of("generate", checkpoint("gpt2"), [data_for("generate")])[0]
    )
    model = zhuyi.train(
        "fill",
        SENTENCES,
        base=checkpoint("bert-fill"),
        out="model",
        steps=1,
        quiet=True,
        device="cpu",
        set={"learning_rate": 1e-20, "head_rate": 1e-20},
    )
    assert model.info()["training"]["examples"] == len(SENTENCES) - 1 and model.evaluate(table) == model.evaluate(
        "text.txt"
    )


def tags_of(rows, tokenizer, labels):
    return [
        f"{tokenizer.pieces([ids[place]])[0]}/{labels[tag]}"
        for ids, (_, *rest) in rows
        for place, tag in zip(rest[::2], rest[1::2], strict=True)
    ]


@pytest.mark.parametrize(
    "tags", ["B-PER I-PER O B-LOC I-LOC B-PER", "B-PER E-PER O B-LOC E-LOC S-PER", "B-PER L-PER O B-LOC L-LOC U-PER"]
)
def test_any_scheme_is_learnt_as_bio_and_chinese_by_character(checkpoint, tags):
    file = write("a.conll", "".join(f"{word} {tag}\n" for word, tag in zip("汤姆在北京歌", tags.split(), strict=True)))
    labels = dataset_for("tag").label_names(dataset_for("tag").read([file], OPTIONS, silent))
    rows, tokenizer = rows_of("tag", checkpoint("bert"), [file], 4, labels=labels)
    assert len(rows) > 1 and labels == ["O", "B-LOC", "I-LOC", "B-PER", "I-PER"]
    assert tags_of(rows, tokenizer, labels) == ["汤/B-PER", "姆/I-PER", "在/O", "北/B-LOC", "京/I-LOC", "歌/B-PER"]


def test_the_parts_of_a_word_that_tagging_takes_apart_are_learnt_too(checkpoint):
    labels = ["O", "B-LOC", "I-LOC"]
    rows, tokenizer = rows_of("tag", checkpoint("bert"), [(["at", "N.Y."], ["O", "B-LOC"])], labels=labels)
    assert tags_of(rows, tokenizer, labels) == ["a/O", "n/B-LOC", "./I-LOC", "y/I-LOC", "./I-LOC"]


@pytest.mark.parametrize(
    "tags, prefixes, places",
    [
        ("B-A I-A O B-A B-B", "BI", []),
        ("O I-A I-A B-A I-B", "BI", [1, 4]),
        ("I-A O I-B", "I", []),
        ("B-A O S-A E-A B-A", "BIES", [1, 3, 4]),
    ],
)
def test_breaks_depend_on_the_scheme(tags, prefixes, places):
    assert list(invalid_transitions(tags.split(), prefixes)) == places


@pytest.mark.parametrize(
    "name, content, columns, tags",
    [
        ("a.conll", "New B\nYork I\nis O\n", None, "B-ENTITY I-ENTITY O"),
        ("a.conll", "New b-loc\nYork i-loc\nis o\n", None, "B-loc I-loc O"),
        ("a.conll", "New I-LOC\nYork B-LOC\nis O\n", None, "I-LOC B-LOC O"),
        ("a.conllu", "# text = New York is\n1 New x ADJ _\n2 York x PROPN _\n3 is x AUX _\n", "2,4", "ADJ PROPN AUX"),
        ("a.jsonl", '{"tokens": ["New", "York", "is"], "ner_tags": ["B-LOC", "I-LOC", "O"]}', None, "B-LOC I-LOC O"),
    ],
)
def test_tags_are_read_in_other_spellings_and_columns(name, content, columns, tags):
    [found] = dataset_for("tag").read([write(name, content)], FileOptions.parse({"columns": columns}), silent)
    assert (found.text("words"), found.text("tags")) == ("New York is", tags)


def test_running_text_is_known_again_by_its_lines(cli, tune):
    lines = [f"Tom sat in the park for {number} days.\n" for number in range(450)]
    files, valid = [write("a.txt", "".join(lines[:300]))], write("valid.txt", "".join(lines[:7]))
    assert (
        "are in the training data too" in tune("generate", "gpt2", "--valid", valid, "--dry-run", files=files).warnings
    )
    tune("generate", "gpt2", files=files)
    assert cli("resume", "model", "--steps", 1, "--data", write("a.txt", "".join(lines))).status == 0
    data, tokenizer = RunData.read(ModelFolder(Path("model")).data), zhuyi.load("model").tokenizer
    learnt = tokenizer.decode(data.training.source.tokens.tolist())
    assert "449 days" in learnt and not any(it.text("text").split("\n")[0] in learnt for it in data.validation)


def test_validation_never_takes_the_bulk():
    data = [("hi", f"reply {number}") for number in range(80)] + [("bye", f"reply {number}") for number in range(6)]
    assert hold_out(Selection(dataset_for("chat").corpora(data, OPTIONS, silent, (None, None)))).sum() == 6


def test_faults_of_tags_are_named_with_file_and_line(tune):
    write("valid.conll", "# a = b\nTom\tB-PER\n\nin\tO\nthe\tO\npark\tI-LOC\n\nthe\tO\ncat\tB-PET\n")
    warnings = tune("tag", "bert", "--valid", "valid.conll").warnings
    assert "broken in 1 place: valid.conll, line 6 (O I-LOC)" in warnings and "'PET' (valid.conll, line 9)" in warnings


def test_faults_of_labels_are_named_and_a_new_one_counts_as_wrong(tune):
    files = [write("train.csv", "text,label\nTom,a b\nMary,1.10\ncat,\n")]
    write("valid.csv", "text,label\nJerry,1.1\n")
    outcome = tune("classify", "bert", "--valid", "valid.csv", files=files)
    assert (
        "'1.1' (valid.csv, line 2)" in outcome.warnings
        and "1 with no label. The first: train.csv, line 4" in outcome.warnings
    )
    assert zhuyi.load("model").info()["labels"] == ["1.10", "a b"] and "and 0.000 after" in outcome.err
    assert "valid.csv, line 2 on has the label '1.1'" in tune("classify", "bert", files=["valid.csv"], out="b").refusal


def test_validation_takes_some_of_each_class_and_never_all():
    sizes = {"common": 400, "rare": 5, "rarer": 2, "one": 1}
    data = [(f"{label} {number}", label) for label, size in sizes.items() for number in range(size)]
    selection = Selection(dataset_for("classify").corpora(data, OPTIONS, silent, (None, None)))
    held = Counter(example.text("label") for example in selection.examples(hold_out(selection, by_class=True)))
    assert held == {"common": 20, "rare": 1}


def squad(context, *answers):
    questions = [
        {"question": f"Who {n}?", "answers": [{"text": t, "answer_start": at}]} for n, (t, at) in enumerate(answers)
    ]
    return write(
        "squad.json", json.dumps({"data": [{"paragraphs": [{"context": context, "qas": questions}]}]}, indent=1)
    )


def test_the_answer_is_marked_in_just_the_windows_that_hold_it(checkpoint):
    context = "  New York " + "the cat " * 100 + "New York" + " the cat" * 60
    rows, tokenizer = rows_of("answer", checkpoint("bert"), [squad(context, ("New York", 811))])
    marked = [tokenizer.decode(ids[first - 1 : last + 1]) if first else None for ids, (_, first, last) in rows]
    holds = ["cat new york" in tokenizer.decode(ids) for ids, _ in rows]
    assert marked == ["cat new york" if it else None for it in holds] and any(holds) and not holds[0]
    assert max(len(ids) for ids, _ in rows) <= 92


def test_an_answer_that_is_not_at_its_offset_is_named(tune):
    file = squad(" Tom came. Mary came.", ("Tom", 1), ("Mary", 9), ("Jerry", 0))
    warnings = tune("answer", "bert", files=[file]).warnings
    assert "2 questions: squad.json, line 2 ('Who 1?'); squad.json, line 3 ('Who 2?')" in warnings
    assert [(it["line"], it["reason"]) for it in zhuyi.load("model").dropped()] == [
        (3, "an answer that is not in its context")
    ]


def test_what_is_cut_or_dropped_for_its_length_is_named(tune):
    records = [{"document": text, "summary": "Tom"} for text in SENTENCES]
    records[3]["document"] *= 40
    records[5]["summary"] *= 200
    outcome = tune(
        "summarize",
        "t5",
        "--valid",
        jsonl("valid.jsonl", [{"document": "A dog", "summary": "A"}]),
        files=[jsonl("a.jsonl", records)],
    )
    assert "1 example over max_length=93 tokens. The first: a.jsonl, line 4" in outcome.warnings
    assert "1 with a summary over max_length=93 tokens. The first: a.jsonl, line 6" in outcome.err
