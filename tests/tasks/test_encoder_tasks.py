"""`fill`, `classify`, `tag`, `answer` and an encoder's `align`, on tiny checkpoints."""

import json
import warnings

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import zhuyi
from tests.support import write
from tests.support.checkpoints import TEXTS, by_token, changed
from tests.support.parity import Reference
from zhuyi.data.conll import entities
from zhuyi.data.windows import windows
from zhuyi.tasks.classify.labels import match_labels
from zhuyi.tasks.metrics import answer_scores, label_scores
from zhuyi.text.values import with_whole_values

FILLER = "the cat in the park " * 50


@pytest.fixture
def tagger(checkpoint):
    tags = {None: 0, "tom": 1, "##s": 3, "new": 3, "york": 4, "北": 3, "京": 4}
    return by_token(checkpoint("bert-tag"), {name: (9 * torch.eye(5)[tag]).tolist() for name, tag in tags.items()})


@pytest.fixture
def answerer(checkpoint):
    return by_token(checkpoint("bert-answer"), {"new": [9.0, 0.0], "york": [0.0, 9.0], "who": [20.0, 20.0]})


@pytest.fixture
def classifier(checkpoint):
    return zhuyi.load(checkpoint("bert-classify"), device="cpu")


@given(st.integers(1, 300), st.integers(2, 60), st.floats(0, 0.5))
def test_windows_are_full_and_each_position_is_central_in_one(length, room, share):
    found = windows(length, room, int(share * room))
    assert [position for window in found for position in window.central] == list(range(length))
    assert all(len(seen) == min(room, length) and set(own) <= set(seen) <= set(range(length)) for seen, own in found)


@pytest.mark.parametrize("name", ["bert-fill", "roberta-fill", "xlmroberta-fill"])
def test_each_mask_gets_the_candidates_that_transformers_gives(checkpoint, name):
    reference, text = Reference(checkpoint(name)), "The [MASK] sat on the [MASK] in York"
    ids = reference.batch([text.replace(" [MASK]", reference.tokenizer.mask_token)])["input_ids"]
    shares = reference.model(ids).logits[ids == reference.tokenizer.mask_token_id].softmax(-1)
    shares[:, reference.tokenizer.all_special_ids] = 0
    found = zhuyi.load(checkpoint(name), device="cpu").fill(text, top_k=3)
    for candidates, values, tokens in zip(found, *(part.tolist() for part in shares.topk(3)), strict=True):
        assert [it["probability"] for it in candidates] == pytest.approx(values, abs=1e-5)
        assert [it["text"] for it in candidates] == [reference.tokenizer.decode([id_]).strip() for id_ in tokens]


def test_fill_answers_line_for_line_at_any_length(cli, checkpoint):
    outcome = cli("fill", checkpoint("bert-fill"), "--json", stdin=f"no mask\n\n[MASK] {FILLER} [MASK]\n")
    found = [(len(record["candidates"]), record["flags"]) for record in outcome.records]
    assert found == [(0, ["no_mask"]), (0, []), (2, ["in_pieces"])] and "Line 1 has no [MASK]" in outcome.warnings
    assert "[MASK]" not in outcome.records[2]["text"]
    command = ("evaluate", checkpoint("bert-fill"), write("a.txt", FILLER * 4), "--json")
    [scores] = cli(*command).records
    assert scores["tokens"] == 150 and scores["loss"] > 1 > scores["accuracy"] and cli(*command).records == [scores]


@pytest.mark.parametrize("name", ["bert-classify", "roberta-classify", "bart-classify"])
def test_texts_and_pairs_get_the_probabilities_that_transformers_gives(cli, checkpoint, name):
    model, reference = zhuyi.load(checkpoint(name), device="cpu"), Reference(checkpoint(name))
    inputs = [TEXTS[1], (TEXTS[0], TEXTS[2])]
    for given_, record in zip(inputs, model.classify(inputs, details=True), strict=True):
        shares = reference.model(**reference.batch([given_])).logits[0].softmax(0).tolist()
        assert list(record["probabilities"].values()) == pytest.approx(shares, abs=1e-5)
        assert record["probability"] == record["probabilities"][record["label"]] == pytest.approx(max(shares), abs=1e-5)
    line = f"{record['label']}\t{record['probability']:.4f}"
    assert cli("classify", checkpoint(name), TEXTS[0], "", "--pair", TEXTS[2]).lines == [line, ""]
    assert cli("classify", checkpoint(name), "--tabbed", stdin=f"{TEXTS[0]}\t{TEXTS[2]}\n").lines == [line]


