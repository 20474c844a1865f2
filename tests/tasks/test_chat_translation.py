"""A chat model as a translator: what it is asked, and that only its translation comes out."""

from pathlib import Path

import pytest

import zhuyi
from tests.support import need_downloads, write, write_pairs
from tests.support.checkpoints import changed
from tests.support.parity import Reference
from tests.support.scripted import Scripted
from tests.support.serving import answer, running
from zhuyi.tasks.translate.chat_prompt import default_instruction, find_translation, language_name
from zhuyi.text.checks import is_mostly_copied

MEMORY = "en,zh\nOpen,打开\n"
WORDS = {"Open": "Öffne", "the": "die", "file": "Datei", "Save": "Speichere", "now": "jetzt"}


def word_by_word(prompt):
    text = prompt.rpartition("translation.\n\n")[2].partition("\nassistant")[0]
    for word, translation in WORDS.items():
        text = text.replace(word, translation)
    return text


def chatty(prompt):
    return f'Sure:\n\n"{word_by_word(prompt)}"\n\nNote that I have kept the order of the words.'


@pytest.mark.parametrize(
    "reply, source, translation",
    [
        ("Hier ist sie:\nEin Hund\n\nNote: a dog.", "A dog", "Ein Hund"),
        ("**German translation:** „Ein Hund“", "A dog", "Ein Hund"),
        ("译文：“一只狗”", "A dog", "一只狗"),
        ("```text\nEin Hund\n```\nDone.", "A dog", "Ein Hund"),
        ("Name:\n\nNote: a label.", "Name:", "Name:"),
        ("Translation: fertig", "Übersetzung: done", "Translation: fertig"),
        ("“一只狗。”", '"A dog".', "“一只狗。”"),
        ('"Ja" oder "Nein"', "Yes or no", '"Ja" oder "Nein"'),
        ("Eins.\nZwei.", "One. Two.", "Eins.\nZwei."),
        ("Here is the translation:\n\n文件名：", "File name:", "文件名："),
        ("Übersetzung:\n\nNote: a label.", "Translation:", "Übersetzung:"),
        ("请选择以下一项：\n", "Choose one of these", "请选择以下一项："),
        ("翻译结果：\n\n翻译结果：\n\n", "Character code", ""),
        ("翻译：10:30 见。", "Meet at 10:30.", "10:30 见。"),
        ("Sure! Here you go.\n\n**汤姆在这里。**\nNote: a name.", "Tom is here.", "汤姆在这里。"),
    ],
)
def test_the_translation_is_found_in_a_reply(reply, source, translation):
    assert find_translation(reply, source, "zh").text == translation


def test_a_language_is_named_with_its_variant():
    names = list(map(language_name, ["zh", "zh-TW", "pt-BR", "sr_Latn", "gn"]))
    assert names == ["Simplified Chinese", "Traditional Chinese", "Portuguese (Brazil)", "Serbian (Latin)", "Guarani"]


def test_layout_placeholders_and_tags_come_through(checkpoint, monkeypatch):
    scripted = Scripted(checkpoint, monkeypatch, reply=chatty)
    text = '  Open <a href="x">the file</a> %s now. Save https://example.org/the/file now.'
    record = scripted.model.translate(text, source_lang="en", target_lang="de", details=True)
    assert record["text"] == '  Öffne <a href="x">die Datei</a> %s jetzt. Speichere https://example.org/the/file jetzt.'
    instruction = "Translate the following text from English into German. Output only the translation.\n\n"
    assert record["flags"] == [] and {prompt.removeprefix(f"user\n{instruction}") for prompt in scripted.prompts} == {
        "Open <g1>the file</g1> %s now.\nassistant\n",
        "Save X1 now.\nassistant\n",
    }
    assert record["tokens"] < len(scripted.model.tokenizer.encode(chatty("") * 2))  # It stops before the remark.

    scripted.reply = "Here is the translation:\n\nDatei:"  # The search must not stop after the first paragraph.
    assert scripted.model.translate("File:", target_lang="de") == "Datei:"

    scripted.reply = "Öffne die Datei jetzt."
    with pytest.warns(zhuyi.InputWarning, match="placed_by_guess"):
        assert "%s" in scripted.model.translate("Open the file %s now.", target_lang="de")


