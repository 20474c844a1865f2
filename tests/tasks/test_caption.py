"""Images: captioners, and ViT."""

import shutil

import pytest
import transformers
from PIL import Image

import zhuyi
from tests.support import write
from tests.support.checkpoints import changed
from tests.support.media import picture, pictures
from tests.support.parity import vit_gap
from zhuyi.inference.frozen_vit import FrozenViT
from zhuyi.views.media_axes import decode_data_url

SMALL = {"width": 32, "layers": 1, "batch_tokens": 100, "dropout": 0, "token_dropout": 0}


def learn(steps=40, **options):
    settings = SMALL | ({} if "base" in options else {"image_size": 16})
    return zhuyi.train(
        "caption", pictures(), out="model", steps=steps, tokens="words", set=settings, quiet=True, **options
    )


@pytest.mark.parametrize("arch", ["transformer", "bahdanau", "seq2seq"])
@pytest.mark.slow
def test_any_decoder_learns_to_caption(cli, arch):
    model, files = learn(70, arch=arch), [picture("a.jpg", "blue", "right"), picture("b.webp")]
    assert model.caption(files) == ["blue right", "red left"] and model.caption(files[1]) == "red left"
    if arch == "seq2seq":
        assert "one vector" in cli("show", "model", "a.jpg", "-o", "a.html").refusal
        return
    assert model.trace("a.jpg").labels("cross") == (["blue", "right", "</s>"], ["(0, 0)", "(0, 1)", "(1, 0)", "(1, 1)"])


def test_a_frozen_vit_looks_once_and_stays_in_the_folder(cli, checkpoint, monkeypatch):
    looks, look = [], FrozenViT.__call__
    monkeypatch.setattr(
        FrozenViT, "__call__", lambda self, path, limits: looks.append(path) or look(self, path, limits)
    )
    learn(base=(base := changed(checkpoint("vit"))))
    assert len(looks) == len(set(looks)) == 16
    assert (
        cli("train", "caption", "images/all.csv", "--config", "model/settings.json", "--steps", 1, "-o", "again").status
        == 0
    )
    shutil.rmtree(base)
    assert cli("resume", "model", "--steps", 1).status == 0
    assert cli("caption", "model", picture("a.png", "blue")).lines == ["blue left"]
    assert cli("show", "model", "a.png", "-o", "a.svg").status == 0
    [scores] = cli(
        "evaluate", "model", write("test.jsonl", '{"image": "a.png", "captions": ["no", "blue left"]}'), "--json"
    ).records
    assert scores["chrf"] == 100
    assert "b.png" in cli("evaluate", "model", write("test.tsv", "image\tcaption\nb.png\tred\n")).refusal
    assert "read text" in cli("score", "model", "test.tsv").refusal


def test_vit_gives_what_transformers_gives_from_the_file_on(cli, checkpoint):
    folder, file = checkpoint("vit"), picture("a.jpg")
    model, reference = zhuyi.load(folder), transformers.ViTForImageClassification.from_pretrained(folder)
    assert vit_gap(model, reference, transformers.ViTImageProcessorPil.from_pretrained(folder), file) < 1e-4
    label, trace = model.classify(file), model.trace(file)
    assert trace.findings[0]["label"] == label and trace.weights("encoder").shape == (3, 2, 10, 10)
    assert model.evaluate(write("test.csv", f"image,label\na.jpg,{label}\n"))["accuracy"] == 1
    outcome = cli("classify", folder, write("b.png", "Hello"), file)
    assert outcome.status == 2 and outcome.out.startswith(f"\n{label}\t") and "b.png" in outcome.err
    assert "base for: caption." in cli("train", "classify", "test.csv", "--base", folder, "-o", "model").refusal
    cropping = changed(folder, "preprocessor_config.json", do_center_crop=True)
    assert "do_center_crop" in cli("classify", cropping, file).refusal


def test_a_trace_keeps_no_notes_of_the_photograph(checkpoint):
    Image.open(picture("a.png")).save("a.jpg", comment="At home", exif=b"Exif\0\0damaged")
    zhuyi.load(checkpoint("vit")).trace("a.jpg").save("a.safetensors")
    content = decode_data_url(zhuyi.Trace.load("a.safetensors")._contents.axes["source"].canvas.picture).read()
    assert b"At home" not in content and b"Exif" not in content
