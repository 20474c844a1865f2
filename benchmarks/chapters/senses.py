"""Captioners of drawn scenes, with attention and with one vector; and where Whisper listens."""

from pathlib import Path

import made
from common import DATA
from matplotlib.figure import Figure
from matplotlib.image import imread
from media_training import by_word, examples, of_scenes

import zhuyi
from chapters.bench import Found, Say, sheet

SHOWN = ("red", "green", "blue", "yellow", "purple", "black", *made.SHAPES)
FOLLOWING = 3  # Of whisper-tiny's layers, the one with most of its alignment heads.


def measure(work: Path) -> Found:
    (folder := work / "scenes").mkdir(exist_ok=True)
    test, valid, train = made.scenes(folder, {"test": 500, "valid": 200, "train": 8000})
    options = {"arch": ["seq2seq", "luong", "transformer"], "epochs": 8, "set": {"width": 96}, "quiet": True}
    results = zhuyi.compare("caption", train, valid=valid, out=work / "captioners", **options)
    models = {result["name"]: zhuyi.load(result["model"]) for result in results}
    scores = {
        name: {key: round(float(it), 2) for key, it in of_scenes(model, test).items()} for name, model in models.items()
    }
    image = folder / next(it["image"] for it in examples(test) if len(it["boxes"]) == 3)
    words = by_word(models["luong"].trace(image))
    looks = [(word, weights.reshape(8, 8).tolist()) for word, weights in words if word in SHOWN]

    heard = zhuyi.load("openai/whisper-tiny").trace(DATA / "speech_samples" / "jfk.wav")
    weights, (rows, _) = heard.weights("cross")[FOLLOWING].mean(0), heard.labels("cross")
    listens = [(row.strip("Ġ "), it[:550].tolist()) for row, it in zip(rows, weights, strict=True) if "<|" not in row]
    written = {name: model.caption(image) for name, model in models.items()}
    figures = {"scores": scores, "written": written}
    return {"image": imread(image).tolist(), "looks": looks, "listens": listens, "figures": figures}


def draw(found: Found, say: Say) -> Figure:
    figure = sheet(8.5, 5.6)
    above, below = figure.subfigures(2, height_ratios=[1, 2.9])
    for axes, (word, weights) in zip(above.subplots(1, len(found["looks"])), found["looks"], strict=True):
        top = max(map(max, weights))
        axes.imshow(found["image"], extent=(0, 1, 0, 1))
        axes.imshow([[(0, 0, 0, 0.7 * (1 - it / top)) for it in row] for row in weights], extent=(0, 1, 0, 1))
        axes.set(title=word, xticks=[], yticks=[])
    axes, (words, rows) = below.subplots(), zip(*found["listens"], strict=True)
    shares = [[weight / max(row) for weight in row] for row in rows]
    axes.imshow(shares, "Blues", extent=(0, 11, len(rows) - 0.5, -0.5), aspect="auto", interpolation="nearest")
    axes.set_yticks(range(len(words)), words, fontsize=8)
    axes.set_xlabel(say("seconds", "秒"))
    axes.tick_params(axis="y", length=0)
    return figure