@pytest.mark.slow
def test_a_reply_in_the_source_language_is_asked_for_again_or_flagged(checkpoint, monkeypatch):
    source = "Open the file now"
    scripted = Scripted(
        checkpoint, monkeypatch, reply=lambda prompt: "Öffne sie" if prompt.endswith("German:") else source
    )
    record = scripted.model.translate(source, target_lang="de", details=True)
    assert (record["text"], record["flags"]) == ("Öffne sie", [])
    with pytest.warns(zhuyi.InputWarning, match="not_translated"):
        assert scripted.model.translate(source, target_lang="fr", details=True)["confidence"] < 0.1


@pytest.mark.slow
def test_a_reply_that_is_no_translation_is_asked_for_again(checkpoint, monkeypatch):
    scripted = Scripted(checkpoint, monkeypatch, reply="")
    for first in ("翻译结果：", "打开" * 8, "Use your web browser.", "网站是互联网上的一组网页，请问您想打开哪一个？"):
        scripted.reply = lambda prompt, first=first: "打开网站" if prompt.endswith("Chinese:") else first
        record = scripted.model.translate("Open a website", target_lang="zh", details=True)
        assert (record["text"], record["flags"]) == ("打开网站", [])
    scripted.reply = first
    with pytest.warns(zhuyi.InputWarning, match="text_added"):
        scripted.model.translate("Open a website", target_lang="zh")


@pytest.mark.parametrize(
    "source, output, is_copied",
    [
        ("Ein Mann sitzt auf einem Stuhl und liest.", "Ein Mann sitzt auf einem Stuhl und schläft.", True),
        ("今天天气很好。", "今天天气很好！", True),
        ("Good morning.", "Good morning.", True),
        ("npm", "npm", False),
        ("Microsoft Visual Studio Code", "Microsoft Visual Studio Code", False),
        ("La casa de mi padre es grande.", "A casa de meu pai é grande.", False),
        ("北京大学的学生", "北京大学の学生", False),
    ],
)
def test_a_copy_is_told_from_a_translation_with_shared_words(source, output, is_copied):
    assert is_mostly_copied(source, output) == is_copied


@pytest.mark.slow
def test_terms_and_near_matches_go_into_the_prompt(checkpoint, monkeypatch):
    scripted = Scripted(checkpoint, monkeypatch, reply=word_by_word)
    options = {"glossary": write("terms.csv", "en,de\nfile,Akte\nfolder,Ordner\n"), "target_lang": "de"}
    options["memory"] = write("memory.tsv", "en\tde\nOpen the old file now\tMach die alte Akte jetzt auf\n")
    exact, near = scripted.model.translate(["Open the old file now", "Open the file now"], details=True, **options)
    assert exact["origin"] == "memory" and near["text"] == "Öffne die Akte jetzt" and near["terms"][0]["used"]
    example, message = scripted.prompts[0].split("\nuser\n")
    assert example.endswith("Open the old file now\nassistant\nMach die alte Akte jetzt auf")
    assert message.startswith("Use these translations of terms:\nfile = Akte\n\nTranslate the following text into")


@pytest.mark.slow
@pytest.mark.parametrize("template", ["switched", "opened"])
def test_thinking_is_turned_off_and_left_out(checkpoint, monkeypatch, template):
    scripted = Scripted(checkpoint, monkeypatch, template, "<think>\nHm:\n\nhm.\n</think>\n\nDatei")
    assert scripted.model.translate("file", target_lang="de") == "Datei"
    assert scripted.prompts[0].endswith("assistant\n<think>\n\n</think>\n\n")


@pytest.mark.slow
def test_the_commands_take_it_as_a_translator(cli, checkpoint, monkeypatch):
    scripted = Scripted(checkpoint, monkeypatch, reply=word_by_word)
    folder, files = scripted.folder, write_pairs("test", [("Open the file now", "Öffne die Datei jetzt")], ("en", "de"))
    document = cli("translate", folder, "-i", write("a.md", "# Open\n\nSave **the file** now\n"), "--target-lang=de")
    assert document.out == "# Öffne\n\nSpeichere **die Datei** jetzt\n"
    for choice in ("--target-lang=de", "--task=translate"):
        assert cli("evaluate", folder, *files, choice).lines[0].startswith("BLEU 100.00")
    assert "perplexity" in cli("evaluate", folder, *files).out
    traced = "".join(scripted.model.trace("Open the file. Save now.", target_lang="de", layers=0).labels("decoder")[0])
    assert traced.count("Translate") == 2 and "Datei" in traced and "jetzt" in traced
    assert cli("translate", folder, "--prompt", "Make a translation.\n\n", "file").lines == ["Datei"]

    assert "needs --target-lang" in cli("translate", folder, "file").refusal
    assert "no known name" in cli("translate", folder, "file", "--target-lang=qqq").refusal
    assert "no cross attention" in cli("translate", folder, "file", "--target-lang=de", "--align").refusal
    assert "no chat template" in cli("translate", checkpoint("gpt2"), "file", "--target-lang=de").refusal


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::zhuyi.InputWarning")
def test_a_checkpoint_that_samples_translates_greedily(checkpoint):
    folder = changed(checkpoint("llama"), max_position_embeddings=512)
    options = {"target_lang": "de", "max_tokens": 8}
    greedy = zhuyi.load(folder).translate("A dog runs", **options)
    changed(folder, "generation_config.json", do_sample=True, temperature=9.0, repetition_penalty=9.0)
    assert greedy and zhuyi.load(folder).translate("A dog runs", **options) == greedy


