import ast
import re
import shlex

import pytest
from support import ROOT, TINY, need_downloads, write, write_pairs

import zhuyi
from zhuyi.config.limits import Limits
from zhuyi.config.presets import BY_TASK, PRESETS
from zhuyi.config.settings import Settings
from zhuyi.config.tuning import Tuning
from zhuyi.tasks.flags import FLAGS

GUIDE = ROOT / "docs" / "guide"


def examples(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))


@pytest.mark.parametrize(
    "pages, names",
    [
        (["files.md"], Limits.model_fields),
        (["training.md", "recurrent.md", "images.md"], Settings.model_fields),
        (["training.md", "fine-tuning.md"], Tuning.model_fields),
        (["translating.md"], FLAGS),
        (["training.md"], PRESETS),
        (["language-models.md", "classifiers.md"], {*BY_TASK["generate"], *BY_TASK["classify"]}),
    ],
)
def test_the_docs_list_every_limit_setting_flag_and_architecture(pages, names):
    text = "".join((ROOT / "docs" / page).read_text(encoding="utf-8") for page in pages)
    assert [name for name in names if f"`{name}`" not in text] == []


@pytest.mark.parametrize("page", ["attention.md", "seeing.md"])
def test_the_examples_run(page, model):
    names = {"model": model}
    exec(examples(ROOT / "docs" / page).replace("Ein Hund läuft.", "汤姆追逐杰瑞"), names)
    assert "weights" in names


@pytest.mark.filterwarnings("ignore::zhuyi.InputWarning")
@pytest.mark.parametrize(
    "chapter", re.findall(r"\| \[.*\]\((\w+\.md)\)", (GUIDE / "en" / "README.md").read_text("utf-8"))
)
def test_a_chapter_of_the_guide_runs_and_is_the_same_in_both_languages(chapter, pairs, capsys, monkeypatch):
    english, chinese = (examples(GUIDE / language / chapter) for language in ("en", "zh"))
    assert ast.dump(ast.parse(english)) == ast.dump(ast.parse(chinese))
    if "google-bert/" in english:
        need_downloads()
    monkeypatch.setattr("zhuyi.runs.scoreboard._RESAMPLES", 5)
    write_pairs("train", pairs[:60], ("de", "en"))
    write_pairs("test", pairs[60:63], ("de", "en"))
    exec(re.sub(r"(epochs|steps)=\d+", "steps=1", english).replace("10_000", "60"), {})
    assert capsys.readouterr().out


@pytest.mark.filterwarnings("ignore::zhuyi.InputWarning")
def test_the_example_of_the_tasks_runs(checkpoint, capsys):
    exec(
        re.sub(r'"HuggingFaceTB/.*?"', "name", examples(ROOT / "docs" / "tasks.md")),
        {"zhuyi": zhuyi, "name": checkpoint("llama")},
    )
    assert capsys.readouterr().out


TINY_BASES = {"t5": "t5", "SmolLM2": "llama", "gpt2": "gpt2", "squad": "distilbert-answer", "bert": "bert-fill"}


@pytest.mark.parametrize("page", sorted(page.name for page in (ROOT / "docs" / "how-to").iterdir()))
def test_a_how_to_page_runs(page, cli, checkpoint):
    """On its own samples, with tiny bases and one step."""
    text = (ROOT / "docs" / "how-to" / page).read_text(encoding="utf-8")
    for name, content in re.findall(r'```\w+ title="(.*?)"\n(.*?)```', text, re.DOTALL):
        write(name, content)
    lines = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines()
    for line in lines:
        _, *arguments = shlex.split(re.sub(r"--time \w+", "--steps 1", line))
        if "--base" in arguments:
            place = arguments.index("--base") + 1
            arguments[place] = checkpoint(next(it for key, it in TINY_BASES.items() if key in arguments[place]))
        elif arguments[0] == "train":
            arguments += TINY
        outcome = cli(*arguments)
        assert outcome.status == 0, (line, outcome.err)
    exec(examples(ROOT / "docs" / "how-to" / page), {})
    assert len(lines) > 1


def test_every_link_leads_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        for file, heading in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if heading:
                titles = re.findall("(?m)^#+ (.*)", target.read_text(encoding="utf-8").lower())
                assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles], page
