"""Multilingual translators: ordinary language codes find each family's own, and give transformers' text."""

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES as M2M_100
from transformers.models.mbart50.tokenization_mbart50 import FAIRSEQ_LANGUAGE_CODES as MBART_50
from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES as NLLB

import zhuyi
from tests.support import write, write_pairs
from tests.support.checkpoints import TEXTS, changed
from tests.support.parity import Reference, searched_tokens
from tests.support.serving import answer, running
from zhuyi.text.language_tags import best_language_token, chinese_script

pytestmark = pytest.mark.filterwarnings("ignore::zhuyi.InputWarning", "ignore:Recommended")
TOKENS = {"nllb": NLLB, "m2m100": [f"__{code}__" for code in M2M_100["m2m100"]], "mbart50": MBART_50}
GERMAN_TO_CHINESE = {"nllb": ("deu_Latn", "zho_Hans"), "m2m100": ("de", "zh"), "mbart50": ("de_DE", "zh_CN")}


@pytest.mark.parametrize(
    "language, nllb, m2m100, mbart50",
    [
        ("zh", "zho_Hans", "__zh__", "zh_CN"),
        ("zh-TW", "zho_Hant", None, None),
        ("粤语", "yue_Hant", None, None),
        ("en-GB", "eng_Latn", "__en__", "en_XX"),
        ("pt_BR", "por_Latn", "__pt__", "pt_XX"),
        ("ko-KR", "kor_Hang", "__ko__", "ko_KR"),
        ("ja-JP", "jpn_Jpan", "__ja__", "ja_XX"),
        ("ar-EG", "arb_Arab", "__ar__", "ar_AR"),
        ("fa", "pes_Arab", "__fa__", "fa_IR"),
        ("no", "nob_Latn", "__no__", None),
        ("sq", "als_Latn", "__sq__", None),
        ("mn", "khk_Cyrl", "__mn__", "mn_MN"),
        ("fil", "tgl_Latn", "__tl__", "tl_XX"),
        ("Tagalog", "tgl_Latn", "__tl__", "tl_XX"),
        ("ps", "pbt_Arab", "__ps__", "ps_AF"),
        ("tw", "twi_Latn", None, None),
    ],
)
def test_an_ordinary_code_finds_each_familys_own(language, nllb, m2m100, mbart50):
    assert [best_language_token(language, tokens) for tokens in TOKENS.values()] == [nllb, m2m100, mbart50]


@pytest.mark.slow
def test_every_token_can_be_asked_for_by_its_own_name():
    for tokens in TOKENS.values():
        assert [best_language_token(token.strip("_"), tokens) for token in tokens] == tokens


@pytest.mark.slow
@pytest.mark.parametrize("name", TOKENS)
def test_translations_and_scores_match_transformers(checkpoint, name):
    model, reference = zhuyi.load(checkpoint(name), device="cpu"), Reference(checkpoint(name))
    reference.tokenizer.src_lang, reference.tokenizer.tgt_lang = GERMAN_TO_CHINESE[name]
    batch = reference.batch([TEXTS[0]], text_target=["汤姆在北京。"])
    languages = {"source_lang": "German", "target_lang": "zh"}
    for beam in (1, 3):
        wanted = reference.tokens(TEXTS, forced_bos_token_id=int(batch.labels[0, 0]), num_beams=beam, max_new_tokens=8)
        assert searched_tokens(model, TEXTS, beam=beam, max_tokens=8, **languages) == wanted
    with torch.inference_mode():
        loss = float(reference.model(**batch).loss) * batch.labels.numel()
    assert model.score([(TEXTS[0], "汤姆在北京。")], **languages) == [pytest.approx(-loss, abs=1e-3)]
    rows, columns = model.trace(TEXTS[0], target="Hund", **languages).labels("cross")
    assert (columns[0].strip("_"), rows[0].strip("_")) == GERMAN_TO_CHINESE[name]


@pytest.mark.slow
def test_mbart_runs_from_its_sentencepiece_model_alone(checkpoint):
    (changed(checkpoint("mbart50")) / "tokenizer.json").unlink()
    first, second = (zhuyi.load(folder).tokenizer for folder in (checkpoint("mbart50"), "copy"))
    assert first.encode_all(TEXTS) == second.encode_all(TEXTS) and first.language_tokens == second.language_tokens


@pytest.mark.slow
def test_missing_and_unknown_languages_are_refused(cli, checkpoint):
    nllb, mbart = checkpoint("nllb"), checkpoint("mbart50")
    assert "202 languages. Give --source-lang and --target-lang." in cli("translate", nllb, "Tom").refusal
    assert "Give --source-lang." in cli("translate", nllb, "Tom", "--target-lang=zh").refusal
    traditional = ["translate", mbart, "Tom", "--max-tokens=3", "--source-lang=zh-TW"]
    assert "no target language 'zh-TW'. It has: zh_CN" in cli(*traditional, "--target-lang=zh-TW").refusal
    assert cli(*traditional, "--target-lang=en").status == 0
    assert cli("evaluate", nllb, write("a.en", "Tom"), write("a.de", "Hund"), "--max-tokens=3").status == 0
    assert "It can be a base for: translate." in cli("train", "chat", "a.en", "--base", nllb, "-o", "out").refusal
    legacy = changed(nllb, "tokenizer_config.json", legacy_behaviour=True)
    assert "sets legacy_behaviour=true" in cli("info", legacy).refusal


