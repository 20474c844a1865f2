"""Pretrained families, on tiny random checkpoints: as transformers runs them, or refused."""

import errno
import json
import mmap
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import zhuyi
from tests.support import write
from tests.support.checkpoints import EVERY_CHECKPOINT, TEXTS, changed
from tests.support.parity import Reference
from zhuyi.text.language_tags import best_tag

pytestmark = pytest.mark.filterwarnings("ignore::zhuyi.InputWarning", "ignore:Recommended")


@pytest.mark.parametrize("name", EVERY_CHECKPOINT)
def test_tokens_logits_and_attention_weights_match_transformers(checkpoint, name):
    model, reference = zhuyi.load(checkpoint(name), device="cpu"), Reference(checkpoint(name))
    tokenizer, texts = model.tokenizer, [*TEXTS, "汤姆在北京。", "Der Hund läuft"]
    assert [
        tokenizer.tokenize(text).with_special_tokens(tokenizer.special_tokens).ids for text in texts
    ] == reference.tokenizer(texts).input_ids
    assert max(reference.gaps(model, TEXTS)) < 1e-5
    trace = model.trace(TEXTS[0], **_options(name))
    assert trace.kinds == list(model.module.attentions()) and TEXTS[0] in trace.source


def _options(name):
    if name in ("marian", "madlad", "nllb", "m2m100", "mbart50"):
        return {"source_lang": "en", "target_lang": "de", "max_tokens": 8}
    return {"context": TEXTS[1]} if name.endswith("answer") else {}


SETTINGS = [
    {},
    {"num_beams": 3},
    {"num_beams": 3, "length_penalty": 2.0, "early_stopping": True, "no_repeat_ngram_size": 2, "min_new_tokens": 4},
    {"repetition_penalty": 1.7, "suppress_tokens": [5, 6, 7]},
    {"repetition_penalty": 1.3, "num_beams": 2, "renormalize_logits": True, "eos_token_id": [1, 2, 20, 30, 40]},
]


@pytest.mark.parametrize("name", ["gpt2", "llama", "bart", "flan-t5"])
def test_generation_with_the_checkpoints_settings_matches_transformers(checkpoint, name):
    reference, written = Reference(checkpoint(name)), set()
    for settings in SETTINGS + [{"forced_bos_token_id": 9, "num_beams": 2}] * (name == "bart"):
        settings = {"max_new_tokens": 10, "forced_eos_token_id": None} | settings
        model = zhuyi.load(changed(checkpoint(name), "generation_config.json", **settings), device="cpu")
        ours = model.generate(TEXTS)
        assert ours == [reference.write(text, **settings) for text in TEXTS], settings
        written.add(tuple(ours))
    assert len(written) > 3


def test_marian_takes_a_language_tag_and_never_generates_the_pad_token(checkpoint):
    model, reference = zhuyi.load(checkpoint("marian"), device="cpu"), Reference(checkpoint("marian"))
    for beam in (None, 1):
        wanted = [reference.write(f">>deu<< {text}", num_beams=beam or 4) for text in TEXTS]
        assert model.translate(TEXTS, target_lang="de", beam=beam) == wanted and all(wanted)
        assert model.translate([f">>deu<< {text}" for text in TEXTS], beam=beam) == wanted
    for options, message in [({}, "Give --target-lang"), ({"target_lang": "zh"}, "no tag for 'zh'")]:
        with pytest.raises(zhuyi.InputError, match=f"{message}.*>>deu<< >>fra<<"):
            model.translate("Tom", **options)


