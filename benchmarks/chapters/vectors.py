"""The word vectors of a small language model and of GPT-2: neighbours, people's judgements, and analogies."""

import itertools
from pathlib import Path

import numpy as np
from common import DATA, read_lines
from matplotlib.figure import Figure

import zhuyi
from chapters.bench import Found, Say
from chapters.sentences import language_models
from zhuyi.analysis.word_vectors import unit_length
from zhuyi.views.word_scatter import Point, draw_words

WORDS = ("dog", "red", "running", "beach", "three")
RELATIONS = (
    "man woman, boy girl, men women, boys girls, his her, male female",
    "dog dogs, man men, girl girls, child children, car cars, tree trees, hat hats",
    "walks walking, runs running, sits sitting, plays playing, holds holding, jumps jumping",
)


def exported(model: zhuyi.Model, path: Path) -> dict[str, np.ndarray]:
    model.words(export=path)
    return {word: unit_length(np.array(numbers, np.float32)) for word, *numbers in map(str.split, read_lines(path)[1:])}


def analogies(vectors: dict[str, np.ndarray]) -> Found:
    """The share that is solved: with the three words asked about left out of the answers, and with none left out."""
    words, table = list(vectors), np.stack(list(vectors.values()))
    solved, strictly = [], []
    for relation in RELATIONS:
        for (a, b), (c, wanted) in itertools.permutations(map(str.split, relation.split(",")), 2):
            ranked = [words[index].lower() for index in np.argsort(table @ (vectors[a] - vectors[b] - vectors[c]))[:20]]
            solved.append(next(word for word in ranked if word not in (a, b, c)) == wanted)
            strictly.append(ranked[0] == wanted)
    return {"count": len(solved), "solved": round(np.mean(solved), 2), "strictly": round(np.mean(strictly), 2)}


def measure(work: Path) -> Found:
    models = {
        "ours": zhuyi.load(language_models(work, "lstm")["lstm"]["model"]),
        "gpt2": zhuyi.load("openai-community/gpt2"),
    }
    vectors = {name: exported(model, work / f"{name}.vectors") for name, model in models.items()}
    header, *pairs = read_lines(DATA / "word_similarity" / "wordsim353.tsv")
    known = [pair for pair in pairs if all(word in each for word in pair.split()[:2] for each in vectors.values())]
    (common := work / "pairs.tsv").write_text("\n".join([header, *known]), encoding="utf-8")
    near = {it["words"][0]: [n["text"] for n in it["neighbours"]] for it in models["ours"].words(WORDS, top_k=5)}
    points = {word: (group, word == asked) for group, asked in enumerate(near) for word in (*near[asked], asked)}
    figures = {
        "neighbours": near,
        "similarity": {name: model.words(similarity=common)[0] for name, model in models.items()},
        "analogies": {name: analogies(each) for name, each in vectors.items()},
    }
    return {"points": points, "vectors": [vectors["ours"][word].tolist() for word in points], "figures": figures}


def draw(found: Found, say: Say) -> Figure:
    figure = draw_words([Point(word, *rest) for word, rest in found["points"].items()], np.array(found["vectors"]))
    figure.set(dpi=90)
    return figure
