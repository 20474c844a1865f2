"""`train generate` and `train fill` from scratch, their tokenizers, and `words`."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import zhuyi
from tests.support import dropped_in, write
from tests.support.parity import Reference
from tests.support.toy_data import SENTENCES, data_for
from zhuyi.analysis.words import _ranks
from zhuyi.config.options import FileOptions
from zhuyi.config.tasks import TASKS
from zhuyi.data.drop_reasons import UNDECODABLE_BYTES
from zhuyi.data.windows import line_windows
from zhuyi.datasets import dataset_for
from zhuyi.tokenization.words import WordTokenizer

SMALL = {"width": 32, "batch_tokens": 200, "max_length": 24, "dropout": 0}


def learn(folder, task="generate", steps=40, lines=SENTENCES * 4, settings=SMALL, **options):
    file = write(Path(folder, "text.txt"), "".join(f"{line}\n" for line in lines))
    return zhuyi.train(
        task, file, out=Path(folder, "model"), steps=steps, set=settings, quiet=True, device="cpu", **options
    )


@pytest.fixture(scope="module", params=TASKS["generate"].presets)
def generator(request, tmp_path_factory):
    layers = {} if request.param == "nnlm" else {"layers": 1}
    return learn(tmp_path_factory.mktemp("writer"), arch=request.param, tokens="words", settings=SMALL | layers)


@pytest.mark.slow
def test_a_model_learns_its_lines_and_stops_at_their_end(generator):
    assert [f"Tom sat in {place}" + generator.generate(f"Tom sat in {place}", beam=1) for place in ("New", "the")] == [
        "Tom sat in New York.",
        "Tom sat in the park.",
    ]


@pytest.mark.filterwarnings("ignore:.*repeats itself")
def test_steps_equal_one_pass_and_a_batch_each_alone(generator):
    decoder, tokens = generator.module.decoder, torch.arange(5, 17).view(2, 6)
    with torch.inference_mode():
        state = decoder.start(None)
        steps = torch.cat([decoder(part, state).states for part in tokens.split([3, 1, 1, 1], 1)], 1)
        assert torch.allclose(steps, decoder(tokens, decoder.start(None)).states, atol=1e-5)
    prompts, options = ["Tom", "Mary sat in", "Jerry runs"], {"beam": 2, "min_tokens": 40, "max_tokens": 40}
    together = generator.generate(prompts, **options)
    assert together == [generator.generate(prompt, **options) for prompt in prompts]
    assert all(len(generator.tokenizer.encode(text)) == 40 for text in together)  # Which is past its context.


def test_each_token_is_scored_once(generator):
    text = "".join(f"{line}\n" for line in SENTENCES)
    scores = generator.evaluate(write("test.txt", text))
    assert scores["tokens"] == 7 * len(SENTENCES) and scores["perplexity"] < 2.5
    assert scores["bits_per_char"] == pytest.approx(scores["loss"] * scores["tokens"] / len(text) / math.log(2))


@pytest.mark.parametrize("tokens", ["subwords", "characters"])
def test_gpt2_from_scratch_runs_in_transformers(tokens):
    lines = [f"{line}\n\n汤姆  在北京。" for line in SENTENCES]
    model = learn(
        ".", steps=40, lines=lines, arch="gpt2", tokens=tokens, settings=SMALL | {"max_length": 64, "layers": 1}
    )
    theirs, text = Reference(model.export("exported")), " Tom\n在 é</s> sat"
    assert theirs.tokenizer(text)["input_ids"][1:] == model.tokenizer.encode(text)
    ours = model.generate("Tom sat", beam=1, max_tokens=20)
    assert model.info()["settings"]["lines"] is False and ours == theirs.write(
        "Tom sat", do_sample=False, max_new_tokens=20
    )
    assert model.trace("Tom sat").kinds == ["decoder"]


@given(st.lists(st.integers(0, 6), min_size=2, max_size=80), st.integers(2, 12), st.booleans())
def test_windows_leave_no_token_without_one_before_it(ids, room, overlaps):
    found = list(line_windows(ids, room, 0, 1 + overlaps * (room // 2)))
    predicted = [place for window in found for place in window[1:]]
    assert (sorted({*predicted}) if overlaps else predicted) == list(range(1, len(ids))) and max(
        map(len, found)
    ) <= room


def test_what_cannot_work_is_named(cli):
    def refusal(*options, text="Tom sat.\nMary came.\n"):
        return cli("train", "generate", write("a.txt", text), "-o", "model", "--steps", 1, *options).refusal

    assert "a.txt, line 1" in refusal() and "too few for one window" in refusal()
    assert "luong is for translate, summarize, chat" in refusal("--arch", "luong")
    assert "window needs the feed-forward" in refusal("--set=window=3")
    assert "encoder is none" in refusal("--set=encoder=recurrent")


@pytest.mark.parametrize(
    "text, words",
    [
        ("he said , it 's <unk> in the u.s.\n", ["he", "said", ",", "it", "'s", "<unk>", "in", "the", "u.s.", "\n"]),
        ("Well, it's (nearly) done.\n", ["Well", ",", "it's", "(", "nearly", ")", "done", ".", "\n"]),
        ("明月光，地上霜。\n", [*"明月光，地上霜。\n"]),
    ],
)
def test_words_are_cut_as_the_text_has_them(text, words):
    tokenizer = WordTokenizer.learn([text], 100)
    ids = tokenizer.encode(text)
    assert tokenizer.pieces(ids) == words and tokenizer.decode(ids) == text and tokenizer.unknown not in ids
    assert tokenizer.encode("zebra") == [tokenizer.unknown]
    assert tokenizer.pieces(tokenizer.encode(f"{words[0]}{min({',', '，'} & {*words})}"))[0] == words[0]


def test_an_encoder_learns_to_fill_and_is_then_a_base(tune, cli):
    model = learn(".", "fill", 120, tokens="words", settings=SMALL | {"layers": 1})
    assert model.fill("Tom sat in New [MASK].")[0][0]["text"] == "York"
    for task, more in (("classify", []), ("tag", []), ("answer", ["--context", "Tom came."])):
        assert "with a fresh head" in tune(task, "model", out=task).err
        assert len(cli(task, task, "Tom", *more).lines) == 1


def test_an_encoder_of_characters_offers_only_text_and_repeats_from_its_settings(cli):
    model = learn(".", "fill", 1, tokens="characters", settings=SMALL | {"layers": 1})
    assert all(it["text"].strip("\ufffd") for it in model.fill("Tom [MASK]at.", top_k=300)[0])
    assert len(model.words("Tom")[0]["neighbours"]) == 10
    assert cli("train", "fill", data_for("fill"), "--config", "model/settings.json", "-o", "again").status == 0


@pytest.fixture(scope="module")
def worded(tmp_path_factory):
    """Its vectors are set by hand."""
    model = learn(tmp_path_factory.mktemp("worded"), steps=1, tokens="words")
    table = model.module.decoder.embedding.weight.data
    axes = torch.eye(32)
    for word, vector in {"Tom": axes[0], "Jerry": axes[0] + axes[1], "came": axes[2], "sat": axes[2] + axes[1]}.items():
        table[model.tokenizer.encode(word)] = 20 * vector
    return model


def test_neighbours_analogies_and_unknown_words(worded):
    with pytest.warns(zhuyi.InputWarning, match="does not know 'zebra'"):
        tom, zebra = worded.words("Tom", "zebra", top_k=2, plot="words.svg")
    assert tom["neighbours"][0]["text"] == "Jerry" and len(tom["neighbours"]) == 2 and zebra["neighbours"] == []
    assert worded.words("Tom", "Jerry", "came", analogy=True)[0]["neighbours"][0]["text"] == "sat"
    assert Path("words.svg").stat().st_size
    with pytest.raises(zhuyi.InputError, match="takes three words"):
        worded.words("Tom", analogy=True)


def test_a_similarity_list_is_ranked(worded):
    file = write("pairs.tsv", "word1\tword2\tscore\nTom\tJerry\t9\nJerry\tsat\t4\nTom\tcame\t1\nTom\tzebra\t5\n")
    with pytest.warns(zhuyi.InputWarning, match="1 pair with an unknown word, such as zebra"):
        assert worded.words(similarity=file) == [{"spearman": pytest.approx(1), "pairs": 3, "unknown_pairs": 1}]
    assert worded.words(similarity=write("pairs.txt", "Tom Jerry 1\nJerry sat 4\nTom came 9\n"))[0]["spearman"] < -0.99
    assert _ranks([5, 1, 5, 9]) == [2.5, 1, 2.5, 4]


@pytest.mark.parametrize("name", ["bert", "gpt2", "roberta-fill"])
def test_gensim_reads_the_vectors_of_a_pretrained_model(cli, checkpoint, name):
    from gensim.models import KeyedVectors

    [whole, parts] = cli("words", checkpoint(name), "the", "thecat", "--export", "vectors.txt", "--json").records
    [(word, similarity)] = KeyedVectors.load_word2vec_format("vectors.txt").most_similar("the", topn=1)
    assert whole["neighbours"][0] == {"text": word, "similarity": pytest.approx(similarity, abs=1e-4)}
    assert parts["neighbours"] and np.isfinite(parts["neighbours"][0]["similarity"])


@pytest.mark.parametrize("task", ["generate", "fill"])
def test_a_line_of_invalid_json_is_listed_as_dropped(cli, task):
    lines = [json.dumps({"text": sentence}) for sentence in SENTENCES * 4]
    lines[6] = '{"text": "never closed'
    outcome = cli("train", task, write("lm.jsonl", "\n".join(lines)), "-o", "model", "--dry-run", "--device=cpu")
    assert [(row["line"], row["reason"]) for row in dropped_in(outcome)] == [(7, "not valid JSON")]


def test_an_undecodable_byte_costs_only_its_own_line():
    lines = [f"Zeile {number} über Käse.".encode() for number in range(1, 3001)]
    lines[99] = b"Bad \xff byte."
    options = FileOptions.parse({"encoding": "utf-8"})
    examples = dataset_for("generate").read([write("lm.txt", b"\n".join(lines))], options, print)
    assert [(example.line, example.problem) for example in examples if example.problem] == [(100, UNDECODABLE_BYTES)]
    kept_text = "".join(example.text("text") for example in examples if not example.problem)
    assert kept_text.encode().splitlines() == lines[:99] + lines[100:]