@pytest.mark.parametrize(
    "wanted, tag",
    [
        (None, "cmn_Hans"),
        ("zh-TW", "cmn_Hant"),
        ("繁体中文", "cmn_Hant"),
        ("cmn", "cmn"),
        ("yue", "yue_Hant"),
        ("fr-CA", "fr_CA"),
        ("French", "fr"),
        ("fr-BE", "fr"),
    ],
)
def test_a_language_tag_is_chosen_by_script_and_region_too(checkpoint, wanted, tag):
    ids = json.loads(
        (changed(checkpoint("marian"), "tokenizer_config.json", target_lang="zho") / "vocab.json").read_text()
    )
    tags = [f">>{name}<<" for name in ("cmn", "cmn_Hant", "cmn_Hans", "yue_Hant", "fr_CA", "fr")]
    names = [*list(ids)[:2], *tags, *list(ids)[2 + len(tags) :]]
    Path("copy/vocab.json").write_text(json.dumps({name: id_ for id_, name in enumerate(names)}))
    assert zhuyi.load("copy").trace("Tom", target="a", target_lang=wanted).labels("encoder")[0][0] == f">>{tag}<<"


@pytest.mark.parametrize(
    "tags, choices",
    [
        ("por pob", {"pt-BR": "pob", "pt_BR.UTF-8": "pob", "pob": "pob", "pt": "por", "pt-PT": "por", "gl": None}),
        ("por", {"pt-BR": "por", "pob": "por"}),
        ("pob", {"pt": "pob", "pt-PT": None}),
        ("pt pt_br pt_PT", {"pob": "pt_br", "pt-PT": "pt_PT", "Portuguese": "pt"}),
        ("srp_Latn srp_Cyrl", {"sr": "srp_Cyrl", "sr@latin": "srp_Latn", "sr-ME": "srp_Latn"}),
        ("cmn_Hans", {"zh-SG": "cmn_Hans", "zh-HK": None, "zh-Hant": None}),
        ("zh_cn zh_tw", {"zh-Hant": "zh_tw", "zh-HK": "zh_tw", "简体中文": "zh_cn", "zh": "zh_cn"}),
        ("nob nno afr mkd", {"nb": "nob", "no": "nob", "nn": "nno", "af": "afr", "mk-MK": "mkd"}),
        ("arb arz pes swh zsm_Latn tgl", {"ar": "arb", "fa": "pes", "sw": "swh", "ms": "zsm_Latn", "fil": "tgl"}),
    ],
)
def test_a_tag_is_found_under_any_code_and_never_for_another_variety(tags, choices):
    found = {wanted: best_tag(wanted, [f">>{tag}<<" for tag in tags.split()]) for wanted in choices}
    assert {wanted: tag and tag.strip("<>") for wanted, tag in found.items()} == choices


def with_tags(folder, *names):
    """A Marian model into Portuguese whose two tags are these."""
    path = changed(folder, "tokenizer_config.json", target_lang="pt") / "vocab.json"
    path.write_text(path.read_text().replace("deu", names[0]).replace("fra", names[1]))
    return zhuyi.load("copy")


def first_tokens(model, text="Tom", **options):
    return model.trace(text, target="a", **options).labels("encoder")[0][:2]


def test_brazilian_portuguese_gets_its_own_tag_and_a_missing_variety_is_refused(checkpoint):
    model = with_tags(checkpoint("marian"), "por", "pob")
    assert [first_tokens(model, target_lang=it)[0] for it in ("pt-BR", None)] == [">>pob<<", ">>por<<"]
    with pytest.raises(zhuyi.InputError, match=r"no tag for 'pt-PT'\. It has: >>pob<<"):
        with_tags(checkpoint("marian"), "glg", "pob").translate("Tom", target_lang="pt-PT")


