"""A cocktail party, heard through four poolings and through a query that changes; and the poolings on real reviews."""

from pathlib import Path

import torch
from common import DATA
from matplotlib.figure import Figure
from torch import Tensor, nn

import zhuyi
from chapters.bench import SEEDS, Found, Say, fit, over_seeds, sheet
from zhuyi.attention import attend
from zhuyi.layers.pooling import Pooling

POOLINGS = ("mean", "max", "gate", "query")
GUESTS, WORDS, WIDTH, YOUR_NAME = 32, 16, 32, 0
REVIEWS = {
    "sst2": ("train.tsv.gz", "dev.tsv", "the film is about two brothers , and it is dull from start to end ."),
    "waimai": ("train.tsv.gz", "valid.tsv", "点了一份宫保鸡丁和米饭，等了两个小时，都凉了"),
}


class Listener(nn.Module):
    """Each guest says one word. It must tell who has called its name, or what a given friend has said."""

    def __init__(self, pooling: str, task: str) -> None:
        super().__init__()
        self.task, self.pooling = task, Pooling(pooling, WIDTH) if pooling in POOLINGS else None
        self.voices, self.words, self.friends = (nn.Embedding(count, WIDTH) for count in (GUESTS, WORDS, GUESTS))
        self.hear = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh())
        self.answer = nn.Sequential(nn.Linear(2 * WIDTH, 4 * WIDTH), nn.ReLU(), nn.Linear(4 * WIDTH, GUESTS))

    def forward(self, parties: int) -> tuple[Tensor, Tensor]:
        """Logits, and the right answers."""
        said, (caller, friend) = torch.randint(1, WORDS, (parties, GUESTS)), torch.randint(GUESTS, (2, parties))
        said[range(parties), caller] = YOUR_NAME
        states, query = self.hear(self.voices.weight + self.words(said)), self.friends(friend)
        heard = self.pooling(states, said >= 0) if self.pooling else attend(query[:, None], states)[:, 0]
        wanted = caller if self.task == "name" else said[range(parties), friend]
        return self.answer(torch.cat([heard, query], 1)), wanted


def accuracy(pooling: str, task: str, seed: int) -> float:
    torch.manual_seed(seed)
    listener = Listener(pooling, task)
    fit(listener, lambda: nn.functional.cross_entropy(*listener(64)), 1500, 0.003)
    logits, wanted = listener(2000)
    return round(float((logits.argmax(1) == wanted).float().mean()), 2)


def measure(work: Path) -> Found:
    party = {
        task: {way: sorted(accuracy(way, task, seed) for seed in range(SEEDS)) for way in (*POOLINGS, "friend")}
        for task in ("name", "friend")
    }
    scores, lit = {}, {}
    for corpus, (*names, text) in REVIEWS.items():
        training, valid = (DATA / corpus / name for name in names)
        arch = [f"lstm:pooling={way}" for way in POOLINGS]
        options = {"epochs": 6, "set": {"width": 128, "phrases": False}, "quiet": True}
        options |= {"seeds": SEEDS, "baseline": arch[0]}
        results = zhuyi.compare("classify", training, valid=valid, arch=arch, out=work / corpus, **options)
        traces = [zhuyi.load(result["model"]).trace(text) for result in results]
        scores[corpus] = over_seeds({result["name"]: result for result in results}, 3)
        weights = [trace.weights("cross")[0, 0, 0, 1:-1].tolist() for trace in traces]
        lit[corpus] = {
            "weights": weights,
            "columns": [label.strip("▁") for label in traces[0].labels("cross")[1][1:-1]],
        }
    return {"lit": lit, "figures": {"party": party, "accuracy": scores}}


def draw(found: Found, say: Say) -> Figure:
    figure, lit = sheet(8.5, 2.2), found["lit"][say("sst2", "waimai")]
    axes = figure.subplots()
    image = axes.imshow(lit["weights"], cmap="Blues", vmin=0, aspect="auto")
    axes.set_xticks(range(len(lit["columns"])), lit["columns"])
    axes.set_yticks(range(len(POOLINGS)), POOLINGS)
    axes.tick_params(length=0)
    axes.spines[:].set_color("#b0b0b0")
    figure.colorbar(image, label=say("weight", "权重"), aspect=10, pad=0.02)
    return figure