@pytest.mark.slow
def test_the_server_uses_it_unless_it_has_a_translator(checkpoint, monkeypatch, model):
    chat = Scripted(checkpoint, monkeypatch, reply=word_by_word).model
    body = {"input": "Open the file", "target_lang": "de"}
    with running({"chat": chat}) as client:
        assert answer(client.post("/api/translate", json=body))["results"][0]["text"] == "Öffne die Datei"
        libre = {"q": "Open <b>the file</b>", "source": "en", "target": "de", "format": "html"}
        assert answer(client.post("/translate", json=libre))["translatedText"] == "Öffne <b>die Datei</b>"
    files = {"glossary": write("terms.csv", "en,de\nfile,Akte\n"), "memory": write("a.tsv", "en\tde\nSave\tSichern\n")}
    with running({"chat": chat}, **files) as client:
        results = answer(client.post("/api/translate", json=body | {"input": ["Open the file", "Save"]}))["results"]
        assert [result["text"] for result in results] == ["Öffne die Akte", "Sichern"]
    with running({"chat": chat, "zh-en": model}) as client:
        assert answer(client.post("/api/translate", json={"input": "汤姆追逐杰瑞"}))["model"] == "zh-en"
        assert [language["code"] for language in answer(client.get("/languages"))] == ["en", "zh"]
        assert answer(client.post("/api/translate", json=body | {"model": "chat"}))["model"] == "chat"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::zhuyi.InputWarning")
def test_a_pair_is_scored_as_the_reply_to_its_prompt(checkpoint):
    folder = changed(checkpoint("qwen2"), max_position_embeddings=512)
    [record] = zhuyi.load(folder).score([("Tom is here.", "Tom ist da.")], target_lang="de", by_token=True)
    reference = Reference(folder)
    request = {"role": "user", "content": default_instruction(None, "de") + "Tom is here."}
    prompt = reference.tokenizer.apply_chat_template([request], add_generation_prompt=True, tokenize=False)
    ids = reference.tokenizer(f"{prompt}Tom ist da.<|im_end|>", return_tensors="pt").input_ids
    labels = ids.clone()
    labels[:, : len(reference.tokenizer(prompt).input_ids)] = -100
    loss = reference.model(ids, labels=labels).loss.item()
    assert record["log_probability"] == pytest.approx(-loss * record["tokens"], abs=1e-3)
    assert "".join(token["text"] for token in record["by_token"]).replace(" ", "") == "Tomistda."


@pytest.mark.slow
@pytest.mark.parametrize("name, key", [("qwen3", "max_position_embeddings"), ("gpt2", None)])
def test_a_decoder_learns_to_translate_and_then_needs_no_languages(cli, tune, checkpoint, name, key):
    base = changed(checkpoint(name), **{key: 512} if key else {})
    files = write_pairs("train", [("Open", "開啟"), ("Save", "儲存"), ("Close", "關閉")] * 4, ("en", "zh"))
    options = ["--steps=80", "--set=learning_rate=0.02", "--set=dropout=0", "--valid", files[0], "--valid", files[1]]
    result = tune("translate", base, *options, *[] if key else ["--prompt", "zh: "], files=files)
    assert result.status == 0 and ("from English into Traditional Chinese" in result.err) == bool(key)
    model = zhuyi.load("model")
    assert model.tasks[0] == "translate"
    for language in (None, "zh", "zh-TW"):
        assert model.translate(["Save", "Open"], target_lang=language) == ["儲存", "開啟"]
    with running({"model": model}) as client:
        assert answer(client.get("/api/models"))[0]["directions"] == [["en", "zh-Hant"], ["en", "zh-Hans"]]
    right, wrong = model.score([("Save", "儲存"), ("Save", "開啟")])
    assert right > -1 > wrong and cli("resume", "model", "--steps=1").status == 0
    assert "is in Simplified Chinese" in cli("translate", "model", "Open", "--memory", write("a.csv", MEMORY)).refusal
    assert "Begin each message to it with" in cli("export", "model", "-o", "exported").err