@pytest.mark.slow
def test_a_fine_tuned_model_keeps_its_scripts_and_can_take_others(tune):
    assert tune("translate", "nllb", "--lora=2", "--source-lang=zh-TW", "--target-lang=ace_Latn").status == 0
    model = zhuyi.load("model", device="cpu")

    def tokens(**options):
        rows, columns = model.trace("Tom", target="Hund", **options).labels("cross")
        return columns[0], rows[0]

    assert tokens() == tokens(source_lang="zh", target_lang="ace") == ("zho_Hant", "ace_Latn")
    assert tokens(source_lang="zh-CN", target_lang="fr") == ("zho_Hans", "fra_Latn")


@pytest.mark.slow
def test_one_served_model_translates_in_any_direction(checkpoint):
    model = zhuyi.load(changed(checkpoint("nllb"), "generation_config.json", max_length=6), device="cpu")
    with running({"nllb": model}) as client:
        for source, target in [("de", "zh-Hant"), ("en", "fr")]:
            wanted = model.translate(TEXTS[0], source_lang=source, target_lang=target)
            body = {"q": TEXTS[0], "source": source, "target": target}
            assert answer(client.post("/translate", json=body))["translatedText"] == wanted
            body = {"input": TEXTS[0], "source_lang": source, "target_lang": target}
            assert answer(client.post("/api/translate", json=body))["results"][0]["text"] == wanted
        assert "zh" in next(it for it in answer(client.get("/languages")) if it["code"] == "ja")["targets"]


@pytest.mark.slow
def test_madlad_loads_from_its_decoders_embedding_alone(checkpoint):
    reference = Reference(checkpoint("madlad"))
    tensors = load_file(checkpoint("madlad") / "model.safetensors")
    embedding = reference.model.shared.weight.detach()
    tensors = {name: it for name, it in tensors.items() if not name.endswith(("shared.weight", "embed_tokens.weight"))}
    save_file(tensors | {"decoder.embed_tokens.weight": embedding}, changed(checkpoint("madlad")) / "model.safetensors")
    found = zhuyi.load("copy", device="cpu").translate(TEXTS[0], target_lang="zh", max_tokens=5)
    assert found and found.split() == reference.write(f"<2zh> {TEXTS[0]}", max_new_tokens=5).split()


@pytest.mark.slow
def test_a_served_madlad_lists_its_languages_and_uses_a_memory(checkpoint):
    memory = write("memory.csv", "de,zh\nEin Hund läuft.,狗在跑。\n")
    with running({"madlad": zhuyi.load(checkpoint("madlad"), device="cpu")}, memory=memory) as client:
        assert answer(client.get("/api/models"))[0]["directions"] == [["de", "zh"], ["zh", "de"]]
        body = {"q": "Ein Hund läuft.", "source": "de", "target": "zh"}
        assert answer(client.post("/translate", json=body))["translatedText"] == "狗在跑。"


@pytest.mark.slow
def test_marian_writes_in_its_second_vocabulary(checkpoint):
    model, reference = zhuyi.load(checkpoint("marian-two"), device="cpu"), Reference(checkpoint("marian-two"))
    assert len(model.tokenizer) > len(model.target_tokenizer)
    assert searched_tokens(model, TEXTS) == reference.tokens(TEXTS)
    assert model.target_tokenizer.decode([7, 8, 9]) == reference.tokenizer.decode([7, 8, 9])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["m2m100", "nllb", "madlad"])
def test_a_model_that_learnt_traditional_chinese_writes_that(cli, tune, checkpoint, name):
    files = write_pairs("train", [(f"Open {number}", f"開啟 {number}") for number in range(12)], ("de", "zh"))
    assert tune("translate", name, "--set=corrections=false", files=files).status == 0
    traditional, simplified = write("a.csv", "de,zh\nOpen,開啟\n"), write("b.csv", "de,zh\nOpen,打开\n")
    for language in (None, "zh", "zh-TW"):
        assert zhuyi.load("model").translate("Open", target_lang=language, memory=traditional) == "開啟"
    assert "is in Simplified Chinese" in cli("translate", "model", "Open", "--memory", simplified).refusal


def test_one_rare_character_does_not_make_a_text_traditional():
    assert [chinese_script([text]) for text in ("瞭望塔", "打开", "開啟", "着火")] == [None, "Hans", "Hant", None]
