"""The model folder: complete, movable, versioned, and never in the way of the user's files."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import zhuyi
from tests.support import write

FILES = ["zhuyi.json", "model.safetensors", "source.spm", "target.spm"]


@pytest.fixture
def copy(trained):
    return Path(shutil.copytree(trained, "我的 model"))


def test_a_moved_folder_without_its_checkpoint_works_as_before(cli, model, copy, pairs):
    shutil.rmtree(copy / "checkpoint")
    assert zhuyi.load(copy, device="cpu").score(pairs[:5]) == model.score(pairs[:5])
    assert "The model itself still works" in cli("resume", copy).refusal


def test_a_newer_format_is_named(cli, copy):
    write(copy / "zhuyi.json", json.dumps({"format_version": 99, "novelty": True}))
    assert "format version 99, from a newer zhuyi" in cli("translate", copy, "猫").refusal


@pytest.mark.parametrize("harm", ["missing", "cut", "flipped"])
@pytest.mark.parametrize("name", [*FILES, "checkpoint/state.safetensors", "checkpoint/data.json"])
def test_a_damaged_file_is_named(cli, copy, name, harm):
    content = (copy / name).read_bytes()
    (copy / name).unlink()
    if harm != "missing":
        write(copy / name, content[:-9] + (bytes([content[-9] ^ 0x80]) + content[-8:] if harm == "flipped" else b""))
    command = ["resume", copy, "--steps", 1] if "checkpoint" in name else ["translate", copy, "猫"]
    assert Path(name).name in cli(*command).refusal


@pytest.mark.filterwarnings("ignore::zhuyi.InputWarning")
@given(st.data(), st.sampled_from([None, -1, 0, 3, 10**12, 10**40, 1e300, "", "x", [], {}, True]))
def test_any_value_in_the_manifest_works_or_is_clearly_refused(trained, copy, data, value):
    manifest = json.loads((trained / "zhuyi.json").read_bytes())
    part = data.draw(st.sampled_from([manifest, manifest["settings"], manifest["source_profile"]]))
    part[data.draw(st.sampled_from(sorted(part)))] = value
    write(copy / "zhuyi.json", json.dumps(manifest))
    try:
        assert isinstance(zhuyi.load(copy).translate("汤姆追逐杰瑞", max_tokens=8), str)
    except zhuyi.InputError as error:
        assert "zhuyi.json" in str(error)


def test_a_mistyped_folder_gets_the_nearest(cli, copy):
    assert "Did you mean 我的 model?" in cli("info", "我的 modle").refusal
    assert "is not a zhuyi model folder" in cli("translate", ".", "猫").refusal


def test_a_folder_with_a_model_is_replaced_only_on_request_and_other_files_stay(cli, train, copy):
    write(copy / "notes.txt", "mine")
    assert "--overwrite" in train("--steps", 1, out=copy).refusal
    before = {name: (copy / name).read_bytes() for name in FILES}
    assert train("--overwrite", out=copy, files=["no.zh", "no.en"]).refusal
    assert train("--overwrite", "--dry-run", out=copy).status == 0
    assert before == {name: (copy / name).read_bytes() for name in FILES}
    assert train("--steps", 1, "--overwrite", out=copy).status == 0
    assert cli("info", copy, "--json").records[0]["training"]["steps"] == 1
    assert (copy / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["model.safetensors", "dropped.jsonl"])
def test_another_programs_files_are_never_replaced(train, name):
    Path("model").mkdir()
    theirs = write(f"model/{name}", "theirs")
    assert "holds other files" in train().refusal
    assert "is not zhuyi's" in train("--overwrite").refusal
    assert "is a file" in train(out=theirs).refusal
    assert list(Path("model").iterdir()) == [theirs] and theirs.read_text() == "theirs"