def test_a_t5_without_prompts_takes_its_tag_or_refuses_a_target_language(cli, checkpoint):
    assert "would have no effect" in cli("translate", checkpoint("flan-t5"), "Tom", "--target-lang=de").refusal
    assert cli("translate", checkpoint("flan-t5"), "Tom", "--target-lang=de", "--prompt=de: ", "--max-tokens=2").lines
    assert cli("evaluate", checkpoint("flan-t5"), write("a.en", "Tom"), write("a.de", "Hund"), "--max-tokens=2").lines
    path = changed(checkpoint("flan-t5")) / "tokenizer.json"
    tokenizer = json.loads(path.read_bytes())
    tokenizer["model"]["vocab"][-3:] = [[name, 0.0] for name in ("<2de>", "<2zh>", "<2zh_Hant>")]
    path.write_text(json.dumps(tokenizer))
    model = zhuyi.load("copy")
    assert "<2de>" in first_tokens(model, target_lang="German") and "<2zh>" in first_tokens(model, "<2zh> Tom")
    assert "<2zh_Hant>" in first_tokens(model, target_lang="zh-TW")
    assert "no tag for 'fr'" in cli("translate", "copy", "Tom", "--target-lang=fr").refusal
    assert "Give --target-lang" in cli("translate", "copy", "Tom").refusal


def test_a_model_that_writes_one_script_of_chinese_refuses_the_other(checkpoint):
    path = changed(checkpoint("marian"), "tokenizer_config.json", target_lang="zh") / "vocab.json"
    names = list(json.loads(path.read_text()))
    names[2:6] = "这个为时"
    path.write_text(json.dumps({name: id_ for id_, name in enumerate(names)}))
    model = zhuyi.load("copy")
    assert model.translate("Tom", target_lang="zh-CN") == model.translate("Tom")
    with pytest.raises(zhuyi.InputError, match="writes Simplified Chinese"):
        model.translate("Tom", target_lang="zh-TW")


def test_a_language_tag_in_the_input_is_used_and_an_unknown_one_is_flagged(checkpoint):
    model = zhuyi.load(checkpoint("marian"))
    wrong, right = model.translate([">>xx<< Tom", " >>deu<< Tom"], target_lang="fr", details=True)
    assert (wrong["text"], wrong["flags"]) == ("", ["unknown_tag"])
    assert right["text"] == model.translate("Tom", target_lang="de")
    scores = [model.score([(source, "Hund")], target_lang=code) for source, code in [(">>deu<< a", "fr"), ("a", "de")]]
    assert scores[0] == scores[1] != model.score([("a", "Hund")], target_lang="fr")
    for method, source in [(model.score, "a"), (model.align, "a"), (model.align, ">>deu<< a")]:
        with pytest.raises(zhuyi.InputError, match="Give --target-lang"):
            method([(source, "Hund")])


def test_a_task_that_a_checkpoint_has_no_settings_for_runs_with_a_warning(cli, checkpoint):
    copy = changed(checkpoint("bart"), task_specific_params={"summarization": {"num_beams": 2}})
    assert "has settings only for summarize" in cli("translate", copy, "Tom").warnings
    assert "rouge1" in cli("evaluate", copy, write("a.tsv", "Tom chases Jerry.\tA cat.\n"), "--max-tokens", 2).out