def test_the_end_of_a_long_text_counts_for_its_label(classifier):
    with pytest.warns(zhuyi.InputWarning, match="in pieces"):
        first, second = classifier.classify([FILLER + "tom " * 9, FILLER + "york " * 9], details=True)
    assert first["flags"] == ["in_pieces"] and first["probability"] != pytest.approx(second["probability"], abs=1e-5)


def test_labels_that_do_not_exclude_each_other_each_have_a_probability(checkpoint):
    copy = changed(checkpoint("bert-classify"), problem_type="multi_label_classification")
    reference = Reference(copy)
    shares = reference.model(**reference.batch(["tom"])).logits[0].sigmoid().tolist()
    assert list(zhuyi.load(copy).classify("tom", details=True)["probabilities"].values()) == pytest.approx(shares, 1e-4)


def test_labels_of_test_data_are_matched_by_name_or_number(cli, checkpoint, classifier):
    labels, folder = classifier.classify(TEXTS), checkpoint("bert-classify")
    names = ["negative", "neutral", "positive"]
    wanted = [labels[0], labels[1], next(name for name in names if name != labels[2])]
    for header, spelt in [
        ("text\tlabel\n", str.upper),
        ("句子\t标签\n", names.index),
        ("", lambda name: name[:3]),
        ("tweet\tpolarity\n", str),
    ]:
        table = write("a.tsv", header + "".join(f"{t}\t{spelt(name)}\n" for t, name in zip(TEXTS, wanted, strict=True)))
        assert cli("evaluate", folder, table, "--json").records[0]["accuracy"] == pytest.approx(2 / 3)
    table = write("a.tsv", "text\tlabel\ntom\tneutral\nmary\tangry\n")
    assert "a.tsv, line 3: the model has no label 'angry'" in cli("evaluate", folder, table).refusal


def test_entities_are_whole_words_with_their_offsets_at_any_length(cli, tagger):
    text = f"🙂 Toms  in New York，在北京 {FILLER * 2}Tom"
    [record] = cli("tag", tagger, text, "--json").records
    wanted = [("Toms", "PER"), ("New York", "LOC"), ("北京", "LOC"), ("Tom", "PER")]
    assert [(entity["text"], entity["label"]) for entity in record["entities"]] == wanted
    assert all(text[entity["start"] : entity["end"]] == entity["text"] for entity in record["entities"])
    assert record["flags"] == ["unseen_characters", "in_pieces"]
    assert cli("tag", tagger, stdin="Tom in New York\n\nthe cat\n").lines == ["PER 0-3 Tom\tLOC 7-15 New York", "", ""]


def test_an_entity_wider_than_a_windows_edge_is_never_cut(tagger):
    texts = ["in " * count + "New York " + "in " * (200 - count) for count in range(60, 130)]
    with pytest.warns(zhuyi.InputWarning, match="in pieces"):
        assert {tuple(entity["text"] for entity in found) for found in zhuyi.load(tagger).tag(texts)} == {("New York",)}


@pytest.mark.parametrize(
    "tags, expected",
    [
        ("B-A I-A O I-A I-B B-B", [("A", 0, 2), ("A", 3, 4), ("B", 4, 5), ("B", 5, 6)]),
        ("B-A M-A E-A E-A S-A U-B B-B L-B", [("A", 0, 3), ("A", 3, 4), ("A", 4, 5), ("B", 5, 6), ("B", 6, 8)]),
        ("NOUN NOUN O", [("NOUN", 0, 1), ("NOUN", 1, 2)]),
    ],
)
def test_every_scheme_of_tags_gives_its_entities(tags, expected):
    assert entities(tags.split()) == expected


