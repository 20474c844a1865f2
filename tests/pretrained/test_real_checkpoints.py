"""A few small real checkpoints. They are downloaded, so these tests run only where all must."""

import pytest

import zhuyi
from tests.support import need_downloads
from tests.support.checkpoints import TEXTS
from tests.support.parity import Reference

pytestmark = pytest.mark.filterwarnings("ignore::zhuyi.InputWarning")
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def like_transformers(name):
    need_downloads()
    model, reference = zhuyi.load(name, device="cpu"), Reference(name)
    assert max(reference.gaps(model, TEXTS)) < 1e-4
    texts, tokenizer = [*TEXTS, "Grüße  aus 北京，①🙂 don't"], model.tokenizer
    assert [
        tokenizer.tokenize(t).with_special_tokens(tokenizer.special_tokens).ids for t in texts
    ] == reference.tokenizer(texts).input_ids
    return model, reference


def test_t5_translates():
    model, reference = like_transformers("google-t5/t5-small")
    assert model.translate("The house is wonderful.", target_lang="de") == "Das Haus ist wunderbar."
    wanted = [reference.write(f"translate English to French: {text}", max_new_tokens=50) for text in TEXTS]
    assert model.translate(TEXTS, target_lang="fr", beam=1) == wanted


def test_gpt2_generates_and_scores_grammatical_text_higher():
    model, reference = like_transformers("openai-community/gpt2")
    assert model.generate(TEXTS, max_tokens=12) == [reference.write(text, max_new_tokens=12) for text in TEXTS]
    assert model.score("The dogs are barking.") > model.score("The dogs is barking.")


def test_gpt2_keeps_its_scores_in_int8():
    """It has outlier features, as large models do and tiny ones do not."""
    exact, quantized = (zhuyi.load("openai-community/gpt2", precision=name) for name in ("float32", "int8"))
    assert quantized.score(TEXTS) == pytest.approx(exact.score(TEXTS), rel=0.06)


def test_smollm_remembers_a_dialogue():
    model, reference = like_transformers(SMOL)
    turns = [("user", "My name is Mei."), ("assistant", "Hello, Mei!"), ("user", "What is my name?")]
    messages = [{"role": role, "content": content} for role, content in turns]
    assert model.chat(messages, max_tokens=16) == reference.write(messages, max_new_tokens=16).strip()


def test_chinese_bert_fills_a_mask():
    model, _ = like_transformers("google-bert/bert-base-chinese")
    assert model.fill("北京是中国的首[MASK]。", details=True)["text"] == "北京是中国的首都。"


def test_modernbert_fills_a_mask_and_matches_past_its_window():
    model, reference = like_transformers("answerdotai/ModernBERT-base")
    assert max(reference.gaps(model, [" ".join(TEXTS * 3), TEXTS[0]])) < 1e-4
    assert model.fill("The capital of France is [MASK].", details=True)["text"] == "The capital of France is Paris."


def test_distilbert_answers_from_a_long_context():
    model, _ = like_transformers("distilbert/distilbert-base-cased-distilled-squad")
    filler = "The weather was mild, and the harvest was good that year. " * 60
    assert model.answer("Who built the bridge?", f"{filler}The bridge was built by Li Chun. {filler}") == "Li Chun"