@pytest.mark.parametrize("name, file", [("bert", "vocab.txt"), ("gpt2", "merges.txt")])
def test_a_truncated_vocabulary_gets_a_warning(cli, checkpoint, name, file):
    path = Path(with_old_tokenizer(checkpoint(name)), file)
    assert not cli("info", "copy").warnings
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[: len(lines) * 3 // 4]))
    assert "Is the file cut off?" in cli("info", "copy").warnings


def test_tokenizer_config_overrides_tokenizer_json(checkpoint):
    for name, changes in [("roberta-tag", {"add_prefix_space": True}), ("bert", {"do_lower_case": False})]:
        shutil.rmtree("copy", ignore_errors=True)
        copy = changed(checkpoint(name), "tokenizer_config.json", **changes)
        ids, before = (zhuyi.load(folder).tokenizer.encode(TEXTS[0]) for folder in (copy, checkpoint(name)))
        assert before != ids == Reference(copy).tokenizer.encode(TEXTS[0], add_special_tokens=False)


def test_t5_has_a_prompt_and_settings_for_each_task(checkpoint):
    model, reference = zhuyi.load(checkpoint("t5"), device="cpu"), Reference(checkpoint("t5"))
    translation = reference.write(f"to fr: {TEXTS[0]}", num_beams=3, max_new_tokens=8)
    assert model.translate(TEXTS[0], target_lang="fr", max_tokens=8) == translation
    assert model.summarize(TEXTS[1]) == reference.write(f"sum: {TEXTS[1]}", num_beams=2, min_length=4, max_length=9)
    with pytest.raises(zhuyi.InputError, match=r"en→de, en→fr\. Choose with --target-lang"):
        model.translate("Tom")


def rewritten(folder, change):
    copy = changed(folder)
    tensors = change({name: tensor.clone() for name, tensor in load_file(copy / "model.safetensors").items()})
    (copy / "model.safetensors").unlink()
    save_file(tensors, copy / "model.safetensors")
    return copy


def in_shards(folder):
    copy = changed(folder)
    (copy / "model.safetensors").unlink()
    Reference(folder).model.save_pretrained(copy, max_shard_size="8KB")
    assert len(list(copy.glob("model-*.safetensors"))) > 2
    return copy


def pickled(folder, **options):
    copy = changed(folder)
    (copy / "model.safetensors").unlink()
    torch.save(Reference(folder).model.state_dict(), copy / "pytorch_model.bin", **options)
    return copy


def with_old_names(folder):
    def old(name):
        return name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta").removeprefix("transformer.")

    return rewritten(folder, lambda tensors: {old(name): tensor for name, tensor in tensors.items()})


def with_old_tokenizer(folder):
    (changed(folder) / "tokenizer.json").unlink()
    return "copy"


@pytest.mark.parametrize("name", ["bert-fill", "gpt2", "bart", "t5"])
@pytest.mark.parametrize("layout", [in_shards, pickled, with_old_names, with_old_tokenizer])
def test_other_checkpoint_layouts_load_the_same_model(checkpoint, name, layout):
    first, second = (zhuyi.load(folder, device="cpu") for folder in (checkpoint(name), layout(checkpoint(name))))
    torch.testing.assert_close(second.module.state_dict(), first.module.state_dict(), rtol=0, atol=0)
    assert second.tokenizer.special_tokens[:2] == first.tokenizer.special_tokens[:2]
    assert second.tokenizer.encode_all(TEXTS) == first.tokenizer.encode_all(TEXTS)


def with_another_output(folder):
    def added(tensors):
        embedding = next(it for name, it in tensors.items() if name.endswith(("shared.weight", "wte.weight")))
        return tensors | {"lm_head.weight": embedding.flip(0)}

    return rewritten(folder, added)


def test_marian_ignores_a_stale_output_matrix(checkpoint):
    first, second = (zhuyi.load(it) for it in (checkpoint("marian"), with_another_output(checkpoint("marian"))))
    torch.testing.assert_close(second.module.state_dict(), first.module.state_dict(), rtol=0, atol=0)
    assert zhuyi.load(changed("copy", tie_word_embeddings=False)).module.config.tied is False


@pytest.mark.parametrize("name", ["t5", "bart", "gpt2"])
def test_other_families_use_the_output_matrix_that_they_store(checkpoint, name):
    model = zhuyi.load(with_another_output(checkpoint(name)), device="cpu")
    assert not model.module.config.tied and max(Reference("copy").gaps(model, TEXTS)) < 1e-5
    config = json.loads((model.export("out") / "config.json").read_text())
    assert config["tie_word_embeddings"] is (name == "t5") and max(Reference("out").gaps(model, TEXTS)) < 1e-5


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_file_of_weights_is_mapped_once(checkpoint):
    path = (changed(checkpoint("gpt2")) / "model.safetensors").resolve()
    model = zhuyi.load("copy", device="cpu")
    assert Path("/proc/self/maps").read_text().count(str(path)) == 1 and model.score("Tom") < 0


@pytest.mark.parametrize(
    "layout, owner, function, error",
    [
        (changed, mmap, "mmap", OSError(errno.ENOMEM, "Nicht genügend Hauptspeicher verfügbar")),
        (pickled, torch, "load", RuntimeError("unable to mmap 9 bytes from file: Cannot allocate memory (12)")),
    ],
)
def test_out_of_memory_is_not_reported_as_a_damaged_file(checkpoint, monkeypatch, layout, owner, function, error):
    def fail(*_, **__):
        raise error

    folder = layout(checkpoint("gpt2"))
    monkeypatch.setattr(owner, function, fail)
    with pytest.raises(MemoryError, match="not enough memory to load"):
        zhuyi.load(folder)


def test_half_precision_weights_run_in_the_precision_that_is_asked_for(checkpoint):
    copy = rewritten(checkpoint("llama"), lambda tensors: {name: it.bfloat16() for name, it in tensors.items()})
    model, half = zhuyi.load(copy, device="cpu"), zhuyi.load(copy, precision="bfloat16", device="cpu")
    assert max(Reference(copy).gaps(model, TEXTS)) < 1e-5
    assert {parameter.dtype for parameter in half.module.parameters()} == {torch.bfloat16}
    assert half.score(TEXTS) == pytest.approx(model.score(TEXTS), rel=0.02)


@pytest.mark.parametrize(
    "name, changes, message",
    [
        ("gpt2", {"model_type": "mamba"}, "is a 'mamba' model. zhuyi runs: Marian; NLLB-200 and M2M-100; mBART-50"),
        ("gpt2", {"auto_map": {"AutoModel": "own.Model"}}, "code of its own"),
        ("gpt2", {"architectures": ["GPT2DoubleHeadsModel"]}, "whose head zhuyi does not implement"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "sets scale_attn_by_inverse_layer_idx=true"),
        ("gpt2", {"activation_function": "mish"}, 'sets activation_function="mish"'),
        ("gpt2", {"n_layer": 3}, "lacks h.2."),
        ("gpt2", {"n_layer": 1}, "holds h.1."),
        ("gpt2", {"n_inner": 8}, "but by config.json it is [16, 8]"),
        ("gpt2", {"n_head": "two"}, "config.json is damaged"),
        ("llama", {"rope_parameters": {"rope_type": "longrope"}}, "sets rope_parameters="),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2}}, "sets rope_scaling="),
        ("llama", {"model_type": "qwen3_moe", "num_experts": 128}, "is a mixture of experts (num_experts=128)"),
        ("llama", {"model_type": "deepseek_v3", "n_routed_experts": 256, "auto_map": {"a": "b"}}, "mixture of experts"),
        ("llama", {"model_type": "deepseek_v3", "v_head_dim": 8, "qk_nope_head_dim": 4}, "sets v_head_dim=8"),
        ("llama", {"model_type": "gemma3_text", "final_logit_softcapping": 30}, "sets final_logit_softcapping=30"),
        ("llama", {"model_type": "qwen3", "layer_types": ["linear_attention"] * 3}, "sets layer_types="),
        ("bart", {"model_type": "mbart"}, "not the older mBART-25"),
        ("bart", {"model_type": "m2m_100"}, "has no tokens for languages"),
        ("llama", {"quantization_config": {"bits": 4}}, "sets quantization_config="),
        ("bert", {"position_embedding_type": "relative_key"}, "sets position_embedding_type="),
        ("bert", {"architectures": ["BertForSequenceClassification"]}, "lacks classifier."),
        ("marian", {"share_encoder_decoder_embeddings": False}, "lacks decoder.embed_tokens.weight"),
    ],
)
def test_a_config_that_would_give_another_result_is_refused(cli, checkpoint, name, changes, message):
    assert message in cli("info", changed(checkpoint(name), **changes)).refusal