def test_a_tagger_is_scored_by_whole_entities(cli, tagger):
    columns = "-DOCSTART- O\n\nTom NNP B-person\nin IN O\nNew NNP B-LOC\nYork NNP I-LOC\npark NN I-LOC\n\n"
    columns += "北\tB-LOC\n京\tE-LOC\n在\tS-DATE\n"
    outcome = cli("evaluate", tagger, write("a.conll", columns), "--json")
    assert [outcome.records[0][key] for key in ("precision", "recall", "f1")] == pytest.approx([2 / 3, 2 / 4, 4 / 7])
    assert "has no DATE" in outcome.warnings
    assert "a.conll, line 2 has no tag" in cli("evaluate", tagger, write("a.conll", "a O\nb\n")).refusal


@pytest.mark.parametrize(
    "columns",
    [
        "Tom PER\nin O\nNew LOC\nYork LOC\n",
        "# id 1 domain=en\n1 Tom B-PER\n2 in O\n3 New B-LOC\n4 York I-LOC\n",
        "word\ttag\n#\tO\nTom\tS-PERSON\n\n# text = New York\nNew\tB-LOC\nYork\tE-LOC\n",
    ],
)
def test_columns_of_every_usual_form_give_the_same_entities(tagger, columns):
    assert zhuyi.load(tagger).evaluate(write("a.conll", columns))["f1"] == 1


def test_two_long_labels_never_share_a_short_one():
    assert match_labels(["PERCENT", "PERSON", "loc"], ["PER", "LOC"]) == {"PERSON": "PER", "loc": "LOC"}


def test_no_space_is_added_after_a_mask(checkpoint):
    labels = zhuyi.load(checkpoint("xlmroberta-fill")).trace("汤姆[MASK]北京 [MASK] a").labels("encoder")[0]
    assert "".join(labels) == "<s>▁汤姆<mask>北京<mask>▁a</s>"


def test_a_question_with_a_blank_context_keeps_its_place(answerer):
    model = zhuyi.load(answerer)
    with pytest.warns(zhuyi.InputWarning, match="Line 1 gave an empty"):
        assert model.answer([("Who?", " "), ("Who?", "New York")]) == ["", "New York"]
    with pytest.raises(zhuyi.InputError, match="as a list"):
        model.answer(("Who?", "Where?"), "New York")


@pytest.mark.parametrize("before", [0, 83, 84, 85, 400, 1000])
def test_an_answer_is_found_anywhere_in_a_context_and_never_in_the_question(answerer, before):
    context = "in " * before + "New York" + " in" * (1000 - before)
    record = zhuyi.load(answerer).answer("Who came?", context, details=True)
    assert (record["text"], record["start"], record["end"]) == ("New York", 3 * before, 3 * before + 8)


@pytest.mark.parametrize(
    "marked, whole",
    [
        *[("It was -[12.5 degrees].", "-12.5 degrees"), ("It was −12.[5] °C.", "−12.5 °C"), ("minus [3]", "minus 3")],
        *[("温度是-[12.5度]。", "-12.5度"), ("夜里零下[12度]", "零下12度"), ("有[3]万人", "3万"), ("by ±[3]%", "±3%")],
        *[("a loss of -$[3],400", "-$3,400"), ("US$ [3] million", "US$ 3 million"), ("p < .[05]", "< .05")],
        *[("1.5e-[3] m", "1.5e-3"), ("[6] × 10^23", "6 × 10^23"), ("[2] 1/2 cups", "2 1/2"), ("at [10]:30", "10:30")],
        *[
            ("COVID-[19]", "19"),
            ("1939–[1945]", "1945"),
            ("10%-[15]%", "15%"),
            ("3月-[5月]", "5月"),
            ("- [12] eggs", "12"),
        ],
        *[("<b>[5]</b>", "5"), ("It ended.[5] died.", "5"), ("10 minus [3]", "3"), ("-5 [apples]", "apples")],
    ],
)
def test_a_span_is_widened_to_whole_values_and_no_further(marked, whole):
    text = marked.replace("[", "").replace("]", "")
    assert with_whole_values(text, marked.index("["), marked.index("]") - 1).of(text) == whole


