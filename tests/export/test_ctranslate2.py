"""Exports, as CTranslate2 runs them."""

import json
import re
from pathlib import Path

import ctranslate2
import pytest
import sentencepiece
import soundfile
import tokenizers
import transformers

import zhuyi
from tests.support import ROOT, need_downloads, write
from tests.support.checkpoints import TEXTS, changed
from zhuyi.text.masking import SYMBOLS

pytestmark = pytest.mark.filterwarnings("ignore::zhuyi.InputWarning")


def test_the_example_of_the_docs_gives_the_same_greedy_text(model, pairs, monkeypatch):
    page = (ROOT / "docs/how-to/export.md").read_text("utf-8")
    [example] = re.findall(r"```python\n(import ctranslate2.*?)```", page, re.S)
    model.export("de-en-ct2", format="ctranslate2")
    names = {"lines": [source for source, _ in pairs[:40]]}
    exec(example, names)
    # zhuyi would repair an output that fails its checks, which an export cannot do.
    monkeypatch.setattr("zhuyi.tasks.translate.drafts.DraftGenerator._find_faults", lambda *_: set())
    assert names["translations"] == model.translate(names["lines"], beam=1)


def test_an_exported_translator_never_generates_a_placeholder(model):
    theirs = ctranslate2.Translator(str(model.export("out", format="ctranslate2")))
    source = sentencepiece.SentencePieceProcessor("out/source.spm").encode(f"{SYMBOLS[0]}追逐杰瑞", out_type=str)
    [result] = theirs.translate_batch([source], beam_size=5, num_hypotheses=5)
    assert all(tokens and set(SYMBOLS).isdisjoint(tokens) for tokens in result.hypotheses)


@pytest.mark.parametrize("settings", ["--arch=transformer-base --set=heads=2", "--set=positions=none --set=score=dot"])
def test_variants_of_a_transformer_from_scratch_export_with_the_same_scores(train, pairs, settings):
    assert train("--steps", 5, "--set=warmup=1", "--set=feed_forward=16", *settings.split()).status == 0
    model = zhuyi.load("model")
    theirs = ctranslate2.Translator(str(model.export("out", format="ctranslate2")))
    sides = [sentencepiece.SentencePieceProcessor(f"out/{side}.spm") for side in ("source", "target")]
    tokens = [side.encode([pair[n] for pair in pairs[:5]], out_type=str) for n, side in enumerate(sides)]
    # The tokens that it never writes have lost their share. That of the placeholders is not small.
    model.module.decoder.output_bias.data[[model.target_tokenizer.encode(it)[-1] for it in SYMBOLS]] = -1e4
    assert [sum(it.log_probs) for it in theirs.score_batch(*tokens)] == pytest.approx(model.score(pairs[:5]), rel=2e-3)


@pytest.mark.parametrize("name", ["t5", "flan-t5", "bart", "marian", "gpt2", "llama"])
def test_a_family_gives_the_same_greedy_text(cli, checkpoint, name):
    options = cli("export", checkpoint(name), "--format=ctranslate2", "-o", "out").err.splitlines()[1].split(": ")[-1]
    options = eval(f"dict({options})") | {"beam_size": 1}
    model, text = zhuyi.load(checkpoint(name)), ">>deu<< " * (name == "marian") + TEXTS[0]
    frame, ours = model.tokenizer.special_tokens, {"beam": 1, "max_tokens": 12}
    tokens = model.tokenizer.pieces([*frame.before, *model.tokenizer.encode(text), *frame.after])
    if name == "marian":  # Its end token is added by the model.
        tokens = [">>deu<<", *sentencepiece.SentencePieceProcessor("out/source.spm").encode(TEXTS[0], out_type=str)]
    if name in ("gpt2", "llama"):
        assert name == "llama" or tokenizers.Tokenizer.from_file("out/tokenizer.json").encode(text).tokens == tokens
        options |= {"max_length": 12}
        [ids] = ctranslate2.Generator("out").generate_batch([tokens], **options)[0].sequences_ids
        wanted = model.generate(text, **ours)
    else:
        [found] = ctranslate2.Translator("out").translate_batch([tokens], **options | {"max_decoding_length": 12})
        names = model.target_tokenizer.pieces(range(len(model.target_tokenizer)))
        # zhuyi gives the last place to the end token, where a checkpoint asks for that.
        ids = list(map(names.index, found.hypotheses[0]))[: 11 if name in ("bart", "marian") else 12]
        wanted = model.translate(text, split=False, **ours) if name == "marian" else model.generate(text, **ours)
    assert wanted.split() and model.target_tokenizer.decode(ids).split() == wanted.split()