@pytest.mark.slow
def test_simplified_and_traditional_chinese_are_never_mixed(cli, checkpoint, monkeypatch):
    scripted = Scripted(checkpoint, monkeypatch, reply="好")
    both = write("both.csv", "en,Simplified Chinese,zh-TW\nOpen,打开,開啟\n")
    simplified = write("simplified.csv", MEMORY)
    for option in ("memory", "glossary"):
        for language, wanted in (("zh", "打开"), ("zh-HK", "開啟")):
            assert scripted.model.translate("Open", target_lang=language, **{option: both}) == wanted
        with pytest.raises(zhuyi.InputError, match="is in Simplified Chinese, but this translation is into zh-TW"):
            scripted.model.translate("Open", target_lang="zh-TW", **{option: simplified})
        for file, traditional in ((both, "開啟"), (simplified, "好")):
            with running({"chat": scripted.model}, **{option: file}) as client:
                for language, wanted in (("zh", "打开"), ("zh-Hant", traditional)):
                    body = {"q": "Open", "source": "en", "target": language}
                    assert answer(client.post("/translate", json=body))["translatedText"] == wanted

    header = 'msgid ""\nmsgstr "Language: zh_TW\\nContent-Type: text/plain; charset=UTF-8\\n"\n\n'
    catalogue = write("a.po", f'{header}msgid "Open"\nmsgstr "開啟"\n\nmsgid "Good"\nmsgstr ""\n')
    for name, wanted in (("zh_TW.json", "開啟"), ("zh.json", "打开")):
        scripted.model.translate_file(write("en.json", '{"a": "Open"}'), name, target_lang="zh", memory=both)
        assert wanted in Path(name).read_text(encoding="utf-8")
    arguments = ["translate", scripted.folder, "-i", "en.json", "--target-lang=zh-CN", "-o", "zh_TW.json"]
    assert "By its name" in cli(*arguments).refusal
    assert "writes 'zh-Hans'" in cli("translate", scripted.folder, "-i", catalogue, "--target-lang=zh").refusal
    assert 'msgstr "好"' in cli("translate", scripted.folder, "-i", catalogue, "--target-lang=zh-Hant").out
    with running({"chat": scripted.model}) as client:
        assert ["en", "zh-Hant"] in answer(client.get("/api/models"))[0]["directions"]
        assert "zh-Hant" in answer(client.get("/languages"))[0]["targets"]
        assert answer(client.post("/translate", json={"q": "Good", "source": "en", "target": "yue"}))["translatedText"]


@pytest.mark.slow
def test_a_server_keeps_the_regions_of_a_language_apart(checkpoint, monkeypatch):
    scripted = Scripted(checkpoint, monkeypatch, reply="Monitor")
    brazil, portugal = write("br.csv", "en,pt-BR\nScreen,Tela\n"), write("pt.csv", "en,pt_PT\nScreen,Ecrã\n")
    both = write("both.csv", "en,pt-PT,pt-BR\nScreen,Ecrã,Tela\n")
    catalogue = write("a.po", 'msgid ""\nmsgstr "Language: pt_PT\\n"\n\nmsgid "Screen"\nmsgstr "Ecrã"\n')

    def translations(**files):
        with running({"chat": scripted.model}, **files) as client:
            bodies = [{"input": "Screen", "target_lang": language} for language in ("pt", "pt-BR", "pt-PT")]
            return [answer(client.post("/api/translate", json=body))["results"][0]["text"] for body in bodies]

    for option in ("memory", "glossary"):
        assert translations(**{option: both}) == ["Tela", "Tela", "Ecrã"]
        assert translations(**{option: [portugal, brazil]}) == ["Tela", "Tela", "Ecrã"]
    assert translations(memory=[catalogue, brazil]) == ["Tela", "Tela", "Ecrã"]
    assert translations(memory=brazil, glossary=portugal)[1:] == ["Tela", "Ecrã"]
    assert translations(memory=brazil) == ["Tela"] * 3


@pytest.mark.slow
def test_a_real_model_gives_only_its_translation():
    need_downloads()
    model = zhuyi.load("HuggingFaceTB/SmolLM2-135M-Instruct")
    text = model.translate("Eine Gruppe von Menschen steht vor einem Iglu.", source_lang="de", target_lang="en")
    assert text.startswith("A group of people") and text.count(".") == 1