def test_an_answer_keeps_its_sign(checkpoint):
    model = zhuyi.load(by_token(checkpoint("bert-answer"), {"1": [9.0, 9.0]}))
    with warnings.catch_warnings(action="ignore"):  # The toy vocabulary has no minus sign.
        record = model.answer("Who?", "Tom had -1.2 in the park.", details=True)
    assert (record["text"], record["start"], record["end"]) == ("-1.2", 8, 12)


def test_answer_takes_its_context_from_a_file_and_is_scored_on_squad_files(cli, answerer):
    story = write("story.txt", "Tom\nin New\nYork.\n")
    assert cli("answer", answerer, "Who?", "", "--context-file", story).lines == ["New York", ""]
    assert "--context" in cli("answer", answerer, "Who?").refusal
    golds = (["Paris", "the new york!"], ["York"])
    questions = [{"question": "Who?", "answers": [{"text": t, "answer_start": 0} for t in texts]} for texts in golds]
    squad = {"version": "1.1", "data": [{"title": "a", "paragraphs": [{"context": "in New York", "qas": questions}]}]}
    rows = [{"context": "in New York", "question": "Who?", "answers": {"text": texts}} for texts in golds]
    for file in (write("a.json", json.dumps(squad)), write("a.jsonl", "\n".join(map(json.dumps, rows)))):
        [scores] = cli("evaluate", answerer, file, "--json").records
        assert (scores["exact_match"], scores["f1"]) == pytest.approx((1 / 2, (1 + 2 / 3) / 2))


def test_scores_of_answers_and_labels():
    assert answer_scores(["在北京。"], [["北京"]]) == pytest.approx({"exact_match": 0, "f1": 0.8})
    scores = label_scores(list("aaab"), list("aabb"))
    assert (scores["accuracy"], scores["macro_f1"]) == pytest.approx((0.75, (0.8 + 2 / 3) / 2))


def test_a_trace_holds_what_was_found_and_keeps_it_when_saved(answerer, classifier):
    with pytest.warns(zhuyi.InputWarning, match="the part with the answer"):
        trace = zhuyi.load(answerer).trace("Who came?", context=f"{FILLER} New York {FILLER}")
    [found] = trace.findings
    assert trace.source[found["start"] : found["end"]] == "New York" and trace.source.startswith("Who came?")
    trace.save("a.safetensors")
    assert zhuyi.Trace.load("a.safetensors").html() == trace.html()
    [found], record = classifier.trace("tom", pair="cat").findings, classifier.classify(("tom", "cat"), details=True)
    assert (found["label"], found["probability"]) == (record["label"], pytest.approx(record["probability"]))


def test_an_encoder_links_the_words_whose_vectors_choose_each_other(cli, checkpoint):
    model, reference = zhuyi.load(checkpoint("bert"), device="cpu"), Reference(checkpoint("bert"))
    pairs = [("Tom chases the cat in New York", "北京 Mary chases Tom"), ("a dog", "")]
    sides = [reference.batch([text.split()], is_split_into_words=True) for text in pairs[0]]
    for layer in (None, 1, 0):
        states = [reference.model(**side, output_hidden_states=True).hidden_states for side in sides]
        source, target = (each[2 if layer is None else layer][0, 1:-1] for each in states)
        mutual = ((source @ target.T).softmax(0) > 0.001) & ((source @ target.T).softmax(1) > 0.001)
        wanted = {(sides[0].word_ids()[i + 1], sides[1].word_ids()[j + 1]) for i, j in mutual.nonzero().tolist()}
        assert model.align(pairs, layer=layer) == [sorted(wanted), []]
    assert 0 < len(wanted) < 28
    files = write("a.en", f"tom\n{FILLER}\n"), write("a.de", "tom\ncat\n")
    outcome = cli("align", checkpoint("bert"), *files)
    assert outcome.lines == ["0-0", ""] and "line 2 is past the model's context" in outcome.warnings