@pytest.mark.parametrize("name, has_json", [("marian", False), ("t5", False), ("t5", True), ("bart", True)])
def test_a_source_gets_one_end_token_from_whichever_tokenizer_is_exported(checkpoint, name, has_json):
    folder = changed(checkpoint(name))
    if not has_json:
        (folder / "tokenizer.json").unlink(missing_ok=True)
    model = zhuyi.load(folder)
    model.export("out", format="ctranslate2")
    if has_json:
        source = tokenizers.Tokenizer.from_file("out/tokenizer.json").encode(TEXTS[0]).tokens
    else:
        source = sentencepiece.SentencePieceProcessor("out/source.spm").encode(TEXTS[0], out_type=str)
    frame = model.tokenizer.special_tokens
    wanted = [*frame.before, *model.tokenizer.encode(TEXTS[0]), *frame.after]
    added = json.loads(Path("out/config.json").read_text())["add_source_eos"]
    assert [*source, *["</s>"][:added]] == model.tokenizer.pieces(wanted)
    assert not Path("out/spiece.model").exists()


def test_an_exported_whisper_detects_the_language_and_gives_the_same_text(shared_data):
    need_downloads()
    model, files = zhuyi.load("openai/whisper-tiny"), sorted(shared_data.glob("speech_samples/*.wav"))
    theirs = ctranslate2.models.Whisper(str(model.export("out", format="ctranslate2")))
    assert len(files) == 5
    for file in files:
        sound = transformers.WhisperFeatureExtractor()(soundfile.read(file)[0], sampling_rate=16_000).input_features
        [[(language, _), *_]] = theirs.detect_language(features := ctranslate2.StorageView.from_array(sound))
        prompt = ["<|startoftranscript|>", language, "<|transcribe|>", "<|notimestamps|>"]
        [ids] = theirs.generate(features, [prompt], beam_size=1)[0].sequences_ids
        assert language == "<|en|>" and model.target_tokenizer.decode(ids).strip() == model.transcribe(file)


def test_a_language_model_from_scratch_generates_in_ctranslate2(cli, pairs):
    lines = write("text.txt", "".join(f"{target}\n" for _, target in pairs[:60]))
    assert cli("train", "generate", lines, "-o", "model", "--steps=2", "--set=width=16").status == 0
    options = cli("export", "model", "--format=ctranslate2", "-o", "out").err.splitlines()[1].split(": ")[-1]
    prompt = sentencepiece.SentencePieceProcessor("out/source.spm").encode(pairs[0][1], out_type=str)
    results = ctranslate2.Generator("out").generate_batch([prompt] * 20, **eval(f"dict({options})") | {"max_length": 5})
    assert len({tuple(result.sequences[0]) for result in results}) > 1


def test_unsupported_models_are_refused_and_an_export_can_be_overwritten(cli, train, checkpoint):
    train("--steps", 1, "--arch=luong")
    assert "no recurrent" in cli("export", "model", "--format=ctranslate2", "-o", "out").refusal
    assert "that generate text" in cli("export", checkpoint("bert-fill"), "--format=ctranslate2", "-o", "out").refusal
    assert not Path("out").exists()
    for kind, weights in (("ctranslate2", "model.bin"), ("transformers", "model.safetensors")) * 2:
        assert cli("export", checkpoint("gpt2"), "--format", kind, "-o", "out", "--overwrite").status == 0
        assert [path.name for path in Path("out").glob("model.*")] == [weights]