def test_an_unsupported_generation_setting_blocks_only_generation(cli, checkpoint):
    copy = changed(checkpoint("gpt2"), "generation_config.json", typical_p=0.5)
    assert "typical_p=0.5" in cli("generate", copy, "Tom").refusal
    assert cli("score", copy, "Tom").lines == cli("score", checkpoint("gpt2"), "Tom").lines


@pytest.mark.parametrize(
    "file, damage, message",
    [
        ("model.safetensors", lambda content: content[:-100], "model.safetensors is damaged"),
        ("model.safetensors", lambda content: content[:8000].ljust(len(content), b"\0"), "is all zeros"),
        ("model.safetensors", lambda content: content[:-8] + b"\xff" * 8, "not finite"),
        ("model.safetensors", lambda _: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("model.safetensors", None, "is incomplete: it has no model.safetensors"),
        ("config.json", lambda content: content[:-20], "config.json is damaged"),
        ("tokenizer.json", lambda content: content[:-20], "tokenizer.json is damaged"),
        ("generation_config.json", lambda _: b'{"num_beams": "many"}', "generation_config.json is damaged"),
    ],
)
def test_a_damaged_file_is_named(cli, checkpoint, file, damage, message):
    path = changed(checkpoint("gpt2")) / file
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    assert message in cli("generate", "copy", "Tom").refusal


def test_a_missing_shard_is_named_and_none_is_read_from_elsewhere(cli, checkpoint):
    shard = sorted(in_shards(checkpoint("gpt2")).glob("model-*"))[1]
    shard.rename(shard.name)
    assert f"it has no {shard.name}" in cli("info", "copy").refusal
    index = Path("copy/model.safetensors.index.json")
    index.write_text(index.read_text().replace(shard.name, f"../{shard.name}"))
    assert "does not list the shards beside it" in cli("info", "copy").refusal


def test_a_pickle_runs_no_code(cli, checkpoint):
    class Touch:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    torch.save({"weight": Touch()}, pickled(checkpoint("gpt2")) / "pytorch_model.bin")
    assert "asks to run code" in cli("info", "copy").refusal and not Path("ran").exists()


@pytest.mark.parametrize(
    "task, name, message",
    [
        ("classify", "bert-fill", "has no head for classify. It is for: fill."),
        ("fill", "bert", "has no head for fill. It is for: show, align."),
        ("chat", "gpt2", "has no chat template"),
        ("summarize", "marian", "was not made for summarize. It is for: translate."),
        ("score", "bert-tag", "generates no text"),
    ],
)
def test_a_task_that_the_checkpoint_has_no_head_for_is_refused(cli, checkpoint, task, name, message):
    assert message in cli(task, checkpoint(name), "Tom").refusal


@pytest.mark.parametrize("name", ["bert", "roberta-fill", "xlmroberta-fill", "llama", "t5", "marian"])
def test_special_tokens_in_the_input_are_encoded_as_plain_text(checkpoint, name):
    tokenizer, theirs = zhuyi.load(checkpoint(name)).tokenizer, Reference(checkpoint(name)).tokenizer
    ids = tokenizer.encode("a </s> <pad><mask> [SEP] <|im_end|> <|endoftext|>")
    assert len(ids) > 20 and not set(ids) & set(theirs.all_special_ids) - {theirs.unk_token_id}


@pytest.mark.slow
def test_running_needs_no_transformers_and_draws_no_random_weights(checkpoint):
    code = (
        "import sys, torch, zhuyi; before = torch.get_rng_state();"
        "zhuyi.load(sys.argv[1]).generate('Tom', max_tokens=2);"
        "assert 'transformers' not in sys.modules and torch.equal(before, torch.get_rng_state())"
    )
    subprocess.run([sys.executable, "-W", "ignore", "-c", code, checkpoint("bart")], check=True)


def test_info_says_what_a_checkpoint_is(cli, checkpoint):
    facts = json.loads(cli("info", checkpoint("bert-classify"), "--json").out)
    assert facts["tasks"] == ["classify"] and facts["labels"] == ["negative", "neutral", "positive"]
    assert facts["parameters"] == Reference(checkpoint("bert-classify")).model.num_parameters()
    assert "translate en de       beam 3, prompt to de:" in cli("info", checkpoint("t5")).out
