import re

import pytest
from support import ROOT

from zhuyi.config.limits import Limits
from zhuyi.config.settings import Settings
from zhuyi.tasks.flags import FLAGS


@pytest.mark.parametrize(
    "page, names",
    [("files.md", Limits.model_fields), ("training.md", Settings.model_fields), ("translating.md", FLAGS)],
)
def test_the_docs_list_every_limit_setting_and_flag(page, names):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    assert [name for name in names if f"`{name}`" not in text] == []


@pytest.mark.parametrize("page", ["attention.md", "seeing.md"])
def test_the_examples_run(page, model):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)
    names = {"model": model}
    exec("\n".join(blocks).replace("Ein Hund läuft.", "汤姆追逐杰瑞"), names)
    assert "weights" in names


def test_every_link_leads_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for file, heading in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if heading:
                titles = re.findall("(?m)^#+ (.*)", target.read_text(encoding="utf-8").lower())
                assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles], page
